//! `gpuslot kueue`: Kueue's objects for a quota on each of the cluster's GPU types.

mod flavors;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use kube::Client;
use kube::api::ListParams;
use serde_json::{Value, json};

use super::connection::{self, Connection};
use super::installation::Installation;
use super::kueue_objects::{GROUP, VERSIONS};
use super::options::parse_namespace;
use super::{manifests, terminal};
use crate::admission::catalog::{Catalog, NodeOffer};
use crate::api::dra::Class;
use crate::api::nvidia_labels::is_gpu_resource;
use crate::gpu::Share;
use crate::k8s::node::Node;
use crate::text::{is_dns_name, quoted};
use flavors::Flavor;

/// The flavor of every resource but GPUs. It has no labels, and so goes with any other.
const ANY_NODE: &str = "any-node";
/// A ClusterQueue may have no more.
const MAX_GROUPS: usize = 16;
const MAX_FLAVORS: usize = 64;
const MIB: f64 = (1 << 20) as f64;

#[derive(clap::Args)]
#[command(
    after_help = "It changes nothing. Edit the quotas, then apply them:\n  gpuslot kueue -n team-a > queues.yaml\n  kubectl apply -f queues.yaml"
)]
pub struct Arguments {
    /// The name of the ClusterQueue, and of each LocalQueue
    #[arg(long, default_value = "gpus")]
    name: String,
    /// Add a LocalQueue in this namespace. It may be repeated
    #[arg(short, long, value_parser = parse_namespace)]
    namespace: Vec<String>,
    /// Count only nodes with these labels
    #[arg(short = 'l', long, conflicts_with = "nodes")]
    selector: Option<String>,
    /// Nodes, as `kubectl get nodes -o yaml` prints them. With this, no cluster is asked
    #[arg(long, value_name = "FILE")]
    nodes: Option<PathBuf>,
    #[command(flatten)]
    connection: Connection,
}

struct Cluster {
    nodes: Vec<Node>,
    installation: Installation,
    /// Of Kueue's API.
    version: &'static str,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let name = &arguments.name;
    ensure!(is_dns_name(name), "{} is no valid name; use lower-case letters, digits and -", quoted(name));
    let cluster = Cluster::load(&arguments).await?;
    let flavors = flavors::of(&cluster.nodes, &cluster.installation.settings);
    ensure!(
        !flavors.is_empty(),
        "no node offers GPUs of a known type, so there is nothing to queue for; run `gpuslot doctor`"
    );
    let groups = resource_groups(&flavors, &cluster);
    ensure!(
        groups.len() <= MAX_GROUPS && flavors.len() < MAX_FLAVORS,
        "the cluster has more kinds of GPU than one ClusterQueue can hold; choose some nodes with -l"
    );

    let object = |kind: &str, name: &str, spec: Value| json!({"apiVersion": format!("{GROUP}/{}", cluster.version), "kind": kind, "metadata": {"name": name}, "spec": spec});
    let mut objects = vec![object("ResourceFlavor", ANY_NODE, json!({}))];
    objects.extend(flavors.iter().map(|flavor| object("ResourceFlavor", &flavor.name, json!(flavor.spec))));
    let preemption = json!({"withinClusterQueue": "LowerPriority"});
    let queue = json!({"namespaceSelector": {}, "preemption": preemption, "resourceGroups": groups});
    objects.push(object("ClusterQueue", &arguments.name, queue));
    for namespace in &arguments.namespace {
        let mut local_queue = object("LocalQueue", &arguments.name, json!({"clusterQueue": arguments.name}));
        local_queue["metadata"]["namespace"] = namespace.as_str().into();
        objects.push(local_queue);
    }
    terminal::print(&objects.iter().map(terminal::yaml).collect::<Result<Vec<_>>>()?.join("---\n"))?;
    for Flavor { name, spec, .. } in &flavors {
        for taint in &spec.node_taints {
            terminal::note(&format!(
                "note: the flavor {name} is only for pods that tolerate {}, which all its nodes have",
                taint.key
            ));
        }
    }
    note_device_classes(&flavors);
    cluster.note_what_has_no_flavor();
    Ok(())
}

/// Kueue reads them from its configuration file, which is no object that we could print.
fn note_device_classes(flavors: &[Flavor]) {
    let classes = BTreeSet::from_iter(flavors.iter().filter_map(|flavor| Class::of_resource(&flavor.resource)));
    let mapping =
        |class: &Class| format!("{{name: {}, deviceClassNames: [{}]}}", class.resource(), class.device_class());
    if !classes.is_empty() {
        terminal::note(&format!(
            "note: some nodes are in DRA mode. Kueue 0.18 and later count their claims only with this in its configuration: \
             resources: {{deviceClassMappings: [{}]}}",
            Vec::from_iter(classes.iter().map(mapping)).join(", ")
        ));
    }
}

/// A pod gets one flavor from each group, so each resource name for GPUs has a group of its own.
fn resource_groups(flavors: &[Flavor], cluster: &Cluster) -> Vec<Value> {
    let mut by_resource = BTreeMap::<&str, Vec<Value>>::new();
    for Flavor { name, resource, count, .. } in flavors {
        let quota = json!({"name": name, "resources": [{"name": resource, "nominalQuota": count}]});
        by_resource.entry(resource).or_default().push(quota);
    }
    let mut others = other_resources(cluster);
    others.retain(|name, _| !by_resource.contains_key(name));
    let quotas = others.iter().map(|(name, total)| json!({"name": name, "nominalQuota": as_quantity(name, *total)}));
    let any_node = json!({"name": ANY_NODE, "resources": Vec::from_iter(quotas)});

    let first =
        (!others.is_empty()).then(|| json!({"coveredResources": Vec::from_iter(others.keys()), "flavors": [any_node]}));
    let of_gpus =
        by_resource.into_iter().map(|(name, flavors)| json!({"coveredResources": [name], "flavors": flavors}));
    first.into_iter().chain(of_gpus).collect()
}

/// What all nodes have of each. Kueue never admits work that asks for a resource which its queue does not cover.
fn other_resources(cluster: &Cluster) -> BTreeMap<&str, f64> {
    let is_gpu = |name: &str| is_gpu_resource(name) || Share::of_resource(name).is_some();
    let mut totals = BTreeMap::<&str, f64>::new();
    for node in &cluster.nodes {
        // Kubelet's limit on pods is no quota that anyone asked for.
        for name in node.status.allocatable.keys().filter(|name| *name != "pods" && !is_gpu(name)) {
            *totals.entry(name).or_default() += node.allocatable(name);
        }
    }
    totals.retain(|_, total| *total >= 1.0);
    totals
}

fn as_quantity(resource: &str, amount: f64) -> Value {
    let is_in_bytes = ["memory", "ephemeral-storage"].contains(&resource) || resource.starts_with("hugepages-");
    if is_in_bytes { format!("{}Mi", (amount / MIB) as u64).into() } else { (amount as u64).into() }
}

impl Cluster {
    async fn load(arguments: &Arguments) -> Result<Self> {
        if let Some(path) = &arguments.nodes {
            return Ok(Self {
                nodes: manifests::nodes(path)?,
                installation: Installation::default(),
                version: VERSIONS[0],
            });
        }
        let client = arguments.connection.client().await.context("no cluster; to work without one, give --nodes")?;
        let selected = ListParams { label_selector: arguments.selector.clone(), ..ListParams::default() };
        let (nodes, installation, version) =
            tokio::join!(connection::list(&client, selected), Installation::read(&client), served_version(&client));
        Ok(Self {
            nodes: nodes.context("cannot list the nodes")?,
            installation: installation?.unwrap_or_default(),
            version,
        })
    }

    fn note_what_has_no_flavor(&self) {
        let Installation { settings, policy, .. } = &self.installation;
        let catalog = Catalog::of(&self.nodes, settings);
        for name in policy.type_names() {
            if !policy.alternatives(name).iter().any(|one| catalog.has_type(&one.hardware)) {
                terminal::note(&format!(
                    "note: no node is known to have the declared type {name}, so it has no flavor of its own"
                ));
            }
        }
        let is_unlabelled =
            |node: &&Node| NodeOffer::of(node, settings).pools.iter().any(|pool| pool.selector.is_empty());
        if let Some(node) = self.nodes.iter().find(is_unlabelled) {
            terminal::note(&format!(
                "note: nodes such as {} have no label for their GPUs' type, and are left out",
                node.name()
            ));
        }
    }
}

/// The newest, also where Kueue is yet to be installed.
async fn served_version(client: &Client) -> &'static str {
    for version in VERSIONS {
        if client.list_api_group_resources(&format!("{GROUP}/{version}")).await.is_ok() {
            return version;
        }
    }
    VERSIONS[0]
}
