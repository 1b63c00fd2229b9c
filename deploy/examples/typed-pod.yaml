# One H100. Write "1" for a GPU of any type.
apiVersion: v1
kind: Pod
metadata:
  name: typed
  annotations:
    gpuslot.io/accelerator: "h100:1"
spec:
  restartPolicy: Never
  containers:
    - name: main
      image: nvidia/cuda:12.8.1-base-ubuntu24.04
      command: [nvidia-smi, -L]
