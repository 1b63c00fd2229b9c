//! The cluster's cards by their memory, for advice on which to ask for.

use std::collections::BTreeSet;

use crate::api::gpu_node::GpuNodeStatus;
use crate::gpu::Card;

/// Smallest first.
pub struct Sizes(Vec<Size>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Size {
    pub mib: u64,
    /// As a request writes it: an L4 has 22.5 GiB, and is sold with 24 GB.
    pub gb: u32,
    /// With the size, where the cluster has that type in several: `l4`, or `a100-40gb`.
    pub type_name: String,
}

impl Sizes {
    /// Of the GPUs and slices that a task can have to itself.
    pub fn of<'a>(reports: impl Iterator<Item = &'a GpuNodeStatus>) -> Self {
        let gpus =
            reports.flat_map(|report| &report.gpus).filter(|gpu| gpu.resource.is_some() && gpu.replicas.is_none());
        let cards: BTreeSet<Card> = gpus.map(|gpu| gpu.card()).collect();
        let plain: Vec<Size> = cards.iter().filter_map(Size::of).collect();
        let mut sizes = Vec::new();
        for size in &plain {
            let is_ambiguous = plain.iter().any(|other| other.type_name == size.type_name && other.gb != size.gb);
            let suffix = if is_ambiguous { format!("-{}gb", size.gb) } else { String::new() };
            sizes.push(Size { type_name: format!("{}{suffix}", size.type_name), ..*size });
        }
        sizes.sort();
        Self(sizes)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn smallest_with(&self, mib: u64) -> Option<&Size> {
        self.0.iter().find(|size| size.mib >= mib)
    }

    pub fn next_above(&self, mib: u64) -> Option<&Size> {
        self.0.iter().find(|size| is_smaller(mib, size.mib))
    }
}

/// Cards that are sold with one size differ by up to 8%.
pub fn is_smaller(mib: u64, other_mib: u64) -> bool {
    mib < other_mib - other_mib / 10
}

impl Size {
    fn of(card: &Card) -> Option<Self> {
        let memory = card.memory_mib?;
        let gib = u32::from(u16::try_from(memory.gib_rounded_up()).ok()?);
        let gb = (1..=gib + gib / 10 + 1).rev().find(|gb| card.has_at_least_gb(*gb))?;
        Some(Self { mib: memory.0, gb, type_name: card.type_name()? })
    }
}
