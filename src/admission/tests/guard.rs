//! The guard, and privileged containers.

use serde_json::{Value, json};

use super::cluster::{Cluster, Reviewed, selects, workload};
use super::objects::*;
use crate::admission::Operation;
use crate::api::RUN_PATH;
use crate::api::keys::RUN_LABEL;
use crate::api::settings::GuardMode;
use crate::k8s::Labels;

fn void() -> Value {
    json!([{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}])
}

#[test]
fn each_mode_guards_its_own_kinds_of_pod() {
    let plain = || limited("cpu", "1");
    let (mut exempt, mut daemon) = (from_nextflow(plain()), plain());
    exempt["metadata"]["annotations"]["gpuslot.io/guard"] = "off".into();
    daemon["metadata"]["ownerReferences"] = json!([{"kind": "DaemonSet"}]);
    let pods = [asking("none"), from_nextflow(plain()), plain(), exempt, daemon.clone()];
    for (mode, expected) in [
        (GuardMode::Off, [false; 5]),
        (GuardMode::Workflows, [true, true, false, false, false]),
        (GuardMode::All, [true, true, true, false, false]),
        (GuardMode::Enforce, [true; 5]),
    ] {
        let is_guarded = |pod: Value| Cluster::guarding(mode).admitted(&pod)["spec"]["containers"][0]["env"] == void();
        assert_eq!(pods.clone().map(is_guarded), expected, "{mode:?}");
    }
    let user = "system:serviceaccount:kube-system:daemon-set-controller";
    assert_eq!(Cluster { user, ..Cluster::guarding(GuardMode::Enforce) }.admitted(&daemon), daemon);
}

#[test]
fn the_gpu_operators_validator_keeps_its_gpus_and_a_forged_owner_gains_nothing() {
    let container = |name: &str| {
        let env = json!([{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]);
        json!({"name": name, "env": env, "securityContext": {"privileged": true}})
    };
    let mut validator = pod(json!({}), json!([container("nvidia-cuda-validator")]));
    validator["metadata"]["ownerReferences"] = json!([{"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy"}]);
    validator["spec"]["initContainers"] = json!([container("cuda-validation")]);
    let mut forged = validator.clone();
    forged["spec"]["containers"][0]["securityContext"] = json!({});
    for mode in [GuardMode::All, GuardMode::Enforce] {
        assert_eq!(Cluster::guarding(mode).admitted(&validator), validator);
        assert_eq!(Cluster::guarding(mode).admitted(&forged)["spec"]["containers"][0]["env"], void());
    }
}

#[test]
fn every_container_with_no_gpu_of_any_kind_is_guarded_but_not_in_a_template() {
    let cluster = Cluster::guarding(GuardMode::All);
    let mut pod = pod(
        json!({}),
        json!([
            {"name": "own", "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "valueFrom": {"secretKeyRef": {}}}]},
            {"name": "claim", "resources": {"claims": [{"name": "gpu"}]}},
            {"name": "other", "resources": {"limits": {"real.com/gpu": "1"}}},
        ]),
    );
    pod["spec"]["initContainers"] = json!([{"name": "init"}]);
    let spec = &cluster.admitted(&pod)["spec"];
    let envs = [0, 1, 2].map(|position| spec["containers"][position]["env"].clone());
    assert_eq!((envs, &spec["initContainers"][0]["env"]), ([void(), Value::Null, Value::Null], &void()));
    assert_eq!(cluster.admitted(&job_of(&pod)), job_of(&pod));
}

#[test]
fn another_plugins_gpu_is_not_taken_away_and_its_other_devices_exempt_nobody() {
    let gpus =
        ["nvidia.com/a40", "nvidia.com/gpu-10gb", "nvidia.com/GA102GL_A10", "tencent.com/vcuda-core", "a.io/card"];
    let devices = ["nvidia.com/rdma_shared_device_a2", "nvidia.com/mlx5", "nextflow.io/fuse", "xilinx.com/fpga"];
    let mut cluster = Cluster::new("ignoreResources: [a.io/card, nextflow.io/fuse]");
    cluster.nodes.extend(gpus.iter().map(|name| labelled_node(name, json!({}), json!({*name: "4"}))));
    let env = |name: &str, count| {
        cluster.admitted(&from_nextflow(limited(name, count)))["spec"]["containers"][0]["env"].take()
    };
    for name in gpus {
        assert_eq!((env(name, "1"), env(name, "0")), (Value::Null, void()), "{name}");
    }
    for name in devices {
        assert_eq!(env(name, "1"), void(), "{name}");
    }
}

#[test]
fn kais_variable_stays_outside_enforce_and_none_stays_everywhere() {
    let with_variable = |annotations, variable: &Value| pod(annotations, json!([{"name": "main", "env": [variable]}]));
    let from_config = json!({"name": "NVIDIA_VISIBLE_DEVICES", "valueFrom": {"configMapKeyRef": {"name": "share"}}});
    let fraction = with_variable(json!({"gpu-fraction": "0.5"}), &from_config);
    assert_eq!(Cluster::guarding(GuardMode::All).admitted(&fraction), fraction);
    for (mode, pod) in [(GuardMode::Enforce, fraction), (GuardMode::All, with_variable(json!({}), &from_config))] {
        let Reviewed { object, warnings } = Cluster::guarding(mode).create(&pod).unwrap();
        assert!(object["spec"]["containers"][0]["env"] == void() && warnings.contains("valueFrom"), "{warnings}");
    }

    let cluster = Cluster::guarding(GuardMode::Enforce);
    let mut none = with_variable(json!({}), &json!({"name": "NVIDIA_VISIBLE_DEVICES", "value": "none"}));
    assert_eq!(cluster.admitted(&none), none);
    let variables = none["spec"]["containers"][0]["env"].as_array_mut().unwrap();
    variables.push(json!({"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}));
    assert_eq!(cluster.admitted(&none)["spec"]["containers"][0]["env"][1], void()[0]);
}

#[test]
fn under_enforce_a_resource_that_the_named_node_lacks_exempts_no_container() {
    let cluster = Cluster::guarding(GuardMode::Enforce);
    for (name, expected) in [("amd.com/gpu", void()), ("nvidia.com/gpu.shared", void()), ("real.com/gpu", Value::Null)]
    {
        let bound = with_spec(limited(name, "1"), "nodeName", json!("h100"));
        assert_eq!(cluster.admitted(&bound)["spec"]["containers"][0]["env"], expected, "{name}");
    }
}

#[test]
fn under_enforce_a_claim_exempts_no_container() {
    let all = json!({"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"});
    let second_gpu = json!({"name": "CUDA_VISIBLE_DEVICES", "value": "1"});
    let claims = json!([{"name": "nic"}]);
    let pod = pod(
        json!({}),
        json!([
            {"name": "claim", "env": [all], "resources": {"claims": claims}},
            {"name": "both", "env": [all, second_gpu], "resources": {"claims": claims, "limits": {GPU: "1"}}},
        ]),
    );
    let containers = &Cluster::guarding(GuardMode::Enforce).admitted(&pod)["spec"]["containers"];
    assert_eq!(containers[0]["env"], void());
    assert_eq!(containers[1]["env"], json!([second_gpu]), "the claim may give a second GPU");
    assert_eq!(Cluster::guarding(GuardMode::All).admitted(&pod), pod);
}

#[test]
fn of_ephemeral_containers_only_the_new_ones_are_guarded() {
    let mut stored = from_nextflow(limited("cpu", "1"));
    stored["spec"]["ephemeralContainers"] = json!([{"name": "old"}]);
    let mut pod = stored.clone();
    pod["spec"]["ephemeralContainers"] = json!([{"name": "old"}, {"name": "new"}]);
    let operation = Operation::AddEphemeralContainers { stored: workload(&stored) };
    let reviewed = Cluster::new("").review(&pod, &operation).unwrap();
    pod["spec"]["ephemeralContainers"][1]["env"] = void();
    assert_eq!(reviewed.object, pod);
}

#[test]
fn a_gpu_container_loses_only_variables_that_point_outside() {
    let cluster = Cluster::new("");
    for (name, value, stays) in [
        ("NVIDIA_VISIBLE_DEVICES", "all", false),
        ("CUDA_VISIBLE_DEVICES", "2,3", false),
        ("CUDA_VISIBLE_DEVICES", "0,0", false),
        ("CUDA_VISIBLE_DEVICES", "GPU-1234", false),
        ("CUDA_VISIBLE_DEVICES", "1, 0", true),
        ("CUDA_VISIBLE_DEVICES", "-1", true),
        ("OTHER", "all", true),
    ] {
        let mut pod = asking("2");
        pod["spec"]["containers"][0]["env"] = json!([{"name": name, "value": value}]);
        let Reviewed { object: pod, warnings } = cluster.create(&pod).unwrap();
        assert_eq!(pod["spec"]["containers"][0]["env"][0]["value"] == value, stays, "{name}={value}");
        assert_eq!(warnings.contains(name), !stays, "{warnings}");
    }
}

#[test]
fn a_privileged_command_is_wrapped_only_where_that_is_wanted_and_sure_to_work() {
    let privileged = |name: &str, field: &str, annotations: Value| {
        let resources = json!({"limits": {GPU: "1"}});
        pod(
            annotations,
            json!([{"name": name, field: ["work"], "resources": resources, "securityContext": {"privileged": true}}]),
        )
    };
    let nextflow = from_nextflow(privileged("nf-1", "args", json!({})));
    let opted_in = |field| privileged("main", field, json!({"gpuslot.io/run": "true"}));
    let mut cluster = Cluster::new("");
    for (pod, field) in [
        (nextflow.clone(), "args"),
        (privileged("snakemake", "command", json!({})), "command"),
        (opted_in("command"), "command"),
    ] {
        let spec = &cluster.admitted(&pod)["spec"];
        assert_eq!(spec["containers"][0][field], json!([RUN_PATH, "--", "work"]));
        assert!(selects(spec, cluster.nodes[0].labels()) && !selects(spec, &Labels::new()));
    }

    let assert_only_warned = |cluster: &Cluster, pod: &Value, advice| {
        let Reviewed { object: pod, warnings } = cluster.create(pod).unwrap();
        assert!(!pod.to_string().contains(RUN_PATH) && warnings.contains(advice), "{warnings}");
    };
    assert_only_warned(&cluster, &privileged("main", "command", json!({})), "annotate it gpuslot.io/run");
    assert_only_warned(&cluster, &opted_in("args"), "give it a command");
    let mut unmounted = Cluster::new("");
    unmounted.settings.mount_run = false;
    assert_only_warned(&unmounted, &nextflow, "use the UUIDs");
    let mut stood_down = Cluster::new("");
    let nvidias = [("nvidia.com/gpu.product", "NVIDIA-L4"), ("nvidia.com/gpu.count", "8")];
    stood_down.nodes[0].metadata.annotations = None;
    stood_down.nodes[0]
        .metadata
        .labels
        .as_mut()
        .unwrap()
        .extend(nvidias.map(|(key, value)| (key.into(), value.into())));
    assert_only_warned(&stood_down, &nextflow, "use the UUIDs");
    cluster.nodes[0].metadata.labels.as_mut().unwrap().remove(RUN_LABEL);
    assert_only_warned(&cluster, &nextflow, "use the UUIDs");
}

#[test]
fn a_gpu_container_with_a_volume_at_opt_is_warned_while_the_launcher_is_mounted_there() {
    let mut cluster = Cluster::new("");
    let is_warned = |cluster: &Cluster, path: &str, gpus: &str| {
        let container =
            json!({"name": "main", "resources": {"limits": {GPU: gpus}}, "volumeMounts": [{"mountPath": path}]});
        cluster.create(&pod(json!({}), json!([container]))).unwrap().warnings.contains("plugin.mountRun")
    };
    assert!(is_warned(&cluster, "/opt", "1") && is_warned(&cluster, "/opt/", "1"));
    assert!(!is_warned(&cluster, "/opt", "0") && !is_warned(&cluster, "/opt/conda", "1"));
    cluster.settings.mount_run = false;
    assert!(!is_warned(&cluster, "/opt", "1"));
}
