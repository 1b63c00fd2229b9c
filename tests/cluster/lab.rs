//! The cluster and its programs, as a test sees them.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::lease::Lease;
pub use crate::node::Node;
use crate::wait::{until, until_eq};

pub const GPUSLOT: &str = env!("CARGO_BIN_EXE_gpuslot");
const FIELD_MANAGER: &str = "lab-test";

/// How a program ended, and what it printed.
#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

/// A namespace of the test's own, and the sole use of some nodes. All is put back when it is dropped.
pub struct Lab {
    pub namespace: String,
    /// Run last to first.
    undo: Vec<Undo>,
    _lease: Lease,
}

type Undo = Box<dyn FnOnce() + Send + Sync>;

/// Runs a program to its end, with `input` on its standard input.
pub fn run(program: &str, arguments: &[&str], input: &str) -> Outcome {
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child =
        command.spawn().unwrap_or_else(|error| panic!("cannot run {program} ({error}); use tests/cluster/run"));
    // The program may end without reading it.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end().to_owned();
    Outcome { code: output.status.code(), out: text(&output.stdout), err: text(&output.stderr) }
}

impl Outcome {
    /// Asserts that it succeeded, and returns its output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}\n{}", self.out, self.err);
        self.out
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Asserts that it failed with this in its complaint, and returns the whole complaint.
    #[track_caller]
    pub fn fails_with(self, expected: &str) -> String {
        assert!(self.code != Some(0) && self.err.contains(expected), "expected {expected:?}: {self:#?}");
        self.err
    }
}

/// For commands whose words hold no spaces.
pub fn words(program: &str, line: &str) -> Outcome {
    run(program, &line.split_whitespace().collect::<Vec<_>>(), "")
}

/// The same, with a document on standard input.
pub fn words_with_input(program: &str, line: &str, input: &Value) -> Outcome {
    run(program, &line.split_whitespace().collect::<Vec<_>>(), &input.to_string())
}

pub fn kubectl(line: &str) -> Outcome {
    words("kubectl", line)
}

pub fn gpuslot(line: &str) -> Outcome {
    words(GPUSLOT, line)
}

/// Changes an object of the chart, and leaves the changed fields with no owner. Helm 4 would refuse to overwrite
/// them otherwise, and so fail whichever test upgrades next.
pub fn patch_behind_helm(object: &str, patch: &Value) {
    let line = format!("-n gpuslot patch {object} --field-manager {FIELD_MANAGER} --patch-file /dev/stdin");
    words_with_input("kubectl", &line, patch).ok();
    until("the fields to lose their owner", || disown(object), |is_done| *is_done);
}

/// It fails if another writer has just changed the list of owners.
fn disown(object: &str) -> bool {
    let managers = kubectl(&format!("-n gpuslot get {object} -o jsonpath={{.metadata.managedFields[*].manager}}")).ok();
    let Some(index) = managers.split(' ').position(|manager| manager == FIELD_MANAGER) else {
        return true;
    };
    let entry = format!("/metadata/managedFields/{index}");
    let patch = json!([
        {"op": "test", "path": format!("{entry}/manager"), "value": FIELD_MANAGER},
        {"op": "remove", "path": entry},
    ]);
    kubectl(&format!("-n gpuslot patch {object} --type json -p {patch}")).code == Some(0)
}

/// Waits until `gpuslot doctor` reports this problem.
#[track_caller]
pub fn await_finding(text: &str) -> String {
    let is_reported = |doctor: &Outcome| doctor.code == Some(1) && doctor.out.contains(text);
    until(text, || gpuslot("doctor"), is_reported).out
}

pub fn lab_folder() -> PathBuf {
    std::env::var("LAB").expect("no cluster; use tests/cluster/run").into()
}

/// Whether the chart is installed with `mode: dra`.
pub fn in_dra_mode() -> bool {
    std::env::var("LAB_VALUES").is_ok_and(|files| files.contains("dra.yaml"))
}

/// Runs a command such as `upgrade` or `template` on the chart, with these values beside the lab's.
pub fn helm(verb: &str, values: &Value) -> Outcome {
    let chart = std::env::var("CHART").unwrap_or_else(|_| "charts/gpuslot".into());
    let labs_values = std::env::var("LAB_VALUES").unwrap();
    let line = format!("{verb} gpuslot {chart} -n gpuslot -f {labs_values} -f - --timeout 3m");
    words_with_input("helm", &line, values)
}

/// Installs or upgrades with these values beside the lab's, and waits until the old pods have gone.
pub fn upgrade(values: &Value) {
    helm("upgrade --install", values).ok();
    await_rollout();
}

pub fn await_rollout() {
    for workload in kubectl("-n gpuslot get daemonsets,deployments -o name").ok().lines() {
        kubectl(&format!("-n gpuslot rollout status {workload} --timeout 3m")).ok();
    }
    until_eq(|| kubectl("-n gpuslot get pods -o jsonpath={..metadata.deletionTimestamp}").ok(), "");
}

pub fn scale_webhook(replicas: u32) {
    patch_behind_helm("deployment gpuslot-webhook", &json!({"spec": {"replicas": replicas}}));
    await_rollout();
    until_eq(webhook_answers, replicas > 0);
}

pub fn webhook_answers() -> bool {
    gpuslot("doctor").out.contains("reaches and trusts")
}

/// `component` is `plugin` or `webhook`.
pub fn pods_of(component: &str) -> Vec<Value> {
    let pods = kubectl(&format!("-n gpuslot get pods -l app.kubernetes.io/component={component} -o json")).json();
    pods["items"].as_array().unwrap().clone()
}

/// The test's thread has the test's name.
fn namespace_for_this_test() -> String {
    let thread = std::thread::current();
    let test = thread.name().unwrap().rsplit(':').next().unwrap();
    format!("{:.40}-{:04x}", test.replace('_', "-"), fastrand::u16(..))
}

impl Lab {
    /// Waits until no other test uses these nodes.
    pub fn using(nodes: &[Node]) -> Self {
        Self::new(Lease::of_nodes(nodes), nodes)
    }

    /// For a test that changes the installation, or counts on a quiet cluster.
    pub fn alone(nodes: &[Node]) -> Self {
        Self::new(Lease::of_cluster(), nodes)
    }

    /// Returns once a pod can be created in the namespace, and every GPU of these nodes is free.
    fn new(lease: Lease, nodes: &[Node]) -> Self {
        let lab = Self { namespace: namespace_for_this_test(), undo: Vec::new(), _lease: lease };
        kubectl(&format!("create namespace {}", lab.namespace)).ok();
        until_eq(|| lab.kubectl("get serviceaccount default").code, Some(0));
        for node in nodes {
            node.await_all_free();
        }
        lab
    }

    /// Runs this when the test ends, whether it passes or fails.
    pub fn afterwards(&mut self, undo: impl FnOnce() + Send + Sync + 'static) {
        self.undo.push(Box::new(undo));
    }

    /// Upgrades the chart for the rest of the test.
    pub fn configure(&mut self, values: Value) {
        self.afterwards(|| upgrade(&json!({})));
        upgrade(&values);
    }

    /// Runs a kubectl command, and another when the test ends.
    pub fn change(&mut self, command: &str, undo: &str) {
        let undo = undo.to_owned();
        self.afterwards(move || drop(kubectl(&undo)));
        kubectl(command).ok();
    }

    pub fn kubectl(&self, line: &str) -> Outcome {
        kubectl(&format!("-n {} {line}", self.namespace))
    }

    /// Gives the object to a command such as `create` or `apply`, which prints it as it is stored.
    pub fn send(&self, verb: &str, object: &Value) -> Outcome {
        let line = format!("-n {} {verb} -f - -o json", self.namespace);
        words_with_input("kubectl", &line, object)
    }

    pub fn create(&self, object: &Value) -> Value {
        self.send("create", object).json()
    }

    pub fn dry_run(&self, object: &Value) -> Outcome {
        self.send("create --dry-run=server", object)
    }

    pub fn pod(&self, name: &str) -> Value {
        self.kubectl(&format!("get pod {name} -o json")).json()
    }

    fn print_clues(&self) {
        eprintln!("{}", self.kubectl("get pods,events -o wide").out);
        eprintln!("{}", gpuslot("status").out);
        eprintln!("{}", kubectl("-n gpuslot logs -l app.kubernetes.io/name=gpuslot --prefix --tail 3").out);
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let has_failed = std::thread::panicking();
        if has_failed {
            self.print_clues();
        }
        self.kubectl("delete jobs,pods --all --timeout 60s");
        let mut is_put_back = true;
        while let Some(undo) = self.undo.pop() {
            // One step that fails must not keep the others from running.
            if catch_unwind(AssertUnwindSafe(undo)).is_err() {
                is_put_back = false;
            }
        }
        kubectl(&format!("delete namespace {} --wait=false", self.namespace));
        // A second panic would end every test.
        assert!(is_put_back || has_failed, "the cluster could not be put back");
    }
}
