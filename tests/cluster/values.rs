//! The chart's values reach the programs. What each setting does in full is tested without a cluster.

use nvml_sim::Process;
use serde_json::json;

use crate::lab::*;
use crate::objects::*;
use crate::wait::{until_contains, until_eq};

#[test]
fn a_misspelt_or_impossible_value_is_refused_by_name() {
    for (values, name) in [
        (json!({"excludeGPUs": []}), "excludeGPUs"),
        (json!({"excludeGpus": [-1]}), "excludeGpus"),
        (json!({"gpuResources": [{"name": "gpuslot.io/a", "types": [1.5]}]}), "types"),
        (json!({"health": {"backoff": "soon"}}), "backoff"),
        (json!({"health": {"fatalXids": [-1]}}), "fatalXids"),
        (json!({"monitoring": {"port": 65536}}), "port"),
        (json!({"plugin": {"maxUnavailable": 0}}), "maxUnavailable"),
        (json!({"plugin": {"maxUnavailable": "0%"}}), "maxUnavailable"),
    ] {
        helm("template --kube-version 1.30.0", &values).fails_with(name);
    }
}

#[test]
fn an_upgrade_changes_what_is_offered_watched_and_guarded() {
    let node = Node::H100;
    let mut lab = Lab::alone(&[node]);
    let gpus = node.machine().gpus;
    lab.afterwards(move || node.heal());
    let with_read_only_opt = annotated("task", "h100:2")
        .with("/spec/containers/0/volumeMounts", json!([{"name": "software", "mountPath": "/opt", "readOnly": true}]))
        .with("/spec/volumes", json!([{"name": "software", "emptyDir": {}}]));
    assert!(lab.send("create", &with_read_only_opt).err.contains("plugin.mountRun"));
    until_contains(|| lab.pod("task")["status"].to_string(), "read-only file system");
    lab.kubectl("delete pod task").ok();
    lab.configure(json!({
        "plugin": {"mountRun": false},
        "excludeGpus": [gpus[3].pci_address()],
        "health": {"ignoreXids": [79], "fatalXids": [31]},
        "occupancy": {"mode": "report", "ignoreProcesses": ["kubelet"]},
        "cudaVisibleDevices": "uuid",
        "guard": "enforce",
        "webhook": {"exemptNamespaces": ["default"]},
    }));
    node.await_withdrawal_to(3);

    let process = |name: &str| {
        let pid = node.shell(&format!("pgrep -ox {name}")).ok().parse().unwrap();
        Process::compute(pid, 100)
    };
    node.change(|machine| {
        machine.gpus[0].processes.push(process("kubelet"));
        machine.gpus[2].processes.push(process("kube-proxy"));
    });
    node.raise(0, 79);
    node.raise(1, 31);
    let first_three_states = || node.states().into_iter().take(3).collect::<Vec<_>>();
    until_eq(first_three_states, ["free", "unhealthy", "occupied"]);
    node.await_withdrawal_to(2);

    until_contains(|| gpuslot(&format!("doctor -n {}", lab.namespace)).out, "reaches and trusts");
    let findings = gpuslot("doctor").out;
    assert!(findings.contains("give -n a namespace that is not exempt"), "{findings}");
    let expected = format!("{},{}", gpus[0].uuid, gpus[2].uuid);
    assert_eq!(lab.start(&with_read_only_opt).get("CUDA_VISIBLE_DEVICES"), Some(expected.as_str()));
    assert_guard_is_enforced_but_in_the_default_namespace(&mut lab);
}

fn assert_guard_is_enforced_but_in_the_default_namespace(lab: &mut Lab) {
    let exempt = pod("exempt").with("/metadata/annotations", json!({"gpuslot.io/guard": "off"}));
    let variables = |outcome: Outcome| outcome.json()["spec"]["containers"][0]["env"].clone();
    assert_eq!(variables(lab.dry_run(&exempt)), json!([{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]));
    let create =
        format!("-n default run unseen --image {IMAGE} --restart Never --annotations gpuslot.io/accelerator=1");
    lab.change(&create, "-n default delete pod unseen");
    assert_eq!(variables(kubectl("-n default get pod unseen -o json")), json!(null));
    let findings = gpuslot("doctor unseen").out;
    assert!(findings.contains("its namespace is exempt from the webhook"), "{findings}");
}
