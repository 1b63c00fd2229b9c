//! Listing nodes and pods for people.

use std::collections::BTreeSet;

/// A few names, and how many more there are.
pub fn some_of(names: &[&str]) -> String {
    const MAX_SHOWN: usize = 8;
    match names.split_at_checked(MAX_SHOWN) {
        Some((shown, rest)) if !rest.is_empty() => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// As in `while lab/a holds it`.
pub fn while_held_by(pods: &BTreeSet<String>) -> String {
    let verb = if pods.len() == 1 { "holds" } else { "hold" };
    format!("while {} {verb} it", some_of(&Vec::from_iter(pods.iter().map(String::as_str))))
}
