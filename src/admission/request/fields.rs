//! What a request says.

use std::fmt;

use crate::gpu::{Capability, Card, GpuType, Mib};

/// Each field that is unset falls to the next source: the container, then the site's policy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    /// Zero asks for no GPU.
    pub count: Option<u32>,
    /// Any one of these. Empty is any type.
    pub types: Vec<GpuType>,
    pub memory: Option<Memory>,
    pub capability: Option<Capability>,
    pub shared: Option<bool>,
}

/// The least memory that each GPU must have.
#[derive(Clone, Copy, Debug, PartialEq, derive_more::Display)]
pub enum Memory {
    /// In GB, as cards are sold. A card reports a little less.
    #[display("{_0}GB")]
    AsSold(u32),
    /// A need that someone has measured.
    #[display("{_0}MiB")]
    Exact(Mib),
}

impl Memory {
    /// The least that a card may report.
    pub fn least(self) -> Mib {
        match self {
            Self::AsSold(gb) => Mib::least_for_gb(gb),
            Self::Exact(mib) => mib,
        }
    }

    pub fn rounded_up_to_gb(self) -> Self {
        match self {
            Self::AsSold(_) => self,
            Self::Exact(mib) => Self::AsSold(mib.gib_rounded_up() as u32),
        }
    }
}

impl Request {
    /// Whether it asks for no GPU.
    pub fn is_none(&self) -> bool {
        self.count == Some(0)
    }

    pub fn wants_shared(&self) -> bool {
        self.shared == Some(true)
    }

    /// Whether some GPUs will not do.
    pub fn is_selective(&self) -> bool {
        !self.types.is_empty() || self.memory.is_some() || self.capability.is_some() || self.shared.is_some()
    }

    /// Whether the card has the memory and the capability. What is unknown is not enough.
    pub fn is_satisfied_by(&self, card: &Card) -> bool {
        let has_memory = match self.memory {
            Some(Memory::AsSold(gb)) => card.has_at_least_gb(gb),
            Some(Memory::Exact(mib)) => card.memory_mib >= Some(mib),
            None => true,
        };
        has_memory && card.capability >= self.capability
    }

    /// As in `h100|a100`.
    pub fn type_names(&self) -> String {
        self.types.iter().map(GpuType::to_string).collect::<Vec<_>>().join("|")
    }
}

/// The canonical form, which parses back to the same request.
impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let types = self.type_names();
        match self.count {
            Some(0) => return f.write_str("none"),
            Some(count) if types.is_empty() => write!(f, "{count}")?,
            Some(count) => write!(f, "{types}:{count}")?,
            None if types.is_empty() => f.write_str("gpu")?,
            None => write!(f, "type: {types}")?,
        }
        if let Some(memory) = self.memory {
            write!(f, ", memory: {memory}")?;
        }
        if let Some(capability) = self.capability {
            write!(f, ", capability: {capability}")?;
        }
        if let Some(shared) = self.shared {
            write!(f, ", shared: {shared}")?;
        }
        Ok(())
    }
}
