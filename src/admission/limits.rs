//! How large an object may be, so that no review takes more memory than the webhook has.
//!
//! Past a limit it is denied. A fault would let it through unguarded, wherever the webhook fails open.

use json_patch::PatchOperation;
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::denial::Denial;
use super::placement::Placement;
use super::template::PodTemplate;
use super::workload::Workload;

const MAX_CONTAINERS: usize = 10_000;
const MAX_TEMPLATES: usize = 1000;
/// Kubernetes stores no object that is larger.
const MAX_PATCH_MIB: usize = 3;
/// An empty one takes 2 bytes of JSON, and hundreds once it is parsed.
const MAX_MAPS_AND_LISTS: usize = 100_000;
const MAX_VALUES: usize = 500_000;
const MAX_UNCOUNTED_BYTES: usize = 32 << 10;

/// What a JSON text holds.
#[derive(Default)]
struct Census {
    maps_and_lists: usize,
    commas: usize,
}

#[derive(Deserialize)]
struct Object<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata<'a> {
    #[serde(borrow)]
    managed_fields: &'a RawValue,
}

/// To be called before anything is parsed. An update's two objects count together, since both are in memory.
pub fn check_size<'a>(objects: impl IntoIterator<Item = &'a RawValue>) -> Result<(), Denial> {
    let mut maps_and_lists = 0;
    let mut commas = 0;
    for object in objects {
        let census = Census::of_parsed_part(object);
        maps_and_lists += census.maps_and_lists;
        commas += census.commas;
    }
    at_most(maps_and_lists, MAX_MAPS_AND_LISTS, "maps and lists")?;
    // Each value follows a comma, or is the first in its map or list.
    at_most(maps_and_lists + commas, MAX_VALUES, "values")
}

pub(super) fn check_workload(workload: &Workload) -> Result<(), Denial> {
    at_most(workload.templates.len(), MAX_TEMPLATES, "pod templates")?;
    let containers = |pod: &PodTemplate| pod.containers().count() + pod.spec.ephemeral_containers.len();
    at_most(workload.templates.iter().map(containers).sum(), MAX_CONTAINERS, "containers")
}

/// The size of the patches for an object's templates together, in bytes of JSON.
#[derive(Default)]
pub(super) struct Growth(usize);

impl Growth {
    pub(super) fn add(&mut self, operations: &[PatchOperation]) -> Result<(), Denial> {
        self.0 += json!(operations).to_string().len();
        at_most(self.0.div_ceil(1 << 20), MAX_PATCH_MIB, "MiB of changes to its templates")
    }
}

pub(super) fn check_affinity(placement: &Placement, pod: &PodTemplate) -> Result<(), Denial> {
    if placement.is_too_large_for(&pod.spec) {
        return Err(Denial::AffinityTooLarge { own: pod.spec.required_terms().len(), ours: placement.terms.len() });
    }
    Ok(())
}

fn at_most(count: usize, limit: usize, what: &'static str) -> Result<(), Denial> {
    if count > limit { Err(Denial::TooLarge { what, limit }) } else { Ok(()) }
}

impl Census {
    /// `managedFields` is never parsed. A small object is not worth counting.
    fn of_parsed_part(object: &RawValue) -> Self {
        if object.get().len() <= MAX_UNCOUNTED_BYTES {
            return Self::default();
        }
        let whole = Self::of(object);
        let Ok(Object { metadata }) = serde_json::from_str(object.get()) else {
            return whole;
        };
        let skipped = Self::of(metadata.managed_fields);
        Self { maps_and_lists: whole.maps_and_lists - skipped.maps_and_lists, commas: whole.commas - skipped.commas }
    }

    fn of(json: &RawValue) -> Self {
        let mut census = Self::default();
        let mut is_in_string = false;
        let mut bytes = json.get().bytes();
        while let Some(byte) = bytes.next() {
            match byte {
                b'"' => is_in_string = !is_in_string,
                b'\\' => _ = bytes.next(),
                _ if is_in_string => {}
                b'{' | b'[' => census.maps_and_lists += 1,
                b',' => census.commas += 1,
                _ => {}
            }
        }
        census
    }
}
