//! From when to when a container holds its GPUs, and that it gets one record.

use super::scene::*;
use crate::node::usage::Sums;

fn span(scene: &Scene, name: &str) -> (jiff::Timestamp, jiff::Timestamp) {
    let task = scene.record_of(name);
    (task.start, task.end.unwrap())
}

fn totals(scene: &Scene) -> Sums {
    let [("lab", "h100", sums)] = Vec::from_iter(scene.meter.totals().series())[..] else {
        panic!("{:?}", scene.meter.totals());
    };
    *sums
}

#[test]
fn a_pod_that_has_ended_when_it_is_first_seen_has_its_figures() {
    let mut scene = Scene::new();
    scene.grant("a", &[WHOLE]);
    scene.admit("a");
    scene.play(WHOLE, 2, &[("a", 9000, 100)]);
    // The next Allocate drops it from the checkpoint.
    scene.meter.on_bookings(&[]);
    let task = scene.finish("a");
    assert_eq!((task.gpu_seconds, task.mean_utilization, task.peak_memory_mib), (2.0, Some(1.0), Some(9000)));
}

#[test]
fn the_wait_for_an_image_counts_as_held_and_idle() {
    let mut scene = Scene::new();
    scene.grant("a", &[WHOLE]);
    scene.admit("a");
    scene.send_census();
    scene.play(WHOLE, 600, &[]);
    scene.delete("a");
    scene.send_census();
    scene.wait(3);
    let task = scene.record_of("a");
    assert_eq!((task.gpu_seconds, task.idle_seconds, task.exit_code), (600.0, Some(600.0), None));
}

#[test]
fn a_gpu_that_an_init_container_hands_on_is_counted_once() {
    let mut scene = Scene::new();
    for name in ["a/init", "a/main"] {
        scene.grant(name, &[WHOLE]);
        scene.admit(name);
    }
    scene.show_running("a/init");
    scene.play(WHOLE, 10, &[("a/init", 5000, 100)]);
    scene.exit("a/init", 0);
    scene.show_running("a/main");
    scene.play(WHOLE, 20, &[("a/main", 1000, 50)]);
    assert_eq!(Vec::from_iter(scene.meter.holdings()[0].usage_folders()), ["/run/a-main"]);
    scene.restart(|_| {});
    let main = scene.finish("a");
    assert_eq!([span(&scene, "a/init"), span(&scene, "a/main")], [(at(0), at(10)), (at(10), at(30))]);
    assert_eq!((main.mean_utilization, main.peak_memory_mib), (Some(0.5), Some(1000)));
}

#[test]
fn the_next_plugin_carries_on_and_leaves_out_what_nobody_measured() {
    let mut scene = Scene::new();
    scene.start("a", &[WHOLE]);
    scene.play(WHOLE, 20, &[("a", 9000, 100)]);
    scene.restart(|scene| scene.wait(60));
    scene.play(WHOLE, 20, &[("a", 1000, 50)]);
    let task = scene.finish("a");
    assert_eq!((task.gpu_seconds, task.measured_seconds, task.unused_gpus), (100.0, Some(40.0), None));
    assert_eq!((task.mean_utilization, task.peak_memory_mib), (Some(0.75), Some(9000)));
    // The earlier plugin's counters had the first 20.
    assert_eq!(totals(&scene).gpu_seconds, Some(80.0));

    scene.restart(|_| {});
    scene.wait(10);
    assert_eq!(scene.records.len(), 1);
}

#[test]
fn a_pod_that_ends_while_no_plugin_runs_ends_when_its_status_says_or_when_it_was_last_seen() {
    let mut scene = Scene::new();
    scene.start("failed", &[WHOLE]);
    scene.start("deleted", &[SECOND]);
    scene.wait(20);
    scene.restart(|scene| {
        scene.wait(30);
        scene.exit("failed", 7);
        scene.delete("deleted");
        scene.wait(3600);
    });
    assert_eq!([span(&scene, "failed"), span(&scene, "deleted")], [(at(0), at(53)), (at(0), at(20))]);
    assert_eq!(scene.record_of("failed").exit_code, Some(7));
}

#[test]
fn a_pod_from_before_the_first_plugin_counts_from_its_admission() {
    let mut scene = Scene::new();
    scene.restart(|scene| {
        scene.grant("a", &[WHOLE]);
        scene.admit("a");
        scene.meter = Scene::new().meter;
        scene.wait(1000);
    });
    scene.play(WHOLE, 10, &[("a", 10, 30)]);
    let task = scene.finish("a");
    assert_eq!((task.start, task.measured_seconds, task.mean_utilization), (at(0), Some(10.0), Some(0.3)));
}

#[test]
fn an_end_that_is_learnt_late_does_not_make_the_task_look_idle() {
    let mut scene = Scene::new();
    scene.start("a", &[WHOLE]);
    scene.play(WHOLE, 97, &[("a", 10, 100)]);
    scene.exit("a", 0);
    scene.play(WHOLE, 900, &[]);
    scene.send_census();
    let task = scene.record_of("a");
    assert_eq!((task.gpu_seconds, task.mean_utilization, task.idle_seconds), (100.0, Some(0.97), Some(0.0)));
}

#[test]
fn a_task_ends_when_its_gpu_is_given_again_even_if_the_api_server_is_silent() {
    let mut scene = Scene::new();
    scene.start("a", &[WHOLE]);
    scene.play(WHOLE, 20, &[("a", 10, 0)]);
    scene.grant("b", &[WHOLE]);
    scene.play(WHOLE, 50, &[("b", 10, 100)]);
    let task = scene.record_of("a");
    assert_eq!((task.gpu_seconds, task.mean_utilization), (20.0, Some(0.0)));
}

#[test]
fn the_time_for_which_a_node_was_off_is_nobodys() {
    let mut scene = Scene::new();
    scene.start("a", &[WHOLE]);
    scene.wait(20);
    scene.restart(|scene| {
        scene.meter = new_meter("second");
        scene.wait(200_000);
        scene.exit("a", 255);
    });
    assert_eq!(span(&scene, "a"), (at(0), at(20)));
}

#[test]
fn after_the_clock_is_put_back_a_task_does_not_get_the_last_ones_samples() {
    let mut scene = Scene::new();
    scene.start("a", &[WHOLE]);
    scene.play(WHOLE, 60, &[("a", 10, 100)]);
    scene.finish("a");
    scene.wait(-50);
    scene.play(WHOLE, 1, &[]);
    scene.start("b", &[WHOLE]);
    scene.play(WHOLE, 10, &[("b", 10, 20)]);
    assert_eq!(scene.finish("b").mean_utilization, Some(0.2));
}

#[test]
fn a_gpu_is_sampled_closely_only_while_its_task_is_young_or_ending() {
    let mut scene = Scene::new();
    let is_close = |scene: &Scene| scene.meter.sampling().get(WHOLE).map(|pace| pace.is_close);
    scene.grant("a", &[WHOLE]);
    assert_eq!(is_close(&scene), Some(true));
    scene.admit("a");
    scene.send_census();
    scene.wait(300);
    assert_eq!(is_close(&scene), Some(false));
    scene.show_running("a");
    assert_eq!(is_close(&scene), Some(true));
    scene.wait(31);
    assert_eq!(is_close(&scene), Some(false));
    scene.exit("a", 0);
    scene.send_census();
    assert_eq!(is_close(&scene), Some(true));
    scene.wait(3);
    assert_eq!(is_close(&scene), None);
}

#[test]
fn a_gpu_that_is_sampled_closely_already_gets_a_new_pace_when_it_changes_hands() {
    let mut scene = Scene::new();
    scene.start("a", &[WHOLE]);
    scene.wait(1);
    let while_held = scene.meter.sampling();
    scene.exit("a", 0);
    scene.send_census();
    let once_ended = scene.meter.sampling();
    scene.grant("b", &[WHOLE]);
    assert!(while_held != once_ended && once_ended != scene.meter.sampling());
}

/// Tasks follow each other on one GPU. Some are deleted with no last status, and the plugin restarts now and then.
#[test]
fn each_task_of_a_queue_gets_one_record_with_its_own_figures() {
    const PODS: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut scene = Scene { cgroups_name_pods: random.bool(), ..Scene::new() };
        let (mut expected, mut has_restarted) = (Vec::new(), false);
        for pod in PODS {
            let (seconds, mib, percent) = (random.i64(1..90), random.u64(1..80_000), random.u32(0..=100));
            scene.start(pod, &[WHOLE]);
            if random.u8(..8) == 0 {
                scene.restart(|_| {});
                has_restarted = true;
            }
            scene.play(WHOLE, seconds, &[(pod, mib, percent)]);
            if random.bool() {
                scene.exit(pod, 0);
            } else {
                scene.delete(pod);
            }
            scene.send_census();
            expected.push((pod.to_owned(), seconds as f64, Some(mib), Some(f64::from(percent) / 100.0)));
        }
        scene.wait(3);
        scene.records.sort_by_key(|task| task.start);
        let figures = scene
            .records
            .iter()
            .map(|task| (task.pod.clone(), task.gpu_seconds, task.peak_memory_mib, task.mean_utilization));
        assert_eq!(Vec::from_iter(figures), expected, "seed {seed}");
        if !has_restarted {
            let sums = totals(&scene);
            assert_eq!((sums.tasks, sums.gpu_seconds), (Some(8.0), Some(expected.iter().map(|task| task.1).sum())));
        }
    }
}

#[test]
fn a_namespace_that_has_used_nothing_for_a_day_has_no_series() {
    let mut scene = Scene::new();
    scene.start("a", &[WHOLE]);
    scene.finish("a");
    scene.wait(23 * 3600);
    assert_eq!(totals(&scene).tasks, Some(1.0));
    scene.wait(3600);
    assert_eq!(scene.meter.totals().series().count(), 0);
}
