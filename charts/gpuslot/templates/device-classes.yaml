{{- if include "gpuslot.hasDra" . }}
{{- $conditions := dict
  "gpu" "device.attributes['gpuslot.io'].class == 'gpu'"
  "mig" "device.attributes['gpuslot.io'].class == 'mig'"
  "share" "device.attributes['gpuslot.io'].shareable"
}}
{{- range $class, $condition := $conditions }}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: {{ $class }}.gpuslot.io
  labels: {{- include "gpuslot.labels" $ | nindent 4 }}
spec:
  selectors:
    - cel:
        expression: device.driver == 'gpuslot.io' && {{ $condition }}
{{- end }}
{{- end }}
