apiVersion: v1
kind: ServiceAccount
metadata: {{- include "gpuslot.metadata" (list . "gpuslot-webhook") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuslot-webhook
  labels: {{- include "gpuslot.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes, namespaces], verbs: [list, watch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [gpuslot]
    verbs: [list, watch, patch]
  {{- if include "gpuslot.hasDra" . }}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [get, create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuslot-webhook
  labels: {{- include "gpuslot.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuslot-webhook}
subjects:
  - {kind: ServiceAccount, name: gpuslot-webhook, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "gpuslot.metadata" (list . "gpuslot-webhook") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gpuslot-policy], verbs: [list, watch]}
  # OpenShift admits a user outside the namespace's range only with this. It has no effect elsewhere.
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [nonroot-v2], verbs: [use]}
  {{- if not (include "gpuslot.externalSecret" .) }}
  # With a name, `create` is of use only to server-side apply.
  - {apiGroups: [""], resources: [secrets], resourceNames: [gpuslot-webhook-tls], verbs: [list, watch, create, patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "gpuslot.metadata" (list . "gpuslot-webhook") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpuslot-webhook}
subjects:
  - {kind: ServiceAccount, name: gpuslot-webhook, namespace: {{ .Release.Namespace }}}
