//! What a time-sliced GPU does not promise.

use super::cluster::Cluster;
use super::objects::*;

#[test]
fn memory_on_a_time_sliced_gpu_is_said_not_to_be_booked() {
    let warnings = |request| Cluster::with_shares("").create(&asking(request)).unwrap().warnings;
    assert_eq!(
        warnings("t4, memory: 10GB, shared: true"),
        "\"memory: 10GB\" only chooses the card: a time-sliced GPU books no memory, and other pods may take it all. To \
         book it, write \"share: 10GB\" in place of memory and shared"
    );
    assert_eq!(["t4, shared: true", "memory: 40GB", "memory: 40GB, share: 10GB"].map(warnings), [""; 3]);
}

#[test]
fn several_time_sliced_gpus_are_said_perhaps_to_be_one() {
    let cluster = Cluster::new("");
    for pod in [asking("t4:2, shared: true"), limited("nvidia.com/gpu.shared", "2")] {
        assert_eq!(
            cluster.create(&pod).unwrap().warnings,
            "container \"main\" gets 2 time-sliced GPUs, which may be replicas of one GPU; for GPUs that are sure to be \
             distinct, ask for whole ones"
        );
    }
    assert_eq!(cluster.create(&limited(GPU, "2")).unwrap().warnings, "");
}
