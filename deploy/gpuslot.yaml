# Rendered from charts/gpuslot by `make generate`. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: gpuslot
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
# Source: gpuslot/templates/priority-quota.yaml
# GKE creates a pod of these classes only in a namespace whose quota covers them. The figure is meant as no limit.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: gpuslot-critical-pods
  namespace: gpuslot
  labels:
    app.kubernetes.io/name: gpuslot
    app.kubernetes.io/version: "0.1.0"
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: ["system-node-critical","system-cluster-critical"]}
---
# Source: gpuslot/templates/webhook-disruption-budget.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gpuslot-webhook
  namespace: gpuslot
  labels:
    app.kubernetes.io/name: gpuslot
    app.kubernetes.io/version: "0.1.0"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuslot
      app.kubernetes.io/component: webhook
---
# Source: gpuslot/templates/plugin-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpuslot-plugin
  namespace: gpuslot
  labels:
    app.kubernetes.io/name: gpuslot
    app.kubernetes.io/version: "0.1.0"
---
# Source: gpuslot/templates/webhook-rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpuslot-webhook
  namespace: gpuslot
  labels:
    app.kubernetes.io/name: gpuslot
    app.kubernetes.io/version: "0.1.0"
---
# Source: gpuslot/templates/webhook-policy.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpuslot-policy
  namespace: gpuslot
  labels:
    app.kubernetes.io/name: gpuslot
    app.kubernetes.io/version: "0.1.0"
data:
  policy.yaml: |
    {}
---
# Source: gpuslot/templates/crd.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpunodes.gpuslot.io
spec:
  group: gpuslot.io
  names:
    kind: GpuNode
    plural: gpunodes
    singular: gpunode
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.model
      name: Model
      type: string
    - jsonPath: .status.total
      name: Total
      type: integer
    - jsonPath: .status.free
      name: Free
      type: integer
    - jsonPath: .status.unhealthy
      name: Unhealthy
      type: integer
    - jsonPath: .status.phase
      name: Plugin
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The GPUs of the Node of the same name.
        properties:
          spec:
            description: >-
              What an administrator asks of a node's GPUs. Change it with `gpuslot cordon`
              and `gpuslot uncordon`.
            properties:
              clearFaults:
                additionalProperties:
                  type: string
                description: "Faults to forget: the `faultSince` of each, by UUID. A later fault is not affected."
                type: object
              cordonAll:
                description: Takes every GPU out, and has the plugin let go of the driver.
                nullable: true
                properties:
                  by:
                    description: The user, as `gpuslot cordon` had it from the API server.
                    maxLength: 256
                    nullable: true
                    type: string
                  reason:
                    default: ""
                    maxLength: 256
                    type: string
                  since:
                    description: When, in RFC 3339.
                    maxLength: 64
                    nullable: true
                    type: string
                type: object
              cordons:
                additionalProperties:
                  properties:
                    by:
                      description: The user, as `gpuslot cordon` had it from the API server.
                      maxLength: 256
                      nullable: true
                      type: string
                    reason:
                      default: ""
                      maxLength: 256
                      type: string
                    since:
                      description: When, in RFC 3339.
                      maxLength: 64
                      nullable: true
                      type: string
                  type: object
                description: GPUs that are taken out by hand, by UUID.
                type: object
            type: object
          status:
            description: What the node's plugin last reported.
            nullable: true
            properties:
              driverVersion:
                nullable: true
                type: string
              free:
                format: uint32
                minimum: 0.0
                type: integer
              gpus:
                items:
                  description: A whole GPU, or a MIG slice.
                  properties:
                    cordonedBy:
                      description: The `by` of its cordon.
                      nullable: true
                      type: string
                    cordonedSince:
                      description: The `since` of its cordon.
                      nullable: true
                      type: string
                    faultSince:
                      description: When the remembered fault began.
                      nullable: true
                      type: string
                    freeMiB:
                      description: The memory that shares can still have, if claims may share it.
                      format: uint64
                      minimum: 0.0
                      nullable: true
                      type: integer
                    freeReplicas:
                      description: How many of its replicas can be had now.
                      format: uint32
                      minimum: 0.0
                      nullable: true
                      type: integer
                    holders:
                      items:
                        description: Its names are empty where the site hides them.
                        properties:
                          container:
                            type: string
                          namespace:
                            type: string
                          overShare:
                            description: It has been seen with more memory than its share.
                            type: boolean
                          pod:
                            type: string
                          podUid:
                            description: In place of the names, where the site hides them.
                            nullable: true
                            type: string
                          since:
                            description: When kubelet admitted the pod, in RFC 3339.
                            nullable: true
                            type: string
                          task:
                            description: The workflow task, where the engine labels one.
                            nullable: true
                            type: string
                        required:
                        - container
                        - namespace
                        - pod
                        type: object
                      type: array
                    index:
                      description: "Its place in PCI order, as `nvidia-smi` counts while every GPU answers: `3`, or `3:1` for a slice."
                      type: string
                    memoryMiB:
                      format: uint64
                      minimum: 0.0
                      nullable: true
                      type: integer
                    model:
                      nullable: true
                      type: string
                    parent:
                      description: The UUID of the GPU that a slice is part of.
                      nullable: true
                      type: string
                    pci:
                      nullable: true
                      type: string
                    processes:
                      description: Processes that use it without holding it.
                      items:
                        properties:
                          memoryMiB:
                            format: uint64
                            minimum: 0.0
                            nullable: true
                            type: integer
                          name:
                            nullable: true
                            type: string
                          pid:
                            format: uint32
                            minimum: 0.0
                            type: integer
                          pod:
                            description: As `<namespace>/<name>`.
                            nullable: true
                            type: string
                          podUid:
                            description: In place of the names, where the site hides them.
                            nullable: true
                            type: string
                        required:
                        - pid
                        type: object
                      type: array
                    profile:
                      nullable: true
                      type: string
                    reason:
                      nullable: true
                      type: string
                    remedy:
                      nullable: true
                      type: string
                    replicas:
                      description: >-
                        How many containers may hold it at once, if it is time-sliced or cut into
                        shares.
                      format: uint32
                      minimum: 0.0
                      nullable: true
                      type: integer
                    resource:
                      description: Absent where the GPU is not advertised at all.
                      nullable: true
                      type: string
                    shareMiB:
                      description: The memory of each, if it is cut into shares.
                      format: uint64
                      minimum: 0.0
                      nullable: true
                      type: integer
                    state:
                      description: free, allocated, occupied, unhealthy, cordoned or unknown. More may be added.
                      type: string
                    uuid:
                      type: string
                  required:
                  - index
                  - state
                  - uuid
                  type: object
                type: array
              model:
                type: string
              phase:
                description: >-
                  Starting, Serving, NoGpus, WaitingForDriver, StandingDown, Released or Stopped.
                  More may be added.
                type: string
              plugin:
                description: "Where the plugin's live figures are: `<namespace>/<pod>:<port>`."
                nullable: true
                type: string
              problems:
                description: What is wrong with the node as a whole.
                items:
                  properties:
                    message:
                      type: string
                    reason:
                      description: One word, for programs.
                      type: string
                    remedy:
                      type: string
                  required:
                  - message
                  - reason
                  - remedy
                  type: object
                type: array
              settings:
                additionalProperties:
                  type: boolean
                description: For each setting that names GPUs, whether it finds one on this node.
                type: object
              shareLimit:
                description: How a task is kept to its share of a GPU, on a node that has shares.
                nullable: true
                properties:
                  capped:
                    default: false
                    description: >-
                      The driver refuses a task more memory than its share. Otherwise the plugin only
                      watches.
                    type: boolean
                  evicts:
                    default: false
                    description: The plugin evicts a pod that it finds with more than its share.
                    type: boolean
                  reason:
                    description: Why the driver does not.
                    nullable: true
                    type: string
                type: object
              total:
                format: uint32
                minimum: 0.0
                type: integer
              unhealthy:
                format: uint32
                minimum: 0.0
                type: integer
            required:
            - free
            - model
            - phase
            - total
            - unhealthy
            type: object
        required:
        - spec
        title: GpuNode
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
# Source: gpuslot/templates/plugin-rbac.yaml
# The admission policy gpuslot-plugin narrows every write to the plugin's own node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuslot-plugin
  labels:
    app.kubernetes.io/name: gpuslot
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [gpuslot.io], resources: [gpunodes], verbs: [list, watch, create]}
  - {apiGroups: [gpuslot.io], resources: [gpunodes/status], verbs: [update, patch]}
---
# Source: gpuslot/templates/viewer-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuslot-viewer
  labels:
    app.kubernetes.io/name: gpuslot
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [gpuslot.io], resources: [gpunodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  - {apiGroups: [admissionregistration.k8s.io], resources: [mutatingwebhookconfigurations], resourceNames: [gpuslot], verbs: [get]}
---
# Source: gpuslot/templates/webhook-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuslot-webhook
  labels:
    app.kubernetes.io/name: gpuslot
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [""], resources: [nodes, namespaces], verbs: [list, watch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [gpuslot]
    verbs: [list, watch, patch]
---
# Source: gpuslot/templates/plugin-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuslot-plugin
  labels:
    app.kubernetes.io/name: gpuslot
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuslot-plugin}
subjects:
  - {kind: ServiceAccount, name: gpuslot-plugin, namespace: gpuslot}
---
# Source: gpuslot/templates/webhook-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuslot-webhook
  labels:
    app.kubernetes.io/name: gpuslot
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuslot-webhook}
subjects:
  - {kind: ServiceAccount, name: gpuslot-webhook, namespace: gpuslot}
---
# Source: gpuslot/templates/plugin-rbac.yaml
# OpenShift admits a privileged pod only with this. It has no effect elsewhere.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpuslot-plugin
  namespace: gpuslot
  labels:
    app.kubernetes.io/name: gpuslot
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
---
# Source: gpuslot/templates/viewer-rbac.yaml
# For `status` and `usage`. gpuslot's pods answer GET with nothing but figures and the names of GPU pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpuslot-viewer
  namespace: gpuslot
  labels:
    app.kubernetes.io/name: gpuslot
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [""], resources: [pods/proxy], verbs: [get]}
---
# Source: gpuslot/templates/webhook-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpuslot-webhook
  namespace: gpuslot
  labels:
    app.kubernetes.io/name: gpuslot
    app.kubernetes.io/version: "0.1.0"
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gpuslot-policy], verbs: [list, watch]}
  # OpenShift admits a user outside the namespace's range only with this. It has no effect elsewhere.
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [nonroot-v2], verbs: [use]}
  # With a name, `create` is of use only to server-side apply.
  - {apiGroups: [""], resources: [secrets], resourceNames: [gpuslot-webhook-tls], verbs: [list, watch, create, patch]}
---
# Source: gpuslot/templates/plugin-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpuslot-plugin
  namespace: gpuslot
  labels:
    app.kubernetes.io/name: gpuslot
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpuslot-plugin}
subjects:
  - {kind: ServiceAccount, name: gpuslot-plugin, namespace: gpuslot}
---
# Source: gpuslot/templates/webhook-rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpuslot-webhook
  namespace: gpuslot
  labels:
    app.kubernetes.io/name: gpuslot
    app.kubernetes.io/version: "0.1.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpuslot-webhook}
subjects:
  - {kind: ServiceAccount, name: gpuslot-webhook, namespace: gpuslot}
---
# Source: gpuslot/templates/webhook-service.yaml
apiVersion: v1
kind: Service
metadata:
  name: gpuslot-webhook
  namespace: gpuslot
  labels:
    app.kubernetes.io/name: gpuslot
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    app.kubernetes.io/name: gpuslot
    app.kubernetes.io/component: webhook
  ports:
    - {name: reviews, port: 443, targetPort: reviews}
---
# Source: gpuslot/templates/plugin-daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpuslot-plugin
  namespace: gpuslot
  labels:
    app.kubernetes.io/name: gpuslot
    app.kubernetes.io/version: "0.1.0"
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuslot
      app.kubernetes.io/component: plugin
  updateStrategy:
    # No surge: when an old plugin exits, kubelet disconnects the new one.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpuslot
        app.kubernetes.io/component: plugin
    spec:
      serviceAccountName: gpuslot-plugin
      priorityClassName: "system-node-critical"
      # NVML names processes by their host IDs.
      hostPID: true
      terminationGracePeriodSeconds: 10
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
            - matchExpressions:
              - key: eks.amazonaws.com/compute-type
                operator: NotIn
                values:
                - fargate
              - key: type
                operator: NotIn
                values:
                - virtual-kubelet
              - key: liqo.io/type
                operator: NotIn
                values:
                - virtual-node
      tolerations: [{"operator":"Exists"}]
      containers:
        - name: plugin
          image: "gpuslot:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - plugin
            - --host-root=/host
            - --metrics-port=9400
            - --log-format=text
            - --log-level=info
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
            - {name: GPUSLOT_CUDA_VISIBLE_DEVICES, value: "ordinal"}
            - {name: GPUSLOT_FAULT_BACKOFF, value: "1m"}
            - {name: GPUSLOT_KUBELET_DIR, value: "/var/lib/kubelet"}
            - {name: GPUSLOT_MOUNT_RUN, value: "true"}
            - {name: GPUSLOT_NVIDIA_LABELS, value: "true"}
            - {name: GPUSLOT_OCCUPANCY, value: "withhold"}
            - {name: GPUSLOT_RESOURCE_NAME, value: "nvidia.com/gpu"}
            - {name: GPUSLOT_SHARE_OVERRUN, value: "report"}
            - {name: GPUSLOT_USAGE_DAYS, value: "90"}
            - {name: GPUSLOT_USAGE_DIR, value: "/run/gpuslot/usage"}
            - {name: GPUSLOT_USAGE_SIZE, value: "64Mi"}
          ports:
            - {name: metrics, containerPort: 9400}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 5m
              memory: 64Mi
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
            - {name: usage, mountPath: /run/gpuslot/usage}
      volumes:
        # The driver root is below this, and may be mounted there after the plugin has started.
        - {name: host, hostPath: {path: /}}
        # A privileged pod's own /dev misses devices that are made later.
        - {name: dev, hostPath: {path: /dev}}
        - {name: state, hostPath: {path: /var/lib/gpuslot, type: DirectoryOrCreate}}
        - {name: cdi, hostPath: {path: /var/run/cdi, type: DirectoryOrCreate}}
        - {name: device-plugins, hostPath: {path: "/var/lib/kubelet/device-plugins"}}
        - {name: pod-resources, hostPath: {path: "/var/lib/kubelet/pod-resources"}}
        # In memory, since its files are written every few seconds, and a full disk must not keep a container from starting.
        - {name: usage, hostPath: {path: /run/gpuslot/usage, type: DirectoryOrCreate}}
---
# Source: gpuslot/templates/webhook-deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpuslot-webhook
  namespace: gpuslot
  labels:
    app.kubernetes.io/name: gpuslot
    app.kubernetes.io/version: "0.1.0"
spec:
  replicas: 2
  strategy:
    # On the host's network, a surge would find its port taken.
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: gpuslot
      app.kubernetes.io/component: webhook
  template:
    metadata:
      labels:
        app.kubernetes.io/name: gpuslot
        app.kubernetes.io/component: webhook
    spec:
      serviceAccountName: gpuslot-webhook
      priorityClassName: "system-cluster-critical"
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: gpuslot
              app.kubernetes.io/component: webhook
      securityContext: {"runAsGroup":65532,"runAsNonRoot":true,"runAsUser":65532,"seccompProfile":{"type":"RuntimeDefault"}}
      containers:
        - name: webhook
          image: "gpuslot:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - webhook
            - --port=8443
            - --metrics-port=9400
            - --log-format=text
            - --log-level=info
            - --certificate-lifetime=8760h
          ports:
            - {name: reviews, containerPort: 8443}
            - {name: metrics, containerPort: 9400}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 5
          resources:
            limits:
              memory: 256Mi
            requests:
              cpu: 20m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
---
# Source: gpuslot/templates/webhook-configuration.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: gpuslot
  labels:
    app.kubernetes.io/name: gpuslot
    app.kubernetes.io/version: "0.1.0"
  annotations:
    admissions.enforcer/disabled: "true"
    gpuslot.io/settings: '{"exemptNamespaces":["kube-system","gpuslot"],"gpuResources":[],"guard":"workflows","mountRun":true,"plugin":true,"resource":"nvidia.com/gpu"}'
webhooks:
  # Objects that would be rejected, hang or run without their GPU if the webhook were skipped.
  - name: translate.gpuslot.io
    admissionReviewVersions: [v1]
    sideEffects: None
    # So that containers which later webhooks add are guarded too.
    reinvocationPolicy: IfNeeded
    # No caBundle: it is injected, and even a placeholder would show as drift.
    clientConfig:
      service: {name: gpuslot-webhook, namespace: gpuslot, path: /mutate}
    failurePolicy: Fail
    timeoutSeconds: 10
    namespaceSelector:
      matchExpressions: [{"key":"kubernetes.io/metadata.name","operator":"NotIn","values":["kube-system","gpuslot"]}]
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs]}
    matchConditions:
      - name: needs-translating
        expression: |-
          [[object] + [object.?spec.?template.orValue({})]].exists(pods,
            request.operation == 'UPDATE' ? (
              [[oldObject.?spec.?template.orValue({})]].exists(stored,
                (
                  ([oldObject] + stored).exists(pod, 'gpuslot.io/resolved' in pod.?metadata.?annotations.orValue({}))
                  || pods.exists(pod,
                    pod.?metadata.?annotations.orValue({}).exists(key,
                      key == 'gpuslot.io/accelerator' || key.startsWith('accelerator.gpuslot.io/')
                    )
                    || [pod.?spec.?containers.orValue([]), pod.?spec.?initContainers.orValue([])].exists(containers,
                      containers.exists(container,
                        [container.?resources.?requests.orValue({}), container.?resources.?limits.orValue({})].exists(amounts,
                          amounts.exists(name,
                            (!name.contains('/') && !(name in ['cpu', 'memory', 'ephemeral-storage']) && !name.startsWith('hugepages-'))
                            || (amounts[name] != '0' && !(name in ["nvidia.com/gpu","amd.com/gpu","intel.com/gpu","gpu.intel.com/gpu","mthreads.com/gpu","metax-tech.com/gpu","iluvatar.ai/gpu"])
                              && (name.lowerAscii().endsWith('/gpu')
                                || name.lowerAscii() == 'nvidia.com/gpus'
                                || name in []
                                || name.matches('^nvidia[.]com/((tesla-)?(a2|[lpt]4|([abhklmpv]|g[bh]|rtx-?a?)[1-9][0-9]{1,3}[gs]?)(-[0-9]+gb)?|[0-9]g[.][0-9]+gb)$')))
                            || ((name in ["nvidia.com/gpu"] || name.startsWith('nvidia.com/mig-') || name == 'nvidia.com/gpu.shared')
                              && (amounts[name] != container.resources.?limits[?name].orValue('')))
                            || (name.matches('^gpuslot[.]io/share-[1-9][0-9]*gb$')
                              && (!(amounts[name] in ['0', '1']) || amounts[name] != container.resources.?limits[?name].orValue('')
                                || (amounts[name] == '1' && amounts.filter(name, amounts[name] != '0' && (name.matches('^gpuslot[.]io/share-[1-9][0-9]*gb$') || name in ["nvidia.com/gpu"] || name.startsWith('nvidia.com/mig-') || name == 'nvidia.com/gpu.shared')).size() > 1)))
                          )
                        )
                      )
                    )
                  )
                ) && (
                  size(pods) != size(stored) + 1
                  || pods.exists(pod, !has(pod.apiVersion) && !(pod in stored))
                  || object.metadata.?annotations[?'gpuslot.io/accelerator'] != oldObject.metadata.?annotations[?'gpuslot.io/accelerator']
                )
              )
            ) : (
              !(
                request.userInfo.username in ['system:serviceaccount:kube-system:job-controller', 'system:kube-controller-manager']
                && object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'Job')
              )
              && pods.exists(pod,
                !(has(object.metadata.ownerReferences) && 'gpuslot.io/placement' in pod.?metadata.?annotations.orValue({}))
                && (
                  pod.?metadata.?annotations.orValue({}).exists(key,
                    key == 'gpuslot.io/accelerator' || key.startsWith('accelerator.gpuslot.io/')
                  )
                  || (request.kind.kind == 'Job' && 'gpuslot.io/resolved' in pod.?metadata.?annotations.orValue({}))
                  || [pod.?spec.?containers.orValue([]), pod.?spec.?initContainers.orValue([])].exists(containers,
                    containers.exists(container,
                      [container.?resources.?requests.orValue({}), container.?resources.?limits.orValue({})].exists(amounts,
                        amounts.exists(name,
                          (!name.contains('/') && !(name in ['cpu', 'memory', 'ephemeral-storage']) && !name.startsWith('hugepages-'))
                          || (amounts[name] != '0' && !(name in ["nvidia.com/gpu","amd.com/gpu","intel.com/gpu","gpu.intel.com/gpu","mthreads.com/gpu","metax-tech.com/gpu","iluvatar.ai/gpu"])
                            && (name.lowerAscii().endsWith('/gpu')
                              || name.lowerAscii() == 'nvidia.com/gpus'
                              || name in []
                              || name.matches('^nvidia[.]com/((tesla-)?(a2|[lpt]4|([abhklmpv]|g[bh]|rtx-?a?)[1-9][0-9]{1,3}[gs]?)(-[0-9]+gb)?|[0-9]g[.][0-9]+gb)$')))
                          || ((name in ["nvidia.com/gpu"] || name.startsWith('nvidia.com/mig-') || name == 'nvidia.com/gpu.shared')
                            && (amounts[name] != container.resources.?limits[?name].orValue('')))
                          || (name.matches('^gpuslot[.]io/share-[1-9][0-9]*gb$')
                            && (!(amounts[name] in ['0', '1']) || amounts[name] != container.resources.?limits[?name].orValue('')
                              || (amounts[name] == '1' && amounts.filter(name, amounts[name] != '0' && (name.matches('^gpuslot[.]io/share-[1-9][0-9]*gb$') || name in ["nvidia.com/gpu"] || name.startsWith('nvidia.com/mig-') || name == 'nvidia.com/gpu.shared')).size() > 1)))
                        )
                      )
                    )
                  )
                )
              )
            )
          )
  # The policy and the guard, which objects do without while the webhook is down. It has no condition, because only an
  # entry that was called once is called again, and a later webhook may make any object one that needs translating.
  - name: policy.gpuslot.io
    admissionReviewVersions: [v1]
    sideEffects: None
    # So that containers which later webhooks add are guarded too.
    reinvocationPolicy: IfNeeded
    # No caBundle: it is injected, and even a placeholder would show as drift.
    clientConfig:
      service: {name: gpuslot-webhook, namespace: gpuslot, path: /mutate}
    failurePolicy: Ignore
    timeoutSeconds: 3
    namespaceSelector:
      matchExpressions: [{"key":"kubernetes.io/metadata.name","operator":"NotIn","values":["kube-system","gpuslot"]}]
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE], resources: [jobs]}
      - {apiGroups: [batch.volcano.sh], apiVersions: ["*"], operations: [CREATE], resources: [jobs]}
      - {apiGroups: [jobset.x-k8s.io], apiVersions: ["*"], operations: [CREATE], resources: [jobsets]}
      - {apiGroups: [kubeflow.org], apiVersions: ["*"], operations: [CREATE], resources: [pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, mpijobs]}
      - {apiGroups: [leaderworkerset.x-k8s.io], apiVersions: ["*"], operations: [CREATE], resources: [leaderworkersets]}
      - {apiGroups: [ray.io], apiVersions: ["*"], operations: [CREATE], resources: [rayclusters, rayjobs, rayservices]}
      - {apiGroups: [trainer.kubeflow.org], apiVersions: ["*"], operations: [CREATE], resources: [trainjobs]}
  # Namespaces whose guard mode is enforce. By default there are none.
  - name: enforce.gpuslot.io
    admissionReviewVersions: [v1]
    sideEffects: None
    # So that containers which later webhooks add are guarded too.
    reinvocationPolicy: IfNeeded
    # No caBundle: it is injected, and even a placeholder would show as drift.
    clientConfig:
      service: {name: gpuslot-webhook, namespace: gpuslot, path: /enforce}
    failurePolicy: Fail
    timeoutSeconds: 10
    namespaceSelector:
      matchExpressions:
        - {"key":"kubernetes.io/metadata.name","operator":"NotIn","values":["kube-system","gpuslot"]}
        - {key: gpuslot.io/guard, operator: In, values: ["enforce","Enforce","ENFORCE"]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
    matchConditions:
      # The guard leaves these alone, and the pod network that the webhook needs is often one of them.
      - name: not-a-daemon-sets-pod
        expression: |-
          !(request.userInfo.username in ['system:serviceaccount:kube-system:daemon-set-controller', 'system:kube-controller-manager']
          && object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'DaemonSet'))
  # As the first entry, for the kinds that a CRD defines. It stands apart so that no pod pays for its longer condition.
  - name: workloads.gpuslot.io
    admissionReviewVersions: [v1]
    sideEffects: None
    # So that containers which later webhooks add are guarded too.
    reinvocationPolicy: IfNeeded
    # No caBundle: it is injected, and even a placeholder would show as drift.
    clientConfig:
      service: {name: gpuslot-webhook, namespace: gpuslot, path: /mutate}
    failurePolicy: Fail
    timeoutSeconds: 10
    namespaceSelector:
      matchExpressions: [{"key":"kubernetes.io/metadata.name","operator":"NotIn","values":["kube-system","gpuslot"]}]
    rules:
      - {apiGroups: [batch.volcano.sh], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [jobs]}
      - {apiGroups: [jobset.x-k8s.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [jobsets]}
      - {apiGroups: [kubeflow.org], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, mpijobs]}
      - {apiGroups: [leaderworkerset.x-k8s.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [leaderworkersets]}
      - {apiGroups: [ray.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [rayclusters, rayjobs, rayservices]}
      - {apiGroups: [trainer.kubeflow.org], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [trainjobs]}
    matchConditions:
      - name: needs-translating
        expression: |-
          [[object] + [object.?spec.?headGroupSpec.?template.orValue({})]
            + object.?spec.?jaxReplicaSpecs.orValue({}).map(key, object.?spec.?jaxReplicaSpecs.orValue({})[key].?template.orValue({}))
            + [object.?spec.?leaderWorkerTemplate.?leaderTemplate.orValue({})]
            + [object.?spec.?leaderWorkerTemplate.?workerTemplate.orValue({})]
            + object.?spec.?mpiReplicaSpecs.orValue({}).map(key, object.?spec.?mpiReplicaSpecs.orValue({})[key].?template.orValue({}))
            + object.?spec.?paddleReplicaSpecs.orValue({}).map(key, object.?spec.?paddleReplicaSpecs.orValue({})[key].?template.orValue({}))
            + object.?spec.?pytorchReplicaSpecs.orValue({}).map(key, object.?spec.?pytorchReplicaSpecs.orValue({})[key].?template.orValue({}))
            + [object.?spec.?rayClusterConfig.?headGroupSpec.?template.orValue({})]
            + object.?spec.?rayClusterConfig.?workerGroupSpecs.orValue([]).map(item, item.?template.orValue({}))
            + [object.?spec.?rayClusterSpec.?headGroupSpec.?template.orValue({})]
            + object.?spec.?rayClusterSpec.?workerGroupSpecs.orValue([]).map(item, item.?template.orValue({}))
            + object.?spec.?replicatedJobs.orValue([]).map(item, item.?template.orValue({}))
            + object.?spec.?replicatedJobs.orValue([]).map(item, item.?template.?spec.?template.orValue({}))
            + object.?spec.?runtimePatches.orValue([]).map(item, item.?trainingRuntimeSpec.orValue({}))
            + [object.?spec.?submitterPodTemplate.orValue({})]
            + object.?spec.?tasks.orValue([]).map(item, item.?template.orValue({}))
            + object.?spec.?tfReplicaSpecs.orValue({}).map(key, object.?spec.?tfReplicaSpecs.orValue({})[key].?template.orValue({}))
            + [object.?spec.?trainer.orValue({})]
            + object.?spec.?workerGroupSpecs.orValue([]).map(item, item.?template.orValue({}))
            + object.?spec.?xgbReplicaSpecs.orValue({}).map(key, object.?spec.?xgbReplicaSpecs.orValue({})[key].?template.orValue({}))].exists(pods,
            request.operation == 'UPDATE' ? (
              [[oldObject.?spec.?headGroupSpec.?template.orValue({})]
                + oldObject.?spec.?jaxReplicaSpecs.orValue({}).map(key, oldObject.?spec.?jaxReplicaSpecs.orValue({})[key].?template.orValue({}))
                + [oldObject.?spec.?leaderWorkerTemplate.?leaderTemplate.orValue({})]
                + [oldObject.?spec.?leaderWorkerTemplate.?workerTemplate.orValue({})]
                + oldObject.?spec.?mpiReplicaSpecs.orValue({}).map(key, oldObject.?spec.?mpiReplicaSpecs.orValue({})[key].?template.orValue({}))
                + oldObject.?spec.?paddleReplicaSpecs.orValue({}).map(key, oldObject.?spec.?paddleReplicaSpecs.orValue({})[key].?template.orValue({}))
                + oldObject.?spec.?pytorchReplicaSpecs.orValue({}).map(key, oldObject.?spec.?pytorchReplicaSpecs.orValue({})[key].?template.orValue({}))
                + [oldObject.?spec.?rayClusterConfig.?headGroupSpec.?template.orValue({})]
                + oldObject.?spec.?rayClusterConfig.?workerGroupSpecs.orValue([]).map(item, item.?template.orValue({}))
                + [oldObject.?spec.?rayClusterSpec.?headGroupSpec.?template.orValue({})]
                + oldObject.?spec.?rayClusterSpec.?workerGroupSpecs.orValue([]).map(item, item.?template.orValue({}))
                + oldObject.?spec.?replicatedJobs.orValue([]).map(item, item.?template.orValue({}))
                + oldObject.?spec.?replicatedJobs.orValue([]).map(item, item.?template.?spec.?template.orValue({}))
                + oldObject.?spec.?runtimePatches.orValue([]).map(item, item.?trainingRuntimeSpec.orValue({}))
                + [oldObject.?spec.?submitterPodTemplate.orValue({})]
                + oldObject.?spec.?tasks.orValue([]).map(item, item.?template.orValue({}))
                + oldObject.?spec.?tfReplicaSpecs.orValue({}).map(key, oldObject.?spec.?tfReplicaSpecs.orValue({})[key].?template.orValue({}))
                + [oldObject.?spec.?trainer.orValue({})]
                + oldObject.?spec.?workerGroupSpecs.orValue([]).map(item, item.?template.orValue({}))
                + oldObject.?spec.?xgbReplicaSpecs.orValue({}).map(key, oldObject.?spec.?xgbReplicaSpecs.orValue({})[key].?template.orValue({}))].exists(stored,
                (
                  ([oldObject] + stored).exists(pod, 'gpuslot.io/resolved' in pod.?metadata.?annotations.orValue({}))
                  || pods.exists(pod,
                    pod.?metadata.?annotations.orValue({}).exists(key,
                      key == 'gpuslot.io/accelerator' || key.startsWith('accelerator.gpuslot.io/')
                    )
                    || [pod.?spec.?containers.orValue([]), pod.?spec.?initContainers.orValue([])].exists(containers,
                      containers.exists(container,
                        [container.?resources.?requests.orValue({}), container.?resources.?limits.orValue({})].exists(amounts,
                          amounts.exists(name,
                            (!name.contains('/') && !(name in ['cpu', 'memory', 'ephemeral-storage']) && !name.startsWith('hugepages-'))
                            || (amounts[name] != '0' && !(name in ["nvidia.com/gpu","amd.com/gpu","intel.com/gpu","gpu.intel.com/gpu","mthreads.com/gpu","metax-tech.com/gpu","iluvatar.ai/gpu"])
                              && (name.lowerAscii().endsWith('/gpu')
                                || name.lowerAscii() == 'nvidia.com/gpus'
                                || name in []
                                || name.matches('^nvidia[.]com/((tesla-)?(a2|[lpt]4|([abhklmpv]|g[bh]|rtx-?a?)[1-9][0-9]{1,3}[gs]?)(-[0-9]+gb)?|[0-9]g[.][0-9]+gb)$')))
                            || ((name in ["nvidia.com/gpu"] || name.startsWith('nvidia.com/mig-') || name == 'nvidia.com/gpu.shared')
                              && (amounts[name] != container.resources.?limits[?name].orValue('')))
                            || (name.matches('^gpuslot[.]io/share-[1-9][0-9]*gb$')
                              && (!(amounts[name] in ['0', '1']) || amounts[name] != container.resources.?limits[?name].orValue('')
                                || (amounts[name] == '1' && amounts.filter(name, amounts[name] != '0' && (name.matches('^gpuslot[.]io/share-[1-9][0-9]*gb$') || name in ["nvidia.com/gpu"] || name.startsWith('nvidia.com/mig-') || name == 'nvidia.com/gpu.shared')).size() > 1)))
                          )
                        )
                      )
                    )
                  )
                ) && (
                  size(pods) != size(stored) + 1
                  || pods.exists(pod, !has(pod.apiVersion) && !(pod in stored))
                  || object.metadata.?annotations[?'gpuslot.io/accelerator'] != oldObject.metadata.?annotations[?'gpuslot.io/accelerator']
                )
              )
            ) : (
              !(
                request.userInfo.username in ['system:serviceaccount:kube-system:job-controller', 'system:kube-controller-manager']
                && object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'Job')
              )
              && pods.exists(pod,
                !(has(object.metadata.ownerReferences) && 'gpuslot.io/placement' in pod.?metadata.?annotations.orValue({}))
                && (
                  pod.?metadata.?annotations.orValue({}).exists(key,
                    key == 'gpuslot.io/accelerator' || key.startsWith('accelerator.gpuslot.io/')
                  )
                  || (request.kind.kind == 'Job' && 'gpuslot.io/resolved' in pod.?metadata.?annotations.orValue({}))
                  || [pod.?spec.?containers.orValue([]), pod.?spec.?initContainers.orValue([])].exists(containers,
                    containers.exists(container,
                      [container.?resources.?requests.orValue({}), container.?resources.?limits.orValue({})].exists(amounts,
                        amounts.exists(name,
                          (!name.contains('/') && !(name in ['cpu', 'memory', 'ephemeral-storage']) && !name.startsWith('hugepages-'))
                          || (amounts[name] != '0' && !(name in ["nvidia.com/gpu","amd.com/gpu","intel.com/gpu","gpu.intel.com/gpu","mthreads.com/gpu","metax-tech.com/gpu","iluvatar.ai/gpu"])
                            && (name.lowerAscii().endsWith('/gpu')
                              || name.lowerAscii() == 'nvidia.com/gpus'
                              || name in []
                              || name.matches('^nvidia[.]com/((tesla-)?(a2|[lpt]4|([abhklmpv]|g[bh]|rtx-?a?)[1-9][0-9]{1,3}[gs]?)(-[0-9]+gb)?|[0-9]g[.][0-9]+gb)$')))
                          || ((name in ["nvidia.com/gpu"] || name.startsWith('nvidia.com/mig-') || name == 'nvidia.com/gpu.shared')
                            && (amounts[name] != container.resources.?limits[?name].orValue('')))
                          || (name.matches('^gpuslot[.]io/share-[1-9][0-9]*gb$')
                            && (!(amounts[name] in ['0', '1']) || amounts[name] != container.resources.?limits[?name].orValue('')
                              || (amounts[name] == '1' && amounts.filter(name, amounts[name] != '0' && (name.matches('^gpuslot[.]io/share-[1-9][0-9]*gb$') || name in ["nvidia.com/gpu"] || name.startsWith('nvidia.com/mig-') || name == 'nvidia.com/gpu.shared')).size() > 1)))
                        )
                      )
                    )
                  )
                )
              )
            )
          )
  # What only helps `kubectl apply`: warnings for the kinds that are left as written, and a bare pod's own lists.
  - name: apply.gpuslot.io
    admissionReviewVersions: [v1]
    sideEffects: None
    # So that containers which later webhooks add are guarded too.
    reinvocationPolicy: IfNeeded
    # No caBundle: it is injected, and even a placeholder would show as drift.
    clientConfig:
      service: {name: gpuslot-webhook, namespace: gpuslot, path: /mutate}
    failurePolicy: Ignore
    timeoutSeconds: 3
    namespaceSelector:
      matchExpressions: [{"key":"kubernetes.io/metadata.name","operator":"NotIn","values":["kube-system","gpuslot"]}]
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
      - {apiGroups: [apps], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [daemonsets, deployments, statefulsets]}
      - {apiGroups: [batch], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [cronjobs]}
    matchConditions:
      - name: concerns-gpus
        expression: |-
          request.kind.kind == 'Pod' ? (
            'gpuslot.io/placement' in oldObject.metadata.?annotations.orValue({})
            && !has(oldObject.metadata.ownerReferences)
            && object.spec != oldObject.spec
          ) : (
            ([object] + [object.?spec.?jobTemplate.orValue({})]
              + [object.?spec.?jobTemplate.?spec.?template.orValue({})]
              + [object.?spec.?template.orValue({})]).exists(pod,
              [pod.?metadata.?annotations.orValue({}), pod.?metadata.?labels.orValue({})].exists(map,
                map.exists(key, key.lowerAscii().contains('gpuslot.io'))
              )
              || (pod.?spec.?containers.orValue([]) + pod.?spec.?initContainers.orValue([])).exists(container,
                [container.?resources.?requests.orValue({}), container.?resources.?limits.orValue({})].exists(amounts,
                  amounts.exists(name, name.contains('/'))
                )
              )
            )
          )
---
# Source: gpuslot/templates/plugin-admission-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuslot-plugin
  labels:
    app.kubernetes.io/name: gpuslot
    app.kubernetes.io/version: "0.1.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [nodes, nodes/status, events]}
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods]}
      - {apiGroups: [gpuslot.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [gpunodes, gpunodes/status]}
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE], resources: [resourceslices]}
  matchConditions:
    - name: from-the-plugin
      expression: request.userInfo.username == 'system:serviceaccount:gpuslot:gpuslot-plugin'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: new
      expression: dyn(object)
    - name: old
      expression: dyn(oldObject)
    # The API server lets no update change a slice's node or its driver.
    - name: slice
      expression: "request.operation == 'DELETE' ? variables.old : variables.new"
    # The node that the write is about.
    - name: subject
      expression: >-
        request.kind.kind == 'Event' ? variables.new.?source.?host.orValue('')
        : request.kind.kind == 'Pod' ? variables.old.spec.?nodeName.orValue('')
        : request.kind.kind == 'ResourceSlice' ? variables.slice.spec.?nodeName.orValue('')
        : object.metadata.name
    # Of a Node: the keys that are added, changed or removed.
    - name: changedLabels
      expression: >-
        (object.metadata.?labels.orValue({}).map(key, key) + oldObject.metadata.?labels.orValue({}).map(key, key))
        .filter(key, object.metadata.?labels[?key] != oldObject.metadata.?labels[?key])
    - name: changedAnnotations
      expression: >-
        (object.metadata.?annotations.orValue({}).map(key, key) + oldObject.metadata.?annotations.orValue({}).map(key, key))
        .filter(key, object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key])
  validations:
    - message: a gpuslot plugin may write only about the node that it runs on
      reason: Forbidden
      expression: variables.node != '' && variables.node == variables.subject
    - message: a gpuslot plugin may delete only a pod that has a share
      reason: Forbidden
      expression: >-
        request.kind.kind != 'Pod' || (variables.old.spec.containers + variables.old.spec.?initContainers.orValue([])).exists(container,
          container.?resources.?limits.orValue({}).exists(name,
            name.startsWith('gpuslot.io/share-') && container.resources.limits[name] != '0'))
        || variables.old.metadata.?annotations[?'gpuslot.io/claim'].orValue('').contains('"class":"share"')
    - message: a gpuslot plugin may write only its own ResourceSlice
      reason: Forbidden
      expression: >-
        request.kind.kind != 'ResourceSlice' || (
          variables.slice.spec.driver == 'gpuslot.io'
          && variables.slice.spec.pool.name == variables.node
          && variables.slice.metadata.name == variables.node + '.gpuslot.io')
    - message: a gpuslot plugin may change only its own labels and annotations
      reason: Forbidden
      expression: >-
        request.kind.kind != 'Node' || (variables.changedLabels + variables.changedAnnotations).all(key,
          key.startsWith('gpuslot.io/') || key.startsWith('nvidia.com/'))
    - message: a gpuslot plugin may not change a Node's spec, owners, addresses or capacity
      reason: Forbidden
      expression: >-
        request.kind.kind != 'Node' || (
          variables.new.?spec == variables.old.?spec
          && variables.new.metadata.?ownerReferences == variables.old.metadata.?ownerReferences
          && variables.new.?status.?addresses == variables.old.?status.?addresses
          && variables.new.?status.?capacity == variables.old.?status.?capacity)
---
# Source: gpuslot/templates/plugin-admission-policy.yaml
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuslot-plugin
  labels:
    app.kubernetes.io/name: gpuslot
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: gpuslot-plugin
  validationActions: [Deny]
