//! What a request becomes, and who wins.

use serde_json::{Value, json};

use super::cluster::{Cluster, Reviewed, node, pool, selects, workload};
use super::objects::*;
use crate::admission::fit::Needs;
use crate::admission::policy::Policy;

const JOB_CONTROLLER: &str = "system:serviceaccount:kube-system:job-controller";
const POLICY: &str = "
types:
  large: {anyOf: [h100, a100-80gb]}
  b200: {}
  h200:
    nodeSelector: {karpenter.k8s.aws/instance-gpu-name: h200}
    tolerations: [{key: pool, value: h200, effect: NoSchedule}]
rules:
  - defaultType: l40s
  - match: {namespace: genomics, labels: {nextflow.io/processName: '.*PARABRICKS.*'}}
    defaultType: h100
    maxCount: 4
    nodeSelector: {queue: gpu}
    runtimeClassName: nvidia
ignoreResources: [h100.com/gpu]
";

#[test]
fn a_request_reaches_only_the_nodes_that_can_meet_it() {
    let cluster = Cluster::new("");
    for (request, expected) in [
        ("2", "main nvidia.com/gpu=2 on h100 a100 l40s mixed"),
        ("h100:4", "main nvidia.com/gpu=4 on h100"),
        ("h100|a100:2", "main nvidia.com/gpu=2 on h100 a100"),
        ("a10", "main nvidia.com/gpu=1 on mixed"),
        ("m10:2", "main gpuslot.io/m10=2 on mixed"),
        ("m10|a10", "main nvidia.com/gpu=1 on mixed"),
        ("count: 2, memory: 40GB, capability: 8.0", "main nvidia.com/gpu=2 on h100 a100 l40s"),
        ("memory: 48GB", "main nvidia.com/gpu=1 on h100 l40s"),
        ("capability: 9.0", "main nvidia.com/gpu=1 on h100"),
        ("1g.10gb:2", "main nvidia.com/mig-1g.10gb=2 on mig"),
        ("t4, shared: true", "main nvidia.com/gpu.shared=1 on t4"),
        ("shared: true", "main nvidia.com/gpu.shared=1 on t4"),
    ] {
        assert_eq!(cluster.outcome(&asking(request)), expected, "{request}");
    }
}

#[test]
fn what_can_never_run_is_denied_with_what_would() {
    let cluster = Cluster::new("");
    for (request, expected) in [
        ("l40", "the nearest is \"l40s\". The cluster's types: 1g.10gb, a10, a100, h100, l40s, m10, t4"),
        ("a100:8", "ask for \"a100:4\" or fewer"),
        ("9", "the most on one node is 8"),
        ("memory: 100GB", "h100, 81559 MiB"),
        ("t4", "add \"shared: true\""),
        ("h100, shared: true", "no such GPU is shared"),
        ("gpu:3090", "\"3090:1\""),
    ] {
        cluster.assert_denied(&asking(request), expected);
    }
    cluster.assert_denied(&limited(GPU, "500m"), "not a whole number");
    let both = json!({"limits": {GPU: "1", "gpuslot.io/m10": "1"}});
    cluster.assert_denied(&with_resources(limited(GPU, "1"), both), "two GPU resources");
    cluster.assert_denied(&with_resources(asking("1"), json!({"limits": {"amd.com/gpu": "1"}})), "two GPU resources");
    let apart = json!({"accelerator.gpuslot.io/a": "h100", "accelerator.gpuslot.io/b": "a100"});
    cluster.assert_denied(&pod(apart, json!([{"name": "a"}, {"name": "b"}])), "no node can give");
}

#[test]
fn the_annotation_wins_then_the_container_then_the_policy() {
    let cluster = Cluster::new(POLICY);
    let outcome = |request, resource: &str| {
        cluster.outcome(&with_resources(asking(request), json!({"requests": {resource: "2"}})))
    };
    assert_eq!(outcome("a100", GPU), "main nvidia.com/gpu=2 on a100");
    assert_eq!(outcome("3", "a100.com/gpu"), "main nvidia.com/gpu=3 on a100");
    assert_eq!(outcome("h100:1", "a100.com/gpu"), "main nvidia.com/gpu=1 on h100");
    assert_eq!(outcome("gpu", GPU), "main nvidia.com/gpu=2 on l40s");
    let none = cluster.admitted(&with_resources(asking("none"), json!({"limits": {GPU: "2", "cpu": "1"}})));
    assert_eq!(none["spec"]["containers"][0]["resources"], json!({"limits": {"cpu": "1"}}));
}

#[test]
fn rules_place_a_gpu_pod_and_never_change_its_count() {
    let cluster = Cluster::new(POLICY);
    let parabricks = |pod| labelled(pod, "nextflow.io/processName", "SAREK_PARABRICKS_FQ2BAM");
    assert_eq!(cluster.outcome(&parabricks(limited(GPU, "4"))), "main nvidia.com/gpu=4 on h100");
    let spec = &cluster.admitted(&parabricks(limited(GPU, "4")))["spec"];
    assert_eq!((&spec["nodeSelector"], &spec["runtimeClassName"]), (&json!({"queue": "gpu"}), &json!("nvidia")));
    cluster.assert_denied(&parabricks(limited(GPU, "5")), "allows 4 here (rules[1].maxCount)");

    let no_gpu = parabricks(limited("cpu", "1"));
    assert_eq!(cluster.admitted(&no_gpu), no_gpu);
    let placed = with_spec(limited(GPU, "1"), "nodeSelector", json!({"gpuslot.io/type.a100": "true"}));
    assert_eq!(cluster.admitted(&placed), placed);
    let Reviewed { object: too_many, warnings } = cluster.create(&limited(GPU, "4")).unwrap();
    assert!(too_many == limited(GPU, "4") && warnings.contains("default type is skipped"), "{warnings}");
}

#[test]
fn a_declared_type_is_valid_while_no_such_node_is_up() {
    let mut cluster = Cluster::new(POLICY);
    assert_eq!(cluster.outcome(&asking("large:2")), "main nvidia.com/gpu=2 on h100");
    let [h200, b200] = ["h200:16", "b200:8"].map(|request| cluster.admitted(&asking(request))["spec"].clone());
    assert_eq!(h200["tolerations"][0], json!({"key": "pool", "value": "h200", "effect": "NoSchedule"}));
    assert!(selects(&h200, &[("karpenter.k8s.aws/instance-gpu-name".into(), "h200".into())].into()));
    assert!(cluster.nodes.iter().all(|node| !selects(&h200, node.labels()) && !selects(&b200, node.labels())));

    let later = pool(GPU, 8, "NVIDIA B200", 183359, "10.0");
    assert!(selects(&b200, node("later", &[later]).labels()));
    cluster.nodes.clear();
    assert_eq!(cluster.outcome(&asking("h200")), "main nvidia.com/gpu=1 on ");
}

#[test]
fn only_names_that_are_meant_for_us_are_repaired() {
    let cluster = Cluster::new("");
    assert_eq!(cluster.outcome(&limited("NVIDIA_TESLA_M10", "2")), "main gpuslot.io/m10=2 on mixed");
    assert_eq!(cluster.outcome(&limited("1g.10gb/gpu", "1")), "main nvidia.com/mig-1g.10gb=1 on mig");
    let repaired = cluster.admitted(&from_nextflow(limited("nvidia_H100.com/gpu", "4")));
    assert_eq!(repaired["metadata"]["annotations"]["gpuslot.io/accelerator"], "h100:4");

    for name in ["amd.com/gpu", "real.com/gpu", "nextflow.io/fuse"] {
        let pod = Cluster::new("whenNoNodeFits: wait").admitted(&from_nextflow(limited(name, "1")));
        assert_eq!(pod["spec"]["containers"][0]["resources"], json!({"limits": {name: "1"}}));
    }
    let ignored = from_nextflow(limited("h100.com/gpu", "1"));
    assert_eq!(Cluster::new(POLICY).admitted(&ignored), ignored);
    cluster.assert_denied(&from_nextflow(limited("k80.com/gpu", "1")), "no node has GPUs of type \"k80\"");
    let Reviewed { object: unknown, warnings } = cluster.create(&limited("k80.com/gpu", "1")).unwrap();
    assert_eq!(unknown["spec"], limited("k80.com/gpu", "1")["spec"]);
    assert!(warnings.contains("no node offers \"k80.com/gpu\""), "{warnings}");
}

#[test]
fn a_network_device_is_no_gpu_and_a_near_miss_is_one() {
    let cluster = Cluster::new("ignoreResources: [nextflow.io/fuse]");
    for name in ["nvidia.com/hostdev", "networking.gke.io.networks/gpu-net-1", "nextflow.io/fuse", "mem"] {
        let beside = cluster.admitted(&with_resources(asking("h100:2"), json!({"limits": {name: "1"}})));
        assert_eq!(beside["spec"]["containers"][0]["resources"]["limits"], json!({name: "1", GPU: "2"}));
        assert_eq!(
            cluster.admitted(&from_nextflow(limited(name, "1")))["spec"]["containers"][0]["env"][0]["value"],
            "void"
        );
    }
    for name in ["nvidia.com/GPU", "nvidia.com/gpus"] {
        assert_eq!(cluster.outcome(&limited(name, "8")), "main nvidia.com/gpu=8 on h100 a100 l40s mixed", "{name}");
    }
    assert_eq!(cluster.outcome(&limited("nvidia.com/h100", "1")), "main nvidia.com/gpu=1 on h100");
    let absent = with_resources(limited(GPU, "1"), json!({"requests": {"nvidia.com/mig-7g.80gb": "1"}}));
    cluster.assert_denied(&absent, "no node offers nvidia.com/mig-7g.80gb");
}

#[test]
fn a_default_alias_gives_way_where_its_nodes_are_too_small_but_not_where_they_are_down() {
    let with_default = |name| {
        Cluster::new(&format!("{{types: {{small: {{anyOf: [l40s]}}, b200: {{}}}}, rules: [{{defaultType: {name}}}]}}"))
    };
    assert_eq!(with_default("small").outcome(&limited(GPU, "2")), "main nvidia.com/gpu=2 on l40s");
    assert_eq!(with_default("small").admitted(&limited(GPU, "4")), limited(GPU, "4"));
    assert_eq!(with_default("small").outcome(&asking("memory: 80GB")), "main nvidia.com/gpu=1 on h100");
    assert_eq!(with_default("b200").outcome(&limited(GPU, "4")), "main nvidia.com/gpu=4 on ");
    with_default("small").assert_denied(&asking("small:4"), "ask for \"small:2\" or fewer");
}

#[test]
fn the_request_goes_to_the_engines_working_container() {
    let cluster = Cluster::new("");
    let two = |names: [&str; 2]| {
        pod(json!({"gpuslot.io/accelerator": "a10"}), json!(names.map(|name| json!({"name": name}))))
    };
    let noted = |key: &str, value: &str| {
        let mut pod = two(["first", "second"]);
        pod["metadata"]["annotations"][key] = value.into();
        pod
    };
    for (pod, expected) in [
        (labelled(two(["wait", "main"]), "workflows.argoproj.io/workflow", "w"), "main"),
        (labelled(two(["wait", "main"]), "pipelines.kubeflow.org/v2_component", "true"), "main"),
        (labelled(two(["base", "airflow-xcom-sidecar"]), "kubernetes_pod_operator", "True"), "base"),
        (labelled(two(["sidecar-db", "step-train"]), "tekton.dev/taskRun", "r"), "step-train"),
        (labelled(two(["logs", "spark-kubernetes-executor"]), "spark-role", "executor"), "spark-kubernetes-executor"),
        (labelled(two(["ray-head", "autoscaler"]), "ray.io/node-type", "head"), "ray-head"),
        (noted("primary_container_name", "second"), "second"),
        (noted("kubectl.kubernetes.io/default-container", "second"), "second"),
        (noted("gpuslot.io/container", " “Second”\n"), "second"),
    ] {
        assert_eq!(cluster.outcome(&pod), format!("{expected} nvidia.com/gpu=1 on mixed"));
    }
    let each = json!({"accelerator.gpuslot.io/first": "m10:2", "accelerator.gpuslot.io/second": "a10"});
    let each = pod(each, json!([{"name": "first"}, {"name": "second"}]));
    assert_eq!(cluster.outcome(&each), "first gpuslot.io/m10=2, second nvidia.com/gpu=1 on mixed");

    cluster.assert_denied(&two(["first", "second"]), "gpuslot.io/container");
    cluster.assert_denied(&labelled(two(["step-a", "step-b"]), "tekton.dev/taskRun", "r"), "gpuslot.io/container");
    cluster.assert_denied(&noted("gpuslot.io/container", "third"), "only \"first\", \"second\"");
    let mut driver = labelled(two(["wait", "main"]), "workflows.argoproj.io/workflow", "w");
    driver["metadata"]["name"] = "run-system-container-driver-1".into();
    assert!(!cluster.admitted(&driver).to_string().contains(GPU));
}

#[test]
fn a_jobs_pod_gets_what_its_template_has_and_is_never_denied() {
    let mut cluster = Cluster::new("");
    let mut job = job_of(&limited("cpu", "1"));
    job["metadata"]["annotations"] = json!({"gpuslot.io/accelerator": "a100:2"});
    let mut pod = cluster.admitted(&job)["spec"]["template"].clone();
    assert_eq!(pod["spec"]["containers"][0]["resources"]["limits"][GPU], "2");
    pod["kind"] = "Pod".into();
    pod["metadata"]["ownerReferences"] = json!([{"kind": "Job"}]);

    cluster.policy = Policy::parse("{packing: false, rules: [{maxCount: 1, defaultType: h100}]}").unwrap();
    cluster.assert_denied(&pod, "maxCount");
    cluster.user = JOB_CONTROLLER;
    assert_eq!(cluster.admitted(&pod), pod);
}

#[test]
fn a_sidecar_adds_to_the_init_containers_that_follow_it() {
    let cluster = Cluster::new("rules: [{maxCount: 4}]");
    let sidecar = json!({"name": "sidecar", "restartPolicy": "Always", "resources": {"limits": {GPU: "2"}}});
    let init = json!({"name": "init", "resources": {"limits": {GPU: "4"}}});
    let mut pod = limited(GPU, "1");

    pod["spec"]["initContainers"] = json!([sidecar, init]);
    cluster.assert_denied(&pod, "the pod asks for 6 GPUs");
    let counts = cluster.with_site(|site| Needs::of(&workload(&pod).templates[0], site).counts);
    assert_eq!(counts[GPU], 6);

    pod["spec"]["initContainers"] = json!([init, sidecar]);
    assert_eq!(cluster.admitted(&pod), pod);
}

#[test]
fn a_pod_is_calrissians_only_with_one_container_and_its_whole_name() {
    let cluster = Cluster::new("");
    let named = |name: &str, mut pod: Value| {
        pod["metadata"]["name"] = name.into();
        pod
    };
    let containers = json!([{"name": "web-container"}, {"name": "model", "resources": {"limits": {GPU: "1"}}}]);
    let two = pod(json!({"gpuslot.io/accelerator": "h100"}), containers);
    for name in ["web-pod-1", "web-pod-kuipakna"] {
        assert_eq!(cluster.outcome(&named(name, two.clone())), "model nvidia.com/gpu=1 on h100", "{name}");
    }

    let one = pod(json!({}), json!([{"name": "web-container"}]));
    for (name, is_guarded) in [("web-pod-kuipakna", true), ("web-pod-1", false), ("web-pod-7d9f8c6b", false)] {
        let admitted = cluster.admitted(&named(name, one.clone()));
        assert_eq!(admitted["spec"]["containers"][0]["env"].is_array(), is_guarded, "{name}");
    }
}

#[test]
fn memory_in_mib_is_exact_and_in_gb_is_as_sold() {
    let cluster = Cluster::new("types: {l4: {}}");
    for (request, nodes) in [
        ("memory: 24GB", "h100 a100 l40s mixed"),
        ("memory: 24000Mi", "h100 a100 l40s"),
        ("memory: 23029MB", "h100 a100 l40s"),
        ("memory: 23028MiB", "h100 a100 l40s mixed"),
    ] {
        assert_eq!(cluster.outcome(&asking(request)), format!("main nvidia.com/gpu=1 on {nodes}"), "{request}");
    }
    let later = node("later", &[pool(GPU, 1, "NVIDIA L4", 23034, "8.9")]);
    assert!(selects(&cluster.admitted(&asking("l4, memory: 23034Mi"))["spec"], later.labels()));
    assert!(!selects(&cluster.admitted(&asking("l4, memory: 23035Mi"))["spec"], later.labels()));
}

#[test]
fn a_job_whose_mib_were_stored_as_gb_is_applied_again_with_no_warning() {
    let cluster = Cluster::new("");
    let mut stored = cluster.admitted(&job_of(&asking("1, memory: 24GB")));
    stored["spec"]["template"]["metadata"]["annotations"]["gpuslot.io/placement"] = "{}".into();
    let applied = |request: &str| {
        let mut sent = stored.clone();
        sent["spec"]["template"]["metadata"]["annotations"]["gpuslot.io/accelerator"] = request.into();
        let reviewed = cluster.update(&stored, &sent).unwrap();
        (reviewed.object == stored, reviewed.warnings)
    };
    assert_eq!(applied("1, memory: 24000Mi"), (true, String::new()));
    assert_eq!(applied("1, memory: 30000Mi"), (false, String::new()), "the API server is to refuse it");
}

#[test]
fn a_declared_type_asks_for_the_resource_that_it_names() {
    let slice = "nvidia.com/mig-3g.40gb";
    let mut cluster =
        Cluster::new("types: {h100-3g.40gb: {resource: nvidia.com/mig-3g.40gb}, half: {anyOf: [h100-3g.40gb]}}");
    cluster.nodes.push(node("other-model", &[pool(slice, 2, "NVIDIA A100 80GB PCIe", 40192, "8.0")]));
    let later = node("later", &[pool(slice, 2, "NVIDIA H100 80GB HBM3", 40448, "9.0")]);
    for request in ["h100-3g.40gb", "half"] {
        assert_eq!(cluster.outcome(&asking(request)), "main nvidia.com/mig-3g.40gb=1 on ", "{request}");
        assert!(selects(&cluster.admitted(&asking(request))["spec"], later.labels()), "{request}");
    }
}

#[test]
fn a_declared_resource_counts_as_a_gpu_while_no_node_has_it() {
    let cluster = Cluster::new("types: {b200: {resource: example.com/big, nodeSelector: {pool: b200}}}");
    let admitted = cluster.admitted(&asking("b200:2"));
    let container = &admitted["spec"]["containers"][0];
    assert_eq!(container["resources"]["limits"], json!({"example.com/big": "2"}));
    assert_eq!(container["env"], Value::Null, "the guard would hide its GPUs");
    assert_eq!(cluster.admitted(&admitted), admitted);
}

#[test]
fn a_name_that_a_node_lists_and_a_virtual_machines_gpu_are_left_alone() {
    let mut cluster = Cluster::new("");
    let passed_through = limited("nvidia.com/L40S", "1");
    let of_virtual_machine = labelled(passed_through.clone(), "kubevirt.io", "virt-launcher");
    assert_eq!(cluster.admitted(&of_virtual_machine), of_virtual_machine);

    // Its plugin is away.
    cluster.nodes.push(labelled_node("machines", json!({}), json!({"nvidia.com/L40S": "0", GPU: "0"})));
    assert_eq!(cluster.admitted(&from_nextflow(passed_through.clone()))["spec"], passed_through["spec"]);

    cluster.nodes.drain(..4);
    cluster.nodes.push(node("renamed", &[pool("example.com/gpu", 1, "NVIDIA L4", 23034, "8.9")]));
    cluster.settings.resource = "example.com/gpu".parse().unwrap();
    assert_eq!(cluster.outcome(&limited(GPU, "1")), "main example.com/gpu=1 on renamed");
}
