//! Which changes people are told of, on the Node and on the pods concerned.

use std::collections::HashMap;

use super::allocations::Allocation;
use super::device::Device;
use super::problem::Problem;
use super::snapshot::Snapshot;
use super::status::{name, sentence};
use crate::api::gpu_node::{Phase, State};
use crate::gpu::Uuid;
use crate::text::printable;

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub is_warning: bool,
    pub reason: &'static str,
    pub message: String,
    /// The holder that it is for. Without one it is for the Node.
    pub pod: Option<PodReference>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodReference {
    pub namespace: String,
    pub name: String,
    pub uid: Option<String>,
}

/// Remembers what has been said, so that a GPU whose state is unknown for a moment is not announced twice.
#[derive(Default)]
pub struct EventRecorder {
    phase: Phase,
    problems: Vec<Problem>,
    out: HashMap<Uuid, Outage>,
    late_reports: u32,
}

/// Why a device was last said to be out.
#[derive(PartialEq)]
struct Outage {
    reason: &'static str,
    cause: Option<String>,
}

impl Event {
    fn normal(reason: &'static str, message: String) -> Self {
        Self { is_warning: false, reason, message, pod: None }
    }

    fn warning(reason: &'static str, message: String) -> Self {
        Self { is_warning: true, ..Self::normal(reason, message) }
    }
}

impl EventRecorder {
    /// The events for what has changed since the snapshot before.
    pub fn record(&mut self, snapshot: &Snapshot) -> Vec<Event> {
        let mut events = Vec::new();
        for problem in snapshot.problems.iter().filter(|problem| !self.problems.contains(problem)) {
            events.push(Event::warning(problem.reason(), printable(&problem.status().to_string())));
        }
        if self.phase == Phase::StandingDown && snapshot.phase == Phase::Serving {
            let message = "the other device plugin has gone, so gpuslot serves this node's GPUs";
            events.push(Event::normal("TakingOver", message.into()));
        }
        if snapshot.late_reports > self.late_reports {
            let message = "kubelet reported the old count of GPUs just as some were withdrawn, so it may have refused \
                a pod with UnexpectedAdmissionError. Run such a pod again";
            events.push(Event::warning("LateKubeletReport", message.into()));
        }
        for device in &snapshot.devices {
            if let Some(event) = self.record_device(device) {
                events.push(event.clone());
                events.extend(for_holders(device, &event));
            }
        }
        self.phase = snapshot.phase;
        self.late_reports = snapshot.late_reports;
        self.problems = snapshot.problems.clone();
        events
    }

    fn record_device(&mut self, device: &Device) -> Option<Event> {
        let event = match device.state() {
            State::Unknown | State::Reserved | State::Drained => return None,
            State::Free | State::Allocated => {
                self.out.remove(device.uuid())?;
                return Some(Event::normal("GPUAvailable", format!("{} is back in service", name(device))));
            }
            State::Unhealthy => Event::warning("GPUUnhealthy", sentence(device)),
            State::Occupied => Event::warning("GPUOccupied", sentence(device)),
            State::Cordoned => Event::normal("GPUCordoned", sentence(device)),
        };
        let outage = Outage { reason: event.reason, cause: device.unavailable.as_ref().map(ToString::to_string) };
        if self.out.get(device.uuid()) == Some(&outage) {
            return None;
        }
        self.out.insert(device.uuid().clone(), outage);
        Some(event)
    }
}

/// A pod is told only of a fault, since nothing else disturbs it.
fn for_holders(device: &Device, event: &Event) -> Vec<Event> {
    if device.state() != State::Unhealthy {
        return Vec::new();
    }
    let own = device.allocations.iter().filter(|allocation| allocation.device.uuid == *device.uuid());
    let pod = |Allocation { holder, pod_uid, .. }: Allocation| PodReference {
        namespace: holder.namespace,
        name: holder.pod,
        uid: pod_uid,
    };
    own.map(|allocation| Event { pod: Some(pod(allocation.clone())), ..event.clone() }).collect()
}
