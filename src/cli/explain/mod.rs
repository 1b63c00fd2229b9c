//! `gpuslot explain`: the webhook's own code, run on a file.

mod object;
mod page;
mod values;

use std::path::PathBuf;

use anyhow::{Context as _, Error, Result, anyhow};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};

use super::connection::{self, Connection};
use super::installation::Installation;
use super::{manifests, terminal};
use crate::admission::catalog::{Catalog, NodeOffer};
use crate::admission::preview::{PreviewError, preview};
use crate::admission::{Context, Site, published};
use crate::api::settings::GuardMode;
use crate::k8s::node::Node;
use crate::text::{some_of, with_advice};
use object::Identity;
use page::{Format, Page};

#[derive(clap::Args)]
#[command(after_help = "Exits with 0 if everything is admitted, 1 if something is denied, and 2 on bad input.")]
pub struct Arguments {
    /// A manifest in YAML or JSON, or - for standard input
    #[arg(short, long, value_name = "FILE", required = true)]
    filename: Vec<PathBuf>,
    /// Nodes, as `kubectl get nodes -o yaml` prints them. With this, no cluster is asked
    #[arg(long, value_name = "FILE")]
    nodes: Option<PathBuf>,
    /// A policy, or the chart's values with one, in place of the cluster's
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// The namespace of objects that name none
    #[arg(short, long)]
    namespace: Option<String>,
    /// Print the objects as the webhook leaves them
    #[arg(short, long, ignore_case = true)]
    output: Option<Format>,
    #[command(flatten)]
    connection: Connection,
}

/// What the objects are judged against: a real cluster, or files that stand for one.
struct Cluster {
    client: Option<Client>,
    nodes: Vec<Node>,
    installation: Installation,
}

/// Returns whether everything is admitted. An error is bad input, or a cluster that cannot be read.
pub async fn run(arguments: Arguments) -> Result<bool> {
    let mut objects = Vec::new();
    for path in &arguments.filename {
        objects.extend(manifests::objects(path)?);
    }
    let cluster = Cluster::load(&arguments).await?;
    cluster.warn_of_ignored_pools();
    let Installation { settings, policy, .. } = &cluster.installation;
    let site = Site { settings, policy, catalog: &Catalog::of(&cluster.nodes, settings) };
    let default_namespace = arguments.namespace.as_deref().unwrap_or(cluster.default_namespace());

    let mut page = Page::new(arguments.output, site);
    let mut has_workload = false;
    let mut skipped = Vec::new();
    let mut all_admitted = true;
    for object in objects {
        let Identity { kind, namespace, title, misplaced_requests } = Identity::of(&object, default_namespace)?;
        let Some(kind) = kind else {
            page.skipped(&title, object);
            skipped.push(title);
            continue;
        };
        has_workload = true;
        if settings.exempts(&namespace) {
            page.exempt(&title, object);
            continue;
        }
        let guard = cluster.guard_mode(&namespace).await.unwrap_or(settings.guard);
        match preview(kind, &object, &Context { namespace: &namespace, user: "", guard }, &site) {
            Ok(preview) => page.admitted(&title, preview, &misplaced_requests)?,
            Err(PreviewError::Denied(denial)) => {
                all_admitted = false;
                page.denied(&title, &denial);
            }
            Err(cause) => return Err(anyhow!(with_advice(cause)).context(format!("cannot read {title}"))),
        }
    }
    if !has_workload {
        return Err(no_workload(&skipped));
    }
    terminal::print(&page.render()?)?;
    Ok(all_admitted)
}

/// `skipped` are the titles of the objects that the input has.
fn no_workload(skipped: &[String]) -> Error {
    let titles: Vec<_> = skipped.iter().map(String::as_str).collect();
    let others = if titles.is_empty() { String::new() } else { format!(", only {}", some_of(&titles)) };
    anyhow!("there is no Pod, Job or other known workload in the input{others}")
}

impl Cluster {
    async fn load(arguments: &Arguments) -> Result<Self> {
        let mut cluster = match &arguments.nodes {
            Some(path) => Self { client: None, nodes: manifests::nodes(path)?, installation: Installation::default() },
            None => Self::read(&arguments.connection).await?,
        };
        if let Some(path) = &arguments.policy {
            cluster.installation.policy = values::read(path, &mut cluster.installation.settings)?;
        }
        Ok(cluster)
    }

    async fn read(connection: &Connection) -> Result<Self> {
        let client = connection.client().await.context("no cluster; to work without one, give --nodes")?;
        let nodes = connection::list(&client, ListParams::default())
            .await
            .context("cannot list the nodes; to work without a cluster, give --nodes")?;
        let installation = Installation::read(&client).await?.unwrap_or_default();
        Ok(Self { client: Some(client), nodes, installation })
    }

    fn warn_of_ignored_pools(&self) {
        for node in &self.nodes {
            if let Some(fault) = NodeOffer::of(node, &self.installation.settings).fault {
                terminal::note(&format!("warning: {}: {fault}. {}", node.name(), published::REMEDY));
            }
        }
    }

    fn default_namespace(&self) -> &str {
        self.client.as_ref().map_or("default", Client::default_namespace)
    }

    /// `None` if the namespace sets no mode, or cannot be read.
    async fn guard_mode(&self, namespace: &str) -> Option<GuardMode> {
        let namespace = Api::<Namespace>::all(self.client.clone()?).get(namespace).await.ok()?;
        GuardMode::of_namespace(namespace.labels())
    }
}
