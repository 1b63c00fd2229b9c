//! The JSON patch between two copies of a view.

use std::collections::BTreeMap;
use std::sync::Arc;

use json_patch::Patch;
use serde::Serialize;
use serde_json::{Value, json};

/// Most of an object stays as it was, and turning that part into JSON would cost more than the rest of a review.
pub trait Compared: PartialEq {
    /// Takes out of both what they have in common, and keeps the path to each difference.
    fn drop_common(&mut self, _other: &mut Self) {}
}

pub fn patch<View: Compared + Serialize>(mut before: View, mut after: View) -> Patch {
    before.drop_common(&mut after);
    json_patch::diff(&json!(before), &json!(after))
}

impl Compared for bool {}
impl Compared for String {}
impl Compared for Value {}

impl<T: Default + PartialEq> Compared for Arc<T> {
    fn drop_common(&mut self, other: &mut Self) {
        if self == other {
            *self = Arc::default();
            other.clone_from(self);
        }
    }
}

impl<T: Compared> Compared for Option<T> {
    fn drop_common(&mut self, other: &mut Self) {
        if self == other {
            (*self, *other) = (None, None);
        } else if let (Some(own), Some(other)) = (self, other) {
            own.drop_common(other);
        }
    }
}

impl<T: Compared> Compared for Vec<T> {
    fn drop_common(&mut self, other: &mut Self) {
        self.iter_mut().zip(other).for_each(|(own, other)| own.drop_common(other));
    }
}

impl<T: PartialEq> Compared for BTreeMap<String, T> {
    fn drop_common(&mut self, other: &mut Self) {
        self.retain(|key, value| other.get(key) != Some(value) || other.remove(key).is_none());
    }
}
