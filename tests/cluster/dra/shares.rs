//! Shares of any size. The lab's scheduler looks at the wrong GPU's free memory, so the node is left with one GPU.

use nvml_sim::MemoryLimit;
use serde_json::{Value, json};

use super::doctor;
use crate::lab::*;
use crate::objects::*;
use crate::wait::{until, until_contains, until_eq};

const NODE: Node = Node::SPARE;
/// As the plugin and the node both see it.
const LIMITS_LOG: &str = "var/lib/gpuslot/limits.jsonl";

/// With the plugin told that this scheduler is new enough.
pub fn values() -> Value {
    let variable = json!({"name": "GPUSLOT_SHARES_SINCE", "value": "34"});
    json!({"shares": [{"into": 2}], "shareOverrun": "evict", "excludeGpus": [1], "plugin": {"env": [variable]}})
}

#[test]
#[ignore = "needs mode: dra and a feature gate; make test-dra"]
fn shares_of_any_size_are_booked_capped_and_watched() {
    let mut lab = Lab::alone(&[NODE]);
    lab.afterwards(|| NODE.heal());
    NODE.change(|machine| {
        machine.has_memory_limits = true;
        machine.limits_log = Some(format!("/{LIMITS_LOG}").into());
    });
    lab.configure(values().with("/plugin/env", json!([])));
    until_contains(|| gpuslot("doctor").out, "Kubernetes 1.34 cannot share GPUs rightly");
    assert!(!lab.dry_run(&annotated("probe", "share: 3GB")).ok().contains("shareMiB"));

    upgrade(&values());
    until_contains(|| lab.dry_run(&annotated("probe", "share: 3GB")).out, "shareMiB");
    let card = NODE.machine().gpus[0].memory_mib;
    let sizes = [("small", 3), ("large", card / 1000 - 5)];
    for (name, gb) in sizes {
        let inside = lab.start(&annotated(name, &format!("share: {gb}GB")));
        assert_eq!(inside.get("GPUSLOT_MEMORY_MIB").unwrap(), (gb * 1000).to_string());
        assert_eq!(inside.uuids(), NODE.machine().uuids_in_pci_order()[..1]);
    }
    let limits =
        MemoryLimit::read_all(&NODE.root().join(LIMITS_LOG)).unwrap().into_iter().map(|limit| limit.hard >> 20);
    assert_eq!(Vec::from_iter(limits), sizes.map(|(_, gb)| gb * 1000));

    lab.create(&annotated("waits", "share: 3GB"));
    lab.create(&annotated("whole", "1"));
    for name in ["waits", "whole"] {
        lab.await_unschedulable(name);
        until_contains(|| doctor(&lab, name), "spare: 0 free, 1 allocated");
    }
    until_contains(|| gpuslot("status").out, "GB free for shares");

    let overrun = "GPU_LOAD=50,4000 /bin/sleep 600 >/dev/null 2>&1 &";
    run("kubectl", &["-n", &lab.namespace, "exec", "small", "--", "sh", "-c", overrun], "").ok();
    until("the eviction", || lab.kubectl("get pod small"), |pod| pod.err.contains("NotFound"));
    assert_eq!(lab.inside("waits").get("GPUSLOT_MEMORY_MIB"), Some("3000"));
    lab.kubectl("delete pods waits large").ok();
    assert_eq!(lab.inside("whole").get("GPUSLOT_MEMORY_MIB"), None);
    until_eq(|| NODE.gpus()[0]["freeMiB"].take(), 0);
}
