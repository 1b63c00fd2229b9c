//! The first stage: finding the pod templates in an object's JSON.

mod part;
mod ray;
mod train_job;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::annotations::{is_request, is_users};
use super::kinds::{Family, JOB, KINDS, Kind, TEMPLATE};
use super::queueing::QUEUE_LABEL;
use super::template::{Metadata, PodTemplate, Position, Root};
use super::warning::Warning;
pub use part::{Part, Unreadable};
pub use ray::RayGroup;
pub use train_job::TrainJob;

/// An object that the webhook patches.
pub struct Workload {
    pub kind: &'static Kind,
    pub templates: Vec<PodTemplate>,
    /// Of Ray's kinds, those that have a template.
    pub ray_groups: Vec<RayGroup>,
    pub train_job: Option<TrainJob>,
    /// Of requests on the object itself that do nothing there.
    pub warnings: Vec<Warning>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Owner {
    metadata: Option<Metadata>,
    spec: Option<OwnerSpec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object")]
struct OwnerSpec {
    suspend: Option<bool>,
    /// Kubeflow's kinds keep `suspend` here.
    run_policy: Option<Box<Self>>,
}

impl Workload {
    /// `kind` must be one whose action is `Patch`. A template that is absent is left out.
    pub fn read(kind: &'static Kind, object: &RawValue) -> Result<Self, Unreadable> {
        let whole = Part::whole(object);
        let mut workload =
            Self { kind, templates: Vec::new(), ray_groups: Vec::new(), train_job: None, warnings: Vec::new() };
        if kind.is_pod() {
            let pod: PodTemplate = whole.parse()?;
            let root = pod.metadata.as_ref().map(|metadata| root_of(kind, metadata)).unwrap_or_default();
            workload.templates.push(PodTemplate { root, ..pod });
            return Ok(workload);
        }
        let Owner { metadata, spec } = whole.parse()?;
        let metadata = metadata.unwrap_or_default();
        let is_suspended = spec.is_some_and(|spec| spec.is_suspended());
        let root = Root { is_suspended, is_partial: kind.family == Family::Trainer, ..root_of(kind, &metadata) };
        if root.is_partial {
            let train_job = TrainJob::read(&whole, &metadata)?;
            workload.templates.push(train_job.template()?);
            workload.train_job = Some(train_job);
        } else {
            workload.templates = read_templates(kind, &whole)?;
        }
        if kind.family == Family::Ray {
            workload.ray_groups = RayGroup::read_all(kind, &whole)?;
        }
        for template in &mut workload.templates {
            template.root = root;
            template.usual_container = usual_container(kind, template);
        }
        workload.pass_on(metadata);
        Ok(workload)
    }

    pub fn ray_group_of(&self, template: &PodTemplate) -> Option<&RayGroup> {
        let path = template.path.strip_suffix("/template")?;
        self.ray_groups.iter().find(|group| group.path == path)
    }

    /// With several templates, a request on the object could mean any of them.
    fn pass_on(&mut self, metadata: Metadata) {
        self.warnings.extend(misplaced_labels(&metadata));
        match self.templates.as_mut_slice() {
            [only] if self.kind.templates == JOB.templates => only.owner = Some(metadata),
            [only] => {
                let inherited = &mut only.owner.get_or_insert_default().annotations;
                for (key, value) in metadata.annotations.into_iter().filter(|(key, _)| is_users(key)) {
                    inherited.entry(key).or_insert(value);
                }
            }
            _ => self.warnings.extend(misplaced_annotations(self.kind.name, &metadata)),
        }
    }
}

impl OwnerSpec {
    fn is_suspended(&self) -> bool {
        self.suspend == Some(true) || self.run_policy.as_ref().is_some_and(|policy| policy.suspend == Some(true))
    }
}

fn root_of(own: &Kind, metadata: &Metadata) -> Root {
    // An object may have an owner only so that it is deleted with that.
    let made_it = |maker: &Kind| match maker.family {
        _ if !own.is_pod() => maker.makes_workloads && metadata.is_owned_by(maker.name),
        Family::Labelling(label) => metadata.has_owner() && metadata.labels.contains_key(label),
        _ => maker.is_patched() && !maker.is_pod() && metadata.is_owned_by(maker.name),
    };
    Root {
        names_a_queue: metadata.labels.contains_key(QUEUE_LABEL),
        has_owner: metadata.has_owner(),
        is_child: KINDS.iter().any(made_it),
        ..Root::default()
    }
}

fn read_templates(kind: &Kind, whole: &Part) -> Result<Vec<PodTemplate>, Unreadable> {
    let mut templates = Vec::new();
    for pointer in kind.templates {
        // A template of Jobs passes its metadata on, as a Job does.
        let of_jobs = pointer.strip_suffix(TEMPLATE).filter(|outer| !outer.is_empty());
        let inner = if of_jobs.is_some() { TEMPLATE } else { "" };
        for outer in whole.find(of_jobs.unwrap_or(pointer))? {
            let Some(part) = outer.find(inner)?.pop() else {
                continue;
            };
            let owner = if of_jobs.is_some() { outer.parse::<Owner>()?.metadata } else { None };
            let template = part.parse()?;
            templates.push(PodTemplate {
                path: part.path,
                key: part.key,
                owner: owner.or_else(|| Some(Metadata::default())),
                ..template
            });
        }
    }
    Ok(templates)
}

fn usual_container(kind: &Kind, template: &PodTemplate) -> Option<Position> {
    let containers = &template.spec.containers;
    let first = containers.first().map(|_| Position::App(0));
    match kind.family {
        Family::Kubeflow(name) => containers.iter().position(|one| one.name == name).map(Position::App).or(first),
        Family::Ray => first,
        Family::Plain | Family::Trainer | Family::Labelling(_) => None,
    }
}

/// Each template that the object has, with its JSON pointer.
pub fn templates_of(kind: &Kind, object: &RawValue) -> Result<Vec<(String, Value)>, Unreadable> {
    let whole = Part::whole(object);
    if kind.family == Family::Trainer {
        let metadata = whole.parse::<Owner>()?.metadata.unwrap_or_default();
        return Ok(vec![(kind.templates[0].into(), TrainJob::read(&whole, &metadata)?.pod())]);
    }
    let mut templates = Vec::new();
    for pointer in kind.templates {
        for part in whole.find(pointer)? {
            let fields = part.parse()?;
            templates.push((part.path, Value::Object(fields)));
        }
    }
    Ok(templates)
}

/// For an object of this kind that passes no annotation on to its pods.
pub fn misplaced_annotations(kind: &str, metadata: &Metadata) -> Option<Warning> {
    let key = metadata.annotations.keys().find(|key| is_request(key))?;
    Some(Warning::MisplacedRequest { key: key.clone(), kind: kind.into() })
}

pub fn misplaced_labels(metadata: &Metadata) -> Option<Warning> {
    metadata.labels.keys().find(|key| is_request(key)).cloned().map(Warning::RequestAsLabel)
}
