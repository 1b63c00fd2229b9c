//! What each part may do, and what bad clients cannot.

use std::io::Write;
use std::net::TcpStream;

use serde_json::json;

use crate::lab::*;
use crate::objects::*;
use crate::wait::until_contains;

#[test]
fn a_plugins_token_changes_only_its_own_node() {
    let _lab = Lab::using(&[Node::H100, Node::MIXED]);
    let pod = Node::H100.plugin()["metadata"]["name"].as_str().unwrap().to_owned();
    let token = |bound: &str| kubectl(&format!("-n gpuslot create token gpuslot-plugin {bound}")).ok();
    let (own, unbound) = (token(&format!("--bound-object-kind Pod --bound-object-name {pod}")), token(""));
    let patch = |token: &str, path: &str, body: &str| {
        let url = format!("https://10.200.0.1:6443{path}?dryRun=All");
        let headers =
            [format!("-HAuthorization: Bearer {token}"), "-HContent-Type: application/merge-patch+json".into()];
        run("curl", &["-sk", "-XPATCH", &headers[0], &headers[1], "-d", body, &url], "").ok()
    };
    let (elsewhere, label) =
        ("only about the node that it runs on", r#"{"metadata": {"labels": {"gpuslot.io/count": "9"}}}"#);
    for (path, body) in [
        ("/api/v1/nodes/NODE", label),
        ("/api/v1/nodes/NODE/status", r#"{"status": {"allocatable": {"nvidia.com/gpu": "9"}}}"#),
        ("/apis/gpuslot.io/v1alpha1/gpunodes/NODE/status", r#"{"status": {"model": "9"}}"#),
    ] {
        let allowed = patch(&own, &path.replace("NODE", "h100"), body);
        assert!(allowed.contains("\"9\"") && !allowed.contains("Forbidden"), "{allowed}");
        assert!(patch(&own, &path.replace("NODE", "mixed"), body).contains(elsewhere), "{path}");
        assert!(patch(&unbound, &path.replace("NODE", "h100"), body).contains(elsewhere), "{path}");
    }
    for (path, body, refusal) in [
        ("/api/v1/nodes/h100", r#"{"metadata": {"labels": {"team": "a"}}}"#, "only its own labels"),
        ("/api/v1/nodes/h100", r#"{"spec": {"unschedulable": true}}"#, "may not change a Node's spec"),
        ("/apis/gpuslot.io/v1alpha1/gpunodes/h100", r#"{"spec": {"cordonAll": {}}}"#, "cannot patch resource"),
    ] {
        assert!(patch(&own, path, body).contains(refusal), "{body}");
    }
}

#[test]
fn the_webhook_writes_only_its_own_secret_and_configuration() {
    let _lab = Lab::using(&[]);
    let as_webhook = "-n gpuslot --as system:serviceaccount:gpuslot:gpuslot-webhook";
    let may = |action: &str| kubectl(&format!("{as_webhook} auth can-i {action}")).out == "yes";
    assert!(may("patch secrets/gpuslot-webhook-tls") && may("patch mutatingwebhookconfigurations/gpuslot"));
    for action in [
        "list secrets",
        "patch mutatingwebhookconfigurations/other",
        "patch nodes",
        "create pods",
        "patch configmaps/gpuslot-policy",
    ] {
        assert!(!may(action), "{action}");
    }
    let other = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "other"}}).to_string();
    for verb in ["create", "apply --server-side"] {
        let line = format!("{as_webhook} {verb} -f - --validate=false");
        run("kubectl", &line.split(' ').collect::<Vec<_>>(), &other).fails_with("forbidden");
    }
}

/// The API server writes each `<` as six bytes. kubectl would too, so the pod is sent as it is.
#[test]
fn a_pod_whose_review_is_too_large_is_denied_and_does_not_skip_the_guard() {
    let lab = Lab::using(&[]);
    let pod = from_nextflow(pod("task")).with("/spec/containers/0/args", json!(["<".repeat(1_300_000)]));
    let path = format!("/api/v1/namespaces/{}/pods?dryRun=All", lab.namespace);
    // On a busy machine the API server's 3 s may run out first.
    let complaint = || run("kubectl", &["create", "--raw", &path, "-f", "-"], &pod.to_string()).err;
    until_contains(complaint, "more than 7 MiB of JSON in its review");
}

#[test]
fn bad_reviews_and_idle_clients_leave_the_webhook_answering() {
    let lab = Lab::using(&[]);
    let replicas = pods_of("webhook");
    let addresses =
        Vec::from_iter(replicas.iter().map(|pod| format!("{}:8443", pod["status"]["podIP"].as_str().unwrap())));
    let post = |body: &str| {
        run(
            "curl",
            &["-sk", "-w", " %{http_code}", "--data-binary", "@-", &format!("https://{}/mutate", addresses[0])],
            body,
        )
        .ok()
    };
    let review = |object: &str| {
        format!(
            r#"{{"request": {{"uid": "1", "kind": {{"kind": "Pod"}}, "operation": "CREATE", "object": {object}}}}}"#
        )
    };
    let deep_list = "[".repeat(10_000) + &"]".repeat(10_000);
    let nested = r#"{"spec": {"containers": [{"env": [{"value": LIST}]}]}}"#.replace("LIST", &deep_list);
    for (body, cause, code) in [
        ("{".into(), "not a readable admission.k8s.io/v1 AdmissionReview", 400),
        (review(r#"{"spec": 1}"#), "expected an object", 400),
        (review(&nested), "recursion limit", 400),
        (" ".repeat(8 << 20), "at most 7 MiB", 413),
        (review(&annotated("huge", &"9".repeat(200_000)).to_string()), "longer than 1024 bytes", 200),
    ] {
        let answer = post(&body);
        assert!(
            answer.contains(cause) && answer.ends_with(&format!(" {code}")) && answer.len() < 1000,
            "{answer:.1000}"
        );
    }

    // More than either replica keeps, each stopped in the middle of a TLS record.
    let stall = |address| TcpStream::connect(address).inspect(|mut stream| drop(stream.write_all(b"\x16\x03\x01\x02")));
    for address in &addresses {
        let _stalled: Vec<_> = (0..600).map(|_| stall(address).unwrap()).collect();
        assert!(post(&review("{}")).contains(r#""allowed":true"#));
        lab.dry_run(&annotated("task", "h100")).ok();
    }
    let restarts = |pods: &[serde_json::Value]| {
        Vec::from_iter(pods.iter().map(|pod| pod["status"]["containerStatuses"][0]["restartCount"].clone()))
    };
    assert_eq!(restarts(&pods_of("webhook")), restarts(&replicas));
}
