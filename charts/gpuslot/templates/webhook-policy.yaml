{{- /* Null means the default. */ -}}
{{- $policy := .Values.policy }}
{{- if not $policy.whenNoNodeFits }}{{ $policy = omit $policy "whenNoNodeFits" }}{{ end -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "gpuslot.metadata" (list . "gpuslot-policy") | nindent 2 }}
data:
  policy.yaml: | {{- toYaml $policy | nindent 4 }}
