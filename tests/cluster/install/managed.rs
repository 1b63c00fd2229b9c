//! What managed clusters do to a chart. The lab always has GKE's and OpenShift's limits, so each install meets them.

use serde_json::{Value, json};

use crate::lab::*;
use crate::objects::*;
use crate::wait::{until, until_eq};

#[test]
fn only_the_charts_quota_lets_a_critical_pod_in() {
    let lab = Lab::using(&[]);
    for class in ["system-node-critical", "system-cluster-critical"] {
        let critical = pod("critical").with("/spec/priorityClassName", json!(class));
        lab.dry_run(&critical).fails_with("insufficient quota to match these scopes");
        words_with_input("kubectl", "-n gpuslot create --dry-run=server -f -", &critical).ok();
    }
}
