//! One node of the lab: its files, its simulated GPUs and its plugin.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use nvml_sim::{DESCRIPTION_FILE, Machine, Xid};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::lab::*;
use crate::objects::{GPU, limited};
use crate::processes;
use crate::wait::{until, until_eq};

/// Matches the command line of the plugin's child, and not its parent's.
pub const SERVING_PROCESS: &str = "^gpuslot plugin .*--child-of";

#[derive(Clone, Copy)]
pub struct Node(pub &'static str);

impl Node {
    pub const H100: Self = Self("h100");
    pub const H100_TWIN: Self = Self("h100-twin");
    pub const A100: Self = Self("a100");
    pub const L40S: Self = Self("l40s");
    pub const MIXED: Self = Self("mixed");
    pub const SPARE: Self = Self("spare");

    /// Where the lab keeps its settings, its logs and its disk.
    fn folder(self) -> PathBuf {
        lab_folder().join("nodes").join(self.0)
    }

    /// The ID that the node's first process has outside the node.
    fn init_pid(self) -> String {
        let parent = std::fs::read_to_string(self.folder().join("pid")).unwrap();
        words("pgrep", &format!("-P {parent}")).ok()
    }

    /// The node's `/`.
    pub fn root(self) -> PathBuf {
        format!("/proc/{}/root", self.init_pid()).into()
    }

    /// The folder that holds the driver's libraries, and the simulator's description.
    pub fn libraries(self) -> PathBuf {
        let debians = format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH);
        match self.0 {
            "operator" => self.root().join("run/nvidia/driver").join(debians),
            "red-hat" => self.root().join("usr/lib64"),
            _ => self.root().join(debians),
        }
    }

    pub fn shell(self, script: &str) -> Outcome {
        run("tests/lab/lab", &["on", self.0, "sh", "-c", script], "")
    }

    /// Runs a command of `tests/lab/lab`, such as `reboot`, on this node.
    pub fn lab(self, command: &str) {
        run("tests/lab/lab", &[command, self.0], "").ok();
    }

    /// Returns once the plugin is ready again.
    pub fn reboot(self) {
        let container = || self.plugin()["status"]["containerStatuses"][0].clone();
        let before = container()["containerID"].clone();
        self.lab("reboot");
        until("a new plugin", container, |now| now["containerID"] != before && now["ready"] == true);
    }

    pub fn machine(self) -> Machine {
        serde_json::from_slice(&std::fs::read(self.libraries().join(DESCRIPTION_FILE)).unwrap()).unwrap()
    }

    /// Changes the simulated GPUs under the running plugin.
    pub fn change(self, change: impl FnOnce(&mut Machine)) {
        let mut machine = self.machine();
        change(&mut machine);
        machine.write_to(&self.libraries()).unwrap();
    }

    /// `path` is below the node's root, and does not start with a slash.
    pub fn write(self, path: &str, text: &str) {
        let path = self.root().join(path);
        std::fs::create_dir_all(path.parent().unwrap_or(Path::new("/"))).unwrap();
        std::fs::write(path, text).unwrap();
    }

    pub fn object(self) -> Value {
        kubectl(&format!("get node {} -o json", self.0)).json()
    }

    pub fn allocatable(self, resource: &str) -> String {
        self.object()["status"]["allocatable"][resource].as_str().unwrap_or_default().into()
    }

    /// The UUIDs in its ResourceSlice. `None` if it has none.
    pub fn published(self) -> Option<Vec<String>> {
        let slice = kubectl(&format!("get resourceslice {}.gpuslot.io -o json", self.0));
        let slice: Value = serde_json::from_str(&slice.out).ok()?;
        let devices = slice["spec"]["devices"].as_array().into_iter().flatten();
        Some(
            devices
                .map(|device| device["attributes"]["gpu.nvidia.com/uuid"]["string"].as_str().unwrap().into())
                .collect(),
        )
    }

    /// How many whole GPUs the scheduler counts on, held or not. In DRA mode slices count too.
    pub fn offered(self) -> usize {
        if in_dra_mode() {
            self.published().unwrap_or_default().len()
        } else {
            self.allocatable(GPU).parse().unwrap_or(0)
        }
    }

    /// `mode` is as the label has it. Returns once the webhook knows.
    pub fn switch_to(self, lab: &Lab, mode: &str) {
        kubectl(&format!("label --overwrite node {} gpuslot.io/mode={mode}", self.0)).ok();
        let probe = || lab.dry_run(&limited("probe", GPU, 1, self.0));
        let is_switched = |seen: &Outcome| seen.err.is_empty() && seen.out.contains("by-gpuslot") == (mode == "dra");
        until("the webhook to see the mode", probe, is_switched);
    }

    pub fn describe(self) -> String {
        kubectl(&format!("describe node {}", self.0)).ok()
    }

    /// The rows of `gpuslot status`, by index.
    pub fn gpus(self) -> Vec<Value> {
        let report: Value =
            serde_json::from_str(&gpuslot(&format!("status {} -o json", self.0)).out).unwrap_or_default();
        report["gpus"].as_array().cloned().unwrap_or_default()
    }

    pub fn states(self) -> Vec<String> {
        self.gpus().iter().map(|gpu| gpu["state"].as_str().unwrap().into()).collect()
    }

    /// Waits until `status` shows every GPU as whole and free, and kubelet and the scheduler have been told.
    /// For a second it may still show the settings of the test before, so all is read anew each time.
    pub fn await_all_free(self) {
        let is_whole_and_free = |gpu: &Value| gpu["state"] == "free" && gpu["replicas"].is_null();
        let are_all_free =
            |gpus: &Vec<Value>| !gpus.is_empty() && gpus.iter().all(is_whole_and_free) && self.offers(gpus);
        until("every GPU to be free and offered", || self.gpus(), are_all_free);
    }

    /// Whether kubelet and the scheduler count all of these rows of `status` that have the first one's resource.
    fn offers(self, gpus: &[Value]) -> bool {
        let resource = gpus[0]["resource"].as_str().unwrap();
        if resource.ends_with("-claim") {
            return self.published().is_some_and(|uuids| uuids.len() == gpus.len());
        }
        let count = gpus.iter().filter(|gpu| gpu["resource"] == resource).count();
        self.allocatable(resource) == count.to_string() && self.healthy_in_kubelet(resource).len() == count
    }

    /// The plugin's pod, once it runs.
    pub fn plugin(self) -> Value {
        let is_here = |pod: &Value| pod["spec"]["nodeName"] == self.0 && pod["status"]["phase"] == "Running";
        until("the plugin's pod", || pods_of("plugin").into_iter().find(is_here), Option::is_some).unwrap()
    }

    fn plugin_name(self) -> String {
        self.plugin()["metadata"]["name"].as_str().unwrap().into()
    }

    /// Returns once a new pod runs.
    pub fn restart_plugin(self) {
        kubectl(&format!("-n gpuslot delete pod {}", self.plugin_name())).ok();
        self.plugin();
    }

    /// Sends a signal to the oldest of the node's processes whose command line starts so.
    pub fn signal(self, signal: &str, command: &str) {
        self.shell(&format!("kill -{signal} $(pgrep -of '^{command}')"));
    }

    /// The names of the files `/dev/nvidia*` that any of the node's gpuslot processes has open.
    pub fn open_files(self) -> BTreeSet<String> {
        let pids = words("pgrep", &format!("--ns {} --nslist pid -x gpuslot", self.init_pid())).ok();
        pids.lines().flat_map(|pid| processes::nvidia_files(pid.parse().unwrap())).collect()
    }

    /// Raises an Xid.
    pub fn raise(self, gpu: usize, code: u64) {
        self.change(|machine| machine.xids.push(Xid { gpu, code, gpu_instance: None }));
    }

    /// Chooses one of the configs in the lab's values, until the test ends.
    pub fn use_config(self, lab: &mut Lab, name: &str) {
        let label = format!("label --overwrite node {} nvidia.com/device-plugin.config", self.0);
        lab.change(&format!("{label}={name}"), &format!("{label}-"));
    }

    /// The lab's values keep the plugin off a node with this label.
    pub fn remove_plugin(self, lab: &mut Lab) {
        let pod = self.plugin_name();
        let label = format!("label node {} lab.test/no-plugin", self.0);
        lab.change(&format!("{label}=true"), &format!("{label}-"));
        kubectl(&format!("-n gpuslot wait --for delete pod/{pod}"));
    }

    pub fn plugin_log(self) -> String {
        kubectl(&format!("-n gpuslot logs {}", self.plugin_name())).out
    }

    /// The one process of the node whose command line matches, by the ID that it has for the test.
    pub fn process(self, pattern: &str) -> Pid {
        let found = run("pgrep", &["--ns", &self.init_pid(), "--nslist", "pid", "-f", pattern], "").ok();
        Pid::from_raw(found.parse().unwrap()).unwrap()
    }

    /// Returns once the next serving process has registered.
    pub fn crash_plugin(self) {
        self.await_registration_after(|| kill_process(self.process(SERVING_PROCESS), Signal::KILL).unwrap());
    }

    pub fn await_registration_after(self, deed: impl FnOnce()) {
        let before = self.registrations();
        deed();
        until("a new registration", || self.registrations(), |now| *now > before);
    }

    /// Of any plugin, with any of the node's kubelets.
    fn registrations(self) -> usize {
        // Kubelet logs no DRA driver's.
        if in_dra_mode() {
            return self
                .plugin_log()
                .lines()
                .filter(|line| line.contains("registered with kubelet") && line.contains("driver"))
                .count();
        }
        let log = std::fs::read(self.folder().join("kubelet.log")).unwrap();
        String::from_utf8_lossy(&log).matches("Got registration request from device plugin").count()
    }

    /// Returns once a plugin has registered with the new kubelet.
    pub fn restart_kubelet(self) {
        self.await_registration_after(|| self.lab("restart-kubelet"));
    }

    /// Has kubelet report every 10 s, as it does by default, until the test ends.
    pub fn report_as_usual(self, lab: &mut Lab) {
        let path = self.folder().join("kubelet.yaml");
        let quick = std::fs::read_to_string(&path).unwrap();
        let usual = quick.replace("nodeStatusUpdateFrequency: 2s\n", "");
        assert_ne!(usual, quick);
        let restart_with = move |settings: &str| {
            std::fs::write(&path, settings).unwrap();
            self.restart_kubelet();
        };
        restart_with(&usual);
        lab.afterwards(move || restart_with(&quick));
    }

    /// How often this kubelet has been asked for its PodResources.
    pub fn pod_resource_lists(self) -> u32 {
        let page = kubectl(&format!("get --raw /api/v1/nodes/{}/proxy/metrics", self.0)).ok();
        let line = page.lines().find(|line| line.starts_with("kubelet_pod_resources_endpoint_requests_list"));
        line.map_or(0, |line| line.rsplit(' ').next().unwrap().parse().unwrap())
    }

    /// The IDs that kubelet was last told are healthy, from its checkpoint.
    pub fn healthy_in_kubelet(self, resource: &str) -> Vec<String> {
        let path = self.folder().join("disk/lib/kubelet/device-plugins/kubelet_internal_checkpoint");
        let checkpoint: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        serde_json::from_value(checkpoint["Data"]["RegisteredDevices"][resource].clone()).unwrap_or_default()
    }

    /// The whole GPUs that a new pod can be given, held or not.
    pub fn in_service(self) -> Vec<String> {
        if in_dra_mode() { self.published().unwrap_or_default() } else { self.healthy_in_kubelet(GPU) }
    }

    /// Waits until GPUs that are being taken out have gone, and this many are left. The Node shows the lower count
    /// first, but until kubelet has been told, its next report puts the old one back for a moment.
    pub fn await_withdrawal_to(self, left: usize) {
        // The plugin takes its word to kubelet back if a late report has crossed it, so kubelet is asked twice.
        until_eq(|| [self.in_service().len(), self.offered(), self.in_service().len()], [left; 3]);
    }

    /// Puts the simulated machine back as it was, and clears every cordon and fault.
    pub fn heal(self) {
        // The list of Xids only grows: the simulator raises those that are added to it.
        let Machine { xids, driver_version, .. } = self.machine();
        let as_new = Machine { xids, driver_version, ..nvml_sim::machines::named(self.0).unwrap() };
        as_new.write_to(&self.libraries()).unwrap();
        // A plugin is ready before it has made its GpuNode, which takes 2 s more if the CRD is new.
        until_eq(|| kubectl(&format!("get gpunode {}", self.0)).code, Some(0));
        gpuslot(&format!("uncordon {} --all", self.0)).ok();
        until_eq(|| self.uncordon_each_gpu_that_is_out(), 0);
    }

    /// Returns how many were out.
    fn uncordon_each_gpu_that_is_out(self) -> usize {
        let mut gpus = self.gpus();
        gpus.retain(|gpu| gpu["faultSince"].is_string() || gpu["state"] == "unhealthy" || gpu["state"] == "cordoned");
        for gpu in &gpus {
            gpuslot(&format!("uncordon {} {}", self.0, gpu["uuid"].as_str().unwrap()));
        }
        gpus.len()
    }
}
