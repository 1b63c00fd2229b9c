//! Writing for people. Every text from the cluster passes through `printable` here.

use std::io::{self, Write};

use anstyle::Style;
use anyhow::Result;
use serde::Serialize;
use tabwriter::TabWriter;

use crate::text::printable;

/// Colour is dropped unless the output is a terminal that wants it.
pub fn print(text: &str) -> io::Result<()> {
    anstream::stdout().lock().write_all(text.as_bytes())
}

/// A line on standard error.
pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(text));
}

/// The step that failed and the first cause. What lies between is the libraries' wrapping.
pub fn step_and_cause(error: &anyhow::Error) -> String {
    let step = error.to_string();
    let cause = error.root_cause().to_string();
    if step == cause { step } else { format!("{step}: {cause}") }
}

pub fn line(page: &mut String, text: &str) {
    page.push_str(&printable(text));
    page.push('\n');
}

/// JSON escapes the first 32 control characters. This escapes all else on which a terminal would act.
pub fn json(value: &impl Serialize) -> Result<String> {
    let mut page = String::new();
    for character in serde_json::to_string_pretty(value)?.chars() {
        if needs_escape(character) {
            page += &format!("\\u{:04x}", u32::from(character));
        } else {
            page.push(character);
        }
    }
    page.push('\n');
    Ok(page)
}

pub fn yaml(value: &impl Serialize) -> Result<String> {
    let page = serde_saphyr::to_string(value)?;
    // The YAML writer cannot be told to escape more, and JSON is YAML too.
    if page.contains(needs_escape) { json(value) } else { Ok(page) }
}

fn needs_escape(character: char) -> bool {
    character > '~' && !printable(character.encode_utf8(&mut [0; 4])).starts_with(character)
}

/// Columns that are as wide as their widest cell, whether or not the output is a terminal.
pub struct Table {
    indent: &'static str,
    text: String,
}

impl Table {
    pub fn new(indent: &'static str, headings: &[&str]) -> Self {
        let mut table = Self { indent, text: String::new() };
        table.row(headings);
        table
    }

    pub fn row(&mut self, cells: &[impl AsRef<str>]) {
        self.styled_row(cells.iter().map(|cell| (cell.as_ref(), Style::new())));
    }

    pub fn styled_row<'a>(&mut self, cells: impl Iterator<Item = (&'a str, Style)>) {
        let cells: Vec<_> = cells.map(|(text, style)| format!("{style}{}{style:#}", printable(text))).collect();
        self.text += &format!("{}{}\n", self.indent, cells.join("\t"));
    }

    pub fn render(self) -> Result<String> {
        let mut aligned = TabWriter::new(Vec::new()).ansi(true);
        aligned.write_all(self.text.as_bytes())?;
        aligned.flush()?;
        let text = String::from_utf8(aligned.into_inner()?)?;
        let mut page = String::new();
        for row in text.lines() {
            page.push_str(row.trim_end());
            page.push('\n');
        }
        Ok(page)
    }
}
