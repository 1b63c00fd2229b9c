//! What holds for any pod, tried on seeded random ones.

use std::cell::Cell;

use fastrand::Rng;
use serde_json::{Value, json};

use super::claims::{both, only_claims};
use super::cluster::{Cluster, Reviewed, selects, workload};
use super::objects::{GPU, SHARE_20, job_of, suspended_job_of};
use crate::admission::Operation;
use crate::api::dra::Mode;
use crate::api::keys::COUNT_LABEL;
use crate::gpu::Share;
use crate::k8s::affinity::one_of;

const POLICY: &str = "
types: {h200: {nodeSelector: {pool: h200}, tolerations: [{key: pool, operator: Exists}]}, large: {anyOf: [h100, b200]}}
rules:
  - {match: {labels: {team: a}}, defaultType: a100, nodeSelector: {queue: gpu}, maxCount: 6}
  - {match: {labels: {team: b}}, runtimeClassName: nvidia, tolerations: [{key: b, value: b}]}
";
const WITH_DEFAULT_SHARES: &str = "
types: {large: {anyOf: [h100, b200]}}
rules:
  - {match: {labels: {team: b}}, defaultType: a100}
  - {defaultShare: 4GB}
  - {match: {labels: {team: a}}, defaultType: l40s|h100, allowedTypes: [h100, l40s, m10]}
";
const REQUESTS: [&str; 16] = [
    "1",
    "gpu",
    "none",
    "h100",
    "H100|a100:2",
    "m10",
    "h200:2",
    "large",
    "memory: 40GB",
    "1g.10gb",
    "shared: true",
    "?",
    "share: 2GB",
    "share: 30GB",
    "h100, share: 10GB",
    "large, share: 512MB",
];
const RESOURCES: [&str; 10] =
    [GPU, GPU, SHARE_20, "cpu", "h100.com/gpu", "gpuslot.io/m10", "NVIDIA_A10", "amd.com/gpu", "x.com/gpu", "a~b/c"];

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// Sets the field one time in `odds`.
fn maybe(random: &mut Rng, odds: u8, object: &mut Value, key: &str, value: Value) {
    if random.u8(..odds) == 0 {
        object[key] = value;
    }
}

fn container(random: &mut Rng, name: &str) -> Value {
    let mut resources = json!({"future": 1});
    let resource = pick(random, &RESOURCES);
    for list in ["requests", "limits"] {
        let amounts = json!({resource: pick(random, &["0", "1", "1", "2"])});
        maybe(random, 2, &mut resources, list, amounts);
    }
    let variable = |name| json!({"name": name, "value": "3", "future": 1});
    let env =
        json!([variable("CUDA_VISIBLE_DEVICES"), {"name": "KEPT", "future": 1}, variable("NVIDIA_VISIBLE_DEVICES")]);
    let mut container = json!({"name": name, "future": {"a/b": [1]}});
    maybe(random, 2, &mut container, "resources", resources);
    maybe(random, 3, &mut container, "env", env);
    maybe(random, 2, &mut container, "command", json!(["work"]));
    maybe(random, 5, &mut container, "securityContext", json!({"privileged": true, "future": 1}));
    container
}

fn any_pod(random: &mut Rng) -> Value {
    let (mut metadata, mut annotations, mut labels) = (json!({"name": "p", "future": 1}), json!({}), json!({}));
    for (odds, key) in [(2, "gpuslot.io/accelerator"), (6, "accelerator.gpuslot.io/main")] {
        let request = pick(random, &REQUESTS).into();
        maybe(random, odds, &mut annotations, key, request);
    }
    maybe(random, 4, &mut annotations, "gpuslot.io/run", "true".into());
    maybe(random, 3, &mut labels, "nextflow.io/app", "nextflow".into());
    labels["team"] = pick(random, &["a", "b", "c"]).into();
    metadata["labels"] = labels;
    if annotations != json!({}) {
        metadata["annotations"] = annotations;
    }
    let containers: Vec<_> =
        ["main", "side"][..random.usize(1..=2)].iter().map(|name| container(random, name)).collect();
    let mut spec = json!({"containers": containers, "future": 1});
    let init = json!([container(random, "init")]);
    maybe(random, 4, &mut spec, "initContainers", init);
    maybe(random, 4, &mut spec, "tolerations", json!([{"key": "own", "future": 1}]));
    let affinity = any_affinity(random);
    maybe(random, 3, &mut spec, "affinity", affinity);
    json!({"kind": "Pod", "metadata": metadata, "spec": spec})
}

fn any_affinity(random: &mut Rng) -> Value {
    let term = |count| json!({"matchExpressions": [one_of(COUNT_LABEL, [count])], "future": 1});
    let by_name = json!({"matchFields": [one_of("metadata.name", ["other"])], "future": 1});
    let terms = [term(1), term(2), by_name, json!({})];
    let required = json!({"nodeSelectorTerms": terms[random.usize(..terms.len())..], "future": 1});
    let node_affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": required});
    match random.u8(..6) {
        0 => json!({"future": 1}),
        1 => json!({"nodeAffinity": {"future": 1}}),
        _ => json!({"nodeAffinity": node_affinity, "future": 1}),
    }
}

/// Fields that we know nothing of, apart from those in variables that the guard removes.
fn unknown_fields(value: &Value) -> usize {
    match value {
        Value::Object(_) if value["name"].as_str().is_some_and(|name| name.ends_with("_VISIBLE_DEVICES")) => 0,
        Value::Object(fields) => {
            usize::from(fields.contains_key("future")) + fields.values().map(unknown_fields).sum::<usize>()
        }
        Value::Array(items) => items.iter().map(unknown_fields).sum(),
        _ => 0,
    }
}

fn for_each_admitted(seed: u64, make: fn(&Value) -> Value, check: impl Fn(&Cluster, &Value, &Value)) {
    let (mut random, mut changed) = (Rng::with_seed(seed), 0);
    let policies = [POLICY.into(), format!("whenNoNodeFits: wait{POLICY}"), "rules: [{defaultType: a100}]".into()];
    let mut clusters = Vec::from(policies.each_ref().map(|policy: &String| Cluster::new(policy)));
    clusters.extend(policies.iter().map(|policy| Cluster::with_shares(policy)));
    clusters.push(Cluster::with_shares(WITH_DEFAULT_SHARES));
    clusters.extend([
        only_claims(WITH_DEFAULT_SHARES),
        both(Mode::Dra, &policies[1]),
        both(Mode::DevicePlugin, POLICY),
    ]);
    for cluster in clusters.iter().cycle().take(3500) {
        let object = make(&any_pod(&mut random));
        if let Ok(Reviewed { object: admitted, .. }) = cluster.create(&object) {
            changed += usize::from(admitted != object);
            check(cluster, &object, &admitted);
        }
    }
    assert!(changed > 900, "{changed}");
}

#[test]
fn a_second_pass_changes_nothing_and_unknown_fields_survive() {
    for make in [Value::clone, job_of] {
        for_each_admitted(5, make, |cluster, object, admitted| {
            let again = cluster.create(admitted).unwrap_or_else(|cause| panic!("{cause}: {admitted}")).object;
            assert!(again == *admitted, "{object}\nbecame {admitted}\nand then {}", json_patch::diff(admitted, &again));
            assert!(unknown_fields(admitted) >= unknown_fields(object), "{object}\nbecame {admitted}");
        });
    }
}

#[test]
fn an_affinity_is_narrowed_and_never_widened() {
    for_each_admitted(6, Value::clone, |cluster, pod, admitted| {
        for node in &cluster.nodes {
            let labels = node.labels();
            assert!(selects(&pod["spec"], labels) || !selects(&admitted["spec"], labels), "{pod}");
        }
    });
}

#[test]
fn a_container_holds_at_most_one_share_and_only_if_someone_asked_for_it() {
    let with_shares = Cell::new(0);
    for_each_admitted(9, Value::clone, |cluster, pod, admitted| {
        let has_rule = cluster.policy.rules().iter().any(|rule| rule.default_share.is_some());
        let is_asked = ["share: ", SHARE_20].iter().any(|words| pod.to_string().contains(words));
        for list in ["containers", "initContainers"] {
            for container in admitted["spec"][list].as_array().into_iter().flatten() {
                let limits = container["resources"]["limits"].as_object().into_iter().flatten();
                let held: Vec<_> = limits.filter(|(name, count)| name.contains("gpu") && *count != "0").collect();
                if held.iter().any(|(name, _)| Share::of_resource(name).is_some()) {
                    assert!(is_asked || has_rule, "{pod}\nbecame {admitted}");
                    assert!(matches!(held[..], [(_, count)] if count == "1"), "{pod}\nbecame {admitted}");
                    with_shares.set(with_shares.get() + 1);
                }
            }
        }
    });
    assert!(with_shares.get() > 100, "{with_shares:?}");
}

#[test]
fn no_pod_is_left_with_both_a_claim_and_a_limit_that_was_meant_for_gpuslot() {
    let with_claims = Cell::new(0);
    for_each_admitted(11, Value::clone, |_, pod, admitted| {
        let containers =
            ["containers", "initContainers"].into_iter().filter_map(|list| admitted["spec"][list].as_array());
        let limits =
            containers.flatten().filter_map(|container| container["resources"]["limits"].as_object()).flatten();
        let held = Vec::from_iter(limits.filter(|(_, count)| *count != "0").map(|(name, _)| name));
        assert!(!held.iter().any(|name| name.ends_with("-claim")), "{pod}\nbecame {admitted}");
        if admitted["spec"]["resourceClaims"].is_array() {
            assert!(
                !held.iter().any(|name| *name == GPU || name.starts_with("gpuslot.io/")),
                "{pod}\nbecame {admitted}"
            );
            with_claims.set(with_claims.get() + 1);
        }
    });
    assert!(with_claims.get() > 100, "{with_claims:?}");
}

#[test]
fn a_default_share_denies_no_pod() {
    let mut random = Rng::with_seed(10);
    let with_rule = Cluster::with_shares(&format!("{POLICY}  - {{defaultShare: 10GB}}"));
    let without = Cluster::with_shares(POLICY);
    let pods = (0..1000).map(|_| any_pod(&mut random)).filter(|pod| without.create(pod).is_ok());
    let mut changed = 0;
    for pod in pods {
        let admitted = with_rule.create(&pod).unwrap_or_else(|cause| panic!("{cause}: {pod}")).object;
        changed += usize::from(admitted["spec"] != without.admitted(&pod)["spec"]);
    }
    assert!(changed > 20, "{changed}");
}

#[test]
fn a_job_that_is_sent_again_gets_its_stored_template_back_whatever_the_cluster_has_become() {
    let later = Cluster::new("rules: [{maxCount: 0}]");
    let check = |_: &Cluster, job: &Value, stored: &Value| {
        let update = Operation::Update { stored: workload(stored) };
        let Reviewed { object: updated, warnings } = later.review(job, &update).unwrap();
        // The API server compares after decoding, where an empty map is no map.
        let tidy = |job: &Value| {
            job.to_string()
                .replace(r#""limits":{},"#, "")
                .replace(r#","limits":{}"#, "")
                .replace(r#","requests":{}"#, "")
        };
        assert_eq!(tidy(&updated), tidy(stored), "{job}");
        assert_eq!(warnings, "", "{job}");
    };
    for_each_admitted(7, job_of, check);
    for_each_admitted(8, suspended_job_of, check);
}
