//! The record of what one container held and used, and how a plugin is asked for its records.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::gpu_node::Holder;
use crate::gpu::{Card, Mib, Share, Uuid};
use crate::text::{duration, gibibytes, percentage};

/// A plugin answers this with one `Task` a line: the finished ones, oldest first, and then those that run.
pub const ROUTE: &str = "/usage";
/// Where the site hides names, a plugin gives them only to a caller who has its pod's UID in this header.
pub const KEY_HEADER: &str = "gpuslot-key";

/// The query of `ROUTE`. A plugin that hides the names ignores `namespace` and `pod`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Query {
    /// Leaves out the tasks that ended before this.
    pub since: Option<Timestamp>,
    pub namespace: Option<String>,
    pub pod: Option<String>,
    pub pod_uid: Option<String>,
}

/// A figure that is unknown is absent. Those in seconds are summed over the task's GPUs.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Task {
    /// It and the next two are empty where the site hides them.
    pub namespace: String,
    pub pod: String,
    pub container: String,
    /// Known only with the API server.
    pub pod_uid: Option<String>,
    pub node: String,
    pub workflow: Option<String>,
    pub run: Option<String>,
    pub process: Option<String>,
    /// Of whole GPUs or of MIG slices.
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    pub gpus: Vec<Uuid>,
    /// This and the next two are of the first GPU.
    pub model: Option<String>,
    pub r#type: Option<String>,
    #[serde(rename = "memoryMiB")]
    pub memory_mib: Option<u64>,
    /// The size of its share, if it had one.
    #[serde(rename = "shareMiB")]
    pub share_mib: Option<u64>,
    /// Its GPUs were time-sliced, or cut into shares.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shared: bool,
    #[cfg_attr(test, schemars(with = "String"))]
    pub start: Timestamp,
    /// Absent while it runs.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub end: Option<Timestamp>,
    pub exit_code: Option<i32>,
    pub gpu_seconds: f64,
    /// The part of `gpu_seconds` that the next two are taken from.
    pub measured_seconds: Option<f64>,
    /// From 0 to 1.
    pub mean_utilization: Option<f64>,
    pub idle_seconds: Option<f64>,
    /// How many of its GPUs never ran a kernel of its own.
    pub unused_gpus: Option<u32>,
    /// The most that it had on any one GPU.
    #[serde(rename = "peakMemoryMiB")]
    pub peak_memory_mib: Option<u64>,
    pub energy_joules: Option<f64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub xids: Vec<u64>,
    /// Raised while another task was on its GPU too. NVML does not say whose they were.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shared_xids: Vec<u64>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("since must be a time such as 2026-01-31T09:00:00Z")]
pub struct BadSince;

impl Query {
    /// A parameter of a later release is ignored.
    pub fn parse(text: &str) -> Result<Self, BadSince> {
        let mut query = Self::default();
        for (name, value) in form_urlencoded::parse(text.as_bytes()) {
            match name.as_ref() {
                "since" => query.since = Some(value.parse().map_err(|_| BadSince)?),
                "namespace" => query.namespace = Some(value.into()),
                "pod" => query.pod = Some(value.into()),
                "podUid" => query.pod_uid = Some(value.into()),
                _ => {}
            }
        }
        Ok(query)
    }

    pub fn encode(&self) -> String {
        let since = self.since.map(|since| since.to_string());
        let pairs = [("since", &since), ("namespace", &self.namespace), ("pod", &self.pod), ("podUid", &self.pod_uid)];
        let given = pairs.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish()
    }
}

impl Task {
    /// As others see it where the site hides names.
    pub fn without_names(self) -> Self {
        let (namespace, pod, container) = Default::default();
        Self { namespace, pod, container, workflow: None, run: None, process: None, ..self }
    }

    /// What tells it from every other task of its node.
    pub fn identity(&self) -> (Timestamp, &str, &str, &str) {
        (self.start, &self.namespace, &self.pod, &self.container)
    }

    pub fn is_hidden(&self) -> bool {
        self.pod.is_empty()
    }

    /// As in `train`, or `hidden pod 1a2b3c4d`.
    pub fn pod_in_words(&self) -> Cow<'_, str> {
        if self.is_hidden() { Holder::hidden(self.pod_uid.clone()).to_string().into() } else { (&self.pod).into() }
    }

    pub fn has_failed(&self) -> bool {
        self.exit_code.is_some_and(|code| code != 0)
    }

    /// The share that it had, by its name. That is of the memory which the card was sold with, and so a little more than
    /// `share_mib`.
    pub fn share(&self) -> Option<Share> {
        let size = Mib(self.share_mib?);
        let card = Card { model: self.model.clone(), memory_mib: self.memory_mib.map(Mib), ..Card::default() };
        let gb = match Share::of(&card, 1).zip(self.memory_mib) {
            Some((whole, card_mib)) => size.0.saturating_mul(whole.gb.into()).div_ceil(card_mib.max(1)),
            None => size.gib_rounded_up(),
        };
        Some(Share { gb: gb.try_into().ok()? })
    }

    /// What it was meant to stay within: its share, or else the card.
    pub fn allowed_mib(&self) -> Option<u64> {
        self.share_mib.or(self.memory_mib)
    }

    pub fn went_over_share(&self) -> bool {
        self.share_mib.is_some_and(|size| self.peak_memory_mib > Some(size))
    }

    /// For how long it has held its GPUs.
    pub fn held_seconds(&self) -> f64 {
        self.gpu_seconds / self.gpus.len().max(1) as f64
    }

    /// As in `held 2 NVIDIA L4 for 5m: 83% busy, idle for 40s, peak memory 9.0 GiB of 22, 10.2 Wh, Xid 31`.
    pub fn summary(&self) -> String {
        let count = self.gpus.len().max(1);
        let mut figures = Vec::new();
        figures.extend(self.mean_utilization.map(|mean| format!("{} busy", percentage(mean))));
        figures.extend(self.idle_seconds.map(|idle| format!("idle for {}", duration(idle / count as f64))));
        figures.extend(self.peak_in_words().map(|peak| format!("peak memory {peak}")));
        figures.extend(self.went_over_share().then(|| "over its share".into()));
        figures.extend(self.energy_joules.map(|joules| format!("{:.1} Wh", joules / 3600.0)));
        figures.extend(self.xids.iter().map(|code| format!("Xid {code}")));
        figures.extend(self.shared_xids.iter().map(|code| format!("Xid {code} (its own or a neighbour's)")));
        if figures.is_empty() {
            figures.push("nothing was measured".into());
        }
        format!("held {count} {} for {}: {}", self.card_in_words(), duration(self.held_seconds()), figures.join(", "))
    }

    /// As in `9.0 GiB of 80`.
    pub fn peak_in_words(&self) -> Option<String> {
        let size = self.allowed_mib().map(|mib| format!(" of {:.0}", mib as f64 / 1024.0));
        Some(format!("{}{}", gibibytes(self.peak_memory_mib?), size.unwrap_or_default()))
    }

    /// As in `shared NVIDIA L4`, `share (20GB) of NVIDIA H100` or `1g.10gb of NVIDIA A100`.
    pub fn card_in_words(&self) -> String {
        let sharing = if self.shared { "shared " } else { "" };
        let model = self.model.as_deref().unwrap_or("GPU");
        if let Some(share) = self.share() {
            return format!("share ({share}) of {model}");
        }
        match &self.r#type {
            Some(profile) if self.has_slices() => format!("{sharing}{profile} of {model}"),
            _ => format!("{sharing}{model}"),
        }
    }

    pub fn has_slices(&self) -> bool {
        self.gpus.first().is_some_and(|uuid| uuid.starts_with("MIG-"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn bare() -> serde_json::Value {
        json!({"namespace": "lab", "pod": "a", "container": "main", "node": "n", "gpus": ["GPU-a", "GPU-b"],
               "start": "2026-01-01T00:00:00Z", "gpuSeconds": 600.0})
    }

    #[test]
    fn what_is_unknown_is_absent_and_a_later_releases_field_is_passed_over() {
        let mut newer = bare();
        newer["tensorSeconds"] = json!(3);
        let task: Task = serde_json::from_value(newer).unwrap();
        assert_eq!(serde_json::to_value(&task).unwrap(), bare());
        assert_eq!(task.summary(), "held 2 GPU for 5m: nothing was measured");
    }

    #[test]
    fn a_summary_has_each_figure_that_is_known() {
        let task = Task {
            model: Some("NVIDIA L4".into()),
            memory_mib: Some(23034),
            mean_utilization: Some(0.831),
            idle_seconds: Some(80.0),
            peak_memory_mib: Some(9216),
            energy_joules: Some(36720.0),
            xids: vec![31],
            ..serde_json::from_value(bare()).unwrap()
        };
        let expected = "held 2 NVIDIA L4 for 5m: 83% busy, idle for 40s, peak memory 9.0 GiB of 22, 10.2 Wh, Xid 31";
        assert_eq!(task.summary(), expected);
    }

    #[test]
    fn a_summary_names_a_share_as_its_resource_does_and_holds_the_peak_against_it() {
        let summary = |peak| {
            let task = Task {
                gpus: Vec::new(),
                model: Some("NVIDIA L40S".into()),
                memory_mib: Some(46068),
                share_mib: Some(11392),
                shared: true,
                peak_memory_mib: Some(peak),
                ..serde_json::from_value(bare()).unwrap()
            };
            task.summary()
        };
        let expected = "held 1 share (12GB) of NVIDIA L40S for 10m: peak memory 11.1 GiB of 11";
        assert_eq!([summary(11392), summary(11393)], [expected.into(), format!("{expected}, over its share")]);
    }

    #[test]
    fn a_query_is_read_as_it_was_written() {
        let since = Some("2026-01-01T00:00:00Z".parse().unwrap());
        let query = Query { since, pod: Some("a&namespace=b".into()), ..Query::default() };
        assert_eq!(Query::parse(&format!("later=1&{}", query.encode())), Ok(query));
        assert_eq!(Query::parse("since=yesterday"), Err(BadSince));
    }
}
