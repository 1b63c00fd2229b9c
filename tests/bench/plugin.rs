//! The plugin beside NVIDIA's, each under a stand-in kubelet on NVIDIA's real NVML with a stand-in kernel.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use nvml_sim::machines::{self, H100};

use crate::api_server::ApiServer;
use crate::kubelet::{RUNTIME, api};
use crate::measure::*;
use crate::node::{GPU, Node};
use crate::rig;
use crate::tasks::{cgroup_of, has_measured};

const IDLE_TIME: Duration = Duration::from_secs(40);
/// It spans two writes of the running tasks' figures to the disk.
const BUSY_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
enum Plugin {
    Ours,
    /// NVIDIA's, which `PEER` names.
    Peer,
}

struct Idle {
    pss_mib: f64,
    anonymous_mib: f64,
    cpu_percent: f64,
}

struct Running {
    node: Node,
    pid: u32,
    start_ms: f64,
}

impl Running {
    fn on_real_nvml(plugin: Plugin) -> Self {
        let mut node = Node::on_real_nvml(machines::with("bench", &[H100; 8]));
        if plugin == Plugin::Peer {
            node.variables.push(("PASS_DEVICE_SPECS", "true".into()));
            node.variables.push(("LD_LIBRARY_PATH", rig::library_folder().display().to_string()));
            node.variables.push(("DRIVER_ROOT_CTR_PATH", rig::driver_root().display().to_string()));
        }
        Self::start(node, plugin)
    }

    /// For machines that the stand-in kernel cannot be: very large, or with NVLinks.
    fn on_simulator(gpus: usize, replicas: Option<u32>) -> Self {
        let mut node = Node::new(machines::with("bench", &vec![H100; gpus]).on_nvswitch());
        if let Some(replicas) = replicas {
            let sharing = format!("{{timeSlicing: {{resources: [{{name: {GPU}, replicas: {replicas}}}]}}}}");
            node.write("config.yaml", &format!("version: v1\nsharing: {sharing}"));
            node.variables.push(("CONFIG_FILE", node.path("config.yaml").to_string_lossy().into()));
        }
        Self::start(node, Plugin::Ours)
    }

    fn start(mut node: Node, plugin: Plugin) -> Self {
        let mut command = if plugin == Plugin::Peer { node.peer_command() } else { node.command() };
        command.stderr(Stdio::null());
        let began = Instant::now();
        let child = command.spawn().unwrap();
        let pid = child.id();
        node.plugin = Some(child);
        while node.kubelet.with_plugin(GPU, |plugin| plugin.lists.lock().unwrap().is_empty()) != Some(false) {
            assert!(began.elapsed() < Duration::from_secs(30), "no device list came");
            std::thread::sleep(Duration::from_micros(100));
        }
        let start_ms = began.elapsed().as_secs_f64() * 1e3;
        assert!(node.unhealthy(GPU).is_empty(), "the first list must offer every GPU");
        Self { start_ms, node, pid }
    }

    /// The plugin's CPU for each call, over half a second of them.
    fn cpu_ms_per<T>(&self, mut call: impl FnMut() -> T) -> f64 {
        call();
        let (before, began, mut calls) = (cpu_ms(self.pid), Instant::now(), 0);
        while began.elapsed() < Duration::from_millis(500) {
            call();
            calls += 1;
        }
        (cpu_ms(self.pid) - before) / f64::from(calls)
    }

    fn idle(&self) -> Idle {
        // Lets the work of starting end.
        std::thread::sleep(Duration::from_secs(2));
        let cpu_percent = cpu_percent_over(self.pid, IDLE_TIME);
        Idle { pss_mib: memory_mib(self.pid, "Pss"), anonymous_mib: memory_mib(self.pid, "RssAnon"), cpu_percent }
    }

    fn allocating(&self) -> f64 {
        let ids = self.node.ids(GPU);
        self.cpu_ms_per(|| self.node.allocate(GPU, &ids[..1]).unwrap())
    }

    fn choosing(&self, size: i32) -> f64 {
        let ids = self.node.ids(GPU);
        self.cpu_ms_per(|| assert_eq!(self.node.prefer(GPU, &ids, &[], size).len(), size as usize))
    }

    fn report_slowest_choice(&self, what: &str, sizes: impl IntoIterator<Item = i32>) {
        let mut client = self.node.client(GPU);
        let mut empty_call = || RUNTIME.block_on(client.get_device_plugin_options(api::Empty {})).unwrap();
        let measure = |size| medians(3, || [self.choosing(size), self.cpu_ms_per(&mut empty_call)]);
        let [choice, empty] = sizes.into_iter().map(measure).max_by(|a, b| a[0].total_cmp(&b[0])).unwrap();
        row(what, choice, empty);
    }
}

pub fn run() {
    report_beside_peer();
    report_choices();
    report_launcher();
}

fn has_peer() -> bool {
    std::env::var_os("PEER").is_some()
}

/// Measures a new process of each plugin in each round.
fn compare(what: &str, rounds: usize, measure: impl Fn(Running) -> f64) {
    let sample = |plugin| measure(Running::on_real_nvml(plugin));
    if has_peer() {
        let [ours, theirs] = medians(rounds, || [sample(Plugin::Ours), sample(Plugin::Peer)]);
        row(what, ours, theirs);
    } else {
        let [ours] = medians(rounds, || [sample(Plugin::Ours)]);
        row(what, ours, None);
    }
}

fn report_beside_peer() {
    heading("The plugin and its children, on 8 GPUs", "gpuslot", "NVIDIA's");
    compare("start to first device list, ms", 101, |running| running.start_ms);
    compare("CPU for an Allocate, ms", 5, |running| running.allocating());
    compare("CPU for choosing 4, ms", 5, |running| running.choosing(4));
    let ours = Running::on_real_nvml(Plugin::Ours).idle();
    let theirs = has_peer().then(|| Running::on_real_nvml(Plugin::Peer).idle());
    let theirs = theirs.as_ref();
    row("idle memory (PSS), MiB", ours.pss_mib, theirs.map(|idle| idle.pss_mib));
    row("  of which not from files, MiB", ours.anonymous_mib, theirs.map(|idle| idle.anonymous_mib));
    row("idle CPU, % of a core", ours.cpu_percent, theirs.map(|idle| idle.cpu_percent));
}

/// Each GPU has a task with a process that keeps it busy, and each task has its usage file.
pub fn report_busy() {
    /// Longer than a new task is sampled closely.
    const SETTLING_SECONDS: f64 = 35.0;
    let api = ApiServer::start();
    let mut node = Node::on_real_nvml(machines::with("bench", &[H100; 8]));
    node.join(&api);
    // In memory, as the chart has it.
    node.variables.push(("GPUSLOT_USAGE_DIR", "/run/gpuslot/usage".into()));
    let mut sleepers = Vec::new();
    let (mut processes, mut loads) = (String::new(), String::new());
    for gpu in &node.machine.gpus {
        let pid = sleepers.push_mut(Command::new("cat").stdin(Stdio::piped()).spawn().unwrap()).id();
        node.write(&format!("cgroup-{pid}"), &cgroup_of(&format!("task-{}", gpu.minor)));
        rustix::mount::mount_bind(node.path(&format!("cgroup-{pid}")), format!("/proc/{pid}/cgroup")).unwrap();
        processes += &format!("{} compute {pid} 9000\n", gpu.minor);
        loads += &format!("{} {pid} 90 0 {}\n", gpu.minor, i64::MAX);
    }
    node.start();
    let pid = node.plugin.as_ref().unwrap().id();
    let idle = cpu_percent_over(pid, BUSY_TIME);

    let start = |gpu: &nvml_sim::Gpu| node.run_task(&api, &format!("task-{}", gpu.minor), &gpu.uuid);
    let tasks = Vec::from_iter(node.machine.gpus.iter().map(start));
    rig::describe("processes", &processes);
    rig::describe("loads", &loads);
    node.await_record(&tasks[7], has_measured(2.0));
    let young = cpu_percent_over(pid, Duration::from_secs(20));
    node.await_record(&tasks[7], has_measured(SETTLING_SECONDS));
    let busy = cpu_percent_over(pid, BUSY_TIME);
    for task in &tasks {
        let own = task.own_usage();
        assert!(own["peakMemoryMiB"] == 9000 && own["meanUtilization"].as_f64() > Some(0.85), "{own}");
    }
    heading("The plugin and its children, on 8 busy GPUs", "busy", "free");
    row("CPU, % of a core", busy, idle);
    row("  in the first 30 s of all eight tasks", young, idle);
    row("memory (PSS), MiB", memory_mib(pid, "Pss"), None);
    for sleeper in &mut sleepers {
        sleeper.wait().unwrap();
    }
}

fn report_choices() {
    heading("CPU for the slowest choice, ms", "gpuslot", "empty call");
    Running::on_simulator(16, None).report_slowest_choice("1 to 16 of 16 GPUs", 1..=16);
    Running::on_simulator(72, None).report_slowest_choice("1, 8, 36 or 71 of 72 GPUs", [1, 8, 36, 71]);
    Running::on_simulator(8, Some(100)).report_slowest_choice("1, 8, 400 or 799 of 800 replicas", [1, 8, 400, 799]);
}

fn report_launcher() {
    heading("gpuslot-run", "with it", "without");
    let launcher = crate::program("gpuslot-run");
    let bound = format!("{} --gpu-affinity=on /bin/true", launcher.display());
    let [with, without] = medians(301, || [&bound, "/bin/true"].map(|line| elapsed_ms(|| quietly(line))));
    row("running /bin/true, ms", with, without);
    row("size, MB", launcher.metadata().unwrap().len() as f64 / 1e6, None);
}
