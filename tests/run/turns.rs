//! The order in which waiting claims are served, and what they say meanwhile.

use rustix::process::Signal;

use crate::Machine;
use crate::task::Task;
use crate::wait::until_contains;

const MAX_TRIES: usize = 300;

/// As waiters show it.
fn user() -> String {
    let output = std::process::Command::new("id").arg("-un").output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().into()
}

fn stop(task: &Task, signal: Signal) {
    task.signal(signal);
    until_contains(|| std::fs::read_to_string(format!("/proc/{}/status", task.pid())).unwrap(), "(stopped)");
}

/// A waiter sleeps nearly all the time, so this takes some tries. What it has seen is out of date when it goes on.
fn stop_while_it_looks(task: &Task, signal: Signal) {
    let sleeps = [libc::SYS_clock_nanosleep, libc::SYS_restart_syscall].map(|call| format!("{call} "));
    for _ in 0..MAX_TRIES {
        stop(task, signal);
        let call = std::fs::read_to_string(format!("/proc/{}/syscall", task.pid())).unwrap_or_default();
        if !sleeps.iter().any(|sleep| call.starts_with(sleep)) {
            return;
        }
        task.signal(Signal::CONT);
    }
    stop(task, signal);
}

#[test]
fn a_large_claim_is_not_overtaken_and_a_killed_one_frees_its_gpus() {
    let machine = Machine::with_gpus(2);
    let first = Task::holding(&machine, "--claim=1", "0");
    assert_eq!(first.said(), "");
    let large = Task::waiting(&machine, "--claim=2");
    let late = Task::waiting(&machine, "--claim=1");
    // For longer than a waiter would stay in line without showing itself again.
    machine.assert_refused("--claim=1 --timeout=4", 124, "1 of 2 GPUs did not come free in time");
    drop(first);
    assert_eq!(large.first_line(), "0,1");
    drop(large);
    assert!(["0", "1"].contains(&late.first_line().as_str()));
}

#[test]
fn claims_are_served_in_the_order_of_their_coming() {
    let machine = Machine::with_gpus(2);
    let mut running = Task::holding(&machine, "--claim=2", "0,1");
    let mut waiters: Vec<_> = (0..12).map(|_| Task::waiting(&machine, "--claim=2")).collect();
    waiters.remove(3);
    for waiter in waiters {
        running.kill();
        assert_eq!(waiter.first_line(), "0,1");
        running = waiter;
    }
}

#[test]
fn a_stopped_waiter_is_passed_and_has_its_place_again_when_it_goes_on() {
    for signal in [Signal::TSTP, Signal::STOP] {
        let machine = Machine::with_gpus(2);
        let holder = Task::holding(&machine, "--claim=1", "0");
        let large = Task::waiting(&machine, "--claim=2");
        stop(&large, signal);
        let passer = Task::holding(&machine, "--claim=1", "1");
        let late = Task::waiting(&machine, "--claim=1");

        // So that it does not take GPU 0 before the large claim is back.
        stop_while_it_looks(&late, signal);
        drop(holder);
        large.signal(Signal::CONT);
        machine.await_refusal("--claim=1 --timeout=0", &format!("GPU 0: kept for process {}", large.pid()));
        late.signal(Signal::CONT);
        late.await_message(&format!("GPU 0: kept for process {}", large.pid()));
        drop(passer);
        assert_eq!(large.first_line(), "0,1");
    }
}

#[test]
fn a_claim_does_not_queue_behind_one_that_wants_other_gpus() {
    let machine = Machine::with_gpus(4);
    let _holder = Task::holding(&machine, "CUDA_VISIBLE_DEVICES=0 --claim=1", "0");
    let _waiter = Task::waiting(&machine, "CUDA_VISIBLE_DEVICES=0 --claim=1");
    assert_eq!(machine.visible("--claim=3 --timeout=0"), "1,2,3");
}

#[test]
fn nor_when_it_has_had_to_wait_and_the_pinned_one_keeps_its_turn() {
    let machine = Machine::with_gpus(4);
    let holder = Task::holding(&machine, "CUDA_VISIBLE_DEVICES=3 --claim=1", "3");
    let pinned = Task::waiting(&machine, "CUDA_VISIBLE_DEVICES=3 --claim=1");
    let others = Task::holding(&machine, "--claim=3", "0,1,2");
    let wants_any = Task::waiting(&machine, "--claim=3");
    let _last = Task::waiting(&machine, "--claim=1");
    drop(others);
    assert_eq!(wants_any.first_line(), "0,1,2");
    drop(holder);
    assert_eq!(pinned.first_line(), "3");
}

#[test]
fn a_waiter_says_whom_it_waits_for() {
    let machine = Machine::with_gpus(3);
    let holder = Task::holding(&machine, "--claim=2", "0,1");
    let large = Task::waiting(&machine, "--claim=3");
    let late = Task::waiting(&machine, "--claim=1");
    let user = user();
    let held = format!("  GPU 0,1: held by process {} (sh, user {user})\n", holder.pid());
    let kept =
        format!("  GPU 2: kept for process {} (gpuslot-run, user {user}), which is ahead in the queue\n", large.pid());
    assert!(
        large.said().starts_with(&format!("gpuslot-run: waiting for 3 of 3 GPUs to be free\n{held}")),
        "{}",
        large.said()
    );
    assert!(
        late.said().starts_with(&format!("gpuslot-run: waiting for 1 of 3 GPUs to be free\n{held}{kept}")),
        "{}",
        late.said()
    );

    stop(&holder, Signal::STOP);
    machine.assert_refused("--claim=1 --timeout=0", 124, &format!("(sh, user {user}, stopped)"));
    drop(holder);
    late.await_message(&format!("GPU 0,1,2: held by process {} (sh, ", large.pid()));
}

#[test]
fn a_holders_name_cannot_act_on_a_waiters_terminal() {
    let machine = Machine::with_gpus(1);
    let holder = Task::with_script(&machine, "--claim=1", r"printf '\033[2J' >/proc/$$/comm; echo; read -r end");
    holder.first_line();
    machine.assert_refused("--claim=1 --timeout=0", 124, r"(\u{1b}[2J, user ");
}
