//! `gpuslot-hook SOCKET GPU MIB`: asks the plugin to limit a new container's GPU memory.
//!
//! The plugin copies this program to the node under that name, and the container runtime runs it once a container has
//! its cgroup and before the container's own program starts. It is this program because it must run on any host.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::time::{Duration, Instant};

pub const NAME: &str = "gpuslot-hook";
/// For a plugin that is being replaced.
const CONNECT_TIME: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// Longer than the plugin gives NVML, and well within the two minutes that kubelet gives the runtime.
const ANSWER_TIME: Duration = Duration::from_secs(40);

/// It never fails, since that would fail the pod. The plugin watches every share, whether or not it has a limit.
pub fn run() -> ExitCode {
    if let [socket, gpu, mib] = Vec::from_iter(std::env::args().skip(1)).as_slice()
        && let Err(cause) = ask(socket, gpu, mib)
    {
        eprintln!("{NAME}: the container starts with no limit on its GPU memory: {cause}");
    }
    ExitCode::SUCCESS
}

fn ask(socket: &str, gpu: &str, mib: &str) -> io::Result<()> {
    let state: serde_json::Value = serde_json::from_reader(io::stdin().lock())?;
    let cgroups = std::fs::read_to_string(format!("/proc/{}/cgroup", state["pid"]))?;
    // A runtime that uses only version 1 leaves its containers in its own cgroup, where one limit would hold for all.
    let is_its_own = |path: &&str| state["id"].as_str().is_some_and(|id| path.contains(id));
    let cgroup = cgroups.lines().find_map(|line| line.strip_prefix("0::")).filter(is_its_own).unwrap_or_default();
    let mut plugin = connect(socket)?;
    plugin.set_read_timeout(Some(ANSWER_TIME))?;
    writeln!(plugin, "{gpu} {mib} {cgroup}")?;
    // The plugin hangs up when it has done.
    plugin.read_to_end(&mut Vec::new()).map(drop)
}

fn connect(socket: &str) -> io::Result<UnixStream> {
    let began = Instant::now();
    loop {
        match UnixStream::connect(socket) {
            Err(_) if began.elapsed() < CONNECT_TIME => std::thread::sleep(RETRY_PAUSE),
            outcome => return outcome,
        }
    }
}
