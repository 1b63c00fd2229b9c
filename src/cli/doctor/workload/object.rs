//! A workload of any kind, read by the fields that controllers have in common.

use kube::Client;
use kube::api::GetParams;
use kube::core::Request;
use serde_json::Value;

use crate::cli::connection::has_code;
use crate::cli::doctor::discovery::ServedKind;

/// Where kinds without conditions say how they are: Volcano's Job, Argo's Workflow and RayJob.
const PHASES: [&str; 3] = ["/status/state/phase", "/status/phase", "/status/jobDeploymentStatus"];
const MESSAGES: [&str; 3] = ["/status/state/message", "/status/message", "/status/reason"];
/// Argo has `Error`, and sets its condition `Completed` however a Workflow ends. Volcano has `Aborted` and `Terminated`.
const BAD_ENDS: [&str; 5] = ["Failed", "Error", "Aborted", "Terminated", "ValidationFailed"];

pub struct Object {
    pub kind: ServedKind,
    pub json: Value,
}

pub enum Ending {
    Succeeded,
    /// With its controller's words.
    Failed(String),
}

/// How many pods a controller has, and how many it should have by now.
pub struct Tally {
    pub present: u64,
    pub wanted: u64,
}

impl Object {
    pub async fn get(client: &Client, kind: &ServedKind, namespace: &str, name: &str) -> kube::Result<Option<Self>> {
        let request = Request::new(kind.path(namespace)).get(name, &GetParams::default());
        match client.request(request.map_err(kube::Error::BuildRequest)?).await {
            Ok(json) => Ok(Some(Self { kind: kind.clone(), json })),
            Err(error) if has_code(&error, 404) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn text(&self, pointer: &str) -> Option<&str> {
        self.json.pointer(pointer)?.as_str()
    }

    pub fn uid(&self) -> &str {
        self.text("/metadata/uid").unwrap_or_default()
    }

    /// As in `job/train`.
    pub fn title(&self) -> String {
        format!("{}/{}", self.kind.name.to_lowercase(), self.text("/metadata/name").unwrap_or_default())
    }

    pub fn is(&self, built_in_kind: &str) -> bool {
        self.kind.is_built_in() && self.kind.name == built_in_kind
    }

    /// The field by which it is, as in `spec.suspend`. Kubeflow's kinds have the second.
    pub fn suspension(&self) -> Option<String> {
        let mut switches = ["/spec/suspend", "/spec/runPolicy/suspend"].into_iter();
        let set = switches.find(|pointer| self.json.pointer(pointer).is_some_and(|value| value == true))?;
        Some(set[1..].replace('/', "."))
    }

    pub fn ending(&self) -> Option<Ending> {
        if let Some(words) = self.condition("Failed") {
            return Some(Ending::Failed(words));
        }
        let phase = PHASES.iter().find_map(|field| self.text(field)).unwrap_or_default();
        // A RayJob is `Complete` once its program has ended, and says apart how that went.
        let outcome = self.text("/status/jobStatus").filter(|_| phase == "Complete").unwrap_or(phase);
        if outcome == "STOPPED" || BAD_ENDS.iter().any(|word| outcome.eq_ignore_ascii_case(word)) {
            let words = MESSAGES.iter().filter_map(|field| self.text(field)).find(|words| !words.is_empty());
            return Some(Ending::Failed(words.unwrap_or(outcome).into()));
        }
        let is_so = |word: &&str| phase.eq_ignore_ascii_case(word) || self.condition(word).is_some();
        ["Complete", "Completed", "Succeeded"].iter().any(is_so).then_some(Ending::Succeeded)
    }

    /// The words of a condition that holds.
    pub fn condition(&self, kind: &str) -> Option<String> {
        self.conditions().find(|one| one["type"] == kind && one["status"] == "True").map(words_of)
    }

    /// What its controller has to say, for a kind whose status means nothing to us.
    pub fn remarks(&self) -> Vec<String> {
        let conditions = self.conditions().filter(|one| one["type"].is_string() && one["message"].is_string());
        let remark = |one: &Value| format!("{}={}: {}", text(&one["type"]), text(&one["status"]), words_of(one));
        let fields = PHASES.iter().chain(&MESSAGES);
        conditions.map(remark).chain(fields.filter_map(|field| self.text(field)).map(Into::into)).collect()
    }

    /// `None` for a kind whose counts are not known.
    pub fn tally(&self) -> Option<Tally> {
        let number = |pointer: &str| self.json.pointer(pointer).and_then(Value::as_u64);
        let count = |pointer| number(pointer).unwrap_or(0);
        if self.ending().is_some() || self.suspension().is_some() {
            Some(Tally { present: 0, wanted: 0 })
        } else if self.is("Job") {
            let (at_once, done) = (number("/spec/parallelism").unwrap_or(1), count("/status/succeeded"));
            // With no number of completions, the first success is the sign to start no more.
            let to_do = number("/spec/completions").unwrap_or(if done > 0 { 0 } else { at_once }).saturating_sub(done);
            Some(Tally { present: count("/status/active"), wanted: at_once.min(to_do) })
        } else if self.is("DaemonSet") {
            let wanted = number("/status/desiredNumberScheduled")?;
            Some(Tally { present: count("/status/currentNumberScheduled"), wanted })
        } else {
            let wanted = number("/spec/replicas").filter(|wanted| self.kind.is_built_in() || *wanted == 0)?;
            Some(Tally { present: count("/status/replicas"), wanted })
        }
    }

    fn conditions(&self) -> impl Iterator<Item = &Value> {
        self.json["status"]["conditions"].as_array().into_iter().flatten()
    }
}

fn words_of(condition: &Value) -> String {
    condition["message"].as_str().unwrap_or(text(&condition["reason"])).into()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
