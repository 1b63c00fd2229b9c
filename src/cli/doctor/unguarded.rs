//! Finds notebooks and their like that run on GPU nodes unguarded. That may be meant, so it is a note and no problem.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ListParams;

use super::cluster::Cluster;
use super::findings::Findings;
use super::pod::template_of;
use crate::admission::Site;
use crate::admission::plan::{Exposure, Remedy};
use crate::admission::platforms::{PLATFORMS, Platform};
use crate::cli::connection::list;

/// Where the user may not list the pods, the search for untranslated ones has said so.
pub async fn examine(cluster: &Cluster, findings: &mut Findings) {
    let site = &cluster.site();
    for platform in PLATFORMS {
        let running = ListParams::default().labels(&platform.label_selector()).fields("status.phase=Running");
        let pods: Vec<Pod> = list(&cluster.client, running).await.unwrap_or_default();
        let unguarded = pods.iter().filter(|pod| sees_gpus(pod, platform, site));
        let namespaces: BTreeSet<_> = unguarded.filter_map(ResourceExt::namespace).collect();
        if !namespaces.is_empty() {
            let what = "run unguarded on GPU nodes, where a CUDA image can see every GPU";
            findings
                .note(&format!("pods of {} {what}", platform.name))
                .remedy(&Remedy::LabelNamespaceFor(platform).to_string())
                .about(&Vec::from_iter(namespaces));
        }
    }
}

fn sees_gpus(pod: &Pod, platform: &'static Platform, site: &Site) -> bool {
    template_of(pod).is_ok_and(|pod| {
        site.catalog.host(&pod.spec.node_name).is_some()
            && Exposure::of(&pod, site) == Exposure::Unguarded(Remedy::LabelNamespaceFor(platform))
    })
}
