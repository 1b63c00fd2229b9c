//! What a namespace's LimitRange has filled in. The API server does that before the webhook, and again after it.

use std::collections::BTreeSet;

use crate::admission::template::PodTemplate;

/// As in `LimitRanger plugin set: cpu, memory request for container a; cpu limit for init container b`.
const ANNOTATION: &str = "kubernetes.io/limit-ranger";
const PREFIX: &str = "LimitRanger plugin set: ";

/// The API server's record of the defaults in one pod. Of several LimitRanges, it tells only of the last.
pub struct Defaults<'a> {
    /// The name of a container, and of a resource whose request was filled in.
    requests: BTreeSet<(&'a str, &'a str)>,
}

impl<'a> Defaults<'a> {
    /// `None` if no LimitRange has touched the pod.
    pub fn of(pod: &'a PodTemplate) -> Option<Self> {
        let clauses = pod.own_annotation(ANNOTATION)?.strip_prefix(PREFIX)?.split("; ");
        let mut requests = BTreeSet::new();
        for (resources, whose) in clauses.filter_map(|clause| clause.split_once(" request for ")) {
            let container = whose.rsplit(' ').next().unwrap_or(whose);
            requests.extend(resources.split(", ").map(|resource| (container, resource)));
        }
        Some(Self { requests })
    }

    pub fn lists(&self, container: &str, resource: &str) -> bool {
        self.requests.contains(&(container, resource))
    }
}
