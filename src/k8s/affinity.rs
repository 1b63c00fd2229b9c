//! Which nodes a pod selects, judged as the scheduler does.

use std::cmp::Ordering;

use k8s_openapi::api::core::v1::NodeSelectorRequirement;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Labels;
use super::node::Node;

/// Requirements that must all hold. They are sorted and distinct, so that terms which say the same are equal.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Vec<NodeSelectorRequirement>")]
pub struct Term(Vec<NodeSelectorRequirement>);

/// A pod's node selector and required node affinity.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Selection<'a> {
    node_selector: Option<&'a Labels>,
    /// Any one must hold. With none, every node will do.
    terms: Vec<SelectorTerm>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SelectorTerm {
    on_labels: Term,
    on_fields: Term,
}

/// What a selection looks at in a node.
pub trait Selectable {
    fn node_name(&self) -> &str;
    fn has_key(&self, key: &str) -> bool;
    fn has_label(&self, key: &str, value: &str) -> bool;
    /// The value of a label, if it is a whole number.
    fn number_at(&self, key: &str) -> Option<i64>;
}

/// The part of a pod's selection that a node fails.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mismatch {
    NodeSelector,
    Affinity,
}

pub fn exists(key: &str) -> NodeSelectorRequirement {
    NodeSelectorRequirement { key: key.into(), operator: "Exists".into(), values: None }
}

pub fn absent(key: &str) -> NodeSelectorRequirement {
    NodeSelectorRequirement { key: key.into(), operator: "DoesNotExist".into(), values: None }
}

pub fn one_of(key: &str, values: impl IntoIterator<Item = impl ToString>) -> NodeSelectorRequirement {
    with_values(key, "In", values)
}

pub fn none_of(key: &str, values: impl IntoIterator<Item = impl ToString>) -> NodeSelectorRequirement {
    with_values(key, "NotIn", values)
}

pub fn above(key: &str, bound: u64) -> NodeSelectorRequirement {
    with_values(key, "Gt", [bound])
}

pub fn below(key: &str, bound: u64) -> NodeSelectorRequirement {
    with_values(key, "Lt", [bound])
}

fn with_values(key: &str, operator: &str, values: impl IntoIterator<Item = impl ToString>) -> NodeSelectorRequirement {
    let values = values.into_iter().map(|value| value.to_string()).collect();
    NodeSelectorRequirement { key: key.into(), operator: operator.into(), values: Some(values) }
}

/// An operator that we do not know holds nowhere.
fn holds_for_labels(requirement: &NodeSelectorRequirement, node: &impl Selectable) -> bool {
    let key = &requirement.key;
    let values = requirement.values.as_deref().unwrap_or_default();
    let is_listed = || values.iter().any(|value| node.has_label(key, value));
    let against_bound = || Some(node.number_at(key)?.cmp(&values.first()?.parse().ok()?));
    match requirement.operator.as_str() {
        "In" => is_listed(),
        "NotIn" => !is_listed(),
        "Exists" => node.has_key(key),
        "DoesNotExist" => !node.has_key(key),
        "Gt" => against_bound() == Some(Ordering::Greater),
        "Lt" => against_bound() == Some(Ordering::Less),
        _ => false,
    }
}

/// The only field that a term can name is the node's name.
fn holds_for_fields(requirement: &NodeSelectorRequirement, node: &impl Selectable) -> bool {
    let is_listed = requirement.values.iter().flatten().any(|name| name == node.node_name());
    requirement.operator == if is_listed { "In" } else { "NotIn" }
}

impl Selectable for Node {
    fn node_name(&self) -> &str {
        self.name()
    }

    fn has_key(&self, key: &str) -> bool {
        self.labels().contains_key(key)
    }

    fn has_label(&self, key: &str, value: &str) -> bool {
        self.labels().get(key).is_some_and(|own| own == value)
    }

    fn number_at(&self, key: &str) -> Option<i64> {
        self.labels().get(key)?.parse().ok()
    }
}

/// k8s-openapi gives its types no order.
fn sort_key(requirement: &NodeSelectorRequirement) -> (&String, &String, &Option<Vec<String>>) {
    (&requirement.key, &requirement.operator, &requirement.values)
}

impl Term {
    /// One of the lists of a raw `nodeSelectorTerms` item. It is empty where that is absent or cannot be read.
    pub fn from_list(list: &Value) -> Self {
        Self::deserialize(list).unwrap_or_default()
    }

    pub fn requirements(&self) -> &[NodeSelectorRequirement] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn selects(&self, node: &impl Selectable) -> bool {
        self.0.iter().all(|requirement| holds_for_labels(requirement, node))
    }

    /// The term that holds where both do.
    pub fn and(&self, other: &Self) -> Self {
        self.0.iter().chain(&other.0).cloned().collect()
    }

    /// The requirements of this term that `other` lacks.
    pub fn without(&self, other: &Self) -> Self {
        Self(self.0.iter().filter(|requirement| !other.has(requirement)).cloned().collect())
    }

    /// Whether it has every requirement of `other`.
    pub fn includes(&self, other: &Self) -> bool {
        other.0.iter().all(|requirement| self.has(requirement))
    }

    fn has(&self, requirement: &NodeSelectorRequirement) -> bool {
        self.0.binary_search_by(|own| sort_key(own).cmp(&sort_key(requirement))).is_ok()
    }
}

impl From<Vec<NodeSelectorRequirement>> for Term {
    fn from(mut requirements: Vec<NodeSelectorRequirement>) -> Self {
        requirements.sort_by(|a, b| sort_key(a).cmp(&sort_key(b)));
        requirements.dedup();
        Self(requirements)
    }
}

impl FromIterator<NodeSelectorRequirement> for Term {
    fn from_iter<Requirements: IntoIterator<Item = NodeSelectorRequirement>>(requirements: Requirements) -> Self {
        Vec::from_iter(requirements).into()
    }
}

impl Ord for Term {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.iter().map(sort_key).cmp(other.0.iter().map(sort_key))
    }
}

impl PartialOrd for Term {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Term {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Term {}

impl<'a> Selection<'a> {
    /// `terms` are the items of `nodeSelectorTerms`.
    pub fn new(node_selector: Option<&'a Labels>, terms: &[Value]) -> Self {
        let read = |term: &Value| SelectorTerm {
            on_labels: Term::from_list(&term["matchExpressions"]),
            on_fields: Term::from_list(&term["matchFields"]),
        };
        Self { node_selector, terms: terms.iter().map(read).collect() }
    }

    /// How many keys and values its terms have.
    pub fn size(&self) -> usize {
        let requirements = self.terms.iter().flat_map(|term| term.on_labels.0.iter().chain(&term.on_fields.0));
        self.terms.len() + requirements.map(|one| 1 + one.values.as_ref().map_or(0, Vec::len)).sum::<usize>()
    }

    /// `None` if the node is selected.
    pub fn obstacle(&self, node: &impl Selectable) -> Option<Mismatch> {
        for (key, value) in self.node_selector.into_iter().flatten() {
            if !node.has_label(key, value) {
                return Some(Mismatch::NodeSelector);
            }
        }
        if !self.terms.is_empty() && !self.terms.iter().any(|term| term.selects(node)) {
            return Some(Mismatch::Affinity);
        }
        None
    }
}

impl SelectorTerm {
    /// An empty term selects no node.
    fn selects(&self, node: &impl Selectable) -> bool {
        if self.on_labels.is_empty() && self.on_fields.is_empty() {
            return false;
        }
        self.on_labels.selects(node) && self.on_fields.0.iter().all(|one| holds_for_fields(one, node))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_term_selects_as_the_scheduler_does() {
        let node = Node::deserialize(json!({"metadata": {"name": "n", "labels": {"size": "8"}}})).unwrap();
        let on_label = |key, operator, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
        for (term, selects) in [
            (on_label("size", "In", &["4", "8"]), true),
            (on_label("size", "NotIn", &["8"]), false),
            (on_label("absent", "NotIn", &["8"]), true),
            (on_label("absent", "Exists", &[]), false),
            (on_label("absent", "DoesNotExist", &[]), true),
            (on_label("size", "Gt", &["7"]), true),
            (on_label("size", "Gt", &["8"]), false),
            (on_label("size", "Lt", &["10"]), true),
            (on_label("absent", "Lt", &["10"]), false),
            (on_label("size", "Near", &["8"]), false),
            (json!({"matchFields": [one_of("metadata.name", ["n"])]}), true),
            (json!({"matchFields": [one_of("metadata.name", ["other"])]}), false),
            (json!({}), false),
        ] {
            let obstacle = Selection::new(None, std::slice::from_ref(&term)).obstacle(&node);
            assert_eq!(obstacle.is_none(), selects, "{term}");
        }
    }
}
