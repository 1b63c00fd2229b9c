//! The commands, on `GpuNode`s that a later release has written.

use serde_json::{Value, json};

use crate::cluster::{Cluster, GPU_NODES, gpu, merged};

/// The GpuNode of `later` has this patch merged in.
fn cluster_with(patch: Value) -> Cluster {
    let cluster = Cluster::new();
    cluster.add_node("later", json!({}), &[gpu("0", "L4")]);
    cluster.add_node("same", json!({}), &[gpu("0", "L4")]);
    cluster.change_gpu_node("later", patch);
    cluster
}

#[test]
fn an_unknown_state_is_shown_as_unknown_and_its_gpu_can_be_cordoned() {
    let resting = merged(gpu("0", "L4"), json!({"state": "resting", "laterField": 1}));
    let cluster = cluster_with(json!({"status": {"gpus": [resting], "laterField": 1}}));
    assert_eq!(cluster.rows(""), ["later/0 unknown", "same/0 free"]);
    assert_eq!(cluster.run("cordon later 0").out, "GPU-l4-0 on later cordoned\n");
    let stored = cluster.api.get(&format!("{GPU_NODES}/later"));
    assert_eq!(stored["spec"]["cordons"]["GPU-l4-0"]["reason"], "");
}

#[test]
fn in_an_unknown_phase_no_gpu_is_shown_as_free_and_doctor_does_not_vouch_for_the_node() {
    let cluster = cluster_with(json!({"status": {"phase": "Draining"}}));
    assert_eq!(cluster.rows(""), ["later/0 unknown", "same/0 free"]);
    let doctor = cluster.run("doctor");
    assert!(doctor.out.contains("skipped  later: this release does not know the plugin's phase"), "{doctor:?}");
    assert_eq!(doctor.code, 0);
}

#[test]
fn a_spec_that_cannot_be_read_hides_no_gpu() {
    let cluster = cluster_with(json!({"spec": {"cordons": ["GPU-l4-0"]}}));
    assert_eq!(cluster.rows(""), ["later/0 free", "same/0 free"]);
    assert_eq!(cluster.run("doctor").code, 0);
}

#[test]
fn a_status_that_cannot_be_read_is_a_problem_of_that_node_alone() {
    let cluster = cluster_with(json!({"status": {"total": "many"}}));
    assert_eq!(cluster.rows(""), ["same/0 free"]);
    let doctor = cluster.run("doctor");
    assert!(doctor.code == 1 && doctor.out.contains("later: its GpuNode cannot be read: total: "), "{doctor:?}");
    let cordon = cluster.run("cordon later 0");
    assert!(cordon.code == 2 && cordon.err.contains("its GpuNode cannot be read"), "{cordon:?}");
    assert_eq!(cluster.run("cordon later --all").out, "every GPU on later cordoned\n");
}
