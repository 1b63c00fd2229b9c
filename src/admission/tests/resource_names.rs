//! A request that GPUs under several resource names could meet.

use super::cluster::{Cluster, node, pool};
use super::objects::*;

#[test]
fn the_default_name_is_kept_and_the_cards_that_it_leaves_out_are_named() {
    let cluster = Cluster::new("");
    for request in ["a10|m10:1", "1", "memory: 4GB"] {
        assert!(cluster.outcome(&asking(request)).starts_with("main nvidia.com/gpu=1"), "{request}");
        let warnings = cluster.create(&asking(request)).unwrap().warnings;
        assert!(warnings.contains("gets nvidia.com/gpu, so it will not use the m10 cards"), "{request}: {warnings}");
    }
    for pod in [asking("4"), asking("memory: 20GB"), asking("m10"), asking("a10|m10:2"), limited(GPU, "1")] {
        assert_eq!(cluster.create(&pod).unwrap().warnings, "", "{pod}");
    }
}

#[test]
fn without_the_default_name_the_one_with_the_most_gpus_is_taken() {
    let l4s = [pool("gpuslot.io/l4", 2, "NVIDIA L4", 23034, "8.9")];
    let a10s = [pool("gpuslot.io/a10", 3, "NVIDIA A10", 23028, "8.6")];
    let cluster = Cluster { nodes: vec![node("a", &a10s), node("l1", &l4s), node("l2", &l4s)], ..Cluster::new("") };
    for request in ["1", "a10|l4", "memory: 4GB"] {
        assert_eq!(cluster.outcome(&asking(request)), "main gpuslot.io/l4=1 on l1 l2", "{request}");
        assert!(cluster.create(&asking(request)).unwrap().warnings.contains("will not use the a10 cards"));
    }
    assert_eq!(cluster.outcome(&asking("3")), "main gpuslot.io/a10=3 on a");
}
