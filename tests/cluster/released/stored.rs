//! This tree, on what the last release stored and with the names that it showed.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::names::{Names, RECORDED};
use super::survey::{self, FAULT_FILE};
use super::version::Version;
use super::webhook::{self, BROKEN_POLICY, CONFIGURATION, SECRET};
use super::{interface, scene};
use crate::lab::*;
use crate::objects::*;
use crate::wait::{until, until_contains, until_eq};

fn recorded(file: &str) -> Value {
    interface::read_yaml(&Path::new(RECORDED).join(file))
}

#[test]
fn no_released_label_annotation_json_field_route_or_metric_has_gone() {
    let (this_tree, mut lab) = (Version::this_tree(), Lab::alone(&scene::NODES));
    lab.configure(interface::read_yaml(scene::VALUES.as_ref()));
    scene::set(&mut lab, &this_tree);
    let released = Names::read(&Path::new(RECORDED).join(survey::FILE));
    let gone = || released.missing_from(&survey::survey(&lab, &this_tree));
    survey::amid_problems(|| until("every name that users of the last release rely on", gone, Vec::is_empty));
}

#[test]
fn the_released_fault_file_gpu_node_and_pools_are_understood() {
    let (node, mut lab) = (Node::H100, Lab::using(&[Node::H100]));
    let gpu_node = recorded("gpunode.json");
    let stored_gpus = gpu_node["status"]["gpus"].as_array().unwrap();
    let position = |state: &str| stored_gpus.iter().position(|gpu| gpu["state"] == state).unwrap();
    let (held, faulty, cordoned) = (position("allocated"), position("unhealthy"), position("cordoned"));
    lab.afterwards(move || node.heal());
    node.remove_plugin(&mut lab);

    node.write(FAULT_FILE, &in_this_boot(recorded("faults.json"), node).to_string());
    kubectl("delete gpunode h100").ok();
    lab.create(&gpu_node);
    patch("gpunode h100 --subresource status", &json!({"status": gpu_node["status"]}));
    assert_eq!(node.gpus()[held]["holders"], stored_gpus[held]["holders"]);

    let metadata = recorded("node.json");
    patch("node h100", &metadata);
    assert_pools_are_read(&lab, &metadata);

    kubectl("label node h100 lab.test/no-plugin-").ok();
    let mut states = ["free"; 4];
    (states[faulty], states[cordoned]) = ("unhealthy", "cordoned");
    // Its holder is not on this cluster, so the held GPU turns free once the plugin has written.
    until_eq(|| node.states(), states);
    let gpus = node.gpus();
    assert_eq!(gpus[faulty]["faultSince"], stored_gpus[faulty]["faultSince"]);
    assert_eq!(gpus[cordoned]["reason"], scene::CORDON_REASON);
    node.await_withdrawal_to(2);
}

fn patch(object: &str, patch: &Value) {
    let line = format!("-n gpuslot patch {object} --type merge --patch-file /dev/stdin");
    words_with_input("kubectl", &line, patch).ok();
}

/// A reboot or a reloaded driver ends a fault, so the file must name the node's present boot and driver.
fn in_this_boot(mut file: Value, node: Node) -> Value {
    let boot_id = node.shell("cat /proc/sys/kernel/random/boot_id").ok();
    let module = node.root().join("sys/module/nvidia").metadata().unwrap().ino();
    let epoch = format!("{boot_id}/{}/{module}", node.machine().driver_version);
    for record in file["records"].as_object_mut().unwrap().values_mut() {
        if record["fault"].is_object() {
            record["fault"]["epoch"] = epoch.as_str().into();
        }
    }
    file.with("/bootId", boot_id.into())
}

/// If the annotation could not be read, the node would be selected by NVIDIA's labels or not at all.
fn assert_pools_are_read(lab: &Lab, node: &Value) {
    let pool = "gpuslot.io/pool.nvidia.com_gpu";
    let manifest = annotated("task", "h100").to_string();
    let explained = run(GPUSLOT, &["explain", "-f", "-", "-o", "json"], &manifest).json();
    let admitted = lab.dry_run(&annotated("task", "h100")).json();
    for pod in [explained, admitted] {
        let affinity = pod["spec"]["affinity"].to_string();
        let expected = json!({"key": pool, "operator": "In", "values": [node["metadata"]["labels"][pool]]});
        assert!(affinity.contains(&expected.to_string()), "{affinity}");
    }
}

#[test]
fn the_released_certificate_policy_in_force_and_job_are_kept() {
    let mut lab = Lab::alone(&[Node::A100]);
    let lifetime = &interface::read_yaml(scene::VALUES.as_ref())["webhook"]["certificateLifetime"];
    lab.afterwards(|| until_eq(webhook_answers, true));
    scale_webhook(0);
    lab.configure(json!({"webhook": {"replicas": 0, "certificateLifetime": lifetime}}));

    let secret = recorded("secret.json");
    patch(SECRET, &json!({"data": secret["data"]}));
    let secret_version = webhook::get(SECRET)["metadata"]["resourceVersion"].clone();
    // With a broken ConfigMap, a replica that starts has only the annotation to go by.
    webhook::set_policy(BROKEN_POLICY);
    patch_behind_helm(CONFIGURATION, &recorded("webhook-configuration.json"));
    let job = create_unseen(&lab, &recorded("job.json").with("/spec/parallelism", json!(0)));
    scale_webhook(2);

    assert_eq!(webhook::max_counts(), [scene::MAX_COUNT; 2]);
    let certificate = BASE64_STANDARD.decode(secret["data"]["tls.crt"].as_str().unwrap()).unwrap();
    let certificate = String::from_utf8(certificate).unwrap().replace('\r', "");
    for replica in pods_of("webhook") {
        let shown = || words("openssl", &format!("s_client -connect {}:8443", webhook::address(&replica))).out;
        until_contains(shown, certificate.trim());
    }
    assert_eq!(webhook::get(SECRET)["metadata"]["resourceVersion"], secret_version);

    // A Job's template cannot change, so this is refused unless the webhook puts the release's changes back.
    let applied = lab.send("apply", &recorded("job-manifest.json").with("/spec/parallelism", json!(1))).json();
    assert_eq!(applied["spec"]["template"], job["spec"]["template"]);
    let uuids = lab.inside("job/align").uuids();
    assert!(Node::A100.machine().uuids_in_pci_order().contains(&uuids[0]), "{uuids:?}");
}

/// Creates an object just as it is, while the webhook is down.
fn create_unseen(lab: &Lab, object: &Value) -> Value {
    let on_failure = |policy: &str| {
        patch_behind_helm(
            CONFIGURATION,
            &json!({"webhooks": [{"name": "translate.gpuslot.io", "failurePolicy": policy}]}),
        );
    };
    on_failure("Ignore");
    let created =
        until("the API server to do without the webhook", || lab.send("create", object), |sent| sent.code == Some(0));
    on_failure("Fail");
    created.json()
}
