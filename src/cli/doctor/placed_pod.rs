//! What became of a pod that asks for GPUs and has a node.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{ContainerStatus, PodStatus};

use super::cluster::Cluster;
use super::findings::Findings;
use super::shares;
use crate::admission::catalog::HostOffer;
use crate::admission::fit::{Needs, Obstacle};
use crate::admission::misfit::in_words;
use crate::admission::plan::hides_gpus;
use crate::admission::template::{Amount, Container, PodTemplate};
use crate::api::dra::is_claimed;
use crate::api::gpu_node::{GpuStatus, Holder};
use crate::api::settings::Settings;
use crate::api::usage::Task;
use crate::gpu::Share;
use crate::k8s::node::Node;

/// Reasons with which kubelet's admission fails a pod, beside `OutOf<resource>`.
const REFUSALS: [&str; 3] = ["UnexpectedAdmissionError", "NodeAffinity", "TopologyAffinityError"];
/// Reasons with which a container fails before its program runs. The devices and their mounts are added then.
const START_FAILURES: [&str; 4] =
    ["CreateContainerConfigError", "CreateContainerError", "RunContainerError", "StartError"];
/// Reasons with which a container waits for its image. Its pod holds the GPUs meanwhile.
const IMAGE_FAILURES: [&str; 7] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "ImageInspectError",
    "RegistryUnavailable",
    "SignatureValidationFailed",
];
const LEAVE_TO_SCHEDULER: &str = "Create it again without a nodeName, so that the scheduler finds a node that fits";

pub struct PlacedPod<'a> {
    pub name: &'a str,
    pub uid: Option<&'a str>,
    pub pod: &'a PodTemplate,
    pub status: &'a PodStatus,
    pub needs: &'a Needs<'a>,
    /// Those of its records that were read.
    pub tasks: &'a [Task],
    /// If not, its node and its GPUs are named only where they are at fault.
    pub is_alone: bool,
}

impl PlacedPod<'_> {
    pub fn examine(&self, cluster: &Cluster, findings: &mut Findings) {
        let node_name = &self.pod.spec.node_name;
        let node = cluster.node(node_name);
        let phase = self.status.phase.as_deref().unwrap_or("Pending");
        // A pod whose own containers failed has no reason.
        if let ("Failed", Some(reason)) = (phase, &self.status.reason) {
            self.explain_failure(reason, node, &cluster.installation.settings, findings);
            return;
        }
        if node.is_none() && !cluster.hidden.nodes {
            match phase {
                "Succeeded" | "Failed" => findings.skipped(&format!("it is {phase}, and {node_name} has gone")),
                _ => findings.problem(&format!("its node {node_name} does not exist"), LEAVE_TO_SCHEDULER),
            };
            return;
        }

        let is_lacking = |resource: &&String| {
            !is_claimed(resource) && node.is_some_and(|node| !node.status.allocatable.contains_key(*resource))
        };
        if let Some(resource) = self.needs.counts.keys().find(is_lacking) {
            let text = format!("it is on {node_name}, which has no {resource}, and kubelet ignores such a request");
            findings.problem(&text, LEAVE_TO_SCHEDULER);
        } else if self.status.start_time.is_none() {
            let text = format!("it is bound to {node_name}, whose kubelet has not admitted it yet");
            findings.problem(&text, "Wait a moment; if this lasts, see `kubectl describe node`");
        } else if let Some(container) = self.pod.containers().find(|container| self.hides_its_gpus(container)) {
            let text =
                format!("its container {} has GPUs, and its own NVIDIA_VISIBLE_DEVICES may hide them", container.name);
            findings.problem(&text, "Create it again without that variable");
        } else {
            // Without the node, it cannot be told whether kubelet has ignored the request.
            let verb = if node.is_some() { "was given" } else { "was admitted with a request for" };
            let place = if self.is_alone { format!(" on {node_name}") } else { String::new() };
            let given = format!("it {verb} {}{place}", in_words(&self.needs.counts));
            match phase {
                "Failed" if self.names_a_cause() => findings.ok(&given),
                "Failed" => findings.problem(&format!("{given}, and has failed"), "See `kubectl describe pod`"),
                _ => findings.ok(&format!("{given}, and is {phase}")),
            };
        }
        self.describe_start_failures(findings);
        self.describe_held_gpus(cluster, findings);
    }

    /// If so, a finding of its own gives it.
    fn names_a_cause(&self) -> bool {
        let mut ends = self.container_statuses().filter_map(|container| container.state.as_ref()?.terminated.as_ref());
        ends.any(|end| end.exit_code != 0)
    }

    fn container_statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        [&self.status.init_container_statuses, &self.status.container_statuses].into_iter().flatten().flatten()
    }

    pub fn only_gpu_container(&self) -> Option<&str> {
        let mut asking = self.pod.containers().filter(|container| self.has_gpus(container));
        asking.next().filter(|_| asking.next().is_none()).map(|container| container.name.as_str())
    }

    /// By the container that asks for it.
    pub fn shares(&self) -> BTreeMap<&str, Share> {
        let share_of = |container: &Container| {
            let mut asked = container.amounts().filter(|amount| amount.limit.is_some_and(|limit| limit != "0"));
            asked.find_map(|amount| Share::of_resource(amount.resource))
        };
        self.pod.containers().filter_map(|container| Some((container.name.as_str(), share_of(container)?))).collect()
    }

    fn has_gpus(&self, container: &Container) -> bool {
        let is_gpu = |amount: Amount| {
            self.needs.counts.contains_key(amount.resource) && amount.limit.is_some_and(|limit| limit != "0")
        };
        container.amounts().any(is_gpu)
    }

    /// A pod's own variable wins over the device plugin's, and loses to a claim's.
    fn hides_its_gpus(&self, container: &Container) -> bool {
        hides_gpus(container) && self.has_gpus(container) && self.needs.claimed.is_empty()
    }

    fn explain_failure(&self, reason: &str, node: Option<&Node>, settings: &Settings, findings: &mut Findings) {
        let message = self.status.message.as_deref().unwrap_or_default();
        if !REFUSALS.contains(&reason) && !reason.starts_with("OutOf") {
            findings.problem(&format!("it was stopped ({reason}): {message}"), "Mend that cause, and create it again");
            return;
        }
        let obstacle = node.and_then(|node| self.needs.obstacle(&HostOffer::of(node, settings)));
        let remedy = match obstacle {
            None | Some(Obstacle::Away(_)) => {
                "Create it again. Kubelet judges a pod when it arrives and at each of its own restarts, and one refusal is final"
                    .into()
            }
            Some(obstacle) => format!("{} cannot run it ({obstacle}). {LEAVE_TO_SCHEDULER}", self.pod.spec.node_name),
        };
        findings.problem(&format!("kubelet refused it ({reason}): {message}"), &remedy);
    }

    fn describe_start_failures(&self, findings: &mut Findings) {
        for container in self.container_statuses() {
            if let Some(failure) = start_failure(container) {
                let text = format!("its container {} cannot start {failure}", container.name);
                findings.problem(&text, "Mend that cause, or delete the pod to free its GPUs");
            }
        }
    }

    fn describe_held_gpus(&self, cluster: &Cluster, findings: &mut Findings) {
        let Some(report) = cluster.reports.get(&self.pod.spec.node_name) else {
            return;
        };
        let is_this_pod = |holder: &Holder| match holder.pod_uid.as_deref() {
            Some(uid) => self.uid == Some(uid),
            None => holder.pod == self.name && holder.namespace == cluster.namespace,
        };
        for gpu in &report.gpus {
            if !gpu.holders.iter().any(is_this_pod) {
                continue;
            }
            if gpu.holders.iter().any(|holder| holder.over_share && is_this_pod(holder)) {
                self.report_over_share(cluster, gpu, findings);
            }
            match &gpu.reason {
                Some(reason) => findings.problem(
                    &format!("its GPU {} is {}: {reason}", gpu.index, gpu.state),
                    gpu.remedy.as_deref().unwrap_or("Let the pod end"),
                ),
                None if self.is_alone => findings.ok(&format!("it holds {}", holding_in_words(gpu))),
                None => continue,
            };
        }
    }

    fn report_over_share(&self, cluster: &Cluster, gpu: &GpuStatus, findings: &mut Findings) {
        let size = gpu.share().map(|share| format!(" of {share}")).unwrap_or_default();
        let over = self.tasks.iter().filter(|task| task.went_over_share());
        let peak_mib = over.filter_map(|task| task.peak_memory_mib).max();
        findings.problem(
            &format!("it has had more GPU memory than its share{size}, which others on the card may then lack"),
            &shares::remedy(cluster, gpu.share_mib.unwrap_or_default(), peak_mib),
        );
    }
}

/// As in `GPU 1 (GPU-a)`, or `a share of 20GB (20264 MiB) on GPU 1 (GPU-a)`.
fn holding_in_words(gpu: &GpuStatus) -> String {
    let card = format!("GPU {} ({})", gpu.index, gpu.uuid);
    match gpu.share().zip(gpu.share_mib) {
        Some((share, mib)) => format!("a share of {share} ({mib} MiB) on {card}"),
        None => card,
    }
}

/// As in `(StartError): no such file`.
fn start_failure(container: &ContainerStatus) -> Option<String> {
    let state = container.state.as_ref()?;
    let (reason, message) = match (&state.waiting, &state.terminated) {
        (Some(waiting), _) => (waiting.reason.as_deref()?, &waiting.message),
        (None, Some(terminated)) => (terminated.reason.as_deref()?, &terminated.message),
        (None, None) => return None,
    };
    let words = message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
    (START_FAILURES.contains(&reason) || IMAGE_FAILURES.contains(&reason)).then(|| format!("({reason}){words}"))
}
