//! What the figures say could be asked for differently.

mod memory;

use std::collections::HashMap;

use serde::Serialize;
use serde_with::skip_serializing_none;

use super::groups::Group;
use crate::api::usage::Task;
use crate::cli::sizes::Sizes;
use crate::text::{duration, percentage};

const MAX_ADVICE: usize = 5;
/// A task that still runs may be fetching its input until then.
const START_UP_SECONDS: f64 = 600.0;
/// Summed over GPUs and tasks. Less is not worth a line.
const MIN_IDLE_SECONDS: f64 = 1800.0;
const IDLE_REMEDY: &str = "look for slow input, or steps that need no GPU";

#[skip_serializing_none]
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Advice<'a> {
    reason: Reason,
    namespace: Option<&'a str>,
    process: Option<&'a str>,
    /// Where there is no process.
    pod: Option<&'a str>,
    tasks: usize,
    wasted_gpu_seconds: f64,
    pub message: String,
}

#[derive(Clone, Copy, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
enum Reason {
    NoKernel,
    UnusedGpus,
    MostlyIdle,
    SmallerCard,
    ShareWouldDo,
    OverShare,
}

/// What some of a process's or a pod's tasks have wasted.
struct Waste {
    reason: Reason,
    tasks: usize,
    gpu_seconds: f64,
    /// The sentence, without its subject.
    words: String,
}

/// The greatest waste first.
pub fn draw<'a>(tasks: &'a [Task], sizes: &Sizes, names_namespaces: bool) -> Vec<Advice<'a>> {
    let mut tasks_by_subject = HashMap::<_, Vec<&Task>>::new();
    for task in tasks {
        let pod = if task.is_hidden() { task.pod_uid.as_ref() } else { Some(&task.pod) };
        let subject = (&task.namespace, &task.process, pod.filter(|_| task.process.is_none()));
        tasks_by_subject.entry(subject).or_default().push(task);
    }
    let mut best = Vec::new();
    for tasks in tasks_by_subject.values() {
        for waste in wastes(tasks, sizes).into_iter().flatten() {
            best.push(Advice::new(tasks[0], waste, names_namespaces));
            best.sort_by(|a, b| b.wasted_gpu_seconds.total_cmp(&a.wasted_gpu_seconds).then(a.message.cmp(&b.message)));
            best.truncate(MAX_ADVICE);
        }
    }
    best
}

impl<'a> Advice<'a> {
    fn new(task: &'a Task, waste: Waste, names_namespace: bool) -> Self {
        let known = |name: &'a String| Some(name.as_str()).filter(|name| !name.is_empty());
        let namespace = known(&task.namespace);
        let prefix = namespace.filter(|_| names_namespace).map(|name| format!("{name}/")).unwrap_or_default();
        let subject = task.process.as_deref().map_or_else(|| task.pod_in_words(), Into::into);
        Self {
            reason: waste.reason,
            namespace,
            process: task.process.as_deref(),
            pod: known(&task.pod).filter(|_| task.process.is_none()),
            tasks: waste.tasks,
            wasted_gpu_seconds: waste.gpu_seconds.round(),
            message: format!("{prefix}{subject} {}", waste.words),
        }
    }
}

/// A task's time counts as idle only if its unused GPUs do not explain that.
fn wastes(all: &[&Task], sizes: &Sizes) -> [Option<Waste>; 5] {
    let measured = all.iter().copied().filter(|task| is_measured(task));
    let (sparing, others): (Vec<_>, Vec<_>) = measured.partition(|task| has_spare_gpus(task));
    let (without_kernel, with_spares): (Vec<_>, Vec<_>) = sparing.into_iter().partition(|task| ran_no_kernel(task));
    [
        no_kernel(&without_kernel, all.len()),
        unused_gpus(&with_spares, all.len()),
        mostly_idle(&others),
        memory::less(all, sizes),
        memory::over_share(all, sizes),
    ]
}

fn is_measured(task: &Task) -> bool {
    task.measured_seconds.is_some_and(|seconds| seconds > 0.0 && seconds >= task.gpu_seconds / 2.0)
}

/// One that failed or has just begun may not have come to them yet.
fn has_spare_gpus(task: &Task) -> bool {
    let had_its_chance = if task.end.is_some() { !task.has_failed() } else { task.held_seconds() >= START_UP_SECONDS };
    had_its_chance && task.unused_gpus > Some(0)
}

fn ran_no_kernel(task: &Task) -> bool {
    task.unused_gpus.is_some_and(|unused| unused as usize >= task.gpus.len())
}

fn no_kernel(tasks: &[&Task], total: usize) -> Option<Waste> {
    let gpu_seconds = tasks.first().map(|_| tasks.iter().map(|task| task.gpu_seconds).sum())?;
    let words =
        format!("never ran a kernel{}: it may have fallen back to the CPU, or need no GPU", among(tasks.len(), total));
    Some(Waste { reason: Reason::NoKernel, tasks: tasks.len(), gpu_seconds, words })
}

/// It speaks for the tasks that used most, since the advice must do for them too.
fn unused_gpus(tasks: &[&Task], total: usize) -> Option<Waste> {
    let unused = |task: &Task| task.unused_gpus.unwrap_or_default() as usize;
    let shape = |task: &Task| (task.gpus.len() - unused(task), task.gpus.len());
    let (used, held) = tasks.iter().map(|task| shape(task)).max()?;
    let alike = Vec::from_iter(tasks.iter().filter(|task| shape(task) == (used, held)));
    let remedy = if tasks.len() == total { format!("{used} would do") } else { "those could ask for fewer".into() };
    Some(Waste {
        reason: Reason::UnusedGpus,
        tasks: alike.len(),
        gpu_seconds: alike.iter().map(|task| task.held_seconds() * unused(task) as f64).sum(),
        words: format!("never used {} of its {held} GPUs{}: {remedy}", held - used, among(alike.len(), total)),
    })
}

fn mostly_idle(tasks: &[&Task]) -> Option<Waste> {
    let sums = Group::of(tasks);
    let gpu_seconds = sums.idle_seconds.filter(|idle| *idle >= MIN_IDLE_SECONDS)?;
    let share = percentage(sums.idle_share().filter(|share| *share > 0.5)?);
    let words = match tasks {
        [task] if task.end.is_none() => {
            format!(
                "has been idle for {share} of {}, and still runs: end it if it is forgotten",
                duration(task.held_seconds())
            )
        }
        [task] => format!("was idle for {share} of {}: {IDLE_REMEDY}", duration(task.held_seconds())),
        _ => format!("was idle for {share} of its time in {} tasks: {IDLE_REMEDY}", tasks.len()),
    };
    Some(Waste { reason: Reason::MostlyIdle, tasks: tasks.len(), gpu_seconds, words })
}

fn among(count: usize, total: usize) -> String {
    match total {
        1 => String::new(),
        _ if count == total => format!(" in {count} tasks"),
        _ => format!(" in {count} of {total} tasks"),
    }
}
