//! Which cards a type matches.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::{Card, GpuType, Mib, Product};
use crate::text;

/// A card of `cards.yaml`.
struct RealCard {
    id: String,
    card: Card,
    sold_gb: u32,
}

fn card(model: &str, mib: u64) -> Card {
    Card { model: Some(model.into()), memory_mib: Some(Mib(mib)), ..Card::default() }
}

fn fixture<T: serde::de::DeserializeOwned>(source: &str) -> T {
    text::typed(text::yaml(source).unwrap()).unwrap()
}

fn real_cards() -> Vec<RealCard> {
    let cards: BTreeMap<String, (String, u64, u32)> = fixture(include_str!("../../tests/fixtures/cards.yaml"));
    cards.into_iter().map(|(id, (model, mib, sold_gb))| RealCard { id, card: card(&model, mib), sold_gb }).collect()
}

fn matches(text: &str, card: &Card) -> bool {
    text.parse::<GpuType>().unwrap().matches(card)
}

fn selected(text: &str, cards: &[RealCard]) -> BTreeSet<String> {
    cards.iter().filter(|real| matches(text, &real.card)).map(|real| real.id.clone()).collect()
}

#[test]
fn each_name_from_a_public_source_selects_the_cards_that_it_means() {
    let by_source: BTreeMap<String, BTreeMap<String, BTreeSet<String>>> =
        fixture(include_str!("../../tests/fixtures/type-names.yaml"));
    let names: BTreeMap<_, _> = by_source.into_values().flatten().collect();
    assert!(names.len() >= 150, "{}", names.len());
    let cards = real_cards();
    for (name, expected) in names {
        assert_eq!(selected(&name, &cards), expected, "{name}");
    }
}

#[test]
fn a_type_is_made_of_a_cards_words_and_nothing_else() {
    let cards = real_cards();
    for (text, expected) in [
        ("H100 80 GB", "h100-pcie h100-sxm"),
        ("a10080gbsxm", "a100-sxm-80"),
        ("SXM-A100-40", "a100-sxm-40"),
        ("h200-pcie", "h200-nvl"),
        ("t4-16gb", "t4"),
        ("l4-22gb", "l4"),
        ("hbm3", "h100-sxm"),
        ("141G", "h200-nvl h200-sxm"),
        ("a10", "a10"),
        ("l4-3q", "l4-vgpu-3"),
        ("rtx6000", "quadro-6000"),
        ("rtx-6000-blackwell", "pro-6000"),
        ("4090-mobile", "rtx-4090-laptop"),
        ("h100-86gb", ""),
        ("h100-nvl-80gb", ""),
        ("t4-sxm", ""),
        ("rtx24", ""),
        ("100", ""),
        ("80", ""),
        ("vws", ""),
        ("nvidiagpu", ""),
    ] {
        assert_eq!(Vec::from_iter(selected(text, &cards)).join(" "), expected, "{text}");
    }
}

#[test]
fn a_type_is_not_the_start_of_another() {
    let (plain, ti) = (card("NVIDIA GeForce RTX 3090", 24576), card("NVIDIA GeForce RTX 3090 Ti", 24564));
    assert!(matches("rtx-3090", &plain) && !matches("rtx-3090", &ti));
    assert!(matches("3090ti", &ti) && !matches("3090ti", &plain));
    assert!(!matches("t4", &card("NVIDIA T400", 2048)));
    assert!(matches("nvidia_h100", &card("NVIDIA H100 NVL", 95830)));
    assert!(!matches("nvidia_h100", &card("NVIDIA GH200 480GB", 97871)));
}

#[test]
fn a_card_that_the_table_lacks_is_matched_by_its_words() {
    for (model, mib, meant, not_meant) in [
        ("NVIDIA X900-SXM7-64GB", 65536, "X900_NVLINK_64G", "x90"),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", 16376, "rtx4070tis", "rtx4070ti"),
        ("NVIDIA GeForce RTX 4090 D", 24564, "4090d", "4090"),
        ("NVIDIA GeForce RTX 2080 with Max-Q Design", 8192, "rtx2080-max-q", "rtx2080"),
        ("NVIDIA RTX A5000 Laptop GPU", 16384, "a5000-laptop", "a5000"),
        ("NVIDIA RTX PRO 4000 Blackwell SFF Edition", 24467, "pro-4000-sff", "rtx-pro-4000"),
        ("GRID A100-4C", 4096, "a100-4c", "a100"),
        ("NVIDIA A10-24Q", 24512, "a10-24q", "a10"),
    ] {
        assert_eq!(Product::named(model), None);
        assert!(matches(meant, &card(model, mib)) && !matches(not_meant, &card(model, mib)), "{model}");
    }
}

/// The product's family, and perhaps its form and size, as anyone might write them.
fn any_name_of(product: &Product, random: &mut Rng) -> (String, bool, bool) {
    let (has_form, has_size) = (random.bool(), random.bool());
    let mut details = Vec::new();
    details.extend(has_form.then(|| product.form.to_string()));
    details.extend(has_size.then(|| format!("{}{}", product.sold_gb, random.choice(["", "g", "gb"]).unwrap())));
    random.shuffle(&mut details);
    let vendor = random.choice(["", "nvidia", "nvidia-tesla"]).unwrap();
    let words = [vendor, product.family].into_iter().chain(details.iter().map(String::as_str));
    let separator = random.choice(["", "-", "_", " "]);
    let name = Vec::from_iter(words.filter(|word| !word.is_empty())).join(separator.unwrap());
    let in_any_case = name.chars().map(|c| if random.bool() { c.to_ascii_uppercase() } else { c }).collect();
    (in_any_case, has_form, has_size)
}

#[test]
fn no_name_of_one_product_selects_another() {
    let mut random = Rng::with_seed(14);
    for product in Product::all() {
        for _ in 0..20 {
            let (name, has_form, has_size) = any_name_of(product, &mut random);
            let selected = name.parse::<GpuType>().unwrap().products();
            assert!(selected.contains(&product), "{name} misses {}", product.name);
            for other in selected {
                let other_card = Card::of_product(other);
                let has_that_form =
                    other.form == product.form || matches(&format!("{}-{}", other.family, product.form), &other_card);
                let is_meant = other.family == product.family
                    && (!has_form || has_that_form)
                    && (!has_size || other.sold_gb == product.sold_gb);
                assert!(is_meant, "{name} selects {}", other.name);
            }
        }
    }
}

#[test]
fn a_label_is_on_no_card_that_it_does_not_name() {
    let real = real_cards().into_iter().map(|real| real.card);
    for card in real.chain(Product::all().iter().map(Card::of_product)) {
        for name in card.spellings().into_iter().chain(card.type_name()) {
            assert!(matches(&name, &card), "{name} {card:?}");
        }
    }
    assert_eq!(card("NVIDIA H100 80GB HBM3", 81559).spellings(), ["h100", "h100hbm3", "h100sxm"]);
    assert_eq!(card("NVIDIA L4-3Q", 3072).spellings(), ["l43q"]);
    assert_eq!(card("NVIDIA L4-3Q", 3072).type_name().unwrap(), "l4-3q");
}

#[test]
fn each_row_of_the_table_is_found_by_its_name_and_has_its_short_type_as_family() {
    for product in Product::all() {
        assert_eq!(Product::named(&product.name.replace(' ', "-")), Some(product));
        assert_eq!(Card::of_product(product).type_name().unwrap(), product.family);
    }
}

#[test]
fn a_card_has_the_memory_that_it_was_sold_with_and_no_more() {
    for RealCard { id, card, sold_gb } in real_cards() {
        assert!(card.has_at_least_gb(sold_gb) && !card.has_at_least_gb(sold_gb + 1), "{id}");
    }
    let slice = Card { profile: Some("1g.18gb".into()), ..card("NVIDIA H200", 16384) };
    assert!(slice.has_at_least_gb(18) && !slice.has_at_least_gb(19));
}

#[test]
fn a_model_never_matches_a_slice_nor_a_profile_a_whole_gpu() {
    let slice = Card { profile: Some("1g.10gb".into()), ..card("NVIDIA H100 80GB HBM3", 9984) };
    for text in ["1g.10gb", "mig-1g.10gb", "nvidia.com/mig-1g.10gb", "h100_1g.10gb", "h100-sxm-80g-1g.10gb"] {
        assert!(matches(text, &slice), "{text}");
    }
    for text in ["h100", "10gb", "2g.20gb", "1g.10gb+me", "a100-1g.10gb"] {
        assert!(!matches(text, &slice), "{text}");
    }
    assert!(selected("1g.10gb", &real_cards()).is_empty());
}
