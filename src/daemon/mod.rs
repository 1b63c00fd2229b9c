//! What the plugin and the webhook share as long-running programs: logs, watches, metrics, and one way to stop.

pub mod atomic_file;
mod backoff;
pub mod http;
mod logging;
mod metrics;
mod watch;

use std::process::{ExitCode, Termination};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kube::{Client, Config};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::{AbortHandle, JoinSet};
use tracing::error;

pub use backoff::Backoff;
pub use logging::Logging;
pub use metrics::{listen, metrics_page};
pub use watch::{Observed, Watched, watch_all, watch_cached, watch_one};

/// A write to a dead disk must not hold up the exit.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);
/// A connection that has gone silent must not stop the loop that writes.
const WRITE_TIMEOUT: Duration = Duration::from_secs(15);
/// kube sets no limit on a list. The API server ends each watch after 290 s, so a longer silence is a dead connection.
const READ_TIMEOUT: Duration = Duration::from_secs(330);

/// Runs a program to its end, and logs why it failed.
pub fn run<T: Termination>(
    logging: &Logging,
    runtime: tokio::runtime::Builder,
    program: impl Future<Output = Result<T>>,
) -> ExitCode {
    logging.start();
    match block_on(runtime, program) {
        Ok(ending) => ending.report(),
        Err(cause) => {
            error!("{cause:#}");
            ExitCode::FAILURE
        }
    }
}

fn block_on<T>(mut runtime: tokio::runtime::Builder, program: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = runtime.enable_all().build().context("cannot start the runtime")?;
    let outcome = runtime.block_on(program);
    runtime.shutdown_timeout(SHUTDOWN_TIMEOUT);
    outcome
}

/// Tasks that are meant to run for ever. One that ends takes the program with it.
#[derive(Default)]
pub struct Tasks(JoinSet<anyhow::Error>);

impl Tasks {
    pub fn spawn(
        &mut self,
        name: &'static str,
        task: impl Future<Output = Result<()>> + Send + 'static,
    ) -> AbortHandle {
        self.0.spawn(async move { task.await.err().unwrap_or_else(|| anyhow!("it ended")).context(name) })
    }

    /// Resolves when a task has ended, with its name and its reason.
    pub async fn failure(&mut self) -> anyhow::Error {
        match self.0.join_next().await {
            Some(ended) => ended.unwrap_or_else(Into::into),
            None => std::future::pending().await,
        }
    }
}

/// Listens from now on, and resolves at the first signal to stop.
pub fn stop_signal() -> Result<impl Future<Output = ()>> {
    let listen = |kind| signal(kind).context("cannot listen for signals");
    let mut terminate = listen(SignalKind::terminate())?;
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut quit = listen(SignalKind::quit())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = quit.recv() => {}
        }
    })
}

/// For the pod's own account, or else by the kubeconfig.
pub async fn client() -> Result<Client> {
    let mut config = Config::infer().await?;
    config.read_timeout = Some(READ_TIMEOUT);
    Ok(Client::try_from(config)?)
}

/// Makes a call to the API server, and fails if no answer comes in time.
pub async fn within_deadline<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(WRITE_TIMEOUT, call).await;
    let answer = answer.with_context(|| format!("the API server did not answer in {} s", WRITE_TIMEOUT.as_secs()))?;
    Ok(answer?)
}
