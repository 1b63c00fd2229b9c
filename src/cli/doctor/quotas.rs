//! Finds ResourceQuotas that do not mean for GPUs what they seem to.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{ResourceQuota, ResourceQuotaSpec};
use kube::ResourceExt;
use kube::api::ListParams;

use super::cluster::Cluster;
use super::findings::Findings;
use crate::admission::Site;
use crate::api::dra::{Class, is_claimed};
use crate::cli::connection::list;
use crate::k8s::quantity;
use crate::text::some_of;

pub const ADVICE: &str = "Each resource name needs a line of its own in a ResourceQuota, and in Kueue's quotas";
pub const AFFINITY_SCOPE: &str = "CrossNamespacePodAffinity";
pub const STOP_PACKING: &str = "Set `policy.packing: false` in the chart's values, or raise the quota";

struct Quota {
    namespace: String,
    name: String,
    spec: ResourceQuotaSpec,
}

pub async fn examine(cluster: &Cluster, findings: &mut Findings) {
    let quotas = list::<ResourceQuota>(&cluster.client, ListParams::default()).await;
    let quotas = findings.listed(quotas, "the ResourceQuotas of all namespaces", "they are not checked");
    let quotas: Vec<_> = quotas.into_iter().flatten().map(Quota::of).collect();
    let site = cluster.site();
    report_escapes(&quotas, &resource_names(&site), &site.settings.resource, findings);
    if site.policy.packs() {
        report_limits_on_affinity(&quotas, &site, findings);
    }
}

/// Those that the webhook may give a pod: the names of the nodes' GPUs, and of the declared types'.
pub fn resource_names(Site { settings, policy, catalog }: &Site) -> BTreeSet<String> {
    let mut names: BTreeSet<_> = catalog.pools().map(|pool| pool.resource.to_string()).collect();
    for declared in policy.type_names().flat_map(|name| policy.alternatives(name)) {
        let hardware = &declared.hardware;
        let mut settings_names = settings.gpu_resources.iter();
        let named = settings_names.find(|named| named.types.iter().any(|one| one == hardware || one.covers(hardware)));
        let name = declared.resource.as_ref().or(named.map(|named| &named.name)).unwrap_or(&settings.resource);
        names.insert(name.to_string());
    }
    names
}

/// A quota counts one resource name, and the webhook may choose another. That may be meant, so it is a note.
fn report_escapes(quotas: &[Quota], ours: &BTreeSet<String>, default: &str, findings: &mut Findings) {
    let mut by_namespace = BTreeMap::<&str, Vec<&Quota>>::new();
    for quota in quotas {
        by_namespace.entry(&quota.namespace).or_default().push(quota);
    }
    // Where every node is in DRA mode, a line for the default name limits nothing at all.
    let has_claims = ours.iter().any(|resource| is_claimed(resource));
    let is_for_gpus = |quota: &&Quota| {
        ours.iter().any(|resource| quota.mentions(resource)) || (has_claims && quota.mentions(default))
    };
    let mut names_by_gap = BTreeMap::<Vec<&str>, Vec<String>>::new();
    for quota in quotas.iter().filter(is_for_gpus) {
        let beside = &by_namespace[quota.namespace.as_str()];
        let is_limited = |resource: &&str| beside.iter().any(|other| other.covers(quota) && other.limits(resource));
        let unlimited: Vec<&str> = ours.iter().map(String::as_str).filter(|resource| !is_limited(resource)).collect();
        if !unlimited.is_empty() {
            names_by_gap.entry(unlimited).or_default().push(quota.full_name());
        }
    }
    for (unlimited, names) in &names_by_gap {
        let lines: Vec<_> = unlimited.iter().map(|resource| key_for(resource)).collect();
        findings
            .note(&format!("pods that get {} escape the ResourceQuota's limit on GPUs", some_of(unlimited)))
            .remedy(&format!("Each resource name needs a line of its own: add {}", lines.join(", ")))
            .about(names);
    }
}

/// The line of a ResourceQuota that limits it.
fn key_for(resource: &str) -> String {
    Class::of_resource(resource).map_or_else(|| format!("requests.{resource}"), Class::quota_key)
}

/// Packing is a preferred pod affinity across all namespaces, which is just what such a quota counts.
fn report_limits_on_affinity(quotas: &[Quota], site: &Site, findings: &mut Findings) {
    let applies = |quota: &&Quota| quota.scopes().any(|scope| scope == AFFINITY_SCOPE);
    let in_reach = quotas.iter().filter(applies).filter(|quota| !site.settings.exempts(&quota.namespace));
    let (closed, limited): (Vec<_>, Vec<_>) =
        in_reach.partition(|quota| quota.allows_no_pod() && quota.scopes().all(|scope| scope == AFFINITY_SCOPE));
    let text = |verb| {
        format!(
            "the ResourceQuota has the scope {AFFINITY_SCOPE}, so it {verb} the GPU pods of Jobs and workflow engines, \
             to which packing gives such an affinity"
        )
    };
    let names = |quotas: Vec<&Quota>| Vec::from_iter(quotas.into_iter().map(Quota::full_name));
    if !closed.is_empty() {
        findings.problem(&text("refuses"), STOP_PACKING).about(&names(closed));
    }
    if !limited.is_empty() {
        findings.note(&text("counts and may refuse")).remedy(STOP_PACKING).about(&names(limited));
    }
}

impl Quota {
    fn of(quota: ResourceQuota) -> Self {
        let (namespace, name) = (quota.namespace().unwrap_or_default(), quota.name_any());
        Self { namespace, name, spec: quota.spec.unwrap_or_default() }
    }

    fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    fn line(&self, key: &str) -> Option<&str> {
        Some(&self.spec.hard.as_ref()?.get(key)?.0)
    }

    fn limits(&self, resource: &str) -> bool {
        self.line(&key_for(resource)).is_some()
    }

    /// The API server takes two more spellings, and counts nothing by them.
    fn mentions(&self, resource: &str) -> bool {
        self.limits(resource)
            || ["limits.", ""].iter().any(|prefix| self.line(&format!("{prefix}{resource}")).is_some())
    }

    fn allows_no_pod(&self) -> bool {
        ["pods", "count/pods"].iter().any(|key| self.line(key).and_then(quantity) == Some(0.0))
    }

    fn scopes(&self) -> impl Iterator<Item = &str> {
        let selected = self.spec.scope_selector.iter().flat_map(|selector| selector.match_expressions.iter().flatten());
        self.spec.scopes.iter().flatten().chain(selected.map(|one| &one.scope_name)).map(String::as_str)
    }

    /// Whether it counts every pod that the other does.
    fn covers(&self, other: &Self) -> bool {
        self.scopes().next().is_none()
            || (self.spec.scopes == other.spec.scopes && self.spec.scope_selector == other.spec.scope_selector)
    }
}
