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
      - alert: GpuslotCertificateExpiring
        expr: min(gpuslot_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: The webhook's certificate expires within a week and has not been renewed
      - alert: GpuslotWebhookDown
        expr: absent(gpuslot_policy_valid)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No webhook replica answers, so annotated pods cannot be created
