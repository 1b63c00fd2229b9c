{{- /* Null means the default. */ -}}
{{- $policy := .Values.policy }}
{{- range $key, $value := $policy }}{{ if kindIs "invalid" $value }}{{ $policy = omit $policy $key }}{{ end }}{{ end -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "gpuslot.metadata" (list . "gpuslot-policy") | nindent 2 }}
data:
  policy.yaml: | {{- toYaml $policy | nindent 4 }}
