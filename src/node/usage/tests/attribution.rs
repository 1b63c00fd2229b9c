//! Whose each figure is.

use super::scene::*;
use crate::api::usage::Task;

fn figures(task: &Task) -> (Option<f64>, Option<u64>) {
    (task.mean_utilization, task.peak_memory_mib)
}

#[test]
fn a_whole_gpus_record_has_every_figure() {
    let mut scene = Scene::new();
    scene.start("a", &[WHOLE]);
    scene.play(WHOLE, 30, &[("a", 4000, 80), ("a", 5000, 10)]);
    scene.play(WHOLE, 10, &[("a", 100, 0)]);
    scene.raise(WHOLE, 31, None);
    let expected = serde_json::json!({
        "namespace": "lab", "pod": "a", "container": "main", "podUid": "uid-a", "node": "node",
        "workflow": "tiny_curie", "run": "tiny_curie", "process": "ALIGN",
        "gpus": [WHOLE], "model": "NVIDIA H100 80GB HBM3", "type": "h100", "memoryMiB": 81559,
        "start": at(0), "end": at(40), "exitCode": 0, "gpuSeconds": 40.0, "measuredSeconds": 40.0,
        "meanUtilization": 0.675, "idleSeconds": 10.0, "unusedGpus": 0, "peakMemoryMiB": 9000,
        "energyJoules": 10500.0, "xids": [31],
    });
    assert_eq!(serde_json::to_value(scene.finish("a")).unwrap(), expected);
}

#[test]
fn a_trainer_between_batches_is_not_idle_and_a_notebook_at_one_percent_is() {
    let mut scene = Scene::new();
    scene.start("trainer", &[WHOLE]);
    scene.start("notebook", &[SECOND]);
    let ticking: &[Load] = &[("notebook", 500, 1)];
    for _ in 0..12 {
        scene.play_on_each(1, &[(WHOLE, &[("trainer", 500, 100)]), (SECOND, ticking)]);
        scene.play_on_each(4, &[(WHOLE, &[("trainer", 500, 0)]), (SECOND, ticking)]);
    }
    let standings = scene.meter.standings();
    assert_eq!([WHOLE, SECOND].map(|gpu| standings[gpu].idle_seconds), [Some(0.0), Some(60.0)]);
    assert_eq!(standings[SECOND].held_seconds, 60.0);
    assert_eq!(scene.finish("trainer").idle_seconds, Some(0.0));
    let notebook = scene.finish("notebook");
    assert_eq!((notebook.idle_seconds, notebook.unused_gpus), (Some(60.0), Some(0)));
}

#[test]
fn of_two_gpus_the_peak_is_the_fuller_ones_and_the_other_may_be_unused() {
    let mut scene = Scene::new();
    scene.start("a", &[WHOLE, SECOND]);
    scene.play_on_each(20, &[(WHOLE, &[("a", 9000, 100)]), (SECOND, &[("a", 400, 0)])]);
    let task = scene.finish("a");
    assert_eq!(figures(&task), (Some(0.5), Some(9000)));
    assert_eq!((task.gpu_seconds, task.idle_seconds, task.unused_gpus), (40.0, Some(20.0), Some(1)));
}

#[test]
fn on_a_whole_gpu_the_memory_of_the_host_and_of_the_last_holder_is_left_out() {
    let mut scene = Scene::new();
    scene.start("a", &[WHOLE]);
    scene.play(WHOLE, 5, &[(HOST, 300, 0), ("earlier", 70_000, 0), ("a", 1000, 0), (NOBODY, 20, 0)]);
    assert_eq!(scene.finish("a").peak_memory_mib, Some(1020));
}

#[test]
fn on_a_shared_gpu_each_gets_its_own_whether_or_not_cgroups_name_pods() {
    for cgroups_name_pods in [true, false] {
        let mut scene = Scene { cgroups_name_pods, ..Scene::new() };
        scene.start("a", &["GPU-s::0"]);
        scene.start("idle", &["GPU-s::1"]);
        scene.grant("b", &["GPU-s::2"]);
        scene.admit("b");
        scene.send_census();
        // Its peak comes before kubelet has reported its container.
        scene.play(SHARED, 2, &[("a", 1000, 60), ("b", 7000, 20)]);
        scene.show_running("b");
        scene.play(SHARED, 8, &[("a", 1000, 60), ("b", 2000, 20)]);
        let tasks = ["a", "b", "idle"].map(|pod| scene.finish(pod));
        assert_eq!(
            tasks.each_ref().map(figures),
            [(Some(0.6), Some(1000)), (Some(0.2), Some(7000)), (Some(0.0), Some(0))]
        );
        assert!(tasks.iter().all(|task| task.shared && task.energy_joules.is_none()));
    }
}

#[test]
fn two_containers_of_one_pod_on_a_shared_gpu_are_told_apart() {
    let mut scene = Scene::new();
    for (name, id) in [("a/one", "GPU-s::0"), ("a/two", "GPU-s::1")] {
        scene.grant(name, &[id]);
        scene.admit(name);
    }
    scene.send_census();
    scene.play(SHARED, 2, &[("a/one", 1000, 10), ("a/two", 2000, 30)]);
    scene.show_running("a/one");
    scene.show_running("a/two");
    scene.delete("a");
    scene.send_census();
    scene.wait(3);
    let found = ["a/one", "a/two"].map(|name| figures(&scene.record_of(name)));
    assert_eq!(found, [(Some(0.1), Some(1000)), (Some(0.3), Some(2000))]);
}

#[test]
fn what_cannot_be_divided_on_a_shared_gpu_is_absent() {
    let cases: [(bool, &[Load], _); 4] = [
        (false, &[("a", 1000, 60), ("b", 2000, 20)], (None, Some(1000))),
        (false, &[("a", 1000, 60)], (Some(0.6), Some(1000))),
        (false, &[("b", 1000, 60)], (Some(0.0), Some(0))),
        (true, &[(NOBODY, 1000, 60)], (None, None)),
    ];
    for (has_weights, loads, expected) in cases {
        let mut scene = Scene { has_weights, ..Scene::new() };
        scene.start("a", &["GPU-s::0"]);
        scene.play(SHARED, 5, loads);
        assert_eq!(figures(&scene.finish("a")), expected, "{loads:?}");
    }
}

#[test]
fn a_slice_has_its_own_memory_and_xids_and_no_other_figure() {
    let mut scene = Scene::new();
    scene.start("a", &["MIG-1"]);
    scene.play(SLICED, 20, &[("a", 1000, 0), (NOBODY, 2000, 0)]);
    for (code, gpu_instance) in [(31, Some(1)), (13, Some(2)), (79, None)] {
        scene.raise(SLICED, code, gpu_instance);
    }
    assert_eq!(scene.meter.standings()["MIG-1"].idle_seconds, None);
    let task = scene.finish("a");
    assert_eq!(figures(&task), (None, Some(1000)));
    assert_eq!((task.idle_seconds, task.energy_joules, task.unused_gpus), (None, None, None));
    assert_eq!((task.r#type.as_deref(), task.memory_mib, task.xids), (Some("1g.10gb"), Some(9728), vec![31, 79]));
}

#[test]
fn an_xid_on_a_shared_gpu_is_a_tasks_own_only_if_it_was_the_only_holder() {
    let mut scene = Scene::new();
    scene.start("a", &["GPU-s::0"]);
    scene.play(SHARED, 2, &[("a", 10, 10)]);
    scene.raise(SHARED, 13, None);
    scene.wait(1);
    scene.start("sudden", &["GPU-s::1"]);
    scene.start("absent", &["GPU-s::2"]);
    scene.play(SHARED, 2, &[("a", 10, 10)]);
    scene.raise(SHARED, 31, None);
    scene.exit("sudden", 1);
    scene.finish("absent");
    scene.finish("a");
    let xids = ["a", "sudden", "absent"].map(|pod| scene.record_of(pod)).map(|task| (task.xids, task.shared_xids));
    assert_eq!(xids, [(vec![13], vec![31]), (vec![], vec![31]), (vec![], vec![])]);
}

#[test]
fn a_slice_that_was_never_seen_with_a_process_has_no_peak() {
    let mut scene = Scene::new();
    scene.start("a", &["MIG-1"]);
    scene.play(SLICED, 3, &[]);
    assert_eq!(figures(&scene.finish("a")), (None, None));
}

#[test]
fn a_process_that_lived_between_two_samples_leaves_no_peak_rather_than_zero() {
    let mut scene = Scene::new();
    scene.start("a", &[WHOLE]);
    let mut sample = scene.sample(WHOLE, &[("a", 9000, 50)]);
    sample.processes = Some(Vec::new());
    scene.meter.on_sample(sample, scene.owners(&[]));
    scene.wait(1);
    assert_eq!(figures(&scene.finish("a")), (Some(0.5), None));
}

#[test]
fn a_sample_that_comes_from_two_nvml_processes_counts_once() {
    let mut scene = Scene::new();
    scene.start("a", &[WHOLE]);
    let loads: &[Load] = &[("a", 10, 100)];
    scene.play_on_each(10, &[(WHOLE, loads), (WHOLE, loads)]);
    let task = scene.finish("a");
    assert_eq!((task.measured_seconds, task.energy_joules), (Some(10.0), Some(3600.0)));
}

#[test]
fn a_gpu_that_is_not_sampled_gives_only_its_time() {
    let mut scene = Scene::new();
    scene.start("a", &[WHOLE]);
    scene.wait(100);
    assert_eq!(scene.finish("a").summary(), "held 1 NVIDIA H100 80GB HBM3 for 100s: nothing was measured");
}
