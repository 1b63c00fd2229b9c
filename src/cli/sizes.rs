//! The cluster's cards and shares by their memory, for advice on which to ask for.

use std::collections::{BTreeMap, BTreeSet};

use crate::api::gpu_node::{GpuNodeStatus, GpuStatus};
use crate::gpu::{Card, MIB_PER_CLAIMED_GB, Mib, Share};

/// Bounds the list of sizes, whatever a node reports.
const MAX_CLAIMED_MIB: u64 = 1 << 20;

pub struct Sizes {
    /// The GPUs and slices that a task can have to itself, smallest first.
    cards: Vec<Size>,
    /// With the least MiB that each has on any card.
    shares: BTreeMap<Share, u64>,
}

/// A request for a share. It displays as it is written, in backquotes.
#[derive(derive_more::Display)]
#[display("`share: {gb}GB`")]
pub struct ShareRequest {
    gb: u32,
    /// Of the share that it gets. `None` where it gets a whole GPU.
    pub share_mib: Option<u64>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Size {
    pub mib: u64,
    /// As a request writes it: an L4 has 22.5 GiB, and is sold with 24 GB.
    pub gb: u32,
    /// With the size, where the cluster has that type in several: `l4`, or `a100-40gb`.
    pub type_name: String,
}

impl Sizes {
    pub fn of<'a>(reports: impl Iterator<Item = &'a GpuNodeStatus>) -> Self {
        let gpus = Vec::from_iter(reports.flat_map(|report| &report.gpus).filter(|gpu| gpu.resource.is_some()));
        let cards: BTreeSet<Card> = gpus.iter().filter(|gpu| gpu.replicas.is_none()).map(|gpu| gpu.card()).collect();
        let plain: Vec<Size> = cards.iter().filter_map(Size::of).collect();
        let mut sizes = Vec::new();
        for size in &plain {
            let is_ambiguous = plain.iter().any(|other| other.type_name == size.type_name && other.gb != size.gb);
            let suffix = if is_ambiguous { format!("-{}gb", size.gb) } else { String::new() };
            sizes.push(Size { type_name: format!("{}{suffix}", size.type_name), ..*size });
        }
        sizes.sort();
        Self { cards: sizes, shares: least_of_each_share(&gpus) }
    }

    pub fn has_cards(&self) -> bool {
        !self.cards.is_empty()
    }

    pub fn smallest_with(&self, mib: u64) -> Option<&Size> {
        self.cards.iter().find(|size| size.mib >= mib)
    }

    pub fn next_above(&self, mib: u64) -> Option<&Size> {
        self.cards.iter().find(|size| is_smaller(mib, size.mib))
    }

    /// The least request that gets this much. `None` if no share and no card has it.
    pub fn share_with(&self, mib: u64) -> Option<ShareRequest> {
        // A share has a little less than its name says, so the request must pass over each that falls short.
        let too_small = self.shares.iter().rfind(|(_, size)| **size < mib).map_or(0, |(share, _)| share.gb);
        let gb = u32::try_from(Mib(mib).gib_rounded_up()).ok()?.max(too_small.saturating_add(1));
        let share_mib = self.shares.range(Share { gb }..).next().map(|(_, size)| *size);
        let is_served = share_mib.is_some() || self.cards.iter().any(|card| card.mib >= mib && card.gb >= gb);
        is_served.then_some(ShareRequest { gb, share_mib })
    }

    /// For a task that needs more than this. It has headroom where the cluster allows that.
    pub fn share_above(&self, mib: u64) -> Option<ShareRequest> {
        self.share_with(with_headroom(mib)).or_else(|| self.share_with(mib.saturating_add(1)))
    }
}

fn least_of_each_share(gpus: &[&GpuStatus]) -> BTreeMap<Share, u64> {
    let mut shares = BTreeMap::new();
    for (share, mib) in gpus.iter().filter_map(|gpu| gpu.share().zip(gpu.share_mib)) {
        let least = shares.entry(share).or_insert(mib);
        *least = mib.min(*least);
    }
    // A claim can have any size.
    let largest = gpus.iter().filter(|gpu| gpu.free_mib.is_some()).filter_map(|gpu| gpu.memory_mib).max();
    for gb in 1..largest.unwrap_or(0).min(MAX_CLAIMED_MIB) / MIB_PER_CLAIMED_GB {
        shares.entry(Share { gb: gb as u32 }).or_insert(gb * MIB_PER_CLAIMED_GB);
    }
    shares
}

/// A peak is sampled, and the next input may be larger.
pub fn with_headroom(peak_mib: u64) -> u64 {
    peak_mib.saturating_add(peak_mib / 5)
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
