//! Which GPU an index or the start of a UUID names.

use std::collections::BTreeSet;

use crate::api::gpu_node::GpuStatus;
use crate::text::quoted;

/// A longer number is the start of a UUID.
const MAX_INDEX_DIGITS: usize = 3;

#[derive(Debug, thiserror::Error)]
pub enum LookupError {
    #[error("no whole GPU there has the index or UUID {}; the node has {}", quoted(wanted), known.join(", "))]
    NoMatch { wanted: String, known: Vec<String> },
    #[error("{} could be any of {}; give more of the UUID", quoted(wanted), matches.join(", "))]
    Ambiguous { wanted: String, matches: Vec<String> },
}

/// The UUID of the one whole GPU that `wanted` names.
pub fn look_up(gpus: &[GpuStatus], wanted: &str) -> Result<String, LookupError> {
    let wanted = wanted.trim().to_lowercase();
    let mut matches = BTreeSet::new();
    let mut known = BTreeSet::new();
    for gpu in gpus {
        known.insert(format!("{} ({})", whole_index(gpu), gpu.gpu_uuid()));
        if answers_to(gpu, &wanted) {
            matches.insert(gpu.gpu_uuid().to_owned());
        }
    }
    if matches.len() > 1 {
        return Err(LookupError::Ambiguous { wanted, matches: Vec::from_iter(matches) });
    }
    matches.pop_first().ok_or(LookupError::NoMatch { wanted, known: Vec::from_iter(known) })
}

/// `wanted` is in lower case. A short number is always an index, and a UUID may lack its `GPU-`.
fn answers_to(gpu: &GpuStatus, wanted: &str) -> bool {
    if wanted.len() <= MAX_INDEX_DIGITS && wanted.bytes().all(|byte| byte.is_ascii_digit()) {
        return whole_index(gpu) == wanted;
    }
    let uuid = gpu.gpu_uuid().to_lowercase();
    uuid.starts_with(wanted) || uuid.trim_start_matches("gpu-").starts_with(wanted)
}

/// `3` for the slice `3:1`.
fn whole_index(gpu: &GpuStatus) -> &str {
    gpu.index.split(':').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gpu(index: &str, uuid: &str) -> GpuStatus {
        GpuStatus { index: index.into(), uuid: uuid.into(), ..GpuStatus::default() }
    }

    #[test]
    fn a_gpu_is_named_by_index_or_by_an_unambiguous_uuid_prefix() {
        let gpus = [gpu("0", "GPU-1abc"), gpu("1", "GPU-1abd")];
        for wanted in ["1", " 1abd", "gpu-1ABD"] {
            assert_eq!(look_up(&gpus, wanted).unwrap(), "GPU-1abd");
        }
        let error = |wanted| look_up(&gpus, wanted).unwrap_err().to_string();
        assert!(error("GPU-1a").contains("could be any of GPU-1abc, GPU-1abd"));
        for wanted in ["2", ""] {
            assert!(error(wanted).contains("the node has 0 (GPU-1abc), 1 (GPU-1abd)"));
        }
    }

    #[test]
    fn a_gpu_in_mig_mode_is_found_through_its_slices() {
        let slice = |index, uuid| GpuStatus { parent: Some("GPU-1abc".into()), ..gpu(index, uuid) };
        let gpus = [slice("0:0", "MIG-a"), slice("0:1", "MIG-b")];
        assert_eq!(look_up(&gpus, "0").unwrap(), "GPU-1abc");
        assert!(matches!(look_up(&gpus, "MIG-a"), Err(LookupError::NoMatch { .. })));
    }
}
