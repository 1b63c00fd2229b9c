{{- $secret := include "gpuslot.externalSecret" . }}
{{- $security := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- /* `--reuse-values` from a release without this value leaves it out. */}}
{{- range $key, $value := dig "podSecurityContext" (dict "runAsUser" 65532 "runAsGroup" 65532) .Values.webhook }}
{{- if not (kindIs "invalid" $value) }}{{ $_ := set $security $key $value }}{{ end }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "gpuslot.metadata" (list . "gpuslot-webhook") | nindent 2 }}
spec:
  replicas: {{ .Values.webhook.replicas }}
  strategy:
    # On the host's network, a surge would find its port taken.
    rollingUpdate: {maxUnavailable: {{ ternary 1 0 .Values.webhook.hostNetwork }}, maxSurge: {{ ternary 0 1 .Values.webhook.hostNetwork }}}
  selector:
    matchLabels: {{- include "gpuslot.selector" "webhook" | nindent 6 }}
  template:
    metadata:
      labels: {{- include "gpuslot.selector" "webhook" | nindent 8 }}
    spec:
      serviceAccountName: gpuslot-webhook
      priorityClassName: {{ .Values.webhook.priorityClassName | quote }}
      nodeSelector: {{- merge (dict "kubernetes.io/os" "linux") .Values.webhook.nodeSelector | toYaml | nindent 8 }}
      {{- range $key, $value := merge (pick .Values.webhook "tolerations" "hostNetwork") (pick .Values "imagePullSecrets") }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "gpuslot.selector" "webhook" | nindent 14 }}
      securityContext: {{ toJson $security }}
      containers:
        - name: webhook
          {{- include "gpuslot.image" . | nindent 10 }}
          args:
            - webhook
            - --port={{ .Values.webhook.port }}
            - --metrics-port={{ .Values.monitoring.port }}
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
            - {{ if $secret }}--tls-dir=/tls{{ else }}--certificate-lifetime={{ .Values.webhook.certificateLifetime }}{{ end }}
          ports:
            - {name: reviews, containerPort: {{ .Values.webhook.port }}}
            - {name: metrics, containerPort: {{ .Values.monitoring.port }}}
          {{- include "gpuslot.probes" . | nindent 10 }}
          resources: {{- toYaml .Values.webhook.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- if $secret }}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - {name: tls, secret: {secretName: {{ $secret | quote }}}}
          {{- end }}
