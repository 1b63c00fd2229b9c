//! What another webhook adds to a pod after ours has seen it.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::{outcome, set_policy};
use crate::lab::*;
use crate::objects::*;
use crate::wait::until;

/// The annotation in which a pod brings the JSON patch that the later webhook is to answer with.
const PATCH: &str = "lab.test/patch";

/// Configurations are called in the order of their names, and this one's sorts after `gpuslot`.
fn install_later_webhook(lab: &mut Lab) {
    let made = rcgen::generate_simple_self_signed([Ipv4Addr::LOCALHOST.to_string()]).unwrap();
    #[expect(deprecated, reason = "it uses ring, as the webhook does")]
    let tls = ServerConfig::builder().with_no_client_auth();
    let tls = Arc::new(tls.with_single_cert(vec![made.cert.der().clone()], made.signing_key.into()).unwrap());
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let tls = tls.clone();
            std::thread::spawn(move || answer(stream, tls));
        }
    });

    let name = format!("later-{}", lab.namespace);
    lab.create(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": name},
        "webhooks": [{
            "name": "later.lab.test", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(made.cert.pem())},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": lab.namespace}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        }],
    }));
    lab.afterwards(move || drop(kubectl(&format!("delete mutatingwebhookconfiguration {name}"))));
}

fn answer(stream: TcpStream, tls: Arc<ServerConfig>) -> io::Result<()> {
    let mut stream = BufReader::new(StreamOwned::new(ServerConnection::new(tls).unwrap(), stream));
    let mut length = 0;
    for line in stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()) {
        if let Some(value) = line.strip_prefix("Content-Length: ") {
            length = value.parse().unwrap();
        }
    }
    let review: Value = serde_json::from_reader(stream.by_ref().take(length))?;
    let patch = BASE64_STANDARD.encode(review["request"]["object"]["metadata"]["annotations"][PATCH].as_str().unwrap());
    let response = json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
    let body =
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}).to_string();
    let head = "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close";
    write!(stream.get_mut(), "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len())?;
    stream.get_mut().flush()
}

/// The pod as it is stored, when the later webhook adds this value at this path.
fn admitted_with(lab: &Lab, pod: Value, path: &str, value: Value) -> Value {
    let mark = json!({"op": "add", "path": "/metadata/annotations/patched", "value": "yes"});
    let patch = json!([mark, {"op": "add", "path": path, "value": value}]);
    let pod = pod.with("/metadata/annotations", json!({PATCH: patch.to_string()}));
    let is_patched = |pod: &Value| pod["metadata"]["annotations"]["patched"] == "yes";
    until("the later webhook to be called", || lab.dry_run(&pod).json(), is_patched)
}

#[test]
fn a_request_that_a_later_webhook_adds_is_translated() {
    let mut lab = Lab::using(&[]);
    install_later_webhook(&mut lab);
    let admitted = admitted_with(&lab, pod("task"), "/metadata/annotations/gpuslot.io~1accelerator", json!("h100:2"));
    assert_eq!(outcome(&admitted), "nvidia.com/gpu=2 node/h100");
}

#[test]
fn a_sidecar_that_a_later_webhook_adds_is_guarded_under_a_default_type() {
    let mut lab = Lab::alone(&[]);
    install_later_webhook(&mut lab);
    lab.afterwards(|| set_policy("{}\n"));
    set_policy(&json!({"rules": [{"match": {"namespace": lab.namespace}, "defaultType": "h100"}]}).to_string());

    // The default type is written into an annotation, so the pod changes entries between its two looks.
    let plain = from_nextflow(pod("task")).with("/spec/containers/0/resources", json!({"limits": {GPU: 1}}));
    let admit = || admitted_with(&lab, plain.clone(), "/spec/containers/-", container("sidecar"));
    let admitted = until("the default type", admit, |pod| outcome(pod) == "nvidia.com/gpu=1 node/h100");
    assert_eq!(admitted["spec"]["containers"][1]["env"], json!([{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]));
}
