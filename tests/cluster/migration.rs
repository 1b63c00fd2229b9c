//! Changing from NVIDIA's plugin to ours under running pods.

use std::collections::BTreeSet;

use crate::lab::*;
use crate::objects::*;
use crate::wait::until_eq;

#[test]
#[ignore = "needs a build of NVIDIA's plugin: make test-peer"]
fn pods_of_nvidias_plugin_keep_their_gpus_and_none_is_given_twice() {
    let (node, mut lab) = (Node::H100, Lab::using(&[Node::H100]));
    let peer = std::env::var("PEER").unwrap();
    node.remove_plugin(&mut lab);
    until_eq(|| node.allocatable(GPU), "0");
    let pid = node.shell(&format!("setsid '{peer}' --pass-device-specs >/run/peer.log 2>&1 & echo $!")).ok();
    let stop = format!("kill {pid}");
    lab.afterwards(move || drop(node.shell(&format!("kill {pid}"))));
    until_eq(|| node.allocatable(GPU), "4");
    let start = |name, count, plugin_is_ours| {
        let inside = lab.start(&limited(name, GPU, count, "h100"));
        assert_eq!(inside.get("GPUSLOT_COUNT").is_some(), plugin_is_ours);
        Vec::from_iter(inside.get("NVIDIA_VISIBLE_DEVICES").unwrap().split(',').map(String::from))
    };
    let before = start("before", 2, false);

    kubectl("label node h100 lab.test/no-plugin-").ok();
    await_finding("h100: standing down");
    let beside = start("beside", 1, false);
    node.shell(&stop).ok();
    until_eq(|| node.states().iter().filter(|state| *state == "allocated").count(), 3);
    let after = start("after", 1, true);
    assert_eq!([before, beside, after].concat().into_iter().collect::<BTreeSet<_>>().len(), 4);
    lab.create(&limited("extra", GPU, 1, "h100"));
    lab.await_unschedulable("extra");
    for name in ["before", "beside"] {
        let status = &lab.pod(name)["status"]["containerStatuses"][0];
        assert!(status["ready"] == true && status["restartCount"] == 0, "{status}");
    }
}
