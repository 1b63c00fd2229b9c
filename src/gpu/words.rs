//! The words of a GPU's name.

/// These say nothing of which card is meant.
pub const IDLE_WORDS: [&str; 5] = ["nvidia", "tesla", "geforce", "quadro", "gpu"];

/// A card with the first word of a row in its name is another product than the card without. A type must have some
/// word of that row.
const VARIANTS: [&[&str]; 9] = [
    &["ti"],
    &["super", "s"],
    &["d"],
    &["ada", "lovelace"],
    &["pro", "blackwell"],
    &["sff"],
    &["laptop", "mobile"],
    // As in `RTX 2080 with Max-Q Design`.
    &["design", "maxq", "laptop", "mobile"],
    &["embedded"],
];

/// In lower case, less the idle ones: `NVIDIA A100-SXM4` has `a100` and `sxm4`.
pub fn telling_words(text: &str) -> Vec<String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).map(str::to_ascii_lowercase);
    words.filter(|word| !word.is_empty() && !IDLE_WORDS.contains(&word.as_str())).collect()
}

/// The number in a word such as `80gb`.
pub fn gigabytes(word: &str) -> Option<u32> {
    word.strip_suffix("gb")?.parse().ok()
}

/// Whether it is the size and the kind of a vGPU share, as in `L4-3Q`.
pub fn is_vgpu_profile(word: &str) -> bool {
    word.strip_suffix(['a', 'b', 'c', 'q']).is_some_and(|size| size.parse::<u8>().is_ok())
}

/// If this word makes a card another product, the words by which a type may say so.
pub fn ways_to_name_variant(word: &str) -> Option<Vec<String>> {
    if is_vgpu_profile(word) {
        return Some(vec![word.into()]);
    }
    let row = VARIANTS.iter().find(|row| row[0] == word)?;
    Some(row.iter().map(ToString::to_string).collect())
}

/// What else people write for a form factor.
pub fn other_words_for_form(word: &str) -> &'static [&'static str] {
    match word.trim_end_matches(|c: char| c.is_ascii_digit()) {
        "sxm" => &["sxm", "nvlink", "hgx"],
        "pcie" => &["pci"],
        _ => &[],
    }
}
