//! What `kubectl apply` is told, the first time and the next.

use serde_json::json;

use crate::lab::*;
use crate::objects::*;

const LEFT_AS_WRITTEN: [&str; 4] = ["Deployment", "StatefulSet", "DaemonSet", "CronJob"];

#[test]
fn a_workload_is_left_as_written_and_its_mistakes_come_back_as_warnings() {
    let lab = Lab::using(&[]);
    for kind in LEFT_AS_WRITTEN {
        let misspelt = lab.dry_run(&maker_of(kind, &annotated("work", "h1000")));
        assert!(
            misspelt.err.contains("Warning: its pods will be denied: no node has GPUs of type \"h1000\""),
            "{misspelt:?}"
        );
        assert!(!misspelt.ok().contains(GPU));

        let on_itself =
            maker_of(kind, &pod("work")).with("/metadata/annotations", json!({"gpuslot.io/accelerator": "h100"}));
        assert!(lab.dry_run(&on_itself).err.contains(&format!("does nothing on the {kind} itself")));
        let as_label = pod("work").with("/metadata/labels", json!({"gpuslot.io/accelerator": "h100"}));
        let as_label = maker_of(kind, &pod("work")).with("/metadata", as_label["metadata"].clone());
        assert!(lab.dry_run(&as_label).err.contains("does nothing as a label"));
    }
    let everywhere = lab.dry_run(&maker_of("DaemonSet", &annotated("work", "h100:1")));
    assert!(everywhere.err.contains("add nodeSelector: {gpuslot.io/type.h100: \"true\"}"), "{everywhere:?}");

    let idle = |request| maker_of("Deployment", &annotated("work", request)).with("/spec/replicas", json!(0));
    assert_eq!(lab.send("apply", &idle("h100:1")).err, "");
    assert!(lab.send("apply", &idle("h100:9")).err.contains("the most on one node is 4"));
}

/// For a test that has stopped the webhook.
pub fn assert_workloads_that_are_left_as_written_pass(lab: &Lab) {
    for kind in LEFT_AS_WRITTEN {
        lab.dry_run(&maker_of(kind, &annotated("work", "h100:1"))).ok();
    }
}

#[test]
fn a_bare_pod_with_lists_of_its_own_can_be_applied_again() {
    let lab = Lab::using(&[]);
    let elsewhere = json!({"matchExpressions": [{"key": "zone", "operator": "NotIn", "values": ["a"]}]});
    let affinity =
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [elsewhere]}}});
    for (name, verb) in [("client", "apply"), ("server", "apply --server-side")] {
        let pod = annotated(name, "h100:1").with("/spec/schedulerName", json!("absent"));
        let pod = pod
            .with("/spec/tolerations", json!([{"key": "own", "operator": "Exists"}]))
            .with("/spec/affinity", affinity.clone());
        let stored = lab.send(verb, &pod).json();
        let again = lab.send(verb, &pod);
        assert_eq!(again.err, "");
        let again = again.json();
        assert_eq!(again["spec"]["affinity"], stored["spec"]["affinity"]);
        assert!(again["spec"]["tolerations"].to_string().contains(GPU));
    }
}

#[test]
fn a_new_request_in_a_job_is_refused_as_any_change_of_its_template_is() {
    let lab = Lab::using(&[]);
    let in_the_template = |request| {
        let job = job_of(&annotated("inner", request).with("/spec/schedulerName", json!("absent")));
        job.with("/metadata", json!({"name": "inner"}))
    };
    let on_the_job = |request| {
        let job = job_of(&pod("outer").with("/spec/schedulerName", json!("absent")));
        job.with("/metadata/annotations", json!({"gpuslot.io/accelerator": request}))
    };
    for job in [&in_the_template as &dyn Fn(&'static str) -> _, &on_the_job] {
        lab.send("apply", &job("h100:1")).ok();
        for request in ["h100:2", "l40s:1", "1"] {
            lab.send("apply", &job(request)).fails_with("field is immutable");
        }
        assert_eq!(lab.send("apply", &job("h100:1")).err, "");
    }
}
