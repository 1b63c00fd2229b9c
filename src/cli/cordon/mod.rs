//! `gpuslot cordon` and `gpuslot uncordon`. They change a `GpuNode`'s spec, and the node's plugin does the rest.

mod lookup;
mod wait;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde_json::{Value, json};

use super::connection::Connection;
use super::{hidden_names, terminal};
use crate::api::gpu_node::{GpuNode, GpuNodeSpec, GpuNodeStatus, GpuStatus, MAX_REASON_LENGTH, MAX_USER_LENGTH};
use crate::text::quoted;
use lookup::look_up;

#[derive(clap::Args)]
pub struct Target {
    node: String,
    /// Each GPU's index, or the start of its UUID
    #[arg(required_unless_present = "all", value_name = "GPU", value_delimiter = ',')]
    gpus: Vec<String>,
    /// Every GPU of the node. A cordon of all also closes NVML, so that the driver can be reloaded
    #[arg(long, conflicts_with = "gpus")]
    all: bool,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct CordonArguments {
    /// Why, for `gpuslot status` and the Node's events
    #[arg(long)]
    reason: Option<String>,
    /// Return only when no pod holds these GPUs
    #[arg(long)]
    wait: bool,
    /// Stop waiting after this long, such as 90s or 2h, and exit with 1. The cordon stays
    #[arg(long, requires = "wait", value_name = "DURATION", value_parser = wait::parse_timeout)]
    timeout: Option<Duration>,
    #[command(flatten)]
    target: Target,
}

/// A target as it was found in the cluster.
struct Found {
    client: Client,
    node: String,
    /// Empty for every GPU of the node.
    uuids: BTreeSet<String>,
    /// As it was last read or written.
    spec: GpuNodeSpec,
    /// The chosen GPUs. One in MIG mode is here as its slices.
    gpus: Vec<GpuStatus>,
}

/// Returns false if the holders outlast `--timeout`.
pub async fn cordon(arguments: CordonArguments) -> Result<bool> {
    let reason = arguments.reason.as_deref().map(str::trim);
    let is_short = reason.unwrap_or_default().chars().count() <= MAX_REASON_LENGTH;
    ensure!(is_short, "--reason may have at most {MAX_REASON_LENGTH} characters");
    let mut found = arguments.target.find().await?;

    // An unknown user is written as null, which removes the user of an earlier cordon.
    let since = format!("{:.0}", Timestamp::now());
    let cordon = json!({"reason": reason.unwrap_or_default(), "by": user(&found.client).await, "since": since});
    // Someone who only comes to wait must not wipe out the record.
    let mut change = json!({});
    if found.uuids.is_empty() && (reason.is_some() || found.spec.cordon_all.is_none()) {
        change["cordonAll"] = cordon.clone();
    }
    for uuid in found.uuids.iter().filter(|uuid| reason.is_some() || !found.spec.cordons.contains_key(*uuid)) {
        change["cordons"][uuid] = cordon.clone();
    }
    found.patch_spec(change).await?;
    terminal::print(&found.describe("cordoned"))?;
    if arguments.wait { wait::until_unheld(&found, arguments.timeout).await } else { Ok(true) }
}

pub async fn uncordon(target: Target) -> Result<()> {
    let mut found = target.find().await?;
    // Faults and single cordons outlast the maintenance that `--all` is for.
    let mut change = if found.uuids.is_empty() { json!({"cordonAll": null}) } else { json!({}) };
    for uuid in &found.uuids {
        let mut parts = found.gpus.iter().filter(|gpu| gpu.gpu_uuid() == uuid);
        change["cordons"][uuid] = Value::Null;
        change["clearFaults"][uuid] = json!(parts.find_map(|gpu| gpu.fault_since.as_ref()));
    }
    found.patch_spec(change).await?;
    Ok(terminal::print(&found.describe("uncordoned"))?)
}

/// Whom the API server takes the caller for. A cordon matters more than its record, so a failure is only a note.
async fn user(client: &Client) -> Option<String> {
    let reviews = Api::<SelfSubjectReview>::all(client.clone());
    match reviews.create(&PostParams::default(), &SelfSubjectReview::default()).await {
        Ok(review) => Some(review.status?.user_info?.username?.chars().take(MAX_USER_LENGTH).collect()),
        Err(error) => {
            let error = anyhow::Error::new(error).context("the API server does not say who you are");
            terminal::note(&format!("note: the cordon will name no user: {}", terminal::step_and_cause(&error)));
            None
        }
    }
}

async fn read_gpu_node(client: &Client, node: &str) -> Result<Option<GpuNode>> {
    let found = Api::<GpuNode>::all(client.clone()).get_opt(node).await;
    let mut gpu_node = found.context("cannot read the node's GpuNode")?;
    if let Some(status) = gpu_node.as_mut().and_then(|gpu_node| gpu_node.status.as_mut()) {
        hidden_names::reveal(client, client.default_namespace(), vec![(node, &mut status.gpus)]).await;
    }
    Ok(gpu_node)
}

impl Target {
    /// Fails unless every GPU is found, so that a mistake changes none.
    async fn find(&self) -> Result<Found> {
        let client = self.connection.client().await?;
        let node = self.node.trim().trim_start_matches("node/");
        let GpuNode { spec, status, .. } = read_gpu_node(&client, node)
            .await?
            .with_context(|| format!("gpuslot serves no node named {}; `gpuslot status` lists them", quoted(node)))?;

        let GpuNodeStatus { gpus, problems, .. } = status.unwrap_or_default();
        if gpus.is_empty()
            && !self.all
            && let Some(problem) = problems.first()
        {
            bail!("no GPU of {node} is known: {problem}");
        }
        let uuids = self.gpus.iter().map(|wanted| look_up(&gpus, wanted)).collect::<Result<_, _>>()?;
        let mut found = Found { client, node: node.into(), uuids, spec, gpus: Vec::new() };
        found.gpus = found.chosen_among(gpus);
        Ok(found)
    }
}

impl Found {
    fn chosen_among(&self, mut gpus: Vec<GpuStatus>) -> Vec<GpuStatus> {
        gpus.retain(|gpu| self.uuids.is_empty() || self.uuids.contains(gpu.gpu_uuid()));
        gpus
    }

    async fn patch_spec(&mut self, change: Value) -> Result<()> {
        let patch = Patch::Merge(json!({"spec": change}));
        let changed = Api::<GpuNode>::all(self.client.clone()).patch(&self.node, &PatchParams::default(), &patch).await;
        self.spec = changed.context("cannot change the node's GpuNode")?.spec;
        Ok(())
    }

    /// Says what was done, and what it has not changed.
    fn describe(&self, done: &str) -> String {
        let Self { node, spec, .. } = self;
        let mut page = String::new();
        if self.uuids.is_empty() {
            terminal::line(&mut page, &format!("every GPU on {node} {done}"));
        }
        for uuid in &self.uuids {
            terminal::line(&mut page, &format!("{uuid} on {node} {done}"));
        }
        let mut has_holders = false;
        for gpu in &self.gpus {
            if spec.cordon_all.is_none() && !spec.cordons.contains_key(gpu.gpu_uuid()) {
                continue;
            }
            for holder in &gpu.holders {
                terminal::line(&mut page, &format!("{holder} keeps GPU {} until it ends", gpu.index));
                has_holders = true;
            }
        }
        if has_holders && spec.cordon_all.is_none() {
            terminal::line(&mut page, "until then the scheduler counts a held GPU twice, so another may stay idle");
        }
        if !self.uuids.is_empty() && spec.cordon_all.is_some() {
            let text = format!("the whole node is still cordoned; `gpuslot uncordon {node} --all` ends that");
            terminal::line(&mut page, &text);
        }
        page
    }
}
