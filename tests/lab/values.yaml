image: {repository: lab.test/gpuslot, tag: "1", pullPolicy: Never}
gpuResources:
  - {name: gpuslot.io/m10, types: [m10]}
# Tests choose these by a node's label, which is quicker than an upgrade.
config:
  map:
    default: "version: v1"
    envvar: "flags: {plugin: {deviceListStrategy: envvar}}"
    cdi-cri: "flags: {plugin: {deviceListStrategy: cdi-cri}}"
    cdi-annotations: "flags: {plugin: {deviceListStrategy: cdi-annotations, deviceIDStrategy: index}}"
    mig: "flags: {migStrategy: mixed}"
    halves: "sharing: {timeSlicing: {resources: [{name: gpu, replicas: 2}]}}"
    shared: "sharing: {timeSlicing: {renameByDefault: true, resources: [{name: gpu, replicas: 3, devices: [0]}]}}"
# Several tests upgrade, and would wait for each node in turn.
plugin: {maxUnavailable: 100%}
# The control plane shares the plugins' cores, and with 5m they would get almost none of them.
resources:
  requests: {cpu: 100m}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: lab.test/no-plugin, operator: DoesNotExist}]}]
webhook:
  # As for the plugins.
  resources:
    requests: {cpu: 100m}
  # Tests reboot GPU nodes, and the API server would wait on its dead connections to a replica there.
  nodeSelector: {kubernetes.io/hostname: cpu}
viewer:
  subjects: [{kind: Group, name: viewers, apiGroup: rbac.authorization.k8s.io}]
