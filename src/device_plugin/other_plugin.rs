//! Finding another live plugin that serves this node's GPUs.
//!
//! A plugin's socket does not tell its resource, and opening its stream could take health
//! updates away from kubelet. So we go by well-known socket names, and by what kubelet says.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use tokio::net::UnixStream;

use crate::gpu::ResourceName;
use crate::kubelet::pod_resources;
use crate::node::{OtherPlugin, SOCKET_PREFIX};

/// NVIDIA's and its forks', GKE's, and another copy of ours. Any of them would hand out the same cards.
const GPU_SOCKETS: [&str; 5] = ["nvidia-gpu", "nvidia-mig-", "nvidia.sock", "nvidiaGPU", SOCKET_PREFIX];

/// For a plugin that has no socket of its own yet. It goes by socket names alone.
pub async fn is_another_plugin_there(kubelet_socket: &Path) -> bool {
    live_sockets(kubelet_socket, &[]).await.iter().any(|name| serves_gpus(name))
}

/// `unserved` are the resources that we want and have not registered.
pub async fn find(
    kubelet_socket: &Path,
    pod_resources_socket: &Path,
    own_sockets: &[&Path],
    unserved: &[ResourceName],
) -> Option<OtherPlugin> {
    let others = live_sockets(kubelet_socket, own_sockets).await;
    let for_gpus = BTreeSet::from_iter(others.iter().filter(|name| serves_gpus(name)));
    if !for_gpus.is_empty() {
        return Some(OtherPlugin::Sockets(for_gpus.into_iter().cloned().collect()));
    }
    if others.is_empty() || unserved.is_empty() {
        return None;
    }
    let served = pod_resources::served_resources(pod_resources_socket).await.ok()?;
    unserved.iter().find(|resource| served.contains(resource)).cloned().map(OtherPlugin::Resource)
}

fn serves_gpus(socket_name: &str) -> bool {
    GPU_SOCKETS.iter().any(|start| socket_name.starts_with(start))
}

/// The names of the sockets beside kubelet's on which someone else listens. Those that a crash of ours has left are removed.
async fn live_sockets(kubelet_socket: &Path, own_sockets: &[&Path]) -> Vec<String> {
    let mut names = Vec::new();
    for entry in kubelet_socket.with_file_name("").read_dir().into_iter().flatten().flatten() {
        let path = entry.path();
        let is_socket = entry.file_type().is_ok_and(|kind| kind.is_socket());
        let is_another = path != kubelet_socket && !own_sockets.contains(&path.as_path());
        if !is_socket || !is_another {
            continue;
        }
        let name = entry.file_name().to_string_lossy().into_owned();
        match UnixStream::connect(&path).await {
            Ok(_) => names.push(name),
            Err(error) if error.kind() == ErrorKind::ConnectionRefused && name.starts_with(SOCKET_PREFIX) => {
                let _ = std::fs::remove_file(path);
            }
            Err(_) => {}
        }
    }
    names
}
