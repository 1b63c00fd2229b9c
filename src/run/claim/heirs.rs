//! Processes that a claim's command has started, known by a variable that they inherit.
//!
//! Python and Java close the locks' descriptors in their children, so a lock can end while such a child still works.
//! Only root can read the variables of another user's processes.

use std::fs;

use super::folder::Folder;
use super::keys::Key;
use super::marks::number_of;

/// A number for each key that the claims around this process hold, and its folder. Commas part them.
pub const VARIABLE: &str = "GPUSLOT_CLAIM_IDS";

/// Those that the last search found.
#[derive(Default)]
pub struct Heirs(Vec<Heir>);

struct Heir {
    pid: u32,
    ids: Vec<i64>,
}

fn id_of(folder: &Folder, key: &Key) -> i64 {
    number_of(folder.path.as_os_str(), key)
}

/// What the command must find in [`VARIABLE`].
pub fn ids_with<'a>(folder: &Folder, keys: impl Iterator<Item = &'a Key>) -> String {
    let mut ids = Vec::from_iter(std::env::var(VARIABLE));
    ids.extend(keys.map(|key| id_of(folder, key).to_string()));
    ids.join(",")
}

impl Heirs {
    /// It reads a file of every process, which is too slow for each look at the GPUs.
    pub fn search() -> Self {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        Self(pids.filter(|pid| *pid != std::process::id()).filter_map(Heir::read).collect())
    }

    /// One that has inherited any of these keys, and still lives.
    pub fn of(&self, folder: &Folder, keys: &[Key]) -> Option<u32> {
        let has_key = |heir: &Heir| keys.iter().any(|key| heir.ids.contains(&id_of(folder, key)));
        let mut found = self.0.iter().filter(|heir| has_key(heir));
        found.find(|heir| Heir::read(heir.pid).is_some_and(|now| has_key(&now))).map(|heir| heir.pid)
    }
}

impl Heir {
    fn read(pid: u32) -> Option<Self> {
        let variables = fs::read(format!("/proc/{pid}/environ")).ok()?;
        let variables = String::from_utf8_lossy(&variables);
        let ids = variables.split('\0').find_map(|entry| entry.strip_prefix(VARIABLE)?.strip_prefix('='))?;
        Some(Self { pid, ids: ids.split(',').filter_map(|id| id.parse().ok()).collect() })
    }
}
