//! The parent: when the child crashes, it withdraws the GPUs and starts another.
//!
//! Kubelet would take seconds to restart the container, and up to 10 s to tell the scheduler. Meanwhile it would
//! refuse one queued pod after another.

use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::pin::pin;
use std::process::{ExitCode, ExitStatus};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::FutureExt;
use futures::future::{Fuse, FusedFuture};
use rustix::process::{Pid, Signal, kill_process};
use tokio::net::UnixDatagram;
use tokio::process::{Child, Command};
use tokio::signal::unix::{self, SignalKind};
use tokio::time::{sleep, timeout};
use tracing::error;

use super::link::{self, Report};
use crate::agent::CrashedNode;
use crate::daemon::{self, Backoff};

pub const CHILD_FLAG: &str = "child-of";
/// So many crashes in a row are answered at once. After more, the GPUs stay withdrawn for a pause.
const QUICK_RESTARTS: u32 = 3;
/// A child that has lived this long ends the row.
const RECOVERY_TIME: Duration = Duration::from_secs(60);
const MIN_PAUSE: Duration = Duration::from_secs(5);
/// The liveness probe gives up after 60 s or more.
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// A child that has not stopped by then hangs. Its GPUs must be withdrawn within the pod's 10 s of grace.
const STOP_TIMEOUT: Duration = Duration::from_secs(7);
/// For the scheduler to see the new counts.
const SETTLING_TIME: Duration = Duration::from_millis(250);

struct Parent {
    node_name: Option<String>,
    hangups: unix::Signal,
    /// The latest of any child.
    report: Report,
}

/// A row of crashes.
struct Crashes {
    count: u32,
    pauses: Backoff,
}

/// Runs until it is told to stop, or until a child says that it cannot start.
pub async fn keep_serving(node_name: Option<String>) -> Result<ExitCode> {
    let mut stop = pin!(daemon::stop_signal()?.fuse());
    let hangups = unix::signal(SignalKind::hangup()).context("cannot listen for signals")?;
    let mut parent = Parent { node_name, hangups, report: Report::default() };
    let mut crashes = Crashes::none();
    loop {
        let started = Instant::now();
        let status = parent.run_child(&mut stop).await?;
        if let Some(code) = deliberate_end(status) {
            return Ok(code);
        }
        let pause = crashes.pause_after(started.elapsed());
        error!(%status, pause_seconds = pause.as_secs(), "the serving process has crashed");
        parent.withdraw(!pause.is_zero()).await;
        if stop.is_terminated() || timeout(pause, &mut stop).await.is_ok() {
            return Ok(ExitCode::SUCCESS);
        }
    }
}

/// `None` for a crash.
fn deliberate_end(status: ExitStatus) -> Option<ExitCode> {
    // Such a signal kills a child only in its first moment, before it offers anything.
    let was_stopped_early = status.signal() == Some(Signal::TERM.as_raw());
    if status.success() || was_stopped_early {
        return Some(ExitCode::SUCCESS);
    }
    (status.code() == Some(1)).then_some(ExitCode::FAILURE)
}

impl Crashes {
    fn none() -> Self {
        Self { count: 0, pauses: Backoff::new(MIN_PAUSE, MAX_PAUSE) }
    }

    fn pause_after(&mut self, lifetime: Duration) -> Duration {
        if lifetime >= RECOVERY_TIME {
            *self = Self::none();
        }
        self.count += 1;
        if self.count > QUICK_RESTARTS { self.pauses.next_pause() } else { Duration::ZERO }
    }
}

impl Parent {
    /// Passes signals on to the child until it ends.
    async fn run_child(&mut self, stop: &mut (impl FusedFuture<Output = ()> + Unpin)) -> Result<ExitStatus> {
        let (reports, childs_end) = UnixDatagram::pair()?;
        let mut child = spawn_child(childs_end.into_std()?.into()).context("cannot start the serving process")?;
        let mut overdue = pin!(Fuse::terminated());
        loop {
            tokio::select! {
                // What the child said last counts, even if it has died since.
                biased;
                report = link::receive(&reports) => self.report = report?,
                status = child.wait() => return Ok(status?),
                () = &mut *stop => {
                    send(&child, Signal::TERM);
                    overdue.set(sleep(STOP_TIMEOUT).fuse());
                }
                () = &mut overdue => send(&child, Signal::KILL),
                _ = self.hangups.recv() => send(&child, Signal::HUP),
            }
        }
    }

    /// Kubelet learns of the crash only after the scheduler. Until then it waits for an answer about the pod in hand.
    /// If it refused that pod sooner, the scheduler would send the next in its place.
    async fn withdraw(&mut self, stays_away: bool) {
        let connections = std::mem::take(&mut self.report.connections);
        let Some(node) = CrashedNode::connect(self.node_name.clone(), &self.report.counts).await else {
            return;
        };
        node.withdraw().await;
        sleep(SETTLING_TIME).await;
        drop(connections);
        // Kubelet may have reported the GPUs once more meanwhile.
        node.withdraw().await;
        if stays_away {
            node.mark_stopped().await;
        }
    }
}

fn spawn_child(link: OwnedFd) -> std::io::Result<Child> {
    let mut arguments = std::env::args_os();
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0(arguments.next().unwrap_or_default());
    command.args(arguments).arg(format!("--{CHILD_FLAG}={}", std::process::id()));
    command.stdin(link).spawn()
}

fn send(child: &Child, signal: Signal) {
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
        // It fails only if the child has just ended.
        let _ = kill_process(pid, signal);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_that_keeps_crashing_is_started_ever_later_until_one_lasts() {
        let mut crashes = Crashes::none();
        let lifetimes = [3600, 1, 1, 1, 1, 1, 1, 59, 60];
        let pauses = lifetimes.map(|seconds| crashes.pause_after(Duration::from_secs(seconds)).as_secs());
        assert_eq!(pauses, [0, 0, 0, 5, 10, 20, 30, 30, 0]);
    }
}
