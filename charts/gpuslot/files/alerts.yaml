groups:
  - name: gpuslot
    rules:
      - alert: GpuUnhealthy
        expr: gpuslot_gpu_state{state="unhealthy"} == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.index }} of {{ $labels.node }} is out; gpuslot doctor says why"
      - alert: GpuOccupied
        expr: gpuslot_gpu_state{state="occupied"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A stray process holds GPU {{ $labels.index }} of {{ $labels.node }}; gpuslot status names it"
      # One alert for each pod that holds the GPU. Where names are hidden, a holder has only its pod's UID.
      - alert: GpuHeldButIdle
        expr: >-
          max by (node, uuid) (gpuslot_gpu_idle_seconds > 3600)
          * on (node, uuid) group_right ()
          group by (node, uuid, index, holder_namespace, holder_pod, holder_uid) (gpuslot_gpu_holder)
        labels: {severity: warning}
        annotations:
          summary: >-
            GPU {{ $labels.index }} of {{ $labels.node }} has been idle for over an hour, held by
            {{ if $labels.holder_pod }}{{ $labels.holder_namespace }}/{{ $labels.holder_pod }}{{ else }}the pod with
            UID {{ $labels.holder_uid }}{{ end }}
      - alert: GpuNodeProblem
        expr: gpuslot_node_problem == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} reports {{ $labels.reason }}; gpuslot doctor has the remedy"
      - alert: GpuslotPolicyRefused
        expr: min(gpuslot_policy_valid) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The latest policy was refused, and an older one is in force
      # The chart shortens the week for a certificate that is renewed later than that.
      - alert: GpuslotCertificateExpiring
        expr: min(gpuslot_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The webhook's certificate expires soon and has not been renewed
      # The chart's PodMonitor adds ready="false" to the series of a pod that is not ready.
      - alert: GpuslotWebhookDown
        expr: absent(gpuslot_policy_valid{ready!="false"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No webhook replica is ready, so annotated pods cannot be created
      - alert: GpuslotPluginDown
        expr: >-
          group by (node) (
            up{job=~".+/gpuslot", container="plugin"} == 0 or up{job=~".+/gpuslot", container="plugin", ready="false"}
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The plugin on {{ $labels.node }} is down or not ready; gpuslot doctor says why"
