//! Many clusters put proxy variables into every pod. The API server is not behind that proxy.

use std::fs;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::mocks::cluster::Cluster;
use crate::mocks::proxy::Proxy;
use crate::mocks::{REMOTE_HOST, certificate};
use crate::user::{GPUSLOT, Process};
use crate::wait::until;

/// Kubernetes' client reads its token from a fixed path, so the program gets a `/var/run` of its own.
fn in_pod(cluster: &Cluster, proxy: &Proxy, var_run: &TempDir, line: &str) -> Process {
    let account = var_run.path().join("secrets/kubernetes.io/serviceaccount");
    fs::create_dir_all(&account).unwrap();
    for (name, text) in [("token", "any"), ("namespace", "gpuslot"), ("ca.crt", &certificate())] {
        fs::write(account.join(name), text).unwrap();
    }
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--mount", "sh", "-c", r#"mount -n --bind "$0" /var/run && exec "$@""#]);
    command.arg(var_run.path()).arg(GPUSLOT).args(line.split(' '));
    command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", var_run.path());
    command.env("KUBERNETES_SERVICE_HOST", REMOTE_HOST).env("KUBERNETES_SERVICE_PORT", cluster.port.to_string());
    for name in ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY"] {
        command.env(name, format!("http://{}", proxy.address));
    }
    Process::start(command.env("NO_PROXY", "localhost,"))
}

#[test]
fn the_command_line_passes_by_an_injected_proxy() {
    let (cluster, proxy, var_run) = (Cluster::start(), Proxy::start("http", ""), tempfile::tempdir().unwrap());
    in_pod(&cluster, &proxy, &var_run, "status").assert_lists_the_gpu();
    assert_eq!(proxy.take_targets(), [""; 0]);
}

/// The plugin makes its client by the same call.
#[test]
fn the_webhook_passes_by_an_injected_proxy() {
    let (cluster, proxy, var_run) = (Cluster::start(), Proxy::start("http", ""), tempfile::tempdir().unwrap());
    let policy = json!({"data": {"policy.yaml": "rules: [{maxCount: 1}]"}});
    cluster.api.merge("/api/v1/namespaces/gpuslot/configmaps/gpuslot-policy", &policy);
    let line = format!("webhook --port=0 --metrics-port=0 --tls-dir={}", var_run.path().display());
    let mut webhook = in_pod(&cluster, &proxy, &var_run, &line);
    webhook.await_text("listening");
    until("it to record the policy", || cluster.api.patches(), |patches| *patches > 0);
    assert_eq!(proxy.take_targets(), [""; 0]);
}
