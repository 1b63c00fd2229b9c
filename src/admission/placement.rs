//! Where a pod may run: what admission adds to its affinity, selector and tolerations.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Toleration;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::template::PodSpec;
use crate::k8s::Labels;
use crate::k8s::affinity::Term;

pub const MAX_TERMS: usize = 64;
/// In bytes of JSON. Kubernetes stores no object that is much larger.
pub const MAX_AFFINITY_GROWTH: usize = 1 << 20;

/// Its JSON is stored on Jobs, as a part of their `Record`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Placement {
    /// One of these must hold, beside the pod's own affinity. With none, any node will do.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub terms: Vec<Term>,
    #[serde(skip_serializing_if = "Labels::is_empty")]
    pub node_selector: Labels,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runtime_class: Option<String>,
}

impl Placement {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Requires one of `terms` as well. That can multiply the terms, so the caller checks `MAX_TERMS`.
    pub fn require(&mut self, terms: &[Term]) {
        if terms.is_empty() {
            return;
        }
        if self.terms.is_empty() {
            self.terms = terms.to_vec();
            return;
        }
        let mut crossed = BTreeSet::new();
        for earlier in &self.terms {
            if terms.iter().any(|term| earlier.includes(term)) {
                crossed.insert(earlier.clone());
            } else {
                crossed.extend(terms.iter().map(|term| earlier.and(term)));
            }
        }
        self.terms = crossed.into_iter().collect();
    }

    pub fn tolerate(&mut self, toleration: &Toleration) {
        if !self.tolerations.contains(toleration) {
            self.tolerations.push(toleration.clone());
        }
    }

    /// The part of this that the pod has not got yet. What its author wrote stays, and wins.
    pub fn lacking_in(&self, spec: &PodSpec) -> Self {
        let mut lacking = Self::default();
        for (key, value) in &self.node_selector {
            if !spec.node_selector.contains_key(key) {
                lacking.node_selector.insert(key.clone(), value.clone());
            }
        }
        let mut present: BTreeSet<_> = spec.tolerations.iter().map(fields_of).collect();
        for toleration in &self.tolerations {
            if present.insert(fields_of(toleration)) {
                lacking.tolerations.push(toleration.clone());
            }
        }
        if spec.runtime_class_name.is_none() {
            lacking.runtime_class.clone_from(&self.runtime_class);
        }
        let own_terms = spec.required_terms();
        if own_terms.is_empty() || own_terms.iter().any(|own| !self.narrowings(own).is_empty()) {
            lacking.terms.clone_from(&self.terms);
        }
        lacking
    }

    /// Whether the pod's required node affinity is these terms and nothing more.
    pub fn is_whole_affinity_of(&self, spec: &PodSpec) -> bool {
        let ours = Vec::from_iter(self.terms.iter().map(|term| json!({"matchExpressions": term})));
        !ours.is_empty() && spec.required_terms() == ours
    }

    /// Whether the pod's required node affinity has none of these terms.
    pub fn is_absent_from(&self, spec: &PodSpec) -> bool {
        self.terms.is_empty() || !self.lacking_in(spec).terms.is_empty()
    }

    /// Whether it would add more than `MAX_AFFINITY_GROWTH`. Each of the pod's own terms is repeated for each of ours.
    pub fn is_too_large_for(&self, spec: &PodSpec) -> bool {
        if self.terms.is_empty() {
            return false;
        }
        let mut growth = 0;
        for own_term in spec.required_terms() {
            let narrowings = self.narrowings(own_term);
            let copies = narrowings.len().saturating_sub(1);
            growth += copies * own_term.to_string().len();
            growth += narrowings.iter().map(|narrowing| json!(narrowing).to_string().len()).sum::<usize>();
            if growth > MAX_AFFINITY_GROWTH {
                return true;
            }
        }
        false
    }

    /// What one of the pod's own terms lacks of each of ours. It is to become that many terms, each with one of
    /// these added. The list is empty if it is to stay as it is.
    pub fn narrowings(&self, own_term: &Value) -> Vec<Term> {
        let present = Term::from_list(&own_term["matchExpressions"]);
        // An empty term matches no node, so adding to it would widen it.
        let matches_nothing = present.is_empty() && Term::from_list(&own_term["matchFields"]).is_empty();
        if matches_nothing || self.terms.iter().any(|ours| present.includes(ours)) {
            return Vec::new();
        }
        self.terms.iter().map(|ours| ours.without(&present)).collect()
    }
}

/// k8s-openapi gives its types no order.
fn fields_of(toleration: &Toleration) -> impl Ord + '_ {
    let Toleration { key, operator, value, effect, toleration_seconds } = toleration;
    (key, operator, value, effect, toleration_seconds)
}
