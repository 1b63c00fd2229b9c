//! `gpuslot doctor KIND/NAME`: why a workload's pods have no GPU, or why it has no pods.

mod family;
mod object;
mod refusals;
mod templates;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde::Deserialize;

use super::cluster::Cluster;
use super::discovery::Kinds;
use super::ending::{Evidence, Exit, Subject};
use super::findings::Findings;
use super::pod::{Examiner, Role, is_held_by_kueue, template_of, wants_gpus};
use super::queued::{self, Queued};
use crate::admission::kinds::Kind;
use crate::admission::queueing::QUEUE_LABEL;
use crate::cli::translation::request_key;
use crate::k8s::Labels;
use crate::text::quoted;
use family::Family;
use object::{Ending, Object, Tally};
use templates::Templates;

/// Of so many groups of failed pods, the latest pod has its record and its logs read.
const MAX_SAMPLES: usize = 8;

/// A workload, and all that is known of it.
struct Case<'a> {
    cluster: &'a Cluster,
    root: Object,
    family: Family,
    queued: Queued,
    templates: Templates,
}

/// Fails if the object or the namespace's pods cannot be read.
pub async fn examine(cluster: &Cluster, kind: &str, name: &str, findings: &mut Findings) -> Result<()> {
    let kinds = Kinds::read(&cluster.client).await?;
    let root = fetch(cluster, &kinds, kind, name).await?;
    let mut unread = Findings::default();
    let family = Family::of(&root, cluster, &kinds, &mut unread).await?;
    let may_be_queued = root.suspension().is_some()
        || family.pods.iter().any(is_held_by_kueue)
        || family.makers.iter().any(|maker| maker.metadata.labels.contains_key(QUEUE_LABEL));
    let queued = if may_be_queued { Queued::read(cluster, &mut unread).await } else { Queued::default() };
    let templates = Templates::of(&root, cluster);
    Case { cluster, root, family, queued, templates }.examine(findings).await?;
    findings.append(unread);
    Ok(())
}

async fn fetch(cluster: &Cluster, kinds: &Kinds, kind: &str, name: &str) -> Result<Object> {
    let kind = kinds.named(kind)?;
    let may_have_pods = !kind.is_built_in() || Kind::find(Some(&kind.group), &kind.name).is_some();
    ensure!(
        kind.is_namespaced && may_have_pods,
        "the kind {} is no workload; name a pod, a node, or what makes pods, as in job/train",
        kind.name
    );
    let namespace = &cluster.namespace;
    let found = Object::get(&cluster.client, kind, namespace, name).await;
    found.with_context(|| format!("cannot read the {}", kind.name))?.with_context(|| {
        format!("there is no {} {} in the namespace {namespace}; name another with -n", kind.name, quoted(name))
    })
}

impl Case<'_> {
    async fn examine(&self, findings: &mut Findings) -> Result<()> {
        let has_live_pods = self.family.pods.iter().any(is_live);
        if let Some(ending) = self.root.ending() {
            match ending {
                Ending::Succeeded => findings.ok("it has finished"),
                Ending::Failed(words) => {
                    findings.problem(&format!("it has failed: {words}"), "Mend the cause, and create it again")
                }
            };
        } else {
            let is_held = self.report_holds(findings);
            let is_refused = refusals::examine(self.cluster, &self.root, &self.family, findings).await;
            if !has_live_pods && !is_refused {
                if !is_held {
                    self.explain_absence(findings).await;
                }
                self.templates.report(self.cluster, findings);
            }
        }
        self.examine_pods(has_live_pods, findings).await
    }

    /// Returns whether Kueue or a suspension holds it, or a part of it. A pod that is held says so itself.
    fn report_holds(&self, findings: &mut Findings) -> bool {
        if let Some(workload) = self.queued.owned(|uid| uid == self.root.uid()).next() {
            queued::report("it", workload, findings);
            return true;
        }
        if let Some(field) = self.root.suspension() {
            match self.root.json["metadata"]["labels"][QUEUE_LABEL].as_str().filter(|_| !self.root.is("CronJob")) {
                Some(queue) => findings.problem(
                    &format!("it is suspended until Kueue admits it from the queue {queue}"),
                    "Wait; if this lasts, check that Kueue runs, and see `kubectl describe workloads`",
                ),
                None => findings.problem("it is suspended", &format!("Set its {field} to false")),
            };
            return true;
        }
        let makers: BTreeSet<_> = self.family.makers.iter().map(|maker| maker.metadata.uid.as_str()).collect();
        let mut is_held = false;
        for workload in self.queued.owned(|uid| makers.contains(uid)) {
            queued::report(&format!("its {}", workload.owner()), workload, findings);
            is_held = true;
        }
        is_held
    }

    /// For one that has no live pod, and is neither held nor refused.
    async fn explain_absence(&self, findings: &mut Findings) {
        let root = &self.root;
        if let Some(child) = self.suspended_child().await {
            let text = format!("its {} is suspended", child.title());
            findings.problem(&text, &format!("See `gpuslot doctor {}`", child.title()));
        } else if root.is("CronJob") {
            match root.text("/status/lastScheduleTime") {
                Some(time) => findings.note(&format!("it has no live pod, and last ran at {time}")),
                None => findings.note("it has not run yet"),
            };
        } else if let Some(Tally { wanted: 0, .. }) = root.tally() {
            findings.note(if root.is("DaemonSet") {
                "it selects no node, so it has no pods"
            } else {
                "it is scaled to zero"
            });
        } else if root.json["spec"]["paused"] == true {
            findings.problem("it is paused", "Run `kubectl rollout resume` on it");
        } else if !self.family.pods.is_empty() && self.family.pods.iter().all(has_succeeded) {
            findings.note("it has no live pod");
        } else {
            let remedy = "Wait a moment; if this lasts, see `kubectl describe`, and check that its controller runs";
            let finding = if self.family.is_whole {
                findings.problem("it has no live pod, and no cause was found", remedy)
            } else {
                findings.skipped("no live pod of it is in sight")
            };
            for remark in root.remarks() {
                finding.detail(&format!("Its status says: {remark}"));
            }
        }
    }

    /// Only the newest is looked at.
    async fn suspended_child(&self) -> Option<Object> {
        let newest = self.family.makers.first()?;
        let child = Object::get(&self.cluster.client, &newest.kind, &self.cluster.namespace, &newest.metadata.name);
        child.await.ok().flatten().filter(|child| child.suspension().is_some())
    }

    /// Pods that have the same answer are named together.
    async fn examine_pods(&self, has_live_pods: bool, findings: &mut Findings) -> Result<()> {
        let pods = &self.family.pods;
        let wants = |pod: &Pod| template_of(pod).is_ok_and(|pod| wants_gpus(self.cluster, &pod));
        let pods_want_gpus = pods.iter().any(wants);
        let others_want_gpus = pods_want_gpus || self.templates.want_gpus(self.cluster);
        let mut examiner = Examiner::new(self.cluster, &self.queued, Role::Member { others_want_gpus });
        // What befell an earlier pod is history once another has taken its place.
        let has_moved_on = has_live_pods || matches!(self.root.ending(), Some(Ending::Succeeded));
        let last_success = pods.iter().filter(|pod| has_succeeded(pod)).filter_map(Pod::creation_timestamp).max();
        let is_past = |pod: &Pod| !is_live(pod) && (has_moved_on || pod.creation_timestamp() < last_success);

        let mut answer_for = |pod: &Pod, evidence: &Evidence, subject: Subject| -> Result<Findings> {
            let mut answer = examiner.examine(pod, evidence, subject)?;
            if is_past(pod) {
                answer.make_problems_notes();
            }
            Ok(answer)
        };

        let mut pods_by_answer = BTreeMap::<Findings, Vec<&Pod>>::new();
        for pod in pods {
            pods_by_answer.entry(answer_for(pod, &Evidence::default(), Subject::Member)?).or_default().push(pod);
        }
        let latest =
            pods_by_answer.values().filter_map(|alike| alike.iter().max_by_key(|pod| pod.creation_timestamp()));
        let samples = latest.filter(|pod| wants(pod) && !Exit::all_of(pod).is_empty()).take(MAX_SAMPLES);
        let reads = samples.map(async |pod| (pod.name_any(), Evidence::read(self.cluster, pod).await));
        let evidence_by_pod = BTreeMap::from_iter(futures::future::join_all(reads).await);
        for (mut answer, alike) in pods_by_answer {
            let names = Vec::from_iter(alike.iter().map(|pod| pod.name_any()));
            for (pod, name) in alike.iter().zip(&names) {
                if let Some(evidence) = evidence_by_pod.get(name) {
                    let subject = if alike.len() == 1 { Subject::Member } else { Subject::Sample(name) };
                    answer = answer_for(pod, evidence, subject)?;
                }
            }
            findings.append(answer.of_pods(&names));
        }
        let is_known = !pods.is_empty() || matches!(self.templates, Templates::Admitted(_));
        if is_known && !others_want_gpus {
            self.note_misplaced_request(findings);
        }
        Ok(())
    }

    fn note_misplaced_request(&self, findings: &mut Findings) {
        let annotations = Labels::deserialize(&self.root.json["metadata"]["annotations"]).unwrap_or_default();
        if let Some(key) = request_key(annotations.iter()) {
            findings
                .note(&format!("the annotation {key} is on the {} itself, and not on its pods", self.root.kind.name))
                .remedy("Move it to the metadata of the pod template");
        }
    }
}

fn phase(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.phase.as_deref()
}

fn is_live(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_none() && !matches!(phase(pod), Some("Succeeded" | "Failed"))
}

fn has_succeeded(pod: &Pod) -> bool {
    phase(pod) == Some("Succeeded")
}
