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
