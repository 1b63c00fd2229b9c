//! Kubeflow Trainer, on its own runtimes for PyTorch and DeepSpeed.

use serde_json::{Value, json};

use super::processes::installed;
use super::{apply, lab, printed_queues, queued};
use crate::lab::*;
use crate::objects::*;

/// With the lab's image, and a toleration that must survive.
fn apply_runtime(name: &str) {
    let shipped =
        std::fs::read_to_string(installed(&format!("trainer/source/manifests/base/runtimes/{name}_distributed.yaml")));
    let mut runtime: Value = serde_saphyr::from_str(&shipped.unwrap()).unwrap();
    for job in runtime["spec"]["template"]["spec"]["replicatedJobs"].as_array_mut().unwrap() {
        let spec = &mut job["template"]["spec"]["template"]["spec"];
        spec["containers"] = json!([container("node")]);
        spec["terminationGracePeriodSeconds"] = 1.into();
        spec["tolerations"] = json!([{"key": "of-the-runtime", "operator": "Exists"}]);
    }
    apply(&[runtime]);
}

fn train_job(name: &str) -> Value {
    json!({
        "apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": "TrainJob",
        "metadata": {"name": name, "annotations": {"gpuslot.io/accelerator": "h100:2"}},
        "spec": {"runtimeRef": {"name": "torch-distributed"}, "trainer": {"resourcesPerNode": {"requests": {"cpu": "10m"}}}},
    })
}

#[test]
#[ignore = "needs the controllers: make test-integrations"]
fn a_train_job_gets_a_process_for_each_gpu_and_is_charged_for_them() {
    let lab = lab();
    apply_runtime("torch");
    apply(&printed_queues(&lab));
    for (name, manifest) in [("alone", train_job("alone")), ("queued", queued(train_job("queued")))] {
        lab.send("apply", &manifest).ok();
        lab.assert_runs_on(name, 2, Node::H100);
        let pod = lab.running_pod(name);
        // Where it sees no GPU, it writes the number of CPUs.
        assert_eq!(lab.inside(&pod).get("PET_NPROC_PER_NODE"), Some("auto"));
        assert!(lab.pod(&pod)["spec"]["tolerations"].to_string().contains("of-the-runtime"));
        lab.assert_applies_again(&manifest);
    }
    assert_eq!(lab.charge_of("queued"), "2 of h100");
}

#[test]
#[ignore = "needs the controllers: make test-integrations"]
fn an_mpi_launcher_gets_the_type_too() {
    let lab = lab();
    apply_runtime("deepspeed");
    apply(&printed_queues(&lab));
    let mut manifest = queued(train_job("mpi")).with("/spec/runtimeRef/name", json!("deepspeed-distributed"));
    manifest["metadata"]["annotations"]["gpuslot.io/accelerator"] = "a100:2".into();
    manifest["spec"]["trainer"]["numNodes"] = 2.into();
    lab.create(&manifest);
    lab.await_charge("mpi", "2 of a100, 2 of a100");
    for job in ["mpi-launcher", "mpi-node"] {
        lab.assert_runs_on(job, 2, Node::A100);
    }
}
