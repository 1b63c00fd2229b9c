//! What a misspelt name may have meant.

/// Two names that are no more alike than this have nothing to do with each other.
const UNLIKE: f64 = 0.5;

/// As in `; the nearest is a10`, or empty if none is near.
pub fn hint(wanted: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut best: Option<(f64, String)> = None;
    for name in known {
        let likeness = strsim::normalized_damerau_levenshtein(wanted, name.as_ref());
        if likeness > UNLIKE && best.as_ref().is_none_or(|(most, _)| likeness > *most) {
            best = Some((likeness, name.as_ref().into()));
        }
    }
    best.map(|(_, name)| format!("; the nearest is {name}")).unwrap_or_default()
}
