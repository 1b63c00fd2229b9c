//! The regexes of a policy's rules, within a bound on the memory that they take together.

use regex_automata::meta::{BuildError, Regex};
use regex_automata::nfa::thompson::WhichCaptures;
use regex_automata::util::syntax;

use super::error::{MAX_PATTERN_SIZE, MAX_SIZE_OF_PATTERNS, PatternFault};

/// The API server refuses a longer namespace or label, but only after the webhook has seen it.
const MAX_NAME_LENGTH: usize = 253;

/// It matches a whole namespace or label value, and displays as it was written.
#[derive(Debug, derive_more::Display)]
#[display("{text}")]
pub struct Pattern {
    text: String,
    regex: Regex,
}

/// Compiles the patterns of one policy.
#[derive(Default)]
pub struct Compiler {
    bytes_taken: usize,
}

impl Pattern {
    pub fn matches(&self, name: &str) -> bool {
        name.len() <= MAX_NAME_LENGTH && self.regex.is_match(name)
    }
}

impl Compiler {
    pub fn compile(&mut self, text: &str) -> Result<Pattern, PatternFault> {
        // Checked alone first, since `a)|(b` is valid once it is wrapped.
        build(text)?;
        let regex = build(&format!("^(?:{text})$"))?;
        self.bytes_taken += regex.memory_usage();
        if self.bytes_taken > MAX_SIZE_OF_PATTERNS {
            return Err(PatternFault::TooLargeTogether);
        }
        Ok(Pattern { text: text.into(), regex })
    }
}

fn build(text: &str) -> Result<Regex, PatternFault> {
    // Names are ASCII, and Unicode would make each `\w` take 100 KiB.
    let ascii = syntax::Config::new().unicode(false).utf8(false);
    // The faster engines keep tables that grow with use, and names are short.
    let lean = Regex::config()
        .nfa_size_limit(Some(MAX_PATTERN_SIZE))
        .which_captures(WhichCaptures::Implicit)
        .utf8_empty(false)
        .auto_prefilter(false)
        .backtrack(false)
        .dfa(false)
        .hybrid(false)
        .onepass(false);
    Regex::builder().syntax(ascii).configure(lean).build(text).map_err(|error| fault_of(&error))
}

fn fault_of(error: &BuildError) -> PatternFault {
    if error.size_limit().is_some() {
        return PatternFault::TooLarge;
    }
    let message = error.syntax_error().map_or_else(|| error.to_string(), ToString::to_string);
    // The lines before the last only draw the pattern.
    PatternFault::Syntax(message.lines().last().unwrap_or_default().trim_start_matches("error: ").into())
}
