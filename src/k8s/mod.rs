//! Lean views of the cluster's objects, and the scheduler's rules.
//!
//! The views keep only what we read, since a large cluster's whole Nodes and Pods would take far more memory and time.

pub mod affinity;
pub mod cgroup;
pub mod demand;
pub mod dra;
pub mod node;
pub mod pod;
pub mod taints;
pub mod workflow;

use std::collections::BTreeMap;

use kube::api::ObjectMeta;
use serde::{Deserialize, Deserializer};

pub type Labels = BTreeMap<String, String>;

/// On the mirror of a static pod. It has the UID by which kubelet knows that pod.
pub const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

/// The number that a Kubernetes quantity stands for, or `None` if the text is no quantity.
pub fn quantity(text: &str) -> Option<f64> {
    let text = text.trim();
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let number: f64 = digits.parse().ok()?;
    match &text[digits.len()..] {
        "" => Some(number),
        "m" => Some(number / 1e3),
        suffix => Some(number * multiplier(suffix)?),
    }
}

fn multiplier(suffix: &str) -> Option<f64> {
    let decimal = ["k", "M", "G", "T", "P", "E"];
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
    for (base, suffixes) in [(1e3_f64, decimal), (1024.0, binary)] {
        if let Some(position) = suffixes.iter().position(|known| *known == suffix) {
            return Some(base.powi(position as i32 + 1));
        }
    }
    None
}

/// Skips `managedFields`, which is most of an object's metadata, and the annotations that we never read.
fn lean_metadata<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Lean {
        name: Option<String>,
        namespace: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        deletion_timestamp: Option<k8s_openapi::apimachinery::pkg::apis::meta::v1::Time>,
        labels: Option<Labels>,
        annotations: Option<Labels>,
    }
    let Lean { name, namespace, uid, resource_version, deletion_timestamp, labels, mut annotations } =
        Lean::deserialize(deserializer)?;
    if let Some(annotations) = &mut annotations {
        annotations.retain(|key, _| key.contains("gpuslot.io/") || key.starts_with("nfd.") || key == MIRROR_ANNOTATION);
    }
    Ok(ObjectMeta {
        name,
        namespace,
        uid,
        resource_version,
        deletion_timestamp,
        labels,
        annotations,
        ..ObjectMeta::default()
    })
}

/// Quantities as text, though a manifest written by hand may have them as numbers.
fn quantities<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Labels, D::Error> {
    let raw = BTreeMap::<String, serde_json::Value>::deserialize(deserializer)?;
    let as_text = |value| match value {
        serde_json::Value::String(text) => text,
        other => other.to_string(),
    };
    Ok(raw.into_iter().map(|(name, value)| (name, as_text(value))).collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn quantities_read_as_kubernetes_reads_them() {
        for (text, number) in
            [("2", 2.0), ("2000m", 2.0), ("1k", 1e3), ("1Ki", 1024.0), ("3Gi", 3221225472.0), ("1e3", 1e3), ("1G", 1e9)]
        {
            assert_eq!(super::quantity(text), Some(number), "{text}");
        }
        assert_eq!(["", "inf", "1x", "1/2"].map(super::quantity), [None; 4]);
    }
}
