apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuslot-viewer
  labels: {{- include "gpuslot.labels" . | nindent 4 }}
rules:
  - {apiGroups: [gpuslot.io], resources: [gpunodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [gpuslot], verbs: [get]}
  {{- if include "gpuslot.hasDra" . }}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list]}
  {{- end }}
{{- /* The proxy reaches any port of a pod's address, which on the host's network is any port of the node. */}}
{{- $mayProxy := not .Values.webhook.hostNetwork }}
{{- if $mayProxy }}
---
# For `status` and `usage`. gpuslot's pods answer GET with nothing but figures and the names of GPU pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "gpuslot.metadata" (list . "gpuslot-viewer") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods/proxy], verbs: [get]}
{{- end }}
{{- with .Values.viewer.subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuslot-viewer
  labels: {{- include "gpuslot.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuslot-viewer}
subjects: {{- toYaml . | nindent 2 }}
{{- /* kube-system and a parent chart's namespace have other pods too. */}}
{{- if and $mayProxy $.Chart.IsRoot (ne $.Release.Namespace "kube-system") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "gpuslot.metadata" (list $ "gpuslot-viewer") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpuslot-viewer}
subjects: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
