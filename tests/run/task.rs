//! A command under a claim, which runs beside the test.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::Machine;
use crate::wait::{until, until_contains};

/// Dropping it kills the command, and ends those of its children that read its input.
pub struct Task {
    child: Child,
    _input: ChildStdin,
    output: NamedTempFile,
    messages: NamedTempFile,
}

impl Task {
    /// It prints the GPUs that it has got, and holds them.
    pub fn new(machine: &Machine, line: &str) -> Self {
        Self::with_script(machine, line, "echo $CUDA_VISIBLE_DEVICES; read -r end")
    }

    pub fn with_script(machine: &Machine, line: &str, script: &str) -> Self {
        let (output, messages) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let mut command = machine.command(line, script);
        command.stdin(Stdio::piped()).stdout(File::create(&output).unwrap()).stderr(File::create(&messages).unwrap());
        // The kernel ignores Ctrl-Z in a process group that has no parent outside it, as a test runner's may be.
        command.process_group(0);
        let mut child = command.spawn().unwrap();
        Self { _input: child.stdin.take().unwrap(), child, output, messages }
    }

    #[track_caller]
    pub fn holding(machine: &Machine, line: &str, gpus: &str) -> Self {
        let task = Self::new(machine, line);
        assert_eq!(task.first_line(), gpus);
        task
    }

    /// Returns once it has said that it waits.
    #[track_caller]
    pub fn waiting(machine: &Machine, line: &str) -> Self {
        let task = Self::new(machine, line);
        task.await_message("waiting for");
        task
    }

    /// Waits for it.
    #[track_caller]
    pub fn first_line(&self) -> String {
        let output =
            until("the command to start", || fs::read_to_string(&self.output).unwrap(), |text| text.contains('\n'));
        output.lines().next().unwrap().into()
    }

    pub fn said(&self) -> String {
        fs::read_to_string(&self.messages).unwrap()
    }

    #[track_caller]
    pub fn await_message(&self, text: &str) {
        until_contains(|| self.said(), text);
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Kills the command alone.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.kill();
    }
}
