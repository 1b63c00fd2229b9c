//! The queue for a machine's GPUs.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use crate::Machine;
use crate::wait::until_contains;

/// A command that says what it has, and holds that until it is killed.
struct Claim {
    child: Child,
    messages: std::path::PathBuf,
}

impl Claim {
    fn new(machine: &Machine, line: &str) -> Self {
        let messages = machine.folder.path().join(format!("messages-{}", fastrand::u64(..)));
        let mut command = machine.command(line, "echo $CUDA_VISIBLE_DEVICES; read -r end");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(&messages).unwrap());
        Self { child: command.spawn().unwrap(), messages }
    }

    fn gpus(&mut self) -> String {
        BufReader::new(self.child.stdout.take().unwrap()).lines().next().unwrap().unwrap()
    }

    fn said(&self) -> String {
        fs::read_to_string(&self.messages).unwrap()
    }

    fn waiting(self) -> Self {
        until_contains(|| self.said(), "waiting for");
        self
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn a_large_claim_is_not_overtaken_and_a_killed_one_frees_its_gpus() {
    let machine = Machine::with_gpus(2);
    let mut first = Claim::new(&machine, "--claim=1");
    assert_eq!((first.gpus(), first.said()), ("0".into(), String::new()));
    let mut large = Claim::new(&machine, "--claim=2").waiting();
    let mut late = Claim::new(&machine, "--claim=1").waiting();
    drop(first);
    assert_eq!(large.gpus(), "0,1");
    assert_eq!(large.said(), "gpuslot-run: waiting for 2 of 2 GPUs to be free\n");
    drop(large);
    assert!(["0", "1"].contains(&late.gpus().as_str()));
}

#[test]
fn a_gpu_is_one_gpu_under_any_name() {
    let machine = Machine::with_gpus(4);
    let mut holder = Claim::new(&machine, "CUDA_VISIBLE_DEVICES=2 --claim=1");
    assert_eq!(holder.gpus(), "2");
    for name in
        [format!("GPUSLOT_UUIDS={}", machine.uuids[2]), format!("CUDA_VISIBLE_DEVICES={:.12}", machine.uuids[2])]
    {
        machine.assert_refused(&format!("{name} --claim=1 --timeout=0"), 124, "did not come free in time");
    }
    assert_eq!(machine.visible("--claim=3"), "0,1,3");
    assert_eq!(machine.visible("--claim=3 --gpu-bind=map:2 --rank=0"), "3");
}

#[test]
fn a_claim_does_not_queue_behind_one_that_wants_other_gpus() {
    let machine = Machine::with_gpus(4);
    let mut holder = Claim::new(&machine, "CUDA_VISIBLE_DEVICES=0 --claim=1");
    holder.gpus();
    let _waiter = Claim::new(&machine, "CUDA_VISIBLE_DEVICES=0 --claim=1").waiting();
    assert_eq!(machine.visible("--claim=3 --timeout=0"), "1,2,3");
}

#[test]
fn claims_inside_a_claim_divide_its_gpus() {
    let inner = format!("{} --claim=1 --timeout=0", crate::RUN);
    // The second runs while the first holds its GPU, and knows only of the outer claim.
    let sibling = format!("env CUDA_VISIBLE_DEVICES=$CUDA_VISIBLE_DEVICES GPUSLOT_CLAIMED=$GPUSLOT_CLAIMED {inner}");
    let show = "printenv CUDA_VISIBLE_DEVICES";
    let output =
        Machine::with_gpus(4).output("--claim=2", &format!("{inner} sh -c \"{show}; {sibling} {show}; true\"; true"));
    assert_eq!(output.stdout, b"0\n1\n", "{output:?}");
}

#[test]
fn a_claim_that_can_never_be_met_fails_at_once() {
    let machine = Machine::with_gpus(2);
    machine.assert_refused("--claim=3", 125, "there are 2 GPUs here");
    machine.assert_refused("--claim=1 --lock-dir=dev/nvidiactl/locks", 125, "--lock-dir");
    machine.assert_refused("--claim=1 --timeout=soon", 125, "such as 30s");
}

#[test]
fn two_hundred_claims_never_overlap_and_all_that_are_not_killed_finish() {
    let (machine, mut random) = (Machine::with_gpus(4), fastrand::Rng::with_seed(8));
    // Appends are atomic, so the log is in the order of events. The loop gives others time to overlap.
    let work = r#"echo "start $$ $CUDA_VISIBLE_DEVICES" >>log
        turns=2000; while [ $turns -gt 0 ]; do turns=$((turns - 1)); done
        [ -z "$DIES" ] || { echo "end $$" >>log; kill -9 $$; }
        echo "end $$" >>log"#;
    let start = |_| {
        let (count, dies) = (random.usize(1..=2), if random.u8(..10) == 0 { "yes" } else { "" });
        let mut command = machine.command(&format!("DIES={dies} --claim={count} --timeout=80"), work);
        (command.stderr(Stdio::null()).spawn().unwrap(), count, !dies.is_empty())
    };
    let mut commands: Vec<_> = (0..200).map(start).collect();
    let mut killed = Vec::new();
    for _ in 0..20 {
        let (child, ..) = &mut commands[random.usize(..200)];
        child.kill().unwrap();
        killed.push(child.id().to_string());
    }
    let ended: Vec<_> = commands.iter_mut().map(|(child, ..)| child.wait().unwrap()).collect();

    let log = fs::read_to_string(machine.folder.path().join("log")).unwrap();
    let (mut holders, mut most_at_once) = (std::collections::BTreeMap::new(), 0);
    for line in log.lines() {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["start", pid, gpus] => {
                for gpu in gpus.split(',') {
                    let earlier = holders.insert(gpu, pid);
                    let was_cut_short =
                        |pid: &str| !log.contains(&format!("end {pid}\n")) && killed.contains(&pid.into());
                    assert!(earlier.is_none_or(was_cut_short), "{pid} and {earlier:?} both had GPU {gpu}");
                }
                most_at_once = most_at_once.max(holders.len());
            }
            ["end", pid] => holders.retain(|_, holder| *holder != pid),
            _ => panic!("{line}"),
        }
    }
    assert!(most_at_once > 1);
    for ((child, count, dies), status) in commands.iter().zip(ended) {
        if !killed.contains(&child.id().to_string()) {
            let started = log.lines().find(|line| line.starts_with(&format!("start {} ", child.id()))).unwrap();
            assert_eq!((started.split(',').count(), status.success()), (*count, !dies));
        }
    }
}
