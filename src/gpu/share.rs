//! One of the equal parts into which a site cuts a GPU's memory.

use super::product::Product;
use super::{Card, Mib, ResourceName};

const RESOURCE_PREFIX: &str = "gpuslot.io/share-";
/// What a claim books for each GB of its share. At 1024, a card of 80 GB would hold only seven shares of 10.
pub const MIB_PER_CLAIMED_GB: u64 = 1000;

/// It goes by its part of the memory that the card was sold with, as a MIG slice does. It displays as `20GB`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize, derive_more::Display,
)]
#[serde(transparent)]
#[display("{gb}GB")]
pub struct Share {
    pub gb: u32,
}

fn sold_gb(card: &Card) -> Option<u32> {
    let memory = card.memory_mib?;
    let named = card.model.as_deref().and_then(Product::named).map(|product| product.sold_gb);
    let as_named = named.filter(|sold| Mib::range_for_gb(*sold).contains(&memory));
    as_named.or(u32::try_from(memory.gib_rounded_up()).ok())
}

impl Share {
    /// `None` if the card's size is unknown, or a part would have less than 1 GB.
    pub fn of(card: &Card, parts: u32) -> Option<Self> {
        let gb = sold_gb(card)?.checked_div(parts)?;
        (gb > 0).then_some(Self { gb })
    }

    /// `None` for any other resource.
    pub fn of_resource(name: &str) -> Option<Self> {
        let share = Self { gb: name.strip_prefix(RESOURCE_PREFIX)?.strip_suffix("gb")?.parse().ok()? };
        (share.gb > 0 && share.resource() == *name).then_some(share)
    }

    pub fn resource(self) -> ResourceName {
        format!("{RESOURCE_PREFIX}{}gb", self.gb).parse().expect("it is a valid name with any number")
    }

    /// Its part of what tasks can use of this card. It follows from the name alone, so shares of one name are alike
    /// whichever settings they were given under.
    pub fn size_on(self, card: &Card, reserved: Mib) -> Option<Mib> {
        let usable = card.memory_mib?.0.saturating_sub(reserved.0);
        Some(Mib((usable * u64::from(self.gb)).checked_div(sold_gb(card)?.into())?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn card(model: &str, mib: u64) -> Card {
        Card { model: Some(model.into()), memory_mib: Some(Mib(mib)), ..Card::default() }
    }

    #[test]
    fn a_share_is_named_for_its_part_of_what_the_card_was_sold_with() {
        for (model, mib, parts, name, size) in [
            ("NVIDIA H100 80GB HBM3", 81559, 4, "gpuslot.io/share-20gb", 20264),
            ("NVIDIA H100 80GB HBM3", 81559, 3, "gpuslot.io/share-26gb", 26344),
            ("NVIDIA L40S", 46068, 4, "gpuslot.io/share-12gb", 11392),
            ("A card to come", 32500, 2, "gpuslot.io/share-16gb", 16000),
        ] {
            let share = Share::of(&card(model, mib), parts).unwrap();
            assert_eq!(
                (share.resource().as_str(), share.size_on(&card(model, mib), Mib(500))),
                (name, Some(Mib(size)))
            );
            assert_eq!(Share::of_resource(name), Some(share));
        }
        assert_eq!([0, 9].map(|parts| Share::of(&card("Tesla M10", 8192), parts)), [None; 2]);
        for name in ["nvidia.com/gpu", "gpuslot.io/share-0gb", "gpuslot.io/share-020gb", "gpuslot.io/share-+2gb"] {
            assert_eq!(Share::of_resource(name), None, "{name}");
        }
    }

    #[test]
    fn the_shares_of_a_card_never_add_up_to_more_than_it_has() {
        for product in Product::all() {
            let card = Card::of_product(product);
            for parts in 2..=product.sold_gb {
                let size = Share::of(&card, parts).unwrap().size_on(&card, Mib(500)).unwrap();
                assert!(size.0 * u64::from(parts) + 500 <= card.memory_mib.unwrap().0, "{} in {parts}", product.name);
            }
        }
    }
}
