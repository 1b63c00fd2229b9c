//! The options that several commands share.

use crate::text::is_dns_name;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Wide,
    Json,
    Yaml,
}

/// It goes into a URL, where any other text would name something else.
pub fn parse_namespace(text: &str) -> Result<String, &'static str> {
    if !is_dns_name(text) || text.contains('.') {
        return Err("a namespace's name has only lower-case letters, digits and dashes; `kubectl get ns` lists them");
    }
    Ok(text.into())
}
