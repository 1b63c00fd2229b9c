//! Keeps our CDI spec on the node true. Its content is from `nvidia-ctk` where that works, and else our plain mounts.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tracing::info;

use super::spec::{OWN_FILE, Spec};
use super::toolkit::Ctk;
use crate::daemon::atomic_file;
use crate::node::Problem;
use crate::node::cdi::ContainerEdits;
use crate::node::delivery::{NeededDevice, Needs};
use crate::nvidia::host::Host;

const RETRY_PERIOD: Duration = Duration::from_secs(60);
/// The toolkit mounts these where they exist, and their daemons may start after we do.
const SOCKETS: [&str; 2] = ["run/nvidia-persistenced/socket", "run/nvidia-fabricmanager/socket"];

pub struct OwnSpec {
    path: PathBuf,
    generated: Option<Generated>,
}

/// The last run of `nvidia-ctk`.
struct Generated {
    sources: Sources,
    at: Instant,
    outcome: Result<Spec, String>,
}

/// All that its output depends on.
#[derive(PartialEq)]
struct Sources {
    ctk: Ctk,
    epoch: String,
    devices: Vec<NeededDevice>,
    plain: ContainerEdits,
    has_sockets: [bool; 2],
}

impl OwnSpec {
    pub fn in_folder(folder: &Path) -> Self {
        Self { path: folder.join(OWN_FILE), generated: None }
    }

    /// The toolkit's spec for this node. It is generated again only when it may have changed.
    pub async fn generate(
        &mut self,
        host: &Host,
        ctk: &Ctk,
        needs: &Needs,
        dev_root: &Path,
        plain: &ContainerEdits,
    ) -> Result<Spec, Problem> {
        let sources = Sources {
            ctk: ctk.clone(),
            epoch: needs.epoch.clone(),
            devices: needs.devices.clone(),
            plain: plain.clone(),
            has_sockets: SOCKETS.map(|socket| needs.installation.root.join(socket).exists()),
        };
        let is_current = |last: &Generated| match &last.outcome {
            Ok(spec) => last.sources == sources && spec.missing_file(host).is_none(),
            Err(_) => last.sources == sources && last.at.elapsed() < RETRY_PERIOD,
        };
        let last = match self.generated.take().filter(is_current) {
            Some(last) => last,
            None => {
                let outcome = ctk.generate(host, needs, dev_root).await.map_err(|cause| format!("{cause:#}"));
                Generated { sources, at: Instant::now(), outcome }
            }
        };
        let outcome = last.outcome.clone();
        self.generated = Some(last);
        outcome.map_err(|cause| Problem::ToolkitFailed {
            cause: format!("tasks get the driver without the toolkit's hooks, because {cause}"),
        })
    }

    /// Also puts back a file that was changed or removed.
    pub fn write(&self, spec: &Spec) -> Result<(), Problem> {
        let bytes = serde_json::to_vec_pretty(spec).unwrap_or_default();
        if fs::read(&self.path).is_ok_and(|present| present == bytes) {
            return Ok(());
        }
        let written = atomic_file::write(&self.path, &bytes);
        written.map_err(|error| Problem::CdiSpecUnwritable { path: self.path.clone(), error: error.kind() })?;
        info!(path = ?self.path, hooks = spec.container_edits.hooks.len(), "wrote the CDI spec");
        Ok(())
    }
}
