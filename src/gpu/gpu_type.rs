//! GPU types as people write them, and which cards they match.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::product::Product;
use super::vocabulary::Vocabulary;
use super::words::{gigabytes, telling_words};
use super::{Card, MigProfile};

const MAX_TYPE_LENGTH: usize = 63;

/// A MIG profile at the end of a type, as in `h100-mig-1g.10gb`.
static PROFILE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:^|[-_ ])(?:mig[-_ ])?((?:[0-9]c\.)?[0-9]g\.[0-9]+gb(?:[+.-][a-z.]+)?)$").expect("a valid regex")
});

/// In the order of `Product::all`.
static VOCABULARIES: LazyLock<Vec<Vocabulary>> =
    LazyLock::new(|| Product::all().iter().map(|product| Card::of_product(product).vocabulary()).collect());

/// A type such as `h100`, `nvidia-a100-80gb` or `1g.10gb`. The default is any whole GPU.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub struct GpuType {
    /// The words that name the model, without the vendor's and without the memory.
    words: Vec<String>,
    pub memory_gb: Option<u32>,
    pub profile: Option<MigProfile>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum GpuTypeError {
    #[error("a GPU type has at most {MAX_TYPE_LENGTH} characters")]
    TooLong,
    #[error("{0:?} is not a GPU type")]
    NotAType(String),
    #[error("{0:?} names two memory sizes")]
    TwoSizes(String),
}

impl GpuType {
    /// True of `nvidia`, which names a vendor and no model.
    pub fn is_any(&self) -> bool {
        self.words.is_empty() && self.memory_gb.is_none() && self.profile.is_none()
    }

    /// The profile, or the model's words run together, as in the `gpuslot.io/type.*` labels.
    pub fn spelling(&self) -> String {
        match &self.profile {
            Some(profile) => profile.spelling(),
            None => self.words.concat(),
        }
    }

    /// Equal for two ways to write one type.
    pub fn key(&self) -> String {
        self.to_string().replace('-', "")
    }

    /// A type with no profile never matches a slice, and one with a profile never a whole GPU.
    pub fn matches(&self, card: &Card) -> bool {
        let own_profile = self.profile.as_ref().map(MigProfile::spelling);
        if own_profile != card.profile.as_ref().map(MigProfile::spelling) {
            return false;
        }
        self.names(&card.vocabulary(), &self.words.concat())
    }

    /// Those of the table that it matches, or whose slices it does.
    pub fn products(&self) -> Vec<&'static Product> {
        let model = self.words.concat();
        let named = Product::all().iter().zip(&*VOCABULARIES).filter(|(_, vocabulary)| self.names(vocabulary, &model));
        named.map(|(product, _)| product).collect()
    }

    /// Whether the table knows `other`, and this type matches each product of it. `a100` covers `A100-80G`.
    pub fn covers(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.products(), other.products());
        self.profile == other.profile && !theirs.is_empty() && theirs.iter().all(|product| ours.contains(product))
    }

    /// `model` is its words, run together.
    fn names(&self, vocabulary: &Vocabulary, model: &str) -> bool {
        (model.is_empty() || vocabulary.is_named_by(model)) && self.memory_gb.is_none_or(|gb| vocabulary.has_size(gb))
    }

    /// Takes the memory and the vendor's words out of the model's words.
    fn from_parts(text: &str, model: &str, profile: Option<MigProfile>) -> Result<Self, GpuTypeError> {
        let mut parsed = Self { words: Vec::new(), memory_gb: None, profile };
        for word in join_sizes(telling_words(model)) {
            if let Some(gb) = gigabytes(&word) {
                if parsed.memory_gb.is_some_and(|other| other != gb) {
                    return Err(GpuTypeError::TwoSizes(text.into()));
                }
                parsed.memory_gb = Some(gb);
            } else {
                parsed.words.push(word);
            }
        }
        Ok(parsed)
    }
}

/// Makes one word of `80` and `gb`.
fn join_sizes(words: Vec<String>) -> Vec<String> {
    let mut joined: Vec<String> = Vec::new();
    for word in words {
        match joined.last_mut() {
            Some(number) if word == "gb" && number.parse::<u32>().is_ok() => number.push_str("gb"),
            _ => joined.push(word),
        }
    }
    joined
}

impl FromStr for GpuType {
    type Err = GpuTypeError;

    fn from_str(text: &str) -> Result<Self, GpuTypeError> {
        let text = text.trim().to_lowercase();
        let text = text.strip_prefix("nvidia.com/").unwrap_or(&text);
        // Modal's `H100!` means an H100 and no better card, as every type does here.
        let text = text.trim_end_matches('!');
        if text.len() > MAX_TYPE_LENGTH {
            return Err(GpuTypeError::TooLong);
        }
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.+ ".contains(c);
        if !text.chars().all(is_allowed) || !text.contains(|c: char| c.is_ascii_alphanumeric()) {
            return Err(GpuTypeError::NotAType(text.into()));
        }
        // Most types have no profile, and are read without compiling the regex.
        if text.contains("g.")
            && let Some(found) = PROFILE.captures(text)
        {
            let model = &text[..text.len() - found[0].len()];
            let profile = MigProfile::from(MigProfile::from(&found[1]).spelling());
            return Self::from_parts(text, model, Some(profile));
        }
        Self::from_parts(text, text, None)
    }
}

impl fmt::Display for GpuType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut parts = self.words.clone();
        parts.extend(self.memory_gb.map(|gb| format!("{gb}gb")));
        parts.extend(self.profile.as_ref().map(MigProfile::spelling));
        if parts.is_empty() { f.write_str("gpu") } else { f.write_str(&parts.join("-")) }
    }
}
