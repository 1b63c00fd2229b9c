//! The webhook keeps answering while its pods and certificates change.

use std::sync::atomic::{AtomicBool, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::lab::*;
use crate::objects::*;
use crate::wait::{until, until_eq};

const CONFIGURATION: &str = "mutatingwebhookconfiguration gpuslot";

fn decoded(object: &str, path: &str) -> String {
    let text = kubectl(&format!("-n gpuslot get {object} -o jsonpath={{{path}}}")).out;
    String::from_utf8(BASE64_STANDARD.decode(text).unwrap()).unwrap()
}

fn ca_bundle() -> String {
    decoded(CONFIGURATION, ".webhooks[0].clientConfig.caBundle")
}

fn set_ca_bundle(pem: &str) {
    let config = json!({"caBundle": BASE64_STANDARD.encode(pem)});
    let entries = ["translate", "policy", "enforce"]
        .map(|name| json!({"name": format!("{name}.gpuslot.io"), "clientConfig": config}));
    kubectl(&format!("patch {CONFIGURATION} -p {}", json!({"webhooks": entries}))).ok();
}

/// Waits until each replica shows this Secret's certificate to a new connection.
fn await_served(secret: &str) {
    let is_served = || {
        let stored = decoded(&format!("secret {secret}"), r".data.tls\.crt").replace('\r', "");
        let shown = |ip: &str| words("openssl", &format!("s_client -connect {ip}:8443")).out;
        let mut replicas = pods_of("webhook").into_iter();
        !stored.is_empty()
            && replicas.all(|pod| pod["status"]["podIP"].as_str().is_some_and(|ip| shown(ip).contains(stored.trim())))
    };
    until_eq(is_served, true);
}

/// Deleting the Secret makes a new CA and certificate at once.
pub fn renew() {
    kubectl("-n gpuslot delete secret gpuslot-webhook-tls").ok();
    await_served("gpuslot-webhook-tls");
}

fn assert_no_admission_fails(lab: &Lab, meanwhile: impl FnOnce()) {
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let creating = scope.spawn(|| {
            let attempts = std::iter::repeat_with(|| lab.dry_run(&annotated("steady", "h100")));
            attempts.take_while(|_| !done.load(Ordering::Relaxed)).collect::<Vec<_>>()
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(meanwhile));
        done.store(true, Ordering::Relaxed);
        let attempts = creating.join().unwrap();
        outcome.unwrap();
        let failures: Vec<_> = attempts.iter().filter(|attempt| attempt.code != Some(0)).collect();
        assert!(attempts.len() > 20 && failures.is_empty(), "of {}: {failures:#?}", attempts.len());
    });
}

#[test]
fn no_admission_fails_through_a_rolling_restart_a_rotation_and_a_deleted_secret() {
    let mut lab = Lab::alone(&[]);
    lab.afterwards(|| {
        upgrade(&json!({}));
        renew();
    });
    let first_ca = ca_bundle().split_inclusive("END CERTIFICATE").next().unwrap().to_owned();
    assert_no_admission_fails(&lab, || {
        let before = pods_of("webhook");
        upgrade(&json!({"webhook": {"certificateLifetime": "2m"}}));
        assert!(
            pods_of("webhook")
                .iter()
                .all(|pod| before.iter().all(|old| old["metadata"]["uid"] != pod["metadata"]["uid"]))
        );
        until("a new CA", ca_bundle, |bundle| !bundle.starts_with(&first_ca));
        until("the old CA to go", ca_bundle, |bundle| !bundle.contains(&first_ca));
        await_served("gpuslot-webhook-tls");
        renew();
    });

    set_ca_bundle("");
    until("the caBundle", ca_bundle, |bundle| bundle.contains("CERTIFICATE"));
    until_eq(|| lab.dry_run(&annotated("healed", "h100")).code, Some(0));
}

#[test]
fn a_secret_that_something_else_keeps_is_reloaded() {
    let mut lab = Lab::alone(&[]);
    let store = |verb: &str| {
        let made = rcgen::generate_simple_self_signed(["gpuslot-webhook.gpuslot.svc".into()]).unwrap();
        let data = json!({"tls.crt": made.cert.pem(), "tls.key": made.signing_key.serialize_pem()});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "theirs"}, "stringData": data});
        run("kubectl", &["-n", "gpuslot", verb, "-f", "-"], &secret.to_string()).ok();
        made.cert.pem()
    };
    lab.afterwards(|| {
        kubectl("-n gpuslot delete secret theirs").ok();
        until_eq(webhook_answers, true);
    });
    let first = store("create");
    lab.configure(json!({"webhook": {"existingSecret": "theirs"}}));
    await_finding("the API server does not trust the webhook");
    set_ca_bundle(&first);
    until_eq(|| lab.dry_run(&annotated("first", "h100")).code, Some(0));

    set_ca_bundle(&store("replace"));
    // Kubelet would swap the files within a minute; a change to the pod makes that now.
    kubectl("-n gpuslot annotate pods -l app.kubernetes.io/component=webhook lab.test/synced=now").ok();
    await_served("theirs");
    until_eq(|| lab.dry_run(&annotated("second", "h100")).code, Some(0));
}
