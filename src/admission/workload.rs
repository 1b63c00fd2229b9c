//! The first stage: finding the pod templates in an object's JSON.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::kinds::Kind;
use super::queueing::QUEUE_LABEL;
use super::template::{Metadata, PodTemplate, Root};

/// An object that the webhook patches.
pub struct Workload {
    pub kind: &'static Kind,
    pub templates: Vec<PodTemplate>,
    pub is_suspended: bool,
}

/// A part of an object that has not been parsed.
pub struct Part<'a> {
    /// Its JSON pointer.
    pub path: String,
    pub json: &'a RawValue,
}

/// An object has a value of the wrong type. That is a fault and no denial.
#[derive(Debug, thiserror::Error)]
#[error("{place:.100}: {cause}")]
pub struct Unreadable {
    /// As in `spec.containers[0].name`. It is cut short in the message, so that the cause is seen.
    place: String,
    cause: String,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct Owner {
    metadata: Option<Metadata>,
    spec: Option<OwnerSpec>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object")]
struct OwnerSpec {
    suspend: Option<bool>,
}

impl Workload {
    /// `kind` must be one whose action is `Patch`. A template that is absent is left out.
    pub fn read(kind: &'static Kind, object: &RawValue) -> Result<Self, Unreadable> {
        let mut owner = None;
        let mut root = Root::default();
        if !kind.is_pod() {
            let Owner { metadata, spec } = Part::whole(object).parse()?;
            root.is_suspended = spec.is_some_and(|spec| spec.suspend == Some(true));
            root.names_a_queue = metadata.as_ref().is_some_and(|metadata| metadata.labels.contains_key(QUEUE_LABEL));
            owner = Some(metadata.unwrap_or_default());
        }
        let mut templates = Vec::new();
        for part in templates_of(kind, object)? {
            let template: PodTemplate = part.parse()?;
            templates.push(PodTemplate { path: part.path, owner: owner.clone(), root, ..template });
        }
        Ok(Self { kind, templates, is_suspended: root.is_suspended })
    }
}

/// The templates that the object has.
pub fn templates_of<'a>(kind: &Kind, object: &'a RawValue) -> Result<Vec<Part<'a>>, Unreadable> {
    let mut templates = Vec::new();
    for pointer in kind.templates {
        let mut parts = vec![Part::whole(object)];
        for step in pointer.split('/').skip(1) {
            let mut inner = Vec::new();
            for part in &parts {
                match step {
                    "*" => inner.extend(part.items()?),
                    name => inner.extend(part.field(name)?),
                }
            }
            parts = inner;
        }
        templates.extend(parts);
    }
    Ok(templates)
}

impl<'a> Part<'a> {
    pub fn whole(object: &'a RawValue) -> Self {
        Self { path: String::new(), json: object }
    }

    pub fn parse<View: DeserializeOwned>(&self) -> Result<View, Unreadable> {
        self.parse_borrowing()
    }

    /// `None` if it is absent or null.
    fn field(&self, name: &str) -> Result<Option<Self>, Unreadable> {
        let mut fields: BTreeMap<String, Option<&RawValue>> = self.parse_borrowing()?;
        let json = fields.remove(name).flatten();
        Ok(json.map(|json| Self { path: format!("{}/{name}", self.path), json }))
    }

    fn items(&self) -> Result<Vec<Self>, Unreadable> {
        let items: Vec<&RawValue> = self.parse_borrowing()?;
        let part = |(index, json)| Self { path: format!("{}/{index}", self.path), json };
        Ok(items.into_iter().enumerate().map(part).collect())
    }

    fn parse_borrowing<View: Deserialize<'a>>(&self) -> Result<View, Unreadable> {
        if let Ok(view) = serde_json::from_str(self.json.get()) {
            return Ok(view);
        }
        // Keeping track of the place is slow, so it is done only for what is known to fail.
        let mut deserializer = serde_json::Deserializer::from_str(self.json.get());
        serde_path_to_error::deserialize(&mut deserializer).map_err(|error| Unreadable::new(&self.path, &error))
    }
}

impl Unreadable {
    fn new(path: &str, error: &serde_path_to_error::Error<serde_json::Error>) -> Self {
        let place = format!("{}.{}", path.replace('/', "."), error.path());
        let place = place.trim_matches('.');
        // The line and column are within this part, and would mislead.
        let position = format!(" at line {} column {}", error.inner().line(), error.inner().column());
        Self {
            place: if place.is_empty() { "the object".into() } else { place.into() },
            cause: error.inner().to_string().trim_end_matches(&position).into(),
        }
    }
}
