//! What engines send, the site's policy and the guard, through the real API server.

mod allowed_types;
mod applying;
mod custom_kinds;
mod later_webhooks;
mod limit_ranges;
mod packing;
mod waiting;

use serde_json::{Value, json};

use crate::devices::slice_spare;
use crate::lab::*;
use crate::objects::*;
use crate::shares::QUARTER;
use crate::wait::{until, until_contains, until_eq};

fn spec(object: &Value) -> &Value {
    object.pointer("/spec/template/spec").unwrap_or(&object["spec"])
}

/// The working container's extended resources, and the nodes that the API server finds for the affinity.
fn outcome(object: &Value) -> String {
    let limits = spec(object)["containers"][0]["resources"]["limits"].as_object().cloned().unwrap_or_default();
    let asks = limits.iter().filter(|(name, _)| name.contains('/')).map(|(name, count)| format!("{name}={count}"));
    let required = &spec(object)["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let nodes = required["nodeSelectorTerms"].as_array().into_iter().flatten().map(|term| {
        let each =
            term["matchExpressions"].as_array().unwrap().iter().map(|one| match one["operator"].as_str().unwrap() {
                "DoesNotExist" => format!("!{}", one["key"]),
                operator => format!("{} {} {}", one["key"], operator.to_lowercase(), one["values"]),
            });
        let selector = each.collect::<Vec<_>>().join(",").replace('"', "").replace('[', "(").replace(']', ")");
        run("kubectl", &["get", "nodes", "-o", "name", "-l", &selector], "").ok()
    });
    asks.chain(nodes.filter(|names| !names.is_empty())).collect::<Vec<_>>().join(" ").replace('"', "")
}

fn set_policy(text: &str) {
    patch_behind_helm("configmap gpuslot-policy", &json!({"data": {"policy.yaml": text}}));
}

fn assert_nextflows_requests_work(lab: &Lab) {
    let h100s = |count| format!("nvidia.com/gpu={count} node/h100");
    for (resource, request, limit, expected) in [
        (GPU, 1, Some(1), Ok("nvidia.com/gpu=1".into())),
        ("h100.com/gpu", 4, Some(4), Ok(h100s(4))),
        ("nvidia-tesla-k80.com/gpu", 4, Some(4), Err("no node has GPUs of type \"k80\"")),
        ("amd.com/gpu", 1, Some(1), Err("no node offers \"amd.com/gpu\"")),
        ("nvidia.com/mig-1g.10gb", 1, Some(1), Ok("nvidia.com/mig-1g.10gb=1".into())),
        ("1g.10gb/gpu", 1, Some(1), Ok("nvidia.com/mig-1g.10gb=1 node/spare".into())),
        ("H100.com/gpu", 1, Some(1), Ok(h100s(1))),
        ("nvidia_h100.com/gpu", 1, Some(1), Ok(h100s(1))),
        (GPU, 1, Some(4), Ok("nvidia.com/gpu=1".into())),
        (GPU, 4, None, Ok("nvidia.com/gpu=4".into())),
        ("h100.com/gpu", 4, None, Ok(h100s(4))),
        ("cpu", 1, None, Ok(String::new())),
    ] {
        let resources = json!({"requests": {resource: request}, "limits": limit.map(|limit| json!({resource: limit}))});
        let pod = from_nextflow(pod("nf-1")).with("/spec/containers/0/resources", resources);
        for object in [job_of(&pod), pod] {
            match &expected {
                Ok(expected) => assert_eq!(outcome(&lab.dry_run(&object).json()), *expected, "{object}"),
                Err(denial) => drop(lab.dry_run(&object).fails_with(denial)),
            }
        }
    }
}

fn assert_captured_requests_work(lab: &Lab) {
    for (case, count) in [
        ("airflow-annotation-only", 0),
        ("airflow-limit-only", 1),
        ("airflow-request-only", 1),
        ("calrissian-hint", 0),
        ("calrissian-min1-max1", 1),
        ("calrissian-min1-max4", 1),
        ("snakemake-default", 2),
        ("snakemake-gpu0", 0),
        ("snakemake-nvidia_gpu-resource", 0),
        ("snakemake-scale0", 2),
    ] {
        let text = std::fs::read_to_string(format!("tests/fixtures/requests/{case}.json")).unwrap();
        let sent = serde_json::from_str::<Value>(&text).unwrap().with("/metadata/namespace", Value::Null);
        let (group, kind) = if case.starts_with("snakemake") { ("apis/batch", "jobs") } else { ("api", "pods") };
        let path = format!("/{group}/v1/namespaces/{}/{kind}?dryRun=All", lab.namespace);
        let stored = run("kubectl", &["create", "--raw", &path, "-f", "-"], &sent.to_string()).json();
        let names_gpus = count > 0 || case == "snakemake-gpu0";
        assert_eq!(outcome(&stored), if names_gpus { format!("{GPU}={count}") } else { String::new() }, "{case}");
        let last = spec(&stored)["containers"].as_array().unwrap().last().unwrap();
        let should_be_guarded = kind == "pods" && (count == 0 || case.starts_with("airflow"));
        assert_eq!(last["env"].to_string().contains("void"), should_be_guarded, "{case}");
    }
}

#[test]
fn engines_requests_work_with_our_plugin_and_with_only_nvidias_labels() {
    let mut lab = Lab::alone(&[Node::H100, Node::SPARE]);
    slice_spare(&mut lab);
    assert_nextflows_requests_work(&lab);
    assert_captured_requests_work(&lab);

    lab.configure(json!({"plugin": {"enabled": false}}));
    // As a plugin leaves it that had no time to tidy up, on a node whose GPUs have changed since.
    let stale = json!([{"resource": GPU, "count": 8, "cards": [{"model": "Tesla K80"}]}]);
    kubectl(&format!("annotate --overwrite node h100 gpuslot.io/pools={}", stale.to_string().replace(' ', "-"))).ok();
    until_eq(|| lab.dry_run(&annotated("a", "1g.10gb")).out.contains("nvidia.com/mig-1g.10gb.product"), true);
    assert_nextflows_requests_work(&lab);
    assert_captured_requests_work(&lab);
    let explained = run(GPUSLOT, &["explain", "-f", "-"], &annotated("a", "l40s:2").to_string()).ok();
    assert!(explained.ends_with("Nodes that fit: l40s"), "{explained}");
    await_finding("NVIDIA's plugin does not serve it");
}

#[test]
fn while_the_webhook_is_down_only_the_pods_that_need_it_are_refused() {
    let names: Value = serde_saphyr::from_str(include_str!("../fixtures/resource-names.yaml")).unwrap();
    let mut lab = Lab::alone(&[]);
    lab.afterwards(|| until_eq(webhook_answers, true));
    scale_webhook(0);
    lab.configure(json!({"policy": names["policy"], "webhook": {"replicas": 0}}));
    let fails_closed = |name: &str| {
        let outcome = lab.dry_run(&limited("task", name, 1, "h100"));
        outcome.err.contains("failed calling webhook \"translate.gpuslot.io\"")
    };
    // The API server takes a moment to follow the upgrade.
    until_eq(|| fails_closed("example.com/gpu"), false);

    let mut misjudged = Vec::new();
    for list in ["repaired", "repairedOnlyByTheWebhook", "served", "others"] {
        for name in names[list].as_array().unwrap() {
            if fails_closed(name.as_str().unwrap()) != (list == "repaired") {
                misjudged.push(name);
            }
        }
    }
    assert!(misjudged.is_empty(), "{misjudged:?}");

    // A LimitRange may put a zero in every pod of its namespace.
    for name in [GPU, "h100.com/gpu"] {
        lab.dry_run(&limited("task", name, 0, "h100")).ok();
    }
    lab.dry_run(&limited("task", QUARTER, 1, "h100")).ok();
    lab.dry_run(&limited("task", QUARTER, 2, "h100")).fails_with("failed calling webhook");
    let with_both = pod("task").with("/spec/containers/0/resources", json!({"limits": {QUARTER: 1, GPU: 1}}));
    lab.dry_run(&with_both).fails_with("failed calling webhook");
    applying::assert_workloads_that_are_left_as_written_pass(&lab);
    custom_kinds::assert_only_those_with_a_request_are_refused(&lab);
    let mut posing_as_translated = job_of(&limited("task", GPU, 1, "h100"));
    posing_as_translated["spec"]["template"]["metadata"]["annotations"] = json!({"gpuslot.io/resolved": "forged"});
    lab.dry_run(&posing_as_translated).fails_with("failed calling webhook");
    assert_only_daemon_sets_get_pods_under_enforce(&lab);
}

/// The pod network is a DaemonSet, and the webhook cannot come back without it.
fn assert_only_daemon_sets_get_pods_under_enforce(lab: &Lab) {
    let refusal = "failed calling webhook \"enforce.gpuslot.io\"";
    kubectl(&format!("label namespace {} gpuslot.io/guard=enforce", lab.namespace)).ok();
    until_contains(|| lab.dry_run(&pod("plain")).err, refusal);

    let labels = json!({"app": "network"});
    let template = json!({"metadata": {"labels": labels}, "spec": {
        "nodeSelector": {"kubernetes.io/hostname": "cpu"},
        "containers": [container("main")],
    }});
    let daemon_set = lab.create(&json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "network"},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }));
    until_contains(|| lab.kubectl("get pods -o name").ok(), "pod/network-");

    let owner =
        json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "network", "uid": daemon_set["metadata"]["uid"]});
    lab.dry_run(&pod("forged").with("/metadata/ownerReferences", json!([owner]))).fails_with(refusal);
    lab.kubectl("delete daemonset network").ok();
}

#[test]
fn a_job_is_translated_once_and_can_be_applied_again() {
    let lab = Lab::using(&[Node::L40S]);
    let resources = json!({"requests": {"L40S.com/gpu": 2}});
    let job = job_of(&from_nextflow(pod("job")).with("/spec/containers/0/resources", resources));
    for (name, verb) in [("client", "apply"), ("server", "apply --server-side")] {
        let job = job.clone().with("/metadata/name", json!(name)).with("/spec/suspend", json!(name == "server"));
        let stored = lab.send(verb, &job).json();
        assert_eq!(outcome(&stored), "nvidia.com/gpu=2 node/l40s");
        let again = lab.send(verb, &job);
        assert_eq!(again.err, "");
        assert_eq!(again.json()["spec"]["template"], stored["spec"]["template"]);
    }
    assert_eq!(lab.inside("job/client").uuids(), Node::L40S.machine().uuids_in_pci_order());
    let made = lab.kubectl("get pods -o json").json()["items"][0].clone();
    let template = lab.kubectl("get job client -o json").json();
    assert_eq!(made["spec"]["affinity"]["nodeAffinity"], spec(&template)["affinity"]["nodeAffinity"]);
    lab.dry_run(&job_of(&annotated("never", "l40s:3"))).fails_with("ask for \"l40s:2\" or fewer");
}

#[test]
fn the_api_server_repeats_a_pods_own_terms_for_each_of_ours_up_to_a_limit() {
    let mut lab = Lab::alone(&[]);
    lab.afterwards(|| set_policy("{}\n"));
    let on = |node: &str| json!({"nodeSelector": {"kubernetes.io/hostname": node}});
    set_policy(&json!({"types": {"x1": on("h100"), "x2": on("l40s"), "x3": on("cpu")}}).to_string());
    let with_terms = |terms: Vec<Value>| {
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        annotated("task", "x1|x2|x3").with("/spec/affinity", json!({"nodeAffinity": required}))
    };
    let not_on = |node: &str| json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "NotIn", "values": [node]}]});

    let two_terms = with_terms(vec![not_on("cpu"), not_on("h100")]);
    let admitted = until("the policy", || lab.dry_run(&two_terms), |sent| sent.code == Some(0)).json();
    let nodes = outcome(&admitted);
    let nodes = Vec::from_iter(nodes.split_whitespace().skip(1));
    assert_eq!(nodes, ["node/h100", "node/l40s", "node/cpu", "node/l40s"]);
    until_contains(|| lab.dry_run(&with_terms(vec![not_on("cpu"); 3000])).err, "would add more than 1 MiB");
}

#[test]
fn a_change_of_a_suspended_jobs_gpus_is_made_or_refused_aloud() {
    let lab = Lab::using(&[]);
    let job = job_of(&annotated("job", "h100:4")).with("/spec/suspend", json!(true));
    lab.send("apply", &job).ok();
    assert_eq!(lab.send("apply", &job).err, "");

    let resources = json!({"limits": {GPU: 2}, "requests": {GPU: 2}});
    let patch = json!({"spec": {"template": {"spec": {"containers": [{"name": "main", "resources": resources}]}}}});
    let patched = lab.kubectl(&format!("patch job job -o json -p {patch}"));
    // Kubernetes takes the change from 1.36.
    if patched.code == Some(0) {
        assert_eq!(outcome(&patched.json()), "nvidia.com/gpu=2 node/h100");
    } else {
        patched.fails_with("field is immutable");
    }
}

#[test]
fn the_policy_reloads_and_a_bad_one_leaves_the_last_in_force() {
    // The default type is skipped while another test has one of the two GPUs time-sliced.
    let mut lab = Lab::using(&[Node::L40S]);
    lab.afterwards(|| set_policy("{}\n"));
    let rule = json!({"match": {"namespace": lab.namespace}, "defaultType": "l40s", "maxCount": 2});
    set_policy(&json!({"rules": [rule]}).to_string());
    let assert_in_force = || {
        until_eq(|| outcome(&lab.dry_run(&annotated("task", "2")).json()), "nvidia.com/gpu=2 node/l40s");
        until_eq(|| lab.dry_run(&limited("task", GPU, 3, "h100")).err.contains("rules[0].maxCount"), true);
    };
    assert_in_force();

    set_policy("rules: [{maxcount: 1}]");
    await_finding("the policy failed to load, and the last good one is in force: rules[0].maxcount: unknown field");
    assert_in_force();
    let explain = ["explain", "-f", "-", "-n", &lab.namespace];
    let explained = run(GPUSLOT, &explain, &annotated("task", "2").to_string()).ok();
    assert!(explained.contains("the site's policy, rules[0]") && explained.ends_with("fit: l40s"), "{explained}");
}

#[test]
fn the_guard_follows_the_namespaces_label_and_reaches_every_kind_of_container() {
    let lab = Lab::using(&[]);
    let is_guarded = |pod: &Value| lab.dry_run(pod).json()["spec"]["containers"][0]["env"].is_array();
    let exempt = pod("exempt").with("/metadata/annotations", json!({"gpuslot.io/guard": "off"}));
    let pods = [from_nextflow(pod("task")), pod("plain"), exempt];
    assert_eq!(pods.each_ref().map(is_guarded), [true, false, false]);
    for (mode, expected) in [("off", [false; 3]), ("All", [true, true, false]), ("enforce", [true; 3])] {
        kubectl(&format!("label --overwrite namespace {} gpuslot.io/guard={mode}", lab.namespace)).ok();
        until(mode, || pods.each_ref().map(is_guarded), |seen| *seen == expected);
    }

    let init = container("init").with("/command", json!(["sh", "-c", REPORT]));
    // Other tests restart and reboot the GPU nodes.
    let on_cpu = pod("cpu").with("/spec/nodeSelector", json!({"kubernetes.io/hostname": "cpu"}));
    lab.start(&on_cpu.with("/spec/initContainers", json!([init])));
    let debug = ["-n", &lab.namespace, "debug", "cpu", "-c", "debug", "--image", IMAGE, "--", "sh", "-c", REPORT];
    run("kubectl", &debug, "").ok();
    for name in ["main", "init", "debug"] {
        let inside = lab.inside(&format!("cpu -c {name}"));
        assert_eq!((inside.get("NVIDIA_VISIBLE_DEVICES"), inside.get("files")), (Some("void"), Some("")), "{name}");
    }
}
