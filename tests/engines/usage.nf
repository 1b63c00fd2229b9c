process BUSY {
    label 'process_gpu'
    input: val sample
    script: "GPU_LOAD=90,9000 /bin/sleep 10; true"
}

process IDLE {
    label 'process_gpu'
    script: "GPU_LOAD=0,500 /bin/sleep 25; true"
}

process HUNGRY {
    label 'process_gpu'
    script: "GPU_LOAD=40,20000 /bin/sleep 4; GPU_LOAD=40,78000 /bin/sleep 3; true"
}

workflow {
    BUSY(Channel.of(1, 2, 3))
    IDLE()
    HUNGRY()
}
