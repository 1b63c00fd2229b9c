//! The fault file, in which the node's saved state is kept.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::state_folder::{CHECK_PERIOD, StateFolder};
use crate::daemon::atomic_file;
use crate::node::{Input, Problem, SavedState};

const FILE_NAME: &str = "faults.json";
const RETRY_PERIOD: Duration = Duration::from_secs(5);

pub struct Store {
    folder: StateFolder,
    path: PathBuf,
    /// False while a file that we cannot read lies in the way.
    may_write: bool,
}

impl Store {
    pub fn in_folder(folder: StateFolder) -> Self {
        Self { path: folder.current().join(FILE_NAME), folder, may_write: true }
    }

    /// No file is an empty state. A file that cannot be read is set aside, and never written over.
    pub fn read(&mut self) -> Result<SavedState, Problem> {
        let saved = match fs::read(&self.path) {
            Ok(bytes) => SavedState::from_json(&bytes),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Ok(SavedState::default())
            }
            Err(error) => Err(error.into()),
        };
        saved.map_err(|cause| Problem::FaultFileUnreadable {
            path: self.path.clone(),
            cause: format!("{cause:#}"),
            fate: self.set_aside(),
        })
    }

    /// Says what has become of the file.
    fn set_aside(&mut self) -> String {
        let aside = self.path.with_file_name(format!("{FILE_NAME}.unreadable-{}", Timestamp::now().as_millisecond()));
        match fs::rename(&self.path, &aside) {
            Ok(()) => format!("it was set aside as {}", aside.display()),
            Err(error) => {
                self.may_write = false;
                format!("it cannot be set aside ({error}), so new faults are not stored")
            }
        }
    }

    /// Writes each new state on another thread, so that a slow disk delays nothing. A file that goes is written again.
    pub async fn keep(self, mut latest: watch::Receiver<SavedState>, inputs: mpsc::Sender<Input>) -> Result<()> {
        if !self.may_write {
            return std::future::pending().await;
        }
        loop {
            self.await_need(&mut latest).await?;
            let bytes = latest.borrow_and_update().to_json();
            let folder = self.folder.clone();
            let written = spawn_blocking(move || atomic_file::write(&folder.current().join(FILE_NAME), &bytes)).await?;
            let outcome =
                written.map_err(|error| Problem::FaultFileUnwritable { path: self.path.clone(), error: error.kind() });
            let has_failed = outcome.is_err();
            inputs.send(Input::Stored(outcome)).await?;
            if has_failed {
                sleep(RETRY_PERIOD).await;
                latest.mark_changed();
            }
        }
    }

    /// Resolves when the state has changed, or its file is missing.
    async fn await_need(&self, latest: &mut watch::Receiver<SavedState>) -> Result<()> {
        loop {
            if let Ok(changed) = timeout(CHECK_PERIOD, latest.changed()).await {
                return Ok(changed?);
            }
            let folder = self.folder.clone();
            let has_gpus = !latest.borrow().gpus.is_empty();
            if has_gpus && !spawn_blocking(move || folder.current().join(FILE_NAME).exists()).await? {
                return Ok(());
            }
        }
    }
}
