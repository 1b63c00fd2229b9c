{{- $classes := list }}
{{- range list (and .Values.plugin.enabled .Values.priorityClassName) .Values.webhook.priorityClassName }}
{{- if hasPrefix "system-" (toString .) }}{{ $classes = append $classes . }}{{ end }}
{{- end }}
{{- with uniq $classes }}
# GKE creates a pod of these classes only in a namespace whose quota covers them. The figure is meant as no limit.
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "gpuslot.metadata" (list $ "gpuslot-critical-pods") | nindent 2 }}
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: {{ toJson . }}}
{{- end }}
