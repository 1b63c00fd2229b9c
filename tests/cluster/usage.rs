//! What tasks held and used. A process that runs `sleep` with `GPU_LOAD=PERCENT,MIB` plays that load on its GPUs.

use serde_json::{Value, json};

use crate::lab::*;
use crate::objects::*;
use crate::wait::{until, until_contains, until_eq};

/// The manual's bound on the error in a task's busy time, on one GPU.
pub const BUSY_SECONDS_ERROR: f64 = 1.0;

fn playing(name: &str, request: &str, script: &str) -> Value {
    annotated(name, request).with("/spec/containers/0/command", json!(["sh", "-c", script]))
}

pub fn busy_seconds(figures: &Value) -> f64 {
    figures["meanUtilization"].as_f64().unwrap() * figures["measuredSeconds"].as_f64().unwrap()
}

#[track_caller]
fn assert_figures(record: &Value, seconds_busy: f64, peak_mib: u64) {
    assert!((busy_seconds(record) - seconds_busy).abs() <= BUSY_SECONDS_ERROR, "{record}");
    assert_eq!(record["peakMemoryMiB"], peak_mib, "{record}");
}

impl Lab {
    pub fn usage(&self, flags: &str) -> Value {
        gpuslot(&format!("usage -n {} -o json {flags}", self.namespace)).json()
    }

    /// Waits until just these containers have records and all have ended. Each is `POD/CONTAINER`.
    fn await_records<const N: usize>(&self, names: [&str; N]) -> [Value; N] {
        let tasks = || self.usage("")["tasks"].as_array().unwrap().clone();
        let tasks =
            until("the records", tasks, |tasks| tasks.len() == N && tasks.iter().all(|task| task["end"].is_string()));
        let name_of =
            |task: &Value| format!("{}/{}", task["pod"].as_str().unwrap(), task["container"].as_str().unwrap());
        names.map(|name| tasks.iter().find(|task| name_of(task) == name).expect(name).clone())
    }
}

#[test]
fn short_tasks_have_records_after_their_pods_and_the_plugin_have_gone() {
    let node = Node::A100;
    let lab = Lab::using(&[node]);
    lab.create(&playing("brief", "a100-40gb", "GPU_LOAD=90,9000 /bin/sleep 3; true"));
    lab.create(&playing("lopsided", "a100-40gb:2", "GPU_LOAD=100,2000,1 /bin/sleep 4; true"));
    let mut prepare =
        container("prepare").with("/command", json!(["sh", "-c", "GPU_LOAD=100,30000 /bin/sleep 3; true"]));
    prepare["resources"] = json!({"limits": {GPU: 1}});
    let staged = playing("staged", "a100-40gb", "GPU_LOAD=50,1000 /bin/sleep 6; true");
    lab.create(&staged.with("/spec/initContainers", json!([prepare])));
    for pod in ["brief", "lopsided", "staged"] {
        lab.kubectl(&format!("wait pod/{pod} --for jsonpath={{.status.phase}}=Succeeded --timeout 90s")).ok();
        lab.kubectl(&format!("delete pod {pod} --wait=false")).ok();
    }
    let names = ["brief/main", "lopsided/main", "staged/prepare", "staged/main"];
    let records = lab.await_records(names);
    let [brief, lopsided, prepare, staged] = &records;
    assert_figures(brief, 2.7, 9000);
    assert_figures(lopsided, 4.0, 2000);
    assert_eq!((&lopsided["unusedGpus"], &brief["unusedGpus"]), (&json!(1), &json!(0)));
    // Kubelet tells a moment late that the GPU has changed hands, so the two are exact only together.
    assert!((busy_seconds(prepare) + busy_seconds(staged) - 6.0).abs() <= BUSY_SECONDS_ERROR, "{prepare} {staged}");
    assert_eq!((&prepare["peakMemoryMiB"], &staged["peakMemoryMiB"]), (&json!(30000), &json!(1000)));
    assert_eq!((&prepare["end"], &prepare["gpus"]), (&staged["start"], &staged["gpus"]));

    let events = || lab.kubectl("get events --field-selector reason=GPUUsage --no-headers").ok();
    let events = until("an event for each", events, |events| events.lines().count() == names.len());
    assert!(events.contains("container main held 1 NVIDIA A100-SXM4-40GB for"), "{events}");
    assert!(events.contains("peak memory 8.8 GiB of 40"), "{events}");

    node.restart_plugin();
    node.await_all_free();
    assert_eq!(lab.await_records(names), records);
}

#[test]
fn two_pods_on_a_time_sliced_gpu_each_get_and_read_their_own_figures() {
    let node = Node::L40S;
    let mut lab = Lab::using(&[node]);
    node.use_config(&mut lab, "shared");
    until_eq(|| node.allocatable("nvidia.com/gpu.shared"), "3");
    until_eq(|| lab.dry_run(&annotated("probe", "l40s, shared: true")).code, Some(0));
    for (name, load) in [("large", "60,20000"), ("small", "20,3000")] {
        let look = "ls -A $(dirname $GPUSLOT_USAGE_FILE); touch $GPUSLOT_USAGE_FILE; cat $GPUSLOT_USAGE_FILE";
        lab.create(&playing(name, "l40s, shared: true", &format!("GPU_LOAD={load} /bin/sleep 15; {look}")));
    }
    let [large, small] = lab.await_records(["large/main", "small/main"]);
    assert_eq!(large["gpus"], small["gpus"]);
    let overlap = large["start"].as_str() < small["end"].as_str() && small["start"].as_str() < large["end"].as_str();
    assert!(overlap, "{large} {small}");
    assert_figures(&large, 9.0, 20000);
    assert_figures(&small, 3.0, 3000);

    for (name, peak) in [("large", 20000), ("small", 3000)] {
        let log = lab.kubectl(&format!("logs {name}")).ok();
        let own: Value = serde_json::from_str(log.lines().find(|line| line.starts_with('{')).unwrap()).unwrap();
        assert_eq!((&own["pod"], &own["peakMemoryMiB"]), (&json!(name), &json!(peak)));
        assert!(log.contains("Read-only file system") && log.matches("podUid").count() == 1, "{log}");
    }
}

#[test]
fn doctor_says_what_a_failed_pod_had_and_that_it_probably_ran_out_of_memory() {
    let node = Node::MIXED;
    let lab = Lab::using(&[node]);
    let script =
        "GPU_LOAD=80,22500 /bin/sleep 600 & until grep -q xids $GPUSLOT_USAGE_FILE; do sleep 0.2; done; exit 7";
    lab.create(&playing("hungry", "a10", script));
    until_eq(|| lab.usage("")["tasks"][0]["peakMemoryMiB"].clone(), 22500);
    until_contains(|| gpuslot("status mixed").ok(), "/hungry; held ");
    node.raise(1, 31);
    lab.await_records(["hungry/main"]);

    let doctor = || gpuslot(&format!("doctor hungry -n {}", lab.namespace));
    let while_there = doctor();
    lab.kubectl("delete pod hungry").ok();
    for outcome in [while_there, doctor()] {
        assert_eq!(outcome.code, Some(1), "{outcome:?}");
        for fact in ["code 7", "NVIDIA A10", "22.0 GiB of 22", "Xid 31", "out of GPU memory"] {
            assert!(outcome.out.contains(fact), "{fact}: {outcome:?}");
        }
    }
}
