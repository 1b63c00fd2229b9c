//! The claims that are prepared. Each has a CDI spec for the container runtime, and beside it a record for us.
//!
//! A reboot empties that folder, and kubelet then has each claim prepared again.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tracing::warn;

use crate::daemon::atomic_file;
use crate::gpu::Booking;
use crate::node::claims::{CLAIM_KIND, Prepared};

const FILE_PREFIX: &str = "gpuslot.io-claim-";
const SPEC_ENDING: &str = ".json";
/// The runtime reads only `.json` and `.yaml`.
const RECORD_ENDING: &str = ".record";

pub struct Ledger {
    folder: PathBuf,
    /// By the claim's UID.
    claims: BTreeMap<String, Prepared>,
    bookings: watch::Sender<Option<Vec<Booking>>>,
}

impl Ledger {
    pub async fn open(folder: PathBuf, bookings: watch::Sender<Option<Vec<Booking>>>) -> Result<Self> {
        let ledger = spawn_blocking(move || Self { claims: read_records(&folder), folder, bookings }).await?;
        ledger.tell_meter();
        Ok(ledger)
    }

    pub fn is_empty(&self) -> bool {
        self.claims.is_empty()
    }

    pub fn others(&self, claim_uid: &str) -> Vec<&Prepared> {
        self.claims.iter().filter(|(uid, _)| *uid != claim_uid).map(|(_, prepared)| prepared).collect()
    }

    /// Returns whether the claim is new.
    pub async fn add(&mut self, claim_uid: &str, prepared: &Prepared) -> Result<bool> {
        let [spec, record] = self.paths(claim_uid);
        let to_write = prepared.clone();
        let written = spawn_blocking(move || write(&to_write, &spec, &record)).await?;
        written.with_context(|| format!("cannot write in {} or the folder for usage", self.folder.display()))?;
        let is_new = self.claims.insert(claim_uid.into(), prepared.clone()).is_none();
        self.tell_meter();
        Ok(is_new)
    }

    pub async fn remove(&mut self, claim_uid: &str) -> Result<()> {
        self.claims.remove(claim_uid);
        self.tell_meter();
        for path in self.paths(claim_uid) {
            match spawn_blocking(move || fs::remove_file(path)).await? {
                Err(cause) if cause.kind() != ErrorKind::NotFound => {
                    return Err(cause).context("cannot remove its files");
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// For claims that kubelet has forgotten. Their files stay, in case it has not.
    pub fn forget_all_but(&mut self, is_live: impl Fn(&Prepared) -> bool) {
        self.claims.retain(|_, prepared| is_live(prepared));
        self.tell_meter();
    }

    fn paths(&self, claim_uid: &str) -> [PathBuf; 2] {
        let name = claim_uid.replace('/', "_");
        [SPEC_ENDING, RECORD_ENDING].map(|ending| self.folder.join(format!("{FILE_PREFIX}{name}{ending}")))
    }

    fn tell_meter(&self) {
        self.bookings.send_replace(Some(self.claims.values().flat_map(Prepared::bookings).collect()));
    }
}

fn write(prepared: &Prepared, spec_path: &Path, record_path: &Path) -> io::Result<()> {
    let mut devices = Vec::new();
    for request in &prepared.requests {
        // The runtime makes no folder that a CDI spec mounts.
        request.usage_folder.iter().try_for_each(fs::create_dir_all)?;
        devices.push(json!({"name": request.cdi_name, "containerEdits": request.edits}));
    }
    atomic_file::write(record_path, &serde_json::to_vec(prepared)?)?;
    let spec = json!({"cdiVersion": "0.5.0", "kind": CLAIM_KIND, "devices": devices});
    atomic_file::write(spec_path, spec.to_string().as_bytes())
}

/// One that cannot be read is skipped. The scheduler still has its GPUs booked.
fn read_records(folder: &Path) -> BTreeMap<String, Prepared> {
    let mut claims = BTreeMap::new();
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let Some(uid) = name.strip_prefix(FILE_PREFIX).and_then(|rest| rest.strip_suffix(RECORD_ENDING)) else {
            continue;
        };
        match fs::read(entry.path()).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)) {
            Ok(prepared) => drop(claims.insert(uid.into(), prepared)),
            Err(cause) => warn!(%cause, name, "skipping the record of a claim"),
        }
    }
    claims
}

#[cfg(test)]
mod tests {
    use super::*;

    const RECORD: &str =
        r#"{"podUid":"pod","requests":[{"name":"gpus","devices":["GPU-a"],"containers":["main"],"later":1}]}"#;

    #[tokio::test]
    async fn records_outlive_a_restart_and_a_torn_one_costs_only_itself() {
        let folder = tempfile::tempdir().unwrap();
        let bookings = watch::Sender::new(None);
        let open = async || Ledger::open(folder.path().into(), bookings.clone()).await.unwrap();
        let prepared: Prepared = serde_json::from_str(RECORD).unwrap();
        assert!(open().await.add("a", &prepared).await.unwrap());
        fs::write(folder.path().join("gpuslot.io-claim-b.record"), &RECORD[..20]).unwrap();

        let mut ledger = open().await;
        assert_eq!(ledger.others("c"), [&prepared]);
        assert_eq!(bookings.borrow().as_ref().unwrap()[0].container, "main");
        assert!(!ledger.add("a", &prepared).await.unwrap());
        for uid in ["a", "a", "b"] {
            ledger.remove(uid).await.unwrap();
        }
        assert_eq!((folder.path().read_dir().unwrap().count(), bookings.borrow().clone()), (0, Some(Vec::new())));
    }
}
