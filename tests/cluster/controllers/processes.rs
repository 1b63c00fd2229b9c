//! The controllers, as processes beside the lab's API server. They end with the lab.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::apply;
use crate::lab::*;
use crate::wait::until_eq;

pub const CRDS: [&str; 9] = [
    "kueue/source/config/components/crd/bases",
    "jobset/source/config/components/crd/bases",
    "kuberay/source/config/crd/bases",
    "trainer/source/manifests/base/crds",
    "training-operator/source/manifests/base/crds",
    "lws/source/config/crd/bases",
    "volcano/source/config/crd/volcano/bases/batch.volcano.sh_jobs.yaml",
    "argo/source/manifests/base/crds/minimal",
    // Last, since the training operator has an older MPIJob of the same name.
    "mpi-operator/source/manifests/base/kubeflow.org_mpijobs.yaml",
];
/// Where controller-runtime looks, under its TMPDIR.
const CERTIFICATES: &str = "k8s-webhook-server/serving-certs";

pub fn installed(path: &str) -> String {
    format!("{}/integrations/{path}", std::env::var("LAB_TOOLS").unwrap())
}

fn folder() -> PathBuf {
    lab_folder().join("controllers")
}

fn file(name: &str) -> String {
    folder().join(name).display().to_string()
}

/// Does nothing if they run already.
pub fn start() {
    if folder().exists() {
        return;
    }
    fs::create_dir_all(folder().join(CERTIFICATES)).unwrap();
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    fs::write(file(&format!("{CERTIFICATES}/tls.crt")), made.cert.pem()).unwrap();
    fs::write(file(&format!("{CERTIFICATES}/tls.key")), made.signing_key.serialize_pem()).unwrap();
    for crd in CRDS.into_iter().flat_map(crds_in).filter(|crd| !is_older_mpi_job(crd)) {
        words_with_input("kubectl", "create -f -", &crd).ok();
    }
    kubectl("wait crd --all --for condition=Established").ok();
    for namespace in ["kueue-system", "argo"] {
        kubectl(&format!("create namespace {namespace}")).ok();
    }
    kubectl("-n argo create configmap workflow-controller-configmap").ok();
    run("tests/lab/lab", &["load", &installed("argo/image.tar")], "").ok();

    start_job_set();
    start_trainer();
    start_kueue();
    let ray = "--enable-leader-election=false --metrics-addr=0 --health-probe-bind-address=127.0.0.1:8084";
    spawn("kuberay", &format!("{} {ray}", installed("kuberay/ray-operator")));
    let argo = "-n argo --executor-image lab.test/argoexec:1 --executor-image-pull-policy Never";
    spawn("argo", &format!("env LEADER_ELECTION_DISABLE=true {} {argo}", installed("argo/workflow-controller")));
}

/// Those of a file, or of the files in a folder.
pub fn crds_in(path: &str) -> Vec<Value> {
    let files = words("find", &format!("{} -name *_*.yaml", installed(path))).ok();
    let read =
        |file: &str| words("kubectl", &format!("create --dry-run=client --validate=false -o json -f {file}")).json();
    files.lines().map(read).collect()
}

fn is_older_mpi_job(crd: &Value) -> bool {
    crd["spec"]["names"]["kind"] == "MPIJob" && crd["spec"]["versions"][0]["name"] == "v1"
}

fn start_job_set() {
    let config = json!({
        "apiVersion": "config.jobset.x-k8s.io/v1alpha1", "internalCertManagement": {"enable": false},
        "metrics": {"bindAddress": "0"},
    });
    let command = format!("{} --config {}", installed("jobset/jobset"), configuration("jobset", config, 9444));
    spawn("jobset", &command);
    register_webhooks("jobset", "jobset/source/config/components/webhook", 9444);
}

fn start_trainer() {
    let config = json!({
        "apiVersion": "config.trainer.kubeflow.org/v1alpha1", "certManagement": {"enable": false},
        "metrics": {"bindAddress": "0"},
    });
    let program = installed("trainer/trainer-controller-manager");
    spawn("trainer", &format!("{program} --config {}", configuration("trainer", config, 9445)));
    register_webhooks("trainer", "trainer/source/manifests/base/webhook", 9445);
}

fn start_kueue() {
    let frameworks = [
        "batch/job",
        "pod",
        "statefulset",
        "jobset.x-k8s.io/jobset",
        "ray.io/raycluster",
        "ray.io/rayjob",
        "kubeflow.org/pytorchjob",
        "trainer.kubeflow.org/trainjob",
    ];
    let config = json!({
        "apiVersion": "config.kueue.x-k8s.io/v1beta2", "namespace": "kueue-system", "webhook": {"certDir": file(CERTIFICATES)},
        "internalCertManagement": {"enable": false}, "metrics": {"bindAddress": "0"},
        "featureGates": {"VisibilityOnDemand": false}, "integrations": {"frameworks": frameworks},
    });
    // It reads the certificate of its metrics from a fixed path, so it gets an /etc of its own.
    let script = format!(
        "mount -t tmpfs tmpfs /etc && mkdir -p /etc/kueue/metrics && ln -s {} /etc/kueue/metrics/certs && exec {} --config {}",
        file(CERTIFICATES),
        installed("kueue/kueue"),
        configuration("kueue", config, 9443),
    );
    fs::write(file("kueue.sh"), script).unwrap();
    spawn("kueue", &format!("unshare --mount sh {}", file("kueue.sh")));
    register_webhooks("kueue", "kueue/source/config/components/webhook", 9443);
}

/// Writes it with what all of them have, and returns its path.
fn configuration(name: &str, mut config: Value, port: u16) -> String {
    config["kind"] = "Configuration".into();
    config["leaderElection"] = json!({"leaderElect": false});
    config["health"] = json!({"healthProbeBindAddress": format!("127.0.0.1:{}", port + 100)});
    config["webhook"]["host"] = "127.0.0.1".into();
    config["webhook"]["port"] = port.into();
    let path = file(&format!("{name}.json"));
    fs::write(&path, config.to_string()).unwrap();
    path
}

#[expect(clippy::zombie_processes, reason = "it runs until the lab ends")]
fn spawn(name: &str, line: &str) {
    let log = File::create(file(&format!("{name}.log"))).unwrap();
    let mut command = Command::new("setsid");
    command.args(line.split_whitespace()).env("TMPDIR", folder()).stdin(Stdio::null());
    command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
}

/// Their names follow gpuslot's in the alphabet, as when they are installed, and that is the order of the calls.
fn register_webhooks(name: &str, path: &str, port: u16) {
    let is_ready = || words("curl", &format!("-fs 127.0.0.1:{}/readyz", port + 100)).code;
    until_eq(is_ready, Some(0));
    let mut objects: Vec<Value> =
        serde_saphyr::from_multiple(&kubectl(&format!("kustomize {}", installed(path))).ok()).unwrap();
    objects.retain(|object| object["webhooks"].is_array());
    let authority = BASE64_STANDARD.encode(fs::read(file(&format!("{CERTIFICATES}/tls.crt"))).unwrap());
    for object in &mut objects {
        object["metadata"] = json!({"name": name});
        for webhook in object["webhooks"].as_array_mut().unwrap() {
            let route = webhook["clientConfig"]["service"]["path"].as_str().unwrap();
            webhook["clientConfig"] = json!({"url": format!("https://127.0.0.1:{port}{route}"), "caBundle": authority});
        }
    }
    apply(&objects);
}
