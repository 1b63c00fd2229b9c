//! From the last release to this tree and back, on a cluster in use.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::names::{Names, RECORDED};
use super::scene::{self, MAX_COUNT, NODES};
use super::version::Version;
use super::webhook::{self, BROKEN_POLICY, CONFIGURATION, SECRET};
use super::{interface, record, survey};
use crate::lab::*;
use crate::objects::*;
use crate::wait::{until, until_eq};

/// Longer than any of the webhook's timers, so that a slow quarrel between replicas shows too.
const WATCH_TIME: Duration = Duration::from_secs(10);
/// Each of three replicas may record a changed policy once. Replicas that disagree write hundreds of times a second.
const MAX_WRITES_FOR_A_POLICY: usize = 6;
/// A plugin writes a few times as it stops and starts, and for each pod and event.
const MAX_WRITES_FOR_A_MOVE: usize = 100;

#[test]
#[ignore = "make test-upgrade"]
fn an_upgrade_and_a_rollback_lose_nothing() {
    let (release, this_tree) = (Version::released(), Version::this_tree());
    let mut lab = Lab::alone(&NODES);
    scene::set(&mut lab, &release);
    assert_recording_is_current(&lab, &release);

    let upgrade = || helm("upgrade", &interface::read_yaml(scene::VALUES.as_ref()));
    move_between(&lab, &release, &this_tree, upgrade);

    // What the release must take over from this tree.
    scene::take_two_out(Node::A100, &this_tree);
    lab.send("apply", &later_job()).ok();
    lab.inside("job/later");
    until_eq(|| scene::count(Node::A100, "allocated"), 2);

    move_between(&lab, &this_tree, &release, || words("helm", "rollback gpuslot 1 -n gpuslot"));
    lab.send("apply", &later_job()).ok();

    // The pod that has waited all along was kept out by nothing but the fault and the cordon.
    let cordoned = Node::H100.states().iter().position(|state| state == "cordoned").unwrap();
    release.gpuslot(&format!("uncordon h100 {cordoned}")).ok();
    assert_eq!(lab.inside("waiting").uuids().len(), 2);
}

fn later_job() -> Value {
    scene::job().with("/metadata/name", json!("later"))
}

/// Tries the recorder, and shows that `make test` compares with the release that is named.
fn assert_recording_is_current(lab: &Lab, release: &Version) {
    let folder = tempfile::tempdir().unwrap();
    record::record(lab, release, folder.path());
    let files = |folder: &Path| {
        let mut files: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect();
        files.sort();
        files
    };
    assert_eq!(files(folder.path()), files(RECORDED.as_ref()), "run make record-release");
    for file in [interface::FILE, survey::FILE] {
        let (now, kept) = (Names::read(&folder.path().join(file)), Names::read(&Path::new(RECORDED).join(file)));
        let (added, removed) = (now.missing_from(&kept), kept.missing_from(&now));
        assert!(now == kept, "run make record-release: {file} lacks {added:#?} and should not have {removed:#?}");
    }
}

/// Has Helm begin the move, stops it half way to look at both versions together, and then lets it end.
fn move_between(lab: &Lab, from: &Version, to: &Version, run_helm: impl FnOnce() -> Outcome + Send) {
    let before = Kept::as_seen_by(from, lab);
    let assert_all_is_kept = || {
        for version in [from, to] {
            until_eq(|| Kept::as_seen_by(version, lab), before.clone());
        }
        assert_a_pod_gets_the_free_gpu(lab);
        lab.send("apply", &scene::job()).ok();
        assert_eq!(kubectl("-n gpuslot get pods -o jsonpath={..lastState.terminated}").ok(), "", "gpuslot crashed");
    };
    let writes_before = writes().len();

    assert_policy_holds_during(lab, || {
        hold_rollouts();
        run_helm().ok();
        Node::H100.restart_plugin();
        await_side_by_side(from, to);
        assert_replicas_agree_on_policies();
        assert_all_is_kept();

        release_rollouts();
        for node in NODES {
            await_plugin(node, to);
        }
        assert!(pods_of("webhook").iter().all(|replica| to.runs_in(replica)));
        assert_all_is_kept();
    });
    assert_few_writes(&format!("the move to {}", to.image), writes_before, MAX_WRITES_FOR_A_MOVE);
}

/// All that a move must leave as it is.
#[derive(Clone, Debug, PartialEq)]
struct Kept {
    /// By name: each one's UID and node, and its container's ID, restarts and state.
    pods: BTreeMap<String, Value>,
    /// By UUID: each one's state, holders, fault and cordon.
    gpus: BTreeMap<String, Value>,
    /// By node.
    gpu_nodes: BTreeMap<&'static str, Value>,
    allocatable: BTreeMap<&'static str, Value>,
    secret: Value,
    ca_bundle: Value,
}

impl Kept {
    fn as_seen_by(version: &Version, lab: &Lab) -> Self {
        let pods = lab.kubectl("get pods -o json").json();
        let status = version.gpuslot("status -o json").json();
        let gpu_node = |node: Node| {
            pick(&without_cordons_authors(webhook::get(&format!("gpunode {}", node.0))), &["/metadata/uid", "/spec"])
        };
        let allocatable = |node: Node| node.object()["status"]["allocatable"].clone();
        Self {
            pods: index(&pods["items"], "/metadata/name", |pod| {
                pick(pod, &["/metadata/uid", "/spec/nodeName", "/status/containerStatuses"])
            }),
            gpus: index(&status["gpus"], "/uuid", |gpu| {
                pick(&without_holders_times(gpu.clone()), &["/index", "/resource", "/state", "/holders", "/faultSince"])
            }),
            gpu_nodes: NODES.map(|node| (node.0, gpu_node(node))).into(),
            allocatable: NODES.map(|node| (node.0, allocatable(node))).into(),
            secret: pick(&webhook::get(SECRET), &["/metadata/uid", "/metadata/resourceVersion"]),
            ca_bundle: webhook::get(CONFIGURATION)["webhooks"][0]["clientConfig"]["caBundle"].clone(),
        }
    }
}

/// The last release's CRD has no place for who cordoned a GPU and when, so a rollback drops those.
fn without_cordons_authors(mut gpu_node: Value) -> Value {
    let cordons = gpu_node.pointer_mut("/spec/cordons").and_then(Value::as_object_mut);
    for cordon in cordons.into_iter().flat_map(|cordons| cordons.values_mut()).filter_map(Value::as_object_mut) {
        cordon.retain(|field, _| field != "by" && field != "since");
    }
    gpu_node
}

/// The last release does not tell since when a GPU is held.
fn without_holders_times(mut gpu: Value) -> Value {
    let holders = gpu.get_mut("holders").and_then(Value::as_array_mut);
    for holder in holders.into_iter().flatten().filter_map(Value::as_object_mut) {
        holder.remove("since");
    }
    gpu
}

fn pick(object: &Value, pointers: &[&str]) -> Value {
    pointers.iter().map(|pointer| (*pointer, object.pointer(pointer).cloned())).collect()
}

fn index(list: &Value, key: &str, summary: impl Fn(&Value) -> Value) -> BTreeMap<String, Value> {
    let entry = |item: &Value| (item.pointer(key).unwrap().as_str().unwrap().to_owned(), summary(item));
    list.as_array().unwrap().iter().map(entry).collect()
}

fn assert_a_pod_gets_the_free_gpu(lab: &Lab) {
    let gpus = Node::H100.gpus();
    let free = gpus.iter().find(|gpu| gpu["state"] == "free").unwrap();
    assert_eq!(lab.start(&annotated("newcomer", "h100")).uuids(), [free["uuid"].as_str().unwrap()]);
    lab.kubectl("delete pod newcomer").ok();
    until_eq(|| scene::count(Node::H100, "free"), 1);
}

/// A new replica then joins the old ones and replaces none, and a plugin is replaced only when its pod is deleted.
/// The chart sets neither field, so Helm leaves them.
fn hold_rollouts() {
    kubectl(r#"-n gpuslot patch deployment gpuslot-webhook -p {"spec":{"minReadySeconds":500}}"#).ok();
    kubectl(r#"-n gpuslot patch daemonset gpuslot-plugin -p {"spec":{"updateStrategy":{"type":"OnDelete"}}}"#).ok();
}

fn release_rollouts() {
    kubectl(r#"-n gpuslot patch deployment gpuslot-webhook -p {"spec":{"minReadySeconds":0}}"#).ok();
    kubectl(r#"-n gpuslot patch daemonset gpuslot-plugin -p {"spec":{"updateStrategy":{"type":"RollingUpdate"}}}"#)
        .ok();
    await_rollout();
}

fn await_side_by_side(from: &Version, to: &Version) {
    let ready_replicas = |version: &Version| {
        let is_ready = |pod: &&Value| pod["status"]["containerStatuses"][0]["ready"] == true;
        pods_of("webhook").iter().filter(is_ready).filter(|pod| version.runs_in(pod)).count()
    };
    until_eq(|| [from, to].map(ready_replicas), [2, 1]);
    await_plugin(Node::H100, to);
    await_plugin(Node::A100, from);
}

/// Waits until the node's `GpuNode` is the work of a plugin of this version.
fn await_plugin(node: Node, version: &Version) {
    let pod = until(version.image, || node.plugin(), |pod| version.runs_in(pod));
    let name = pod["metadata"]["name"].as_str().unwrap();
    let status = || webhook::get(&format!("gpunode {}", node.0))["status"].clone();
    until(name, status, |status| status["phase"] == "Serving" && status["plugin"].to_string().contains(name));
}

/// Both versions record the policy in force, and the reason for refusing one, in the same place.
fn assert_replicas_agree_on_policies() {
    let policy = webhook::policy();
    assert_replicas_settle_on("a stricter policy", "rules: [{maxCount: 1}]", 1);
    assert_replicas_settle_on("a broken policy", BROKEN_POLICY, 1);
    assert_replicas_settle_on("the first policy", &policy, MAX_COUNT);
}

fn assert_replicas_settle_on(what: &str, policy: &str, max_count: u32) {
    let writes_before = writes().len();
    webhook::set_policy(policy);
    until_eq(webhook::max_counts, [max_count; 3]);
    let began = Instant::now();
    while began.elapsed() < WATCH_TIME {
        assert_eq!(webhook::max_counts(), [max_count; 3], "under {what}");
    }
    assert_few_writes(what, writes_before, MAX_WRITES_FOR_A_POLICY);
}

/// Every write that gpuslot's pods have tried, from the API server's audit log.
fn writes() -> Vec<String> {
    let log = std::fs::read_to_string(lab_folder().join("gpuslot-writes.log")).unwrap();
    let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let writes: Vec<_> = events.map(|event| format!("{} {}", event["verb"], event["requestURI"])).collect();
    assert!(!writes.is_empty(), "the log misses writes");
    writes
}

fn assert_few_writes(what: &str, writes_before: usize, max_writes: usize) {
    let writes = writes().split_off(writes_before);
    println!("{} writes for {what}", writes.len());
    assert!(writes.len() <= max_writes, "{} writes for {what}, first {:#?}", writes.len(), &writes[..max_writes]);
}

/// All the while, the API server must admit a pod that the policy allows, and deny one that only the policy forbids.
fn assert_policy_holds_during(lab: &Lab, work: impl FnOnce() + Send) {
    let (allowed, forbidden) = (annotated("allowed", "h100:1"), annotated("forbidden", "h100:3"));
    let mut rounds = 0;
    std::thread::scope(|scope| {
        let working = scope.spawn(work);
        while !working.is_finished() {
            lab.dry_run(&allowed).ok();
            lab.dry_run(&forbidden).fails_with("denied the request");
            rounds += 1;
        }
    });
    println!("{rounds} pods admitted and {rounds} denied meanwhile");
    assert!(rounds > 20);
}
