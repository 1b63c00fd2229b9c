//! The policy's rules. All that match a pod apply, and a later one wins.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Toleration;
use serde::{Deserialize, Deserializer};

use super::error::RuleFault;
use super::pattern::{Compiler, Pattern};
use super::scheduling::{WrittenToleration, checked_node_selector, checked_tolerations};
use crate::admission::request::{Memory, parse_share, parse_types, tidy};
use crate::gpu::GpuType;
use crate::k8s::Labels;
use crate::text::is_dns_name;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct WrittenRule {
    r#match: WrittenMatch,
    default_type: Option<String>,
    default_share: Option<String>,
    allowed_types: Option<Vec<String>>,
    max_count: Option<u32>,
    node_selector: Labels,
    tolerations: Vec<WrittenToleration>,
    runtime_class_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct WrittenMatch {
    #[serde(deserialize_with = "never_null")]
    namespace: Option<String>,
    labels: Labels,
}

/// A template's unset variable leaves a key with no value. Taken as absent, that would match every namespace.
fn never_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    String::deserialize(deserializer).map(Some)
}

#[derive(Debug)]
pub struct Rule {
    pub namespace: Option<Pattern>,
    /// A pattern for the value, by the label's key.
    pub labels: BTreeMap<String, Pattern>,
    /// In this and the next, an empty list is any type.
    pub default_type: Option<Vec<GpuType>>,
    pub allowed_types: Option<Vec<GpuType>>,
    /// `Some(None)` takes back that of an earlier rule.
    pub default_share: Option<Option<Memory>>,
    pub max_count: Option<u32>,
    pub node_selector: Labels,
    pub tolerations: Vec<Toleration>,
    pub runtime_class: Option<String>,
}

/// What the matching rules say together.
#[derive(Clone, Debug, Default)]
pub struct MatchedRules<'a> {
    pub default_type: Option<FromRule<&'a [GpuType]>>,
    pub default_share: Option<FromRule<Memory>>,
    /// Its list is never empty.
    pub allowed_types: Option<FromRule<&'a [GpuType]>>,
    pub max_count: Option<FromRule<u32>>,
    pub runtime_class: Option<FromRule<&'a str>>,
    pub node_selector: BTreeMap<&'a str, FromRule<&'a str>>,
    pub tolerations: Vec<FromRule<&'a Toleration>>,
}

/// A value, and the position of the rule that gave it.
#[derive(Clone, Copy, Debug)]
pub struct FromRule<T> {
    pub value: T,
    pub rule: usize,
}

impl<T> FromRule<Vec<T>> {
    pub fn as_slice(&self) -> FromRule<&[T]> {
        FromRule { value: &self.value, rule: self.rule }
    }
}

impl Rule {
    pub fn new(written: WrittenRule, compiler: &mut Compiler) -> Result<Self, RuleFault> {
        let mut rule = Self {
            namespace: None,
            labels: BTreeMap::new(),
            default_type: None,
            allowed_types: None,
            default_share: written.default_share.as_deref().map(default_share).transpose()?,
            max_count: written.max_count,
            node_selector: checked_node_selector(written.node_selector)?,
            tolerations: checked_tolerations(written.tolerations)?,
            runtime_class: written.runtime_class_name,
        };
        if let Some(name) = &rule.runtime_class
            && !is_dns_name(name)
        {
            return Err(RuleFault::RuntimeClass(name.clone()));
        }
        if let Some(pattern) = &written.r#match.namespace {
            rule.namespace = Some(compiled("match.namespace", pattern, compiler)?);
        }
        for (key, pattern) in written.r#match.labels {
            let pattern = compiled(&format!("match.labels.{key}"), &pattern, compiler)?;
            rule.labels.insert(key, pattern);
        }
        if let Some(types) = &written.default_type {
            rule.default_type = Some(parse_types(types).map_err(RuleFault::DefaultType)?);
        }
        match written.allowed_types.as_deref() {
            Some([]) => return Err(RuleFault::NoAllowedTypes),
            Some(names) => rule.allowed_types = Some(parse_types(&names.join("|")).map_err(RuleFault::AllowedTypes)?),
            None => {}
        }
        Ok(rule)
    }

    pub fn matches_namespace(&self, namespace: &str) -> bool {
        self.namespace.as_ref().is_none_or(|pattern| pattern.matches(namespace))
    }

    pub fn matches<'l>(&self, namespace: &str, label: impl Fn(&str) -> Option<&'l str>) -> bool {
        self.matches_namespace(namespace)
            && self.labels.iter().all(|(key, pattern)| label(key).is_some_and(|value| pattern.matches(value)))
    }
}

impl<'a> MatchedRules<'a> {
    /// For a pod whose GPUs have been decided elsewhere.
    pub fn drop_defaults(&mut self) {
        self.default_type = None;
        self.default_share = None;
    }

    /// Lays a later rule over those so far.
    pub(super) fn add(&mut self, later: &'a Rule, rule: usize) {
        if let Some(value) = later.default_type.as_deref() {
            self.default_type = Some(FromRule { value, rule });
        }
        if let Some(share) = later.default_share {
            self.default_share = share.map(|value| FromRule { value, rule });
        }
        if let Some(value) = later.allowed_types.as_deref() {
            self.allowed_types = (!value.is_empty()).then_some(FromRule { value, rule });
        }
        if let Some(value) = later.max_count {
            self.max_count = Some(FromRule { value, rule });
        }
        if let Some(value) = later.runtime_class.as_deref() {
            self.runtime_class = Some(FromRule { value, rule });
        }
        for (key, value) in &later.node_selector {
            self.node_selector.insert(key, FromRule { value, rule });
        }
        for value in &later.tolerations {
            self.tolerations.push(FromRule { value, rule });
        }
    }
}

fn default_share(text: &str) -> Result<Option<Memory>, RuleFault> {
    match tidy(text).as_str() {
        "none" => Ok(None),
        size => parse_share(size).map(Some).map_err(|_| RuleFault::DefaultShare(text.into())),
    }
}

fn compiled(place: &str, pattern: &str, compiler: &mut Compiler) -> Result<Pattern, RuleFault> {
    compiler.compile(pattern).map_err(|fault| RuleFault::Pattern {
        place: place.into(),
        pattern: pattern.into(),
        fault,
    })
}
