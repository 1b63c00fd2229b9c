//! Warnings for a workload that is left as written, whose mistakes would else show only in its controller's events.

use serde::Deserialize;
use serde_json::Value;

use super::kinds::Kind;
use super::preview::{PreviewError, preview};
use super::site::{Context, Site};
use super::template::Metadata;
use super::warning::{Warning, Warnings};
use super::workload::{misplaced_annotations, misplaced_labels};

/// `kind` must be one whose action is `Check`. What cannot be read is left to the API server.
pub fn advice(kind: &'static Kind, object: &Value, context: &Context, site: &Site) -> Warnings {
    let mut warnings = Warnings::default();
    warnings.extend(misplaced_requests(kind.name, object));
    match preview(kind, object, context, site) {
        Ok(preview) => {
            warnings.extend(preview.warnings);
            warnings.extend(preview.pods.iter().flat_map(|pod| pod.warnings()).cloned());
        }
        Err(PreviewError::Denied(denial)) => warnings.add(Warning::PodsDenied(denial)),
        Err(_) => {}
    }
    warnings
}

/// Those on an object of this kind that is not translated.
pub fn misplaced_requests(kind: &str, object: &Value) -> Vec<Warning> {
    let metadata = Metadata::deserialize(&object["metadata"]).unwrap_or_default();
    misplaced_annotations(kind, &metadata).into_iter().chain(misplaced_labels(&metadata)).collect()
}
