//! What a pod made of its GPUs, and why it failed.

mod evidence;
mod exits;
pub mod gone;
mod signs;

use std::collections::BTreeMap;

use super::cluster::Cluster;
use super::findings::{Finding, Findings, Level};
use super::shares::{self, USE_LESS};
use crate::api::usage::Task;
use crate::cli::sizes::Sizes;
use crate::gpu::{Mib, Share};
pub use evidence::Evidence;
pub use exits::Exit;
use exits::Sequel;

const SEE_LOG: &str = "See its log for the cause";

pub struct Ending<'a> {
    pub cluster: &'a Cluster,
    pub exits: Vec<Exit<'a>>,
    pub evidence: &'a Evidence,
    /// Whose a record is that has no names.
    pub only_gpu_container: Option<&'a str>,
    /// What the pod asks for, by container. It tells of a share where no record does.
    pub shares: BTreeMap<&'a str, Share>,
    pub subject: Subject<'a>,
}

/// Of whom the findings speak.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject<'a> {
    Alone,
    /// One of a workload's pods.
    Member,
    /// Several pods that failed alike. The evidence is that of the one with this name.
    Sample(&'a str),
}

impl Ending<'_> {
    pub fn report(&self, findings: &mut Findings) {
        let mut told = Vec::new();
        for exit in &self.exits {
            let task = self.record_of(exit);
            self.report_exit(exit, task, findings);
            told.extend(task);
        }
        let latest = last_of_each_container(&self.evidence.tasks);
        for task in latest.iter().filter(|task| !told.contains(task) && self.subject == Subject::Alone) {
            let who = match self.container_of(task) {
                Some(name) if latest.len() > 1 => format!("its container {name}"),
                _ => "it".into(),
            };
            let tense = if task.end.is_none() { " has" } else { "" };
            let level = if task.xids.is_empty() && !task.went_over_share() { Level::Ok } else { Level::Note };
            let finding = findings.say(level, &format!("{who}{tense} {}", task.summary()));
            // One that still holds its share has a finding of its own, with this remedy.
            if let Some(share_mib) = task.share_mib.filter(|_| task.went_over_share() && task.end.is_some()) {
                finding.remedy(&shares::remedy(self.cluster, share_mib, task.peak_memory_mib));
            }
            explain_xids(task, finding);
        }
        if let Some(gap) = &self.evidence.gap {
            findings.skipped(&format!("what it used of its GPUs is left out: {gap}"));
        }
    }

    fn container_of<'a>(&'a self, task: &'a Task) -> Option<&'a str> {
        if task.is_hidden() { self.only_gpu_container } else { Some(&task.container) }
    }

    /// A pod holds its GPUs through its restarts, so the record may still be open.
    fn record_of(&self, exit: &Exit) -> Option<&Task> {
        let own = self.evidence.tasks.iter().filter(|task| self.container_of(task) == Some(exit.container));
        own.max_by_key(|task| (task.has_failed(), task.start))
    }

    fn report_exit(&self, exit: &Exit, task: Option<&Task>, findings: &mut Findings) {
        let signs = self.signs_of_full_gpu(exit, task);
        let cause = if task.is_some_and(|task| self.may_have_been_evicted(task)) {
            "may have been evicted for going over its share"
        } else {
            "probably ran out of GPU memory"
        };
        let mut text = exit.in_words(self.subject == Subject::Alone);
        if exit.lacked_host_memory() {
            text += ": it ran out of the host's memory, not the GPU's";
        } else if !signs.is_empty() && !matches!(self.subject, Subject::Sample(_)) {
            text += &format!(": it {cause}");
        }
        let remedy = if exit.lacked_host_memory() {
            "Raise the container's memory limit, or the task's memory in its workflow".into()
        } else if signs.is_empty() {
            SEE_LOG.into()
        } else {
            self.remedy_for_full_gpu(exit, task)
        };
        let level = if matches!(exit.sequel, Sequel::RunsAgain { .. }) { Level::Note } else { Level::Problem };
        let finding = findings.say(level, &text).remedy(&remedy);

        let (who, verdict) = match self.subject {
            Subject::Sample(pod) => (format!("The latest, {pod},"), format!("{pod} {cause}")),
            Subject::Alone | Subject::Member => ("It".into(), "Signs".into()),
        };
        if !signs.is_empty() {
            finding.detail(&format!("{verdict}: {}", signs.join("; ")));
        }
        if let Some(task) = task {
            finding.detail(&format!("{who} {}", task.summary()));
            explain_xids(task, finding);
        }
    }

    fn may_have_been_evicted(&self, task: &Task) -> bool {
        let limit = self.cluster.reports.get(&task.node).and_then(|report| report.share_limit.as_ref());
        task.went_over_share() && limit.is_some_and(|limit| limit.evicts)
    }

    fn signs_of_full_gpu(&self, exit: &Exit, task: Option<&Task>) -> Vec<String> {
        if exit.lacked_host_memory() {
            return Vec::new();
        }
        let said =
            signs::out_of_memory_words(exit.message).map(|words| format!("its termination message has {words:?}"));
        let logged = self.evidence.logged.get(exit.container).map(|words| format!("its log has {words:?}"));
        task.and_then(signs::high_peak).into_iter().chain(said.or(logged)).collect()
    }

    fn remedy_for_full_gpu(&self, exit: &Exit, task: Option<&Task>) -> String {
        let asked_mib = self.shares.get(exit.container).map(|share| Mib::from_gib(share.gb).0);
        if let Some(share_mib) = task.and_then(|task| task.share_mib).or(asked_mib) {
            return shares::remedy(self.cluster, share_mib, task.and_then(|task| task.peak_memory_mib));
        }
        if task.is_some_and(|task| task.shared) {
            return format!(
                "Ask for a whole GPU, since the tasks on a time-sliced one share its memory, or {USE_LESS}"
            );
        }
        let sizes = Sizes::of(self.cluster.reports.values());
        let gb = match task.and_then(|task| task.memory_mib).filter(|_| sizes.has_cards()) {
            None => return format!("Ask for a larger card, as with `memory: 40GB` in its request, or {USE_LESS}"),
            Some(mib) => sizes.next_above(mib).map(|size| size.gb),
        };
        match gb {
            Some(gb) => format!("Ask for a larger card with `memory: {gb}GB` in its request, or {USE_LESS}"),
            None => format!("No card of this cluster is larger, so {USE_LESS}"),
        }
    }
}

fn explain_xids(task: &Task, finding: &mut Finding) {
    for sentence in signs::xids(task) {
        finding.detail(&sentence);
    }
}

/// Hidden containers are told apart by their GPUs.
fn last_of_each_container(tasks: &[Task]) -> Vec<&Task> {
    BTreeMap::from_iter(tasks.iter().map(|task| ((&task.container, &task.gpus), task))).into_values().collect()
}
