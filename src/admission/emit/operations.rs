//! Writing the operations of a JSON patch, into maps and lists that may not exist yet.

use std::collections::BTreeMap;

use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, CopyOperation, PatchOperation, RemoveOperation, ReplaceOperation};
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Default)]
pub struct Operations(Vec<PatchOperation>);

impl Operations {
    pub fn into_vec(self) -> Vec<PatchOperation> {
        self.0
    }

    /// Sets a field whether or not it is there, or puts an item in front of the one at that index.
    pub fn add(&mut self, path: PointerBuf, value: Value) {
        self.0.push(PatchOperation::Add(AddOperation { path, value }));
    }

    /// As `add`, with a value that the object has already.
    pub fn copy(&mut self, from: PointerBuf, path: PointerBuf) {
        self.0.push(PatchOperation::Copy(CopyOperation { from, path }));
    }

    pub fn replace(&mut self, path: PointerBuf, value: Value) {
        self.0.push(PatchOperation::Replace(ReplaceOperation { path, value }));
    }

    pub fn remove(&mut self, path: PointerBuf) {
        self.0.push(PatchOperation::Remove(RemoveOperation { path }));
    }

    /// Sets those of `entries` that the map lacks. An empty map may be absent, so it is written whole.
    pub fn insert_all<V: PartialEq + Serialize>(
        &mut self,
        map: &PointerBuf,
        present: &BTreeMap<String, V>,
        entries: &BTreeMap<String, V>,
    ) {
        if present.is_empty() && !entries.is_empty() {
            return self.add(map.clone(), json!(entries));
        }
        for (key, value) in entries {
            if present.get(key) != Some(value) {
                self.add(map.with_trailing_token(key), json!(value));
            }
        }
    }

    /// Adds to the end of a list of this length. An empty list may be absent, so it is written whole.
    pub fn append_all(&mut self, list: &PointerBuf, length: usize, items: &[impl Serialize]) {
        if length == 0 && !items.is_empty() {
            return self.add(list.clone(), json!(items));
        }
        for (offset, item) in items.iter().enumerate() {
            self.add(list.with_trailing_token(length + offset), json!(item));
        }
    }
}
