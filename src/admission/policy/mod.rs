//! The site's policy: declared types, and rules for pods that ask for a GPU.
//!
//! People write it, so it is read strictly: an unknown field is an error that names its place.

mod error;
mod pattern;
mod rules;
mod scheduling;
#[cfg(test)]
mod tests;
mod types;

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::gpu::GpuType;
use crate::k8s::Labels;
use crate::text;
use error::MAX_POLICY_SIZE;
pub use error::PolicyError;
use pattern::Compiler;
use rules::WrittenRule;
pub use rules::{FromRule, MatchedRules, Rule};
pub use types::Alternative;
use types::{DeclaredTypes, WrittenType};

#[derive(Debug, Default)]
pub struct Policy {
    pub when_no_node_fits: WhenNoNodeFits,
    packing: Option<bool>,
    types: DeclaredTypes,
    rules: Vec<Rule>,
    ignore_resources: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WhenNoNodeFits {
    /// Deny where no other node can come, and else warn.
    #[default]
    Auto,
    Deny,
    Wait,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct WrittenPolicy {
    when_no_node_fits: WhenNoNodeFits,
    packing: Option<bool>,
    /// A name with no value declares the type and says no more.
    types: BTreeMap<String, Option<WrittenType>>,
    rules: Vec<WrittenRule>,
    ignore_resources: Vec<String>,
}

impl Policy {
    /// Reads a policy, alone or as the `policy` of a chart's values.
    pub fn parse(source: &str) -> Result<Self, PolicyError> {
        if source.len() > MAX_POLICY_SIZE {
            return Err(PolicyError::TooLarge);
        }
        let mut document = text::yaml(source).map_err(PolicyError::Malformed)?;
        if let Some(policy) = document.get_mut("policy") {
            document = policy.take();
        }
        let written: WrittenPolicy = text::typed(document).map_err(PolicyError::Malformed)?;

        let types = DeclaredTypes::new(written.types)?;
        let mut compiler = Compiler::default();
        let mut rules = Vec::new();
        for (position, rule) in written.rules.into_iter().enumerate() {
            rules.push(Rule::new(rule, &mut compiler).map_err(|fault| PolicyError::Rule { position, fault })?);
        }
        Ok(Self {
            when_no_node_fits: written.when_no_node_fits,
            packing: written.packing,
            types,
            rules,
            ignore_resources: written.ignore_resources,
        })
    }

    /// Whether tasks prefer fuller nodes and smaller cards.
    pub fn packs(&self) -> bool {
        self.packing.unwrap_or(true)
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// The ways to satisfy a type. One that is not declared stands for itself.
    pub fn alternatives(&self, wanted: &GpuType) -> Vec<Alternative> {
        self.types.alternatives(wanted)
    }

    pub fn declares(&self, gpu_type: &GpuType) -> bool {
        self.types.contains(gpu_type)
    }

    /// The names of the declared types.
    pub fn type_names(&self) -> impl Iterator<Item = &GpuType> {
        self.types.names()
    }

    /// Whether it tells of nodes that may come: a pool, or an alias of which `is_up` holds for no member.
    pub fn expects_nodes(&self, is_up: impl Fn(&GpuType) -> bool) -> bool {
        self.types.all_alternatives().any(|one| one.is_pool)
            || self.types.each().any(|members| !members.iter().any(|one| is_up(&one.hardware)))
    }

    /// Whether some declared type is offered under this name.
    pub fn declares_resource(&self, resource: &str) -> bool {
        self.types.all_alternatives().any(|one| one.resource.as_ref().is_some_and(|declared| declared == resource))
    }

    /// Whether this selector picks the nodes of some declared type.
    pub fn declares_nodes(&self, selector: &Labels) -> bool {
        let is_picked = |declared: &Labels| declared.iter().all(|(key, value)| selector.get(key) == Some(value));
        self.types.all_alternatives().any(|one| !one.node_selector.is_empty() && is_picked(&one.node_selector))
    }

    pub fn ignores(&self, resource: &str) -> bool {
        self.ignore_resources.iter().any(|ignored| ignored == resource)
    }

    /// The types that a pod could have with any labels on its owner, which a child does not show. `None` for all.
    pub fn widest_allowed_types<'l>(
        &self,
        namespace: &str,
        label: impl Fn(&str) -> Option<&'l str>,
    ) -> Option<FromRule<Vec<GpuType>>> {
        let FromRule { value, rule } = self.matched_rules(namespace, label).allowed_types?;
        let mut types = value.to_vec();
        let later = self.rules[rule + 1..].iter().filter(|later| later.matches_namespace(namespace));
        for list in later.filter_map(|later| later.allowed_types.as_ref()) {
            if list.is_empty() {
                return None;
            }
            types.extend(list.iter().cloned());
        }
        types.sort();
        types.dedup();
        Some(FromRule { value: types, rule })
    }

    /// What the rules say of a pod in this namespace. `label` gives the value of one of its labels.
    pub fn matched_rules<'l>(&self, namespace: &str, label: impl Fn(&str) -> Option<&'l str>) -> MatchedRules<'_> {
        let mut matched = MatchedRules::default();
        for (position, rule) in self.rules.iter().enumerate() {
            if rule.matches(namespace, &label) {
                matched.add(rule, position);
            }
        }
        matched
    }
}
