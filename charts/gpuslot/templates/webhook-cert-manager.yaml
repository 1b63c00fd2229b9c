{{- if .Values.webhook.certManager.enabled }}
{{- if not .Values.webhook.certManager.issuerRef }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "gpuslot.metadata" (list . "gpuslot-self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
# A lasting CA, because a renewal that changed the caBundle would fail admissions until kubelet swapped the files.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "gpuslot.metadata" (list . "gpuslot-ca") | nindent 2 }}
spec:
  isCA: true
  commonName: gpuslot CA
  duration: 87600h
  secretName: gpuslot-ca
  privateKey: {rotationPolicy: Never}
  issuerRef: {name: gpuslot-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {{- include "gpuslot.metadata" (list . "gpuslot-ca") | nindent 2 }}
spec:
  ca: {secretName: gpuslot-ca}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "gpuslot.metadata" (list . "gpuslot-webhook") | nindent 2 }}
spec:
  dnsNames: [gpuslot-webhook.{{ .Release.Namespace }}.svc]
  duration: {{ .Values.webhook.certificateLifetime }}
  secretName: {{ include "gpuslot.externalSecret" . }}
  issuerRef: {{ .Values.webhook.certManager.issuerRef | default (dict "name" "gpuslot-ca") | toJson }}
{{- end }}
