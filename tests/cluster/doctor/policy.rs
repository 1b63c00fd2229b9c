//! Mistakes that make a plain `gpuslot doctor` fail, and so would disturb other tests.

use serde_json::json;

use crate::lab::*;
use crate::objects::*;
use crate::wait::{until_contains, until_eq};

fn set_policy(text: &str) {
    patch_behind_helm("configmap gpuslot-policy", &json!({"data": {"policy.yaml": text}}));
}

#[test]
fn a_misspelt_policy_and_a_pod_that_was_never_translated_are_found() {
    let mut lab = Lab::alone(&[]);
    lab.afterwards(|| {
        set_policy("{}\n");
        until_eq(|| gpuslot("doctor").out.contains("rules["), false);
    });
    // The webhook sees a pod only when it is created.
    let gated = |name| pod(name).with("/spec/schedulingGates", json!([{"name": "lab.test/hold"}]));
    lab.create(&gated("missed"));
    lab.create(&gated("ended"));
    lab.kubectl(r#"patch pod ended --subresource status -p {"status":{"phase":"Failed"}}"#).ok();
    lab.kubectl("annotate pod missed ended gpuslot.io/accelerator=h100").ok();
    await_finding(&format!("PROBLEM  {}/missed: the pod's annotation asks for GPUs and does nothing", lab.namespace));

    let own = json!({"namespace": lab.namespace});
    let rules = json!([
        {"match": own, "runtimeClassName": "nvidai", "nodeSelector": {"kubernetes.io/hostname": "cpu"}},
        {"match": {"namespace": "defualt"}, "defaultType": "h10O"},
    ]);
    set_policy(&json!({"rules": rules}).to_string());
    let findings = await_finding("PROBLEM  the policy's rules[0].runtimeClassName: there is no RuntimeClass nvidai");
    for text in [
        "rules[0].nodeSelector: no GPU node has the label kubernetes.io/hostname=cpu",
        "note     the policy's rules[1].match.namespace: defualt matches no namespace; the nearest is default",
        "rules[1].defaultType: no node has the type h10o, and the policy does not declare it; the nearest is h100",
    ] {
        assert!(findings.contains(text), "{text} in {findings}");
    }
    let refused = annotated("refused", "h100").with("/spec/nodeSelector", json!({"kubernetes.io/hostname": "h100"}));
    until_contains(|| lab.dry_run(&refused).err, "RuntimeClass \"nvidai\" not found");
}
