process BASECALL {
    label 'process_gpu'
    input: val sample
    output: stdout

    // mkdir fails the run if another task has the same GPU.
    script:
    """
    mkdir ${launchDir}/held-\$CUDA_VISIBLE_DEVICES
    sleep 1
    rmdir ${launchDir}/held-\$CUDA_VISIBLE_DEVICES
    echo gpu=\$CUDA_VISIBLE_DEVICES
    """
}

workflow {
    BASECALL(Channel.of(1..6)).view { it.trim() }
}
