//! What every check starts from. A user with rights in one namespace may see none of it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use kube::api::ListParams;
use kube::{Api, Client};

use super::findings::Findings;
use crate::admission::Site;
use crate::admission::catalog::Catalog;
use crate::api::gpu_node::{GpuNode, GpuNodeStatus};
use crate::cli::connection::{self, has_code, if_allowed};
use crate::cli::installation::Installation;
use crate::cli::reports::{self, Reports};
use crate::k8s::node::Node;

const ASK_FOR_ROLE: &str = "ask to be bound to the role gpuslot-viewer";

pub struct Cluster {
    pub client: Client,
    pub namespace: String,
    /// The default where there is none to be seen.
    pub installation: Installation,
    pub is_installed: bool,
    pub nodes: Vec<Node>,
    /// By node name.
    pub reports: BTreeMap<String, GpuNodeStatus>,
    pub hidden: Hidden,
    catalog: Catalog,
}

/// The parts that the user may not read. Each is left empty, and nothing follows from its emptiness.
pub struct Hidden {
    pub installation: bool,
    pub nodes: bool,
    pub reports: bool,
}

impl Cluster {
    pub async fn read(client: Client, namespace: String) -> Result<Self> {
        let nodes = connection::list(&client, ListParams::default());
        let (installation, nodes, reports) =
            tokio::join!(installation(&client), nodes, reports::read_naming_blockers(&client, &namespace));
        let nodes = if_allowed(nodes).context("cannot list the nodes")?;
        let reports = unless_hidden(reports, &client).await?;
        let installation = installation?;
        let hidden =
            Hidden { installation: installation.is_none(), nodes: nodes.is_none(), reports: reports.is_none() };
        let (installation, nodes) = (installation.flatten(), nodes.unwrap_or_default());
        let is_installed = installation.is_some();
        let installation = installation.unwrap_or_default();
        let catalog = Catalog::of(&nodes, &installation.settings);
        let reports = reports.unwrap_or_default();
        Ok(Self { client, namespace, installation, is_installed, nodes, reports, hidden, catalog })
    }

    pub fn site(&self) -> Site<'_> {
        Site { settings: &self.installation.settings, policy: &self.installation.policy, catalog: &self.catalog }
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.name() == name)
    }

    /// Fails if a part is hidden.
    pub fn seen_in_full(&self) -> Result<&Self> {
        if let Some(parts) = self.hidden.parts() {
            bail!("you may not read {parts}; {ASK_FOR_ROLE}, or name a pod or a workload of your own");
        }
        Ok(self)
    }

    pub fn say_what_is_hidden(&self, findings: &mut Findings) {
        let Some(parts) = self.hidden.parts() else {
            return;
        };
        let Hidden { installation, nodes, reports } = self.hidden;
        let left_out = chosen([
            (nodes, "which nodes fit"),
            (nodes || reports, "which GPUs are free"),
            (reports, "the GPUs' health"),
            (installation, "the site's policy"),
        ]);
        findings
            .skipped(&format!("you may not read {parts}, so this leaves out {}", in_a_row(&left_out, "and")))
            .remedy(&format!("To see more, {ASK_FOR_ROLE}"));
    }
}

impl Hidden {
    fn parts(&self) -> Option<String> {
        let parts = chosen([
            (self.nodes, "nodes"),
            (self.reports, "GpuNodes"),
            (self.installation, "gpuslot's webhook configuration"),
        ]);
        (!parts.is_empty()).then(|| in_a_row(&parts, "or"))
    }
}

fn chosen<const N: usize>(choices: [(bool, &str); N]) -> Vec<&str> {
    choices.into_iter().filter_map(|(is_chosen, words)| is_chosen.then_some(words)).collect()
}

/// As in `a, b and c`.
fn in_a_row(items: &[&str], conjunction: &str) -> String {
    match items {
        [first @ .., last] if !first.is_empty() => format!("{} {conjunction} {last}", first.join(", ")),
        _ => items.concat(),
    }
}

/// `None` where it is hidden, and `Some(None)` where gpuslot is not installed.
async fn installation(client: &Client) -> Result<Option<Option<Installation>>> {
    match Installation::read(client).await {
        Err(error) if error.downcast_ref().is_some_and(|cause| has_code(cause, 403)) => Ok(None),
        other => other.map(Some),
    }
}

/// `None` where they are hidden.
async fn unless_hidden(
    outcome: Result<Option<Reports>>,
    client: &Client,
) -> Result<Option<BTreeMap<String, GpuNodeStatus>>> {
    let reports = match outcome {
        Ok(reports) => reports.unwrap_or_default(),
        // That error is in words, so the API server is asked for its code.
        Err(_) if is_forbidden(Api::all(client.clone())).await => return Ok(None),
        Err(error) => return Err(error),
    };
    Ok(Some(reports.into_iter().filter_map(|(node, report)| Some((node, report?))).collect()))
}

async fn is_forbidden(api: Api<GpuNode>) -> bool {
    api.list_metadata(&ListParams::default().limit(1)).await.is_err_and(|error| has_code(&error, 403))
}
