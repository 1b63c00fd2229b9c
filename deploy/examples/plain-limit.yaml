# Two GPUs of any type. This runs even while the webhook is down.
apiVersion: v1
kind: Pod
metadata:
  name: plain-limit
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: nvidia/cuda:12.8.1-base-ubuntu24.04
      command: [nvidia-smi, -L]
      resources:
        limits:
          nvidia.com/gpu: 2
