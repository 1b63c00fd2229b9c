//! Reading what users wrote, and showing it back to them safely.

mod figures;
mod reader;

use serde::de::DeserializeOwned;
use serde_json::Value;

pub use figures::{duration, gibibytes, percentage};
pub use reader::{MAX_MANIFEST_SIZE, helm_values, nvidia_config, yaml, yaml_documents};

const MAX_QUOTE_LENGTH: usize = 80;

/// In quotes, with control characters escaped, and cut short if it is long.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTE_LENGTH) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// A few names, and how many more there are.
pub fn some_of(names: &[&str]) -> String {
    const MAX_SHOWN: usize = 8;
    match names.split_at_checked(MAX_SHOWN) {
        Some((shown, rest)) if !rest.is_empty() => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => names.join(", "),
    }
}

/// With nothing left that a terminal would act on.
pub fn printable(text: &str) -> String {
    let reorders = |c: char| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.replace(|c: char| c.is_control() || reorders(c), "\u{fffd}")
}

/// Reads settings from a document. A key with no value counts as absent, and an error names its place.
pub fn typed<T: DeserializeOwned>(mut document: Value) -> Result<T, String> {
    if document.is_null() {
        document = Value::Object(Default::default());
    }
    if let Some(fields) = document.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    serde_path_to_error::deserialize(document).map_err(with_advice)
}

/// The cause, and the remedy for the commonest slip in YAML.
pub fn with_advice(cause: impl ToString) -> String {
    let cause = cause.to_string();
    if cause.contains("null, expected a string") {
        format!("{cause}; give it a value, or leave it out")
    } else if cause.contains("expected a string") {
        format!("{cause}; put the value in quotes")
    } else {
        cause
    }
}

fn is_bounded_name(name: &str, longest: usize, inner: impl Fn(char) -> bool) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    name.len() <= longest && name.starts_with(edge) && name.ends_with(edge) && name.chars().all(inner)
}

pub fn is_dns_name(name: &str) -> bool {
    let inner = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    name.len() <= 253 && name.split('.').all(|part| is_bounded_name(part, 63, inner))
}

pub fn is_label(key: &str, value: &str) -> bool {
    let is_name = |name: &str| is_bounded_name(name, 63, |c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let key_is_valid = key.split_once('/').map_or(is_name(key), |(domain, name)| is_dns_name(domain) && is_name(name));
    key_is_valid && (value.is_empty() || is_name(value))
}
