//! The table of kinds as the chart needs it, for the rules and conditions of the webhook's configuration.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::kinds::{Action, Family, KINDS, Kind, TEMPLATE};

#[derive(Serialize)]
pub struct ChartKinds {
    /// Those that a CRD defines, whose templates are translated.
    custom: Kinds,
    /// Those that are left as written.
    checked: Kinds,
}

#[derive(Default, Serialize)]
struct Kinds {
    /// By API group.
    resources: BTreeMap<&'static str, Vec<&'static str>>,
    /// The paths at which a request may be, beside the object itself.
    places: BTreeSet<String>,
}

impl ChartKinds {
    pub fn new() -> Self {
        Self { custom: Kinds::of(Kind::is_custom), checked: Kinds::of(|kind| !kind.is_patched()) }
    }
}

impl Kinds {
    fn of(is_included: impl Fn(&Kind) -> bool) -> Self {
        let mut kinds = Self::default();
        for kind in KINDS.iter().filter(|kind| is_included(kind)) {
            if let Some(resource) = kind.resource {
                kinds.resources.entry(kind.group).or_default().push(resource);
                kinds.places.extend(kind.templates.iter().flat_map(|path| places_at(path, kind)));
            }
        }
        kinds
    }
}

/// A template of Jobs, and the template of pods in it, may both have a request. So may a TrainJob's patches.
fn places_at(path: &str, kind: &Kind) -> Vec<String> {
    let other = match kind.action {
        _ if kind.family == Family::Trainer => Some("/spec/runtimePatches/*/trainingRuntimeSpec".into()),
        Action::Check { makes } if !makes.is_pod() => Some(format!("{path}{TEMPLATE}")),
        _ => path.strip_suffix(TEMPLATE).filter(|outer| !outer.is_empty()).map(Into::into),
    };
    [path.into()].into_iter().chain(other).collect()
}
