//! How long a GPU stays held.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use crate::Machine;
use crate::task::Task;

/// It prints its process ID, and lives until its input ends.
const WORKER: &str = "echo $$; read -r end";

fn lock_files(machine: &Machine) -> Vec<std::path::PathBuf> {
    machine.locks().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Under a claim on the machine's only GPU.
#[track_caller]
fn assert_held_until_the_end_of(task: Task, machine: &Machine, holder: &str) {
    machine.assert_refused("--claim=1 --timeout=0", 124, holder);
    let next = Task::waiting(machine, "--claim=1");
    drop(task);
    assert_eq!(next.first_line(), "0");
}

#[test]
fn a_child_that_outlives_the_command_keeps_its_gpu() {
    let machine = Machine::with_gpus(1);
    // With no variables, so only the lock can tell. Another user's child looks the same.
    let mut task = Task::with_script(&machine, "--claim=1", &format!("env -i sh -c '{WORKER}'; true"));
    task.first_line();
    task.kill();
    assert_held_until_the_end_of(task, &machine, "held by a process that is hidden from here");
}

#[test]
fn so_does_one_whose_descriptors_were_closed_as_python_closes_them() {
    let machine = Machine::with_gpus(2);
    let close_all = "for descriptor in {10..200}; do exec {descriptor}>&-; done";
    let script = format!("bash -c '{close_all}; {WORKER}'; true");
    let mut task = Task::with_script(&machine, "--claim=1", &script);
    let worker = task.first_line();
    task.kill();
    assert_eq!(machine.visible("--claim=1 --lock-dir=elsewhere --timeout=0"), "0");
    let _other = Task::holding(&machine, "--claim=1 --timeout=0", "1");
    assert_held_until_the_end_of(task, &machine, &format!("GPU 0: held by process {worker} (bash, "));
}

#[test]
fn a_gpu_stays_held_when_its_files_or_their_folder_are_removed() {
    let remove_files = |machine: &Machine| lock_files(machine).into_iter().try_for_each(fs::remove_file);
    let remove_folder = |machine: &Machine| fs::remove_dir_all(machine.locks());
    for remove in [remove_files, remove_folder] {
        let machine = Machine::with_gpus(1);
        let task = Task::with_script(&machine, "--claim=1", &format!("exec env -i sh -c '{WORKER}'"));
        task.first_line();
        remove(&machine).unwrap();
        assert_eq!(machine.visible("--claim=1 --lock-dir=elsewhere --timeout=0"), "0");
        assert_held_until_the_end_of(task, &machine, "GPU 0: held by");
    }
}

#[test]
fn a_waiter_goes_on_waiting_and_gets_its_place_back_when_the_folder_is_removed() {
    let machine = Machine::with_gpus(2);
    let holder = Task::holding(&machine, "--claim=1", "0");
    let large = Task::waiting(&machine, "--claim=2");
    // In one step, since the waiter makes its files again while they are being removed.
    fs::rename(machine.locks(), machine.folder.path().join("gone")).unwrap();
    fs::remove_dir_all(machine.folder.path().join("gone")).unwrap();
    machine.await_refusal("--claim=1 --timeout=0", &format!("GPU 1: kept for process {}", large.pid()));
    drop(holder);
    assert_eq!(large.first_line(), "0,1");
}

#[test]
fn a_cleaner_finds_the_folder_locked_and_the_held_files_young() {
    let machine = Machine::with_gpus(1);
    machine.visible("--claim=1");
    let long_ago = SystemTime::UNIX_EPOCH + Duration::from_secs(1);
    for file in lock_files(&machine) {
        File::open(file).unwrap().set_modified(long_ago).unwrap();
    }
    let _task = Task::holding(&machine, "--claim=1", "0");
    let held_file = machine.locks().join(&machine.uuids[0][..12]);
    assert!(fs::metadata(held_file).unwrap().modified().unwrap() > long_ago);
    // systemd-tmpfiles asks for this lock before it cleans a folder.
    assert!(matches!(File::open(machine.locks()).unwrap().try_lock(), Err(fs::TryLockError::WouldBlock)));
}
