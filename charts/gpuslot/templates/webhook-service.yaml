apiVersion: v1
kind: Service
metadata: {{- include "gpuslot.metadata" (list . "gpuslot-webhook") | nindent 2 }}
spec:
  selector: {{- include "gpuslot.selector" "webhook" | nindent 4 }}
  ports:
    - {name: reviews, port: 443, targetPort: reviews}
