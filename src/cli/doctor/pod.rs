//! Why one pod has no GPU yet, or what became of it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1;
use kube::{Api, ResourceExt};
use serde_json::json;

use super::claims;
use super::cluster::Cluster;
use super::ending::{Ending, Evidence, Exit, Subject, gone};
use super::findings::Findings;
use super::placed_pod::PlacedPod;
use super::queued::{self, Queued};
use super::untranslated::IN_EXEMPT_NAMESPACE;
use super::waiting_pod::{self, CHANGE_REQUEST};
use crate::admission::Site;
use crate::admission::fit::Needs;
use crate::admission::plan::{Exposure, UNGUARDED};
use crate::admission::queueing::ADMISSION_GATE;
use crate::admission::template::PodTemplate;
use crate::api::keys::{PREFIX, RESOLVED};
use crate::api::settings::Settings;
use crate::cli::manifests;
use crate::cli::prospect::NEVER;
use crate::cli::translation::{refusal, request_key};
use crate::gpu::NamedResource;

/// Examines pods of one namespace.
pub struct Examiner<'a> {
    cluster: &'a Cluster,
    queued: &'a Queued,
    role: Role,
    /// By all that the answer depends on. Each answer tries every node, and a workload's pods are mostly alike.
    waits: BTreeMap<String, Findings>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Alone,
    /// One of a workload's pods. Its node and its GPUs go unnamed while all is well, so that its answer is the others'.
    Member {
        /// If so, one that asks for none is a launcher, a head or the like.
        others_want_gpus: bool,
    },
}

/// Fails if the pod cannot be read, or neither it nor a record of it exists.
pub async fn examine(cluster: &Cluster, name: &str, findings: &mut Findings) -> Result<()> {
    let api = Api::<v1::Pod>::namespaced(cluster.client.clone(), &cluster.namespace);
    let Some(pod) = api.get_opt(name).await.context("cannot read the pod")? else {
        return gone::examine(cluster, name, findings).await;
    };
    if claims::examine(cluster, &pod, findings).await {
        return Ok(());
    }
    let has_used_gpus = has_begun(&pod) && wants_gpus(cluster, &template_of(&pod)?);
    let evidence = if has_used_gpus { Evidence::read(cluster, &pod).await } else { Evidence::default() };
    let mut unread = Findings::default();
    let queued = if is_held_by_kueue(&pod) { Queued::read(cluster, &mut unread).await } else { Queued::default() };
    findings.append(Examiner::new(cluster, &queued, Role::Alone).examine(&pod, &evidence, Subject::Alone)?);
    findings.append(unread);
    Ok(())
}

/// Whether any of its programs has run.
fn has_begun(pod: &v1::Pod) -> bool {
    let Some(status) = &pod.status else {
        return false;
    };
    let containers = [&status.init_container_statuses, &status.container_statuses].into_iter().flatten().flatten();
    let mut states = containers.flat_map(|container| [&container.state, &container.last_state]).flatten();
    states.any(|state| state.running.is_some() || state.terminated.is_some())
}

pub fn template_of(pod: &v1::Pod) -> Result<PodTemplate> {
    manifests::view(&serde_json::to_value(pod)?)
}

pub fn is_held_by_kueue(pod: &v1::Pod) -> bool {
    scheduling_gates(pod).contains(&ADMISSION_GATE)
}

/// By an annotation or a resource, ours or another plugin's.
pub fn wants_gpus(cluster: &Cluster, pod: &PodTemplate) -> bool {
    let site = Site { settings: &settings_for(cluster, pod), ..cluster.site() };
    request_key(pod.annotations()).is_some() || Exposure::of(pod, &site) == Exposure::GivenGpus
}

/// Where the chart's settings are hidden, the pod itself must show which of its resources are GPUs.
fn settings_for<'a>(cluster: &'a Cluster, pod: &PodTemplate) -> Cow<'a, Settings> {
    let mut settings = Cow::Borrowed(&cluster.installation.settings);
    if cluster.hidden.installation {
        let resolved = pod.annotation(RESOLVED).unwrap_or_default();
        let is_ours = |name: &&str| name.starts_with(PREFIX) || resolved.contains(&format!(" of {name}: count from"));
        for name in extended_resources(pod).filter(is_ours).filter_map(|name| name.parse().ok()) {
            settings.to_mut().gpu_resources.push(NamedResource { name, types: Vec::new() });
        }
    }
    settings
}

fn extended_resources(pod: &PodTemplate) -> impl Iterator<Item = &str> {
    let amounts = pod.containers().flat_map(|container| container.amounts());
    let asked = amounts.filter(|amount| amount.limit.is_some_and(|limit| limit != "0"));
    asked.map(|amount| amount.resource).filter(|name| name.contains('/'))
}

impl<'a> Examiner<'a> {
    pub fn new(cluster: &'a Cluster, queued: &'a Queued, role: Role) -> Self {
        Self { cluster, queued, role, waits: BTreeMap::new() }
    }

    pub fn examine(&mut self, pod: &v1::Pod, evidence: &Evidence, subject: Subject) -> Result<Findings> {
        let cluster = self.cluster;
        let template = template_of(pod)?;
        let site = Site { settings: &settings_for(cluster, &template), ..cluster.site() };
        let needs = Needs::of(&template, &site);
        let status = pod.status.clone().unwrap_or_default();
        let is_placed = !template.spec.node_name.is_empty();

        let mut findings = Findings::default();
        if let Some(words) = refusal(&template) {
            findings.problem(&format!("the webhook wrote: {words}"), "Mend that in its Job, and create the Job again");
            return Ok(findings);
        }
        if needs.counts.is_empty() {
            match needs.misfit(site.catalog).filter(|_| !is_placed && !cluster.hidden.nodes) {
                Some(misfit) => _ = findings.problem(&format!("{NEVER}: {misfit}"), CHANGE_REQUEST),
                None => self.explain_no_gpu(&template, &site, &mut findings),
            }
            return Ok(findings);
        }
        if let Some(key) = request_key(template.annotations()).filter(|_| template.annotation(RESOLVED).is_none()) {
            self.report_untranslated(key, &mut findings);
        }
        if is_placed {
            let is_alone = self.role == Role::Alone;
            let (name, uid) = (&pod.name_any(), pod.metadata.uid.as_deref());
            let placed = PlacedPod {
                name,
                uid,
                pod: &template,
                status: &status,
                needs: &needs,
                tasks: &evidence.tasks,
                is_alone,
            };
            placed.examine(cluster, &mut findings);
            let only_gpu_container = placed.only_gpu_container();
            let (exits, shares) = (Exit::all_of(pod), placed.shares());
            Ending { cluster, exits, evidence, only_gpu_container, shares, subject }.report(&mut findings);
        } else if !scheduling_gates(pod).is_empty() {
            self.explain_gates(pod, &mut findings);
        } else {
            findings.append(self.explain_wait(&template, &needs, &status));
        }
        Ok(findings)
    }

    fn explain_gates(&self, pod: &v1::Pod, findings: &mut Findings) {
        match self.queued.owned(|uid| pod.metadata.uid.as_deref() == Some(uid)).next() {
            Some(workload) => queued::report("it", workload, findings),
            None => {
                let text = format!("it is held by the scheduling gate {}", scheduling_gates(pod).join(", "));
                findings.problem(&text, "Look at the queue or controller that owns the gate");
            }
        }
    }

    fn explain_wait(&mut self, pod: &PodTemplate, needs: &Needs, status: &v1::PodStatus) -> Findings {
        let mut words = Vec::from_iter(schedulers_message(status).map(|said| format!("The scheduler says: {said}")));
        if self.cluster.hidden.nodes {
            words.extend(pod.annotation(RESOLVED).map(|said| format!("The webhook wrote: {said}")));
        }
        let spec = &pod.spec;
        let key = json!([
            needs.counts,
            needs.claimed,
            needs.foreign,
            spec.required_terms(),
            spec.node_selector,
            spec.tolerations,
            words
        ]);
        let answer = self.waits.entry(key.to_string()).or_insert_with(|| {
            let mut findings = Findings::default();
            waiting_pod::examine(self.cluster, needs, &words, &mut findings);
            findings
        });
        answer.clone()
    }

    fn explain_no_gpu(&self, pod: &PodTemplate, site: &Site, findings: &mut Findings) {
        let exposure = Exposure::of(pod, site);
        let unknown = extended_resources(pod).next().filter(|_| self.cluster.hidden.installation);
        if let Some(key) = request_key(pod.annotations()) {
            match pod.annotation(RESOLVED) {
                Some(words) => {
                    let text = format!("it has the annotation {key}, and no GPU; the webhook wrote: {words}");
                    findings.problem(&text, "Create it again; an annotation counts only when its pod is created");
                }
                None => self.report_untranslated(key, findings),
            }
        } else if let Some(resource) = unknown {
            findings.skipped(&format!("it asks for {resource}, which may or may not be one of gpuslot's GPUs"));
            return;
        } else if exposure == Exposure::GivenGpus {
            findings.skipped("it asks for none of gpuslot's GPUs, and others may give it some");
        } else if self.role == (Role::Member { others_want_gpus: true }) {
            findings.ok("it asks for no GPU");
        } else {
            let place = if self.role == Role::Alone { "Create it again with" } else { "Give its template" };
            let remedy = format!("{place} the annotation gpuslot.io/accelerator, or a limit on nvidia.com/gpu");
            findings.problem("it asks for no GPU", &remedy);
        }
        if let Exposure::Unguarded(remedy) = exposure {
            findings.note(UNGUARDED).remedy(&remedy.to_string());
        }
    }

    fn report_untranslated(&self, key: &str, findings: &mut Findings) {
        if self.cluster.installation.settings.exempts(&self.cluster.namespace) {
            let text = format!("it has the annotation {key}, but its namespace is exempt from the webhook");
            findings.problem(&text, IN_EXEMPT_NAMESPACE);
        } else {
            let text = format!("it has the annotation {key}, but the webhook did not see it when it was created");
            findings.problem(&text, "Run `gpuslot doctor`, then create the pod again");
        }
    }
}

fn scheduling_gates(pod: &v1::Pod) -> Vec<&str> {
    let gates = pod.spec.as_ref().and_then(|spec| spec.scheduling_gates.as_deref()).unwrap_or_default();
    gates.iter().map(|gate| gate.name.as_str()).collect()
}

fn schedulers_message(status: &v1::PodStatus) -> Option<&str> {
    let scheduled = status.conditions.as_ref()?.iter().find(|condition| condition.type_ == "PodScheduled")?;
    scheduled.message.as_deref()
}
