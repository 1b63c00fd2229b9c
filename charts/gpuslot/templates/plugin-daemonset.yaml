{{- if .Values.plugin.enabled }}
{{- $config := include "gpuslot.configMap" . }}
{{- $named := list }}
{{- range .Values.gpuResources }}{{ $named = append $named (printf "%s=%s" .name (join "|" .types)) }}{{ end }}
{{- /* An upgrade with --reuse-values has no defaults for values that are new. */}}
{{- $usage := .Values.usage | default dict }}
{{- $usageDir := ternary "" "/run/gpuslot/usage" (eq (toString $usage.file) "false") }}
{{- $hasDra := include "gpuslot.hasDra" . }}
{{- $variables := dict
  "GPUSLOT_MODE" (ternary "" "dra" (empty (include "gpuslot.prefersClaims" .)))
  "GPUSLOT_HAS_DRA" $hasDra
  "GPUSLOT_RESOURCE_NAME" .Values.resourceName
  "GPUSLOT_GPU_RESOURCES" $named
  "GPUSLOT_EXCLUDE_GPUS" .Values.excludeGpus
  "GPUSLOT_SHARES" (ternary "" (toJson .Values.shares) (empty .Values.shares))
  "GPUSLOT_SHARE_OVERRUN" (.Values.shareOverrun | default "report")
  "GPUSLOT_CUDA_VISIBLE_DEVICES" .Values.cudaVisibleDevices
  "GPUSLOT_OCCUPANCY" (.Values.occupancy.mode | default "off")
  "GPUSLOT_FAULT_BACKOFF" .Values.health.backoff
  "GPUSLOT_HIDE_NAMES" (.Values.viewer.hideNames | default nil)
  "GPUSLOT_KUBELET_DIR" .Values.plugin.kubeletDir
  "GPUSLOT_MOUNT_RUN" (include "gpuslot.mountsRun" .)
  "GPUSLOT_NVIDIA_LABELS" .Values.gfd.enabled
  "GPUSLOT_USAGE_DAYS" ($usage.days | default 90)
  "GPUSLOT_USAGE_SIZE" ($usage.size | default "64Mi")
  "GPUSLOT_USAGE_DIR" $usageDir
  "DP_DISABLE_HEALTHCHECKS" .Values.health.ignoreXids
  "DP_ENABLE_HEALTHCHECKS" .Values.health.fatalXids
  "MIG_STRATEGY" .Values.migStrategy
  "FAIL_ON_INIT_ERROR" .Values.failOnInitError
  "DEVICE_LIST_STRATEGY" .Values.deviceListStrategy
  "DEVICE_ID_STRATEGY" .Values.deviceIDStrategy
  "NVIDIA_DRIVER_ROOT" .Values.nvidiaDriverRoot
  "NVIDIA_DEV_ROOT" .Values.nvidiaDevRoot
  "GDRCOPY_ENABLED" .Values.gdrcopyEnabled
  "GDS_ENABLED" .Values.gdsEnabled
  "MOFED_ENABLED" .Values.mofedEnabled
  "DEFAULT_CONFIG" .Values.config.default
}}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "gpuslot.metadata" (list . "gpuslot-plugin") | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "gpuslot.selector" "plugin" | nindent 6 }}
  updateStrategy:
    # No surge: when an old plugin exits, kubelet disconnects the new one.
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ .Values.plugin.maxUnavailable | default 1 | toJson }}}
  template:
    metadata:
      labels: {{- include "gpuslot.selector" "plugin" | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: gpuslot-plugin
      priorityClassName: {{ .Values.priorityClassName | quote }}
      # NVML names processes by their host IDs.
      hostPID: true
      terminationGracePeriodSeconds: 10
      nodeSelector: {{- merge (dict "kubernetes.io/os" "linux") .Values.nodeSelector | toYaml | nindent 8 }}
      affinity: {{- include "gpuslot.pluginAffinity" . | fromJson | toYaml | nindent 8 }}
      {{- range $key, $value := pick .Values "runtimeClassName" "tolerations" "imagePullSecrets" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      containers:
        - name: plugin
          {{- include "gpuslot.image" . | nindent 10 }}
          args:
            - plugin
            - --host-root=/host
            - --metrics-port={{ .Values.monitoring.port }}
            - --log-format={{ .Values.log.format }}
            - --log-level={{ .Values.log.level }}
            {{- if kindIs "slice" .Values.occupancy.ignoreProcesses }}
            - {{ printf "--ignore-processes=%s" (join "," .Values.occupancy.ignoreProcesses) | quote }}
            {{- end }}
            {{- if $config }}
            - --config-dir=/config
            - --fallback-strategies={{ join "," .Values.config.fallbackStrategies }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
            {{- range $name, $value := $variables }}
            {{- if or $value (kindIs "bool" $value) }}
            - {name: {{ $name }}, value: {{ join "," $value | quote }}}
            {{- end }}
            {{- end }}
            {{- with .Values.plugin.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ .Values.monitoring.port }}}
          {{- include "gpuslot.probes" . | nindent 10 }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          # The default is under /dev, which is the host's here.
          terminationMessagePath: /termination-log
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            - {name: dev, mountPath: /dev}
            - {name: state, mountPath: /var/lib/gpuslot}
            - {name: cdi, mountPath: /var/run/cdi}
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources, readOnly: true}
            {{- if $hasDra }}
            - {name: dra-registry, mountPath: /var/lib/kubelet/plugins_registry}
            - {name: dra-driver, mountPath: /var/lib/kubelet/plugins/gpuslot.io}
            {{- end }}
            {{- with $usageDir }}
            - {name: usage, mountPath: {{ . }}}
            {{- end }}
            {{- if $config }}
            - {name: config, mountPath: /config, readOnly: true}
            {{- end }}
      volumes:
        # The driver root is below this, and may be mounted there after the plugin has started.
        - {name: host, hostPath: {path: /}}
        # A privileged pod's own /dev misses devices that are made later.
        - {name: dev, hostPath: {path: /dev}}
        - {name: state, hostPath: {path: /var/lib/gpuslot, type: DirectoryOrCreate}}
        - {name: cdi, hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}}
        - {name: device-plugins, hostPath: {path: {{ .Values.plugin.devicePluginDir | quote }}}}
        - {name: pod-resources, hostPath: {path: {{ printf "%s/pod-resources" .Values.plugin.kubeletDir | clean | quote }}}}
        {{- if $hasDra }}
        - {name: dra-registry, hostPath: {path: {{ printf "%s/plugins_registry" .Values.plugin.kubeletDir | clean | quote }}}}
        - {name: dra-driver, hostPath: {path: {{ printf "%s/plugins/gpuslot.io" .Values.plugin.kubeletDir | clean | quote }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- with $usageDir }}
        # In memory, since its files are written every few seconds, and a full disk must not keep a container from starting.
        - {name: usage, hostPath: {path: {{ . }}, type: DirectoryOrCreate}}
        {{- end }}
        {{- if $config }}
        - {name: config, configMap: {name: {{ $config | quote }}}}
        {{- end }}
{{- end }}
