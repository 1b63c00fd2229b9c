//! Listing pods for people.

use std::collections::BTreeSet;

use crate::text::some_of;

/// As in `while lab/a holds it`.
pub fn while_held_by(pods: &BTreeSet<String>) -> String {
    let verb = if pods.len() == 1 { "holds" } else { "hold" };
    format!("while {} {verb} it", some_of(&Vec::from_iter(pods.iter().map(String::as_str))))
}
