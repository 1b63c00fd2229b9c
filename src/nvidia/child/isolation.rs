//! Making some GPUs impossible to open for this process.
//!
//! NVML heeds no flag or variable that would keep it off a GPU, and as root it makes a missing device file again. What
//! does work is what every GPU container has: a read-only `/dev` that lacks the file.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::mount::{
    MountFlags, MountPropagationFlags, mount, mount_bind, mount_bind_recursive, mount_change, mount_remount,
};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::nvidia::host::gpu_minor;

/// What a program needs beside NVIDIA's own files. The toolkit looks for each GPU's graphics files in `dri`.
const OTHER_FILES: [&str; 6] = ["null", "zero", "random", "urandom", "shm", "dri"];

/// With nothing to hide it changes nothing, so that after a boot NVML can make the node's device files.
pub fn hide_gpus(host_root: &Path, hidden: &BTreeSet<u32>) -> Result<()> {
    if hidden.is_empty() {
        return Ok(());
    }
    enter_own_mounts()?;
    // The second is the one that a program of the host sees.
    for folder in BTreeSet::from([PathBuf::from("/dev"), host_root.join("dev")]) {
        cover(&folder, hidden).with_context(|| format!("cannot hide GPUs in {}", folder.display()))?;
    }
    Ok(())
}

/// Puts an empty, writable folder over `folder`, for this process alone.
pub fn make_scratch(folder: &Path) -> Result<()> {
    enter_own_mounts()?;
    mount("tmpfs", folder, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, None)
        .context("cannot make a scratch folder")
}

/// NVML takes a cgroup by its path, and expects that below the usual folder.
pub fn show_hosts_cgroups(host_root: &Path) -> Result<()> {
    let on_host = host_root.join("sys/fs/cgroup");
    if host_root == "/" || !on_host.is_dir() {
        return Ok(());
    }
    enter_own_mounts()?;
    mount_bind_recursive(on_host, "/sys/fs/cgroup").context("cannot reach the host's cgroups")
}

fn enter_own_mounts() -> Result<()> {
    // SAFETY: only the table of open files is unsafe to unshare, and it stays shared.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.context("cannot make a mount namespace")?;
    // Our mounts must not reach the host. Its unmounts must still reach us, or we would keep pods' volumes busy.
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)
        .context("cannot keep this process's mounts to itself")
}

/// Puts a read-only folder over `folder`, with only the wanted files mounted into it.
fn cover(folder: &Path, hidden: &BTreeSet<u32>) -> Result<()> {
    if folder.join("nvidiactl").exists() {
        // NVML makes MIG's capability files here as it needs them, and tasks need the same files.
        let _ = fs::create_dir(folder.join("nvidia-caps"));
    }
    // An open folder can still be read once it is covered.
    let handle = File::open(folder)?;
    let covered = PathBuf::from(format!("/proc/self/fd/{}", handle.as_raw_fd()));
    mount("tmpfs", folder, "tmpfs", MountFlags::NOSUID, c"mode=755")?;
    for entry in covered.read_dir()? {
        let entry = entry?;
        if !is_wanted(&entry.file_name().to_string_lossy(), hidden) {
            continue;
        }
        let target = folder.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            fs::create_dir(&target)?;
        } else {
            File::create(&target)?;
        }
        mount_bind(entry.path(), &target)?;
    }
    Ok(mount_remount(folder, MountFlags::RDONLY | MountFlags::NOSUID, "")?)
}

fn is_wanted(name: &str, hidden: &BTreeSet<u32>) -> bool {
    match gpu_minor(name) {
        Some(minor) => !hidden.contains(&minor),
        None => name.starts_with("nvidia") || OTHER_FILES.contains(&name),
    }
}
