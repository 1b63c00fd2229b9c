# Two large GPUs for one container of a Job, and none for the other.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  annotations:
    gpuslot.io/accelerator: "count: 2, memory: 40GB, capability: 8.0"
    gpuslot.io/container: train
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: report
          image: busybox
          command: [sh, -c, "echo $NVIDIA_VISIBLE_DEVICES"]
        - name: train
          image: nvidia/cuda:12.8.1-base-ubuntu24.04
          command: [nvidia-smi, -L]
