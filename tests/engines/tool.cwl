cwlVersion: v1.2
class: CommandLineTool
$namespaces: {cwltool: "http://commonwl.org/cwltool#"}
requirements:
  DockerRequirement: {dockerPull: "lab.test/engines:1"}
  ResourceRequirement: {coresMin: 0.1, ramMin: 64}
  cwltool:CUDARequirement: {cudaVersionMin: "11.2", cudaComputeCapability: "7.0", cudaDeviceCountMin: 2, cudaDeviceCountMax: 4}
baseCommand: env
stdout: gpus.txt
inputs: []
outputs: {gpus: stdout}
