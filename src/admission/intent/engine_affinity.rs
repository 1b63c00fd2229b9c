//! Flyte and Toil ask for a GPU type through a node label, which only clusters that were set up for them have.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::NodeSelectorRequirement;
use serde_json::{Value, json};

use crate::admission::engines::Engine;
use crate::admission::placement::MAX_TERMS;
use crate::admission::platforms::{Platform, TOIL};
use crate::admission::request::parse_types;
use crate::admission::template::PodTemplate;
use crate::gpu::GpuType;
use crate::k8s::affinity::Term;

const FLYTES_TYPE_LABEL: &str = "k8s.amazonaws.com/accelerator";
const FLYTES_SLICE_LABEL: &str = "k8s.amazonaws.com/gpu-partition-size";
const TOILS_TYPE_LABEL: &str = "accelerator";

/// A pod's required node affinity, taken apart.
#[derive(Clone)]
pub struct EngineAffinity {
    pub label: &'static str,
    pub types: Vec<GpuType>,
    /// The requirements that name the type.
    pub type_term: Term,
    /// The terms without those. There are none if any node will do.
    pub other_terms: Vec<Term>,
}

impl EngineAffinity {
    /// `None` unless every term names the same type, as the engines write it.
    pub fn of(pod: &PodTemplate) -> Option<Self> {
        let label = type_label(pod)?;
        let written = pod.spec.required_terms();
        if written.len() > MAX_TERMS {
            return None;
        }
        let terms: Vec<Term> = written.iter().map(read_whole).collect::<Option<_>>()?;
        let models = values_of(terms.first()?, label)?;
        let slice = values_of(terms.first()?, FLYTES_SLICE_LABEL);
        let type_term: Term = [models].into_iter().chain(slice).cloned().collect();
        if !terms.iter().all(|term| term.includes(&type_term)) {
            return None;
        }
        let mut other_terms: Vec<_> = terms.iter().map(|term| term.without(&type_term)).collect();
        if other_terms.iter().any(Term::is_empty) {
            other_terms.clear();
        }
        Some(Self { label, types: types_named(models, slice)?, type_term, other_terms })
    }
}

fn type_label(pod: &PodTemplate) -> Option<&'static str> {
    if Engine::of(pod) == Some(Engine::Flyte) {
        return Some(FLYTES_TYPE_LABEL);
    }
    (Platform::of(pod) == Some(&TOIL)).then_some(TOILS_TYPE_LABEL)
}

/// The affinity is written anew, so `None` if the term has anything that would be lost.
fn read_whole(written: &Value) -> Option<Term> {
    let term = Term::from_list(&written["matchExpressions"]);
    let kept: HashSet<Value> = term.requirements().iter().map(|requirement| json!(requirement)).collect();
    let expressions = written["matchExpressions"].as_array()?;
    let is_whole = written.as_object()?.len() == 1 && expressions.iter().all(|one| kept.contains(one));
    is_whole.then_some(term)
}

fn values_of<'a>(term: &'a Term, key: &str) -> Option<&'a NodeSelectorRequirement> {
    term.requirements().iter().find(|requirement| requirement.key == key && requirement.operator == "In")
}

fn types_named(models: &NodeSelectorRequirement, slice: Option<&NodeSelectorRequirement>) -> Option<Vec<GpuType>> {
    let suffix = match slice.and_then(|slice| slice.values.as_deref()) {
        Some([profile]) => format!("-{profile}"),
        Some(_) => return None,
        None => String::new(),
    };
    let names: Vec<_> = models.values.iter().flatten().map(|model| format!("{model}{suffix}")).collect();
    parse_types(&names.join("|")).ok()
}
