//! The plugin's side of one child process: starting it, timing it and ending it.

use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, Command};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{debug, warn};

use super::child::{Job, POLL_PERIOD, Report, SUBCOMMAND, Step, Work};
use super::host::Host;
use crate::gpu::{Failure, Sampling};

/// For all the calls of one step, which take milliseconds on a healthy GPU.
const CALL_TIMEOUT: Duration = Duration::from_secs(8);
/// For a child to report the Xids that it has queued, once it is told to end.
const END_TIMEOUT: Duration = Duration::from_secs(3);
/// `nvidia-ctk` takes a few seconds on a large node.
const PROGRAM_TIMEOUT: Duration = Duration::from_secs(30);

pub type ChildId = u64;

pub enum Message {
    Report(Report),
    /// With what it was doing. A child that hangs may still report Xids.
    Failed(Failure, Step),
    /// The process has gone. One that is stuck in the kernel never does.
    Ended,
}

/// A watching child. Dropping this tells it to end, and kills it if it does not.
pub struct Child {
    pub id: ChildId,
    _end: DropGuard,
    kill: CancellationToken,
}

fn command(job: &Job) -> Result<Command> {
    let mut command = std::process::Command::new(std::env::current_exe()?);
    command.arg0("gpuslot").arg(SUBCOMMAND).arg(serde_json::to_string(job)?);
    let mut command = Command::from(command);
    command.kill_on_drop(true);
    Ok(command)
}

impl Child {
    /// `start_timeout` bounds the start of NVML.
    pub fn spawn(
        id: ChildId,
        job: &Job,
        start_timeout: Duration,
        sampling: watch::Receiver<Sampling>,
        messages: mpsc::Sender<(ChildId, Message)>,
    ) -> Result<Self> {
        let spawned = command(job)?.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process = spawned.context("cannot start a process for NVML")?;
        let end = CancellationToken::new();
        let kill = CancellationToken::new();
        let child = Self { id, _end: end.clone().drop_guard(), kill: kill.clone() };
        let reader = Reader { id, start_timeout, messages };
        let (input, output) = process.stdin.take().zip(process.stdout.take()).expect("both are piped");
        tokio::spawn(async move {
            let end_it = async {
                // This closes its input.
                end.run_until_cancelled(pass_on(sampling, input)).await;
                sleep(END_TIMEOUT).await;
            };
            tokio::select! {
                () = reader.read(output) => {}
                () = end_it => {}
                () = kill.cancelled() => {}
            }
            let _ = process.kill().await;
            reader.send(Message::Ended).await;
        });
        Ok(child)
    }

    /// For a child whose queued Xids do not matter, so that its GPUs are closed at once.
    pub fn kill(&self) {
        self.kill.cancel();
    }

    pub fn is_killed(&self) -> bool {
        self.kill.is_cancelled()
    }
}

/// Never returns, so that the child's input stays open.
async fn pass_on(mut sampling: watch::Receiver<Sampling>, mut input: ChildStdin) {
    sampling.mark_changed();
    while sampling.changed().await.is_ok() {
        let line = serde_json::to_vec(&*sampling.borrow_and_update()).expect("it has only text for keys");
        // It fails only if the child has gone, which its reader finds out.
        let _ = input.write_all(&line).await;
    }
    std::future::pending().await
}

struct Reader {
    id: ChildId,
    start_timeout: Duration,
    messages: mpsc::Sender<(ChildId, Message)>,
}

impl Reader {
    async fn send(&self, message: Message) {
        // It fails only while the plugin stops.
        let _ = self.messages.send((self.id, message)).await;
    }

    fn deadline(&self, step: Step) -> Instant {
        let allowed = match step {
            Step::Starting => self.start_timeout,
            Step::Calling(_) | Step::Sampling(_) => CALL_TIMEOUT,
            Step::Sleeping => POLL_PERIOD + CALL_TIMEOUT,
        };
        Instant::now() + allowed
    }

    /// Returns when the child's output ends.
    async fn read(&self, output: tokio::process::ChildStdout) {
        let mut lines = BufReader::new(output).split(b'\n');
        let mut last_step = Step::Starting;
        let mut deadline = self.deadline(Step::Starting);
        let mut has_hung = false;
        loop {
            let line = tokio::select! {
                // If it was this process that stood still, the child's lines are waiting.
                biased;
                line = lines.next_segment() => line,
                () = sleep_until(deadline), if !has_hung => {
                    has_hung = true;
                    self.send(Message::Failed(Failure::Hung, last_step)).await;
                    continue;
                }
            };
            let Ok(Some(line)) = line else {
                return self.send(Message::Failed(Failure::Crashed, last_step)).await;
            };
            match serde_json::from_slice(&line) {
                Ok(Report::Step(step)) => {
                    last_step = step;
                    deadline = self.deadline(step);
                }
                Ok(report) => self.send(Message::Report(report)).await,
                Err(cause) if line.starts_with(b"{") => {
                    warn!(%cause, "cannot read a report of NVML's process");
                    return self.send(Message::Failed(Failure::Crashed, last_step)).await;
                }
                Err(_) => debug!(line = ?String::from_utf8_lossy(&line), "NVML printed something"),
            }
        }
    }
}

/// Runs a child that cannot open the hidden GPUs to its end, and returns what it printed.
pub async fn run_once(host: &Host, hidden: &BTreeSet<u32>, work: Work) -> Result<Vec<u8>> {
    let job = Job { host_root: host.root.clone(), hidden: hidden.clone(), work };
    let output = timeout(PROGRAM_TIMEOUT, command(&job)?.stdin(Stdio::null()).output()).await;
    let output = output.ok().with_context(|| format!("it did not end in {} s", PROGRAM_TIMEOUT.as_secs()))??;
    if !output.status.success() {
        let errors = String::from_utf8_lossy(&output.stderr);
        let last_error = errors.lines().last().map_or_else(|| output.status.to_string(), Into::into);
        // The toolkit's lines begin with the time, which would make the same failure look new at each try.
        bail!("{:.300}", last_error.split_once("msg=").map_or(last_error.as_str(), |(_, message)| message));
    }
    Ok(output.stdout)
}
