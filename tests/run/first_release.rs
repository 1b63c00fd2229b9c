//! Sharing a folder with the first release. The test's own process locks files as that release does.

use std::fs::{self, File};

use rustix::fs::{FlockOperation, fcntl_lock};

use crate::Machine;
use crate::task::Task;

/// `None` if the lock is refused. Dropping the file frees it.
fn lock(machine: &Machine, name: &str) -> Option<File> {
    fs::create_dir_all(machine.locks()).unwrap();
    let file = File::options().append(true).create(true).open(machine.locks().join(name)).unwrap();
    fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive).ok().map(|()| file)
}

fn key(machine: &Machine, gpu: usize) -> &str {
    &machine.uuids[gpu][..12]
}

#[test]
fn the_locks_keep_the_names_by_which_another_release_knows_them() {
    let machine = Machine::with_gpus(1);
    let output = machine.output("GPUSLOT_UUIDS=GPU-0123abcd-4567 --claim=1", "echo $GPUSLOT_CLAIMED; ls locks");
    assert_eq!(String::from_utf8(output.stdout).unwrap(), "GPU-0123abcd\nGPU-0123abcd\nGPU-0123abcd.line\n");
}

#[test]
fn it_cannot_have_a_gpu_that_this_release_holds_or_has_left_to_a_child() {
    let machine = Machine::with_gpus(2);
    let mut task = Task::with_script(&machine, "--claim=1", "sh -c 'echo; read -r end'; true");
    task.first_line();
    assert!(lock(&machine, key(&machine, 0)).is_none());
    task.kill();
    assert!(lock(&machine, key(&machine, 0)).is_none());
    assert!(lock(&machine, key(&machine, 1)).is_some());
}

#[test]
fn its_holders_and_its_waiters_are_waited_for() {
    let machine = Machine::with_gpus(2);
    let held = lock(&machine, key(&machine, 0)).unwrap();
    let next = lock(&machine, &format!("{}.next", key(&machine, 1))).unwrap();
    let task = Task::waiting(&machine, "--claim=1");
    task.await_message(&format!("GPU 0: held by process {} (", std::process::id()));
    task.await_message(&format!("GPU 1: kept for process {} (", std::process::id()));
    drop(next);
    assert_eq!(task.first_line(), "1");
    drop(held);
    assert_eq!(machine.visible("--claim=1"), "0");
}
