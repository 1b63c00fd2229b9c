{{- if .Values.plugin.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "gpuslot.metadata" (list . "gpuslot-plugin") | nindent 2 }}
---
# The admission policy gpuslot-plugin narrows every write to the plugin's own node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuslot-plugin
  labels: {{- include "gpuslot.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch{{ if eq (toString .Values.shareOverrun) "evict" }}, delete{{ end }}]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [gpuslot.io], resources: [gpunodes], verbs: [list, watch, create]}
  - {apiGroups: [gpuslot.io], resources: [gpunodes/status], verbs: [update, patch]}
  {{- if include "gpuslot.hasDra" . }}
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch, create, patch, delete]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuslot-plugin
  labels: {{- include "gpuslot.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuslot-plugin}
subjects:
  - {kind: ServiceAccount, name: gpuslot-plugin, namespace: {{ .Release.Namespace }}}
---
# OpenShift admits a privileged pod only with this. It has no effect elsewhere.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "gpuslot.metadata" (list . "gpuslot-plugin") | nindent 2 }}
rules:
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "gpuslot.metadata" (list . "gpuslot-plugin") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpuslot-plugin}
subjects:
  - {kind: ServiceAccount, name: gpuslot-plugin, namespace: {{ .Release.Namespace }}}
{{- end }}
