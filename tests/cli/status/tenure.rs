//! `gpuslot status` says for how long each GPU has been held and idle.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::cluster::{Cluster, gpu, merged};
use crate::plugins::silence;

/// By a pod for each of these numbers of hours.
fn held_for(index: &str, hours: &[i64]) -> Value {
    let holder = |hours: &i64| {
        let since = Timestamp::now() - SignedDuration::from_hours(*hours);
        json!({"namespace": "lab", "pod": format!("p{hours}"), "container": "main", "since": since})
    };
    merged(gpu(index, "L4"), json!({"state": "allocated", "holders": Vec::from_iter(hours.iter().map(holder))}))
}

fn add_idle_node(cluster: &Cluster, name: &str) {
    cluster.add_node(name, json!({}), &[held_for("0", &[74])]);
    cluster.serve_live(name, json!({"GPU-l4-0": {"idleSeconds": 71 * 3600}}));
}

#[test]
fn a_gpu_is_held_since_its_oldest_holder_came_and_idle_from_a_minute_on() {
    let cluster = Cluster::new();
    cluster.add_node("a", json!({}), &[held_for("0", &[74]), held_for("1", &[25, 49]), held_for("2", &[24])]);
    let idle = |seconds: Value| json!({"utilizationPercent": 0, "idleSeconds": seconds});
    let figures =
        json!({"GPU-l4-0": idle(json!(71 * 3600)), "GPU-l4-1": idle(json!(59)), "GPU-l4-2": idle(json!(null))});
    cluster.serve_live("a", figures);
    for line in ["status", "status --live", "status -o wide"] {
        let page = cluster.run(line).out;
        for text in ["lab/p74; held 3d2h, idle 2d23h\n", "lab/p25, lab/p49; held 2d1h\n", "lab/p24; held 1d0h\n"] {
            assert!(page.contains(text), "{page}");
        }
    }
    let row = cluster.json("status")["gpus"][0].take();
    assert!(row["holders"][0]["since"].is_string() && row.get("live").is_none(), "{row}");
}

#[test]
fn only_live_says_that_a_plugin_has_not_answered() {
    let cluster = Cluster::new();
    add_idle_node(&cluster, "a");
    cluster.serve_plugin("a", "live", silence);
    let outcome = cluster.run("status");
    assert!(outcome.out.contains("held 3d2h\n") && outcome.err.is_empty(), "{outcome:?}");
    cluster.api.fail("/proxy/live", 403);
    assert_eq!(cluster.run("status").err, "");
    assert!(cluster.run("status --live").err.contains("no live figures from a: you may not ask the plugins"));
}

#[test]
fn many_nodes_are_asked_only_for_live() {
    let cluster = Cluster::new();
    for number in 0..33 {
        add_idle_node(&cluster, &format!("n{number}"));
    }
    cluster.api.fail("/proxy/live", 500);
    assert_eq!(cluster.run("status").out.matches("held 3d2h\n").count(), 33);
    assert_eq!(cluster.api.failures(), 0);
    cluster.api.recover();
    assert_eq!(cluster.run("status --live").out.matches("idle 2d23h").count(), 33);
}
