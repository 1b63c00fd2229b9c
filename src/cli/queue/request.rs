//! What a pod asks for, in the words that its user would write.

use crate::admission::annotations::is_request;
use crate::admission::fit::Needs;
use crate::admission::misfit::{GpuCounts, in_words};
use crate::admission::request::Request;
use crate::admission::template::PodTemplate;
use crate::cli::translation::request_key;
use crate::k8s::quantity;

/// As in `h100:2`, or `2 of nvidia.com/gpu` for a plain limit. `None` if it asks for no GPU.
pub fn describe(pod: &PodTemplate, needs: &Needs) -> Option<String> {
    let counts = counts(pod, needs);
    let annotations = pod.annotations().filter(|(key, _)| is_request(key));
    let mut requests: Vec<Request> = annotations.filter_map(|(_, text)| text.parse().ok()).collect();
    requests.retain(|request| !request.is_none());
    match requests.as_mut_slice() {
        [] => return (!counts.is_empty()).then(|| in_words(&counts)),
        // The annotation may give only the type, and the container the count.
        [only] => only.count = only.count.or(Some(counts.values().copied().max().unwrap_or(1))),
        _ => {}
    }
    Some(Vec::from_iter(requests.iter().map(Request::to_string)).join(" and "))
}

/// For a pod whose annotation counts for nothing: its limits, or else the annotation as it was written.
pub fn as_written(pod: &PodTemplate, needs: &Needs) -> Option<String> {
    let counts = counts(pod, needs);
    if counts.is_empty() {
        pod.annotation(request_key(pod.annotations())?).map(Into::into)
    } else {
        Some(in_words(&counts))
    }
}

/// With other plugins' GPUs, which is what a site's own names look like to a user who may not read its settings.
fn counts(pod: &PodTemplate, needs: &Needs) -> GpuCounts {
    let mut counts = needs.counts.clone();
    for amount in pod.containers().flat_map(|container| container.amounts()) {
        if needs.foreign.contains(amount.resource) {
            let written = amount.request.or(amount.limit);
            let count = written.and_then(|value| value.as_f64().or_else(|| quantity(value.as_str()?)));
            let sum = counts.entry(amount.resource.into()).or_default();
            *sum = sum.saturating_add(count.unwrap_or(1.0) as u32);
        }
    }
    counts
}
