//! What the user asks about.

use anyhow::{Result, ensure};

use crate::text::quoted;

pub enum Target<'a> {
    Pod(&'a str),
    Node(&'a str),
    /// The kind is as it was written, and only the cluster can tell what that means.
    Workload {
        kind: &'a str,
        name: &'a str,
    },
}

impl<'a> Target<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let (kind, name) = text.split_once('/').unwrap_or(("pod", text));
        ensure!(
            is_name(kind) && is_name(name),
            "{} names no object; write POD or KIND/NAME, as in job/train, and give the namespace with -n",
            quoted(text)
        );
        Ok(match kind.to_ascii_lowercase().trim_end_matches('.').trim_end_matches(".v1") {
            "pod" | "pods" | "po" => Self::Pod(name),
            "node" | "nodes" | "no" => Self::Node(name),
            _ => Self::Workload { kind, name },
        })
    }
}

/// It becomes a part of a URL.
fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}
