//! Amounts of GPU memory.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::product::Product;

/// ECC and the driver keep up to 8% of the memory that a card was sold with.
const MIN_USABLE_PERCENT: u64 = 92;

/// Mebibytes, the unit of NVML and of the labels. It displays as the bare number.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    derive_more::Display,
    derive_more::FromStr,
)]
pub struct Mib(pub u64);

impl Mib {
    pub fn gib_rounded_up(self) -> u64 {
        self.0.div_ceil(1024)
    }

    pub fn from_gib(gib: u32) -> Self {
        Self(u64::from(gib) * 1024)
    }

    /// The least that NVML reports for a card sold with this much memory, or more. A card that is sold in a smaller
    /// size never reaches it: 86 GB are more than an 80 GB card has.
    pub fn least_for_gb(gb: u32) -> Self {
        let usable = (Self::from_gib(gb).0 * MIN_USABLE_PERCENT).div_ceil(100);
        let smaller_size = Product::all().iter().map(|product| product.sold_gb).filter(|sold| *sold < gb).max();
        Self(usable.max(smaller_size.map_or(0, |sold| Self::from_gib(sold).0 + 1)))
    }

    /// What NVML may report for a card sold with exactly this much memory.
    pub fn range_for_gb(gb: u32) -> Range<Self> {
        Self::least_for_gb(gb)..Self((u64::from(gb) + 1) * 1024)
    }
}
