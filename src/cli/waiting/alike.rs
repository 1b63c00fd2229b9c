//! A workflow's thousands of pods ask alike, so the nodes are searched once for all of them.

use std::collections::HashMap;

use crate::admission::fit::Needs;
use crate::admission::template::PodTemplate;

/// An answer for each distinct need.
pub struct Alike<Answer>(HashMap<String, Answer>);

impl<Answer> Default for Alike<Answer> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<Answer> Alike<Answer> {
    /// `needs` are the pod's, and `search` may depend on nothing else.
    pub fn answer(&mut self, pod: &PodTemplate, needs: &Needs, search: impl FnOnce() -> Answer) -> &Answer {
        let amounts = pod.containers().flat_map(|container| container.amounts());
        let gpus = amounts.filter(|amount| needs.resources().any(|name| name == amount.resource));
        let asks = Vec::from_iter(gpus.map(|amount| (amount.resource, amount.request.or(amount.limit))));
        let spec = &pod.spec;
        let key = (
            &needs.counts,
            &needs.claimed,
            asks,
            spec.required_terms(),
            &spec.node_selector,
            &spec.node_name,
            &spec.tolerations,
        );
        self.0.entry(format!("{key:?}")).or_insert_with(search)
    }
}
