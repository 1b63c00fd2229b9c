//! From what the plugin knows to what it tells kubelet and the cluster.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::holders::Holding;
use super::kubelet::Standing;
use super::kubelet::offer::{Handover, Item, Offer, Offers, cdi_name};
use super::layout::{self, EXCLUDED, Unit};
use super::publish::labels::NodeLabels;
use super::settings::{OccupancyMode, Settings};
use super::state::{Driver, State};
use super::{cdi, problems};
use crate::gpu::node::{self, GpuNodeStatus, GpuStatus, Phase, Problem};
use crate::gpu::uuid_of;

/// Keeps a `GpuNode` small where a GPU has hundreds of replicas.
const MOST_HOLDERS: usize = 32;
const CONTROL_FILES: [&str; 4] = ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    pub status: GpuNodeStatus,
    /// Absent while we cannot tell what is true, so that the Node keeps the labels that it has.
    pub labels: Option<NodeLabels>,
    pub holdings: Vec<Holding>,
    pub is_ready: bool,
}

/// Why a unit is not offered.
struct Objection {
    state: node::State,
    reason: String,
    remedy: Option<String>,
}

struct Viewer<'a> {
    state: &'a State,
    settings: &'a Settings,
    dev_root: PathBuf,
}

pub fn view(state: &State) -> (View, Offers) {
    let phase = phase(state);
    let mut status = GpuNodeStatus {
        phase,
        driver_version: state.live.inventory.driver_version.clone(),
        ..GpuNodeStatus::default()
    };
    let (mut offers, mut labels) = (Offers::new(), None);
    if let Some(settings) = state.settings.as_ref().filter(|_| phase != Phase::Starting) {
        let viewer = Viewer { state, settings, dev_root: dev_root(state, settings) };
        let units = layout::units(&state.memory.gpus, &state.arguments, settings, &mut status.problems);
        let handover = Arc::new(viewer.handover(&mut status.problems));
        for (resource, units) in layout::by_resource(&units) {
            offers.insert(resource.into(), Arc::new(viewer.offer(&units, handover.clone())));
        }
        status.gpus = units.iter().map(|unit| viewer.status(unit)).collect();
        status.problems.extend(viewer.cdi_problem(&units));
        if matches!(phase, Phase::Serving | Phase::NoGpus) {
            labels = Some(NodeLabels::new(state, settings, &units));
        }
    }
    status.problems.extend(problems::of(state, phase));
    summarise(&mut status);
    let is_ready = phase != Phase::Starting
        && (offers.is_empty() || matches!(state.live.standing, Some(Standing::Registered | Standing::Rival(_))));
    (View { status, labels, holdings: state.live.held.holdings.clone(), is_ready }, offers)
}

fn phase(state: &State) -> Phase {
    let (live, has_gpus) = (&state.live, !state.memory.gpus.is_empty());
    match &live.driver {
        Driver::Unknown if !live.hung.everything => Phase::Starting,
        _ if state.settings.is_none() && live.config_problem.is_none() => Phase::Starting,
        _ if matches!(live.standing, Some(Standing::Rival(_))) => Phase::StandingDown,
        Driver::Released => Phase::Released,
        Driver::Absent { has_hardware: false, .. } if !has_gpus => Phase::NoGpus,
        Driver::Absent { .. } | Driver::Unknown => Phase::WaitingForDriver,
        Driver::Running if !has_gpus && live.inventory.unreadable.is_empty() && live.hung.indices.is_empty() => {
            Phase::NoGpus
        }
        Driver::Running => Phase::Serving,
    }
}

fn summarise(status: &mut GpuNodeStatus) {
    let count = |state| status.gpus.iter().filter(|gpu| gpu.state == state).count() as u32;
    (status.total, status.free, status.unhealthy) =
        (status.gpus.len() as u32, count(node::State::Free), count(node::State::Unhealthy));
    let models: BTreeSet<_> = status.gpus.iter().filter_map(|gpu| gpu.model.as_deref()).collect();
    status.model = Vec::from_iter(models).join(", ");
}

/// A driver that runs in a container has the device files in its own root.
fn dev_root(state: &State, settings: &Settings) -> PathBuf {
    let installation = settings.driver_root.join(state.live.inventory.installation);
    let has_devices = |root: &PathBuf| state.host.has(root.join("dev/nvidiactl"));
    settings.dev_root.clone().or(Some(installation).filter(has_devices)).unwrap_or_else(|| "/".into())
}

impl Objection {
    fn new(state: node::State, reason: impl Into<String>, remedy: impl Into<String>) -> Option<Self> {
        Some(Self { state, reason: reason.into(), remedy: Some(remedy.into()).filter(|remedy| !remedy.is_empty()) })
    }
}

impl Viewer<'_> {
    fn has_file(&self, file: &str) -> bool {
        self.state.host.has(self.dev_root.join(Path::new(file.trim_start_matches('/'))))
    }

    fn handover(&self, problems: &mut Vec<Problem>) -> Handover {
        let mut extra_cdi_devices = Vec::new();
        for extra in self.settings.extras.iter().filter(|_| self.settings.uses_cdi()) {
            let name = format!("nvidia.com/{extra}=all");
            match self.state.live.cdi.objection(&name, &[]) {
                None => extra_cdi_devices.push(name),
                Some(cause) => {
                    let remedy = format!(
                        "On the node, run `nvidia-ctk cdi generate --mode={extra} --class={extra} --output=/var/run/cdi/{extra}.yaml`"
                    );
                    problems.push(Problem::new("CdiSpecIncomplete", cause, remedy));
                }
            }
        }
        Handover {
            settings: self.settings.clone(),
            cuda_visible_devices: self.state.arguments.cuda_visible_devices,
            dev_root: self.dev_root.clone(),
            control_files: CONTROL_FILES.into_iter().filter(|file| self.has_file(file)).map(Into::into).collect(),
            run_folder: self.state.live.run_folder.clone(),
            extra_cdi_devices,
        }
    }

    fn cdi_objection(&self, unit: &Unit) -> Option<String> {
        let name = self.settings.uses_cdi().then(|| cdi_name(self.settings, unit.uuid(), &unit.index()))?;
        self.state.live.cdi.objection(&name, &unit.files())
    }

    fn cdi_problem(&self, units: &[Unit]) -> Option<Problem> {
        let cause = units.iter().filter(|unit| unit.resource.is_ok()).find_map(|unit| self.cdi_objection(unit))?;
        Some(Problem::new("CdiSpecIncomplete", cause, cdi::REMEDY))
    }

    fn holdings<'a>(&'a self, unit: &'a Unit) -> impl Iterator<Item = &'a Holding> {
        // After a change of strategy, the holder of a whole GPU holds each slice, and that of a slice the whole.
        let parts = unit.gpu.slices.iter().flatten().filter(|_| unit.slice.is_none()).map(|slice| slice.uuid.as_str());
        let overlapping = parts.chain([unit.uuid(), &unit.gpu.uuid]);
        let holdings = self.state.live.held.holdings.iter();
        holdings.filter(move |holding| overlapping.clone().any(|uuid| uuid == uuid_of(&holding.id)))
    }

    fn objection(&self, unit: &Unit) -> Option<Objection> {
        use node::State::{Allocated, Cordoned, Unhealthy, Unknown};
        let (State { memory, live, arguments, .. }, gpu) = (self.state, unit.gpu);
        let node = arguments.node_name.as_deref().unwrap_or("NODE");
        let cordon = memory.spec.cordon_all.as_ref().map(|all| (all, "--all".into()));
        if let Some((cordon, which)) =
            cordon.or_else(|| Some((memory.spec.cordons.get(&gpu.uuid)?, gpu.index.to_string())))
        {
            let reason = if cordon.reason.is_empty() { "no reason given" } else { &cordon.reason };
            return Objection::new(Cordoned, reason, format!("Run `gpuslot uncordon {node} {which}` when it is ready"));
        }
        if let Err(reason) = unit.resource {
            return Objection::new(if reason == EXCLUDED { Cordoned } else { Unknown }, reason, "");
        }
        if let Some(fault) = memory
            .records
            .fault(&gpu.uuid)
            .filter(|fault| fault.concerns(unit.slice.and_then(|slice| slice.gpu_instance)))
        {
            return Objection::new(Unhealthy, &fault.cause, fault.advice(node, gpu.index));
        }
        if live.hung.everything || live.hung.indices.contains(&gpu.index) {
            return Objection::new(
                Unhealthy,
                "an NVML call has hung, so it cannot be watched",
                "It returns when the call does; if not, reboot the node",
            );
        }
        if !live.watched.contains(&gpu.uuid) {
            return Objection::new(
                Unknown,
                if live.driver == Driver::Running { "not checked yet" } else { "the driver is not running" },
                "",
            );
        }
        if gpu.minor.is_none() || unit.slice.is_some_and(|slice| slice.capability_files.is_empty()) {
            return Objection::new(
                Unhealthy,
                "the driver does not name its device files",
                "Check `nvidia-smi -q` on the node",
            );
        }
        if let Some(file) = unit.files().into_iter().find(|file| !self.has_file(file)) {
            return Objection::new(
                Unhealthy,
                format!("{file} is missing"),
                "Run `nvidia-smi` as root on the node, which makes it",
            );
        }
        if let Some(cause) = self.cdi_objection(unit) {
            return Objection::new(Unhealthy, cause, cdi::REMEDY);
        }
        // Kubelet books by name and ID, so after a change of either it would give this GPU a second time.
        let is_booked_otherwise = |holding: &&Holding| {
            let is_replica = holding.id.contains("::");
            Ok(&holding.resource) != unit.resource.as_ref()
                || is_replica != unit.replicas.is_some()
                || uuid_of(&holding.id) != unit.uuid()
        };
        let earlier = self.holdings(unit).find(is_booked_otherwise)?;
        Objection::new(Allocated, format!("held as {} under earlier settings", earlier.resource), "")
    }

    fn has_strays(&self, unit: &Unit) -> bool {
        self.holdings(unit).next().is_none() && !self.state.live.occupancy.strays(unit.uuid()).is_empty()
    }

    fn offer(&self, units: &[&Unit], handover: Arc<Handover>) -> Offer {
        let withholds = self.state.arguments.occupancy == OccupancyMode::Withhold;
        let item = |unit: &&Unit| {
            let (objection, has_strays) = (self.objection(unit), self.has_strays(unit));
            Item {
                uuid: unit.uuid().into(),
                index: unit.index(),
                numa: unit.gpu.numa,
                is_slice: unit.slice.is_some(),
                replicas: unit.replicas,
                files: unit.files(),
                is_available: objection.is_none() && !(has_strays && withholds),
                refusal: objection
                    .filter(|objection| matches!(objection.state, node::State::Unhealthy | node::State::Allocated))
                    .map(|objection| objection.reason),
                is_last_resort: has_strays,
            }
        };
        let are_whole = units.iter().all(|unit| unit.slice.is_none() && unit.replicas.is_none());
        let score =
            |a: &Unit, b: &Unit| a.gpu.links.get(&b.gpu.uuid).min(b.gpu.links.get(&a.gpu.uuid)).copied().unwrap_or(0);
        let scores = units.iter().filter(|_| are_whole).map(|a| units.iter().map(|b| score(a, b)).collect());
        Offer { items: units.iter().map(item).collect(), scores: scores.collect(), handover }
    }

    fn status(&self, unit: &Unit) -> GpuStatus {
        let card = unit.card();
        let holders: BTreeSet<_> = self.holdings(unit).map(|holding| holding.holder.clone()).collect();
        let in_use = self.holdings(unit).map(|holding| &holding.id).collect::<BTreeSet<_>>().len() as u32;
        let processes = if self.has_strays(unit) { self.state.live.occupancy.strays(unit.uuid()) } else { Vec::new() };
        let objection = self.objection(unit);
        let state = match &objection {
            Some(objection) => objection.state,
            None if !holders.is_empty() => node::State::Allocated,
            None if !processes.is_empty() => node::State::Occupied,
            None => node::State::Free,
        };
        GpuStatus {
            uuid: unit.uuid().into(),
            index: unit.index(),
            parent: unit.slice.map(|_| unit.gpu.uuid.clone()),
            model: card.model,
            profile: card.profile,
            memory_mib: card.memory_mib,
            pci: unit.gpu.pci.clone(),
            resource: unit.resource.clone().ok(),
            replicas: unit.replicas,
            free_replicas: unit.replicas.map(|replicas| {
                if objection.is_none() && processes.is_empty() { replicas.saturating_sub(in_use) } else { 0 }
            }),
            fault_since: self.state.memory.records.fault(&unit.gpu.uuid).map(|fault| fault.since.to_string()),
            remedy: objection.as_ref().and_then(|objection| objection.remedy.clone()),
            reason: objection.map(|objection| objection.reason),
            holders: holders.into_iter().take(MOST_HOLDERS).collect(),
            processes,
            state,
        }
    }
}
