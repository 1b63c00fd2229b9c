//! What a container's own resources ask for, broken requests included.

use std::collections::BTreeMap;

use super::limit_range::Defaults;
use crate::admission::denial::Denial;
use crate::admission::engines::Engine;
use crate::admission::platforms::is_virtual_machine;
use crate::admission::request::CountError;
use crate::admission::resources::{ResourceKind, count_in, count_of};
use crate::admission::site::Site;
use crate::admission::template::{Amount, Container, PodTemplate, Position};
use crate::gpu::{GpuType, ResourceName};

pub type ResourcesByContainer = BTreeMap<Position, GpuResources>;

#[derive(Clone, Debug, Default)]
pub struct GpuResources {
    /// Those that are ours to translate.
    pub entries: Vec<Entry>,
    /// A GPU resource that it asks for, and that is not ours.
    pub foreign: Option<String>,
    /// One that is taken for a LimitRange's default, though the pod's record does not list it.
    pub presumed_default: Option<String>,
}

/// One GPU entry of a container's resources.
#[derive(Clone, Debug)]
pub struct Entry {
    /// As it is written.
    pub name: String,
    pub meaning: Meaning,
    /// An error matters only if the annotation leaves the count to the container.
    pub count: Result<u32, CountError>,
    /// The API server and the scheduler take it as it is.
    pub is_valid: bool,
    /// It asks for nothing, in a way that the API server takes.
    pub is_valid_zero: bool,
    /// A LimitRange filled it in, so it gives way to what the user wrote.
    pub is_default: bool,
}

#[derive(Clone, Debug)]
pub enum Meaning {
    Resource(ResourceName),
    Type(GpuType),
}

impl GpuResources {
    pub fn of(container: &Container, pod: &PodTemplate, engine: Option<Engine>, site: &Site) -> Self {
        let mut resources = Self::default();
        for amount in container.amounts() {
            let name = amount.resource;
            match ResourceKind::of(name, site) {
                ResourceKind::Served(resource) => {
                    resources.entries.push(Entry::new(amount, Meaning::Resource(resource)))
                }
                ResourceKind::Misnamed(gpu_type)
                    if !is_virtual_machine(pod) && (is_surely_ours(name, engine) || site.knows(&gpu_type)) =>
                {
                    resources.entries.push(Entry::new(amount, Meaning::Type(gpu_type)));
                }
                ResourceKind::LikelyGpu | ResourceKind::Other => {}
                _ if count_of(amount) == Ok(0) => {}
                ResourceKind::Misnamed(_) | ResourceKind::ForeignGpu => resources.foreign = Some(name.into()),
            }
        }
        resources
    }

    /// Marks the entries that a LimitRange filled in.
    pub fn note_defaults(&mut self, container: &str, defaults: &Defaults, site: &Site) {
        for entry in &mut self.entries {
            entry.is_default = defaults.lists(container, &entry.name);
        }
        // Another LimitRange may have overwritten the record. Denying would stop every typed pod of the namespace.
        if self.entries.iter().filter(|entry| entry.asks() && !entry.is_default).count() < 2 {
            return;
        }
        let is_suspect = |entry: &&mut Entry| entry.is_valid && site.settings.resource == *entry.name;
        if let Some(entry) = self.entries.iter_mut().find(is_suspect) {
            entry.is_default = true;
            self.presumed_default = Some(entry.name.clone());
        }
    }

    /// Whether some entry of ours asks for more than nothing.
    pub fn asks(&self) -> bool {
        self.entries.iter().any(Entry::asks)
    }

    /// The same, leaving out a LimitRange's defaults.
    pub fn user_asks(&self) -> bool {
        self.entries.iter().any(|entry| entry.asks() && !entry.is_default)
    }

    /// The entry that asks for something: the user's, or else a default. Two of the user's are denied.
    pub fn asking_entry(&self, container: &str) -> Result<Option<&Entry>, Denial> {
        let mut asking = self.entries.iter().filter(|entry| entry.asks() && !entry.is_default);
        match (asking.next(), asking.next()) {
            (Some(first), Some(second)) => Err(Denial::two_resources(container, &first.name, &second.name)),
            (only, _) => Ok(only.or_else(|| self.entries.iter().find(|entry| entry.asks()))),
        }
    }
}

/// Nextflow makes a resource name of any type, so there an unknown name is meant for us too.
fn is_surely_ours(name: &str, engine: Option<Engine>) -> bool {
    engine == Some(Engine::Nextflow) || name.to_ascii_lowercase().starts_with("nvidia")
}

impl Entry {
    fn new(amount: Amount, meaning: Meaning) -> Self {
        let count = count_of(amount);
        let is_limit = count == count_in(amount.limit);
        let is_valid = matches!(meaning, Meaning::Resource(_)) && matches!(count, Ok(1..)) && is_limit;
        let is_valid_zero = count == Ok(0) && is_limit && amount.resource.parse::<ResourceName>().is_ok();
        Self { name: amount.resource.into(), meaning, count, is_valid, is_valid_zero, is_default: false }
    }

    pub fn asks(&self) -> bool {
        self.count != Ok(0)
    }

    /// Whether it must be written as zero where it gives nothing. A LimitRange would fill in a name that is removed.
    pub fn must_stay(&self) -> bool {
        self.is_default || (!self.asks() && matches!(self.meaning, Meaning::Resource(_)))
    }

    /// Whether it gives exactly this already, and so can stay as it is written.
    pub fn gives(&self, resource: &ResourceName, count: u32) -> bool {
        self.is_valid && *resource == *self.name && self.count == Ok(count)
    }
}
