//! GPUs that are cut into shares of their memory. One test does all that needs the chart's `shares`, since each
//! upgrade is slow.

use std::time::Instant;

use nvml_sim::MemoryLimit;
use serde_json::json;

use crate::lab::*;
use crate::objects::*;
use crate::wait::{until, until_contains, until_eq};

pub const QUARTER: &str = "gpuslot.io/share-20gb";
const EIGHTH: &str = "gpuslot.io/share-5gb";
/// As the plugin and the node both see it.
const LIMITS_LOG: &str = "var/lib/gpuslot/limits.jsonl";
const OLD_DRIVER: Node = Node::H100;
const NEW_DRIVER: Node = Node::A100;

#[test]
fn shares_are_booked_capped_and_watched() {
    let mut lab = Lab::alone(&[OLD_DRIVER, NEW_DRIVER]);
    lab.afterwards(|| NEW_DRIVER.heal());
    NEW_DRIVER.change(|machine| {
        machine.has_memory_limits = true;
        machine.limits_log = Some(format!("/{LIMITS_LOG}").into());
    });
    let anywhere = lab.dry_run(&annotated("probe", "h100, share: 12GB")).json();
    assert_eq!(anywhere["spec"]["containers"][0]["resources"]["limits"], json!({GPU: "1"}));

    lab.start(&annotated("earlier", "h100:4"));
    let shares = json!([{"types": ["h100"], "gpus": 1, "into": 4}, {"types": ["a100-40gb"], "gpus": 1, "into": 8}]);
    lab.configure(json!({"shares": shares, "shareOverrun": "evict"}));
    until_eq(|| NEW_DRIVER.allocatable(EIGHTH), "8");
    until_contains(|| gpuslot("status h100").out, "under earlier settings");
    assert!(["", "0"].contains(&OLD_DRIVER.allocatable(QUARTER).as_str()));
    assert_eq!(lab.pod("earlier")["status"]["phase"], "Running");
    lab.kubectl("delete pod earlier").ok();

    four_fit_on_one_gpu_and_the_fifth_waits(&lab);
    a_plugin_may_delete_only_its_own_nodes_pods_with_shares(&lab);
    the_pod_that_overruns_is_evicted_alone(&lab);
    the_cap_is_set_before_the_program_starts(&lab);
    let doctor = gpuslot("doctor").out;
    assert!(doctor.contains("615"), "{doctor}");
}

fn four_fit_on_one_gpu_and_the_fifth_waits(lab: &Lab) {
    until_eq(|| [QUARTER, GPU].map(|resource| OLD_DRIVER.allocatable(resource)), ["4", "3"]);
    until_contains(|| lab.dry_run(&annotated("probe", "share: 12GB")).out, QUARTER);
    let uuids = OLD_DRIVER.machine().uuids_in_pci_order();
    let names = ["greedy", "one", "two", "three"];
    for name in names {
        lab.create(&annotated(name, "share: 12GB"));
    }
    lab.create(&annotated("whole", "h100:3").with("/spec/containers/0/resources", json!({"limits": {QUARTER: 0}})));
    for inside in names.map(|name| lab.inside(name)) {
        assert_eq!((&inside.uuids()[..], inside.get("GPUSLOT_MEMORY_MIB")), (&uuids[..1], Some("20389")));
    }
    let whole = lab.inside("whole");
    assert_eq!((&whole.uuids()[..], whole.get("GPUSLOT_MEMORY_MIB")), (&uuids[1..], None));
    lab.create(&annotated("fifth", "share: 12GB"));
    lab.await_unschedulable("fifth");
}

fn a_plugin_may_delete_only_its_own_nodes_pods_with_shares(lab: &Lab) {
    let delete = |node: Node, pod: &str| {
        let plugin = node.plugin()["metadata"]["name"].as_str().unwrap().to_owned();
        let bound = format!("--bound-object-kind Pod --bound-object-name {plugin}");
        let token = kubectl(&format!("-n gpuslot create token gpuslot-plugin {bound}")).ok();
        let url = format!("https://10.200.0.1:6443/api/v1/namespaces/{}/pods/{pod}?dryRun=All", lab.namespace);
        run("curl", &["-sk", "-XDELETE", &format!("-HAuthorization: Bearer {token}"), &url], "").ok()
    };
    assert!(delete(OLD_DRIVER, "one").contains("deletionTimestamp"));
    assert!(delete(OLD_DRIVER, "whole").contains("only a pod that has a share"));
    assert!(delete(NEW_DRIVER, "one").contains("only about the node that it runs on"));
}

fn the_pod_that_overruns_is_evicted_alone(lab: &Lab) {
    let take = |pod: &str, mib: u32| {
        let script = format!("GPU_LOAD=20,{mib} /bin/sleep 600 >/dev/null 2>&1 &");
        run("kubectl", &["-n", &lab.namespace, "exec", pod, "--", "sh", "-c", &script], "").ok();
    };
    take("one", 20389);
    take("greedy", 25000);
    let began = Instant::now();
    let events = || lab.kubectl("get events --field-selector reason=GPUShareExceeded --no-headers").out;
    let event = until("the event", events, |events| !events.is_empty());
    println!("the pod that overran was named after {:.1?}", began.elapsed());
    assert!(event.contains("pod/greedy") && event.contains("25000 MiB of GPU memory with a share of 20389"), "{event}");

    lab.inside("fifth");
    let running = lab.kubectl("get pods --field-selector status.phase=Running -o name").ok().replace("pod/", "");
    assert_eq!(running, "fifth\none\nthree\ntwo\nwhole");
    assert_eq!(events().lines().count(), 1);
}

fn the_cap_is_set_before_the_program_starts(lab: &Lab) {
    let inside = lab.start(&annotated("capped", "a100-40gb, share: 4GB"));
    assert_eq!(
        (inside.get("GPUSLOT_MEMORY_MIB"), inside.get("GPUSLOT_MEMORY_FRACTION")),
        (Some("5120"), Some("0.700"))
    );
    let limits = MemoryLimit::read_all(&NEW_DRIVER.root().join(LIMITS_LOG)).unwrap();
    let limit = limits.last().unwrap_or_else(|| panic!("{}", NEW_DRIVER.plugin_log()));
    assert_eq!((&limit.uuid, limit.soft, limit.hard), (&inside.uuids()[0], 0, 5120 << 20));
    let id = lab.pod("capped")["status"]["containerStatuses"][0]["containerID"].as_str().unwrap().to_owned();
    assert!(
        limit.cgroup.starts_with("/sys/fs/cgroup") && limit.cgroup.ends_with(&id["containerd://".len()..]),
        "{limit:?}"
    );
    assert!(matches!(&limit.pids[..], [only] if only.comm.as_ref().unwrap().starts_with("runc")), "{limit:?}");
    let share_limit = || kubectl("get gpunode a100 -o json").json()["status"]["shareLimit"].take();
    assert_eq!(share_limit(), json!({"capped": true, "evicts": true}));

    NEW_DRIVER.change(|machine| {
        for gpu in &mut machine.gpus {
            gpu.fail.insert("nvmlDeviceSetMemoryLimits_v1".into(), nvml_sim::UNKNOWN_ERROR);
        }
    });
    lab.start(&annotated("refused", "a100-40gb, share: 4GB"));
    until_contains(|| share_limit().to_string(), r#""capped":false,"evicts":true,"reason":"the driver has refused"#);
}
