//! Reading YAML and JSON, within limits that keep a small file from taking much memory or time.

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{DuplicateKeyPolicy, Error, Options};

/// Room for every Node of the largest cluster.
pub const MAX_MANIFEST_SIZE: usize = 256 << 20;
const MAX_DOCUMENTS: usize = 100_000;

struct Limits {
    bytes: usize,
    depth: usize,
    /// What aliases may add: keys, values, maps and lists.
    aliased_values: usize,
    /// What aliases may add to twice the size of the file.
    aliased_bytes: usize,
}

/// The servers read these, in little memory. A ConfigMap holds 1 MiB.
const SETTINGS: Limits = Limits { bytes: 2 << 20, depth: 64, aliased_values: 100_000, aliased_bytes: 4 << 20 };
/// Only the command line reads these. They may be nested as deep as a review.
const MANIFESTS: Limits =
    Limits { bytes: MAX_MANIFEST_SIZE, depth: 128, aliased_values: 1_000_000, aliased_bytes: 64 << 20 };

/// A file of settings, which has at most one document.
pub fn yaml(source: &str) -> Result<Value, String> {
    only_document(SETTINGS.read(source, SETTINGS.options(source))?)
}

/// The chart's values.
pub fn helm_values(source: &str) -> Result<Value, String> {
    only_document(SETTINGS.read(source, as_kubernetes_reads(SETTINGS.options(source)))?)
}

/// The documents of a config file, as NVIDIA's plugin reads them. Of a key that is given twice, the last counts.
pub fn nvidia_config(source: &str) -> Result<Vec<Value>, String> {
    let mut options = as_kubernetes_reads(SETTINGS.options(source));
    options.duplicate_keys = DuplicateKeyPolicy::LastWins;
    SETTINGS.read(source, options)
}

/// The documents of a manifest, less the empty ones.
pub fn yaml_documents(source: &str) -> Result<Vec<Value>, String> {
    // Keys have types here too, so that a bare `on` becomes "true", as it does in kubectl.
    let documents: Vec<serde_value::Value> = MANIFESTS.parse(source, as_kubernetes_reads(MANIFESTS.options(source)))?;
    let as_json = |document| serde_json::to_value(document).map_err(|cause| format!("{cause}; put it in quotes"));
    documents.into_iter().filter(|document| *document != serde_value::Value::Unit).map(as_json).collect()
}

/// kubectl and Helm read YAML 1.1, in which `0400` is octal, and `yes` and `off` are booleans.
fn as_kubernetes_reads(mut options: Options) -> Options {
    options.legacy_octal_numbers = true;
    options.strict_booleans = false;
    options
}

fn only_document(mut documents: Vec<Value>) -> Result<Value, String> {
    if documents.len() > 1 {
        return Err("it holds several YAML documents; keep one".into());
    }
    Ok(documents.pop().unwrap_or_default())
}

impl Limits {
    fn read(&self, source: &str, options: Options) -> Result<Vec<Value>, String> {
        let documents: Vec<Value> = self.parse(source, options)?;
        Ok(documents.into_iter().filter(|document| !document.is_null()).collect())
    }

    fn parse<Document: DeserializeOwned>(&self, source: &str, options: Options) -> Result<Vec<Document>, String> {
        if source.len() > self.bytes {
            return Err(format!("it is larger than {} MiB", self.bytes >> 20));
        }
        serde_saphyr::from_multiple_with_options(source, options).map_err(|error| self.in_our_words(&error))
    }

    /// What the size of the file bounds already has no limit of its own.
    fn options(&self, source: &str) -> Options {
        // The parser counts a map or a list twice, at its start and at its end.
        let aliased_events = 2 * self.aliased_values;
        let all_bytes = 2 * source.len() + self.aliased_bytes;
        serde_saphyr::options! {
            with_snippet: false,
            strict_booleans: true,
            emit_comments: false,
            alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: aliased_events },
            budget: serde_saphyr::budget! {
                max_depth: self.depth,
                max_documents: MAX_DOCUMENTS,
                max_nodes: source.len() + self.aliased_values,
                max_total_scalar_bytes: all_bytes,
                max_recorded_anchor_events: aliased_events,
                max_recorded_anchor_bytes: all_bytes,
                enforce_alias_anchor_ratio: false,
                max_aliases: usize::MAX,
                max_anchors: usize::MAX,
                max_events: usize::MAX,
                max_merge_keys: usize::MAX,
                flow_nesting_limit: usize::MAX,
            },
        }
    }

    fn in_our_words(&self, error: &Error) -> String {
        let cause = match error {
            Error::AliasError { error, .. } => return self.in_our_words(error),
            Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => {
                format!("it is nested more than {} deep", self.depth)
            }
            Error::Budget { breach: BudgetBreach::Documents { .. }, .. } => {
                format!("it holds more than {MAX_DOCUMENTS} documents; split it")
            }
            Error::Budget { .. }
            | Error::AliasReplayLimitExceeded { .. }
            | Error::AliasReplayStackDepthExceeded { .. } => format!(
                "its aliases stand for more than {} values or {} MiB of text; use fewer, or make their anchors smaller",
                self.aliased_values,
                self.aliased_bytes >> 20
            ),
            Error::DuplicateMappingKey { key: Some(key), .. } => format!("the key {key:.80} is given twice; keep one"),
            Error::DuplicateMappingKey { key: None, .. } => "a key is given twice; keep one".into(),
            Error::NonFiniteFloat { value, .. } => format!("{value:.80} is no number that JSON has; put it in quotes"),
            other => return other.to_string(),
        };
        match error.location() {
            Some(location) => format!("line {}: {cause}", location.line()),
            None => cause,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn aliased(anchor: &str, times: usize) -> String {
        format!("a: &a {anchor}\nb: [{}]", "*a,".repeat(times))
    }

    #[test]
    fn one_anchor_may_serve_thousands_of_aliases_and_merges() {
        assert_eq!(yaml(&aliased("[{key: pool, operator: Exists}]", 5000)).unwrap()["b"][4999][0]["key"], "pool");
        let merged = format!("a: &a {{key: pool}}\nb:\n{}", "- {<<: *a}\n".repeat(11_000));
        assert_eq!(yaml(&merged).unwrap()["b"][10_999]["key"], "pool");
    }

    #[test]
    fn a_file_past_a_limit_is_refused_in_our_words() {
        let nested: String = (1..30).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1)).collect();
        for (source, expected) in [
            ("#".repeat((2 << 20) + 1), "it is larger than 2 MiB"),
            (aliased(&"x".repeat(50_000), 12_000), "more than 100000 values or 4 MiB of text"),
            (format!("a0: &a0 x\n{nested}"), "more than 100000 values or 4 MiB of text"),
            ("[".repeat(65) + &"]".repeat(65), "line 1: it is nested more than 64 deep"),
            ("[".repeat(100_000), "line 1: it is nested more than 64 deep"),
            ("- ".repeat(100_000), "line 1: it is nested more than 64 deep"),
            ("a: 1\nb: 2\na: 3".into(), "line 3: the key a is given twice; keep one"),
            ("a: .inf".into(), "line 1: .inf is no number that JSON has; put it in quotes"),
        ] {
            let error = yaml(&source).map(drop).unwrap_err();
            assert!(error.contains(expected), "{source:.40}: {error}");
        }
        assert!(yaml(&("[".repeat(64) + &"]".repeat(64))).is_ok());
    }
}
