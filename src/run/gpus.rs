//! The GPUs that this process has to divide.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Allocation,
    Caller,
    Machine,
}

#[derive(Clone, Default)]
pub struct Gpu {
    /// What goes into `CUDA_VISIBLE_DEVICES`.
    pub name: String,
    pub uuid: Option<String>,
    pub pci: Option<String>,
}

impl Source {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Allocation => "the container's allocation",
            Self::Caller => "the caller's CUDA_VISIBLE_DEVICES",
            Self::Machine => "the machine",
        }
    }
}

fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|entry| !entry.is_empty())
}

/// A device cgroup fails `access` as it does `open`, and `open` would wake the GPU.
fn is_usable(device: &Path) -> bool {
    access(device, Access::READ_OK | Access::WRITE_OK).is_ok()
}

fn gpu_files(root: &Path) -> Vec<PathBuf> {
    let is_gpu = |name: &str| name.strip_prefix("nvidia").is_some_and(|minor| minor.parse::<u8>().is_ok());
    let files = root.join("dev").read_dir().into_iter().flatten().flatten();
    files.filter(|file| file.file_name().to_str().is_some_and(is_gpu)).map(|file| file.path()).collect()
}

/// The GPUs that CUDA would count here, in PCI order.
fn on_machine(root: &Path) -> Vec<Gpu> {
    // Device files are made on first use, so having none at all says nothing.
    let has_files = !gpu_files(root).is_empty();
    let folders = root.join("proc/driver/nvidia/gpus").read_dir().into_iter().flatten().flatten();
    let read = |folder: PathBuf| {
        let information = std::fs::read_to_string(folder.join("information")).ok()?;
        let field =
            |name: &str| information.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()));
        let is_hidden = has_files
            && field("Device Minor").is_some_and(|minor| !is_usable(&root.join(format!("dev/nvidia{minor}"))));
        // The driver shows question marks for a GPU that it has not started.
        let uuid = field("GPU UUID").filter(|uuid| !uuid.contains('?')).map(Into::into);
        let pci = Some(folder.file_name()?.to_str()?.to_owned());
        (!is_hidden && field("GPU Excluded") != Some("Yes")).then_some(Gpu { name: String::new(), uuid, pci })
    };
    let mut gpus: Vec<_> = folders.filter_map(|folder| read(folder.path())).collect();
    gpus.sort_by(|a, b| a.pci.cmp(&b.pci));
    gpus.into_iter().enumerate().map(|(ordinal, gpu)| Gpu { name: ordinal.to_string(), ..gpu }).collect()
}

/// `identify` also looks up which card each of the caller's entries is, as claims need.
pub fn at_hand(identify: bool) -> Result<(Source, Vec<Gpu>), String> {
    let root = PathBuf::from(env::var_os("GPUSLOT_HOST_ROOT").unwrap_or_else(|| "/".into()));
    let visible = env::var_os("CUDA_VISIBLE_DEVICES").map(|list| list.to_string_lossy().into_owned());
    let allocation = env::var("GPUSLOT_UUIDS").unwrap_or_default();
    let uuids: Vec<_> = entries(&allocation).collect();
    if !uuids.is_empty() {
        let sees_others = gpu_files(&root).iter().filter(|file| is_usable(file)).count() > uuids.len();
        let by_uuid =
            sees_others || uuids[0].starts_with("MIG-") || visible.is_some_and(|list| list.starts_with("GPU-"));
        let gpu = |(ordinal, uuid): (usize, &str)| Gpu {
            name: if by_uuid { uuid.into() } else { ordinal.to_string() },
            uuid: Some(uuid.into()),
            pci: None,
        };
        return Ok((Source::Allocation, uuids.into_iter().enumerate().map(gpu).collect()));
    }
    let Some(visible) = visible else {
        return Ok((Source::Machine, on_machine(&root)));
    };
    // As CUDA does, stop at the first entry that is no GPU, such as -1.
    let is_uuid = |entry: &str| entry.starts_with("GPU-") || entry.starts_with("MIG-");
    let names: Vec<_> = entries(&visible).take_while(|entry| is_uuid(entry) || entry.parse::<u32>().is_ok()).collect();
    if names.iter().collect::<BTreeSet<_>>().len() < names.len() {
        return Err(format!("CUDA_VISIBLE_DEVICES={visible:?} names a GPU twice, which hides them all from CUDA"));
    }
    let machine = if identify { on_machine(&root) } else { Vec::new() };
    let gpu = |name: &str| {
        let known = machine.iter().find(|gpu| {
            gpu.name == name || (is_uuid(name) && gpu.uuid.as_ref().is_some_and(|uuid| uuid.starts_with(name)))
        });
        let unknown = || Gpu { uuid: is_uuid(name).then(|| name.into()), ..Gpu::default() };
        Gpu { name: name.into(), ..known.cloned().unwrap_or_else(unknown) }
    };
    Ok((Source::Caller, names.into_iter().map(gpu).collect()))
}
