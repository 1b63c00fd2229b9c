//! Sums over tasks.

use std::collections::HashMap;
use std::ops::Add;

use serde::Serialize;
use serde_with::skip_serializing_none;

use crate::api::usage::Task;
use crate::gpu::Share;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum By {
    Namespace,
    Workflow,
    Run,
    Process,
    Type,
    Node,
}

/// A figure is of the tasks that have it, and absent if none does.
#[skip_serializing_none]
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Group<'a> {
    /// Absent for the tasks that have none.
    pub name: Option<&'a str>,
    /// It and the next are only by type.
    pub shared: Option<bool>,
    #[serde(rename = "shareGB")]
    #[cfg_attr(test, schemars(with = "Option<u32>"))]
    pub share: Option<Share>,
    pub tasks: usize,
    pub failed_tasks: usize,
    pub gpu_seconds: f64,
    pub measured_seconds: Option<f64>,
    pub mean_utilization: Option<f64>,
    pub idle_seconds: Option<f64>,
    #[serde(rename = "peakMemoryMiB")]
    pub peak_memory_mib: Option<u64>,
    /// Of the card on which that peak was.
    #[serde(rename = "memoryMiB")]
    pub memory_mib: Option<u64>,
    /// Of the share in which it was, if so.
    #[serde(rename = "shareMiB")]
    pub share_mib: Option<u64>,
    pub energy_joules: Option<f64>,
}

/// The most GPU time first.
pub fn sum(tasks: &[Task], by: By) -> Vec<Group<'_>> {
    let mut members = HashMap::<_, Vec<&Task>>::new();
    for task in tasks {
        let (shared, share) = if by == By::Type { (Some(task.shared), task.share()) } else { (None, None) };
        members.entry((by.name_of(task), shared, share.map(|share| share.gb))).or_default().push(task);
    }
    let mut groups = Vec::new();
    for ((name, shared, gb), tasks) in members {
        groups.push(Group { name, shared, share: gb.map(|gb| Share { gb }), ..Group::of(&tasks) });
    }
    groups.sort_by(|a, b| b.gpu_seconds.total_cmp(&a.gpu_seconds).then(a.key().cmp(&b.key())));
    groups
}

impl By {
    fn name_of(self, task: &Task) -> Option<&str> {
        let name = match self {
            Self::Namespace => &task.namespace,
            Self::Workflow => task.workflow.as_ref()?,
            Self::Run => task.run.as_ref()?,
            Self::Process => task.process.as_ref()?,
            Self::Type => task.r#type.as_ref()?,
            Self::Node => &task.node,
        };
        (!name.is_empty()).then_some(name)
    }
}

impl Group<'_> {
    pub fn of(tasks: &[&Task]) -> Self {
        let total = |figure: fn(&Task) -> Option<f64>| tasks.iter().filter_map(|task| figure(task)).reduce(f64::add);
        let busy_seconds = total(|task| Some(task.mean_utilization? * task.measured_seconds?));
        let rated_seconds = total(|task| task.mean_utilization.and(task.measured_seconds));
        let fullest =
            tasks.iter().filter(|task| task.peak_memory_mib.is_some()).max_by_key(|task| task.peak_memory_mib);
        Self {
            name: None,
            shared: None,
            share: None,
            tasks: tasks.len(),
            failed_tasks: tasks.iter().filter(|task| task.has_failed()).count(),
            gpu_seconds: total(|task| Some(task.gpu_seconds)).unwrap_or_default(),
            measured_seconds: total(|task| task.measured_seconds),
            mean_utilization: ratio(busy_seconds, rated_seconds),
            idle_seconds: total(|task| task.idle_seconds),
            peak_memory_mib: fullest.and_then(|task| task.peak_memory_mib),
            memory_mib: fullest.and_then(|task| task.memory_mib),
            share_mib: fullest.and_then(|task| task.share_mib),
            energy_joules: total(|task| task.energy_joules),
        }
    }

    fn key(&self) -> (Option<&str>, Option<bool>, Option<Share>) {
        (self.name, self.shared, self.share)
    }

    /// Of the time that was measured.
    pub fn idle_share(&self) -> Option<f64> {
        ratio(self.idle_seconds, self.measured_seconds)
    }
}

fn ratio(part: Option<f64>, whole: Option<f64>) -> Option<f64> {
    Some(part? / whole.filter(|whole| *whole > 0.0)?)
}
