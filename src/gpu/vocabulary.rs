//! The words by which one model may be asked for.
//!
//! A type names the model if it can be cut into those words with nothing left over. So it does not matter in which
//! order they come, or whether they are run together.

use std::collections::BTreeSet;

use super::Mib;
use super::product::Product;
use super::words::{IDLE_WORDS, gigabytes, other_words_for_form, telling_words, ways_to_name_variant};

const SIZE_UNITS: [&str; 4] = ["", "g", "gb", "gib"];
const MAX_SIZE_DIGITS: usize = 3;

#[derive(Debug)]
pub struct Vocabulary {
    /// Those of NVML's name, less its sizes.
    own: Vec<String>,
    /// These count only beside the model's number: `vws` alone names no card.
    others: Vec<String>,
    /// A type must have one word of each list.
    variants: Vec<Vec<String>>,
    /// Sizes in GB that its name or the table gives.
    named_sizes: Vec<u32>,
    memory: Option<Mib>,
}

/// A word or a size that a text has at some place.
struct Piece<'a> {
    start: usize,
    end: usize,
    meaning: Meaning<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Meaning<'a> {
    Own(&'a str),
    Other(&'a str),
    Idle,
    Size,
    /// A size with no unit, which alone could be any number.
    BareSize,
}

impl Vocabulary {
    /// `memory` is that of the whole GPU.
    pub fn of(model: &str, memory: Option<Mib>) -> Self {
        let mut own = telling_words(model);
        let mut others = Vec::new();
        let mut named_sizes = Vec::new();
        if let Some(product) = Product::named(model) {
            others.push(product.form.to_string());
            others.extend(product.other_words().map(String::from));
            // Some names are sold in two sizes, so what was measured goes first.
            named_sizes.extend(memory.is_none().then_some(product.sold_gb));
        }
        named_sizes.extend(own.iter().chain(&others).filter_map(|word| gigabytes(word)));
        own.retain(|word| gigabytes(word).is_none());
        others.retain(|word| gigabytes(word).is_none());

        let forms: Vec<_> = own.iter().chain(&others).flat_map(|word| other_words_for_form(word)).collect();
        let variants: Vec<_> = own.iter().filter_map(|word| ways_to_name_variant(word)).collect();
        others.extend(forms.into_iter().map(ToString::to_string));
        others.extend(variants.iter().flatten().cloned());
        others.retain(|word| !own.contains(word));
        Self { own, others, variants, named_sizes, memory }
    }

    pub fn own_words(&self) -> &[String] {
        &self.own
    }

    /// Where the model's number is among its own words.
    pub fn number_position(&self) -> Option<usize> {
        self.own.iter().position(|word| word.contains(|c: char| c.is_ascii_digit()))
    }

    pub fn has_size(&self, gb: u32) -> bool {
        self.named_sizes.contains(&gb) || self.memory.is_some_and(|mib| Mib::range_for_gb(gb).contains(&mib))
    }

    /// `text` is a type's words, run together. One with no word of the card's own must be a size alone.
    pub fn is_named_by(&self, text: &str) -> bool {
        if !self.own.iter().any(|word| text.contains(word)) {
            return text.starts_with(|c: char| c.is_ascii_digit())
                && self.meanings_in(text).into_iter().eq([Meaning::Size]);
        }
        let used = self.meanings_in(text);
        let has_word = |word: &String| used.contains(&Meaning::Own(word)) || used.contains(&Meaning::Other(word));
        let has_number = match self.number_position() {
            Some(position) => has_word(&self.own[position]),
            None => self.own.iter().all(has_word),
        };
        let needs_number = used.iter().any(|meaning| matches!(meaning, Meaning::Other(_) | Meaning::BareSize));
        let has_variants = self.variants.iter().all(|ways| ways.iter().any(has_word));
        self.own.iter().any(has_word) && (has_number || !needs_number) && has_variants
    }

    /// Of the pieces that the whole text can be cut into. There are none if something would be left over.
    fn meanings_in(&self, text: &str) -> BTreeSet<Meaning<'_>> {
        let mut pieces: Vec<Piece> = Vec::new();
        for start in 0..text.len() {
            if start == 0 || pieces.iter().any(|earlier| earlier.end == start) {
                self.add_pieces_at(text, start, &mut pieces);
            }
        }
        let mut leads_to_end = BTreeSet::from([text.len()]);
        let mut meanings = BTreeSet::new();
        for piece in pieces.iter().rev() {
            if leads_to_end.contains(&piece.end) {
                leads_to_end.insert(piece.start);
                meanings.insert(piece.meaning);
            }
        }
        meanings
    }

    fn add_pieces_at<'a>(&'a self, text: &str, start: usize, pieces: &mut Vec<Piece<'a>>) {
        let rest = &text[start..];
        let own = self.own.iter().map(|word| (word.as_str(), Meaning::Own(word)));
        let others = self.others.iter().map(|word| (word.as_str(), Meaning::Other(word)));
        let idle = IDLE_WORDS.into_iter().map(|word| (word, Meaning::Idle));
        for (word, meaning) in own.chain(others).chain(idle) {
            if rest.starts_with(word) {
                pieces.push(Piece { start, end: start + word.len(), meaning });
            }
        }
        for digits in 1..=rest.len().min(MAX_SIZE_DIGITS) {
            let (number, after) = rest.split_at(digits);
            if number.starts_with('0') || !number.parse().is_ok_and(|gb| self.has_size(gb)) {
                continue;
            }
            for unit in SIZE_UNITS.into_iter().filter(|unit| after.starts_with(unit)) {
                let meaning = if unit.is_empty() { Meaning::BareSize } else { Meaning::Size };
                pieces.push(Piece { start, end: start + digits + unit.len(), meaning });
            }
        }
    }
}
