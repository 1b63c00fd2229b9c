//! Which GPUs a claim gets.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::task::Task;
use crate::{Machine, RUN};

#[test]
fn a_gpu_is_one_gpu_under_any_name() {
    let machine = Machine::with_gpus(4);
    let _holder = Task::holding(&machine, "CUDA_VISIBLE_DEVICES=2 --claim=1", "2");
    let by_allocation = format!("GPUSLOT_UUIDS={}", machine.uuids[2]);
    let by_start_of_uuid = format!("CUDA_VISIBLE_DEVICES={:.12}", machine.uuids[2]);
    for name in [by_allocation, by_start_of_uuid] {
        machine.assert_refused(&format!("{name} --claim=1 --timeout=0"), 124, "did not come free in time");
    }
    assert_eq!(machine.visible("--claim=3"), "0,1,3");
    assert_eq!(machine.visible("--claim=3 --gpu-bind=map:2 --rank=0"), "3");
}

#[test]
fn claims_inside_a_claim_divide_its_gpus() {
    let inner = format!("{RUN} --claim=1 --timeout=0");
    // The second runs while the first holds its GPU, and knows only of the outer claim.
    let sibling = format!("env CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES GPUSLOT_CLAIMED=$GPUSLOT_CLAIMED {inner}");
    let show = "printenv CUDA_VISIBLE_DEVICES";
    // Each `true` keeps a shell from becoming the command before it.
    let script = format!("{inner} sh -c \"{show}; {sibling} {show}; true\"; true");
    let output = Machine::with_gpus(4).output("--claim=2", &script);
    assert_eq!(output.stdout, b"0\n1\n", "{output:?}");
}

#[test]
fn a_claim_that_can_never_be_met_fails_at_once() {
    let machine = Machine::with_gpus(2);
    machine.assert_refused("--claim=3", 125, "there are 2 GPUs here");
    machine.assert_refused(&format!("CUDA_VISIBLE_DEVICES=0,{} --claim=2", machine.uuids[0]), 125, "are 1 GPUs here");
    machine.assert_refused("--claim=1 --lock-dir=dev/nvidiactl/locks", 125, "--lock-dir");
    machine.assert_refused("--claim=1 --timeout=soon", 125, "such as 30s");
}

#[test]
fn a_full_log_does_not_keep_a_command_from_running() {
    let machine = Machine::with_gpus(1);
    let _holder = Task::holding(&machine, "--claim=1", "0");
    let status = |line| machine.command(line, "true").stderr(File::create("/dev/full").unwrap()).status().unwrap();
    assert_eq!(status("--claim=1 --timeout=0.5").code(), Some(124));
    assert_eq!(status("--verbose").code(), Some(0));
}

#[test]
fn every_user_can_use_what_a_secretive_one_made() {
    let machine = Machine::with_gpus(1);
    let output = machine.output("", &format!("umask 077; {RUN} --claim=1 --lock-dir=a/b/ sh -c umask"));
    assert_eq!(output.stdout, b"0077\n", "{output:?}");
    let mode = |path: PathBuf| fs::metadata(machine.folder.path().join(path)).unwrap().permissions().mode() & 0o7777;
    assert_eq!((mode("a".into()), mode("a/b".into())), (0o755, 0o1777));
    for file in machine.folder.path().join("a/b").read_dir().unwrap() {
        assert_eq!(mode(file.unwrap().path()), 0o666);
    }
}

#[test]
fn a_low_limit_on_open_files_is_enough_or_is_named() {
    let machine = Machine::with_gpus(4);
    let claim_under = |limit| machine.output("", &format!("ulimit -n {limit}; {RUN} --claim=4 echo started"));
    assert_eq!(claim_under(64).stdout, b"started\n");
    let refused = claim_under(16);
    assert!(String::from_utf8_lossy(&refused.stderr).contains("raise `ulimit -n`"), "{refused:?}");
}
