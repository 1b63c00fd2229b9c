//! Telling what an object of a manifest is.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::admission::advice::misplaced_requests;
use crate::admission::kinds::{JOB, Kind, LIKE_A_DEPLOYMENT, POD};
use crate::admission::warning::Warning;

/// An object's kind and name, as far as its manifest gives them.
pub struct Identity {
    /// `None` if it is no workload that we know.
    pub kind: Option<&'static Kind>,
    pub namespace: String,
    /// As in `Pod default/task`.
    pub title: String,
    /// Of those that it has where they do nothing.
    pub misplaced_requests: Vec<Warning>,
}

impl Identity {
    /// Fails on a pod whose kind is misspelt, which would else be skipped.
    pub fn of(object: &Value, default_namespace: &str) -> Result<Self> {
        let has_containers = object.pointer("/spec/containers").is_some();
        let has_template = object.pointer("/spec/template/spec/containers").is_some();
        let kind_name = match object["kind"].as_str() {
            Some(name) => name,
            // Snakemake sends its Job with no kind.
            None if has_template => JOB.name,
            None if has_containers => POD.name,
            None => "Object",
        };
        let group = custom_group(object);
        let kind = Kind::find(group, kind_name).or(has_template.then_some(&LIKE_A_DEPLOYMENT));
        let is_misspelt_pod = kind.is_none() && group.is_none() && has_containers;
        ensure!(!is_misspelt_pod, "the kind {kind_name:?} has containers; write it as \"Pod\"");

        let metadata = &object["metadata"];
        let namespace = metadata["namespace"].as_str().unwrap_or(default_namespace);
        let name = metadata["name"].as_str().or(metadata["generateName"].as_str()).unwrap_or_default();
        let is_patched = kind.is_some_and(Kind::is_patched);
        Ok(Self {
            kind,
            namespace: namespace.into(),
            title: format!("{kind_name} {namespace}/{name}"),
            misplaced_requests: if is_patched { Vec::new() } else { misplaced_requests(kind_name, object) },
        })
    }
}

/// The group of a custom resource, which always has a dot. Kubernetes' own workloads are known by their kind alone,
/// since engines leave `apiVersion` out.
fn custom_group(object: &Value) -> Option<&str> {
    let (group, _version) = object["apiVersion"].as_str()?.split_once('/')?;
    group.contains('.').then_some(group)
}

/// Whether it has containers at any depth, and so may lead to pods.
pub fn mentions_containers(value: &Value) -> bool {
    match value {
        Value::Object(fields) => {
            let has_own = value["containers"].is_array() || value["container"].is_object();
            has_own || fields.values().any(mentions_containers)
        }
        Value::Array(items) => items.iter().any(mentions_containers),
        _ => false,
    }
}
