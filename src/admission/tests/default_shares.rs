//! Shares that a rule gives to requests which name none.

use serde_json::{Value, json};

use super::cluster::Cluster;
use super::objects::*;
use crate::api::keys::{ACCELERATOR, RESOLVED};

const RULE: &str = "rules: [{defaultShare: 10GB}]";
const SHARE: &str = "main gpuslot.io/share-20gb=1 on cut-h100";

/// As Nextflow writes `accelerator`.
fn task(resource: &str, count: u32) -> Value {
    let count = count.to_string();
    let resources = json!({"requests": {resource: count}, "limits": {resource: count}});
    from_nextflow(with_resources(limited("cpu", "1"), resources))
}

#[test]
fn a_request_for_one_gpu_gets_a_share_however_it_is_written() {
    let cluster = Cluster::with_shares(RULE);
    for pod in [task(GPU, 1), task("h100.com/gpu", 1), limited(GPU, "1"), asking("1"), asking("h100"), asking("gpu")] {
        assert_eq!(cluster.outcome(&pod), SHARE, "{pod}");
        let template = &cluster.admitted(&job_of(&pod))["spec"]["template"];
        assert_eq!(template["spec"]["containers"][0]["resources"]["requests"], json!({SHARE_20: "1"}));
        assert_eq!(limits_of(template), "gpuslot.io/share-20gb=1");
    }
    assert_eq!(
        cluster.admitted(&task(GPU, 1))["metadata"]["annotations"][RESOLVED],
        "main gets 1 of gpuslot.io/share-20gb: count from the container's nvidia.com/gpu, any type, a share of at least \
         10GB from the site's policy, rules[0]"
    );
}

#[test]
fn a_request_that_says_more_is_met_as_it_is_without_the_rule() {
    let (with_rule, without) = (Cluster::with_shares("rules: [{defaultShare: 1GB}]"), Cluster::with_shares(""));
    let annotated = ["2", "memory: 4GB", "share: 10GB", "shared: true", "shared: false", "1g.10gb", "h100|1g.10gb"];
    let plain = ["gpuslot.io/m10", "nvidia.com/gpu.shared", SHARE_20].map(|resource| task(resource, 1));
    let with_hamis = with_resources(task(GPU, 1), json!({"limits": {GPU: 1, "nvidia.com/gpumem": 3000}}));
    for pod in annotated.map(asking).into_iter().chain(plain).chain([task(GPU, 2), with_hamis]) {
        assert_eq!(with_rule.admitted(&pod), without.admitted(&pod));
    }
}

#[test]
fn where_no_share_fits_the_pod_runs_where_it_did() {
    let on_a100 = with_spec(task(GPU, 1), "nodeSelector", json!({"gpuslot.io/type.a100": "true"}));
    for (size, pod) in [("30GB", task(GPU, 1)), ("10GB", asking("m10")), ("10GB", on_a100)] {
        let with_rule = Cluster::with_shares(&format!("rules: [{{defaultShare: {size}}}]")).create(&pod).unwrap();
        let without = Cluster::with_shares("").create(&pod).unwrap();
        assert_eq!((&with_rule.object["spec"], with_rule.warnings), (&without.object["spec"], without.warnings));
        let resolved = with_rule.object["metadata"]["annotations"][RESOLVED].as_str().unwrap();
        assert!(resolved.ends_with("not a share since none fits the default from the site's policy, rules[0]"));
    }
    assert_eq!(Cluster::new(RULE).admitted(&limited(GPU, "1")), limited(GPU, "1"));
}

#[test]
fn a_later_rule_changes_the_size_or_takes_it_back() {
    let cluster = Cluster::with_shares(
        "rules:
        - {defaultShare: 10GB}
        - {match: {labels: {step: small}}, defaultShare: 2GB}
        - {match: {labels: {step: big}}, defaultShare: none}",
    );
    let limits = |step| limits_of(&cluster.admitted(&labelled(task(GPU, 1), "step", step)));
    let expected = ["gpuslot.io/share-20gb=1", "gpuslot.io/share-6gb=1", "nvidia.com/gpu=1"];
    assert_eq!(["other", "small", "big"].map(limits), expected);
}

#[test]
fn where_the_default_type_has_no_share_the_later_rule_wins() {
    let whole = "main nvidia.com/gpu=1 on a100";
    for (rules, expected) in [
        ("{defaultShare: 2GB}, {defaultType: h100}", SHARE),
        ("{defaultType: a100}, {defaultShare: 10GB}", SHARE),
        ("{defaultShare: 10GB}, {defaultType: a100}", whole),
        ("{defaultShare: 10GB, defaultType: a100}", whole),
        ("{defaultShare: 10GB}, {defaultType: b200}", SHARE),
        ("{allowedTypes: [a100]}, {defaultShare: 10GB}", whole),
    ] {
        assert_eq!(Cluster::with_shares(&format!("rules: [{rules}]")).outcome(&task(GPU, 1)), expected, "{rules}");
    }
}

#[test]
fn what_a_queue_has_charged_as_a_whole_gpu_stays_one() {
    let cluster = Cluster::with_shares(RULE);
    let charged = labelled(owned_by("SparkApplication", limited(GPU, "1")), "kueue.x-k8s.io/podset", "main");
    assert_eq!(limits_of(&cluster.admitted(&charged)), "nvidia.com/gpu=1");
}

#[test]
fn an_edit_that_asks_for_more_leaves_the_rules_share_behind() {
    let cluster = Cluster::with_shares(RULE);
    let stored = cluster.admitted(&suspended_job_of(&limited(GPU, "1")));
    let mut with_two = stored.clone();
    with_two["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"][GPU] = "2".into();
    let mut with_memory = stored.clone();
    with_memory["spec"]["template"]["metadata"]["annotations"][ACCELERATOR] = "memory: 40GB".into();
    for (sent, expected) in [(with_two, "nvidia.com/gpu=2"), (with_memory, "nvidia.com/gpu=1")] {
        assert_eq!(limits_of(&cluster.update(&stored, &sent).unwrap().object["spec"]["template"]), expected);
    }
}
