//! A node with a whole GPU or two, a time-sliced one and one in MIG mode.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::api::usage::Task;
use crate::gpu::{Booking, DeviceId, Gpu, Mib, Process, Sample, Slice, Xid};
use crate::k8s::cgroup::Cgroup;
use crate::k8s::pod::Pod;
use crate::node::usage::{Census, Holding, Meter, Owners, ThisNode};
use crate::node::{Allocations, Device};

pub const WHOLE: &str = "GPU-a";
pub const SECOND: &str = "GPU-b";
pub const SHARED: &str = "GPU-s";
pub const SLICED: &str = "GPU-m";
/// A process whose cgroup cannot be read.
pub const NOBODY: &str = "?";
pub const HOST: &str = "host";

/// A process: its `POD` or `POD/CONTAINER`, its MiB and its percent.
pub type Load = (&'static str, u64, u32);

pub struct Scene {
    pub meter: Meter,
    pub now: Timestamp,
    pub records: Vec<Task>,
    /// As kubelet names them by default. The lab's do not.
    pub cgroups_name_pods: bool,
    /// NVML tells each process's part in the load.
    pub has_weights: bool,
    pub bookings: Vec<Booking>,
    pub pods: BTreeMap<String, Value>,
}

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

fn devices() -> Vec<Device> {
    let gpu = |uuid: &str| Gpu {
        uuid: uuid.into(),
        model: Some("NVIDIA H100 80GB HBM3".into()),
        memory_mib: Some(Mib(81559)),
        ..Gpu::default()
    };
    let slice = |number| Slice {
        uuid: format!("MIG-{number}").into(),
        gpu_instance: Some(number),
        profile: Some("1g.10gb".into()),
        memory_mib: Some(Mib(9728)),
        ..Slice::default()
    };
    let resource = || Ok("nvidia.com/gpu".parse().unwrap());
    let mut devices = Vec::from([WHOLE, SECOND, SHARED].map(|uuid| Device::new(&gpu(uuid), None, resource())));
    devices.extend([1, 2].map(|number| Device::new(&gpu(SLICED), Some(&slice(number)), resource())));
    devices
}

pub fn new_meter(boot_id: &str) -> Meter {
    let mut meter = Meter::new(ThisNode { name: "node".into(), boot_id: boot_id.into() }, false);
    meter.on_devices(&devices());
    meter
}

fn pod_and_container(name: &str) -> (&str, &str) {
    name.split_once('/').unwrap_or((name, "main"))
}

fn container_id(name: &str) -> String {
    let (pod, container) = pod_and_container(name);
    format!("id-{pod}-{container}")
}

impl Scene {
    pub fn new() -> Self {
        let (records, bookings, pods) = Default::default();
        Self {
            meter: new_meter("first"),
            now: at(0),
            records,
            cgroups_name_pods: true,
            has_weights: true,
            bookings,
            pods,
        }
    }

    pub fn advance(&mut self) {
        self.records.extend(self.meter.advance(self.now).complete.iter().map(Holding::record));
    }

    pub fn wait(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
        self.advance();
    }

    pub fn send_census(&mut self) {
        let pods = Vec::from_iter(self.pods.values().map(|pod| serde_json::from_value::<Pod>(pod.clone()).unwrap()));
        self.meter.on_census(Census::of_pods(pods.iter(), &Allocations::default()), self.now);
        self.advance();
    }

    /// Allocate answers, and kubelet books that in its checkpoint.
    pub fn grant(&mut self, name: &str, ids: &[&str]) {
        let (pod, container) = pod_and_container(name);
        let devices = Vec::from_iter(ids.iter().map(|id| DeviceId::parse(id).unwrap()));
        self.meter.on_granted(&devices, self.now);
        let usage_folder = Some(format!("/run/{pod}-{container}").into());
        self.bookings.push(Booking {
            share: None,
            pod_uid: format!("uid-{pod}"),
            container: container.into(),
            devices,
            usage_folder,
        });
        self.meter.on_bookings(&self.bookings);
    }

    /// The API server shows the container, which has not started. One named `init` is an init container.
    pub fn admit(&mut self, name: &str) {
        let (pod, container) = pod_and_container(name);
        let labels = json!({"nextflow.io/runName": "tiny_curie", "nextflow.io/processName": "ALIGN"});
        let object = self.pods.entry(pod.into()).or_insert(json!({
            "metadata": {"namespace": "lab", "name": pod, "uid": format!("uid-{pod}"), "labels": labels},
            "spec": {"initContainers": [], "containers": []},
            "status": {"phase": "Running", "startTime": self.now, "containerStatuses": []},
        }));
        let list = if container == "init" { "initContainers" } else { "containers" };
        let spec = json!({"name": container, "resources": {"requests": {"nvidia.com/gpu": "1"}}});
        object["spec"][list].as_array_mut().unwrap().push(spec);
    }

    fn set_state(&mut self, name: &str, state: Value) {
        let (pod, container) = pod_and_container(name);
        let statuses = self.pods.get_mut(pod).unwrap()["status"]["containerStatuses"].as_array_mut().unwrap();
        statuses.retain(|status| status["name"] != container);
        let id = format!("containerd://{}", container_id(name));
        statuses.push(json!({"name": container, "containerID": id, "state": state}));
    }

    pub fn show_running(&mut self, name: &str) {
        self.set_state(name, json!({"running": {}}));
        self.send_census();
    }

    pub fn start(&mut self, name: &str, ids: &[&str]) {
        self.grant(name, ids);
        self.admit(name);
        self.show_running(name);
    }

    /// Nobody is told yet.
    pub fn exit(&mut self, name: &str, code: i32) {
        self.set_state(name, json!({"terminated": {"exitCode": code, "finishedAt": self.now}}));
        if let Some(pod) = self.pods.get_mut(name) {
            pod["status"]["phase"] = json!(if code == 0 { "Succeeded" } else { "Failed" });
        }
    }

    /// Nobody is told yet.
    pub fn delete(&mut self, pod: &str) {
        self.pods.remove(pod);
    }

    /// Ends a pod well, and returns its record.
    pub fn finish(&mut self, pod: &str) -> Task {
        self.exit(pod, 0);
        self.send_census();
        self.wait(3);
        self.record_of(pod)
    }

    #[track_caller]
    pub fn record_of(&self, name: &str) -> Task {
        let is_its = |task: &&Task| (task.pod.as_str(), task.container.as_str()) == pod_and_container(name);
        let [record] = Vec::from_iter(self.records.iter().filter(is_its))[..] else {
            panic!("{name} must have one record: {:#?}", self.records);
        };
        record.clone()
    }

    /// Plays these loads on one GPU, with a sample each second.
    pub fn play(&mut self, gpu: &str, seconds: i64, loads: &[Load]) {
        self.play_on_each(seconds, &[(gpu, loads)]);
    }

    pub fn play_on_each(&mut self, seconds: i64, gpus: &[(&str, &[Load])]) {
        for _ in 0..seconds {
            for (gpu, loads) in gpus {
                self.meter.on_sample(self.sample(gpu, loads), self.owners(loads));
            }
            self.wait(1);
        }
    }

    /// Of the next second. On the sliced GPU, the first process is on the first slice and the second on the second.
    pub fn sample(&self, gpu: &str, loads: &[Load]) -> Sample {
        let is_sliced = gpu == SLICED;
        let percent: u32 = loads.iter().map(|load| load.2).sum();
        let process = |(pid, load): (u32, &Load)| Process {
            pid,
            memory_mib: Some(load.1),
            gpu_instance: is_sliced.then_some(pid),
        };
        // As NVML does, it overstates each part where the GPU is idle for some of the time.
        let weights = (1..).zip(loads).filter(|(_, load)| load.2 > 0 && self.has_weights);
        Sample {
            uuid: gpu.into(),
            from: self.now,
            to: self.now + SignedDuration::from_secs(1),
            utilization: (!is_sliced).then_some(f64::from(percent) / 100.0),
            energy_joules: Some(f64::from(60 + 3 * percent)),
            processes: Some((1..).zip(loads).map(process).collect()),
            weights: weights.map(|(pid, load)| (pid, load.2 * 2)).collect(),
        }
    }

    pub fn owners(&self, loads: &[Load]) -> Owners {
        let cgroup = |name: &str| match name {
            NOBODY => None,
            HOST => Some(Cgroup::default()),
            _ => Some(Cgroup {
                pod_uid: self.cgroups_name_pods.then(|| format!("uid-{}", pod_and_container(name).0)),
                container_ids: vec![container_id(name)],
            }),
        };
        (1..).zip(loads).filter_map(|(pid, load)| Some((pid, cgroup(load.0)?))).collect()
    }

    pub fn raise(&mut self, gpu: &str, code: u64, gpu_instance: Option<u32>) {
        self.meter.on_xid(Xid { uuid: gpu.into(), code, gpu_instance }, self.now);
        self.advance();
    }

    /// A new plugin takes over from what this one has stored.
    pub fn restart(&mut self, meanwhile: impl FnOnce(&mut Self)) {
        let stored = serde_json::to_string(self.meter.holdings()).unwrap();
        self.meter = new_meter("first");
        meanwhile(self);
        self.meter.restore(serde_json::from_str(&stored).unwrap());
        self.meter.on_bookings(&self.bookings);
        self.advance();
        self.send_census();
    }
}
