//! What is wrong with the node as a whole, in words for its administrator.

use super::kubelet::Standing;
use super::state::{Driver, State};
use crate::gpu::node::{Phase, Problem};

/// A guess from file names, so `doctor` reports it and the Node's condition does not.
pub const NO_TOOLKIT: &str = "NoContainerToolkit";
const TOOLKIT_FOLDERS: [&str; 5] =
    ["/usr/bin", "/usr/local/bin", "/usr/local/nvidia/toolkit", "/opt/bin", "/home/kubernetes/bin/nvidia/toolkit"];
const TOOLKIT_PROGRAMS: [&str; 2] = ["nvidia-container-runtime", "nvidia-container-runtime-hook"];

pub fn of(state: &State, phase: Phase) -> Vec<Problem> {
    let live = &state.live;
    let mut problems = Vec::new();
    let mut add = |reason, message: &str, remedy| problems.push(Problem::new(reason, message, remedy));
    match &live.standing {
        Some(Standing::Rival(rival)) => add(
            "AnotherPlugin",
            &format!("standing down, because {rival}"),
            "Remove that plugin, and gpuslot takes over",
        ),
        Some(Standing::Unregistered(cause)) => {
            add("NotRegistered", cause, "Check that kubelet runs, and the chart's kubeletDir")
        }
        _ => {}
    }
    if let Driver::Absent { cause, .. } = &live.driver
        && !matches!(phase, Phase::NoGpus | Phase::Starting)
    {
        if state.host.has("/dev/dxg") || state.host.has("/etc/nv_tegra_release") {
            add("UnsupportedPlatform", "WSL and Tegra are not supported", "Keep NVIDIA's plugin on this node");
        }
        add(
            "NoDriver",
            &format!("waiting for the NVIDIA driver: {cause}"),
            "Install or load the driver, or set the chart's nvidiaDriverRoot",
        );
    }
    if live.hung.everything {
        add(
            "NvmlHung",
            "NVML has hung, so no GPU can be watched or offered",
            "They return when it does; if not, reboot the node",
        );
    }
    let is_listed = |index: &u32| state.memory.gpus.iter().any(|gpu| gpu.index == *index);
    let hung = live.hung.indices.iter().map(|index| (index, "an NVML call has hung"));
    let unreadable = live.inventory.unreadable.iter().map(|(index, cause)| (index, cause.as_str()));
    for (index, cause) in unreadable.chain(hung).filter(|(index, _)| !is_listed(index)) {
        add("GpuUnreadable", &format!("GPU {index} does not answer ({cause}), so it is not listed"), "Reboot the node");
    }
    let has_toolkit = || {
        TOOLKIT_FOLDERS
            .iter()
            .any(|folder| TOOLKIT_PROGRAMS.iter().any(|program| state.host.has(format!("{folder}/{program}"))))
    };
    if phase == Phase::Serving && state.settings.as_ref().is_some_and(|settings| !settings.uses_cdi()) && !has_toolkit()
    {
        let message =
            "NVIDIA's container runtime was not found, so containers get device files but no driver libraries";
        add(
            NO_TOOLKIT,
            message,
            "Install the NVIDIA Container Toolkit, then make its runtime the default or set deviceListStrategy to cdi-cri",
        );
    }
    problems.extend([&live.config_problem, &live.read_problem, &live.write_problem].into_iter().flatten().cloned());
    problems
}
