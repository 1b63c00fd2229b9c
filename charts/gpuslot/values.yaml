image:
  repository: gpuslot
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Which of kubelet's APIs serves the GPUs: devicePlugin, or dra on Kubernetes 1.34 and later.
# The label gpuslot.io/mode sets it for one node.
mode: devicePlugin
# The name under which GPUs are advertised.
resourceName: nvidia.com/gpu
# Gives some models their own name, on every node that has them. A node with several models needs it:
#   - {name: gpuslot.io/m10, types: [m10]}
# In place of a type, name one GPU by its UUID, PCI address or index.
gpuResources: []
# GPUs that are never advertised, by UUID, PCI address, index or type.
excludeGpus: []
# Cuts some GPUs of each node into equal shares of their memory, for requests such as `share: 10GB`:
#   - {types: [h100], gpus: 1, into: 4}
# Without `gpus` it cuts all of those types, and without `types` any.
shares: []
# For a pod that has more memory than its share, which only an older driver allows: report or evict.
shareOverrun: report
# What containers find in CUDA_VISIBLE_DEVICES: ordinal (0,…,n-1), uuid or unset.
cudaVisibleDevices: ordinal

# Which pods are kept from seeing GPUs that they did not ask for: workflows, all, enforce or "off".
# The default leaves other pods as they are, so that installing breaks nothing.
# The label gpuslot.io/guard sets it for one namespace.
guard: workflows
# Declared types, rules, ignored resources, packing and whenNoNodeFits. It reloads without a restart.
policy: {}

health:
  # Xids that leave a GPU healthy, beyond those that NVIDIA's catalogue calls harmless.
  ignoreXids: []
  # Xids that take a GPU out, whatever the catalogue says.
  fatalXids: []
  # How long a GPU stays out at its second fault in a day. It doubles with each further one.
  backoff: 1m

occupancy:
  # For a GPU with a process on it but no pod: withhold, report or "off".
  mode: withhold
  # Replaces the built-in list of display servers and NVIDIA's daemons.
  ignoreProcesses: null

usage:
  # Each node keeps the records of its tasks within both of these limits. A record takes about 600 bytes.
  days: 90
  size: 64Mi
  # Gives each GPU container its own figures in GPUSLOT_USAGE_FILE.
  file: true

plugin:
  # If false, the webhook works beside NVIDIA's plugin, from its node labels. With no plugin at all, running GPU pods can
  # fail at a later kubelet restart, so drain the nodes first.
  enabled: true
  # Kubelet's --root-dir.
  kubeletDir: /var/lib/kubelet
  # Kubelet keeps this path whatever its root is, unless a distribution has changed it.
  devicePluginDir: /var/lib/kubelet/device-plugins
  # Mounts gpuslot-run at /opt/gpuslot in each GPU container. One with a read-only volume at /opt then cannot start.
  mountRun: true
  env: []
  # How many nodes change their plugin at once, as a number or as "10%". With 1, a rollout stops at the first node
  # whose plugin is not ready. A node that is down counts as one.
  maxUnavailable: 1

# From here to `resources`, values are the plugin's, named as in NVIDIA's chart.
# One that is null is left to the config file, and then to the default.
migStrategy: null
failOnInitError: null
# Accepted, and of no effect: device files are always passed.
compatWithCPUManager: null
# How a task gets the driver's libraries. The default is auto: whatever gives a working task on that node.
# NVIDIA's envvar, volume-mounts, cdi-cri and cdi-annotations work too.
deviceListStrategy: null
deviceIDStrategy: null
deviceDiscoveryStrategy: null
nvidiaDriverRoot: null
nvidiaDevRoot: null
gdrcopyEnabled: null
gdsEnabled: null
mofedEnabled: null
config:
  # An existing ConfigMap of config files, or the files themselves by name.
  name: ""
  map: {}
  default: ""
  fallbackStrategies: [named, single]
gfd:
  # Write GPU Feature Discovery's labels on nodes where it does not run.
  enabled: true
runtimeClassName: null
priorityClassName: system-node-critical
podAnnotations: {}
# Beside the GPU Operator 26.7 or later, this makes it wait for the plugin to go before it touches the driver:
#   {nvidia.com/gpu.deploy.client: "true"}
nodeSelector: {}
# The chart narrows it to leave out virtual nodes, such as Fargate's.
affinity: {}
# Every taint, because a GPU node without its plugin is of no use to anyone.
tolerations:
  - operator: Exists
# No limit, because what the real NVML library takes grows with the number of GPUs.
resources:
  requests: {cpu: 5m, memory: 64Mi}

webhook:
  replicas: 2
  # Namespaces that never depend on the webhook, beside kube-system and the release's own.
  exemptNamespaces: []
  # Of the MutatingWebhookConfiguration. The chart adds admissions.enforcer/disabled: "true", for AKS.
  annotations: {}
  # Of the certificate and its CA. They are renewed after two thirds of it.
  certificateLifetime: 8760h
  # Serve this kubernetes.io/tls Secret instead. Whatever renews it must inject the caBundle too.
  existingSecret: ""
  certManager:
    enabled: false
    # A CA issuer of your own. If empty, the chart makes one.
    issuerRef: {}
  # For a control plane that cannot reach the pod network. Viewers then get no figures from `status --live` or `usage`.
  hostNetwork: false
  # A private GKE cluster's control plane reaches only 443 and 10250, unless a firewall rule adds more.
  port: 8443
  priorityClassName: system-cluster-critical
  # Added to runAsNonRoot and the default seccomp profile. Any user but root will do.
  # Set both to null only where the cluster assigns a user, as OpenShift does.
  podSecurityContext:
    runAsUser: 65532
    runAsGroup: 65532
  nodeSelector: {}
  tolerations: []
  resources:
    requests: {cpu: 20m, memory: 32Mi}
    limits: {memory: 256Mi}

log:
  format: text
  level: info

viewer:
  # Who may run `gpuslot status`, `queue`, `usage`, `explain` and `doctor`:
  #   - {kind: Group, name: system:authenticated, apiGroup: rbac.authorization.k8s.io}
  subjects: []
  # The plugin then reports pods by UID alone, in GpuNodes, events, metrics and usage. Each user sees the names of only
  # those pods that they may list.
  hideNames: false

monitoring:
  port: 9400
  # These two need the Prometheus Operator.
  podMonitor: false
  alerts: false
  # A ConfigMap that Grafana's sidecar picks up.
  dashboard: false
  labels: {}
