//! Tells of a task that has finished or is over its share: in the log, and in an event on its pod.

use tracing::info;

use crate::api::usage::Task;
use crate::node::events::{Event, PodReference};
use crate::text::printable;

fn joined(items: &[impl ToString]) -> Option<String> {
    (!items.is_empty()).then(|| Vec::from_iter(items.iter().map(ToString::to_string)).join(","))
}

/// With the record's own names for its fields, since it stands in for the record once the node has gone.
pub fn log(task: &Task) {
    info!(
        namespace = task.namespace,
        pod = task.pod,
        container = task.container,
        podUid = task.pod_uid,
        node = task.node,
        workflow = task.workflow,
        run = task.run,
        process = task.process,
        gpus = joined(&task.gpus),
        model = task.model,
        "type" = task.r#type,
        memoryMiB = task.memory_mib,
        shareMiB = task.share_mib,
        shared = task.shared.then_some(true),
        start = task.start.to_string(),
        end = task.end.map(|end| end.to_string()),
        exitCode = task.exit_code,
        gpuSeconds = task.gpu_seconds,
        measuredSeconds = task.measured_seconds,
        meanUtilization = task.mean_utilization,
        idleSeconds = task.idle_seconds,
        unusedGpus = task.unused_gpus,
        peakMemoryMiB = task.peak_memory_mib,
        energyJoules = task.energy_joules,
        xids = joined(&task.xids),
        sharedXids = joined(&task.shared_xids),
        "usage"
    );
}

pub fn event(task: &Task) -> Event {
    Event {
        is_warning: !task.xids.is_empty(),
        reason: "GPUUsage",
        message: printable(&format!("container {} {}", task.container, task.summary())),
        pod: Some(pod_of(task)),
    }
}

pub fn overrun_event(task: &Task, is_evicted: bool) -> Event {
    let (peak, share) = (task.peak_memory_mib.unwrap_or_default(), task.share_mib.unwrap_or_default());
    let fate = if is_evicted { "so its pod is evicted" } else { "which may make its neighbours fail" };
    let message = format!(
        "container {} has taken {peak} MiB of GPU memory with a share of {share} MiB, {fate}; ask for a larger share",
        task.container
    );
    Event { is_warning: true, reason: "GPUShareExceeded", message: printable(&message), pod: Some(pod_of(task)) }
}

pub fn pod_of(task: &Task) -> PodReference {
    PodReference { namespace: task.namespace.clone(), name: task.pod.clone(), uid: task.pod_uid.clone() }
}
