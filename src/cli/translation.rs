//! What a pod shows of its way through the webhook.

use serde_json::Value;

use crate::admission::annotations::is_request;
use crate::admission::request::Request;
use crate::admission::template::PodTemplate;
use crate::api::keys::{REFUSED_LABEL, RESOLVED};
use crate::k8s::affinity::{Term, exists};

/// What the webhook wrote of a Job's pod that it keeps off every node.
pub fn refusal(pod: &PodTemplate) -> Option<&str> {
    let is_refused =
        |term: &Value| Term::from_list(&term["matchExpressions"]).includes(&vec![exists(REFUSED_LABEL)].into());
    pod.annotation(RESOLVED).filter(|_| pod.spec.required_terms().iter().any(is_refused))
}

/// Of the first annotation that asks for GPUs.
pub fn request_key<'a>(mut annotations: impl Iterator<Item = (&'a String, &'a String)>) -> Option<&'a str> {
    let declines = |text: &str| text.parse().is_ok_and(|request: Request| request.is_none());
    annotations.find(|(key, text)| is_request(key) && !declines(text)).map(|(key, _)| key.as_str())
}
