//! Under the chart's `viewer.hideNames` a `GpuNode` has only the UIDs of pods. Whoever may list a pod gets its name
//! back here, so RBAC alone decides who sees what.

use std::collections::{BTreeSet, HashMap};

use kube::{Client, ResourceExt};

use super::connection::pages;
use crate::api::dra::is_claimed;
use crate::api::gpu_node::{GpuStatus, Holder, State};
use crate::api::usage::Task;
use crate::k8s::pod::{Container, LIVE_PODS, Pod};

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

/// Names the tasks whose pods still exist: those of all namespaces if that is wanted and allowed, or else those of this
/// one. `resources` are the GPUs' names. It makes no call where nothing is hidden.
pub async fn reveal_tasks(
    client: &Client,
    namespace: &str,
    wants_all: bool,
    resources: &BTreeSet<&str>,
    tasks: &mut [Task],
) {
    if !tasks.iter().any(Task::is_hidden) {
        return;
    }
    let placed_pods = async |namespace| pages::pods::<Pod>(client, namespace, "spec.nodeName!=").await;
    let pods = if wants_all && let Ok(pods) = placed_pods(None).await {
        pods
    } else {
        placed_pods(Some(namespace)).await.unwrap_or_default()
    };
    let pods: HashMap<_, _> = pods.iter().filter_map(|pod| Some((pod.metadata.uid.as_ref()?, pod))).collect();
    for task in tasks.iter_mut().filter(|task| task.is_hidden()) {
        if let Some(pod) = task.pod_uid.as_ref().and_then(|uid| pods.get(uid)) {
            task.namespace = pod.namespace().unwrap_or_default();
            task.pod = pod.name_any();
            task.container = only_container_with(resources.iter().copied(), pod).unwrap_or_default();
        }
    }
}

fn name_users(gpu: &mut GpuStatus, pods: &HashMap<&String, &Pod>) {
    let pod_with = |uid: &Option<String>| pods.get(uid.as_ref()?).copied();
    for holder in gpu.holders.iter_mut().filter(|holder| holder.is_hidden()) {
        if let Some(pod) = pod_with(&holder.pod_uid) {
            holder.namespace = pod.namespace().unwrap_or_default();
            holder.pod = pod.name_any();
            holder.container =
                gpu.resource.as_ref().and_then(|name| only_container_with([name.as_str()], pod)).unwrap_or_default();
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
fn only_container_with<'a>(resources: impl IntoIterator<Item = &'a str> + Clone, pod: &Pod) -> Option<String> {
    let containers = pod.spec.containers.iter().chain(&pod.spec.init_containers);
    let has = |container: &Container, name| {
        if is_claimed(name) { !container.resources.claims.is_empty() } else { container.requested(name) > 0.0 }
    };
    let asks = |container: &&Container| resources.clone().into_iter().any(|name| has(container, name));
    let mut asking = containers.filter(asks);
    asking.next().filter(|_| asking.next().is_none()).map(|container| container.name.clone())
}
