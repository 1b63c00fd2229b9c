//! The memory of a replica, which the chart limits to 256 MiB.

use serde_json::{Value, json};

use crate::replica::{Replica, cluster, review_of};

#[test]
fn a_thousand_rules_with_patterns_take_little_memory() {
    let rule = |index| format!("- match: {{namespace: '\\w+-\\w+-{index}'}}\n");
    let api = cluster(&format!("rules:\n{}- maxCount: 3", (0..1000).map(rule).collect::<String>()));
    let replica = Replica::ready(&api);
    assert_eq!(replica.max_count(), 3);
    assert!(replica.memory("RssAnon") < 24, "{} MiB", replica.memory("RssAnon"));
}

fn review_with(field: &str, value: Value) -> Value {
    let mut review = review_of(1);
    review["request"]["object"]["metadata"]["annotations"]["gpuslot.io/container"] = "main".into();
    review["request"]["object"]["spec"][field] = value;
    review
}

#[test]
fn memory_returns_after_large_reviews() {
    let api = cluster("{}");
    let replica = Replica::ready(&api);
    let before = replica.memory("RssAnon");
    let variables = Vec::from_iter((0..90_000).map(|index| json!({"name": format!("V{index}"), "value": "1"})));
    let sidecars = Vec::from_iter((0..9000).map(|index| json!({"name": format!("c{index}")})));
    for review in [
        review_with("containers", json!([{"name": "main", "env": variables}])),
        review_with("initContainers", json!(sidecars)),
    ] {
        for _ in 0..2 {
            assert!(replica.review(&review).body.contains("JSONPatch"));
        }
    }
    let after = replica.memory("RssAnon");
    assert!(after <= before + 4, "from {before} to {after} MiB");
}

#[test]
fn a_review_of_millions_of_empty_containers_is_denied_before_it_is_parsed() {
    let api = cluster("{}");
    let replica = Replica::ready(&api);
    let review = review_with("initContainers", json!("LIST")).to_string();
    let review = review.replace("\"LIST\"", &format!("[{}{{}}]", "{},".repeat(2_000_000)));
    let answer = replica.post(review.len(), &review).body;
    assert!(
        answer.contains("\"allowed\":false") && answer.contains("more than 100000 maps and lists"),
        "{answer:.300}"
    );
    assert!(replica.memory("VmHWM") < 100, "{} MiB", replica.memory("VmHWM"));
}

/// A map of one key is the dearest thing to parse, and an update of a suspended Job makes a copy of its template.
#[test]
fn the_dearest_update_that_is_read_fits_in_the_replicas_limit() {
    let api = cluster("{}");
    let replica = Replica::ready(&api);
    let job = |terms: usize| {
        let required = json!({"nodeSelectorTerms": vec![json!({"a": 0}); terms]});
        let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}});
        let metadata = json!({"annotations": {"gpuslot.io/resolved": "no GPU"}});
        json!({"spec": {"suspend": true, "template": {"metadata": metadata, "spec": {"affinity": affinity}}}})
    };
    let is_allowed = |sent: usize, stored: usize| {
        let kind = json!({"group": "batch", "kind": "Job"});
        let request =
            json!({"uid": "1", "kind": kind, "operation": "UPDATE", "object": job(sent), "oldObject": job(stored)});
        let answer: Value = serde_json::from_str(&replica.review(&json!({"request": request})).body).unwrap();
        answer["response"]["allowed"] == true
    };
    assert!(is_allowed(99_000, 0));
    assert!(!is_allowed(99_000, 99_000));
    assert!(replica.memory("VmHWM") < 200, "{} MiB", replica.memory("VmHWM"));
}
