//! What `gpuslot-run` itself says.

use std::fmt::Display;
use std::io::{self, Write};

/// In one write, since many commands may share a log. A log on a full disk must not keep the command from running.
pub fn say(text: impl Display) {
    let _ = io::stderr().write_all(format!("gpuslot-run: {text}\n").as_bytes());
}
