//! Holds the policy's rules against the cluster. The webhook loads a rule that names what does not exist.

use std::collections::BTreeSet;

use super::cluster::Cluster;
use super::findings::{Findings, Level};
use super::{metadata, nearest};
use crate::admission::Site;
use crate::admission::policy::{Rule, WhenNoNodeFits};
use crate::gpu::GpuType;
use crate::k8s::Labels;

const RUNTIME_CLASSES: &str = "/apis/node.k8s.io/v1/runtimeclasses";
const NAMESPACES: &str = "/api/v1/namespaces";

/// What a rule may name. A list is `None` if it was not read.
struct Facts<'a> {
    site: Site<'a>,
    namespaces: Option<Vec<String>>,
    runtime_classes: Option<Vec<String>>,
    gpu_nodes: Vec<&'a Labels>,
}

/// A field of a rule that names what the cluster lacks.
struct Gap {
    field: &'static str,
    text: String,
    remedy: &'static str,
    /// How it stops the pods of its rule. `None` if they may run all the same, or nodes for them may come.
    harm: Option<&'static str>,
}

pub async fn examine(cluster: &Cluster, findings: &mut Findings) {
    let site = cluster.site();
    let rules = site.policy.rules();
    let has_gpus = |name: &str| site.catalog.host(name).is_some();
    let gpu_nodes = cluster.nodes.iter().filter(|node| has_gpus(node.name())).map(|node| node.labels()).collect();
    let mut facts = Facts { site, namespaces: None, runtime_classes: None, gpu_nodes };
    if rules.iter().any(|rule| rule.namespace.is_some()) {
        let names = metadata::names(&cluster.client, NAMESPACES).await;
        facts.namespaces = findings.listed(names, "namespaces", "the policy's match.namespace is not checked");
    }
    if rules.iter().any(|rule| rule.runtime_class.is_some()) {
        let names = metadata::names(&cluster.client, RUNTIME_CLASSES).await;
        facts.runtime_classes =
            findings.listed(names, "RuntimeClasses", "the policy's runtimeClassName is not checked");
    }
    for (position, rule) in rules.iter().enumerate() {
        facts.judge(position, rule, findings);
    }
}

impl Facts<'_> {
    fn judge(&self, position: usize, rule: &Rule, findings: &mut Findings) {
        let unmatched = self.namespace_gap(rule);
        let has_pods = unmatched.is_none();
        let mut gaps = Vec::from_iter(unmatched);
        gaps.extend(self.runtime_class_gap(rule));
        gaps.extend(self.selector_gap(&rule.node_selector));
        // Admission passes over a default that cannot be met, with a warning.
        gaps.extend(self.type_gaps("defaultType", rule.default_type.as_deref(), None));
        gaps.extend(self.type_gaps(
            "allowedTypes",
            rule.allowed_types.as_deref(),
            Some("none of its GPU pods can run"),
        ));
        for Gap { field, text, remedy, harm } in gaps {
            let text = format!("the policy's rules[{position}].{field}: {text}");
            match harm.filter(|_| has_pods) {
                Some(harm) => findings.say(Level::Problem, &format!("{text}. So {harm}")),
                None => findings.note(&text),
            }
            .remedy(remedy);
        }
    }

    fn namespace_gap(&self, rule: &Rule) -> Option<Gap> {
        let (pattern, namespaces) = (rule.namespace.as_ref()?, self.namespaces.as_ref()?);
        let mut matched = namespaces.iter().filter(|name| pattern.matches(name)).peekable();
        let text = if matched.peek().is_none() {
            format!("{pattern} matches no namespace{}", nearest::hint(&pattern.to_string(), namespaces))
        } else if matched.all(|name| self.site.settings.exempts(name)) {
            format!("{pattern} matches only namespaces that are exempt from the webhook")
        } else {
            return None;
        };
        let remedy = "The rule does nothing yet. Its pattern is a regex, and must match a whole name";
        Some(Gap { field: "match.namespace", text, remedy, harm: None })
    }

    fn runtime_class_gap(&self, rule: &Rule) -> Option<Gap> {
        let (name, classes) = (rule.runtime_class.as_ref()?, self.runtime_classes.as_ref()?);
        (!classes.contains(name)).then(|| Gap {
            field: "runtimeClassName",
            text: format!("there is no RuntimeClass {name}{}", nearest::hint(name, classes)),
            remedy: "Mend the chart's policy value, or create the RuntimeClass",
            harm: Some("the API server refuses its GPU pods"),
        })
    }

    fn selector_gap(&self, selector: &Labels) -> Option<Gap> {
        let has = |node: &Labels, (key, value): (&String, &String)| node.get(key) == Some(value);
        let is_selected = |node: &&Labels| selector.iter().all(|label| has(node, label));
        if selector.is_empty() || self.gpu_nodes.iter().any(is_selected) || self.site.policy.declares_nodes(selector) {
            return None;
        }
        let written = |(key, value): (&String, &String)| format!("{key}={value}");
        let text = match selector.iter().find(|label| !self.gpu_nodes.iter().any(|node| has(node, *label))) {
            Some(label) => {
                let known: BTreeSet<_> = self.gpu_nodes.iter().copied().flatten().collect();
                let hint = nearest::hint(&written(label), known.into_iter().map(written));
                format!("no GPU node has the label {}{hint}", written(label))
            }
            None => format!("no GPU node has all of {}", Vec::from_iter(selector.iter().map(written)).join(", ")),
        };
        let harm = self.site.has_all_its_nodes().then_some("none of its GPU pods can run");
        Some(Gap { field: "nodeSelector", text, remedy: "Mend the chart's policy value, or label the nodes", harm })
    }

    /// A list of types does harm only if none of them can be had.
    fn type_gaps(&self, field: &'static str, types: Option<&[GpuType]>, harm: Option<&'static str>) -> Vec<Gap> {
        let Site { policy, catalog, .. } = self.site;
        let types = types.unwrap_or_default();
        let unknown: Vec<_> = types.iter().filter(|one| !self.site.knows(one)).collect();
        let may_come = catalog.offers().is_empty() || policy.when_no_node_fits == WhenNoNodeFits::Wait;
        let harm = harm.filter(|_| unknown.len() == types.len() && !may_come);
        let gap = |one: &GpuType| {
            let known = catalog.type_names().into_iter().chain(policy.type_names().map(ToString::to_string));
            let hint = nearest::hint(&one.to_string(), known);
            let text = format!("no node has the type {one}, and the policy does not declare it{hint}");
            let remedy = "Mend the chart's policy value, or declare the type in policy.types if its nodes are to come";
            Gap { field, text, remedy, harm }
        };
        unknown.into_iter().map(gap).collect()
    }
}
