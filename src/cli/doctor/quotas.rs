//! Finds namespaces whose limit on GPUs has a way round it. A quota counts one resource name, and the webhook may
//! choose another. That may be meant, so it is a note and no problem.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::ResourceQuota;
use kube::ResourceExt;
use kube::api::ListParams;

use super::{Cluster, Findings};
use crate::admission::Site;
use crate::cli::connection::list;
use crate::text::some_of;

pub const ADVICE: &str = "Each resource name needs a line of its own in a ResourceQuota, and in Kueue's quotas";

/// It says nothing where the user may not list the quotas.
pub async fn examine(cluster: &Cluster, site: &Site<'_>, findings: &mut Findings) {
    let Site { settings, catalog, .. } = site;
    let offered: BTreeSet<&str> = catalog.pools().map(|pool| pool.resource.as_str()).collect();
    let quotas: Vec<ResourceQuota> = list(&cluster.client, ListParams::default()).await.unwrap_or_default();
    let limited_by_namespace = limited_resources(&quotas);

    let mut namespaces_by_gap = BTreeMap::<Vec<&str>, Vec<&str>>::new();
    for (namespace, limited) in &limited_by_namespace {
        let unlimited: Vec<&str> = offered.difference(limited).copied().collect();
        if limited.contains(settings.resource.as_str()) && !unlimited.is_empty() {
            namespaces_by_gap.entry(unlimited).or_default().push(namespace);
        }
    }
    for (unlimited, namespaces) in &namespaces_by_gap {
        let gap = format!("a ResourceQuota limits {}, and none limits {}", settings.resource, some_of(unlimited));
        findings.say("note", &format!("{}: {gap}", some_of(namespaces)));
        findings.say("", ADVICE);
    }
}

/// By namespace.
fn limited_resources(quotas: &[ResourceQuota]) -> BTreeMap<String, BTreeSet<&str>> {
    let mut limited = BTreeMap::<String, BTreeSet<&str>>::new();
    for quota in quotas {
        let lines = quota.spec.iter().flat_map(|spec| &spec.hard).flat_map(BTreeMap::keys);
        let resources = lines.filter_map(|line| line.strip_prefix("requests."));
        limited.entry(quota.namespace().unwrap_or_default()).or_default().extend(resources);
    }
    limited
}
