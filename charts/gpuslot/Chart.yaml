apiVersion: v2
name: gpuslot
description: Gives each workflow task its own GPU, of the type it asked for
type: application
version: 0.1.0
appVersion: 0.1.0
# Match conditions, admission policies and the node name in tokens all arrived in 1.30.
kubeVersion: ">=1.30.0-0"
keywords: [gpu, nvidia, device-plugin, nextflow]
