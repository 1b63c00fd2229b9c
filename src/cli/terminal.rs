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

pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(text));
}

pub fn line(page: &mut String, text: &str) {
    page.push_str(&printable(text));
    page.push('\n');
}

pub fn json(value: &impl Serialize) -> Result<String> {
    // JSON escapes the first 32 control characters and leaves the later ones, on which terminals act too.
    let text = serde_json::to_string_pretty(value)? + "\n";
    let escape = |c: char| if c.is_control() && c != '\n' { format!("\\u{:04x}", c as u32) } else { c.into() };
    Ok(if text.bytes().all(|byte| byte < 0x7f) { text } else { text.chars().map(escape).collect() })
}

pub fn yaml(value: &impl Serialize) -> Result<String> {
    Ok(serde_saphyr::to_string(value)?)
}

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
        Ok(text.lines().flat_map(|line| [line.trim_end(), "\n"]).collect())
    }
}
