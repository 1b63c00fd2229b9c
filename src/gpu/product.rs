//! What NVML's name for a card leaves out: its form factor, its memory as sold, and what clouds call it.

use std::sync::LazyLock;

use super::words::telling_words;

static PRODUCTS: LazyLock<Vec<Product>> = LazyLock::new(|| {
    let rows = include_str!("products.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    rows.map(|row| Product::read(row).expect("a test reads every row")).collect()
});

/// One row of `products.txt`, which says what each field means.
#[derive(Debug, PartialEq)]
pub struct Product {
    pub name: &'static str,
    pub family: &'static str,
    pub form: &'static str,
    pub sold_gb: u32,
    other_words: &'static str,
    /// The name's words run together, which NVML's name and NVIDIA's label have in common.
    key: String,
}

impl Product {
    pub fn all() -> &'static [Self] {
        &PRODUCTS
    }

    pub fn named(model: &str) -> Option<&'static Self> {
        let key = telling_words(model).concat();
        Self::all().iter().find(|product| product.key == key)
    }

    /// Whether a text names some family, as `GA102GL_A10` and `rtx-3090` do.
    pub fn is_mentioned_in(text: &str) -> bool {
        let words = telling_words(text);
        let whole = words.concat();
        let is_whole = |family: &str| whole.trim_start_matches("rtx") == family.trim_start_matches("rtx");
        Self::all().iter().any(|product| is_whole(product.family) || words.iter().any(|word| word == product.family))
    }

    fn read(row: &'static str) -> Option<Self> {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let [name, family, form, sold_gb, other_words] = cells.try_into().ok()?;
        Some(Self {
            name,
            family,
            form,
            sold_gb: sold_gb.parse().ok()?,
            other_words,
            key: telling_words(name).concat(),
        })
    }

    pub fn other_words(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.other_words.split_whitespace()
    }

    /// Its family, and its form where the family has several: `l4`, `h100sxm`.
    pub fn short_name(&self) -> String {
        let has_other_forms = Self::all().iter().any(|other| other.family == self.family && other.form != self.form);
        let form = self.form.trim_end_matches(|c: char| c.is_ascii_digit());
        format!("{}{}", self.family, if has_other_forms { form } else { "" })
    }
}
