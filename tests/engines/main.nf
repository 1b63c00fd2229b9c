def report() {
    'echo "gpus=${GPUSLOT_UUIDS:-} cuda=${CUDA_VISIBLE_DEVICES:-} nvidia=$NVIDIA_VISIBLE_DEVICES"'
}

process ALIGN {
    label 'process_gpu'
    output: stdout
    script: report()
}

process CALL {
    label 'process_gpu'
    output: stdout
    script: report()
}

process POLISH {
    label 'process_gpu'
    output: stdout
    script: report()
}

process SUMMARISE {
    label 'process_gpu'
    output: stdout
    script: report()
}

workflow {
    ALIGN().view { "ALIGN ${it.trim()}" }
    CALL().view { "CALL ${it.trim()}" }
    POLISH().view { "POLISH ${it.trim()}" }
    SUMMARISE().view { "SUMMARISE ${it.trim()}" }
}
