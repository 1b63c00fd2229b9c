//! Reading the files that `gpuslot explain` is given.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Error, Result, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::k8s::node::Node;
use crate::text::{self, MAX_MANIFEST_SIZE};

/// `-` is standard input.
fn read(path: &Path) -> Result<String> {
    let source: Box<dyn Read> =
        if path == "-" { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
    let text = std::io::read_to_string(source.take(MAX_MANIFEST_SIZE as u64 + 1))?;
    ensure!(text.len() <= MAX_MANIFEST_SIZE, "it is larger than {} MiB", MAX_MANIFEST_SIZE >> 20);
    Ok(text)
}

/// An error names the file.
pub fn reading<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    read(path).and_then(|text| parse(&text)).with_context(|| format!("cannot read {}", path.display()))
}

/// The objects of each document, with lists opened.
fn objects_in(source: &str) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    for mut document in text::yaml_documents(source).map_err(Error::msg)? {
        if let Some(items) = document.get_mut("items") {
            document = items.take();
        }
        match document {
            Value::Array(items) => objects.extend(items),
            single => objects.push(single),
        }
    }
    ensure!(objects.iter().all(Value::is_object), "it holds something that is no Kubernetes object");
    Ok(objects)
}

/// An error names the place.
pub fn view<View: DeserializeOwned>(object: &Value) -> Result<View> {
    serde_path_to_error::deserialize(object).map_err(|error| Error::msg(text::with_advice(error)))
}

pub fn objects(path: &Path) -> Result<Vec<Value>> {
    reading(path, objects_in)
}

pub fn nodes(path: &Path) -> Result<Vec<Node>> {
    reading(path, |source| {
        let objects = objects_in(source)?;
        ensure!(!source.trim().is_empty(), "it is empty; make it with `kubectl get nodes -o yaml`");
        ensure!(
            objects.iter().all(is_node),
            "it holds something that is no Node; make it with `kubectl get nodes -o yaml`"
        );
        objects.iter().map(view).collect()
    })
}

fn is_node(object: &Value) -> bool {
    object.get("kind").is_none_or(|kind| kind == "Node") && object["metadata"]["name"].is_string()
}
