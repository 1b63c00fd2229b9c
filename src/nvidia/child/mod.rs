//! `gpuslot nvml JOB`: the child process in which NVML runs, and what it says to the plugin.
//!
//! The job is JSON. A watching child prints one `Report` a line. It reads a new `Sampling` from its standard input
//! whenever one comes, and ends when that input does.

mod cap;
mod inventory;
mod isolation;
mod poller;
mod readings;
mod sampler;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::{Deserialize, Serialize};

use super::host::Host;
use crate::gpu::{Readings, Sample, Survey, Uuid, Xid};
pub use cap::CapJob;
pub use poller::POLL_PERIOD;

pub const SUBCOMMAND: &str = "nvml";

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub host_root: PathBuf,
    /// The minor numbers of the GPUs that this process must be unable to open.
    pub hidden: BTreeSet<u32>,
    pub work: Work,
}

#[derive(Serialize, Deserialize)]
pub enum Work {
    /// Survey the GPUs, and then report their Xids and readings.
    Watch {
        library: PathBuf,
        /// The minor numbers of the GPUs whose load must not be sampled.
        unsampled: BTreeSet<u32>,
    },
    /// Become one of the host's programs, which may load NVML itself.
    Run(Program),
    Cap(CapJob),
}

#[derive(Serialize, Deserialize)]
pub struct Program {
    /// The folder that the program takes for `/`.
    pub root: PathBuf,
    pub path: PathBuf,
    pub arguments: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// What the child does next, so that a hang or a crash can be put down to one GPU.
    Step(Step),
    /// NVML cannot be started, and why.
    Absent(String),
    /// Sent once, when Xids can no longer be missed.
    Survey(Survey),
    Readings(BTreeMap<Uuid, Readings>),
    Samples(Vec<Sample>),
    Xid(Xid),
    /// The driver or a GPU's layout is no longer as surveyed, and only a new start of NVML would see it right.
    Outdated,
    Warning(String),
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Step {
    Starting,
    /// Calling NVML about the GPU with this minor number, or about none.
    Calling(Option<u32>),
    /// Likewise, but only for a task's usage. A failure then says nothing of the GPU's health.
    Sampling(Option<u32>),
    Sleeping,
}

impl Report {
    fn send(&self) {
        let line = serde_json::to_string(self).expect("a report has only text for keys");
        // It fails only once the plugin has gone, and then this process is killed.
        let _ = writeln!(std::io::stdout().lock(), "{line}");
    }
}

pub fn main(job: &str) -> ExitCode {
    match run(job) {
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => {
            eprintln!("{cause:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(job: &str) -> Result<()> {
    let Job { host_root, hidden, work } = serde_json::from_str(job).context("only `gpuslot plugin` runs this")?;
    // A child that hangs would otherwise outlive the plugin, and keep the GPUs open.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let isolation = isolation::hide_gpus(&host_root, &hidden);
    match work {
        Work::Watch { library, unsampled } => {
            // Watching the healthy GPUs matters more than letting the others be reset.
            let isolation_error = isolation.err().map(|cause| format!("{cause:#}"));
            if let Err(cause) = watch::run(&Host { root: host_root }, &library, &hidden, &unsampled, isolation_error) {
                Report::Absent(format!("{cause:#}")).send();
            }
            Ok(())
        }
        Work::Run(program) => isolation.and_then(|()| program.exec()),
        Work::Cap(job) => isolation.and_then(|()| isolation::show_hosts_cgroups(&host_root)).and_then(|()| job.run()),
    }
}

impl Program {
    /// Returns only if it fails.
    fn exec(&self) -> Result<()> {
        // `nvidia-ctk` needs a temporary file, and we have the host's disks read-only. It looks for sockets in /tmp.
        let scratch = self.root.join("dev/shm");
        if scratch.is_dir() {
            isolation::make_scratch(&scratch)?;
        }
        if self.root != Path::new("/") {
            rustix::process::chroot(&self.root).with_context(|| format!("cannot enter {}", self.root.display()))?;
        }
        // The plugin's variables have the same names as some of the toolkit's, and other meanings.
        let mut command = Command::new(&self.path);
        command
            .env_clear()
            .env("TMPDIR", "/dev/shm")
            .env("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
        Err(command.args(&self.arguments).current_dir("/").exec()).context("it cannot be run")
    }
}
