//! Which container each request annotation is for.

use std::collections::BTreeMap;

use super::gpu_resources::ResourcesByContainer;
use crate::admission::denial::Denial;
use crate::admission::engines::{Engine, working_container};
use crate::admission::platforms::users_container;
use crate::admission::request::{Request, tidy};
use crate::admission::template::{PodTemplate, Position};
use crate::api::keys::{ACCELERATOR, CONTAINER, FOR_CONTAINER};

/// A request, and the key of the annotation that made it.
#[derive(Clone, Debug)]
pub struct Annotated {
    pub key: String,
    pub request: Request,
}

type Requests = BTreeMap<Position, Annotated>;

/// A container's own annotation wins over the pod's.
pub fn requests(
    pod: &PodTemplate,
    engine: Option<Engine>,
    resources: &ResourcesByContainer,
) -> Result<Requests, Denial> {
    if engine == Some(Engine::KubeflowDriver) {
        return Ok(Requests::new());
    }
    let mut requests = requests_by_name(pod)?;
    let Some(text) = pod.annotation(ACCELERATOR) else {
        return Ok(requests);
    };
    let annotated = parse(ACCELERATOR, text)?;
    let mut targets: Vec<_> = pod.positions().filter(|position| !requests.contains_key(position)).collect();
    if let Some(main) = main_container(pod, engine)? {
        targets.retain(|position| *position == main);
    } else if !annotated.request.is_none() {
        let users = users_container(pod).filter(|position| targets.contains(position));
        targets.retain(|position| resources[position].asks());
        if targets.len() > 1 {
            targets.retain(|position| resources[position].user_asks());
        }
        if targets.len() != 1 {
            targets = vec![users.ok_or_else(|| Denial::AmbiguousContainer { containers: container_names(pod) })?];
        }
    }
    for position in targets {
        requests.insert(position, annotated.clone());
    }
    Ok(requests)
}

/// The container that `gpuslot.io/accelerator` is for, where the pod itself says so. A Kubeflow driver has none.
pub fn main_container(pod: &PodTemplate, engine: Option<Engine>) -> Result<Option<Position>, Denial> {
    if engine == Some(Engine::KubeflowDriver) {
        return Ok(None);
    }
    let Some(name) = pod.annotation(CONTAINER) else {
        return Ok(working_container(pod, engine));
    };
    let tidied = tidy(name);
    let wanted = tidied.trim_end_matches(',');
    match pod.positions().find(|position| pod.container(*position).name == wanted) {
        Some(position) => Ok(Some(position)),
        None => Err(no_such_container(pod, CONTAINER, name)),
    }
}

/// Those written as `accelerator.gpuslot.io/CONTAINER`.
fn requests_by_name(pod: &PodTemplate) -> Result<Requests, Denial> {
    let positions: BTreeMap<&str, Position> =
        pod.positions().map(|position| (pod.container(position).name.as_str(), position)).collect();
    let mut requests = Requests::new();
    for (key, text) in pod.annotations() {
        let Some(name) = key.strip_prefix(FOR_CONTAINER) else {
            continue;
        };
        let Some(&position) = positions.get(name.to_lowercase().as_str()) else {
            return Err(no_such_container(pod, key, name));
        };
        requests.insert(position, parse(key, text)?);
    }
    Ok(requests)
}

fn parse(key: &str, text: &str) -> Result<Annotated, Denial> {
    match text.parse() {
        Ok(request) => Ok(Annotated { key: key.into(), request }),
        Err(cause) => Err(Denial::UnreadableRequest { key: key.into(), text: text.into(), cause }),
    }
}

fn no_such_container(pod: &PodTemplate, key: &str, name: &str) -> Denial {
    Denial::NoSuchContainer { key: key.into(), name: name.into(), containers: container_names(pod) }
}

fn container_names(pod: &PodTemplate) -> Vec<String> {
    pod.containers().map(|container| container.name.clone()).collect()
}
