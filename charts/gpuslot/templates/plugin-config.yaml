{{- if and .Values.plugin.enabled .Values.config.map }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "gpuslot.metadata" (list . "gpuslot-plugin-config") | nindent 2 }}
data: {{- toYaml .Values.config.map | nindent 2 }}
{{- end }}
