//! Keeps a hundred tasks waiting, and notes how each ends.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufReader;
use std::process::{Child, Command, Stdio};
use std::sync::{Condvar, Mutex, MutexGuard};

use fastrand::Rng;
use serde_json::{Value, json};

use super::task::Checks;
use crate::lab::*;
use crate::wait::{WAIT_TIMEOUT, until};

pub const WAITING: usize = 100;
/// Tasks are created and deleted so many at a time, since each run of kubectl costs as much as a task.
pub const BATCH: usize = 20;

pub struct Queue<'a> {
    pub lab: &'a Lab,
    pub checks: Checks,
    seen: Mutex<Seen>,
    changed: Condvar,
}

#[derive(Default)]
pub struct Seen {
    created: usize,
    /// Since the webhook did not answer.
    pub not_created: usize,
    /// With their nodes.
    placed: BTreeMap<String, String>,
    ended: BTreeSet<String>,
    to_delete: Vec<String>,
    /// By node.
    succeeded: BTreeMap<String, usize>,
    /// Since they were last taken.
    pub losses: Vec<Loss>,
    /// Pods that the plugin refused since the scheduler gave their GPU to another too. No disturbance is the cause.
    pub booked_twice: usize,
    /// The statuses of pods whose task began and then failed.
    pub broken_off: Vec<Value>,
}

/// A pod that kubelet refused, could not start, or could not prepare at its first try.
#[derive(Debug)]
pub struct Loss {
    pub node: String,
    pub cause: String,
}

/// Kubelet's reason for refusing the pod, or else how its container ended.
fn cause_of_failure(status: &Value) -> String {
    let ended = &status["containerStatuses"][0]["state"]["terminated"];
    let told = if status["reason"].is_string() { status } else { ended };
    let [reason, message] = ["reason", "message"].map(|field| told[field].as_str().unwrap_or_default());
    // What follows are counts, which would keep alike causes apart.
    format!("{reason}: {:.160}", message.split(". Requested").next().unwrap())
}

impl Seen {
    pub fn succeeded(&self) -> usize {
        self.succeeded.values().sum()
    }

    fn succeeded_on(&self, node: Node) -> usize {
        self.succeeded.get(node.0).copied().unwrap_or(0)
    }

    fn waiting(&self) -> usize {
        self.created.saturating_sub(self.placed.len())
    }

    /// Such a pod would wait a minute for kubelet's next try, so it counts as lost and is deleted.
    fn note_unprepared(&mut self, event: &Value) -> Option<String> {
        let [name, node, message] = [&event["involvedObject"]["name"], &event["source"]["host"], &event["message"]]
            .map(|text| text.as_str().unwrap());
        let known = ["cannot be used", "not registered", "Unavailable"];
        let cause =
            format!("not prepared: {}", known.into_iter().find(|words| message.contains(words)).unwrap_or(message));
        self.ended.insert(name.into()).then(|| {
            if message.contains("booked twice") {
                self.booked_twice += 1;
            } else {
                self.losses.push(Loss { node: node.into(), cause });
            }
            name.into()
        })
    }

    /// Takes a new state of a pod that has a node.
    fn note(&mut self, pod: &Value) {
        let [name, node] = [&pod["metadata"]["name"], &pod["spec"]["nodeName"]].map(|text| text.as_str().unwrap());
        let status = &pod["status"];
        self.placed.insert(name.into(), node.into());
        if !matches!(status["phase"].as_str(), Some("Succeeded" | "Failed")) || !self.ended.insert(name.into()) {
            return;
        }
        self.to_delete.push(name.into());
        if status["phase"] == "Succeeded" {
            *self.succeeded.entry(node.into()).or_default() += 1;
        } else if status["containerStatuses"][0]["state"]["terminated"]["reason"] == "Error" {
            self.broken_off.push(status.clone());
        } else {
            self.losses.push(Loss { node: node.into(), cause: cause_of_failure(status) });
        }
    }
}

impl<'a> Queue<'a> {
    pub fn new(lab: &'a Lab) -> Self {
        Self { lab, checks: Checks::new(), seen: Mutex::default(), changed: Condvar::new() }
    }

    pub fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap()
    }

    /// Runs `work` once the queue is full, and keeps it so until that ends or fails.
    pub fn keep_full_during<T: Send>(&self, mut random: Rng, work: impl FnOnce() -> T + Send) -> T {
        let (pod_watch, pods) = self.watch("pods", "spec.nodeName!=");
        let (event_watch, events) = self.watch("events", "reason=FailedPrepareDynamicResources");
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for pod in pods {
                    self.seen().note(&pod);
                    self.changed.notify_all();
                }
            });
            scope.spawn(|| {
                for name in events.filter_map(|event| self.seen().note_unprepared(&event)) {
                    self.lab.kubectl(&format!("delete pod --wait=false {name}"));
                    self.changed.notify_all();
                }
            });
            let working = scope.spawn(|| {
                until("a full queue", || self.seen().waiting(), |waiting| *waiting >= WAITING);
                work()
            });
            let filled = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                self.fill_until(&mut random, || working.is_finished());
            }));
            for mut watch in [pod_watch, event_watch] {
                watch.kill().unwrap();
                watch.wait().unwrap();
            }
            // In one call, since kubectl would delete five a second while the scheduler goes on placing the rest.
            kubectl(&format!(
                "delete --raw /api/v1/namespaces/{}/pods?fieldSelector=spec.nodeName=",
                self.lab.namespace
            ));
            filled.and(working.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// The objects come until the process is killed.
    fn watch(&self, kind: &str, fields: &str) -> (Child, impl Iterator<Item = Value> + use<>) {
        let arguments = ["-n", &self.lab.namespace, "get", kind, "--watch", "--field-selector", fields, "-o", "json"];
        let mut watch = Command::new("kubectl").args(arguments).stdout(Stdio::piped()).spawn().unwrap();
        let objects = serde_json::Deserializer::from_reader(BufReader::new(watch.stdout.take().unwrap()));
        (watch, objects.into_iter().map_while(Result::ok))
    }

    fn fill_until(&self, random: &mut Rng, is_done: impl Fn() -> bool) {
        let has_room = || self.seen().waiting() < WAITING + BATCH / 2;
        loop {
            until("room for more tasks", || is_done() || has_room(), |is_time| *is_time);
            if is_done() {
                return;
            }
            self.create_batch(random);
            let ended = std::mem::take(&mut self.seen().to_delete);
            if !ended.is_empty() {
                self.lab.kubectl(&format!("delete pods --wait=false {}", ended.join(" "))).ok();
            }
        }
    }

    /// Most tasks take one GPU, so that as many pods as can be are on their way. Larger ones would starve and fill the queue.
    fn create_batch(&self, random: &mut Rng) {
        let mut tasks = Vec::new();
        for _ in 0..BATCH {
            let count = if random.u8(..50) == 0 { 2 } else { 1 };
            let name = format!("task-{:08x}", random.u32(..));
            tasks.push(self.checks.pod(&name, &format!("h100|a100-40gb:{count}"), count, 0.5 + 3.0 * random.f32()));
        }
        self.add(&tasks);
    }

    pub fn add(&self, tasks: &[Value]) {
        let sent = self.lab.send("create", &json!({"apiVersion": "v1", "kind": "List", "items": tasks}));
        assert!(sent.err.lines().all(|line| line.contains("failed calling webhook")), "{}", sent.err);
        let failed = sent.err.lines().count();
        let mut seen = self.seen();
        seen.not_created += failed;
        seen.created += tasks.len() - failed;
    }

    /// Waits until so many more tasks have succeeded on the node.
    pub fn await_tasks(&self, node: Node, count: usize) {
        let before = self.seen().succeeded_on(node);
        self.wait_until("tasks to end", node, |seen| seen.succeeded_on(node) >= before + count);
    }

    pub fn await_end_of(&self, tasks: &[String], node: Node) {
        self.wait_until("some tasks to end", node, |seen| tasks.iter().all(|name| seen.ended.contains(name)));
    }

    /// Waits until each task that is on the node now has ended. Kubelet may tell of a refusal many seconds late.
    pub fn await_those_placed(&self, node: Node) {
        let mut placed = self.seen().placed.clone();
        placed.retain(|_, its_node| its_node == node.0);
        self.wait_until("every placed task to end", node, |seen| placed.keys().all(|name| seen.ended.contains(name)));
    }

    /// It wakes at once, where `until` would look only now and then.
    fn wait_until(&self, what: &str, node: Node, is_so: impl Fn(&Seen) -> bool) {
        let outcome = self.changed.wait_timeout_while(self.seen(), WAIT_TIMEOUT, |seen| !is_so(seen)).unwrap().1;
        assert!(!outcome.timed_out(), "gave up waiting for {what} on {}", node.0);
    }

    /// Strikes as the task on this GPU ends and its successor is sent, which is the worst moment.
    ///
    /// The node's other tasks end just afterwards. Left alone, tasks this short would often end in the very same
    /// moment, as real ones hardly do, and each successor that is on its way is lost whatever a plugin does.
    pub fn strike(&self, node: Node, gpu: usize, blow: impl FnOnce()) {
        let uuids = node.machine().uuids_in_pci_order();
        let gates = self.checks.end_only(&uuids[gpu], &uuids);
        self.await_tasks(node, 1);
        blow();
        drop(gates);
    }

    /// The names of the tasks that kubelet has admitted, a line each.
    pub fn admitted(&self) -> String {
        let names = r#"jsonpath={range .items[?(@.status.startTime)]}{.metadata.name}{"\n"}{end}"#;
        run("kubectl", &["-n", &self.lab.namespace, "get", "pods", "--field-selector=spec.nodeName!=", "-o", names], "")
            .ok()
    }
}
