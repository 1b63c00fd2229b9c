//! Keeps finished tasks in the journal, and running ones in a file from which the next plugin carries on.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use jiff::Timestamp;
use tracing::warn;

use super::journal::{Journal, Limits};
use crate::agent::state_folder::StateFolder;
use crate::api::usage::Task;
use crate::daemon::atomic_file;
use crate::node::Problem;
use crate::node::usage::Holding;

const RUNNING_FILE: &str = "running.v1.json";

#[derive(Clone)]
pub struct Storage {
    pub state_folder: StateFolder,
    pub limits: Limits,
}

/// How one round of writes went.
pub struct Stored {
    /// How many of the finished tasks are on the disk now.
    pub appended: usize,
    pub outcome: Result<(), Problem>,
}

impl Storage {
    pub fn journal(&self) -> Journal {
        Journal::in_state_folder(self.state_folder.current())
    }

    /// The holdings that the last plugin left. A file that cannot be read is set aside.
    pub fn restore(&self) -> Vec<Holding> {
        let journal = self.journal();
        let path = journal.folder.join(RUNNING_FILE);
        match read_running(&path, &journal) {
            Ok(holdings) => holdings,
            Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Vec::new(),
            Err(cause) => {
                warn!(%cause, ?path, "cannot read the usage of running tasks, so it is measured afresh");
                let _ = fs::rename(&path, path.with_extension("unreadable"));
                Vec::new()
            }
        }
    }

    /// The journal goes first, so that a crash in between loses no task.
    pub fn store(&self, finished: &[Task], running: &[Holding]) -> Stored {
        let (journal, now) = (self.journal(), Timestamp::now());
        let appending = if finished.is_empty() { Ok(()) } else { journal.append(finished, self.limits, now) };
        let appended = if appending.is_ok() { finished.len() } else { 0 };
        let pruning = journal.prune(self.limits, now);
        let outcome = appending.and_then(|()| write_running(running, &journal)).and(pruning);
        let problem = |error: io::Error| Problem::UsageUnwritable { path: journal.folder, error: error.kind() };
        Stored { appended, outcome: outcome.map_err(problem) }
    }
}

fn read_running(path: &Path, journal: &Journal) -> io::Result<Vec<Holding>> {
    let mut holdings: Vec<Holding> = serde_json::from_slice(&fs::read(path)?)?;
    let written = path.metadata()?.modified()?.try_into().map_err(io::Error::other)?;
    for task in journal.records_since(written) {
        holdings.retain(|holding| !holding.is_recorded_as(&task));
    }
    Ok(holdings)
}

/// A node that runs no task has no such file, and so an idle one writes nothing.
fn write_running(running: &[Holding], journal: &Journal) -> io::Result<()> {
    let path = journal.folder.join(RUNNING_FILE);
    if running.is_empty() {
        return if path.exists() { fs::remove_file(path) } else { Ok(()) };
    }
    journal.make_folder()?;
    atomic_file::write(&path, &serde_json::to_vec(running)?)
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;
    use serde_json::Value;

    use super::*;

    const RUNNING_V1: &str = include_str!("../../../tests/fixtures/usage-running-v1.json");
    const JOURNAL_V1: &str = include_str!("../../../tests/fixtures/usage-v1.jsonl");

    fn storage_with(state: &Path, files: &[(&str, &str)]) -> Storage {
        let limits = Limits { age: SignedDuration::from_hours(24), bytes: 1 << 20 };
        let storage = Storage { state_folder: StateFolder::new(state, state), limits };
        storage.journal().make_folder().unwrap();
        for (name, text) in files {
            fs::write(storage.journal().folder.join(name), text).unwrap();
        }
        storage
    }

    #[test]
    fn version_1_of_both_files_opens_whole() {
        let state = tempfile::tempdir().unwrap();
        let storage = storage_with(state.path(), &[("1.v1.jsonl", JOURNAL_V1), (RUNNING_FILE, RUNNING_V1)]);
        let as_json = |text| serde_json::from_str::<Value>(text).unwrap();
        assert_eq!(serde_json::to_value(storage.restore()).unwrap(), as_json(RUNNING_V1));
        let records = storage.journal().records_since(Timestamp::UNIX_EPOCH).flat_map(serde_json::to_value);
        assert_eq!(Vec::from_iter(records), Vec::from_iter(JOURNAL_V1.lines().map(as_json)));
    }

    #[test]
    fn a_task_that_was_recorded_just_before_a_crash_is_not_taken_up_again() {
        let state = tempfile::tempdir().unwrap();
        let storage = storage_with(state.path(), &[(RUNNING_FILE, RUNNING_V1)]);
        let finished = storage.restore()[0].record();
        storage.journal().append(&[finished], storage.limits, Timestamp::now()).unwrap();
        assert_eq!(storage.restore(), []);
    }
}
