//! Under the chart's `viewer.hideNames` a `GpuNode` has only the UIDs of pods. Whoever may list a pod gets its name
//! back here, so RBAC alone decides who sees what.

use std::collections::HashMap;

use kube::{Client, ResourceExt};

use super::connection::pages;
use crate::api::gpu_node::{GpuStatus, Holder, State};
use crate::k8s::pod::{LIVE_PODS, Pod};

/// For more nodes than this, one list of all running pods is quicker than a call for each.
const MAX_CALLS: usize = 16;

pub fn has_hidden_holder(gpu: &GpuStatus) -> bool {
    gpu.holders.iter().any(Holder::is_hidden)
}

/// Names the pods on these nodes' GPUs: those of all namespaces if the user may list them, or else those of this one.
/// The rest stay hidden. It makes no call where nothing is hidden.
pub async fn reveal(client: &Client, namespace: &str, mut nodes: Vec<(&str, &mut [GpuStatus])>) {
    let has_uid = |gpu: &GpuStatus| has_hidden_holder(gpu) || gpu.processes.iter().any(|one| one.pod_uid.is_some());
    nodes.retain(|(_, gpus)| gpus.iter().any(has_uid));
    let fields = match nodes.as_slice() {
        [] => return,
        [(node, _)] => format!("spec.nodeName={node}"),
        _ => format!("spec.nodeName!=,{LIVE_PODS}"),
    };
    let pods: Vec<Pod> = match pages::pods(client, None, &fields).await {
        Ok(pods) => pods,
        Err(_) => pages::pods(client, Some(namespace), &fields).await.unwrap_or_default(),
    };
    let pods = pods.iter().filter_map(|pod| Some((pod.metadata.uid.as_ref()?, pod))).collect();
    for gpu in nodes.into_iter().flat_map(|(_, gpus)| gpus) {
        name_users(gpu, &pods);
    }
}

/// Names only the pods of nodes where a holder may keep a free GPU from being given, which is rare.
pub async fn reveal_blocking(client: &Client, namespace: &str, mut nodes: Vec<(&str, &mut [GpuStatus])>) {
    let may_be_out =
        |gpu: &GpuStatus| gpu.state != State::Allocated || gpu.reason.is_some() || !gpu.processes.is_empty();
    nodes.retain(|(_, gpus)| {
        gpus.iter().any(|gpu| gpu.free_devices() > 0)
            && gpus.iter().any(|gpu| has_hidden_holder(gpu) && may_be_out(gpu))
    });
    if nodes.len() > MAX_CALLS {
        return reveal(client, namespace, nodes).await;
    }
    for node in nodes {
        reveal(client, namespace, vec![node]).await;
    }
}

fn name_users(gpu: &mut GpuStatus, pods: &HashMap<&String, &Pod>) {
    let pod_with = |uid: &Option<String>| pods.get(uid.as_ref()?).copied();
    for holder in gpu.holders.iter_mut().filter(|holder| holder.is_hidden()) {
        if let Some(pod) = pod_with(&holder.pod_uid) {
            holder.namespace = pod.namespace().unwrap_or_default();
            holder.pod = pod.name_any();
            holder.container =
                gpu.resource.as_ref().and_then(|name| only_container_with(name, pod)).unwrap_or_default();
            holder.task = pod.task().cloned();
        }
    }
    for process in &mut gpu.processes {
        if let Some(pod) = pod_with(&process.pod_uid) {
            process.pod = Some(pod.full_name());
        }
    }
}

/// Of several, nothing tells which has this GPU.
fn only_container_with(resource: &str, pod: &Pod) -> Option<String> {
    let containers = pod.spec.containers.iter().chain(&pod.spec.init_containers);
    let mut asking = containers.filter(|container| container.requested(resource) > 0.0);
    asking.next().filter(|_| asking.next().is_none()).map(|container| container.name.clone())
}
