//! Walking into an object's JSON without parsing all of it.

use std::collections::BTreeMap;

use json_patch::jsonptr::Token;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::admission::kinds::{EACH_ITEM, EACH_VALUE};

/// A part of an object that has not been parsed.
#[derive(Clone)]
pub struct Part<'a> {
    /// Its JSON pointer.
    pub path: String,
    /// The same, with each item of a list by its name where it has one.
    pub key: String,
    json: &'a RawValue,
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
struct Named {
    #[serde(alias = "groupName")]
    name: String,
}

impl<'a> Part<'a> {
    pub fn whole(object: &'a RawValue) -> Self {
        Self { path: String::new(), key: String::new(), json: object }
    }

    pub fn parse<View: DeserializeOwned>(&self) -> Result<View, Unreadable> {
        self.parse_borrowing()
    }

    /// Its spec, labels and annotations. `managedFields` may be large, and no limit counts it.
    pub fn without_managed_fields(&self) -> Result<Value, Unreadable> {
        let field = |pointer| self.find(pointer)?.pop().map(|part| part.parse::<Value>()).transpose();
        let metadata = json!({"labels": field("/metadata/labels")?, "annotations": field("/metadata/annotations")?});
        Ok(json!({"metadata": metadata, "spec": field("/spec")?}))
    }

    /// The parts at a path of the table of kinds. What is absent or null is left out.
    pub fn find(&self, pointer: &str) -> Result<Vec<Self>, Unreadable> {
        let mut parts = vec![self.clone()];
        for step in pointer.split('/').skip(1) {
            let mut inner = Vec::new();
            for part in &parts {
                match step {
                    EACH_ITEM => inner.extend(part.items()?),
                    EACH_VALUE => inner.extend(part.fields(|_| true)?),
                    name => inner.extend(part.fields(|other| other == name)?),
                }
            }
            parts = inner;
        }
        Ok(parts)
    }

    fn fields(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<Self>, Unreadable> {
        let fields: BTreeMap<String, Option<&RawValue>> = self.parse_borrowing()?;
        let wanted = fields.into_iter().filter(|(name, _)| is_wanted(name));
        Ok(wanted.filter_map(|(name, json)| Some(self.inner(&name, &name, json?))).collect())
    }

    fn items(&self) -> Result<Vec<Self>, Unreadable> {
        let items: Vec<&RawValue> = self.parse_borrowing()?;
        let part = |(index, json): (usize, &'a RawValue)| {
            let index = index.to_string();
            let named = serde_json::from_str::<Named>(json.get());
            self.inner(&index, named.as_ref().map_or(&index, |named| &named.name), json)
        };
        Ok(items.into_iter().enumerate().map(part).collect())
    }

    fn inner(&self, step: &str, name: &str, json: &'a RawValue) -> Self {
        let path = format!("{}/{}", self.path, Token::new(step).encoded());
        Self { path, key: format!("{}/{name}", self.key), json }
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
