//! `gpuslot cordon` and `gpuslot uncordon`. The tests play the plugin's part.

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStderr, Stdio};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::cluster::{Cluster, GPU_NODES, gpu, merged};

/// `cordon --wait`. It is killed when it is dropped.
struct Waiting {
    process: Child,
    notes: Lines<BufReader<ChildStderr>>,
}

impl Waiting {
    fn start(cluster: &Cluster) -> Self {
        Self::for_gpus(cluster, "0")
    }

    fn for_gpus(cluster: &Cluster, gpus: &str) -> Self {
        let mut command = cluster.command(&format!("cordon a {gpus} --wait --timeout 90s"));
        let mut process = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        Self { notes: BufReader::new(process.stderr.take().unwrap()).lines(), process }
    }

    fn next_note(&mut self) -> String {
        self.notes.next().expect("it has ended").unwrap()
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn cluster_of_ada() -> Cluster {
    let cluster = Cluster::new();
    cluster.add_node("a", json!({}), &[gpu("0", "L4"), gpu("1", "L4"), gpu("2", "L4")]);
    log_in(&cluster, "ada");
    cluster
}

fn log_in(cluster: &Cluster, user: &str) {
    let answer = json!({"status": {"userInfo": {"username": user}}});
    cluster.api.merge("/apis/authentication.k8s.io/v1/selfsubjectreviews/answer", &answer);
}

fn spec(cluster: &Cluster) -> Value {
    cluster.api.get(&format!("{GPU_NODES}/a"))["spec"].take()
}

/// The plugin reports GPU 0 as cordoned, and held by these pods.
fn report_out(cluster: &Cluster, pods: &[&str]) {
    let holders = Vec::from_iter(pods.iter().map(|pod| json!({"namespace": "lab", "pod": pod, "container": "main"})));
    let out = merged(gpu("0", "L4"), json!({"state": "cordoned", "holders": holders}));
    cluster.change_gpu_node("a", json!({"status": {"gpus": [out]}}));
}

#[test]
fn several_gpus_go_out_in_one_write_that_says_who_and_when() {
    let cluster = cluster_of_ada();
    let before = Timestamp::now().as_second();
    let outcome = cluster.run("cordon a 2 0,GPU-l4-2 --reason fans");
    assert_eq!(outcome.out, "GPU-l4-0 on a cordoned\nGPU-l4-2 on a cordoned\n");
    assert_eq!(cluster.api.patches(), 1);
    let cordons = spec(&cluster)["cordons"].take();
    let since = &cordons["GPU-l4-0"]["since"];
    assert!(since.as_str().unwrap().parse::<Timestamp>().unwrap().as_second() >= before);
    let cordon = json!({"reason": "fans", "by": "ada", "since": since});
    assert_eq!(cordons, json!({"GPU-l4-0": cordon, "GPU-l4-2": cordon}));
}

#[test]
fn uncordon_forgets_the_fault_of_each_gpu() {
    let cluster = cluster_of_ada();
    let faulty = |index, since| merged(gpu(index, "L4"), json!({"state": "unhealthy", "faultSince": since}));
    cluster.change_gpu_node("a", json!({"status": {"gpus": [faulty("0", "one"), faulty("1", "two")]}}));
    cluster.run("cordon a 0 1");
    assert_eq!(cluster.run("uncordon a 0 1").out, "GPU-l4-0 on a uncordoned\nGPU-l4-1 on a uncordoned\n");
    assert_eq!(spec(&cluster), json!({"cordons": {}, "clearFaults": {"GPU-l4-0": "one", "GPU-l4-1": "two"}}));
}

#[test]
fn a_mistake_changes_no_gpu() {
    let cluster = cluster_of_ada();
    for (line, cause) in [
        ("cordon a 0 7", "no whole GPU there has the index or UUID \"7\""),
        ("cordon a 0 --all", "cannot be used with"),
        ("cordon a 0 --timeout 1m", "--wait"),
        ("cordon a 0 --wait --timeout 5", "such as 90s or 2h"),
        ("cordon a 0 --wait --timeout=-5s", "such as 90s or 2h"),
    ] {
        let outcome = cluster.run(line);
        assert!(outcome.code == 2 && outcome.err.contains(cause), "{line}: {outcome:?}");
    }
    assert_eq!(cluster.api.patches(), 0);
}

#[test]
fn only_a_new_reason_replaces_the_record() {
    for (gpus, place) in [("0", "/cordons/GPU-l4-0"), ("--all", "/cordonAll")] {
        let cluster = cluster_of_ada();
        let cordon = || spec(&cluster).pointer(place).unwrap().clone();
        cluster.run(&format!("cordon a {gpus} --reason fans"));
        let first = cordon();
        log_in(&cluster, "bob");
        assert_eq!(cluster.run(&format!("cordon a {gpus}")).code, 0);
        assert_eq!(cordon(), first);

        cluster.api.fail("/selfsubjectreviews", 403);
        let outcome = cluster.run(&format!("cordon a {gpus} --reason smoke"));
        assert!(outcome.code == 0 && outcome.err.contains("the cordon will name no user"), "{outcome:?}");
        assert_eq!((&cordon()["reason"], cordon().get("by")), (&json!("smoke"), None));
    }
}

#[test]
fn status_shows_who_and_when_as_text() {
    let cluster = Cluster::new();
    let record = json!({"state": "cordoned", "reason": "fans", "cordonedBy": "a\x1b[2J", "cordonedSince": "2026-01-02T03:04:05Z"});
    cluster.add_node("a", json!({}), &[merged(gpu("0", "L4"), record)]);
    let page = cluster.run("status").out;
    assert!(page.contains("cordoned  fans; by a\u{fffd}[2J since 2026-01-02T03:04:05Z\n"), "{page}");
}

#[test]
fn waiting_outlasts_an_outage_and_ends_when_the_holders_have_gone() {
    let cluster = cluster_of_ada();
    let mut waiting = Waiting::start(&cluster);
    assert_eq!(waiting.next_note(), "waiting: the node's plugin has not taken the GPUs out yet");
    report_out(&cluster, &["late"]);
    assert_eq!(waiting.next_note(), "waiting: held by lab/late");
    cluster.api.fail("/gpunodes/a", 500);
    assert!(waiting.next_note().starts_with("waiting: cannot read the node's GpuNode"));
    report_out(&cluster, &[]);
    cluster.api.recover();
    assert_eq!(waiting.process.wait().unwrap().code(), Some(0));
}

#[test]
fn waiting_fails_if_someone_ends_the_cordon() {
    let cluster = cluster_of_ada();
    let mut waiting = Waiting::start(&cluster);
    waiting.next_note();
    cluster.run("uncordon a 0");
    assert!(waiting.next_note().starts_with("error: someone has ended the cordon"));
    assert_eq!(waiting.process.wait().unwrap().code(), Some(2));
}

#[test]
fn the_time_runs_out_on_a_holder_and_on_a_plugin_that_has_stopped() {
    let cluster = cluster_of_ada();
    report_out(&cluster, &["train"]);
    let held = cluster.run("cordon a 0 --wait --timeout 0s");
    assert_eq!((held.code, held.err.as_str()), (1, "the time is up, and the cordon stays: held by lab/train\n"));

    report_out(&cluster, &[]);
    cluster.change_gpu_node("a", json!({"status": {"phase": "Stopped"}}));
    let stopped = cluster.run("cordon a 0 --wait --timeout 0s");
    assert!(stopped.code == 1 && stopped.err.contains("plugin does not serve its GPUs"), "{stopped:?}");
}

const UNLISTED: &str = "waiting: the node's plugin does not list the GPUs; `gpuslot doctor` says why";

#[test]
fn it_waits_while_a_chosen_gpu_is_not_listed() {
    for gpus in ["0 1", "--all"] {
        let cluster = cluster_of_ada();
        let mut waiting = Waiting::for_gpus(&cluster, gpus);
        waiting.next_note();
        report_out(&cluster, &[]);
        assert_eq!(waiting.next_note(), UNLISTED, "{gpus}");
    }
    for phase in ["WaitingForDriver", "Serving", "Released"] {
        let cluster = cluster_of_ada();
        cluster.change_gpu_node("a", json!({"status": {"phase": phase, "gpus": []}}));
        assert_eq!(Waiting::for_gpus(&cluster, "--all").next_note(), UNLISTED, "{phase}");
    }
}

#[test]
fn the_settling_time_begins_again_after_a_doubt() {
    let cluster = cluster_of_ada();
    report_out(&cluster, &["train"]);
    let mut waiting = Waiting::start(&cluster);
    waiting.next_note();
    cluster.change_gpu_node("a", json!({"status": {"gpus": []}}));
    assert_eq!(waiting.next_note(), UNLISTED);
    let back = Instant::now();
    report_out(&cluster, &[]);
    assert_eq!(waiting.process.wait().unwrap().code(), Some(0));
    assert!(back.elapsed() >= Duration::from_secs(7));
}

#[test]
fn the_time_can_run_out_before_the_gpus_have_settled() {
    let cluster = cluster_of_ada();
    report_out(&cluster, &[]);
    let outcome = cluster.run("cordon a 0 --wait --timeout 1s");
    assert!(outcome.code == 1 && outcome.err.contains("the wait takes at least 7 s"), "{outcome:?}");
}

#[test]
fn a_wait_for_a_released_node_ends_and_names_a_stray_process() {
    let cluster = cluster_of_ada();
    let out = merged(gpu("0", "L4"), json!({"state": "cordoned", "processes": [{"pid": 7, "name": "miner"}]}));
    cluster.change_gpu_node("a", json!({"status": {"phase": "Released", "gpus": [out]}}));
    let outcome = cluster.run("cordon a --all --wait --timeout 90s");
    let note = "note: miner (pid 7) was seen on GPU 0, and a reset fails if it still runs\n";
    assert_eq!((outcome.code, outcome.err.as_str()), (0, note));
}
