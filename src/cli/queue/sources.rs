//! Reads from the cluster what the queue is made of.

use anyhow::{Context, Result, bail};
use kube::Client;
use kube::api::ListParams;

use crate::cli::connection::{has_code, if_allowed, list};
use crate::cli::installation::Installation;
use crate::cli::reports::{self, Reports};
use crate::cli::terminal::step_and_cause;
use crate::cli::waiting::{self, Waiter, Waiting};
use crate::k8s::node::Node;

pub struct Sources {
    /// The one that was read. `None` for all.
    pub namespace: Option<String>,
    pub waiters: Vec<Waiter>,
    /// `None` where the user may not list them.
    pub nodes: Option<Vec<Node>>,
    /// Empty where there are none, or they cannot be read.
    pub reports: Reports,
    /// The default where there is none, or it cannot be read.
    pub installation: Installation,
    pub omitted: Vec<String>,
}

impl Sources {
    /// It needs only the right to list the pods of `namespace`.
    pub async fn read(client: &Client, namespace: &str, wants_all: bool) -> Result<Self> {
        let (waiting, nodes, reports, installation) = tokio::join!(
            read_waiting(client, namespace, wants_all),
            list(client, ListParams::default()),
            reports::read_naming_blockers(client, namespace),
            Installation::read_quietly(client),
        );
        let (namespace, Waiting { waiters, mut omitted }) = waiting?;
        let nodes = if_allowed(nodes).context("cannot list the nodes")?;
        let mut failures = Vec::new();
        let reports = or_default(reports, "what is free is not known", &mut failures);
        let mut installation = or_default(installation, "the site's settings are left out", &mut failures);
        if nodes.is_none() {
            // The same role allows all three, so one note will do.
            omitted.push("you may not list nodes, so the reasons are only the scheduler's and Kueue's; the role gpuslot-viewer allows that".into());
        } else {
            omitted.append(&mut failures);
        }
        omitted.append(&mut installation.warnings);
        Ok(Self { namespace, waiters, nodes, reports, installation, omitted })
    }
}

fn or_default<T: Default>(read: Result<Option<T>>, consequence: &str, failures: &mut Vec<String>) -> T {
    let note = |error: &anyhow::Error| failures.push(format!("{consequence}: {}", step_and_cause(error)));
    read.inspect_err(note).ok().flatten().unwrap_or_default()
}

/// With the namespace that it has kept to, if any.
async fn read_waiting(client: &Client, namespace: &str, wants_all: bool) -> Result<(Option<String>, Waiting)> {
    if wants_all && let Some(all) = if_allowed(waiting::read(client, None).await).context("cannot list the pods")? {
        return Ok((None, all));
    }
    let mut waiting = match waiting::read(client, Some(namespace)).await {
        Err(error) if has_code(&error, 403) => {
            bail!("you may not list the pods of the namespace {namespace}; name one of yours with -n")
        }
        other => other.context("cannot list the pods")?,
    };
    if wants_all {
        waiting.omitted.insert(0, format!("you may not list all pods, so every namespace but {namespace} is left out"));
    }
    Ok((Some(namespace.into()), waiting))
}
