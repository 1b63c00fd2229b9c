//! A plan in words, for `gpuslot explain` and the annotation `gpuslot.io/resolved`.

use super::changes::{ContainerPlan, EnvChange, Gpus, Plan};
use crate::admission::intent::Ask;
use crate::admission::resolve::is_share;
use crate::admission::source::Source;
use crate::api::RUN_PATH;
use crate::api::dra::is_claimed;
use crate::gpu::ResourceName;

/// One field, its value, and who decided it.
#[derive(Debug)]
pub struct Decision {
    /// `None` for the pod as a whole.
    pub container: Option<String>,
    pub field: String,
    pub value: String,
    pub source: Source,
}

impl Plan {
    /// What each container gets, and what the site's rules add.
    pub fn request_decisions(&self) -> Vec<Decision> {
        let mut decisions = Vec::new();
        for container in self.containers.values() {
            if let Gpus::Declined(key) = &container.gpus {
                decisions.push(container.decision("count", "0", Source::Annotation(key.clone())));
            }
        }
        for outcome in &self.rule_outcomes {
            decisions.push(Decision {
                container: None,
                field: outcome.field.clone(),
                value: outcome.value.clone(),
                source: outcome.source.clone(),
            });
        }
        for container in self.containers.values() {
            if let Gpus::Granted { ask, resource } = &container.gpus {
                decisions.extend(container.grant_decisions(ask, resource));
            }
        }
        decisions
    }

    /// What the pod prefers, what the guard does, and which commands are wrapped.
    pub fn pod_decisions(&self) -> Vec<Decision> {
        let mut decisions = Vec::new();
        if let Some(packing) = &self.packing {
            let value = if packing.smaller_cards.is_empty() { "fuller nodes" } else { "fuller nodes, smaller cards" };
            decisions.push(Decision {
                container: None,
                field: "prefers".into(),
                value: value.into(),
                source: Source::Packing,
            });
        }
        for container in self.containers.values() {
            match &container.env {
                Some(EnvChange::Void(variable)) => decisions.push(container.decision(variable, "void", Source::Guard)),
                Some(EnvChange::Remove(variables)) => {
                    decisions
                        .extend(variables.iter().map(|one| container.decision(one.name, "removed", Source::Guard)));
                }
                None => {}
            }
        }
        for container in self.containers.values() {
            if container.wrap.is_some() {
                decisions.push(container.decision("command", format!("{RUN_PATH} -- …"), Source::Privileged));
            }
        }
        decisions
    }

    /// What each container gets, in one line.
    pub(super) fn summary(&self) -> String {
        let mut sentences = Vec::new();
        for container in self.containers.values() {
            let Gpus::Granted { ask, resource } = &container.gpus else {
                continue;
            };
            let types = if let Some(uuid) = &ask.request.uuid {
                uuid.to_string()
            } else if ask.request.types.is_empty() {
                "any type".into()
            } else {
                format!("type {} from {}", ask.request.type_names(), ask.type_source)
            };
            let name = &container.name;
            sentences.push(format!(
                "{name} gets {} of {resource}: count from {}, {types}{}",
                ask.count(),
                ask.count_source,
                share_in_words(ask, resource)
            ));
        }
        if sentences.is_empty() { "no GPU".into() } else { sentences.join("; ") }
    }
}

/// A clause to end a summary with. It is empty where nobody asked for a share.
fn share_in_words(ask: &Ask, resource: &ResourceName) -> String {
    let Some(source) = &ask.share_source else {
        return String::new();
    };
    match (ask.request.share, is_share(resource)) {
        (Some(size), true) => format!(", a share of at least {size} from {source}"),
        (Some(size), false) => format!(", not a share since none fits the {size} from {source}"),
        (None, _) => format!(", not a share since none fits the default from {source}"),
    }
}

impl ContainerPlan {
    fn decision(&self, field: &str, value: impl ToString, source: Source) -> Decision {
        Decision { container: Some(self.name.clone()), field: field.into(), value: value.to_string(), source }
    }

    fn grant_decisions(&self, ask: &Ask, resource: &ResourceName) -> Vec<Decision> {
        let request = &ask.request;
        let types = if request.types.is_empty() { "any".into() } else { request.type_names() };
        let mut decisions = vec![
            self.decision("count", ask.count(), ask.count_source.clone()),
            self.decision("type", types, ask.type_source.clone()),
        ];
        // Only an annotation can set these four.
        let annotation = ask.annotation.clone().map_or(Source::Default, Source::Annotation);
        if let Some(memory) = request.memory {
            decisions.push(self.decision("memory", memory, annotation.clone()));
        }
        if let Some(capability) = request.capability {
            decisions.push(self.decision("capability", capability, annotation.clone()));
        }
        if let Some(uuid) = &request.uuid {
            decisions.push(self.decision("uuid", uuid, annotation.clone()));
        }
        if let Some(shared) = request.shared {
            decisions.push(self.decision("shared", shared, annotation));
        }
        if let Some(source) = &ask.share_source {
            let size = request.share.map_or("none fits".into(), |size| size.to_string());
            decisions.push(self.decision("share", size, source.clone()));
        }
        let is_own = ask.own_resource.as_ref() == Some(resource);
        let source = match (request.share, is_share(resource)) {
            (Some(_), false) => Source::NoShare,
            _ if is_claimed(resource) => Source::Nodes,
            _ if is_own => Source::Container(resource.to_string()),
            (Some(_), true) => Source::SmallestShare,
            (None, _) => Source::Nodes,
        };
        decisions.push(self.decision("resource", resource, source));
        decisions
    }
}
