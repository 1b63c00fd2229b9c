//! A node in a temporary folder, with the plugin running on it.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use nvml_sim::machines::{self, H100};
use nvml_sim::{Machine, Xid};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::kubelet::{Kubelet, RUNTIME, api};
use crate::processes;
use crate::wait::{until, until_contains, until_eq};

pub const GPU: &str = "nvidia.com/gpu";
pub const LIBRARIES: &str = "usr/lib64";

pub struct Node {
    folder: TempDir,
    pub machine: Machine,
    pub kubelet: Kubelet,
    pub flags: Vec<String>,
    pub variables: Vec<(&'static str, String)>,
    pub plugin: Option<Child>,
    port: u16,
}

fn simulated_library() -> PathBuf {
    std::env::current_exe().unwrap().parent().unwrap().with_file_name("deps/libnvml_sim.so")
}

/// The simulated NVML with its description, and a libcuda that is only a name.
pub fn install_driver(machine: &Machine, folder: &Path) {
    fs::create_dir_all(folder).unwrap();
    machine.write_to(folder).unwrap();
    fs::write(folder.join(format!("libcuda.so.{}", machine.driver_version)), "").unwrap();
    let nvml = format!("libnvidia-ml.so.{}", machine.driver_version);
    fs::copy(simulated_library(), folder.join(&nvml)).unwrap();
    symlink(nvml, folder.join("libnvidia-ml.so.1")).unwrap();
}

/// The plugin needs mount namespaces, which another user than root has only in a user namespace.
fn plugin_command() -> Command {
    if rustix::process::geteuid().is_root() {
        return Command::new(crate::program("gpuslot"));
    }
    let mut command = Command::new("unshare");
    command.arg("--map-root-user").arg(crate::program("gpuslot"));
    command
}

/// The parent is stopped first, so that it starts no other child.
fn kill_with_child(plugin: &Child) {
    let _ = kill_process(Pid::from_child(plugin), Signal::STOP);
    for pid in processes::family(plugin.id()).into_iter().take(2).rev() {
        let _ = kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), Signal::KILL);
    }
}

pub fn four_gpus() -> Machine {
    machines::with("test", &[H100; 4])
}

impl Node {
    /// The plugin is not started yet.
    pub fn new(mut machine: Machine) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path();
        for made in [LIBRARIES, "plugins", "proc/sys/kernel/random"] {
            fs::create_dir_all(root.join(made)).unwrap();
        }
        machine.dev = root.join("dev");
        machine.furnish(root, false).unwrap();
        install_driver(&machine, &root.join(LIBRARIES));
        let kubelet = Kubelet::start(&root.join("plugins"), &root.join("pods.sock"));
        let node = Self { folder, machine, kubelet, flags: Vec::new(), variables: Vec::new(), plugin: None, port: 0 };
        node.write("proc/sys/kernel/random/boot_id", "first");
        node
    }

    pub fn serving(machine: Machine, flags: &[&str]) -> Self {
        let mut node = Self::new(machine);
        node.flags = flags.iter().map(|flag| flag.replace("ROOT", &node.path("").to_string_lossy())).collect();
        node.start();
        node
    }

    pub fn with_config(machine: Machine, config: &str) -> Self {
        let mut node = Self::new(machine);
        node.write("config.yaml", config);
        node.flags.push(format!("--config-file={}", node.path("config.yaml").display()));
        node.start();
        node
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.folder.path().join(relative)
    }

    /// Replaces a file in one step.
    pub fn write(&self, relative: &str, text: &str) {
        fs::create_dir_all(self.path(relative).parent().unwrap_or(Path::new("/"))).unwrap();
        fs::write(self.path("draft"), text).unwrap();
        fs::rename(self.path("draft"), self.path(relative)).unwrap();
    }

    pub fn command(&self) -> Command {
        let mut command = plugin_command();
        command.env_clear().arg("plugin").args(&self.flags);
        let paths = [
            ("GPUSLOT_HOST_ROOT", ""),
            ("GPUSLOT_CDI_DIR", "var/run/cdi"),
            ("GPUSLOT_STATE_DIR", "state"),
            ("KUBELET_SOCKET", "plugins/kubelet.sock"),
            ("GPUSLOT_POD_RESOURCES_SOCKET", "pods.sock"),
        ];
        command.envs(paths.map(|(name, path)| (name, self.path(path)))).envs(self.variables.clone());
        command
    }

    pub fn launch(&mut self) {
        let log = File::create(self.path("log")).unwrap();
        self.plugin = Some(self.command().arg("--metrics-port=0").stderr(log).spawn().unwrap());
        let log = until_contains(|| self.log(), "serving metrics port=");
        self.port = log.split("serving metrics port=").nth(1).unwrap().lines().next().unwrap().parse().unwrap();
    }

    /// Lays the node out at the fixed paths of NVIDIA's plugin, which `PEER` names. Call `rig::enter_sandbox` first.
    pub fn peer_command(&self) -> Command {
        assert!(!Path::new("/dev/zero").exists(), "this changes /dev, so it runs only in a sandbox");
        self.machine.furnish("/".as_ref(), true).unwrap();
        let sockets = "/var/lib/kubelet/device-plugins";
        let _ = fs::remove_file(sockets);
        symlink(self.path("plugins"), sockets).unwrap();
        let mut command = Command::new(std::env::var("PEER").unwrap());
        command.env_clear().env("LD_LIBRARY_PATH", self.path(LIBRARIES)).env("DRIVER_ROOT_CTR_PATH", self.path(""));
        // It sends this path as the HTTP authority, which our stand-in's server takes only without slashes.
        command.env("KUBELET_SOCKET", "kubelet.sock").current_dir(sockets);
        command.envs(self.variables.clone()).stderr(File::create(self.path("log")).unwrap());
        command
    }

    pub fn launch_peer(&mut self) {
        self.plugin = Some(self.peer_command().spawn().unwrap());
    }

    /// Returns once the plugin says that it is ready.
    pub fn start(&mut self) {
        self.launch();
        until_contains(|| self.get("/readyz"), "200 OK");
    }

    /// Signals the plugin as a container runtime would: only `KILL` goes to its serving process too.
    pub fn end(&mut self, signal: Signal) -> ExitStatus {
        let mut plugin = self.plugin.take().unwrap();
        if signal == Signal::KILL {
            kill_with_child(&plugin);
        } else {
            self.signal(plugin.id(), signal);
        }
        until("the plugin to exit", || plugin.try_wait().unwrap(), Option::is_some).unwrap()
    }

    pub fn signal(&self, pid: u32, signal: Signal) {
        kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal).unwrap();
    }

    pub fn serving_process(&self) -> u32 {
        self.processes()[1]
    }

    pub fn restart_kubelet(&mut self) {
        self.kubelet.stop();
        self.kubelet = Kubelet::start(&self.path("plugins"), &self.path("pods.sock"));
    }

    /// Kills the plugin, and starts it before a kubelet that remembers nothing.
    pub fn restart(&mut self, meanwhile: impl FnOnce(&mut Self)) {
        self.end(Signal::KILL);
        meanwhile(self);
        self.restart_kubelet();
        self.start();
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    pub fn get(&self, path: &str) -> String {
        self.get_with(path, "")
    }

    /// Each of the headers ends its own line.
    pub fn get_with(&self, path: &str, headers: &str) -> String {
        let mut connection = std::net::TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        write!(connection, "GET {path} HTTP/1.0\r\n{headers}\r\n").unwrap();
        let mut response = String::new();
        connection.read_to_string(&mut response).unwrap();
        response
    }

    pub fn change(&mut self, change: impl FnOnce(&mut Machine)) {
        change(&mut self.machine);
        self.machine.write_to(&self.path(LIBRARIES)).unwrap();
    }

    pub fn raise(&mut self, gpu: usize, code: u64) {
        self.change(|machine| machine.xids.push(Xid { gpu, code, gpu_instance: None }));
    }

    /// Returns once the plugin has looked at this GPU since the call.
    pub fn await_poll(&mut self, gpu: usize) {
        self.change(|machine| machine.gpus[gpu].utilization += 1);
        let expected =
            format!("\"{}\":{{\"utilizationPercent\":{},", self.uuid(gpu), self.machine.gpus[gpu].utilization);
        until_contains(|| self.get("/live"), &expected);
    }

    pub fn uuid(&self, index: usize) -> String {
        self.machine.gpus[index].uuid.clone()
    }

    /// The parent, the serving process, and then that one's children.
    pub fn processes(&self) -> Vec<u32> {
        processes::family(self.plugin.as_ref().unwrap().id())
    }

    /// Whether `nvidia-smi -r` would find the GPU open in none of them.
    pub fn could_reset(&self, index: usize) -> bool {
        let name = format!("nvidia{}", self.machine.gpus[index].minor);
        !self.processes().into_iter().any(|pid| processes::nvidia_files(pid).contains(&name))
    }

    /// The line of the metrics that says which state a GPU is in.
    pub fn state_metric(&self, index: usize) -> String {
        let start = format!("gpuslot_gpu_state{{uuid=\"{}\"", self.uuid(index));
        let metrics = self.get("/metrics");
        metrics.lines().find(|line| line.starts_with(&start) && line.ends_with(" 1.0")).unwrap_or_default().into()
    }

    pub fn lists(&self, resource: &str) -> Vec<Vec<api::Device>> {
        let lists =
            || self.kubelet.with_plugin(resource, |plugin| plugin.lists.lock().unwrap().clone()).unwrap_or_default();
        until(&format!("a list of {resource}"), lists, |lists| !lists.is_empty())
    }

    pub fn ids(&self, resource: &str) -> Vec<String> {
        self.lists(resource).pop().unwrap().into_iter().map(|device| device.id).collect()
    }

    pub fn unhealthy(&self, resource: &str) -> Vec<String> {
        let devices = self.lists(resource).pop().unwrap();
        devices.into_iter().filter(|device| device.health != "Healthy").map(|device| device.id).collect()
    }

    /// Waits until exactly these GPUs are out, and checks that all are still listed.
    #[track_caller]
    pub fn await_out(&self, indices: &[usize]) {
        let mut expected = self.machine.uuids_in_pci_order();
        expected.retain(|uuid| indices.iter().any(|index| self.uuid(*index) == *uuid));
        until_eq(|| self.unhealthy(GPU), expected);
        assert_eq!(self.ids(GPU), self.machine.uuids_in_pci_order());
    }

    pub fn client(&self, resource: &str) -> api::device_plugin_client::DevicePluginClient<tonic::transport::Channel> {
        self.lists(resource);
        self.kubelet.with_plugin(resource, |plugin| plugin.client.clone()).unwrap()
    }

    pub fn allocate(&self, resource: &str, ids: &[String]) -> Result<api::ContainerAllocateResponse, String> {
        let request = api::AllocateRequest {
            container_requests: vec![api::ContainerAllocateRequest { devices_ids: ids.into() }],
        };
        let answer = RUNTIME.block_on(self.client(resource).allocate(request));
        answer.map(|grants| grants.into_inner().container_responses.remove(0)).map_err(|status| status.message().into())
    }

    pub fn prefer(&self, resource: &str, available: &[String], must_include: &[String], size: i32) -> Vec<String> {
        let request = api::PreferredAllocationRequest {
            container_requests: vec![api::ContainerPreferredAllocationRequest {
                available_device_ids: available.into(),
                must_include_device_ids: must_include.into(),
                allocation_size: size,
            }],
        };
        RUNTIME
            .block_on(self.client(resource).get_preferred_allocation(request))
            .unwrap()
            .into_inner()
            .container_responses
            .remove(0)
            .device_ids
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if let Some(mut plugin) = self.plugin.take() {
            if plugin.try_wait().is_ok_and(|status| status.is_none()) {
                kill_with_child(&plugin);
            }
            let _ = plugin.wait();
        }
        self.kubelet.stop();
        if std::thread::panicking() {
            eprintln!("{}", self.log());
        }
    }
}

pub fn files(grant: &api::ContainerAllocateResponse) -> Vec<&str> {
    grant.devices.iter().map(|file| file.container_path.as_str()).collect()
}

pub fn variable<'a>(grant: &'a api::ContainerAllocateResponse, name: &str) -> Option<&'a str> {
    grant.envs.get(name).map(String::as_str)
}
