//! The plugin's binary, between a stand-in kubelet's socket and NVML: the simulated one, but for `real_nvml`.

mod allocation;
#[path = "../common/api_server.rs"]
#[allow(dead_code, reason = "other tests use the rest")]
mod api_server;
mod container;
mod crash;
mod delivery;
mod driver;
mod hardware;
mod health;
mod kubelet;
mod node;
mod nvidia;
mod occupancy;
mod peer;
#[path = "../common/processes.rs"]
mod processes;
mod real_nvml;
mod registration;
mod rig;
mod shares;
mod slow_host;
mod tasks;
mod usage;
#[path = "../common/wait.rs"]
mod wait;

fn program(name: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_BIN_EXE_gpuslot")).with_file_name(name)
}
