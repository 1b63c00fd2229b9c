apiVersion: v1
kind: ResourceQuota
metadata: {name: critical-pods, namespace: gpuslot}
spec:
  hard: {pods: 1k}
  scopeSelector:
    matchExpressions: [{scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}]
