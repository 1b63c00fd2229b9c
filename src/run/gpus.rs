//! The GPUs that this process has to divide. They are found without NVML, and without waking any.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

/// The `CUDA_VISIBLE_DEVICES` that an outer `gpuslot-run` set. It tells a later, narrower list which GPU each name is.
pub const NAMES_VARIABLE: &str = "GPUSLOT_NAMES";

pub struct AtHand {
    pub source: Source,
    pub gpus: Vec<Gpu>,
}

#[derive(Clone, Copy, PartialEq, derive_more::Display)]
pub enum Source {
    #[display("the container's allocation")]
    Allocation,
    #[display("the caller's CUDA_VISIBLE_DEVICES")]
    Caller,
    #[display("the machine")]
    Machine,
}

pub struct Gpu {
    /// What goes into `CUDA_VISIBLE_DEVICES`: an ordinal or a UUID.
    pub name: String,
    pub uuid: Option<String>,
    pub pci: Option<String>,
}

struct Card {
    gpu: Gpu,
    /// As a DGX Station's fifth card is. CUDA counts it, and it is too weak for a task.
    is_for_display: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("CUDA_VISIBLE_DEVICES={0:?} names a GPU twice, which hides them all from CUDA")]
pub struct NamedTwice(String);

impl AtHand {
    /// The container's allocation as far as the caller's list allows, else that list, else the machine's GPUs. There may be none.
    pub fn find() -> Result<Self, NamedTwice> {
        let visible = env::var_os("CUDA_VISIBLE_DEVICES").map(|list| list.to_string_lossy().into_owned());
        let allocation = env::var("GPUSLOT_UUIDS").unwrap_or_default();
        let uuids: Vec<&str> = entries(&allocation).collect();
        if !uuids.is_empty() {
            return Ok(Self { source: Source::Allocation, gpus: allocated(&uuids, visible.as_deref())? });
        }
        match visible {
            Some(visible) => Ok(Self { source: Source::Caller, gpus: listed(&visible)? }),
            None => {
                let for_compute = on_machine().into_iter().filter(|card| !card.is_for_display);
                Ok(Self { source: Source::Machine, gpus: for_compute.map(|card| card.gpu).collect() })
            }
        }
    }

    /// Looks up which card each of the caller's entries is, so that two claims know it under any name.
    pub fn identify(&mut self) {
        if self.source != Source::Caller {
            return;
        }
        let cards = on_machine();
        for gpu in &mut self.gpus {
            if let Some(card) = cards.iter().map(|card| &card.gpu).find(|card| card.answers_to(&gpu.name)) {
                gpu.uuid.clone_from(&card.uuid);
                gpu.pci.clone_from(&card.pci);
            }
        }
    }
}

impl Gpu {
    /// CUDA takes the start of a UUID for the whole.
    fn answers_to(&self, name: &str) -> bool {
        if is_uuid(name) { self.uuid.as_ref().is_some_and(|uuid| uuid.starts_with(name)) } else { self.name == name }
    }
}

fn entries(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|entry| !entry.is_empty())
}

fn is_uuid(entry: &str) -> bool {
    entry.starts_with("GPU-") || entry.starts_with("MIG-")
}

/// Named by ordinal, unless that would pick the wrong cards or the plugin itself used UUIDs.
fn allocated(uuids: &[&str], visible: Option<&str>) -> Result<Vec<Gpu>, NamedTwice> {
    let usable_files = device_files().iter().filter(|file| is_usable(file)).count();
    let sees_others = usable_files > uuids.len();
    let has_slices = uuids[0].starts_with("MIG-");
    let by_uuid = sees_others || has_slices || visible.is_some_and(|list| list.starts_with("GPU-"));

    let mut gpus = Vec::new();
    for ordinal in allowed_ordinals(uuids, visible)? {
        let uuid = uuids[ordinal];
        let name = if by_uuid { uuid.to_string() } else { ordinal.to_string() };
        gpus.push(Gpu { name, uuid: Some(uuid.to_string()), pci: None });
    }
    Ok(gpus)
}

/// The places in the allocation that the caller's list names, in the caller's order.
fn allowed_ordinals(uuids: &[&str], visible: Option<&str>) -> Result<Vec<usize>, NamedTwice> {
    let all = Vec::from_iter(0..uuids.len());
    let Some(listed) = visible.map(listed).transpose()? else {
        return Ok(all);
    };
    let outer_names = env::var(NAMES_VARIABLE).unwrap_or_default();
    let outer_ordinals: Vec<&str> = entries(&outer_names).filter(|name| !is_uuid(name)).collect();
    let place_of = |gpu: &Gpu| {
        if is_uuid(&gpu.name) {
            uuids.iter().position(|uuid| uuid.starts_with(&gpu.name))
        } else if outer_ordinals.len() == uuids.len() {
            outer_ordinals.iter().position(|name| *name == gpu.name)
        } else {
            gpu.name.parse().ok().filter(|ordinal| *ordinal < uuids.len())
        }
    };
    let named: Vec<usize> = listed.iter().map_while(place_of).collect();
    // A list in the host's own numbers that is as long as the allocation narrows nothing.
    let is_of_other_numbers = named.len() < listed.len() && listed.len() >= uuids.len();
    Ok(if is_of_other_numbers { all } else { named })
}

/// As CUDA does, it stops at the first entry that is no GPU, such as -1.
fn listed(visible: &str) -> Result<Vec<Gpu>, NamedTwice> {
    let mut seen = BTreeSet::new();
    let mut gpus = Vec::new();
    for name in entries(visible) {
        if !is_uuid(name) && name.parse::<u32>().is_err() {
            break;
        }
        if !seen.insert(name) {
            return Err(NamedTwice(visible.into()));
        }
        gpus.push(Gpu { name: name.into(), uuid: is_uuid(name).then(|| name.into()), pci: None });
    }
    Ok(gpus)
}

/// The GPUs that CUDA would count here, in PCI order.
fn on_machine() -> Vec<Card> {
    // Device files are made on first use, so having none at all says nothing.
    let has_device_files = !device_files().is_empty();
    // Each is named for its PCI address.
    let mut folders = paths_in(&host_path("proc/driver/nvidia/gpus"));
    folders.sort();

    let mut cards = Vec::new();
    for folder in folders {
        let Ok(information) = std::fs::read_to_string(folder.join("information")) else {
            continue;
        };
        let device_file = field(&information, "Device Minor").map(|minor| host_path(&format!("dev/nvidia{minor}")));
        let is_hidden = has_device_files && device_file.is_some_and(|file| !is_usable(&file));
        if is_hidden || field(&information, "GPU Excluded") == Some("Yes") {
            continue;
        }
        // The driver shows question marks for a GPU that it has not started.
        let uuid = field(&information, "GPU UUID").filter(|uuid| !uuid.contains('?'));
        let gpu =
            Gpu { name: cards.len().to_string(), uuid: uuid.map(Into::into), pci: file_name(&folder).map(Into::into) };
        let is_for_display = field(&information, "Model").is_some_and(|model| model.ends_with("DGX Display"));
        cards.push(Card { gpu, is_for_display });
    }
    cards
}

/// The value of a line `name: value`.
fn field<'a>(information: &'a str, name: &str) -> Option<&'a str> {
    let value = information.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    Some(value.trim())
}

/// The files `/dev/nvidia<minor>`.
fn device_files() -> Vec<PathBuf> {
    let mut files = paths_in(&host_path("dev"));
    files.retain(|file| {
        let minor = file_name(file).and_then(|name| name.strip_prefix("nvidia"));
        minor.is_some_and(|minor| minor.parse::<u8>().is_ok())
    });
    files
}

/// A device cgroup fails `access` as it does `open`, and `open` would wake the GPU.
fn is_usable(device_file: &Path) -> bool {
    access(device_file, Access::READ_OK | Access::WRITE_OK).is_ok()
}

fn host_path(relative: &str) -> PathBuf {
    let root = env::var_os("GPUSLOT_HOST_ROOT").unwrap_or_else(|| "/".into());
    Path::new(&root).join(relative)
}

/// Empty if the folder cannot be read.
fn paths_in(folder: &Path) -> Vec<PathBuf> {
    match folder.read_dir() {
        Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
        Err(_) => Vec::new(),
    }
}

fn file_name(path: &Path) -> Option<&str> {
    path.file_name()?.to_str()
}
