//! Requests on nodes in DRA mode.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::cluster::{Cluster, node, pool};
use super::objects::*;
use crate::admission::claim::Claim;
use crate::admission::fit::Needs;
use crate::admission::template::PodTemplate;
use crate::api::dra::{Class, Mode};
use crate::api::keys::{NODE_LABEL, UUIDS_ANNOTATION};
use crate::api::pool::Pool;
use crate::api::settings::GuardMode;
use crate::k8s::affinity::Selectable;
use crate::k8s::node::Node;

const THE_A10: &str = "GPU-0a0a0a0a-1111-2222-3333-444444444444";

/// Each card is its count, model, MiB and capability. `source` is a resource whose pool would have such a card.
fn class(class: Class, source: &str, cards: &[(u32, &str, u64, &str)]) -> Pool {
    let card = |model, mib, capability| pool(source, 1, model, mib, capability).cards.pop_first().unwrap();
    let counts = cards.iter().map(|&(count, model, mib, capability)| (card(model, mib, capability), count));
    Pool::of_class(class, &BTreeMap::from_iter(counts))
}

fn dra_node(name: &str, pools: &[Pool]) -> Node {
    let mut node = node(name, pools);
    node.status.capacity.clear();
    node.metadata.labels.as_mut().unwrap().extend([NODE_LABEL, "name"].map(|key| (key.into(), name.into())));
    node
}

/// `pooled` has an A10 and three M10s, `large` has two H100s of which one can be shared, and `sliced` has slices.
pub fn only_claims(policy: &str) -> Cluster {
    let h100 = |count| [(count, "NVIDIA H100 80GB HBM3", 81559, "9.0")];
    let mut pooled = dra_node(
        "pooled",
        &[class(Class::Gpu, GPU, &[(1, "NVIDIA A10", 23028, "8.6"), (3, "Tesla M10", 8192, "5.0")])],
    );
    pooled.metadata.annotations.as_mut().unwrap().insert(UUIDS_ANNOTATION.into(), json!({THE_A10: 0}).to_string());
    let large = dra_node("large", &[class(Class::Gpu, GPU, &h100(2)), class(Class::Share, GPU, &h100(81))]);
    let slices = class(Class::Mig, "nvidia.com/mig-2g.20gb", &[(56, "NVIDIA A100-SXM4-80GB", 19968, "8.0")]);
    Cluster { nodes: vec![pooled, large, dra_node("sliced", &[slices])], ..Cluster::new(policy) }
}

/// With the six nodes that have the device plugin as well.
pub fn both(mode: Mode, policy: &str) -> Cluster {
    let mut cluster = Cluster::new(policy);
    cluster.nodes.extend(only_claims("").nodes);
    cluster.settings.mode = mode;
    cluster
}

fn claim_of(pod: &Value) -> Option<Claim> {
    serde_json::from_value::<PodTemplate>(pod.clone()).unwrap().claim()
}

impl Cluster {
    /// Its claim's requests or else its limits, and the nodes that could run it. A second pass must change nothing.
    #[track_caller]
    fn claimed(&self, pod: &Value) -> String {
        let admitted = self.admitted(pod);
        assert_eq!(self.admitted(&admitted), admitted);
        let template: PodTemplate = serde_json::from_value(admitted.clone()).unwrap();
        let nodes = self.with_site(|site| {
            let needs = Needs::of(&template, site);
            let fitting = site.catalog.hosts().iter().filter(|node| needs.obstacle(node).is_none());
            Vec::from_iter(fitting.map(|node| node.host.node_name())).join(" ")
        });
        let requests = template.claim().map(|claim| json!(claim.requests).to_string().replace('"', ""));
        format!("{}{} on {nodes}", requests.unwrap_or_default(), limits_of(&admitted))
    }
}

#[test]
fn each_way_of_asking_becomes_a_claim_for_the_right_cards() {
    let cluster = only_claims("");
    let m10s = "[{class:gpu,count:2,models:[Tesla M10]}] on pooled";
    let slice = "[{class:mig,count:1,models:[NVIDIA A100-SXM4-80GB],profiles:[2g.20gb]}] on sliced";
    let share = "[{class:share,count:1,shareMiB:20000}] on large";
    for (pod, expected) in [
        (limited(GPU, "3"), "[{class:gpu,count:3}] on pooled"),
        (limited("gpuslot.io/gpu-claim", "1"), "[{class:gpu,count:1}] on pooled large"),
        (asking("a10"), "[{class:gpu,count:1,models:[NVIDIA A10]}] on pooled"),
        (asking("m10:2"), m10s),
        (limited("gpuslot.io/m10", "2"), m10s),
        (from_nextflow(limited("m10.com/gpu", "2")), m10s),
        (asking("2, memory: 20GB"), "[{class:gpu,count:2,leastMiB:18842}] on large"),
        (asking("capability: 8.0"), "[{class:gpu,count:1,models:[NVIDIA A10,NVIDIA H100 80GB HBM3]}] on pooled large"),
        (asking("2g.20gb"), slice),
        (limited("nvidia.com/mig-2g.20gb", "1"), slice),
        (asking("share: 20GB"), share),
        (limited(SHARE_20, "1"), share),
        (asking("share: 80GB"), "[{class:share,count:1,shareMiB:80000}] on large"),
        (asking("a10, share: 4GB"), "[{class:gpu,count:1,leastMiB:3769,models:[NVIDIA A10]}] on pooled"),
        (
            asking(&format!(" UUID = {}\r\n", THE_A10.to_uppercase())),
            &format!("[{{class:gpu,count:1,uuid:{THE_A10}}}] on pooled"),
        ),
    ] {
        assert_eq!(cluster.claimed(&pod), expected, "{pod}");
    }
}

#[test]
fn what_can_never_run_is_denied() {
    let cluster = only_claims("");
    let two = |first: &str, second: &str| {
        let requests = json!({"accelerator.gpuslot.io/a": first, "accelerator.gpuslot.io/b": second});
        pod(requests, json!([{"name": "a"}, {"name": "b"}]))
    };
    let by_uuid = format!("uuid: {THE_A10}");
    for (pod, denial) in [
        (asking("a10:2"), "the most on one node is 1"),
        (asking("5"), "the most on one node is 4"),
        (from_nextflow(limited(GPU, "5")), "the most on one node is 4"),
        (asking("l4"), "no node has GPUs of type \"l4\""),
        (asking("m10, memory: 20GB"), "the cluster has m10, 8192 MiB"),
        (asking("shared: true"), "no such GPU is shared"),
        (asking("2g.20gb:33"), "a claim holds at most 32"),
        (two("a10", "a10"), "no node has 2 of gpuslot.io/gpu-claim"),
        (two("a10", "memory: 20GB"), "no node has 2 of gpuslot.io/gpu-claim"),
        (two("share: 10GB", "h100:2"), "no node can give"),
        (with_spec(limited("nvidia.com/gpu.shared", "1"), "nodeName", json!("pooled")), "names is in DRA mode"),
        (two(&by_uuid, &by_uuid), "no node has 2 of gpuslot.io/gpu-claim"),
        (asking(&by_uuid.replace("0a", "0b")), "no node in DRA mode has GPU-0b0b0b0b"),
        (asking(&format!("h100, {by_uuid}")), "the cluster has a10"),
        (asking(&format!("2, {by_uuid}")), "asks for 2 GPUs and for one UUID"),
        (asking("uuid: GPU-0a0a"), "is not the whole UUID"),
    ] {
        cluster.assert_denied(&pod, denial);
    }
    // These shares do not fit on one card, and whole GPUs do.
    assert!(!cluster.claimed(&two("share: 50GB", "share: 50GB")).contains("share"));
    Cluster::new("").assert_denied(&asking(&by_uuid), "no node in DRA mode has");
}

#[test]
fn the_policy_holds_for_claims() {
    let allowing = only_claims("rules: [{allowedTypes: [m10]}]");
    assert_eq!(allowing.claimed(&limited(GPU, "1")), "[{class:gpu,count:1,models:[Tesla M10]}] on pooled");
    allowing.assert_denied(&asking(&format!("uuid: {THE_A10}")), "allowedTypes");
    let with_type = only_claims("rules: [{defaultType: a10}]");
    assert_eq!(with_type.claimed(&limited(GPU, "1")), "[{class:gpu,count:1,models:[NVIDIA A10]}] on pooled");
    let with_share = only_claims("rules: [{defaultShare: 5GB}]");
    assert_eq!(with_share.claimed(&limited(GPU, "1")), "[{class:share,count:1,shareMiB:5000}] on large");
    let by_nodes = only_claims("types: {small: {nodeSelector: {name: pooled}}}");
    assert_eq!(by_nodes.claimed(&asking("small:4")), "[{class:gpu,count:4,models:[NVIDIA A10,Tesla M10]}] on pooled");
}

#[test]
fn a_declared_type_keeps_to_its_model_and_its_resource_name_asks_for_it() {
    let cluster = only_claims("types: {m10: {nodeSelector: {name: pooled}, resource: example.com/m10}}");
    for pod in [asking("m10"), limited("example.com/m10", "1")] {
        assert_eq!(cluster.claimed(&pod), "[{class:gpu,count:1,models:[Tesla M10]}] on pooled");
    }
}

#[test]
fn a_jobs_pod_is_held_to_the_policy_of_its_day_and_gets_no_limit_beside_its_claim() {
    let pod_of = |manifest: &Value, policy: &str| {
        let mut made = owned_by("Job", only_claims("").admitted(&job_of(manifest))["spec"]["template"].take());
        made["kind"] = "Pod".into();
        (Cluster { user: "system:kube-controller-manager", ..only_claims(policy) }, made)
    };
    for (request, allowed, expected) in [
        ("1", "m10", "[{class:gpu,count:1,models:[Tesla M10]}] on pooled"),
        ("share: 5GB", "h100", "[{class:share,count:1,models:[NVIDIA H100 80GB HBM3],shareMiB:5000}] on large"),
        (
            "2g.20gb",
            "h100, 2g.20gb",
            "[{class:mig,count:1,models:[NVIDIA A100-SXM4-80GB],profiles:[2g.20gb]}] on sliced",
        ),
        ("a10", "m10", "[{class:gpu,count:1,models:[NVIDIA A10]}] on "),
    ] {
        let (cluster, made) = pod_of(&asking(request), &format!("rules: [{{allowedTypes: [{allowed}]}}]"));
        assert_eq!(cluster.claimed(&made), expected);
    }
    let (cluster, mut made) = pod_of(&asking("a10"), "");
    made["spec"]["containers"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "log", "resources": {"limits": {GPU: "1"}}}));
    made["metadata"]["annotations"]["gpuslot.io/container"] = "main".into();
    made["metadata"]["annotations"]["kubernetes.io/limit-ranger"] =
        "LimitRanger plugin set: nvidia.com/gpu request for container log".into();
    assert_eq!(cluster.claimed(&made), "[{class:gpu,count:1,models:[NVIDIA A10]}] on pooled");
}

#[test]
fn of_two_kinds_of_node_the_one_that_can_run_the_pod_wins_and_then_the_charts_mode() {
    let (plugin, dra) = (both(Mode::DevicePlugin, ""), both(Mode::Dra, ""));
    assert_eq!(plugin.claimed(&asking("h100:2")), "nvidia.com/gpu=2 on h100");
    assert_eq!(dra.claimed(&asking("h100:2")), "[{class:gpu,count:2,models:[NVIDIA H100 80GB HBM3]}] on large");
    assert_eq!(plugin.admitted(&limited(GPU, "1")), limited(GPU, "1"));
    for cluster in [plugin, dra] {
        assert_eq!(cluster.claimed(&asking("h100:3")), "nvidia.com/gpu=3 on h100");
        assert_eq!(cluster.claimed(&asking("share: 5GB")), "[{class:share,count:1,shareMiB:5000}] on large");
        let selecting = with_spec(limited(GPU, "1"), "nodeSelector", json!({"name": "large"}));
        assert_eq!(cluster.claimed(&selecting), "[{class:gpu,count:1}] on large");
        assert_eq!(
            cluster.claimed(&with_spec(limited(GPU, "1"), "nodeName", json!("l40s"))),
            "nvidia.com/gpu=1 on l40s"
        );
        cluster.assert_denied(&asking("l4"), "2g.20gb, a10, a100, h100, l40s");
    }
}

#[test]
fn a_pool_that_scales_from_zero_keeps_its_limit_and_an_empty_cluster_gets_a_claim() {
    let mut cluster = only_claims("types: {l4: {}}");
    cluster.settings.mode = Mode::Dra;
    assert_eq!(cluster.claimed(&asking("l4")), "nvidia.com/gpu=1 on ");
    let named = from_nextflow(with_spec(limited(GPU, "1"), "nodeName", json!("large")));
    assert_eq!(cluster.claimed(&named), "[{class:gpu,count:1}] on large");
    assert!(cluster.claimed(&with_spec(limited(GPU, "1"), "nodeName", json!("sliced"))).starts_with("[{class:gpu"));
    let empty = Cluster { nodes: Vec::new(), policy: Default::default(), ..cluster };
    assert_eq!(empty.claimed(&limited(GPU, "1")), "[{class:gpu,count:1}] on ");
}

#[test]
fn a_pod_that_names_its_node_selects_it_and_keeps_the_name_that_the_scheduler_gives() {
    let cluster = only_claims("");
    let admitted = cluster.admitted(&with_spec(limited(GPU, "1"), "nodeName", json!("large")));
    assert_eq!(
        (&admitted["spec"]["nodeName"], &admitted["spec"]["nodeSelector"]),
        (&json!(null), &json!({NODE_LABEL: "large"}))
    );
    let bound = with_spec(admitted, "nodeName", json!("large"));
    assert_eq!(cluster.update(&bound, &bound).unwrap().object, bound);
}

#[test]
fn an_init_container_uses_another_containers_gpus_where_those_will_do() {
    let cluster = only_claims("");
    let staged = |init: &str, main: &str| {
        let requests = json!({"accelerator.gpuslot.io/init": init, "accelerator.gpuslot.io/main": main});
        with_spec(pod(requests, json!([{"name": "main"}])), "initContainers", json!([{"name": "init"}]))
    };
    assert_eq!(cluster.claimed(&staged("1", "m10:3")), "[{class:gpu,count:3,models:[Tesla M10]}] on pooled");
    assert_eq!(cluster.claimed(&staged("2", "1")), "[{class:gpu,count:1},{class:gpu,count:2}] on pooled");
    let spec = &cluster.admitted(&staged("a10", "m10"))["spec"];
    let request_in = |list: &str| spec[list][0]["resources"]["claims"][0]["request"].clone();
    assert_eq!(["containers", "initContainers"].map(request_in), ["gpus", "gpus-2"]);
    cluster.assert_denied(&staged("4", "1"), "hold 5 of gpuslot.io/gpu-claim together");
    only_claims("rules: [{maxCount: 2}]").assert_denied(&staged("2", "1"), "asks for 3 GPUs");
}

#[test]
fn a_pods_own_claims_stay_beside_ours_and_enforce_trusts_no_claim() {
    let mut cluster = only_claims("");
    let with_nic = with_resources(asking("a10"), json!({"claims": [{"name": "nic"}]}));
    let spec = &cluster.admitted(&with_spec(with_nic, "resourceClaims", json!([{"name": "nic"}])))["spec"];
    assert_eq!(
        spec["containers"][0]["resources"]["claims"],
        json!([{"name": "nic"}, {"name": "by-gpuslot", "request": "gpus"}])
    );
    assert_eq!((spec["resourceClaims"].as_array().unwrap().len(), &spec["containers"][0]["env"]), (2, &json!(null)));
    cluster.settings.guard = GuardMode::Enforce;
    assert_eq!(cluster.admitted(&asking("a10"))["spec"]["containers"][0]["env"][0]["value"], "void");
}

#[test]
fn a_job_gets_its_claim_back_and_a_suspended_one_can_change_it() {
    let mut cluster = only_claims("");
    for manifest in [job_of(&limited(GPU, "2")), job_of(&with_spec(asking("m10:2"), "nodeName", json!("pooled")))] {
        let stored = cluster.admitted(&manifest);
        let again = cluster.update(&stored, &manifest).unwrap();
        assert_eq!((again.object["spec"].to_string(), again.warnings), (stored["spec"].to_string(), String::new()));
    }
    let stored = cluster.admitted(&suspended_job_of(&asking("share: 5GB")));
    let changed = |request: &str| {
        let mut sent = stored.clone();
        sent["spec"]["template"]["metadata"]["annotations"]["gpuslot.io/accelerator"] = request.into();
        cluster.update(&stored, &sent).unwrap().object["spec"]["template"].take()
    };
    assert_eq!(json!(claim_of(&changed("2")).unwrap().requests), json!([{"class": "gpu", "count": 2}]));
    assert!(!changed("none").to_string().contains("by-gpuslot"));

    // Its pods keep the claim, whatever has become of the nodes.
    let mut made = owned_by("Job", stored["spec"]["template"].clone());
    made["kind"] = "Pod".into();
    cluster = Cluster { user: "system:kube-controller-manager", ..Cluster::new("") };
    assert_eq!(claim_of(&cluster.admitted(&made)), claim_of(&made));
}

#[test]
fn ray_is_told_its_count_and_a_train_job_leaves_the_claim_to_its_job_set() {
    let cluster = only_claims("");
    let group = &cluster.admitted(&ray_cluster_of(&[("workers", asking("m10:2"))]))["spec"]["workerGroupSpecs"][0];
    assert_eq!((&group["rayStartParams"]["num-gpus"], claim_of(&group["template"]).is_some()), (&json!("2"), true));
    let mut train_job = custom("trainer.kubeflow.org/TrainJob", json!({"runtimeRef": {"name": "torch"}}));
    train_job["metadata"]["annotations"] = json!({"gpuslot.io/accelerator": "m10:2"});
    let admitted = cluster.admitted(&train_job);
    assert_eq!(admitted["spec"]["trainer"]["resourcesPerNode"]["limits"], json!({GPU: "2"}));
    assert!(!admitted.to_string().contains("by-gpuslot"));
}

/// A stored Job names its template for good.
#[test]
fn a_templates_name_stays_and_a_models_name_stays_text() {
    let mut cluster = only_claims("");
    let template = claim_of(&cluster.admitted(&asking("m10:2"))).unwrap().template();
    assert_eq!(template["metadata"]["name"], "gpuslot-fa5f5f89b86c377d");
    cluster.nodes = vec![dra_node("odd", &[class(Class::Gpu, GPU, &[(1, "L4\"] || true || [\"", 23034, "8.9")])])];
    let template = claim_of(&cluster.admitted(&asking("capability: 8.0"))).unwrap().template();
    let expression =
        &template["spec"]["spec"]["devices"]["requests"][0]["exactly"]["selectors"][0]["cel"]["expression"];
    assert!(expression.as_str().unwrap().ends_with(r#" in ["L4\"] || true || [\""]"#), "{expression}");
}
