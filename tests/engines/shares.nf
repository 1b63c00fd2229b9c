// Each task waits until all eight run, so the run ends only if they can run at once.
process SMALL {
    label 'process_gpu'
    cpus '0'
    input: val sample
    output: stdout
    script:
    """
    touch ${params.data}/started-${sample}
    for try in \$(seq 600); do [ \$(ls ${params.data}/started-* | wc -l) -lt 8 ] || break; sleep 0.2; done
    echo "together=\$(ls ${params.data}/started-* | wc -l) gpu=\$GPUSLOT_UUIDS mib=\$GPUSLOT_MEMORY_MIB"
    """
}

workflow {
    SMALL(Channel.of(1..8)).view { it.trim() }
}
