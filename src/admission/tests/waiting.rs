//! A pod that no node can run is denied, or waits with a warning.

use serde_json::{Value, json};

use super::cluster::{Cluster, Reviewed, node, pool, selects};
use super::objects::*;
use crate::api::keys::{COUNT_LABEL, MEMORY_LABEL, RESOLVED};
use crate::k8s::affinity::{above, one_of};

#[derive(Debug, PartialEq)]
enum Verdict {
    Denied,
    Warned,
}
use Verdict::{Denied, Warned};

fn under(mode: &str) -> Cluster {
    Cluster::new(&format!("whenNoNodeFits: {mode}"))
}

/// The cause must be in the denial, or else both in a warning and on the pod. A second pass must agree.
#[track_caller]
fn verdict(cluster: &Cluster, object: &Value, cause: &str) -> Verdict {
    let Reviewed { object: admitted, warnings } = match cluster.create(object) {
        Ok(reviewed) => reviewed,
        Err(denial) => {
            assert!(denial.contains(cause), "{denial}");
            return Denied;
        }
    };
    let template = admitted.pointer("/spec/template").unwrap_or(&admitted);
    let resolved = template["metadata"]["annotations"][RESOLVED].as_str().unwrap_or_default();
    assert!(warnings.contains(cause) && resolved.contains(cause), "{cause:?} in {warnings:?} and {resolved:?}");
    assert_eq!(cluster.admitted(&admitted), admitted);
    Warned
}

#[track_caller]
fn assert_fits(cluster: &Cluster, pod: &Value) {
    assert_eq!(cluster.create(pod).unwrap().warnings, "", "{pod}");
}

/// Plain limits that no node can serve, each with its cause.
fn misfits() -> Vec<(Value, &'static str)> {
    let step = |name, resource: &str, count| json!({"name": name, "resources": {"limits": {resource: count}}});
    let only_small = with_spec(limited(GPU, "4"), "nodeSelector", json!({"gpuslot.io/type.l40s": "true"}));
    vec![
        (limited(GPU, "9"), "no node can give 9 of nvidia.com/gpu: the most on one node is 8"),
        (pod(json!({}), json!([step("a", GPU, 5), step("b", GPU, 5)])), "hold 10 of nvidia.com/gpu together"),
        (pod(json!({}), json!([step("a", GPU, 2), step("b", "gpuslot.io/m10", 1)])), "and no node has 1 of"),
        (limited("nvidia.com/mig-1g.5gb", "1"), "no node offers \"nvidia.com/mig-1g.5gb\"; the cluster has gpuslot"),
        (limited("amd.com/gpu", "1"), "no node offers \"amd.com/gpu\""),
        (limited("alpha.kubernetes.io/nvidia-gpu", "1"), "no node offers \"alpha.kubernetes.io/nvidia-gpu\""),
        (limited("nvidia.com/a40", "1"), "no node offers \"nvidia.com/a40\""),
        (only_small, "its nodeSelector excludes every node that can give it 4 of nvidia.com/gpu (a100, h100)"),
        (requiring(limited(GPU, "1"), &[above(MEMORY_LABEL, 90_000)]), "its node affinity excludes every node"),
        (with_spec(limited(GPU, "8"), "nodeName", json!("a100")), "its nodeName excludes every node"),
    ]
}

#[test]
fn each_way_of_not_fitting_goes_by_the_policy_and_by_who_asks() {
    for (plain, cause) in misfits() {
        let task = from_nextflow(plain.clone());
        for (mode, of_plain, of_task) in [("auto", Warned, Denied), ("deny", Denied, Denied), ("wait", Warned, Warned)]
        {
            assert_eq!(verdict(&under(mode), &plain, cause), of_plain, "{mode}: {plain}");
            assert_eq!(verdict(&under(mode), &task, cause), of_task, "{mode}: {task}");
            assert_eq!(verdict(&under(mode), &job_of(&task), cause), of_task, "{mode}: a Job of {task}");
        }
    }
}

#[test]
fn auto_denies_a_task_only_where_no_other_node_can_come() {
    let mut in_a_cloud = under("auto");
    in_a_cloud.nodes[0].spec.provider_id = "aws:///zone/i-1".into();
    let without_gpus = Cluster { nodes: Vec::new(), ..under("auto") };
    let task = from_nextflow(limited(GPU, "9"));
    for cluster in [in_a_cloud, without_gpus, Cluster::new("types: {b200: {}}")] {
        assert_eq!(verdict(&cluster, &task, "no node that is up can run the pod"), Warned);
    }
    assert_eq!(verdict(&under("auto"), &labelled(limited(GPU, "9"), "toil_run", "a"), "the most"), Denied);
    assert_eq!(verdict(&under("auto"), &labelled(limited(GPU, "9"), "ray.io/node-type", "worker"), "the most"), Warned);
}

#[test]
fn auto_leaves_the_last_word_to_another_scheduler() {
    let with_memory = with_resources(limited(GPU, "1"), json!({"limits": {GPU: "1", "nvidia.com/gpumem": "3000"}}));
    let elsewhere = with_spec(limited(GPU, "9"), "schedulerName", json!("volcano"));
    for (pod, cause) in [(with_memory, "no node offers \"nvidia.com/gpumem\""), (elsewhere, "the most")] {
        assert_eq!(verdict(&under("auto"), &from_nextflow(pod.clone()), cause), Warned);
        assert_eq!(verdict(&under("deny"), &pod, cause), Denied);
    }
    assert_fits(&Cluster::new("{whenNoNodeFits: deny, ignoreResources: [amd.com/gpu]}"), &limited("amd.com/gpu", "1"));
}

#[test]
fn a_typed_request_is_denied_unless_it_is_to_wait() {
    let apart = json!({"accelerator.gpuslot.io/a": "h100", "accelerator.gpuslot.io/b": "a100"});
    for (pod, cause) in [
        (asking("b200"), "no node has GPUs of type \"b200\""),
        (asking("a100:8"), "the most on one node is 4"),
        (asking("9"), "the most on one node is 8"),
        (pod(apart, json!([{"name": "a"}, {"name": "b"}])), "together"),
        (with_spec(asking("h100"), "nodeSelector", json!({COUNT_LABEL: "2"})), "its nodeSelector excludes"),
        (with_spec(asking("h100"), "nodeName", json!("a100")), "1 of nvidia.com/gpu (h100); change"),
    ] {
        for (mode, expected) in [("auto", Denied), ("deny", Denied), ("wait", Warned)] {
            assert_eq!(verdict(&under(mode), &pod, cause), expected, "{mode}: {pod}");
        }
    }
}

#[test]
fn a_request_that_waits_takes_the_node_that_it_waits_for_and_no_other() {
    let shared = "nvidia.com/gpu.shared";
    let later = [
        node("b200", &[pool(GPU, 8, "NVIDIA B200", 183359, "10.0")]),
        node("shared-l4", &[pool(shared, 4, "NVIDIA L4", 23034, "8.9")]),
        node("shared-a2", &[pool(shared, 4, "NVIDIA A2", 15356, "8.6")]),
        node("whole-t4", &[pool(GPU, 1, "Tesla T4", 15360, "7.5")]),
        node("halves", &[pool("nvidia.com/mig-3g.40gb", 2, "NVIDIA H100 PCIe", 40448, "9.0")]),
    ];
    let cluster = under("wait");
    for (request, expected) in [
        ("b200", "b200"),
        ("memory: 100GB", "b200"),
        ("capability: 10.0", "b200"),
        ("t4", "whole-t4"),
        ("l4, shared: true", "shared-l4"),
        ("3g.40gb", "halves"),
        ("x900", ""),
    ] {
        let spec = &cluster.admitted(&asking(request))["spec"];
        let resource = spec["containers"][0]["resources"]["limits"].as_object().unwrap().keys().next().unwrap();
        let nodes = cluster.nodes.iter().chain(&later);
        let fitting = nodes.filter(|node| node.capacity(resource) > 0.0 && selects(spec, node.labels()));
        assert_eq!(Vec::from_iter(fitting.map(|node| node.name())).join(" "), expected, "{request}");
    }
}

#[test]
fn a_declared_pool_is_never_denied() {
    let types = "{b200: {resource: example.com/big}, h200: {nodeSelector: {pool: h200}}, l40s: {}}";
    let cluster = Cluster::new(&format!("{{whenNoNodeFits: deny, types: {types}}}"));
    for pod in [
        asking("h200:8"),
        asking("l40s:8"),
        with_spec(asking("l40s"), "nodeSelector", json!({"zone": "b"})),
        with_spec(limited(GPU, "1"), "nodeSelector", json!({"pool": "h200"})),
        limited("example.com/big", "1"),
    ] {
        assert_eq!(verdict(&cluster, &pod, "no node that is up"), Warned, "{pod}");
    }
    assert_eq!(verdict(&cluster, &asking("9"), "the most on one node is 8"), Denied);
}

#[test]
fn a_declared_pool_whose_node_is_up_gets_no_warning() {
    let mut cluster = Cluster::new("types: {h100: {nodeSelector: {pool: big}}}");
    assert_eq!(verdict(&cluster, &asking("h100:1"), "no node that is up can give"), Warned);
    cluster.nodes[0].metadata.labels.as_mut().unwrap().insert("pool".into(), "big".into());
    assert_fits(&cluster, &asking("h100:8"));
    assert_eq!(verdict(&cluster, &asking("h100:9"), "no node that is up can give"), Warned);
}

#[test]
fn an_alias_for_cards_that_are_up_brings_no_new_nodes() {
    let cluster = Cluster::new("types: {large: {anyOf: [h100]}}");
    for pod in [asking("64"), asking("large:64"), from_nextflow(limited(GPU, "64"))] {
        assert_eq!(verdict(&cluster, &pod, "the most on one node is 8"), Denied, "{pod}");
    }
    assert_fits(&cluster, &asking("large:8"));

    let of_absent_cards = Cluster::new("types: {huge: {anyOf: [h200, b200]}}");
    for request in ["huge:8", "64"] {
        assert_eq!(verdict(&of_absent_cards, &asking(request), "waits for one to come"), Warned);
    }
}

#[test]
fn what_may_pass_by_itself_is_never_denied() {
    let mut cluster = under("deny");
    let taint = json!({"key": "team", "effect": "NoSchedule"});
    cluster.nodes[0].spec.taints.push(serde_json::from_value(taint).unwrap());
    assert_eq!(verdict(&cluster, &asking("h100"), "(h100) has a taint such as team"), Warned);
    assert_fits(&cluster, &with_spec(asking("h100"), "tolerations", json!([{"key": "team"}])));
    assert_fits(&cluster, &with_spec(asking("h100"), "nodeName", json!("h100")));

    cluster.nodes[1].status.capacity.insert(GPU.into(), "0".into());
    assert_eq!(verdict(&cluster, &asking("a100"), "(a100) lists no nvidia.com/gpu at present"), Warned);

    // NVIDIA's plugin is away, and no label tells how many GPUs it will bring.
    cluster.nodes.push(labelled_node("unknown", json!({}), json!({GPU: "0"})));
    assert_eq!(verdict(&cluster, &limited(GPU, "16"), "the most on one node is 8"), Warned);
}

#[test]
fn a_plain_template_is_taken_to_tolerate_its_resources_taint() {
    let mut cluster = under("auto");
    let taint = json!({"key": GPU, "value": "present", "effect": "NoSchedule"});
    cluster.nodes[0].spec.taints.push(serde_json::from_value(taint).unwrap());
    assert_eq!(cluster.admitted(&job_of(&limited(GPU, "8"))), job_of(&limited(GPU, "8")));
    assert_eq!(verdict(&cluster, &limited(GPU, "8"), "a taint such as nvidia.com/gpu"), Warned);
}

#[test]
fn gpus_that_no_pool_tells_of_are_not_judged() {
    let mut cluster = under("deny");
    cluster.nodes[4].status.capacity.insert(GPU.into(), "16".into());
    assert_fits(&cluster, &limited(GPU, "16"));
    assert_fits(&cluster, &limited("real.com/gpu", "1"));
}

#[test]
fn labels_that_outlived_their_gpus_or_their_resource_make_no_pool() {
    let labels = |model| json!({"nvidia.com/gpu.product": model, "nvidia.com/gpu.count": "2"});
    let nodes = vec![
        labelled_node("former", labels("Tesla-T4"), json!({"cpu": "16"})),
        labelled_node("renamed", labels("NVIDIA-L4"), json!({GPU: "0", "nvidia.com/gpu.shared": "8"})),
    ];
    let mut cluster = Cluster { nodes, ..under("auto") };
    cluster.assert_denied(&asking("t4"), "no node has GPUs of type \"t4\"");
    cluster.assert_denied(&asking("l4"), "add \"shared: true\"");
    cluster.assert_denied(&from_nextflow(limited(GPU, "1")), "\"shared: true\"");

    cluster.nodes.push(labelled_node("restarting", labels("NVIDIA-A40"), json!({GPU: "0"})));
    assert_eq!(verdict(&cluster, &asking("a40:2"), "(restarting) lists no nvidia.com/gpu at present"), Warned);
}

#[test]
fn a_jobs_pod_is_not_denied_and_keeps_the_cause() {
    let cluster = Cluster { user: "system:kube-controller-manager", ..under("deny") };
    let mut pod = limited(GPU, "9");
    pod["metadata"]["ownerReferences"] = json!([{"kind": "Job"}]);
    assert_eq!(verdict(&cluster, &pod, "the most on one node is 8"), Warned);
}

#[test]
fn a_selector_that_says_nothing_of_gpus_keeps_the_default_type_unless_that_would_strand_the_pod() {
    let mut cluster = Cluster::new("rules: [{defaultType: l40s}]");
    for (node, arch) in [(0, "arm64"), (2, "amd64")] {
        let labels = cluster.nodes[node].metadata.labels.as_mut().unwrap();
        labels.extend([("kubernetes.io/os".into(), "linux".into()), ("kubernetes.io/arch".into(), arch.into())]);
    }
    let selecting = |label: &str, value: &str| with_spec(limited(GPU, "1"), "nodeSelector", json!({label: value}));
    assert_eq!(cluster.outcome(&selecting("kubernetes.io/os", "linux")), "main nvidia.com/gpu=1 on l40s");
    let by_affinity = requiring(limited(GPU, "1"), &[one_of("kubernetes.io/os", ["linux"])]);
    assert_eq!(cluster.outcome(&by_affinity), "main nvidia.com/gpu=1 on l40s");

    let on_arm = selecting("kubernetes.io/arch", "arm64");
    let Reviewed { object, warnings } = cluster.create(&on_arm).unwrap();
    assert!(
        object == on_arm && warnings.contains("the site's default type is skipped: its nodeSelector"),
        "{warnings}"
    );
}

#[test]
fn several_slices_in_one_container_get_a_warning() {
    let cluster = under("auto");
    for pod in [asking("1g.10gb:2"), limited("nvidia.com/mig-1g.10gb", "2")] {
        assert!(cluster.create(&pod).unwrap().warnings.contains("gets 2 MIG slices, and a CUDA process may see only"));
    }
    assert_fits(&cluster, &asking("1g.10gb"));
    assert_fits(&cluster, &asking("h100:2"));
}

#[test]
fn a_default_type_does_not_get_a_pod_denied_that_waits_for_another_plugin() {
    let cluster = Cluster::new("rules: [{defaultType: a100}]");
    let container = |name: &str, resource: &str| json!({"name": name, "resources": {"limits": {resource: "1"}}});
    let admitted = cluster.admitted(&pod(json!({}), json!([container("a", GPU), container("b", "amd.com/gpu")])));
    assert_eq!(cluster.admitted(&admitted), admitted);
}
