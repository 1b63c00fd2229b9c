//! The records of finished tasks on the node's disk: files of one JSON record a line, which are only appended to.
//!
//! A file is named for the millisecond in which it was begun and for its format, as in `1767225600000.v1.jsonl`. One
//! of another format is never read or changed, and goes by the same limits as the others.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};

use crate::api::usage::Task;

const SUFFIX: &str = ".v1.jsonl";
const BUFFER_SIZE: usize = 64 << 10;
/// Whole files are dropped, so these two say how exactly the limits are kept.
const FILES_IN_LIMIT: u64 = 16;
const FILE_SPAN: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Copy)]
pub struct Limits {
    pub age: SignedDuration,
    pub bytes: u64,
}

pub struct Journal {
    pub folder: PathBuf,
}

struct Segment {
    path: PathBuf,
    begun: Timestamp,
    /// No record in it ends later.
    changed: Timestamp,
    bytes: u64,
    is_our_format: bool,
}

impl Segment {
    fn at(path: PathBuf) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        let file = path.metadata().ok().filter(|file| file.is_file())?;
        Some(Self {
            begun: Timestamp::from_millisecond(name.split_once('.')?.0.parse().ok()?).ok()?,
            changed: file.modified().ok()?.try_into().ok()?,
            bytes: file.len(),
            is_our_format: name.ends_with(SUFFIX),
            path,
        })
    }
}

impl Journal {
    /// The oldest first.
    fn segments(&self) -> Vec<Segment> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut segments = Vec::from_iter(entries.filter_map(|entry| Segment::at(entry.path())));
        segments.sort_by_key(|segment| segment.begun);
        segments
    }

    /// The files that may have a record which was written at `since` or later, the oldest first.
    fn files_since(&self, since: Option<Timestamp>) -> Vec<PathBuf> {
        let is_wanted = |segment: &Segment| segment.is_our_format && since.is_none_or(|since| segment.changed >= since);
        self.segments().into_iter().filter(is_wanted).map(|segment| segment.path).collect()
    }

    /// Of those files. One that is pruned meanwhile is passed over.
    pub fn lines_since(&self, since: Option<Timestamp>) -> impl Iterator<Item = Vec<u8>> + use<> {
        let files = self.files_since(since).into_iter().flat_map(File::open);
        files.flat_map(|file| BufReader::with_capacity(BUFFER_SIZE, file).split(b'\n').map_while(Result::ok))
    }

    pub fn records_since(&self, since: Timestamp) -> impl Iterator<Item = Task> + use<> {
        self.lines_since(Some(since)).filter_map(|line| serde_json::from_slice(&line).ok())
    }

    /// Records name pods, so only root may read them.
    pub fn make_folder(&self) -> io::Result<()> {
        fs::create_dir_all(self.folder.parent().unwrap_or(&self.folder))?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)
    }

    /// Writes all of them, or none.
    pub fn append(&self, tasks: &[Task], limits: Limits, now: Timestamp) -> io::Result<()> {
        self.make_folder()?;
        let mut file =
            File::options().read(true).append(true).create(true).open(self.file_to_append_to(limits, now))?;
        let length = file.metadata()?.len();
        let mut lines = Vec::new();
        if ends_within_a_line(&file, length)? {
            lines.push(b'\n');
        }
        for task in tasks {
            serde_json::to_writer(&mut lines, task)?;
            lines.push(b'\n');
        }
        // Cutting a file short needs no room, and the next try then writes no record twice.
        file.write_all(&lines).and_then(|()| file.sync_data()).inspect_err(|_| drop(file.set_len(length)))
    }

    fn file_to_append_to(&self, limits: Limits, now: Timestamp) -> PathBuf {
        let has_room =
            |newest: &Segment| newest.bytes < limits.bytes / FILES_IN_LIMIT && now < newest.begun + FILE_SPAN;
        let begun = match self.segments().pop() {
            Some(newest) if newest.is_our_format && has_room(&newest) => return newest.path,
            // The clock may have been put back.
            Some(newest) => now.as_millisecond().max(newest.begun.as_millisecond() + 1),
            None => now.as_millisecond(),
        };
        self.folder.join(format!("{begun}{SUFFIX}"))
    }

    /// Drops the oldest files until both limits hold.
    pub fn prune(&self, limits: Limits, now: Timestamp) -> io::Result<()> {
        let segments = self.segments();
        let mut bytes: u64 = segments.iter().map(|segment| segment.bytes).sum();
        for segment in segments {
            if bytes > limits.bytes || segment.changed < now - limits.age {
                fs::remove_file(&segment.path)?;
                bytes -= segment.bytes;
            }
        }
        Ok(())
    }

    pub fn in_state_folder(state_folder: &Path) -> Self {
        Self { folder: state_folder.join("usage") }
    }
}

/// As it does after a crash in the middle of a write.
fn ends_within_a_line(file: &File, length: u64) -> io::Result<bool> {
    let mut last = [b'\n'];
    if length > 0 {
        file.read_exact_at(&mut last, length - 1)?;
    }
    Ok(last != [b'\n'])
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: Limits = Limits { age: SignedDuration::from_hours(48), bytes: 16_000 };

    fn task(number: usize) -> Task {
        Task { pod: format!("pod-{number}"), ..Task::default() }
    }

    fn pods(journal: &Journal) -> Vec<String> {
        journal.records_since(Timestamp::UNIX_EPOCH).map(|task| task.pod).collect()
    }

    #[test]
    fn a_write_that_is_torn_at_any_byte_costs_one_record() {
        let state = tempfile::tempdir().unwrap();
        let journal = Journal::in_state_folder(state.path());
        journal.append(&[task(1), task(2)], LIMITS, Timestamp::now()).unwrap();
        let file = journal.files_since(None).remove(0);
        let whole = fs::read(&file).unwrap();
        for length in whole.len() / 2..whole.len() - 1 {
            // A file system may also leave zeros where the data never came.
            for filler in [&b""[..], b"\0\0\0\xff"] {
                fs::write(&file, [&whole[..length], filler].concat()).unwrap();
                journal.append(&[task(3)], LIMITS, Timestamp::now()).unwrap();
                assert_eq!(pods(&journal), ["pod-1", "pod-3"], "{length}");
            }
        }
    }

    #[test]
    fn past_the_size_the_oldest_go_and_most_of_the_room_stays_in_use() {
        let state = tempfile::tempdir().unwrap();
        let (journal, now) = (Journal::in_state_folder(state.path()), Timestamp::now());
        for number in 0..400 {
            journal.append(&[task(number)], LIMITS, now).unwrap();
            journal.prune(LIMITS, now).unwrap();
        }
        let bytes: u64 = journal.segments().iter().map(|segment| segment.bytes).sum();
        assert!((14_500..=16_000).contains(&bytes), "{bytes}");
        let kept = pods(&journal);
        assert_eq!(kept, Vec::from_iter((400 - kept.len()..400).map(|number| task(number).pod)));
    }

    #[test]
    fn a_file_spans_a_day_and_goes_once_its_last_record_is_too_old() {
        let state = tempfile::tempdir().unwrap();
        let (journal, now) = (Journal::in_state_folder(state.path()), Timestamp::now());
        for (number, hours_ago) in [(1, 80), (2, 60), (3, 50), (4, 40), (5, 0)] {
            let then = now - SignedDuration::from_hours(hours_ago);
            journal.append(&[task(number)], LIMITS, then).unwrap();
            File::open(journal.files_since(None).pop().unwrap()).unwrap().set_modified(then.into()).unwrap();
        }
        journal.prune(LIMITS, now).unwrap();
        assert_eq!(pods(&journal), ["pod-3", "pod-4", "pod-5"]);
    }

    #[test]
    fn a_file_of_a_later_format_is_neither_read_nor_changed() {
        let state = tempfile::tempdir().unwrap();
        let (journal, now) = (Journal::in_state_folder(state.path()), Timestamp::now());
        journal.make_folder().unwrap();
        let later = journal.folder.join(format!("{}.v2.jsonl", now.as_millisecond()));
        let text = serde_json::to_string(&task(1)).unwrap();
        fs::write(&later, &text).unwrap();
        journal.append(&[task(2)], LIMITS, now).unwrap();
        journal.prune(LIMITS, now).unwrap();
        assert_eq!(pods(&journal), ["pod-2"]);
        assert_eq!(fs::read_to_string(later).unwrap(), text);
    }
}
