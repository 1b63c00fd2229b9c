//! `gpuslot-run` on a machine in a temporary folder.

mod binding;
mod claims;
mod crowd;
mod first_release;
mod holding;
mod hook;
mod task;
mod turns;
#[path = "../common/wait.rs"]
#[expect(dead_code, reason = "these tests use a part of it")]
mod wait;

use std::path::PathBuf;
use std::process::{Command, Output};

use nvml_sim::machines::{self, H100};
use tempfile::TempDir;

const RUN: &str = env!("CARGO_BIN_EXE_gpuslot-run");

struct Machine {
    folder: TempDir,
    uuids: Vec<String>,
}

impl Machine {
    fn with_gpus(count: usize) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let machine = machines::with("run", &vec![H100; count]);
        machine.furnish(folder.path(), false).unwrap();
        Self { folder, uuids: machine.uuids_in_pci_order() }
    }

    fn locks(&self) -> PathBuf {
        self.folder.path().join("locks")
    }

    /// `line` is variables, then options, parted by spaces.
    fn command(&self, line: &str, script: &str) -> Command {
        let mut command = Command::new(RUN);
        command.env_clear().env("PATH", "/usr/bin:/bin").current_dir(self.folder.path());
        command.env("GPUSLOT_HOST_ROOT", self.folder.path()).env("GPUSLOT_LOCK_DIR", self.locks());
        for word in line.split_whitespace() {
            match word.split_once('=') {
                Some((name, value)) if !word.starts_with('-') => command.env(name, value),
                _ => command.arg(word),
            };
        }
        command.args(["--", "sh", "-c", script]);
        command
    }

    fn output(&self, line: &str, script: &str) -> Output {
        self.command(line, script).output().unwrap()
    }

    /// The command's `CUDA_VISIBLE_DEVICES`, or `unset`.
    #[track_caller]
    fn visible(&self, line: &str) -> String {
        let output = self.output(line, "printf %s \"${CUDA_VISIBLE_DEVICES-unset}\"");
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn assert_refused(&self, line: &str, status: i32, cause: &str) {
        let output = self.output(line, "echo started");
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(message.contains(cause), "{line}: {message}");
        assert_eq!(output.status.code(), Some(status), "{line}");
        assert_eq!(output.stdout, b"", "{line}: the command started");
    }

    /// Runs a command that does nothing, again and again, until it is refused for that cause.
    #[track_caller]
    fn await_refusal(&self, line: &str, cause: &str) {
        wait::until_contains(|| String::from_utf8_lossy(&self.output(line, "true").stderr).into(), cause);
    }
}
