//! All that the plugin knows of its node, and how each input changes it.

mod availability;
mod driver;
mod known_gpus;
mod labels;
mod listing;
mod mode;
mod nvml;
mod problems;
mod requests;
mod shares;
mod snapshot;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use tracing::info;

use super::allocations::Allocations;
use super::caps::Caps;
use super::config::{Config, ConfigRead, Options};
use super::delivery::Delivery;
use super::host::{HostFacts, Processes};
use super::input::{Input, NodeRequests, Now};
use super::occupancy::Occupancy;
use super::problem::{HostRead, Problem};
use super::registration::{ClaimService, Registration};
use super::saved::SavedState;
use super::usage::Overruns;
use super::withdrawal::{ShownNode, Withdrawal};
use crate::api::dra::Mode;
use crate::api::gpu_node::GpuNodeSpec;
use crate::gpu::Uuid;
use driver::{Driver, Observations};

/// For the API server to show us our Node, before we start from what we remember of it.
const NODE_TIMEOUT: Duration = Duration::from_secs(3);
/// Claims keep their GPUs while their driver is upgraded.
const DRA_RETURN_TIME: Duration = Duration::from_secs(300);

pub struct NodeState {
    config: Config,
    /// The GPUs, their health and their cordons.
    saved: SavedState,
    driver: Driver,
    observed: Observations,
    host: HostFacts,
    processes: Processes,
    allocations: Allocations,
    occupancy: Occupancy,
    /// The latest answer, which may be for an earlier load of the driver.
    delivery: Option<Delivery>,
    caps: Caps,
    overruns: Overruns,
    run_folder: Option<PathBuf>,
    registration: Option<Registration>,
    claim_service: Option<ClaimService>,
    /// The mode in which GPUs may be offered. Absent while the other may still hand them out.
    settled_mode: Option<Mode>,
    dra_driver: DraDriver,
    shown: Option<ShownNode>,
    withdrawal: Withdrawal,
    is_leaving: bool,
    start: Start,
    agent_problems: AgentProblems,
}

/// What the plugin waits for when it starts. None of it is waited for twice.
struct Start {
    /// The Node may choose a config or say that the driver must be left alone, so NVML waits for it, but not for ever.
    awaits_node_until: Option<Instant>,
    /// The config that the Node chooses has been read, so NVML may start.
    is_config_chosen: bool,
    awaits_run_folder: bool,
    /// It is known what can be offered.
    are_gpus_known: bool,
}

#[derive(PartialEq)]
enum DraDriver {
    Absent,
    Running,
    MayReturnUntil(Instant),
}

#[derive(Default)]
struct AgentProblems {
    reading_faults: Option<Problem>,
    writing_faults: Option<Problem>,
    writing_usage: Option<Problem>,
    blocked: BTreeSet<HostRead>,
}

/// Why the plugin must not go on.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum MustExit {
    #[error("{0}, and failOnInitError is set")]
    InitError(String),
    #[error("{0}")]
    BadConfigFile(String),
}

impl NodeState {
    /// `stored` is what the fault file held, or why it cannot be read. It fails on flags that cannot be used.
    pub fn new(options: Options, stored: Result<SavedState, Problem>, boot_id: String, now: Now) -> Result<Self> {
        let agent_problems =
            AgentProblems { reading_faults: stored.as_ref().err().cloned(), ..AgentProblems::default() };
        let mut saved = stored.unwrap_or_default();
        if saved.boot_id != boot_id {
            saved.begin_boot(boot_id);
        }
        let start = Start {
            awaits_node_until: Some(now.instant + NODE_TIMEOUT),
            is_config_chosen: false,
            awaits_run_folder: true,
            are_gpus_known: false,
        };
        Ok(Self {
            config: Config::new(options)?,
            saved,
            driver: Driver::Unknown,
            observed: Observations::default(),
            host: HostFacts::default(),
            processes: Processes::default(),
            allocations: Allocations::default(),
            occupancy: Occupancy::default(),
            delivery: None,
            caps: Caps::default(),
            overruns: Overruns::new(),
            run_folder: None,
            registration: None,
            claim_service: None,
            settled_mode: None,
            dra_driver: DraDriver::Absent,
            shown: None,
            withdrawal: Withdrawal::default(),
            is_leaving: false,
            start,
            agent_problems,
        })
    }

    pub fn apply(&mut self, input: Input, now: Now) -> Result<(), MustExit> {
        match input {
            Input::Tick => {}
            Input::Nvml(event) => self.on_nvml_event(event, now)?,
            Input::Host(facts) => self.host = facts,
            Input::Processes(processes) => self.processes = processes,
            Input::Config(read) => self.on_config(read)?,
            Input::Delivery(delivery) => {
                self.delivery = Some(*delivery);
                self.start.are_gpus_known = true;
            }
            Input::Caps(caps) => self.caps = caps,
            Input::Overruns(overruns) => self.overruns = overruns,
            Input::RunFolder(folder) => {
                // It is kept on the host all the same, for the containers that have it already.
                self.run_folder = folder.filter(|_| self.config.options.mount_run);
                self.start.awaits_run_folder = false;
            }
            Input::Stored(outcome) => self.agent_problems.writing_faults = outcome.err(),
            Input::UsageStored(outcome) => self.agent_problems.writing_usage = outcome.err(),
            Input::Blocked(read) => {
                self.agent_problems.blocked.insert(read);
            }
            Input::Unblocked(read) => self.agent_problems.blocked.retain(|blocked| *blocked != read),
            Input::Registration(registration) => self.registration = Some(registration),
            Input::ClaimService(service) => self.claim_service = Some(service),
            Input::ClaimsFound => self.on_claims_found(),
            Input::DraDriver(true) => self.dra_driver = DraDriver::Running,
            Input::DraDriver(false) if self.dra_driver == DraDriver::Running => {
                self.dra_driver = DraDriver::MayReturnUntil(now.instant + DRA_RETURN_TIME);
            }
            Input::DraDriver(false) => {}
            Input::Allocations(allocations) => {
                self.occupancy.remember_holders(&self.allocations, now.instant);
                self.allocations = allocations;
            }
            Input::Node(requests) => self.on_node(requests),
            // Nothing could ever tell us that a remembered pause is over.
            Input::NoApiServer => self.on_node(NodeRequests {
                config_label: self.saved.config_label.clone().unwrap_or_default(),
                mode_label: self.saved.mode_label.clone(),
                pause: None,
            }),
            Input::Shown(node) => self.shown = Some(ShownNode::after(self.shown.take(), *node, now.instant)),
            Input::Spec(spec) => self.on_spec(spec),
            Input::Leaving => self.is_leaving = true,
        }
        self.catch_up(now);
        self.advance_listing(now);
        if self.follow_mode() {
            self.advance_listing(now);
        }
        Ok(())
    }

    /// A folder of configs is mended while we wait, and its faults are reported on the Node. A lone file is not.
    fn on_config(&mut self, read: ConfigRead) -> Result<(), MustExit> {
        self.config.on_read(read, &mut self.saved.last_good_config);
        let can_go_on = self.config.settings.is_some() || self.config.options.source.config_dir.is_some();
        match &self.config.error {
            Some(cause) if !can_go_on => Err(MustExit::BadConfigFile(cause.clone())),
            _ => Ok(()),
        }
    }

    fn on_node(&mut self, NodeRequests { config_label, pause, mode_label }: NodeRequests) {
        self.saved.mode_label = mode_label;
        self.saved.config_label = Some(config_label);
        self.saved.pause = pause;
        self.start.awaits_node_until = None;
    }

    fn on_spec(&mut self, spec: GpuNodeSpec) {
        for (uuid, since) in &spec.clear_faults {
            let uuid = Uuid::from(uuid.as_str());
            if self.saved.records.fault(&uuid).is_some_and(|fault| fault.since.to_string() == *since) {
                self.forgive(&uuid);
            }
        }
        self.saved.spec = spec;
    }

    /// The GPU returns once it has been checked again. This is also how one that was taken out stops being listed.
    fn forgive(&mut self, uuid: &Uuid) {
        info!(gpu = uuid.as_str(), "forgetting the fault, as an administrator asked");
        self.saved.records.of(uuid).forgive();
        self.observed.watched.remove(uuid);
        let was_unreachable = self.observed.unreachable.remove(uuid);
        if was_unreachable {
            self.saved.gpus.retain(|gpu| gpu.uuid != *uuid || self.host.on_bus(gpu.pci.as_deref()).is_some());
        }
    }

    /// Does what only waited for the time to come.
    fn catch_up(&mut self, now: Now) {
        for gpu in &self.saved.gpus {
            self.saved.records.of(&gpu.uuid).end_fault_if_due(now.timestamp);
        }
        if self.start.awaits_node_until.is_some_and(|deadline| deadline <= now.instant) {
            self.start.awaits_node_until = None;
        }
        if matches!(self.dra_driver, DraDriver::MayReturnUntil(deadline) if deadline <= now.instant) {
            self.dra_driver = DraDriver::Absent;
        }
        let has_wanted_config = self.config.label.is_some() && self.config.label == self.config_label();
        if self.start.awaits_node_until.is_none() && has_wanted_config {
            self.start.is_config_chosen = true;
        }
    }

    fn has_dra_driver(&self) -> bool {
        self.dra_driver != DraDriver::Absent
    }

    /// What Allocate hands out for the driver that runs now, once that is known.
    fn current_delivery(&self) -> Option<&Delivery> {
        let watch = self.driver.watch()?;
        self.delivery.as_ref().filter(|delivery| delivery.epoch == watch.epoch)
    }

    /// The label for which the config file is to be read. The wrong file could share a GPU that should be whole, so
    /// there is none until the Node's choice is known or remembered.
    pub fn config_label(&self) -> Option<String> {
        match self.config.options.source.config_dir {
            Some(_) => self.saved.config_label.clone(),
            None => Some(String::new()),
        }
    }

    pub fn saved(&self) -> &SavedState {
        &self.saved
    }
}
