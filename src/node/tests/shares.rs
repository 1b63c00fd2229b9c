use super::node::*;
use crate::api::gpu_node::State;
use crate::gpu::{Gpu, Mib};
use crate::node::caps::Caps;
use crate::node::{Allocation, Grant, Input, Refusal, status};

const QUARTER: &str = "gpuslot.io/share-20gb";

fn answer_caps(node: &mut TestNode, failure: Option<&str>) {
    if let Some(needs) = node.state.cap_needs() {
        let caps = Caps {
            answered: needs.caps,
            have_hooks: failure.is_none(),
            failure: failure.map(Into::into),
            ..Caps::default()
        };
        node.apply(Input::Caps(caps));
    }
}

fn cut(gpus: Vec<Gpu>, rules: &str) -> TestNode {
    let mut node = TestNode::serving(gpus, &["--shares", rules]);
    answer_caps(&mut node, Some("the driver is old"));
    node
}

fn grant(node: &TestNode, texts: &[&str]) -> Result<Grant, Refusal> {
    node.snapshot().listing.offer(&resource(QUARTER)).grant(&ids(texts))
}

fn variable(grant: &Grant, name: &str) -> String {
    grant.edits.variables().find(|(found, _)| *found == name).unwrap().1.into()
}

fn share(pod: &str, id: &str, resource: &str) -> Allocation {
    Allocation { resource: resource.into(), ..allocation(pod, id) }
}

#[test]
fn each_rule_cuts_the_first_gpus_that_are_left_and_the_rest_stay_whole() {
    let mut gpus = h100s(5);
    slice(&mut gpus[0], &["1g.10gb"]);
    let node = cut(gpus, "[{types: [a100], into: 2}, {types: [H100], gpus: 1, into: 4}, {gpus: 1, into: 2}]");
    assert_eq!(node.offered(QUARTER), ["GPU-1::0", "GPU-1::1", "GPU-1::2", "GPU-1::3"]);
    assert_eq!(node.offered("gpuslot.io/share-40gb"), ["GPU-2::0", "GPU-2::1"]);
    assert_eq!(node.offered(GPU), ["GPU-3", "GPU-4"]);
    let matches = node.snapshot().matches;
    assert_eq!((matches["shares: a100"], matches["shares: H100"]), (false, true));
}

#[test]
fn a_gpu_that_is_too_small_stays_whole_and_says_so() {
    let node = cut(h100s(1), "[{into: 81}]");
    assert_eq!((node.offered(GPU), node.problems()), (vec!["GPU-0".into()], vec!["NotCut"]));
}

#[test]
fn a_share_is_offered_only_once_it_is_known_how_it_will_be_limited() {
    let mut node = TestNode::serving(h100s(2), &["--shares", "[{gpus: 1, into: 4}]"]);
    assert_eq!((node.states(), node.snapshot().share_limit), (vec![State::Unknown, State::Free], None));
    answer_caps(&mut node, None);
    assert_eq!(node.states(), [State::Free; 2]);
    assert!(node.snapshot().share_limit.unwrap().capped);
}

#[test]
fn a_frameworks_fraction_is_of_whatever_cuda_will_report_as_the_gpus_memory() {
    let mut gpus = h100s(1);
    gpus[0].reserved_mib = Some(Mib(559));
    let mut node = cut(gpus, "[{into: 4}]");
    let names = ["GPUSLOT_MEMORY_MIB", "GPUSLOT_MEMORY_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"];
    let watched = grant(&node, &["GPU-0::2"]).unwrap();
    assert_eq!(names.map(|name| variable(&watched, name)), ["20250", "0.229", "0.229"]);
    assert_eq!(watched.cdi.devices, [""; 0]);

    answer_caps(&mut node, None);
    let capped = grant(&node, &["GPU-0::2"]).unwrap();
    assert_eq!(names.map(|name| variable(&capped, name)), ["20250", "0.924", "0.924"]);
    assert_eq!(capped.cdi.devices, ["gpuslot.io/cap=GPU-0-20250"]);
}

#[test]
fn a_container_gets_no_second_share() {
    let node = cut(h100s(2), "[{into: 4}]");
    assert_eq!(grant(&node, &["GPU-0::0", "GPU-1::0"]).unwrap_err(), Refusal::SeveralShares(2));
}

#[test]
fn the_next_share_is_on_the_gpu_with_the_fewest_holders() {
    let node = cut(h100s(2), "[{into: 4}]");
    let free = ids(&["GPU-0::0", "GPU-1::0", "GPU-1::1"]);
    let chosen = node.snapshot().listing.offer(&resource(QUARTER)).prefer(&free, &[], 1);
    assert_eq!(*chosen[0].uuid, "GPU-1");
}

#[test]
fn two_time_sliced_gpus_are_distinct_where_two_have_room() {
    let mut node = TestNode::serving(h100s(2), &[]);
    node.apply(config("", "sharing: {timeSlicing: {resources: [{name: gpu, replicas: 4}]}}"));
    let free = ids(&["GPU-0::0", "GPU-0::1", "GPU-0::2", "GPU-0::3", "GPU-1::0"]);
    let chosen = node.snapshot().listing.offer(&resource(GPU)).prefer(&free, &[], 2);
    assert_ne!(chosen[0].uuid, chosen[1].uuid);
}

#[test]
fn a_fault_takes_all_of_a_gpus_shares() {
    let mut node = cut(h100s(2), "[{into: 4}]");
    node.raise("GPU-0", 79, None);
    assert_eq!(node.offered(QUARTER), ["GPU-1::0", "GPU-1::1", "GPU-1::2", "GPU-1::3"]);
}

/// For every change of `into`, with all of the earlier shares held or only the last. 1 stands for a whole GPU.
#[test]
fn no_change_of_the_shares_overbooks_a_card_or_forgets_a_holder() {
    let node_with = |parts| cut(h100s(1), &if parts == 1 { "[]".into() } else { format!("[{{into: {parts}}}]") });
    let size = |node: &TestNode| node.snapshot().devices[0].cap().map_or(81559, |cap| cap.size.0);
    for (before, after) in (1..=22).flat_map(|before| (1..=22).map(move |after| (before, after))) {
        let earlier = node_with(before);
        let name = earlier.snapshot().devices[0].resource.clone().unwrap();
        let all = Vec::from_iter(earlier.offered(&name).iter().map(|id| share(id, id, &name)));
        for held in [&all[..], &all[all.len() - 1..]] {
            let mut node = node_with(after);
            node.hold(held.to_vec());
            let listing = node.snapshot().listing;
            let offered = node.offered(listing.devices[0].resource.as_ref().unwrap());
            let free = offered.iter().filter(|id| held.iter().all(|one| one.device.to_string() != **id)).count();
            let booked = held.len() as u64 * size(&earlier) + free as u64 * size(&node);
            assert!(booked <= 81559, "{before} to {after}: {booked} MiB");
            let readmitted = listing.entries(&name, true);
            assert!(held.iter().all(|one| readmitted.iter().any(|entry| entry.id == one.device && entry.is_healthy)));
        }
    }
}

#[test]
fn only_the_holder_that_is_over_its_share_is_marked() {
    let mut node = cut(h100s(1), "[{into: 4}]");
    node.hold(vec![share("greedy", "GPU-0::0", QUARTER), share("modest", "GPU-0::1", QUARTER)]);
    node.apply(Input::Overruns([("greedy".into(), "main".into())].into()));
    let gpu = status::gpu_node(&node.snapshot()).gpus.remove(0);
    let marks = Vec::from_iter(gpu.holders.iter().map(|holder| (holder.pod.as_str(), holder.over_share)));
    assert_eq!(marks, [("greedy", true), ("modest", false)]);
    assert_eq!((gpu.share_mib, gpu.replicas, gpu.free_replicas), (Some(20389), Some(4), Some(2)));
}
