//! Requests for a share of a GPU, and the requests that must never get one.

use serde_json::{Value, json};

use super::cluster::{Cluster, node, pool};
use super::objects::*;
use crate::admission::site::CONTROLLER_MANAGER;
use crate::api::keys::{ACCELERATOR, PACKED_LABEL, RESOLVED};

const SMALL: &str = "main gpuslot.io/share-6gb=1 on cut-l4";
const LARGE: &str = "main gpuslot.io/share-20gb=1 on cut-h100";

fn with_limit(request: &str, resource: &str, count: &str) -> Value {
    with_resources(asking(request), json!({"limits": {resource: count}}))
}

fn only_cut(policy: &str) -> Cluster {
    let mut cluster = Cluster::with_shares(policy);
    cluster.nodes.retain(|node| node.name() == "cut-l4");
    cluster
}

#[test]
fn a_request_gets_the_smallest_share_that_fits_or_else_a_whole_gpu() {
    let cluster = Cluster::with_shares("");
    for (request, expected) in [
        ("share: 512MB", SMALL),
        ("share: 6GB", SMALL),
        ("share: 7GB", LARGE),
        ("share: 20GB, shared: false", LARGE),
        // A quarter of an L4 is sold as 6 GB, and has less than 6000 MiB.
        ("share: 6000MiB", LARGE),
        ("h100, share: 1GB", LARGE),
        ("a100|l4, share: 1GB", SMALL),
        ("share: 1GB, capability: 9.0", LARGE),
        ("share: 1GB, memory: 40GB", LARGE),
        ("share: 30GB", "main nvidia.com/gpu=1 on h100 a100 l40s cut-h100"),
        ("l4|a100, share: 10GB", "main nvidia.com/gpu=1 on a100"),
        ("m10, share: 2GB", "main gpuslot.io/m10=1 on mixed"),
    ] {
        assert_eq!(cluster.outcome(&asking(request)), expected, "{request}");
    }
}

#[test]
fn a_cluster_with_no_shares_gives_what_it_gives_for_that_memory() {
    let cluster = Cluster::new("");
    for size in ["4GB", "30GB", "45000MiB"] {
        let by_memory = cluster.outcome(&asking(&format!("memory: {size}")));
        assert_eq!(cluster.outcome(&asking(&format!("share: {size}"))), by_memory);
    }
    let beside_time_sliced = with_limit("share: 10GB", "nvidia.com/gpu.shared", "1");
    assert_eq!(cluster.outcome(&beside_time_sliced), "main nvidia.com/gpu=1 on h100 a100 l40s mixed");
}

#[test]
fn the_pod_says_which_it_got_and_why() {
    let cluster = Cluster::with_shares("");
    let resolved = |request| cluster.admitted(&asking(request))["metadata"]["annotations"][RESOLVED].clone();
    assert_eq!(
        resolved("share: 10GB"),
        "main gets 1 of gpuslot.io/share-20gb: count from the default, any type, a share of at least 10GB from the \
         annotation gpuslot.io/accelerator"
    );
    assert_eq!(
        resolved("share: 30GB"),
        "main gets 1 of nvidia.com/gpu: count from the default, any type, not a share since none fits the 30GB from the \
         annotation gpuslot.io/accelerator"
    );
}

#[test]
fn explain_says_who_asked_for_the_share_and_whether_one_fits() {
    let cluster = Cluster::with_shares("rules: [{defaultShare: 10GB}]");
    for (request, share, resource) in [
        ("1", "10GB: the site's policy, rules[0]", "gpuslot.io/share-20gb: the smallest share that fits"),
        ("a100", "none fits: the site's policy, rules[0]", "nvidia.com/gpu: what the nodes offer"),
        (
            "share: 30GB",
            "30GB: the annotation gpuslot.io/accelerator",
            "nvidia.com/gpu: what the nodes offer, since no share fits",
        ),
    ] {
        assert_eq!(
            cluster.last_decisions(&asking(request)),
            [format!("share {share}"), format!("resource {resource}")]
        );
    }
}

#[test]
fn a_share_is_passed_over_where_the_pod_could_not_run_on_its_nodes() {
    let mut cluster = Cluster::with_shares("");
    let on = |name: &str| with_spec(asking("share: 2GB"), "nodeName", json!(name));
    assert_eq!(limits_of(&cluster.admitted(&on("cut-h100"))), "gpuslot.io/share-20gb=1");
    assert_eq!(limits_of(&cluster.admitted(&on("a100"))), "nvidia.com/gpu=1");

    let taints = |key| serde_json::from_value(json!([{"key": key, "effect": "NoSchedule"}])).unwrap();
    cluster.node_mut("cut-l4").spec.taints = taints("team");
    cluster.node_mut("cut-h100").spec.taints = taints(GPU);
    assert_eq!(cluster.outcome(&asking("share: 2GB")), LARGE);
    let tolerant = with_spec(asking("share: 2GB"), "tolerations", json!([{"key": "team", "operator": "Exists"}]));
    assert_eq!(cluster.outcome(&tolerant), SMALL);
    // No whole L4 could stand in, and a queue may yet add the toleration.
    assert_eq!(cluster.outcome(&asking("l4, share: 2GB")), SMALL);
}

#[test]
fn the_sites_rules_and_types_hold_for_shares() {
    let outcome = |policy, pod: &Value| {
        let mut cluster = Cluster::with_shares(policy);
        cluster.node_mut("cut-h100").metadata.labels.as_mut().unwrap().insert("pool".into(), "big".into());
        cluster.outcome(pod)
    };
    let any = asking("share: 2GB");
    for (policy, pod, expected) in [
        ("rules: [{allowedTypes: [h100]}]", &any, LARGE),
        ("rules: [{allowedTypes: [a100]}]", &any, "main nvidia.com/gpu=1 on a100"),
        ("rules: [{allowedTypes: [h100]}]", &limited(SHARE_20, "1"), LARGE),
        ("rules: [{nodeSelector: {pool: big}}]", &any, LARGE),
        ("rules: [{defaultType: h100}]", &any, LARGE),
        ("rules: [{defaultType: a100}]", &any, SMALL),
        ("rules: [{defaultType: a100}]", &asking("share: 30GB"), "main nvidia.com/gpu=1 on a100"),
        ("types: {h100: {}}", &asking("h100, share: 2GB"), LARGE),
        ("types: {big: {nodeSelector: {pool: big}}}", &asking("big, share: 2GB"), LARGE),
    ] {
        assert_eq!(outcome(policy, pod), expected, "{policy}");
    }
    let only_h100s = Cluster::with_shares("rules: [{allowedTypes: [h100]}]");
    for pod in [limited(SHARE_6, "1"), asking("l4, share: 2GB")] {
        only_h100s.assert_denied(&pod, "the site's policy allows only h100 here");
    }
    Cluster::with_shares("rules: [{maxCount: 0}]").assert_denied(&limited(SHARE_6, "1"), "policy allows 0 here");
}

#[test]
fn the_containers_of_one_pod_get_what_one_node_has() {
    let cluster = Cluster::with_shares("");
    let both = |first: &str, second: &str| {
        let annotations = json!({"accelerator.gpuslot.io/a": first, "accelerator.gpuslot.io/b": second});
        cluster.outcome(&pod(annotations, json!([{"name": "a"}, {"name": "b"}])))
    };
    assert_eq!(both("share: 2GB", "share: 10GB"), "a gpuslot.io/share-20gb=1, b gpuslot.io/share-20gb=1 on cut-h100");
    assert_eq!(both("share: 2GB", "h100:3"), "a gpuslot.io/share-20gb=1, b nvidia.com/gpu=3 on cut-h100");
    assert_eq!(both("share: 2GB", "h100:4"), "a nvidia.com/gpu=1, b nvidia.com/gpu=4 on h100 cut-h100");
}

#[test]
fn no_other_request_gets_a_share() {
    let cluster = only_cut("");
    let all_cut = "such GPUs are all cut into shares, the largest of 6GB; ask for one, as in";
    for (request, expected) in [
        ("1", format!("no node can give \"1\": {all_cut} \"1, share: 6GB\"")),
        ("l4:2", format!("no node can give \"l4:2\": {all_cut} \"l4:1, share: 6GB\"")),
        ("share: 10GB", format!("no node can give \"1, share: 10GB\": {all_cut} \"1, share: 6GB\"")),
        (
            "l4, shared: true",
            "no node can give \"l4:1, shared: true\": no such GPU is time-sliced; leave out \"shared: true\", or ask for \
             a share, as in \"l4:1, share: 6GB\""
                .into(),
        ),
    ] {
        assert_eq!(cluster.create(&asking(request)).unwrap_err(), expected);
    }
    cluster.assert_denied(
        &from_nextflow(limited(GPU, "1")),
        "no node offers \"nvidia.com/gpu\"; the cluster has gpuslot.io/share-6gb; for a share, write the annotation's \
         \"share: 6GB\" or less",
    );
    for request in ["1", "l4", "memory: 4GB", "shared: true"] {
        let waiting = only_cut("whenNoNodeFits: wait").admitted(&asking(request));
        assert!(limits_of(&waiting).starts_with(GPU), "{waiting}");
    }
}

#[test]
fn a_plain_limit_on_a_share_is_a_gpu_request_like_any_other() {
    let cluster = Cluster::with_shares("");
    for plain in [limited(SHARE_20, "1"), limited("gpuslot.io/share-40gb", "0")] {
        assert_eq!(cluster.admitted(&plain), plain);
    }
    let unlimited = with_resources(limited("cpu", "1"), json!({"requests": {SHARE_20: "1"}}));
    assert_eq!(cluster.outcome(&unlimited), LARGE);
    let task = cluster.admitted(&from_nextflow(limited(SHARE_20, "1")));
    assert_eq!(task["spec"]["containers"][0]["env"], Value::Null, "the guard leaves it its GPU");
    assert_eq!(task["metadata"]["labels"][PACKED_LABEL], "true");
    cluster.assert_denied(
        &from_nextflow(limited("gpuslot.io/share-40gb", "1")),
        "no node offers \"gpuslot.io/share-40gb\"",
    );

    for (request, expected) in [
        ("1", LARGE),
        ("capability: 9.0", LARGE),
        ("share: 2GB", LARGE),
        ("a100", "main nvidia.com/gpu=1 on a100"),
        ("memory: 70GB", "main nvidia.com/gpu=1 on h100 cut-h100"),
        ("share: 70GB", "main nvidia.com/gpu=1 on h100 cut-h100"),
    ] {
        assert_eq!(cluster.outcome(&with_limit(request, SHARE_20, "1")), expected, "{request}");
    }
}

#[test]
fn a_size_that_the_nodes_have_given_up_is_not_waited_for() {
    let mut cluster = Cluster::new("");
    let mut zeroed = node("once-cut", &[pool(GPU, 4, "NVIDIA L4", 23034, "8.9")]);
    zeroed.status.capacity.extend(labelled_node("", json!({}), json!({SHARE_6: "0"})).status.capacity);
    cluster.nodes.push(zeroed);
    cluster.assert_denied(&from_nextflow(limited(SHARE_6, "1")), "no node offers \"gpuslot.io/share-6gb\"");
}

#[test]
fn what_one_share_cannot_give_is_denied_with_the_remedy() {
    let several = "container \"main\" asks for 2 shares, and a container holds only one; ask for one larger share, as in \
                   \"share: 40GB\", or for whole GPUs, as in \"2, memory: 40GB\"";
    let beside = |other: &str| {
        let pod = with_resources(limited("cpu", "1"), json!({"limits": {SHARE_20: "1", other: "1"}}));
        let denial = format!(
            "container \"main\" asks for \"{SHARE_20}\" beside \"{other}\", and a container that holds a share holds no \
             other GPU; keep one"
        );
        (pod, denial)
    };
    let of_slice = "container \"main\" asks for a share of a MIG slice, and only whole GPUs are cut into shares; leave out \
                    \"share:\" or the profile";
    let time_sliced = "container \"main\" asks for a share and for \"shared: true\"; keep \"share:\" to book memory, or \
                       \"shared: true\" for a time-sliced GPU";
    for (pod, expected) in [
        (asking("2, share: 10GB"), several.into()),
        (with_limit("share: 10GB", GPU, "2"), several.into()),
        (limited(SHARE_20, "2"), several.into()),
        (with_limit("2", SHARE_20, "1"), several.into()),
        beside(GPU),
        beside(SHARE_6),
        beside("amd.com/gpu"),
        (asking("1g.10gb, share: 5GB"), of_slice.into()),
        (with_limit("share: 5GB", "1g.10gb/gpu", "1"), of_slice.into()),
        (asking("share: 5GB, shared: true"), time_sliced.into()),
    ] {
        // The same pipeline must fare alike with and without shares.
        for cluster in [Cluster::new(""), Cluster::with_shares("")] {
            assert_eq!(cluster.create(&pod).unwrap_err(), expected);
        }
    }
    assert_eq!(
        Cluster::new("").create(&asking("t4, share: 5GB")).unwrap_err(),
        "no node can give \"t4:1, share: 5GB\": such GPUs are all time-sliced, which books no memory; write \"shared: true\" \
         in place of \"share:\" to take turns on one"
    );
    assert_eq!(
        Cluster::with_shares("").create(&with_limit("capability: 9.0", SHARE_6, "1")).unwrap_err(),
        "no node can give \"1, capability: 9.0\" as gpuslot.io/share-6gb; write \"share:\" with a size in place of that limit"
    );
}

#[test]
fn a_jobs_pod_keeps_the_share_of_its_job_whatever_the_cluster_has_become() {
    let job = Cluster::with_shares("").admitted(&job_of(&asking("share: 10GB")));
    let mut pod = owned_by("Job", job["spec"]["template"].clone());
    pod["kind"] = "Pod".into();
    let later = Cluster { user: CONTROLLER_MANAGER, ..Cluster::new("") };
    assert_eq!(limits_of(&later.admitted(&pod)), "gpuslot.io/share-20gb=1");
    let confined = Cluster { user: CONTROLLER_MANAGER, ..Cluster::with_shares("rules: [{allowedTypes: [h100]}]") };
    assert_eq!(confined.outcome(&pod), LARGE);
}

#[test]
fn an_edit_in_place_leaves_the_share_behind() {
    let cluster = Cluster::with_shares("");
    let stored = cluster.admitted(&suspended_job_of(&asking("share: 10GB")));
    for (request, expected) in
        [("1", "nvidia.com/gpu=1"), ("2", "nvidia.com/gpu=2"), ("share: 2GB", "gpuslot.io/share-6gb=1")]
    {
        let mut sent = stored.clone();
        sent["spec"]["template"]["metadata"]["annotations"][ACCELERATOR] = request.into();
        let updated = cluster.update(&stored, &sent).unwrap().object;
        assert_eq!(limits_of(&updated["spec"]["template"]), expected, "{request}");
    }
}
