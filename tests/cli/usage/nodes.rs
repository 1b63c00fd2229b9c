//! `gpuslot usage`, where nodes fail or hide names.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use futures::StreamExt;
use serde_json::{Value, json};

use super::cluster_with;
use crate::cluster::{Cluster, gpu};
use crate::plugins::{silence, task};

fn pods(report: &Value) -> Vec<&str> {
    report["tasks"].as_array().unwrap().iter().map(|task| task["pod"].as_str().unwrap()).collect()
}

fn add_nodes(cluster: &Cluster, names: &[&str]) {
    for name in names {
        cluster.add_node(name, json!({}), &[gpu("0", "L4")]);
        cluster.serve_records(name, vec![task(name, json!({}))]);
    }
}

#[test]
fn each_node_that_gives_no_records_is_named_with_its_cause() {
    let cluster = cluster_with(vec![task("one", json!({})), task("later", json!({"gpus": 2})), task("two", json!({}))]);
    add_nodes(&cluster, &["down", "stopped", "old", "older", "refusing", "replaced"]);
    let not_ready = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    cluster.api.merge("/api/v1/nodes/down", &not_ready);
    cluster.change_gpu_node("stopped", json!({"status": {"phase": "Stopped"}}));
    for node in ["old", "older"] {
        cluster.serve_plugin(node, "usage", |_, _| StatusCode::NOT_FOUND.into_response());
    }
    cluster.api.fail("refusing:9400/proxy/usage", 503);
    cluster.api.fail("replaced:9400/proxy/usage", 404);
    let expected = "\
note: no records from old, older: the plugin is too old; upgrade gpuslot
note: no records from replaced: the plugin's pod has gone
note: no records from refusing: the API server cannot reach the plugin
note: no records from down: the node is not ready
note: no records from stopped: the plugin has stopped
note: this release cannot read 1 of the records; use the cluster's release of gpuslot
";
    assert_eq!(cluster.run("usage").err, expected);
    assert_eq!(cluster.api.failures(), 2, "a dead plugin is not tried again");
    let report = cluster.json("usage");
    assert_eq!((pods(&report), report["omitted"].as_array().unwrap().len()), (vec!["one", "two"], 6));
}

#[test]
fn silent_nodes_are_given_up_together_and_a_slow_answer_is_not() {
    let cluster = Cluster::new();
    let silent = ["b", "c", "d", "e", "f", "g"];
    add_nodes(&cluster, &["a"]);
    add_nodes(&cluster, &silent);
    for node in silent {
        cluster.serve_plugin(node, "usage", silence);
    }
    cluster.serve_plugin("a", "usage", |_, _| {
        let lines = futures::stream::iter(0..14).then(async |_| {
            tokio::time::sleep(Duration::from_millis(500)).await;
            Ok::<_, Infallible>(format!("{}\n", task("slow", json!({}))))
        });
        Body::from_stream(lines).into_response()
    });
    let began = Instant::now();
    let report = cluster.json("usage");
    assert!(began.elapsed() < Duration::from_secs(30), "one after another they take that long");
    assert_eq!(pods(&report), ["slow"; 14]);
    assert_eq!(report["omitted"], json!(["no records from b, c, d, e, f, g: no answer for 5s"]));
}

#[test]
fn it_fails_only_if_no_node_can_be_asked() {
    let cluster = cluster_with(vec![task("one", json!({}))]);
    cluster.api.fail("/nodes", 403);
    cluster.api.fail("/pods", 403);
    assert_eq!(pods(&cluster.json("usage")), ["one"]);
    for path in ["/proxy/usage", "/gpunodes"] {
        cluster.api.fail(path, 403);
        let outcome = cluster.run("usage -o json");
        assert!(outcome.code == 2 && outcome.out.is_empty() && outcome.err.contains("gpuslot-viewer"), "{outcome:?}");
    }
    assert_eq!(Cluster::new().json("usage")["tasks"], json!([]));
}

/// The pod `gone` no longer exists.
fn hiding_cluster() -> Cluster {
    let cluster = cluster_with(Vec::new());
    let tasks = [("mine", "gpuslot"), ("gone", "gpuslot"), ("foreign", "other")];
    let records = tasks.map(|(pod, namespace)| task(pod, json!({"namespace": namespace, "process": "ALIGN"})));
    cluster.serve_hidden_records("a", records.into());
    for (name, namespace) in [tasks[0], tasks[2]] {
        let containers = json!([{"name": "log"}, {"name": "main", "resources": {"requests": {"nvidia.com/gpu": "1"}}}]);
        let metadata = json!({"namespace": namespace, "uid": format!("uid-{name}")});
        let pod = json!({"metadata": metadata, "spec": {"containers": containers}});
        cluster.api.merge(&format!("/api/v1/pods/{name}"), &pod);
        cluster.api.merge(&format!("/api/v1/namespaces/{namespace}/pods/{name}"), &pod);
    }
    cluster
}

#[test]
fn whoever_may_list_the_plugins_pods_sees_every_name() {
    let report = hiding_cluster().json("usage -A");
    assert_eq!(pods(&report), ["mine", "gone", "foreign"]);
    assert_eq!((&report["tasks"][1]["process"], &report["omitted"]), (&json!("ALIGN"), &json!([])));
}

#[test]
fn others_see_the_names_of_the_pods_that_they_may_list() {
    let cluster = hiding_cluster();
    cluster.api.fail("/system/pods", 403);
    assert_eq!(pods(&cluster.json("usage -A")), ["mine", "", "foreign"]);
    cluster.api.fail("/v1/pods", 403);
    let outcome = cluster.run("usage -A");
    assert!(outcome.out.contains("\n-          hidden pod uid-fore  -"), "{outcome:?}");
    assert!(outcome.err.contains("so 2 of the tasks have none"), "{outcome:?}");
    assert!(cluster.run("usage -A --by namespace").out.contains("\n(hidden)   2 "));

    let report = cluster.json("usage");
    assert_eq!(report["tasks"], json!([task("mine", json!({}))]));
    assert!(report["omitted"][0].as_str().unwrap().contains("2 of the tasks are left out"), "{report}");
}
