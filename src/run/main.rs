//! `gpuslot-run`: picks GPUs for one process, and then becomes it.

#[cfg(target_os = "linux")]
mod arguments;
#[cfg(target_os = "linux")]
mod binding;
#[cfg(target_os = "linux")]
mod claim;
#[cfg(target_os = "linux")]
mod gpus;
#[cfg(target_os = "linux")]
mod hook;
#[cfg(target_os = "linux")]
mod launch;
#[cfg(target_os = "linux")]
mod message;
#[cfg(target_os = "linux")]
mod number;
#[cfg(target_os = "linux")]
mod rank;

use std::process::ExitCode;

#[cfg(target_os = "linux")]
fn main() -> ExitCode {
    let called_as = std::env::args_os().next().map(std::path::PathBuf::from);
    if called_as.is_some_and(|path| path.ends_with(hook::NAME)) { hook::run() } else { launch::run() }
}

/// Cargo builds every program of a package, so this one must compile wherever the command line does.
#[cfg(not(target_os = "linux"))]
fn main() -> ExitCode {
    eprintln!("gpuslot-run: this program runs only on Linux");
    ExitCode::from(125)
}
