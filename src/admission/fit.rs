//! Whether a node could ever run a pod, as far as GPUs, node selection and taints go. The webhook, `gpuslot explain`
//! and `gpuslot doctor` all ask here.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Toleration;

use super::catalog::{Catalog, HostOffer};
use super::claim::{Claim, Wanted};
use super::claim_fit::{self, Lack};
use super::misfit::{GpuCounts, Misfit};
use super::placement::Placement;
use super::platforms::is_virtual_machine;
use super::resources::{ResourceKind, count_of};
use super::site::Site;
use super::template::{PodSpec, PodTemplate, Position, Resources};
use crate::k8s::affinity::{Selectable, Selection, Term};
use crate::k8s::demand::{Demand, Role};
use crate::k8s::{Labels, taints};
use crate::text::some_of;

/// Of labels and taints, for one pod template. A pod that would need more is not held against the nodes.
const MAX_COMPARISONS: usize = 2_000_000;

/// What a pod needs of its node.
pub struct Needs<'a> {
    pub counts: GpuCounts,
    /// The most that any one container asks for.
    largest_ask: u32,
    /// The resources by which it asks for other plugins' GPUs.
    pub foreign: BTreeSet<&'a str>,
    /// The requests of its claim, which say more than `counts` do.
    pub claimed: Vec<Wanted>,
    /// What admission is about to add to its affinity.
    type_terms: &'a [Term],
    affinity: Selection<'a>,
    node_selector: Labels,
    node_name: &'a str,
    tolerations: Vec<Toleration>,
}

/// What keeps a pod off one node. A node with a later one has none of the earlier.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum Obstacle {
    #[display("no {_0}")]
    NoResource(String),
    #[display("no GPU that its claim asks for")]
    NotClaimable,
    #[display("fewer than {count} of {resource}")]
    TooFew { resource: String, count: u32 },
    #[display("another GPU type")]
    OtherType,
    #[display("another GPU type, or outside the pod's affinity")]
    OutsideAffinity,
    #[display("not selected by the pod")]
    NotSelected,
    #[display("not the node that the pod names")]
    NotNamed,
    #[display("the taint {_0} is not tolerated")]
    Taint(String),
    /// Its plugin has not come yet, or has gone.
    #[display("no {_0} at present")]
    Away(String),
}

/// One container's GPUs.
pub struct Holding<'a> {
    pub role: Role,
    pub resource: &'a str,
    pub count: u32,
}

impl<'a> Needs<'a> {
    /// Of a pod that has been through admission.
    pub fn of(pod: &'a PodTemplate, site: &Site) -> Self {
        let needs = Self::with_resources(pod, |position| pod.container(position).resources.as_ref(), site);
        Self { foreign: foreign_gpus(pod, site), ..needs.with_claim(pod.claim()) }
    }

    /// Of a pod whose containers are to have these resources.
    pub fn with_resources(
        pod: &'a PodTemplate,
        resources_at: impl Fn(Position) -> Option<&'a Resources>,
        site: &Site,
    ) -> Self {
        let mut holdings = Vec::new();
        for position in pod.positions() {
            for amount in resources_at(position).into_iter().flat_map(Resources::amounts) {
                let count = count_of(amount).unwrap_or(0);
                if count > 0 && ResourceKind::of(amount.resource, site).is_nvidia_gpu() {
                    holdings.push(Holding { role: pod.role(position), resource: amount.resource, count });
                }
            }
        }
        Self::new(&pod.spec, &holdings)
    }

    /// `holdings` are in the pod's order.
    pub fn new(spec: &'a PodSpec, holdings: &[Holding]) -> Self {
        let mut demands = BTreeMap::<&str, Demand>::new();
        for holding in holdings {
            demands.entry(holding.resource).or_default().add(holding.role, holding.count.into());
        }
        Self {
            counts: demands.into_iter().map(|(resource, demand)| (resource.into(), demand.peak() as u32)).collect(),
            largest_ask: holdings.iter().map(|holding| holding.count).max().unwrap_or(0),
            foreign: BTreeSet::new(),
            claimed: Vec::new(),
            type_terms: &[],
            // Most pods ask for no GPU, and their affinity is not worth reading.
            affinity: Selection::new(None, if holdings.is_empty() { &[] } else { spec.required_terms() }),
            node_selector: spec.node_selector.clone(),
            node_name: &spec.node_name,
            tolerations: spec.tolerations.clone(),
        }
    }

    /// A claim holds all its requests at once, whichever containers run.
    pub fn with_claim(mut self, claim: Option<Claim>) -> Self {
        self.claimed = claim.map(|claim| claim.requests).unwrap_or_default();
        for request in &self.claimed {
            self.counts.remove(request.class.resource().as_str());
        }
        for request in &self.claimed {
            let count = self.counts.entry(request.class.resource().to_string()).or_default();
            *count = count.saturating_add(request.count);
        }
        self
    }

    /// What it will need once the placement is added. Its own selector's keys win.
    pub fn placed(mut self, placement: &'a Placement) -> Self {
        self.type_terms = &placement.terms;
        for (key, value) in &placement.node_selector {
            self.node_selector.entry(key.clone()).or_insert_with(|| value.clone());
        }
        self.tolerations.extend(placement.tolerations.iter().cloned());
        self
    }

    /// The first thing that keeps the pod off this node, however idle it is.
    pub fn obstacle(&self, node: &HostOffer) -> Option<Obstacle> {
        let HostOffer { host, offer } = node;
        for (resource, &count) in &self.counts {
            let Some(pool) = offer.pool(resource) else {
                return Some(Obstacle::NoResource(resource.clone()));
            };
            if pool.count < count {
                return Some(Obstacle::TooFew { resource: resource.clone(), count });
            }
        }
        match claim_fit::lack(&self.claimed, node) {
            Some(Lack::NoSuchCard) => return Some(Obstacle::NotClaimable),
            Some(Lack::TooFew { class, count }) => {
                return Some(Obstacle::TooFew { resource: class.resource().to_string(), count });
            }
            None => {}
        }
        if !self.type_terms.is_empty() && !self.type_terms.iter().any(|term| term.selects(host.as_ref())) {
            return Some(Obstacle::OtherType);
        }
        if self.affinity.obstacle(host.as_ref()).is_some() {
            return Some(Obstacle::OutsideAffinity);
        }
        if !self.node_selector.iter().all(|(key, value)| host.has_label(key, value)) {
            return Some(Obstacle::NotSelected);
        }
        if !self.node_name.is_empty() && self.node_name != host.node_name() {
            return Some(Obstacle::NotNamed);
        }
        // A pod with a claim goes through the scheduler, even if it names its node.
        let is_scheduled = self.node_name.is_empty() || !self.claimed.is_empty();
        if is_scheduled && let Some(taint) = taints::untolerated(&host.taints, &self.tolerations) {
            return Some(Obstacle::Taint(taint.key.clone()));
        }
        let away = self.counts.keys().find(|resource| !offer.resources.contains(*resource))?;
        Some(Obstacle::Away(away.clone()))
    }

    /// Whether only a taint, or a plugin that is away, could keep it off this node. Both may change while it waits.
    pub fn could_use(&self, node: &HostOffer) -> bool {
        matches!(self.obstacle(node), None | Some(Obstacle::Taint(_) | Obstacle::Away(_)))
    }

    /// Whether its selection is small enough to be held against each node.
    pub fn can_be_judged(&self, catalog: &Catalog) -> bool {
        let size = self.affinity.size() + self.node_selector.len() + self.tolerations.len();
        size * catalog.hosts().len() <= MAX_COMPARISONS
    }

    /// `None` if some node could run it, or that cannot be told.
    pub fn misfit(&self, catalog: &Catalog) -> Option<Misfit> {
        let has_pool = |resource: &str| catalog.pools().any(|pool| pool.resource == *resource);
        if let Some(resource) = self.resources().find(|name| !catalog.has_resource(name) && !has_pool(name)) {
            let offered = catalog.pools().map(|pool| pool.resource.to_string()).collect();
            return Some(Misfit::NotOffered { resource: resource.into(), offered });
        }
        if self.counts.is_empty() || self.counts.keys().any(|resource| catalog.has_outside_pools(resource)) {
            return None;
        }
        self.shortage(catalog).or_else(|| self.exclusion(catalog))
    }

    /// Ours, then other plugins'.
    pub fn resources(&self) -> impl Iterator<Item = &str> {
        self.counts.keys().map(String::as_str).chain(self.foreign.iter().copied())
    }

    fn shortage(&self, catalog: &Catalog) -> Option<Misfit> {
        for (resource, &count) in &self.counts {
            let most = catalog.pools().filter(|pool| pool.resource == **resource).map(|pool| pool.count).max()?;
            let resource = resource.clone();
            if count > most && count > self.largest_ask {
                return Some(Misfit::TooFewTogether { resource, count, most });
            } else if count > most {
                return Some(Misfit::TooFew { resource, count, most });
            }
        }
        None
    }

    /// Tells of the nodes that come nearest to fitting.
    fn exclusion(&self, catalog: &Catalog) -> Option<Misfit> {
        if !self.can_be_judged(catalog) {
            return None;
        }
        let mut nodes_by_obstacle = BTreeMap::<Obstacle, Vec<&str>>::new();
        for node in catalog.hosts() {
            nodes_by_obstacle.entry(self.obstacle(node)?).or_default().push(node.host.node_name());
        }
        let (nearest, mut names) = nodes_by_obstacle.pop_last()?;
        names.sort_unstable();
        let (nodes, counts) = (some_of(&names), self.counts.clone());
        Some(match nearest {
            Obstacle::NoResource(_) | Obstacle::TooFew { .. } => Misfit::NotTogether(counts),
            Obstacle::NotClaimable => Misfit::NotClaimable,
            Obstacle::OtherType => Misfit::Unlabelled(counts),
            Obstacle::OutsideAffinity => Misfit::Excluded { field: "node affinity", counts, nodes },
            Obstacle::NotSelected => Misfit::Excluded { field: "nodeSelector", counts, nodes },
            Obstacle::NotNamed => Misfit::Excluded { field: "nodeName", counts, nodes },
            Obstacle::Taint(taint) => Misfit::Tainted { taint, nodes },
            Obstacle::Away(resource) => Misfit::Away { resource, nodes },
        })
    }
}

/// The GPU resources of a pod that admission leaves as they are, less those that it is told to ignore.
pub fn foreign_gpus<'a>(pod: &'a PodTemplate, site: &Site) -> BTreeSet<&'a str> {
    let is_foreign = |name: &str| match ResourceKind::of(name, site) {
        ResourceKind::ForeignGpu | ResourceKind::LikelyGpu => !site.policy.ignores(name),
        ResourceKind::Misnamed(gpu_type) => !site.knows(&gpu_type),
        ResourceKind::Served(_) | ResourceKind::Other => false,
    };
    let amounts = pod.containers().flat_map(|container| container.amounts()).filter(|_| !is_virtual_machine(pod));
    let asked = amounts.filter(|amount| is_foreign(amount.resource) && count_of(*amount) != Ok(0));
    asked.map(|amount| amount.resource).collect()
}
