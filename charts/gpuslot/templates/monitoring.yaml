{{- define "gpuslot.monitoringMetadata" -}}
{{ include "gpuslot.metadata" (list . "gpuslot") }}
{{- with .Values.monitoring.labels }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "gpuslot.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: gpuslot}
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "gpuslot.monitoringMetadata" . | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "gpuslot.monitoringMetadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  gpuslot.json: | {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
