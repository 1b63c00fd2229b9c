//! What `gpuslot queue` reports. Its JSON form is a promise to scripts, which docs/reference.md spells out.

use std::cmp::Reverse;

use jiff::Timestamp;
use serde::Serialize;
use serde_with::skip_serializing_none;

use super::outlook::Outlook;
use super::request;
use super::sources::Sources;
use crate::admission::Site;
use crate::admission::catalog::Catalog;
use crate::admission::fit::Needs;
use crate::admission::template::PodTemplate;
use crate::api::keys::RESOLVED;
use crate::cli::installation::Installation;
use crate::cli::prospect::{NEVER, Supply};
use crate::cli::translation::{refusal, request_key};
use crate::cli::waiting::{Alike, Hold, Waiter};

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Report {
    /// The highest priority first, and then the oldest.
    pub waiting: Vec<Row>,
    /// What was left out, and why.
    pub omitted: Vec<String>,
}

#[skip_serializing_none]
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Row {
    pub namespace: String,
    pub name: String,
    pub task: Option<String>,
    pub queue: Option<String>,
    pub priority: i32,
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub since: Option<Timestamp>,
    pub requests: Vec<Request>,
    pub reason: Reason,
    pub message: String,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Request {
    /// Of each pod.
    pub gpus: String,
    pub pods: u32,
}

/// A released word stays.
#[derive(Clone, Copy, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum Reason {
    NoNodeFits,
    TooFewFree,
    Unscheduled,
    Gated,
    Queued,
    Inactive,
    Refused,
    NotTranslated,
}

/// Makes rows, and remembers what it has found of the nodes.
struct Judge<'a> {
    site: Site<'a>,
    /// `None` where the nodes cannot be read.
    supply: Option<Supply<'a>>,
    verdicts: Alike<Option<Verdict>>,
}

/// What the nodes or the webhook have against a pod.
#[derive(Clone)]
struct Verdict {
    reason: Reason,
    message: String,
    /// Neither a pod's end nor a toleration from a queue would change it.
    is_final: bool,
}

impl Report {
    pub fn new(sources: &Sources) -> Self {
        let Installation { settings, policy, .. } = &sources.installation;
        let catalog = &Catalog::of(sources.nodes.as_deref().unwrap_or_default(), settings);
        let mut judge = Judge {
            site: Site { settings, policy, catalog },
            supply: sources
                .nodes
                .as_ref()
                .map(|nodes| Supply::new(catalog, nodes, |name| sources.reports.get(name)?.as_ref())),
            verdicts: Alike::default(),
        };
        let mut waiting = Vec::from_iter(sources.waiters.iter().filter_map(|waiter| judge.row(waiter)));
        waiting.sort_by(|a, b| a.place().cmp(&b.place()));
        Self { waiting, omitted: sources.omitted.clone() }
    }
}

impl Row {
    fn place(&self) -> impl Ord + '_ {
        (Reverse(self.priority), self.since, &self.namespace, &self.name)
    }
}

impl Judge<'_> {
    /// `None` if it asks for no GPU.
    fn row(&mut self, waiter: &Waiter) -> Option<Row> {
        let mut requests = Vec::<Request>::new();
        let mut verdicts = Vec::new();
        for set in waiter.pod_sets.iter().filter(|set| set.count > 0) {
            let needs = Needs::of(&set.template, &self.site);
            let fault =
                Verdict::of_refusal(&set.template).or_else(|| Verdict::of_annotation(&set.template, &waiter.hold));
            let describe = if fault.is_some() { request::as_written } else { request::describe };
            let Some(gpus) = describe(&set.template, &needs) else {
                continue;
            };
            match requests.iter_mut().find(|request| request.gpus == gpus) {
                Some(same) => same.pods = same.pods.saturating_add(set.count),
                None => requests.push(Request { gpus, pods: set.count }),
            }
            let search = || Verdict::of(Outlook::of(&needs, self.supply.as_ref()?));
            verdicts.extend(fault.or_else(|| self.verdicts.answer(&set.template, &needs, search).clone()));
        }
        let (reason, message) = why(waiter, verdicts.into_iter().max_by_key(|verdict| verdict.is_final));
        (!requests.is_empty()).then(|| Row {
            namespace: waiter.namespace.clone(),
            name: waiter.name.clone(),
            task: waiter.task.clone(),
            queue: waiter.queue.clone(),
            priority: waiter.priority,
            since: waiter.since,
            requests,
            reason,
            message,
        })
    }
}

impl Verdict {
    fn of_refusal(pod: &PodTemplate) -> Option<Self> {
        Some(Self { reason: Reason::Refused, message: format!("the webhook wrote: {}", refusal(pod)?), is_final: true })
    }

    /// For a request that did nothing. A Workload's pods are yet to be made, and may be translated then.
    fn of_annotation(pod: &PodTemplate, hold: &Hold) -> Option<Self> {
        let key = request_key(pod.annotations()).filter(|_| matches!(hold, Hold::Scheduler(_) | Hold::Gates(_)))?;
        // A user who may not read the settings cannot tell which extended resources are GPUs.
        let mut amounts = pod.containers().flat_map(|container| container.amounts());
        let cause = match pod.annotation(RESOLVED) {
            None => "the webhook did not see the pod when it was created".into(),
            Some(_) if amounts.any(|amount| amount.resource.contains('/')) => return None,
            Some(words) => format!("the webhook wrote: {words}"),
        };
        let message = format!("its annotation {key} did nothing; {cause}");
        Some(Self { reason: Reason::NotTranslated, message, is_final: true })
    }

    fn of(outlook: Outlook) -> Option<Self> {
        let (reason, message, is_final) = match outlook {
            Outlook::Never(misfit) => (Reason::NoNodeFits, format!("{NEVER}: {misfit}"), !misfit.may_pass()),
            Outlook::WhenFree(nearest) => {
                (Reason::TooFewFree, format!("the nodes that fit have too few free; {nearest}"), false)
            }
            Outlook::Open => return None,
        };
        Some(Self { reason, message, is_final })
    }
}

fn why(waiter: &Waiter, verdict: Option<Verdict>) -> (Reason, String) {
    let (reason, mut message) = match (&waiter.hold, &verdict) {
        (Hold::Scheduler(_), Some(verdict)) => return (verdict.reason, verdict.message.clone()),
        (Hold::Scheduler(Some(said)), None) => (Reason::Unscheduled, format!("the scheduler says: {said}")),
        (Hold::Scheduler(None), None) => (Reason::Unscheduled, "the scheduler has not tried it yet".into()),
        (Hold::Gates(gates), _) => (Reason::Gated, format!("it is held by the scheduling gate {}", gates.join(", "))),
        (Hold::Kueue(Some(said)), _) => (Reason::Queued, format!("Kueue says: {said}")),
        (Hold::Kueue(None), _) => (Reason::Queued, "Kueue has not tried it yet".into()),
        (Hold::Inactive, _) => (Reason::Inactive, "its Workload is not active; set its spec.active to true".into()),
    };
    // Its user should not learn this only when its turn has come.
    if let Some(verdict) = verdict.filter(|verdict| verdict.is_final) {
        message += &format!("; besides, {}", verdict.message);
    }
    (reason, message)
}
