# Laid over values.yaml by `make test-dra`.
mode: dra
gpuResources: []
