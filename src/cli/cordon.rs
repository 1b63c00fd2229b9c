//! `gpuslot cordon` and `gpuslot uncordon`. They change a `GpuNode`'s spec, and the node's plugin does the rest.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use super::connection::Connection;
use super::terminal;
use crate::api::gpu_node::{Cordon, GpuNode, GpuNodeSpec, GpuNodeStatus, GpuStatus, MAX_REASON_LENGTH};
use crate::text::quoted;

/// A longer number is the start of a UUID.
const MAX_INDEX_DIGITS: usize = 3;

#[derive(clap::Args)]
pub struct Target {
    node: String,
    /// The GPU's index, or the start of its UUID
    #[arg(required_unless_present = "all")]
    gpu: Option<String>,
    /// Every GPU of the node. A cordon of all also closes NVML, so that the driver can be reloaded
    #[arg(long, conflicts_with = "gpu")]
    all: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct CordonArguments {
    /// Why, for `gpuslot status` and the Node's events
    #[arg(long, default_value = "", hide_default_value = true)]
    reason: String,
    #[command(flatten)]
    target: Target,
}

/// A target as it was found in the cluster.
struct Found {
    api: Api<GpuNode>,
    node: String,
    /// `None` for every GPU of the node.
    uuid: Option<String>,
    /// The chosen GPUs. One in MIG mode is here as its slices.
    gpus: Vec<GpuStatus>,
}

#[derive(Debug, thiserror::Error)]
enum LookupError {
    #[error("no whole GPU there has the index or UUID {}; the node has {}", quoted(wanted), known.join(", "))]
    NoMatch { wanted: String, known: Vec<String> },
    #[error("{} could be any of {}; give more of the UUID", quoted(wanted), matches.join(", "))]
    Ambiguous { wanted: String, matches: Vec<String> },
}

pub async fn cordon(arguments: CordonArguments) -> Result<()> {
    let is_short = arguments.reason.chars().count() <= MAX_REASON_LENGTH;
    ensure!(is_short, "--reason may have at most {MAX_REASON_LENGTH} characters");
    let cordon = Cordon { reason: arguments.reason.trim().into() };
    let found = arguments.target.find().await?;
    let change = match &found.uuid {
        Some(uuid) => json!({"cordons": {uuid: cordon}}),
        None => json!({"cordonAll": cordon}),
    };
    let spec = found.patch_spec(change).await?;
    Ok(terminal::print(&found.describe("cordoned", &spec))?)
}

pub async fn uncordon(target: Target) -> Result<()> {
    let found = target.find().await?;
    let change = match &found.uuid {
        Some(uuid) => {
            let fault_since = found.gpus.iter().find_map(|gpu| gpu.fault_since.as_ref());
            json!({"cordons": {uuid: null}, "clearFaults": {uuid: fault_since}})
        }
        // Faults and single cordons outlast the maintenance that `--all` is for.
        None => json!({"cordonAll": null}),
    };
    let spec = found.patch_spec(change).await?;
    Ok(terminal::print(&found.describe("uncordoned", &spec))?)
}

impl Target {
    async fn find(&self) -> Result<Found> {
        let api = Api::<GpuNode>::all(self.connection.client().await?);
        let node = self.node.trim().trim_start_matches("node/");
        let gpu_node = api.get_opt(node).await.context("cannot read the node's GpuNode")?;
        let gpu_node = gpu_node
            .with_context(|| format!("gpuslot serves no node named {}; `gpuslot status` lists them", quoted(node)))?;

        let GpuNodeStatus { mut gpus, problems, .. } = gpu_node.status.unwrap_or_default();
        let Some(wanted) = &self.gpu else {
            return Ok(Found { api, node: node.into(), uuid: None, gpus });
        };
        if gpus.is_empty()
            && let Some(problem) = problems.first()
        {
            bail!("no GPU of {node} is known: {problem}");
        }
        let uuid = look_up(&gpus, wanted)?;
        gpus.retain(|gpu| gpu.gpu_uuid() == uuid);
        Ok(Found { api, node: node.into(), uuid: Some(uuid), gpus })
    }
}

impl Found {
    /// Returns the spec as it is afterwards.
    async fn patch_spec(&self, change: Value) -> Result<GpuNodeSpec> {
        let patch = Patch::Merge(json!({"spec": change}));
        let changed = self.api.patch(&self.node, &PatchParams::default(), &patch).await;
        Ok(changed.context("cannot change the node's GpuNode")?.spec)
    }

    /// Says what was done, and what it has not changed.
    fn describe(&self, done: &str, spec: &GpuNodeSpec) -> String {
        let node = &self.node;
        let mut page = String::new();
        terminal::line(&mut page, &format!("{} on {node} {done}", self.uuid.as_deref().unwrap_or("every GPU")));
        let mut has_holders = false;
        for gpu in &self.gpus {
            if spec.cordon_all.is_none() && !spec.cordons.contains_key(gpu.gpu_uuid()) {
                continue;
            }
            for holder in &gpu.holders {
                let text = format!("{}/{} keeps GPU {} until it ends", holder.namespace, holder.pod, gpu.index);
                terminal::line(&mut page, &text);
                has_holders = true;
            }
        }
        if has_holders && spec.cordon_all.is_none() {
            terminal::line(&mut page, "until then the scheduler counts a held GPU twice, so another may stay idle");
        }
        if self.uuid.is_some() && spec.cordon_all.is_some() {
            let text = format!("the whole node is still cordoned; `gpuslot uncordon {node} --all` ends that");
            terminal::line(&mut page, &text);
        }
        page
    }
}

/// The UUID of the one whole GPU that `wanted` names.
fn look_up(gpus: &[GpuStatus], wanted: &str) -> Result<String, LookupError> {
    let wanted = wanted.trim().to_lowercase();
    let mut matches = BTreeSet::new();
    let mut known = BTreeSet::new();
    for gpu in gpus {
        known.insert(format!("{} ({})", whole_index(gpu), gpu.gpu_uuid()));
        if answers_to(gpu, &wanted) {
            matches.insert(gpu.gpu_uuid().to_owned());
        }
    }
    if matches.len() > 1 {
        return Err(LookupError::Ambiguous { wanted, matches: Vec::from_iter(matches) });
    }
    matches.pop_first().ok_or(LookupError::NoMatch { wanted, known: Vec::from_iter(known) })
}

/// `wanted` is in lower case. A short number is always an index, and a UUID may lack its `GPU-`.
fn answers_to(gpu: &GpuStatus, wanted: &str) -> bool {
    if wanted.len() <= MAX_INDEX_DIGITS && wanted.bytes().all(|byte| byte.is_ascii_digit()) {
        return whole_index(gpu) == wanted;
    }
    let uuid = gpu.gpu_uuid().to_lowercase();
    uuid.starts_with(wanted) || uuid.trim_start_matches("gpu-").starts_with(wanted)
}

/// `3` for the slice `3:1`.
fn whole_index(gpu: &GpuStatus) -> &str {
    gpu.index.split(':').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gpu(index: &str, uuid: &str) -> GpuStatus {
        GpuStatus { index: index.into(), uuid: uuid.into(), ..GpuStatus::default() }
    }

    #[test]
    fn a_gpu_is_named_by_index_or_by_an_unambiguous_uuid_prefix() {
        let gpus = [gpu("0", "GPU-1abc"), gpu("1", "GPU-1abd")];
        for wanted in ["1", " 1abd", "gpu-1ABD"] {
            assert_eq!(look_up(&gpus, wanted).unwrap(), "GPU-1abd");
        }
        let error = |wanted| look_up(&gpus, wanted).unwrap_err().to_string();
        assert!(error("GPU-1a").contains("could be any of GPU-1abc, GPU-1abd"));
        for wanted in ["2", ""] {
            assert!(error(wanted).contains("the node has 0 (GPU-1abc), 1 (GPU-1abd)"));
        }
    }

    #[test]
    fn a_gpu_in_mig_mode_is_found_through_its_slices() {
        let slice = |index, uuid| GpuStatus { parent: Some("GPU-1abc".into()), ..gpu(index, uuid) };
        let gpus = [slice("0:0", "MIG-a"), slice("0:1", "MIG-b")];
        assert_eq!(look_up(&gpus, "0").unwrap(), "GPU-1abc");
        assert!(matches!(look_up(&gpus, "MIG-a"), Err(LookupError::NoMatch { .. })));
    }
}
