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
        # A pod that is not ready is scraped too, and the alerts must tell it from one that serves.
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_ready], regex: "false|unknown", replacement: "false", targetLabel: ready}
{{- end }}
{{- if .Values.monitoring.alerts }}
{{- /* A certificate is renewed with a third of its life left, so it is overdue with a quarter. */}}
{{- $lifetime := toDate "2006-01-02Z07:00" "1970-01-01Z" | mustDateModify .Values.webhook.certificateLifetime | unixEpoch }}
{{- $notice := div $lifetime 4 }}
{{- $rules := .Files.Get "files/alerts.yaml" }}
{{- if lt $notice (mul 7 86400) }}{{ $rules = replace "7 * 86400" (toString $notice) $rules }}{{ end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "gpuslot.monitoringMetadata" . | nindent 2 }}
spec: {{- $rules | nindent 2 }}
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
