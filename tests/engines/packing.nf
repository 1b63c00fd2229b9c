// Each task ends once all four hold their GPUs.
process SMALL {
    accelerator 1
    // The lab's nodes may have only two cores. The number 0 would mean the default of one.
    cpus '0'
    input: val sample
    output: stdout
    script:
    """
    touch ${params.data}/started-${sample}
    until [ \$(ls ${params.data}/started-* | wc -l) = 4 ]; do sleep 0.2; done
    echo "gpus=\$GPUSLOT_UUIDS"
    """
}

workflow {
    SMALL(Channel.of(1..4)).view { it.trim() }
}
