//! Reading one value of a request: a count, types, memory or a switch.

use super::error::{CountError, MAX_ALTERNATIVES, MAX_COUNT, RequestError};
use super::fields::Memory;
use crate::gpu::{GpuType, Mib, Uuid};
use crate::k8s::quantity;

/// Words that ask for a GPU and name no type.
pub const ANY_GPU: [&str; 5] = ["gpu", "gpus", "true", "yes", "any"];
const QUOTES: &str = "'\"`‘’‚“”„«»";
const INVISIBLE: &str = "\u{feff}\u{200b}";

/// Lower case, with no quotes, invisible characters or space at the ends.
pub fn tidy(text: &str) -> String {
    let bare = text.replace(|c| QUOTES.contains(c) || INVISIBLE.contains(c), "");
    let plain = bare.replace(['\u{a0}', '\t'], " ").replace(['‐', '‑', '–', '—'], "-");
    plain.trim().to_lowercase()
}

/// `None` for a word that is neither on nor off.
pub fn parse_switch(text: &str) -> Option<bool> {
    match tidy(text).as_str() {
        "true" | "yes" | "on" => Some(true),
        "false" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// Whether it was meant as a number, though perhaps not a whole one: `2`, `500m`, `1/2`.
pub fn is_numeric(text: &str) -> bool {
    let digits = text.strip_suffix('m').unwrap_or(text);
    digits.contains(|c: char| c.is_ascii_digit()) && digits.chars().all(|c| c.is_ascii_digit() || "+-./".contains(c))
}

pub fn parse_count(text: &str) -> Result<u32, RequestError> {
    if !is_numeric(text) {
        return Err(RequestError::NotACount(text.into()));
    }
    let count = whole_number(text)?;
    if count > MAX_COUNT {
        return Err(RequestError::TooMany(count));
    }
    Ok(count)
}

/// Reads a number of GPUs, also as Kubernetes writes quantities.
pub fn whole_number(text: &str) -> Result<u32, CountError> {
    match quantity(text) {
        Some(number) if number < 0.0 => Err(CountError::Negative(text.into())),
        Some(number) if number.fract() == 0.0 => Ok(number as u32),
        _ => Err(CountError::NotWhole(text.into())),
    }
}

/// Reads alternatives such as `h100|a100`. The list is empty if one of them means any GPU.
pub fn parse_types(text: &str) -> Result<Vec<GpuType>, RequestError> {
    let mut types = Vec::new();
    for alternative in text.split('|') {
        let alternative: GpuType = alternative.parse()?;
        if !types.contains(&alternative) {
            types.push(alternative);
        }
    }
    if types.len() > MAX_ALTERNATIVES {
        return Err(RequestError::TooManyAlternatives);
    }
    if types.iter().any(|one| one.is_any() || ANY_GPU.contains(&one.key().as_str())) {
        types.clear();
    }
    Ok(types)
}

pub fn parse_share(text: &str) -> Result<Memory, RequestError> {
    if parse_switch(text) == Some(true) {
        return Err(RequestError::ShareAsSwitch);
    }
    parse_memory(text).map_err(|_| RequestError::NotAShare(text.into()))
}

/// `text` is in lower case.
pub fn parse_uuid(text: &str) -> Result<Uuid, RequestError> {
    let digits = text.strip_prefix("gpu-").or(text.strip_prefix("mig-")).unwrap_or_default();
    let is_whole = digits.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    if is_whole && digits.chars().all(|c| c == '-' || c.is_ascii_hexdigit()) {
        Ok(Uuid::in_any_case(text))
    } else {
        Err(RequestError::NotAUuid(text.into()))
    }
}

pub fn parse_memory(text: &str) -> Result<Memory, RequestError> {
    let unit_start = text.find(char::is_alphabetic).unwrap_or(text.len());
    let (number, unit) = text.split_at(unit_start);
    let amount = number.trim().parse::<f64>().ok().filter(|amount| *amount > 0.0);
    match (amount, unit) {
        (Some(gb), "g" | "gb" | "gi" | "gib") => Ok(Memory::AsSold(gb.ceil() as u32)),
        (Some(mib), "m" | "mb" | "mi" | "mib") => Ok(Memory::Exact(Mib(u64::from(mib.ceil() as u32)))),
        _ => Err(RequestError::NotMemory(text.into())),
    }
}
