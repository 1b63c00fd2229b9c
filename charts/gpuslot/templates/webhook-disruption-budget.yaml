apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "gpuslot.metadata" (list . "gpuslot-webhook") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "gpuslot.selector" "webhook" | nindent 6 }}
