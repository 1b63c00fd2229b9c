//! Reading a whole request, which is a list of items: `h100:2, memory: 40GB`.

use std::str::FromStr;

use super::error::{MAX_REQUEST_LENGTH, RequestError};
use super::fields::{KEYS, Memory, Request};
use super::values::{
    ANY_GPU, is_numeric, parse_count, parse_memory, parse_share, parse_switch, parse_types, parse_uuid, tidy,
};
use crate::gpu::{Capability, GpuType, Uuid};

/// What the items have said so far.
#[derive(Default)]
struct Items {
    types: Option<Vec<GpuType>>,
    count: Option<u32>,
    limit: Option<u32>,
    memory: Option<Memory>,
    capability: Option<Capability>,
    share: Option<Memory>,
    shared: Option<bool>,
    uuid: Option<Uuid>,
}

impl FromStr for Request {
    type Err = RequestError;

    fn from_str(text: &str) -> Result<Self, RequestError> {
        if text.len() > MAX_REQUEST_LENGTH {
            return Err(RequestError::TooLong);
        }
        let texts = split_items(text)?;
        if texts.is_empty() {
            return Ok(Self { count: Some(0), ..Self::default() });
        }
        let mut items = Items::default();
        for (position, text) in texts.iter().enumerate() {
            items.read(text, position == 0)?;
        }
        Ok(Self {
            // The request wins over the limit, since the task's script was written for it.
            count: items.count.or(items.limit),
            types: items.types.unwrap_or_default(),
            memory: items.memory,
            capability: items.capability,
            share: items.share,
            shared: items.shared,
            uuid: items.uuid,
        })
    }
}

impl Items {
    /// Only the first item may be in the short form.
    fn read(&mut self, item: &str, is_first: bool) -> Result<(), RequestError> {
        let (key, value) = item.split_once([':', '=']).unwrap_or(("", item));
        let value = value.trim();
        match key.trim() {
            key if KEYS.contains(&key) && value == "null" => Ok(()),
            "type" => set_once(&mut self.types, parse_types(value)?, "type"),
            "count" | "request" => set_once(&mut self.count, parse_count(value)?, "count"),
            "limit" => set_once(&mut self.limit, parse_count(value)?, "limit"),
            "memory" => set_once(&mut self.memory, parse_memory(value)?, "memory"),
            "capability" => set_once(&mut self.capability, value.parse()?, "capability"),
            // A site may have a type that is called so, and neither a size nor a UUID is a bare number.
            "share" | "uuid" if is_first && is_type_and_count(item) => self.read_short_form(item),
            "share" => set_once(&mut self.share, parse_share(value)?, "share"),
            "shared" => set_once(&mut self.shared, parse_switch(value).ok_or(RequestError::NotASwitch)?, "shared"),
            "uuid" => set_once(&mut self.uuid, parse_uuid(value)?, "uuid"),
            _ if is_first => self.read_short_form(item),
            _ => Err(RequestError::UnknownItem(item.into())),
        }
    }

    /// Reads `N`, `TYPE` and `TYPE:N`, each with or without Slurm's `gpu:` in front.
    fn read_short_form(&mut self, item: &str) -> Result<(), RequestError> {
        let parts: Vec<_> = item.split([':', '=']).map(str::trim).collect();
        let parts = match parts.as_slice() {
            // The second is Groovy's empty map, `[:]`.
            ["none" | "null" | "false" | "no" | "off"] | ["", ""] => &["0"],
            [first, rest @ ..] if ANY_GPU.contains(first) => rest,
            all => all,
        };
        match *parts {
            [] => {}
            [count] if is_numeric(count) => self.count = Some(parse_lone_count(count)?),
            [types] => self.types = Some(parse_types(types)?),
            [types, count] => {
                self.types = Some(parse_types(types)?);
                self.count = Some(parse_count(count)?);
            }
            _ => return Err(RequestError::TooManyColons),
        }
        // "Any type" leaves room for a later item to name one.
        if self.types.as_ref().is_some_and(Vec::is_empty) {
            self.types = None;
        }
        Ok(())
    }
}

fn is_type_and_count(item: &str) -> bool {
    item.split_once([':', '=']).is_some_and(|(_, count)| count.parse::<u32>().is_ok())
}

/// A large number with nothing beside it is most likely a model's name.
fn parse_lone_count(text: &str) -> Result<u32, RequestError> {
    match parse_count(text) {
        Err(RequestError::TooMany(number)) => Err(RequestError::ModelAsCount(number)),
        other => other,
    }
}

/// A field may be given twice only with the same value.
fn set_once<T: PartialEq>(field: &mut Option<T>, value: T, name: &'static str) -> Result<(), RequestError> {
    if field.as_ref().is_some_and(|earlier| *earlier != value) {
        return Err(RequestError::Repeated(name));
    }
    *field = Some(value);
    Ok(())
}

/// Splits at commas and line ends, and turns an inner `[a, b]` into `a|b`.
fn split_items(text: &str) -> Result<Vec<String>, RequestError> {
    let mut flat = String::new();
    let mut in_list = false;
    for c in without_wrapping(&tidy(text)).chars() {
        match c {
            '[' if !in_list => in_list = true,
            ']' if in_list => in_list = false,
            '[' | ']' | '{' | '}' => return Err(RequestError::Brackets),
            ',' if in_list => flat.push('|'),
            '\n' | '\r' if !in_list => flat.push(','),
            _ => flat.push(c),
        }
    }
    if in_list {
        return Err(RequestError::Brackets);
    }
    Ok(flat.split(',').map(str::trim).filter(|item| !item.is_empty()).map(Into::into).collect())
}

/// Drops what is around a request that was pasted from a config file: `accelerator = [ … ];`.
fn without_wrapping(text: &str) -> &str {
    let text = match text.strip_prefix("accelerator") {
        Some(rest) => rest.trim_start_matches([' ', '=', ':']),
        None => text,
    };
    let text = text.trim_end_matches(|c: char| c.is_whitespace() || ",;".contains(c));
    for (open, close) in [('[', ']'), ('{', '}'), ('(', ')')] {
        if let Some(inside) = text.strip_prefix(open).and_then(|rest| rest.strip_suffix(close)) {
            return inside;
        }
    }
    text
}
