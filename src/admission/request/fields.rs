//! What a request says.

use std::fmt;

use crate::gpu::{Capability, Card, GpuType, MIB_PER_CLAIMED_GB, Mib, Share, Uuid};

/// Nodes do not publish how much of a card the driver keeps for itself, so a measured need leaves this much for it.
const DRIVERS_MEMORY: Mib = Mib(1024);

/// The words that can begin an item.
pub const KEYS: [&str; 9] = ["type", "count", "request", "limit", "memory", "capability", "share", "shared", "uuid"];

/// Each field that is unset falls to the next source: the container, then the site's policy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    /// Zero asks for no GPU.
    pub count: Option<u32>,
    /// Any one of these. Empty is any type.
    pub types: Vec<GpuType>,
    pub memory: Option<Memory>,
    pub capability: Option<Capability>,
    /// Part of one GPU will do, if it has this much.
    pub share: Option<Memory>,
    /// Whether it is to be time-sliced.
    pub shared: Option<bool>,
    /// That very GPU or slice.
    pub uuid: Option<Uuid>,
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

    /// What is unknown is not enough.
    fn fits_in(self, card: &Card) -> bool {
        match self {
            Self::AsSold(gb) => card.has_at_least_gb(gb),
            Self::Exact(mib) => card.memory_mib >= Some(mib),
        }
    }

    pub fn fits_in_share(self, share: Share, card: &Card) -> bool {
        match self {
            Self::AsSold(gb) => share.gb >= gb,
            Self::Exact(mib) => share.size_on(card, DRIVERS_MEMORY) >= Some(mib),
        }
    }

    /// What a claim books for a share of this size. `None` if the card may have less.
    pub fn claimed_of(self, card: &Card) -> Option<Mib> {
        let size = match self {
            Self::AsSold(gb) => Mib(u64::from(gb) * MIB_PER_CLAIMED_GB),
            Self::Exact(mib) => mib,
        };
        (card.memory_mib?.0 >= size.0 + DRIVERS_MEMORY.0).then_some(size)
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
        !self.types.is_empty()
            || self.least_memory().is_some()
            || self.capability.is_some()
            || self.shared.is_some()
            || self.uuid.is_some()
    }

    /// The least that a card may report.
    pub fn least_memory(&self) -> Option<Mib> {
        self.memory.map(Memory::least).max(self.share.map(Memory::least))
    }

    /// Whether one of its types is a MIG profile.
    pub fn names_a_slice(&self) -> bool {
        self.types.iter().any(|one| one.profile.is_some())
    }

    /// Whether the card has the memory and the capability. What is unknown is not enough.
    pub fn is_satisfied_by(&self, card: &Card) -> bool {
        let has_memory = [self.memory, self.share].into_iter().flatten().all(|memory| memory.fits_in(card));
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
            Some(count) if KEYS.contains(&types.as_str()) => write!(f, "gpu:{types}:{count}")?,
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
        if let Some(share) = self.share {
            write!(f, ", share: {share}")?;
        }
        if let Some(shared) = self.shared {
            write!(f, ", shared: {shared}")?;
        }
        if let Some(uuid) = &self.uuid {
            write!(f, ", uuid: {uuid}")?;
        }
        Ok(())
    }
}
