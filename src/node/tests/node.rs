//! A node's state, with a stand-in for the agent around it.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::api::gpu_node::{Holder, State};
use crate::gpu::{
    BusGpu, Capability, DeviceId, Gpu, Installation, Inventory, Mib, NvmlEvent, Readings, ResourceName, Slice, Survey,
    Xid,
};
use crate::node::config::{ConfigFile, ConfigRead, Found, Options};
use crate::node::delivery::{Delivery, Variable};
use crate::node::{Allocation, Allocations, HostFacts, Input, NodeState, Now, Registration, SavedState, Snapshot};

pub const GPU: &str = "nvidia.com/gpu";
pub const HALVES: &str = "sharing: {timeSlicing: {resources: [{name: gpu, replicas: 2}]}}";

pub struct TestNode {
    pub state: NodeState,
    pub now: Now,
    /// What NVML would find, and the bus shows.
    pub gpus: Vec<Gpu>,
    pub epoch: String,
}

/// `GPU-0`, `GPU-1` and so on, in PCI order.
pub fn h100s(count: u32) -> Vec<Gpu> {
    let gpu = |number| Gpu {
        uuid: format!("GPU-{number}").into(),
        minor: Some(number),
        pci: Some(format!("0000:1{number}:00.0")),
        model: Some("NVIDIA H100 80GB HBM3".into()),
        memory_mib: Some(Mib(81559)),
        capability: Some(Capability { major: 9, minor: 0 }),
        ..Gpu::default()
    };
    (0..count).map(gpu).collect()
}

/// The slices of `GPU-3` are `MIG-3-0`, `MIG-3-1` and so on, and their instances count from 0.
pub fn slice(gpu: &mut Gpu, profiles: &[&str]) {
    let mut slices = Vec::new();
    for (profile, index) in profiles.iter().zip(0..) {
        slices.push(Slice {
            uuid: format!("{}-{index}", gpu.uuid.replace("GPU", "MIG")).into(),
            index,
            profile: Some((*profile).into()),
            gpu_instance: Some(index),
            memory_mib: Some(Mib(9984)),
            capability_files: vec![format!("/dev/nvidia-caps/nvidia-cap{index}")],
            ..Slice::default()
        });
    }
    gpu.slices = Some(slices);
}

pub fn ids(texts: &[&str]) -> Vec<DeviceId> {
    texts.iter().map(|text| DeviceId::parse(text).unwrap()).collect()
}

pub fn resource(name: &str) -> ResourceName {
    name.parse().unwrap()
}

/// The pod's UID is its name.
pub fn allocation(pod: &str, id: &str) -> Allocation {
    Allocation {
        device: DeviceId::parse(id).unwrap(),
        resource: GPU.into(),
        holder: Holder { namespace: "ns".into(), pod: pod.into(), container: "main".into(), ..Holder::default() },
        pod_uid: Some(pod.into()),
        share: None,
    }
}

/// The pods are known, and none is on its way.
pub fn settled() -> Allocations {
    Allocations { is_complete: true, pods: Some(Default::default()), ..Allocations::default() }
}

pub fn config(label: &str, text: &str) -> Input {
    Input::Config(ConfigRead {
        label: label.into(),
        found: Found::File(ConfigFile { path: "/config".into(), text: text.into() }),
    })
}

impl TestNode {
    /// It has had no input yet.
    pub fn starting(gpus: Vec<Gpu>, flags: &[&str], saved: SavedState) -> Self {
        let now = Now { instant: Instant::now(), timestamp: Timestamp::UNIX_EPOCH };
        let state = NodeState::new(Options::from_flags(flags), Ok(saved), "boot".into(), now).unwrap();
        Self { state, now, gpus, epoch: "first".into() }
    }

    pub fn serving(gpus: Vec<Gpu>, flags: &[&str]) -> Self {
        let mut node = Self::starting(gpus, flags, SavedState::default());
        node.start();
        node
    }

    pub fn start(&mut self) {
        self.apply(Input::NoApiServer);
        self.apply(config("", ""));
        self.apply(Input::RunFolder(Some("/state/bin".into())));
        self.hold(Vec::new());
        self.survey();
        self.apply(Input::Registration(Registration::Registered));
    }

    pub fn apply(&mut self, input: Input) {
        self.state.apply(input, self.now).unwrap();
    }

    pub fn wait(&mut self, seconds: u64) {
        self.now.instant += Duration::from_secs(seconds);
        self.now.timestamp += Duration::from_secs(seconds);
        self.apply(Input::Tick);
    }

    /// A new child opens the GPUs that are not to be hidden, and the driver is prepared for them.
    pub fn survey(&mut self) {
        self.survey_without(&[]);
    }

    /// Likewise, but the GPUs with these minor numbers do not answer.
    pub fn survey_without(&mut self, dead: &[u32]) {
        let on_bus =
            |gpu: &Gpu| BusGpu { address: gpu.pci.clone().unwrap(), class: "0x030200".into(), has_driver: true };
        self.apply(Input::Host(HostFacts { bus: self.gpus.iter().map(on_bus).collect(), ..HostFacts::default() }));
        let wanted = self.state.watch_config();
        let hidden = &wanted.cordoned | &wanted.faulty;
        let survey = self.survey_of(|gpu| !gpu.is_among(&hidden) && !dead.contains(&gpu.minor.unwrap()));
        self.apply(Input::Nvml(NvmlEvent::Watching { survey, installation: Installation::default(), hidden }));
        self.deliver(|_| {});
    }

    /// A child looks at one closed GPU, which shows no symptom.
    pub fn look_at(&mut self, minor: u32) {
        let survey = self.survey_of(|gpu| gpu.minor == Some(minor));
        self.apply(Input::Nvml(NvmlEvent::Looked { minor, survey }));
    }

    fn survey_of(&self, opens: impl Fn(&Gpu) -> bool) -> Box<Survey> {
        let gpus: Vec<_> = self.gpus.iter().filter(|gpu| opens(gpu)).cloned().collect();
        let readings = gpus.iter().map(|gpu| (gpu.uuid.clone(), Readings::default())).collect();
        let mut inventory = Inventory { driver_version: Some("580.65.06".into()), gpus, ..Inventory::default() };
        // Neighbours are joined in pairs.
        for pair in self.gpus.chunks_exact(2) {
            inventory.links.set(&pair[0].uuid, &pair[1].uuid, 100);
        }
        Box::new(Survey { epoch: self.epoch.clone(), inventory, readings, isolation_error: None })
    }

    /// Answers the node's needs, with `change` made to a delivery in which nothing is wrong.
    pub fn deliver(&mut self, change: impl FnOnce(&mut Delivery)) {
        let Some(needs) = self.state.delivery_needs() else {
            return;
        };
        let mut delivery = Delivery {
            epoch: needs.epoch.clone(),
            toolkit_ids: needs
                .watched_devices()
                .map(|device| (device.uuid.clone(), device.toolkit_id.clone()))
                .collect(),
            dev_root: "/".into(),
            variable: Variable::Ids,
            ..Delivery::default()
        };
        change(&mut delivery);
        self.apply(Input::Delivery(delivery.into()));
    }

    pub fn poll(&mut self, uuid: &str, readings: Readings) {
        self.apply(Input::Nvml(NvmlEvent::Readings([(uuid.into(), readings)].into())));
    }

    pub fn raise(&mut self, uuid: &str, code: u64, gpu_instance: Option<u32>) {
        self.apply(Input::Nvml(NvmlEvent::Xid(Xid { uuid: uuid.into(), code, gpu_instance })));
    }

    /// These are then all the allocations that there are.
    pub fn hold(&mut self, all: Vec<Allocation>) {
        self.apply(Input::Allocations(Allocations { all, ..settled() }));
    }

    pub fn snapshot(&self) -> Snapshot {
        self.state.snapshot()
    }

    pub fn states(&self) -> Vec<State> {
        self.snapshot().devices.iter().map(|device| device.state()).collect()
    }

    /// Why the device at this position is unavailable.
    pub fn reason(&self, position: usize) -> String {
        self.snapshot().devices[position].unavailable.as_ref().expect("it is available").to_string()
    }

    pub fn problems(&self) -> Vec<&'static str> {
        self.snapshot().problems.iter().map(|problem| problem.reason()).collect()
    }

    /// The IDs that kubelet is told are healthy.
    pub fn offered(&self, name: &str) -> Vec<String> {
        let snapshot = self.snapshot();
        let offer = snapshot.listing.offer(&resource(name));
        let available = offer.devices.iter().filter(|device| device.standing.is_healthy());
        available.flat_map(|device| device.ids()).map(|id| id.to_string()).collect()
    }
}
