//! Writing for people. Every text from the cluster passes through `printable` here.

use std::borrow::Cow;
use std::io::{self, BufWriter, Write};

use anstyle::Style;
use anyhow::Result;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::text::printable;

const COLUMN_GAP: usize = 2;

/// Colour is dropped unless the output is a terminal that wants it.
pub fn print(text: &str) -> io::Result<()> {
    anstream::stdout().lock().write_all(text.as_bytes())
}

/// For a page that has no colour, and may be too long to hold.
pub fn stream(write: impl FnOnce(&mut BufWriter<io::StdoutLock>) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    write(&mut out)?;
    out.flush()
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

/// As in `1 task` or `2 tasks`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// As `printable`, with no copy of plain text.
pub fn shown(text: &str) -> Cow<'_, str> {
    if is_plain(text) { text.into() } else { printable(text).into() }
}

fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
}

pub fn json(value: &impl Serialize) -> Result<String> {
    let mut page = Vec::new();
    write_json(&mut page, value)?;
    Ok(String::from_utf8(page)?)
}

pub fn write_json(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    serde_json::to_writer_pretty(Escaping(&mut *out), value)?;
    out.write_all(b"\n")
}

/// JSON escapes the first 32 control characters. This escapes all else on which a terminal would act.
struct Escaping<W>(W);

impl<W: Write> Write for Escaping<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    /// serde_json promises to write only whole characters.
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        if bytes.iter().all(|byte| *byte <= b'~') {
            return self.0.write_all(bytes);
        }
        for character in String::from_utf8_lossy(bytes).chars() {
            if needs_escape(character) {
                write!(self.0, "\\u{:04x}", u32::from(character))?;
            } else {
                write!(self.0, "{character}")?;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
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
    /// A line for each row, with a tab after each cell.
    text: String,
    /// On the screen, where colour takes no room.
    cell_widths: Vec<u32>,
    column_widths: Vec<u32>,
}

impl Table {
    pub fn new(indent: &'static str, headings: &[&str]) -> Self {
        let column_widths = vec![0; headings.len()];
        let mut table = Self { indent, text: String::new(), cell_widths: Vec::new(), column_widths };
        table.row(headings);
        table
    }

    pub fn row(&mut self, cells: &[impl AsRef<str>]) {
        self.styled_row(cells.iter().map(|cell| (cell.as_ref(), Style::new())));
    }

    pub fn styled_row<'a>(&mut self, cells: impl Iterator<Item = (&'a str, Style)>) {
        for ((text, style), column_width) in cells.zip(&mut self.column_widths) {
            let text = shown(text);
            let width = if text.is_ascii() { text.len() } else { text.width() } as u32;
            *column_width = width.max(*column_width);
            self.cell_widths.push(width);
            if style.is_plain() {
                self.text += &text;
            } else {
                self.text += &format!("{style}{text}{style:#}");
            }
            self.text.push('\t');
        }
        self.text.push('\n');
    }

    pub fn render(self) -> Result<String> {
        let mut page = Vec::new();
        self.write(&mut page)?;
        Ok(String::from_utf8(page)?)
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let widest = self.column_widths.iter().max().map_or(0, |width| *width as usize);
        let spaces = " ".repeat(widest + COLUMN_GAP);
        let mut cell_widths = self.cell_widths.iter();
        let mut aligned = String::new();
        for row in self.text.lines() {
            aligned.clear();
            aligned += self.indent;
            for ((cell, column_width), width) in
                row.split_terminator('\t').zip(&self.column_widths).zip(&mut cell_widths)
            {
                aligned += cell;
                aligned += &spaces[..(column_width - width) as usize + COLUMN_GAP];
            }
            writeln!(out, "{}", aligned.trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_column_is_aligned_by_what_the_screen_shows() {
        let mut table = Table::new(" ", &["NAME", "X"]);
        table.row(&["日本語", ""]);
        table.row(&["a\tb\n", "1"]);
        table.styled_row([("c", Style::new().bold()), ("2", Style::new())].into_iter());
        let expected = " NAME    X\n 日本語\n a\u{fffd}b\u{fffd}    1\n \x1b[1mc\x1b[0m       2\n";
        assert_eq!(table.render().unwrap(), expected);
    }

    #[test]
    fn json_keeps_letters_and_escapes_what_a_terminal_would_act_on() {
        assert_eq!(json(&"é\x1b\x7f\u{9b}\u{202e}").unwrap(), "\"é\\u001b\\u007f\\u009b\\u202e\"\n");
    }
}
