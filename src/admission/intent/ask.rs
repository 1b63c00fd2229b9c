//! One container's request, merged from its annotation and its own resources.

use std::collections::BTreeSet;

use super::annotated::Annotated;
use super::engine_affinity::EngineAffinity;
use super::gpu_resources::{Entry, GpuResources, Meaning};
use crate::admission::denial::{Denial, ShareConflict};
use crate::admission::request::{Memory, Request};
use crate::admission::site::Site;
use crate::admission::source::Source;
use crate::admission::template::{PodTemplate, Position};
use crate::api::dra::{Class, is_claimed};
use crate::gpu::{GpuType, ResourceName, Share};
use crate::k8s::demand::Role;

/// A container that asks for at least one GPU.
#[derive(Clone, Debug)]
pub struct Ask {
    pub position: Position,
    pub container: String,
    pub role: Role,
    /// Its count is always set.
    pub request: Request,
    pub count_source: Source,
    pub type_source: Source,
    /// Who asked for a share. Where that is a rule and no share fits, the request has none.
    pub share_source: Option<Source>,
    /// The key of the annotation that asked, if one did.
    pub annotation: Option<String>,
    /// The resource that its own entry names, unless that names a type.
    pub own_resource: Option<ResourceName>,
    /// Its own entry is not valid as it stands, or does not say all that it asks for.
    pub needs_repair: bool,
}

impl Ask {
    /// Denies two GPU resources, a count that is needed and cannot be read, and a share that cannot be one.
    pub(super) fn new(
        pod: &PodTemplate,
        position: Position,
        resources: &GpuResources,
        annotated: Option<Annotated>,
    ) -> Result<Self, Denial> {
        let container = &pod.container(position).name;
        let entry = resources.asking_entry(container)?;
        let mut ask = Self {
            position,
            container: container.clone(),
            role: pod.role(position),
            request: Request::default(),
            count_source: Source::Default,
            type_source: Source::Default,
            share_source: None,
            annotation: None,
            own_resource: None,
            needs_repair: false,
        };
        if let Some(annotated) = annotated {
            if let Some(foreign) = &resources.foreign {
                let (first, second) = (annotated.key, foreign.clone());
                return Err(Denial::TwoResources { container: ask.container, first, second });
            }
            ask.take_annotation(annotated);
        }
        if let Some(entry) = entry {
            ask.fill_from(entry)?;
        }
        ask.request.count = Some(ask.count());
        if ask.request.uuid.is_some() && ask.count() > 1 {
            return Err(Denial::SeveralByUuid { count: ask.count(), container: ask.container });
        }
        if let (Some(share), Some(foreign)) = (ask.own_share(), &resources.foreign) {
            return Err(Denial::two_resources(container, &share.resource(), foreign));
        }
        match ask.share_conflict() {
            Some(conflict) => Err(Denial::NotOneShare { container: ask.container, conflict }),
            None => Ok(ask),
        }
    }

    fn share_conflict(&self) -> Option<ShareConflict> {
        let keeps_own_share = self.own_share().is_some() && self.keeps_own_resource();
        if self.request.share.is_none() && !keeps_own_share {
            None
        } else if self.request.wants_shared() {
            Some(ShareConflict::TimeSliced)
        } else if self.request.names_a_slice() {
            Some(ShareConflict::OfSlice)
        } else {
            (self.count() > 1).then(|| ShareConflict::Several(self.count()))
        }
    }

    /// The share that its own entry names.
    pub fn own_share(&self) -> Option<Share> {
        Share::of_resource(self.own_resource.as_ref()?)
    }

    pub fn count(&self) -> u32 {
        self.request.count.unwrap_or(1)
    }

    /// A valid limit with no annotation, which would run without the webhook.
    pub fn is_plain(&self) -> bool {
        self.annotation.is_none() && !self.needs_repair
    }

    /// The container's own choice of a special resource, where the request leaves that open.
    pub fn chosen_resource(&self, default: &ResourceName) -> Option<&ResourceName> {
        self.own_resource.as_ref().filter(|own| *own != default && !is_claimed(own) && self.keeps_own_resource())
    }

    /// A share's name says how much memory it has, so an annotation that says so too wins over it.
    fn keeps_own_resource(&self) -> bool {
        let resizes_share =
            self.request.share.is_some() || (self.own_share().is_some() && self.request.memory.is_some());
        self.request.types.is_empty() && self.request.shared.is_none() && self.request.uuid.is_none() && !resizes_share
    }

    /// As it is put to the nodes that have a device plugin.
    pub(super) fn restate_for_limits(&mut self, Site { settings, .. }: &Site) {
        if self.own_resource.as_ref().is_some_and(|own| is_claimed(own)) {
            self.own_resource = Some(settings.resource.clone());
        }
    }

    /// As it is put to the nodes in DRA mode. They have no special resources, so the request must say what one means.
    pub(super) fn restate_for_claims(&mut self, site: &Site) {
        if let Some(name) = self.chosen_resource(&site.settings.resource).cloned() {
            let source = Source::Container(name.to_string());
            if let Some(share) = Share::of_resource(&name) {
                self.request.share = Some(Memory::AsSold(share.gb));
                self.share_source = Some(source);
            } else if let Some(types) = types_under(&name, site) {
                self.request.types = types;
                self.type_source = source;
            } else {
                return;
            }
            self.needs_repair = true;
        }
        self.own_resource = self.own_resource.take().map(|_| Class::Gpu.resource());
    }

    /// A type of its own wins.
    pub(super) fn with_type_of(&self, affinity: &EngineAffinity) -> Self {
        let mut ask = self.clone();
        if ask.request.types.is_empty() {
            ask.request.types.clone_from(&affinity.types);
            ask.type_source = Source::Affinity(affinity.label);
            ask.needs_repair = true;
        }
        ask
    }

    fn take_annotation(&mut self, Annotated { key, request }: Annotated) {
        if request.count.is_some() {
            self.count_source = Source::Annotation(key.clone());
        }
        if !request.types.is_empty() {
            self.type_source = Source::Annotation(key.clone());
        }
        if request.share.is_some() {
            self.share_source = Some(Source::Annotation(key.clone()));
        }
        self.request = request;
        self.annotation = Some(key);
    }

    /// Sets the fields that the annotation left open.
    fn fill_from(&mut self, entry: &Entry) -> Result<(), Denial> {
        if self.request.count.is_none() {
            let count = entry.count.clone().map_err(|cause| Denial::UnusableCount {
                container: self.container.clone(),
                resource: entry.name.clone(),
                cause,
            })?;
            self.request.count = Some(count);
            self.count_source = Source::Container(entry.name.clone());
        }
        match &entry.meaning {
            Meaning::Resource(resource) => self.own_resource = Some(resource.clone()),
            Meaning::Type(gpu_type) if self.request.types.is_empty() && !gpu_type.is_any() => {
                self.request.types = vec![gpu_type.clone()];
                self.type_source = Source::Container(entry.name.clone());
            }
            Meaning::Type(_) => {}
        }
        self.needs_repair = !entry.is_valid;
        Ok(())
    }
}

/// Those that a device plugin offers under this name. `None` if the name tells of no type.
fn types_under(resource: &ResourceName, Site { settings, policy, .. }: &Site) -> Option<Vec<GpuType>> {
    if let Some(profile) = resource.strip_prefix("nvidia.com/mig-") {
        return Some(vec![profile.parse().ok()?]);
    }
    let named = settings.gpu_resources.iter().filter(|named| named.name == *resource).flat_map(|named| &named.types);
    let is_under_it =
        |name: &&GpuType| policy.alternatives(name).iter().all(|one| one.resource.as_ref() == Some(resource));
    let types = BTreeSet::from_iter(named.chain(policy.type_names().filter(is_under_it)).cloned());
    (!types.is_empty()).then(|| types.into_iter().collect())
}
