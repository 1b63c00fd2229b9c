//! What a request is matched against.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay, skip_serializing_none};

use super::Mib;
use super::product::Product;
use super::vocabulary::Vocabulary;
use super::words::{gigabytes, is_vgpu_profile};

/// A whole GPU, or a slice of one.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Card {
    pub model: Option<String>,
    #[serde(rename = "memoryMiB")]
    pub memory_mib: Option<Mib>,
    pub capability: Option<Capability>,
    pub profile: Option<MigProfile>,
}

/// A compute capability, such as 8.6.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub struct Capability {
    pub major: u32,
    pub minor: u32,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a compute capability such as 8.0")]
pub struct CapabilityError(String);

/// The size of a MIG slice, such as `1g.10gb` or `1g.10gb+me`. It displays as it was given.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display, derive_more::From,
)]
#[from(String, &str)]
pub struct MigProfile(String);

impl MigProfile {
    /// As in a label, a resource name or a type. These cannot have a `+`, so NVIDIA writes `1g.10gb.me`.
    pub fn spelling(&self) -> String {
        self.0.replace('+', ".")
    }

    fn gb(&self) -> Option<u32> {
        self.0.split(['.', '+', '-']).find_map(gigabytes)
    }
}

impl Card {
    pub fn of_product(product: &Product) -> Self {
        Self { model: Some(product.name.into()), memory_mib: Some(Mib::from_gib(product.sold_gb)), ..Self::default() }
    }

    /// The types that name this card's model and have a label, shortest first: `a100`, `a100sxm4`, `a100sxm`.
    pub fn spellings(&self) -> Vec<String> {
        if let Some(profile) = &self.profile {
            return vec![profile.spelling()];
        }
        let vocabulary = self.vocabulary();
        let words = vocabulary.own_words();
        // Each is a run of words that has the model's number, or else all the words.
        let number = vocabulary.number_position();
        let mut spellings = Vec::new();
        for end in number.unwrap_or(words.len().saturating_sub(1))..words.len() {
            for start in (0..=number.unwrap_or(0)).rev() {
                spellings.push(words[start..=end].concat());
            }
        }
        spellings.retain(|spelling| vocabulary.is_named_by(spelling));
        let short_name = self.model.as_deref().and_then(Product::named).map(Product::short_name);
        spellings.extend(short_name.filter(|name| !spellings.contains(name)));
        spellings
    }

    /// The short type that asks for this card: `h100`, `rtx3090ti`, `l4-3q`, `1g.10gb`.
    pub fn type_name(&self) -> Option<String> {
        let spellings = self.spellings();
        let lettered = spellings.iter().find(|name| name.starts_with(|c: char| c.is_ascii_alphabetic()));
        let name = lettered.or(spellings.first())?;
        let vocabulary = self.vocabulary();
        if let Some(share) = vocabulary.own_words().iter().find(|word| is_vgpu_profile(word))
            && let Some(model) = name.strip_suffix(share)
        {
            return Some(format!("{model}-{share}"));
        }
        Some(name.clone())
    }

    /// Whether it was sold with this much memory, or more. A slice is sold by its profile.
    pub fn has_at_least_gb(&self, gb: u32) -> bool {
        match self.profile.as_ref().and_then(MigProfile::gb) {
            Some(sold) => sold >= gb,
            None => self.memory_mib >= Some(Mib::least_for_gb(gb)),
        }
    }

    pub(super) fn vocabulary(&self) -> Vocabulary {
        // A slice's memory is not that of its card.
        let memory = self.memory_mib.filter(|_| self.profile.is_none());
        Vocabulary::of(self.model.as_deref().unwrap_or_default(), memory)
    }
}

impl FromStr for Capability {
    type Err = CapabilityError;

    fn from_str(text: &str) -> Result<Self, CapabilityError> {
        let (major, minor) = text.split_once('.').unwrap_or((text, "0"));
        match (major.parse(), minor.parse()) {
            (Ok(major @ 1..30), Ok(minor @ 0..10)) => Ok(Self { major, minor }),
            _ => Err(CapabilityError(text.into())),
        }
    }
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}
