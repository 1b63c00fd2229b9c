//! Looks for NVIDIA's DRA driver. Kubelet books its GPUs apart from a device plugin's, so each could be given twice.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::blocking::Reader;
use crate::node::{HostRead, Input};
use crate::nvidia::host::{Host, resolve_in};

/// A driver's socket begins with its name. That for compute domains has another, and hands out no GPU.
const DRIVER_NAME: &str = "gpu.nvidia.com";
const CHECK_PERIOD: Duration = Duration::from_secs(5);

/// Tells the node at once, and then of each change. `kubelet_dir` is on the host.
pub async fn follow(host: Host, kubelet_dir: PathBuf, inputs: mpsc::Sender<Input>) -> Result<()> {
    let mut reader = Reader::new(HostRead::Kubelet, inputs.clone());
    let mut sent = None;
    loop {
        let (root, registry) = (host.root.clone(), kubelet_dir.join("plugins_registry"));
        let look = move || resolve_in(&root, &registry).is_some_and(|registry| listens_in(&registry));
        let is_there = reader.read(look).await?.or(sent).unwrap_or(false);
        if sent != Some(is_there) {
            sent = Some(is_there);
            inputs.send(Input::DraDriver(is_there)).await?;
        }
        sleep(CHECK_PERIOD).await;
    }
}

fn listens_in(registry: &Path) -> bool {
    let entries = registry.read_dir().into_iter().flatten().flatten();
    let mut its_own = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(DRIVER_NAME));
    its_own.any(|entry| UnixStream::connect(entry.path()).is_ok())
}
