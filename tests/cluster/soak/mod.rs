//! Short tasks on two nodes, with a hundred more waiting, while everything that can be disturbed is.

mod disturbance;
mod peer;
mod queue;
mod task;

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::json;

use crate::lab::*;
use crate::wait::until_eq;
use disturbance::{Disturbance, GPUS_PER_NODE};
use queue::{BATCH, Loss, Queue};

const NODES: [Node; 2] = [Node::H100, Node::A100];

/// One disturbance, and the pods that were lost from its start until both nodes worked as before.
#[derive(Debug)]
struct Trial {
    disturbance: Disturbance,
    node: &'static str,
    losses: Vec<Loss>,
    /// The node of each report of kubelet's that crossed a withdrawal.
    late_reports: Vec<String>,
}

impl Trial {
    fn lost_on(&self, node: Node) -> usize {
        self.losses.iter().filter(|loss| loss.node == node.0).count()
    }

    fn allowance_of(&self, node: Node) -> usize {
        let for_the_disturbance = if node.0 == self.node { self.disturbance.allowance() } else { 0 };
        // No plugin can prevent a late report, and it may bring a pod for each GPU.
        let has_late_report = self.late_reports.iter().any(|late| late == node.0);
        for_the_disturbance + if has_late_report { GPUS_PER_NODE } else { 0 }
    }

    fn is_within_allowance(&self) -> bool {
        NODES.into_iter().all(|node| self.lost_on(node) <= self.allowance_of(node))
    }
}

/// The nodes on which the plugin has told of a late report since this was last called.
fn take_late_reports() -> Vec<String> {
    let events = "events -n default --field-selector reason=LateKubeletReport";
    let nodes = kubectl(&format!("get {events} -o jsonpath={{.items[*].involvedObject.name}}")).ok();
    if !nodes.is_empty() {
        kubectl(&format!("delete {events}")).ok();
    }
    nodes.split_whitespace().map(Into::into).collect()
}

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// The two nodes, with kubelet's usual report every 10 s.
fn lab_for_soak() -> Lab {
    let mut lab = Lab::alone(&NODES);
    for node in NODES {
        node.report_as_usual(&mut lab);
        lab.afterwards(move || {
            drop(kubectl(&format!("label node {} nvidia.com/device-plugin.config- gpuslot.io/mode-", node.0)))
        });
    }
    // Earlier tests may have left some.
    take_late_reports();
    lab
}

/// Each disturbance on some node, in a random order. A crash comes twice, since kubelet delays a second restart.
fn round(disturbances: &[Disturbance], random: &mut Rng) -> Vec<(Disturbance, Node)> {
    let mut disturbances = disturbances.to_vec();
    random.shuffle(&mut disturbances);
    let mut round = Vec::new();
    for disturbance in disturbances {
        let node = NODES[random.usize(..NODES.len())];
        let times = if disturbance == Disturbance::Crash { 2 } else { 1 };
        round.extend(vec![(disturbance, node); times]);
    }
    round
}

fn await_recovery(queue: &Queue, node: Node) {
    let offers_what_kubelet_has = || {
        let healthy = node.in_service().len();
        healthy > 0 && node.offered() == healthy
    };
    until_eq(offers_what_kubelet_has, true);
    queue.await_tasks(node, 1);
    queue.await_those_placed(node);
}

fn trial(queue: &Queue, disturbance: Disturbance, node: Node, inflict: impl FnOnce()) -> Trial {
    inflict();
    for node in NODES.into_iter().filter(|other| other.0 == node.0 || disturbance == Disturbance::Upgrade) {
        await_recovery(queue, node);
    }
    let late_reports = take_late_reports();
    let mut seen = queue.seen();
    let losses = std::mem::take(&mut seen.losses);
    eprintln!("after {} tasks: {disturbance:?} on {} lost {}", seen.succeeded(), node.0, losses.len());
    Trial { disturbance, node: node.0, losses, late_reports }
}

fn print_summary(queue: &Queue, trials: &[Trial]) {
    let mut most_on_a_node = BTreeMap::<_, Vec<_>>::new();
    let mut causes = BTreeMap::<_, usize>::new();
    for trial in trials {
        let most = NODES.into_iter().map(|node| trial.lost_on(node)).max().unwrap();
        most_on_a_node.entry(trial.disturbance).or_default().push(most);
        for loss in &trial.losses {
            *causes.entry((trial.disturbance, &loss.cause)).or_default() += 1;
        }
    }
    let seen = queue.seen();
    eprintln!(
        "{} tasks ran to their end, {} were not created, and {} were refused as booked twice. Pods that a node lost:",
        seen.succeeded(),
        seen.not_created,
        seen.booked_twice
    );
    for (disturbance, lost) in most_on_a_node {
        eprintln!("  {disturbance:?}: {lost:?}");
    }
    for ((disturbance, cause), count) in causes {
        eprintln!("  {count} at {disturbance:?}: {cause}");
    }
    for trial in trials.iter().filter(|trial| !trial.late_reports.is_empty()) {
        eprintln!("  kubelet's report was late at {:?} on {}", trial.disturbance, trial.late_reports.join(" and "));
    }
}

#[test]
fn no_gpu_is_held_twice_or_given_while_it_is_out_and_no_disturbance_eats_the_queue() {
    let mut lab = lab_for_soak();
    lab.afterwards(|| upgrade(&json!({})));
    for node in NODES {
        lab.afterwards(move || node.heal());
    }
    let mut random = Rng::with_seed(setting("SOAK_SEED", 1) as u64);
    let queue = Queue::new(&lab);

    let trials = queue.keep_full_during(random.fork(), || {
        let mut trials = Vec::new();
        while queue.seen().succeeded() < setting("SOAK_TASKS", 1) || trials.is_empty() {
            for (disturbance, node) in round(&Disturbance::all(), &mut random) {
                trials.push(trial(&queue, disturbance, node, || disturbance.inflict(&queue, node, &mut random)));
            }
        }
        trials
    });

    print_summary(&queue, &trials);
    assert_eq!(queue.checks.violations(), "");
    assert_eq!(queue.seen().broken_off, [] as [serde_json::Value; 0], "a disturbance ended a running task");
    let too_costly: Vec<_> = trials.iter().filter(|trial| !trial.is_within_allowance()).collect();
    assert!(too_costly.is_empty(), "{too_costly:#?}");
    let with_late_reports = trials.iter().filter(|trial| !trial.late_reports.is_empty()).count();
    assert!(with_late_reports <= trials.len() / 4, "chance does not explain so many late reports");
    // The API server may send a killed replica all of the batch that is being created.
    let webhook_kills = trials.iter().filter(|trial| trial.disturbance == Disturbance::WebhookKill).count();
    assert!(queue.seen().not_created <= webhook_kills * BATCH);
}

#[test]
#[ignore = "needs a build of NVIDIA's plugin: make soak PEER=..."]
fn nvidias_plugin_is_measured_under_the_same_queue() {
    let mut lab = lab_for_soak();
    peer::install(&mut lab, NODES);
    let mut random = Rng::with_seed(setting("SOAK_SEED", 1) as u64);
    let queue = Queue::new(&lab);

    let trials = queue.keep_full_during(random.fork(), || {
        let mut trials = Vec::new();
        for _ in 0..setting("SOAK_PEER_ROUNDS", 3) {
            for (disturbance, node) in round(&peer::DISTURBANCES, &mut random) {
                trials.push(trial(&queue, disturbance, node, || peer::inflict(disturbance, &queue, node, &mut random)));
                if disturbance == Disturbance::Fault {
                    trials.push(trial(&queue, Disturbance::Restart, node, || peer::restart(node)));
                }
            }
        }
        trials
    });

    print_summary(&queue, &trials);
    assert_eq!(queue.checks.violations(), "");
}
