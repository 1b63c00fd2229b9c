//! A namespace that the policy keeps to some types.

use serde_json::json;

use super::set_policy;
use crate::lab::*;
use crate::objects::*;
use crate::wait::{until, until_contains, until_eq};

#[test]
fn a_namespace_reaches_no_other_type_by_annotation_by_nextflows_type_or_by_a_plain_limit() {
    let mut lab = Lab::alone(&[Node::H100, Node::MIXED]);
    lab.afterwards(|| set_policy("{}\n"));
    let with_limit =
        |name, resource: &str| pod(name).with("/spec/containers/0/resources", json!({"limits": {resource: 1}}));
    let earlier_job = job_of(&limited("earlier", GPU, 1, "h100")).with("/spec/suspend", json!(true));
    lab.create(&earlier_job);

    set_policy(&json!({"rules": [{"match": {"namespace": lab.namespace}, "allowedTypes": ["a10"]}]}).to_string());
    // It is recorded once every replica has had time to load it.
    until_eq(
        || words_with_input(GPUSLOT, &format!("explain -f - -n {}", lab.namespace), &annotated("a", "h100")).code,
        Some(1),
    );
    for pod in
        [annotated("a", "h100"), from_nextflow(with_limit("a", "h100.com/gpu")), with_limit("a", "gpuslot.io/m10")]
    {
        lab.dry_run(&pod).fails_with("the site's policy allows only a10 here");
        lab.dry_run(&job_of(&pod)).fails_with("the site's policy allows only a10 here");
    }
    let a10 = Node::MIXED.machine().gpus.into_iter().find(|gpu| gpu.name == "NVIDIA A10").unwrap();
    assert_eq!(lab.start(&with_limit("plain", GPU)).uuids(), [a10.uuid]);

    lab.create(&with_limit("second", GPU));
    lab.await_unschedulable("second");
    lab.create(&with_limit("bound", GPU).with("/spec/nodeName", json!("h100")));
    until_eq(|| lab.pod("bound")["status"]["reason"].clone(), "NodeAffinity");
    lab.kubectl(r#"patch job earlier -p {"spec":{"suspend":false}}"#).ok();
    let made = until("its pod", || lab.kubectl("get pods -l job-name=earlier -o name").ok(), |name| !name.is_empty());
    until_contains(|| lab.kubectl(&format!("get {made} -o json")).ok(), "Unschedulable");
    until_eq(|| Node::H100.states(), ["free"; 4]);
}
