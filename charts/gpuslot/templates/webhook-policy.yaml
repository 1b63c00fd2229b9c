apiVersion: v1
kind: ConfigMap
metadata: {{- include "gpuslot.metadata" (list . "gpuslot-policy") | nindent 2 }}
data:
  policy.yaml: | {{- toYaml .Values.policy | nindent 4 }}
