//! Turns `CapNeeds` into `Caps`, and sets the limit that each new container's hook asks for.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, info, warn};

use super::hook::{HookFiles, Request};
use crate::agent::state_folder::{CHECK_PERIOD, StateFolder};
use crate::node::Input;
use crate::node::caps::{CapNeeds, Caps};
use crate::nvidia::child::{CapJob, Work};
use crate::nvidia::host::Host;
use crate::nvidia::run_once;

/// Where a host has cgroups of version 2, alone and beside version 1.
const CGROUP_ROOTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// A probe can fail for a passing reason, such as a driver that is slow to start.
const PROBE_RETRY_PERIOD: Duration = Duration::from_secs(300);
const MAX_REQUEST_SIZE: u64 = 8 << 10;

pub struct Capper {
    host: Host,
    files: HookFiles,
    listener: Option<UnixListener>,
    probed: Option<Probe>,
    /// Why the last container got no limit.
    last_failure: Option<String>,
    caps: Caps,
}

/// Whether one load of the driver has limits.
struct Probe {
    epoch: String,
    answer: Result<(), String>,
    at: Instant,
}

impl Probe {
    fn holds_for(&self, epoch: &str) -> bool {
        self.epoch == epoch && (self.answer.is_ok() || self.at.elapsed() < PROBE_RETRY_PERIOD)
    }
}

impl Capper {
    pub fn new(host: Host, state_folder: StateFolder, cdi_dir: PathBuf) -> Self {
        let files = HookFiles { state_folder, cdi_dir };
        Self { host, files, listener: None, probed: None, last_failure: None, caps: Caps::default() }
    }

    /// It reads the host's files as it goes, so it needs a thread that may block.
    pub async fn run(
        mut self,
        mut needs: watch::Receiver<Option<CapNeeds>>,
        inputs: mpsc::Sender<Input>,
    ) -> Result<()> {
        let mut sent = Caps::default();
        loop {
            let current = needs.borrow_and_update().clone();
            if let Some(current) = &current {
                self.arrange(current).await;
            }
            if sent != self.caps {
                match &self.caps.failure {
                    Some(cause) => info!("shares are only watched: {cause}"),
                    None => info!("the driver caps each share"),
                }
                sent = self.caps.clone();
                inputs.send(Input::Caps(self.caps.clone())).await?;
            }
            tokio::select! {
                changed = needs.changed() => changed?,
                () = sleep(CHECK_PERIOD), if current.is_some() => {}
                Some(hook) = accept(self.listener.as_ref()) => self.serve(hook, current.as_ref()).await,
            }
        }
    }

    async fn arrange(&mut self, needs: &CapNeeds) {
        self.caps.answered.extend(needs.caps.iter().cloned());
        let outcome = self.put_hooks_in_place(needs).await.map_err(|cause| format!("{cause:#}"));
        self.caps.have_hooks = outcome.is_ok();
        self.caps.hook_folder = self.files.folder_on_host();
        self.caps.failure = outcome.err().or(self.last_failure.clone());
    }

    async fn put_hooks_in_place(&mut self, needs: &CapNeeds) -> Result<()> {
        self.probe(needs).await?;
        self.cgroup_root()?;
        ensure!(needs.has_cdi, "the container runtime has no CDI, by which the limit is set before a container starts");
        if self.listener.is_none() || !self.files.is_installed() {
            self.listener = Some(self.files.install()?);
        }
        self.caps.answered.iter().try_for_each(|cap| self.files.write_spec(cap))
    }

    async fn probe(&mut self, needs: &CapNeeds) -> Result<()> {
        let probe = match self.probed.take().filter(|probe| probe.holds_for(&needs.epoch)) {
            Some(probe) => probe,
            None => {
                let gpu = needs.caps.first().context("no GPU is cut")?.gpu.clone();
                let job = CapJob { library: needs.nvml.clone(), gpu, cgroup: CGROUP_ROOTS[0].into(), size: None };
                let outcome = run_once(&self.host, &needs.hidden, Work::Cap(job)).await;
                let answer = outcome.map(drop).map_err(|cause| format!("{cause:#}"));
                Probe { epoch: needs.epoch.clone(), answer, at: Instant::now() }
            }
        };
        self.probed.insert(probe).answer.clone().map_err(anyhow::Error::msg)
    }

    fn cgroup_root(&self) -> Result<PathBuf> {
        let mut roots = CGROUP_ROOTS.into_iter().map(PathBuf::from);
        roots
            .find(|root| self.host.has(root.join("cgroup.controllers")))
            .context("the node has no cgroups of version 2")
    }

    /// The hook goes on when its connection is dropped.
    async fn serve(&mut self, mut hook: UnixStream, needs: Option<&CapNeeds>) {
        let mut line = String::new();
        let mut reader = BufReader::new((&mut hook).take(MAX_REQUEST_SIZE));
        if !matches!(timeout(REQUEST_TIMEOUT, reader.read_line(&mut line)).await, Ok(Ok(1..))) {
            return;
        }
        let outcome = match (Request::parse(&line), needs) {
            (Ok(request), Some(needs)) if needs.caps.iter().any(|cap| cap.gpu == request.cap.gpu) => {
                self.set(&request, needs).await
            }
            // Its GPU is out or is no longer cut, so a failure says nothing of the node's other shares.
            (Ok(request), needs) => {
                let is_set = if let Some(needs) = needs { self.set(&request, needs).await.is_ok() } else { false };
                if !is_set {
                    warn!(gpu = request.cap.gpu.as_str(), "a container restarts with no limit on its GPU memory");
                }
                return;
            }
            (Err(cause), _) => Err(cause),
        };
        self.last_failure = outcome.err().map(|cause| format!("{cause:#}"));
        if let Some(cause) = &self.last_failure {
            warn!("a container starts with no limit on its GPU memory: {cause}");
        }
    }

    async fn set(&self, Request { cap, cgroup }: &Request, needs: &CapNeeds) -> Result<()> {
        let cgroup = self.cgroup_root()?.join(cgroup);
        debug!(gpu = cap.gpu.as_str(), mib = cap.size.0, ?cgroup, "limiting a container's GPU memory");
        let job = CapJob { library: needs.nvml.clone(), gpu: cap.gpu.clone(), cgroup, size: Some(cap.size) };
        run_once(&self.host, &needs.hidden, Work::Cap(job)).await.map(drop)
    }
}

async fn accept(listener: Option<&UnixListener>) -> Option<UnixStream> {
    Some(listener?.accept().await.ok()?.0)
}
