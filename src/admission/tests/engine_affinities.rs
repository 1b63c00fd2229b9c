//! Flyte's and Toil's node affinities, read as a type.

use k8s_openapi::api::core::v1::NodeSelectorRequirement;
use serde_json::Value;

use super::cluster::{Cluster, Reviewed, workload};
use super::objects::*;
use crate::admission::Operation;
use crate::k8s::affinity::{none_of, one_of};

const FLYTES_LABEL: &str = "k8s.amazonaws.com/accelerator";

fn from_flyte(requirements: &[NodeSelectorRequirement]) -> Value {
    let mut pod = requiring(limited(GPU, "1"), requirements);
    pod["metadata"]["annotations"]["primary_container_name"] = "main".into();
    pod
}

fn from_toil(model: &str) -> Value {
    let requirements = [one_of("accelerator", [model]), none_of("eks.amazonaws.com/capacityType", ["SPOT"])];
    labelled(requiring(limited(GPU, "1"), &requirements), "toil_run", "run")
}

#[test]
fn a_label_that_no_node_has_is_read_as_the_type_and_the_rest_of_the_affinity_stays() {
    let cluster = Cluster::new("");
    let h100 = || one_of(FLYTES_LABEL, ["nvidia-h100"]);
    let slice = one_of("k8s.amazonaws.com/gpu-partition-size", ["1g.10gb"]);
    let of_two = one_of(FLYTES_LABEL, ["nvidia-tesla-a100", "nvidia-l40s"]);
    for (pod, expected) in [
        (from_flyte(&[h100()]), "main nvidia.com/gpu=1 on h100"),
        (from_flyte(&[h100(), slice]), "main nvidia.com/mig-1g.10gb=1 on mig"),
        (from_flyte(&[of_two, none_of("gpuslot.io/type.a100", [true])]), "main nvidia.com/gpu=1 on l40s"),
        (from_toil("nvidia-tesla-m10"), "main gpuslot.io/m10=1 on mixed"),
        (from_toil("nvidia"), "main nvidia.com/gpu=1 on h100 a100 l40s mixed"),
    ] {
        assert_eq!(cluster.outcome(&pod), expected, "{pod}");
        let Reviewed { object: admitted, warnings } = cluster.create(&pod).unwrap();
        assert_eq!((cluster.admitted(&admitted), warnings), (admitted, String::new()));
    }
    assert!(cluster.admitted(&from_toil("nvidia-a10"))["spec"]["affinity"].to_string().contains("SPOT"));
    cluster.assert_denied(&from_toil("nvidia-tesla-v100"), "no node has GPUs of type \"v100\"");
}

#[test]
fn the_affinity_stays_where_its_label_is_in_use_or_may_come_or_is_not_an_engines() {
    let assert_stays = |cluster: &Cluster, pod: Value| {
        let required = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution";
        assert_eq!(cluster.admitted(&pod).pointer(required), pod.pointer(required));
    };
    let mut labelled_by_site = Cluster::new("");
    labelled_by_site.nodes[1].metadata.labels.as_mut().unwrap().insert("accelerator".into(), "nvidia-h100".into());
    assert_stays(&labelled_by_site, from_toil("nvidia-h100"));

    let mut in_a_cloud = Cluster::new("");
    in_a_cloud.nodes[0].spec.provider_id = "aws:///zone/i-1".into();
    assert_stays(&in_a_cloud, from_flyte(&[one_of(FLYTES_LABEL, ["nvidia-tesla-v100"])]));
    assert_stays(&Cluster::new(""), requiring(limited(GPU, "1"), &[one_of("accelerator", ["nvidia-h100"])]));
}

#[test]
fn such_a_job_can_be_applied_again() {
    let cluster = Cluster::new("");
    for make in [job_of, suspended_job_of] {
        let stored = cluster.admitted(&make(&from_toil("nvidia-h100")));
        let update = Operation::Update { stored: workload(&stored) };
        for (model, is_warned) in [("nvidia-h100", false), ("nvidia-a10", true)] {
            let Reviewed { object, warnings } = cluster.review(&make(&from_toil(model)), &update).unwrap();
            assert_eq!((&object, warnings.contains("keeps what it was created with")), (&stored, is_warned));
        }
    }
}
