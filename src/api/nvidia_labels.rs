//! Reads pools from the `nvidia.com/*` labels of NVIDIA's GPU Feature Discovery.

use std::str::FromStr;

use super::pool::Pool;
use crate::gpu::{Capability, Card, ResourceName};
use crate::k8s::Labels;
use crate::k8s::node::Node;

pub const PREFIX: &str = "nvidia.com/";
pub const PRODUCT_LABEL: &str = "nvidia.com/gpu.product";

/// One for each of NVIDIA's GPU resources that the node has. Labels outlive GPUs, so they alone make none.
pub fn pools(node: &Node) -> Vec<Pool> {
    let labels = node.labels();
    let names = || node.status.capacity.keys().filter(|name| is_gpu_resource(name));
    // Kubelet zeroes a name while its plugin is away, and for good once the plugin serves the GPUs under another.
    let is_plugin_away = names().all(|name| node.capacity(name) < 1.0);
    let mut pools = Vec::new();
    for name in names() {
        let count =
            if is_plugin_away { parsed(labels, &format!("{name}.count")) } else { Some(node.capacity(name) as u32) };
        if let (Ok(resource), Some(count @ 1..)) = (name.parse(), count) {
            pools.push(pool(resource, count, labels));
        }
    }
    pools
}

/// Whether NVIDIA's plugin gives this name to GPUs, whole, shared or sliced.
pub fn is_gpu_resource(name: &str) -> bool {
    name.strip_prefix(PREFIX).is_some_and(|rest| matches!(rest, "gpu" | "gpu.shared") || rest.starts_with("mig-"))
}

fn pool(resource: ResourceName, count: u32, labels: &Labels) -> Pool {
    // The labels of `nvidia.com/gpu.shared` are those of `nvidia.com/gpu`.
    let stem = resource.strip_suffix(".shared").unwrap_or(&resource);
    let product_key = format!("{stem}.product");
    let memory_key = format!("{stem}.memory");
    let product = labels.get(&product_key).map(String::as_str);
    let card =
        Card { memory_mib: parsed(labels, &memory_key), capability: capability(labels), ..named_card(product, stem) };
    let shared = resource.ends_with(".shared") || product.is_some_and(|product| product.ends_with("-SHARED"));

    let mut selector = Vec::new();
    for key in [product_key, memory_key] {
        if let Some(value) = labels.get(&key) {
            selector.push((key, value.clone()));
        }
    }
    Pool { resource, cards: [card].into(), counts: Vec::new(), count, shared, selector }
}

/// Reads a product such as `NVIDIA-A100-MIG-1g.5gb-SHARED`. With none, the model is unknown.
fn named_card(product: Option<&str>, stem: &str) -> Card {
    let name = product.map(|product| product.strip_suffix("-SHARED").unwrap_or(product));
    let (model, profile) = match name.and_then(|name| name.split_once("-MIG-")) {
        Some((model, profile)) => (Some(model), Some(profile)),
        None => (name, stem.strip_prefix("nvidia.com/mig-")),
    };
    Card { model: model.map(Into::into), profile: profile.map(Into::into), ..Card::default() }
}

fn capability(labels: &Labels) -> Option<Capability> {
    let major = parsed(labels, "nvidia.com/gpu.compute.major")?;
    let minor = parsed(labels, "nvidia.com/gpu.compute.minor")?;
    Some(Capability { major, minor })
}

fn parsed<T: FromStr>(labels: &Labels, key: &str) -> Option<T> {
    labels.get(key)?.parse().ok()
}
