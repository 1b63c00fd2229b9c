# Made from src/admission/kinds.rs by `make generate`. Do not edit.
custom:
  resources:
    batch.volcano.sh:
    - jobs
    jobset.x-k8s.io:
    - jobsets
    kubeflow.org:
    - pytorchjobs
    - tfjobs
    - xgboostjobs
    - paddlejobs
    - jaxjobs
    - mpijobs
    leaderworkerset.x-k8s.io:
    - leaderworkersets
    ray.io:
    - rayclusters
    - rayjobs
    - rayservices
    trainer.kubeflow.org:
    - trainjobs
  places:
  - /spec/headGroupSpec/template
  - /spec/jaxReplicaSpecs/{*}/template
  - /spec/leaderWorkerTemplate/leaderTemplate
  - /spec/leaderWorkerTemplate/workerTemplate
  - /spec/mpiReplicaSpecs/{*}/template
  - /spec/paddleReplicaSpecs/{*}/template
  - /spec/pytorchReplicaSpecs/{*}/template
  - /spec/rayClusterConfig/headGroupSpec/template
  - /spec/rayClusterConfig/workerGroupSpecs/*/template
  - /spec/rayClusterSpec/headGroupSpec/template
  - /spec/rayClusterSpec/workerGroupSpecs/*/template
  - /spec/replicatedJobs/*/template
  - /spec/replicatedJobs/*/template/spec/template
  - /spec/runtimePatches/*/trainingRuntimeSpec
  - /spec/submitterPodTemplate
  - /spec/tasks/*/template
  - /spec/tfReplicaSpecs/{*}/template
  - /spec/trainer
  - /spec/workerGroupSpecs/*/template
  - /spec/xgbReplicaSpecs/{*}/template
checked:
  resources:
    apps:
    - daemonsets
    - deployments
    - statefulsets
    batch:
    - cronjobs
  places:
  - /spec/jobTemplate
  - /spec/jobTemplate/spec/template
  - /spec/template
