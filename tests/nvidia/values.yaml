# A plain install on the lab. Tests reboot GPU nodes, so the webhook stays off them.
image: {repository: lab.test/gpuslot, tag: "1", pullPolicy: Never}
# A test upgrades three times, and would wait for each node in turn.
plugin: {maxUnavailable: 100%}
webhook:
  nodeSelector: {kubernetes.io/hostname: cpu}
