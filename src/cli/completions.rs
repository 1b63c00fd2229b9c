//! Completion, for shells and for `kubectl gpuslot`.

use std::path::Path;

use anyhow::Result;
use clap::Command;

/// kubectl runs a program of this name, if there is one, to complete a plugin's arguments.
const KUBECTL_COMPLETER: &str = "kubectl_complete-gpuslot";

pub fn script(shell: clap_complete::Shell, mut definition: Command) -> Result<String> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut definition, "gpuslot", &mut script);
    Ok(String::from_utf8(script)?)
}

/// Returns false unless this program was started under that name.
pub fn answer_kubectl(definition: fn() -> Command) -> bool {
    let mut words = std::env::args_os();
    if !words.next().is_some_and(|program| Path::new(&program).ends_with(KUBECTL_COMPLETER)) {
        return false;
    }
    let words: Vec<_> = words.map(|word| word.to_string_lossy().into_owned()).collect();
    let (typed, earlier) = words.split_last().map_or(("", &[][..]), |(typed, earlier)| (typed, earlier));
    let definition = definition();
    let choices: Vec<String> = match earlier.first().and_then(|name| definition.find_subcommand(name)) {
        None => definition
            .get_subcommands()
            .filter(|command| !command.is_hide_set())
            .map(|command| command.get_name().into())
            .collect(),
        Some(_) if !typed.starts_with('-') => Vec::new(),
        Some(command) => command
            .get_arguments()
            .filter(|flag| !flag.is_hide_set())
            .filter_map(|flag| Some(format!("--{}", flag.get_long()?)))
            .collect(),
    };
    let matching: String =
        choices.iter().filter(|choice| choice.starts_with(typed)).map(|choice| format!("{choice}\n")).collect();
    // The last line tells the shell whether to offer file names too.
    let _ = super::terminal::print(&format!("{matching}:{}\n", if matching.is_empty() { 0 } else { 4 }));
    true
}
