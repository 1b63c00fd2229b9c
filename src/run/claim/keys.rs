//! The names under which a GPU is locked. Releases share a folder of locks, so these never change.

use crate::gpus::Gpu;

/// The keys that the claims around this process hold, parted by commas.
pub const HELD_VARIABLE: &str = "GPUSLOT_CLAIMED";
/// `GPU-` and eight digits. CUDA takes the start of a UUID for the whole, so callers give that.
const UUID_START_LENGTH: usize = 12;

/// Safe as a file's name.
#[derive(PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub struct Key(String);

/// At least one. The driver hides the UUID of a GPU that is asleep, so its address is a key too.
pub fn keys_of(gpu: &Gpu) -> Vec<Key> {
    let mut names = Vec::new();
    if let Some(uuid) = &gpu.uuid {
        names.push(file_name(uuid_start(uuid)));
    }
    if let Some(pci) = &gpu.pci {
        names.push(file_name(pci));
    }
    if names.is_empty() {
        names.push(format!("index-{}", gpu.name));
    }
    names.into_iter().map(apart_from_outer_claims).collect()
}

/// What the command must find in [`HELD_VARIABLE`].
pub fn held_with<'a>(claimed: impl Iterator<Item = &'a Key>) -> String {
    let mut held = Vec::new();
    if let Ok(by_outer_claims) = std::env::var(HELD_VARIABLE) {
        held.push(by_outer_claims);
    }
    held.extend(claimed.map(Key::to_string));
    held.join(",")
}

fn uuid_start(uuid: &str) -> &str {
    if uuid.starts_with("GPU-") { uuid.get(..UUID_START_LENGTH).unwrap_or(uuid) } else { uuid }
}

fn file_name(text: &str) -> String {
    text.replace(|c: char| !c.is_ascii_alphanumeric(), "-")
}

/// A claim inside a claim has locks of its own, or it would wait for its parent.
fn apart_from_outer_claims(mut name: String) -> Key {
    let by_outer_claims = std::env::var(HELD_VARIABLE).unwrap_or_default();
    while by_outer_claims.split(',').any(|held| held == name) {
        name.push('+');
    }
    Key(name)
}
