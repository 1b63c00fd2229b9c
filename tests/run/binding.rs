//! Which GPUs a process has, and which of them its rank gets.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use crate::{Machine, RUN};

/// `expected` has each rank's list, parted by slashes.
#[track_caller]
fn assert_ranks(gpus: usize, option: &str, expected: &str) {
    let machine = Machine::with_gpus(gpus);
    let size = expected.split('/').count();
    let each: Vec<_> =
        (0..size).map(|rank| machine.visible(&format!("{option} --rank={rank} --size={size}"))).collect();
    assert_eq!(each.join("/"), expected, "{option} with {gpus} GPUs");
}

#[test]
fn flux_modes() {
    for (gpus, mode, expected) in [
        (0, "on", "-1"),
        (4, "on", "0,1,2,3/0,1,2,3"),
        (4, "off", "unset/unset"),
        (4, "per-task", "0,1/2,3"),
        (5, "per-task", "0,1/2,3"),
        (2, "per-task", "0/1"),
        (2, "Per-Task", "0,1"),
        (2, "per-task", "0/0/1/1"),
        (0, "per-task", "-1/-1"),
        (8, "map:7;4-6", "7/4,5,6"),
        (2, "map:1;0", "1/0"),
        (2, "map:1", "1/1"),
        (2, "map:0x1;0x2", "0/1"),
        (2, "map:0;;1;", "0/1/0/1/0"),
        (2, "map:0,1", "0,1/0,1"),
        (8, "map:3,1;1,1;1,;0,2-3;1,,2;0x3;0xf0", "1,3/1/1/0,2,3/1,2/0,1/4,5,6,7"),
        (36, "map:0xf,0xf;0x1,0x2", "0,1,2,3,32,33,34,35/1,32"),
    ] {
        assert_ranks(gpus, &format!("--gpu-affinity={mode}"), expected);
    }
}

#[test]
fn a_space_parts_the_ids_of_a_flux_entry_as_a_comma_does() {
    let words = ["--gpu-affinity=map:0 1", "--rank=0", "/usr/bin/printenv", "CUDA_VISIBLE_DEVICES"];
    let spaced = Command::new(RUN).env_clear().env("CUDA_VISIBLE_DEVICES", "4,5").args(words).output();
    assert_eq!(spaced.unwrap().stdout, b"4,5\n");
}

#[test]
fn slurm_modes() {
    for (mode, expected) in [
        ("none", "0,1,2,3/0,1,2,3"),
        ("map:0,1", "0/1"),
        ("MAP_GPU:3*2,1", "3/3/1/3"),
        ("mask_gpu:0x3,c*2", "0,1/2,3/2,3/0,1"),
        ("verbose,mask:1,8", "0/3"),
        ("per_task:2", "0,1/2,3"),
        ("single:2", "0/0/1/1"),
    ] {
        assert_ranks(4, &format!("--gpu-bind={mode}"), expected);
    }
}

#[test]
fn a_doubtful_binding_is_an_error_and_the_command_does_not_start() {
    let machine = Machine::with_gpus(4);
    for (line, cause) in [
        ("--gpu-affinity=map:0;7 --rank=0", "GPU 7 is asked for, and the GPUs here are 0 to 3"),
        ("--gpu-bind=per_task:2 --rank=2", "GPU 5 is asked for"),
        ("--gpu-affinity=pertask", "the modes are on, off, per-task"),
        ("--gpu-bind=closest", "the modes are none"),
        ("--gpu-affinity=map:010", "leading zero"),
        ("--gpu-bind=mask:10", "write 0x in front"),
        ("--gpu-affinity=map:0x0;1", "selects no GPU"),
        ("--gpu-affinity=map:3-1", "runs backwards"),
        ("--gpu-affinity=map:0-4000000000", "no GPU's id"),
        ("--gpu-affinity=map:;", "the list is empty"),
        ("--gpu-affinity=per-task", "needs the local rank"),
        ("--gpu-affinity=per-task --rank=1", "give --size"),
        ("--gpu-affinity=per-task --rank=2 --size=2", "rank 2 is outside a size of 2"),
        ("LOCAL_RANK=x --gpu-bind=single:1", "LOCAL_RANK: \"x\""),
        ("CUDA_VISIBLE_DEVICES=1,1", "names a GPU twice"),
    ] {
        machine.assert_refused(line, 125, cause);
    }
    for entry in ["0x", "0xZ", "0xf...f", "0X3", "08", "0*4", "1:2", "2-", "a", "1a", "GPU-abc"] {
        machine.assert_refused(&format!("--gpu-affinity=map:{entry} --rank=0"), 125, entry);
    }
}

#[test]
fn each_launcher_tells_the_local_rank_and_the_innermost_wins() {
    let machine = Machine::with_gpus(4);
    for variables in [
        "OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=2 SLURM_LOCALID=0",
        "MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2",
        "MV2_COMM_WORLD_LOCAL_RANK=1 MV2_COMM_WORLD_LOCAL_SIZE=2 SLURM_LOCALID=0 SLURM_TASKS_PER_NODE=2",
        "MVP_COMM_WORLD_LOCAL_RANK=1 MVP_COMM_WORLD_LOCAL_SIZE=2",
        "PALS_LOCAL_RANKID=1 PALS_LOCAL_SIZE=2 SLURM_LOCALID=0 SLURM_TASKS_PER_NODE=2",
        "LOCAL_RANK=1 SLURM_LOCALID=1 SLURM_STEP_TASKS_PER_NODE=2",
        "LOCAL_RANK=0 SLURM_LOCALID=0 OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=2",
        "LOCAL_RANK=1 SLURM_LOCALID=0 --size=2",
        "SLURM_LOCALID=1 SLURM_NODEID=2 SLURM_STEP_TASKS_PER_NODE=4(x2),2",
        "FLUX_TASK_LOCAL_ID=1 FLUX_JOB_SIZE=6 FLUX_JOB_NNODES=3",
        "LOCAL_RANK=1 LOCAL_WORLD_SIZE=2 SLURM_LOCALID=0 SLURM_STEP_TASKS_PER_NODE=1",
        "LOCAL_RANK=0 LOCAL_WORLD_SIZE=2 --rank=1",
    ] {
        assert_eq!(machine.visible(&format!("{variables} --gpu-affinity=per-task")), "2,3", "{variables}");
    }
}

#[test]
fn ids_count_within_the_allocation_then_the_callers_list_then_the_machine() {
    let second = "--gpu-bind=map:1 --rank=0";
    let container = Machine::with_gpus(2);
    let host = Machine::with_gpus(4);
    let allocation = format!("GPUSLOT_UUIDS={},{} CUDA_VISIBLE_DEVICES=0,1", host.uuids[2], host.uuids[3]);
    assert_eq!(container.visible(&format!("{allocation} {second}")), "1");
    assert_eq!(host.visible(&format!("{allocation} {second}")), host.uuids[3], "it sees more than it was given");
    assert_eq!(container.visible(&format!("GPUSLOT_UUIDS=MIG-a,MIG-b {second}")), "MIG-b");
    assert_eq!(host.visible(&format!("CUDA_VISIBLE_DEVICES=3,2 {second}")), "2");
    assert_eq!(host.visible("CUDA_VISIBLE_DEVICES="), "-1");
    assert_eq!(host.visible(""), "0,1,2,3");

    // A container that is given one device file still reads of every GPU under /proc.
    for minor in 1..4 {
        std::fs::remove_file(host.folder.path().join(format!("dev/nvidia{minor}"))).unwrap();
    }
    assert_eq!(host.visible(""), "0");
}

#[test]
fn a_list_that_the_caller_narrowed_is_never_widened() {
    let container = Machine::with_gpus(4);
    let allocation = format!("GPUSLOT_UUIDS={}", container.uuids.join(","));
    for (line, expected) in [
        ("CUDA_VISIBLE_DEVICES=2,3 --claim=1", "2"),
        ("CUDA_VISIBLE_DEVICES=3,1 --gpu-bind=map:0 --rank=0", "3"),
        ("CUDA_VISIBLE_DEVICES=1,7", "1"),
        ("CUDA_VISIBLE_DEVICES=", "-1"),
        ("CUDA_VISIBLE_DEVICES=-1", "-1"),
        (&format!("CUDA_VISIBLE_DEVICES={:.12}", container.uuids[2]), &container.uuids[2]),
        ("CUDA_VISIBLE_DEVICES=4,5,6,7", "0,1,2,3"),
    ] {
        assert_eq!(container.visible(&format!("{allocation} {line}")), expected, "{line}");
    }
    let privileged = format!("GPUSLOT_UUIDS={} CUDA_VISIBLE_DEVICES=1", container.uuids[1..3].join(","));
    assert_eq!(container.visible(&privileged), container.uuids[2]);

    // The script between the two writes the numbers that it was given.
    let inner = format!("CUDA_VISIBLE_DEVICES=1 {RUN} printenv GPUSLOT_UUIDS");
    let nested = container.output(&format!("{allocation} --gpu-affinity=map:1,2 --rank=0"), &inner);
    assert_eq!(String::from_utf8(nested.stdout).unwrap().trim(), container.uuids[1]);
}

#[test]
fn a_display_card_keeps_its_number_and_is_given_only_to_a_caller_who_names_it() {
    let station = Machine::with_gpus(5);
    let cards = station.folder.path().join("proc/driver/nvidia/gpus").read_dir().unwrap();
    let mut files: Vec<_> = cards.map(|card| card.unwrap().path().join("information")).collect();
    files.sort();
    let information = std::fs::read_to_string(&files[3]).unwrap();
    std::fs::write(&files[3], format!("Model: \t\t NVIDIA DGX Display\n{information}")).unwrap();
    assert_eq!(station.visible("--claim=4"), "0,1,2,4");
    assert_eq!(station.visible("CUDA_VISIBLE_DEVICES=3"), "3");
}

#[test]
fn it_becomes_the_command() {
    let machine = Machine::with_gpus(2);
    let mut command = machine.command("--verbose --gpu-bind=single:1 --rank=1", "echo $$ $CUDA_DEVICE_ORDER; exit 7");
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let expected = format!("{} PCI_BUS_ID\n", child.id());
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(7));
    assert_eq!(output.stdout, expected.as_bytes());
    assert!(String::from_utf8(output.stderr).unwrap().contains("rank 1: CUDA_VISIBLE_DEVICES=1 (1 of the 2 GPUs"));
    assert_eq!(machine.output("", "kill -TERM $$").status.signal(), Some(15));
    assert_eq!(machine.output("", "kill -PIPE $$").status.signal(), Some(13), "Rust's ignoring it was passed on");
    assert_eq!(Command::new(RUN).arg("no-such-program").output().unwrap().status.code(), Some(127));
}
