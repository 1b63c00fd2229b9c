//! How each report of NVML changes the node's state.

use std::collections::{BTreeMap, BTreeSet};

use tracing::info;

use super::driver::{Driver, Watch};
use super::{MustExit, NodeState, known_gpus};
use crate::gpu::{Failure, Gpu, Installation, NvmlEvent, Process, Readings, Survey, Uuid, Xid};
use crate::node::config::OccupancyMode;
use crate::node::health::{Circumstances, symptom_of_xid};
use crate::node::input::Now;
use crate::node::occupancy::Evidence;

impl NodeState {
    pub(super) fn on_nvml_event(&mut self, event: NvmlEvent, now: Now) -> Result<(), MustExit> {
        match event {
            NvmlEvent::Absent(cause) => self.on_absent(cause)?,
            NvmlEvent::Released => self.lose_driver(Driver::Released),
            NvmlEvent::Watching { survey, installation, hidden } => {
                self.on_watching(*survey, installation, hidden, now)
            }
            NvmlEvent::NotWatching => {
                self.observed.inventory.gpus.clear();
                self.observed.watched.clear();
            }
            NvmlEvent::Looked { minor, survey } => self.on_survey(*survey, |gpu| gpu.minor == Some(minor), now),
            NvmlEvent::Readings(readings) => self.on_readings(readings, now),
            NvmlEvent::Xid(xid) => self.on_xid(xid, now),
            NvmlEvent::Stuck(stuck) => self.on_stuck(stuck),
        }
        Ok(())
    }

    fn circumstances(&self, now: Now) -> Circumstances {
        Circumstances {
            now: now.timestamp,
            epoch: self.observed.epoch.clone(),
            backoff: self.config.options.fault_backoff,
        }
    }

    /// `failOnInitError` is about the first try only.
    fn on_absent(&mut self, cause: String) -> Result<(), MustExit> {
        if self.driver == Driver::Unknown {
            if self.config.settings.as_ref().is_some_and(|settings| settings.fail_on_init_error) {
                return Err(MustExit::InitError(cause));
            }
            info!("no GPUs until an NVIDIA driver comes: {cause}");
        }
        self.lose_driver(Driver::Absent { cause });
        Ok(())
    }

    fn lose_driver(&mut self, driver: Driver) {
        self.driver = driver;
        self.start.are_gpus_known = true;
        self.observed.watched.clear();
        self.observed.usage.clear();
    }

    fn on_stuck(&mut self, stuck: BTreeMap<u32, Failure>) {
        let minors = stuck.keys().copied().collect();
        for gpu in self.saved.gpus.iter().filter(|gpu| gpu.is_among(&minors)) {
            self.observed.watched.remove(&gpu.uuid);
        }
        self.observed.inventory.gpus.retain(|gpu| !gpu.is_among(&minors));
        self.observed.stuck = stuck;
        self.start.are_gpus_known = true;
    }

    fn on_xid(&mut self, Xid { uuid, code, gpu_instance }: Xid, now: Now) {
        let counts = self.observed.xid_counts.entry(uuid.clone()).or_default();
        let count = *counts.entry(code).and_modify(|count| *count += 1).or_insert(1);
        let options = &self.config.options;
        let Some(symptom) = symptom_of_xid(code, &options.ignore_xids, &options.fatal_xids) else {
            // A task can raise thousands, and the metrics count each.
            if count.is_power_of_two() {
                info!(gpu = uuid.as_str(), code, count, "an Xid that leaves the GPU healthy");
            }
            return;
        };
        let circumstances = self.circumstances(now);
        self.saved.records.of(&uuid).on_symptom(symptom, gpu_instance, &circumstances);
    }

    fn on_watching(&mut self, survey: Survey, installation: Installation, hidden: BTreeSet<u32>, now: Now) {
        // A driver that is loaded again may number the GPUs otherwise, so the wrong ones may have been hidden.
        let is_reloaded = !self.saved.epoch.is_empty() && self.saved.epoch != survey.epoch;
        let may_be_renumbered = is_reloaded && !hidden.is_empty();
        if may_be_renumbered {
            for gpu in &mut self.saved.gpus {
                gpu.minor = None;
            }
        }
        self.saved.epoch = survey.epoch.clone();
        self.driver = Driver::Running(Watch {
            installation,
            epoch: survey.epoch.clone(),
            hidden: hidden.clone(),
            isolation_error: survey.isolation_error.clone(),
        });
        self.observed.inventory = survey.inventory.clone();
        self.observed.watched.clear();
        self.on_survey(survey, |gpu| !may_be_renumbered && !gpu.is_among(&hidden), now);
        // Otherwise the first delivery is waited for, so that kubelet's first list has the GPUs as healthy.
        if self.delivery_needs().is_none() {
            self.start.are_gpus_known = true;
        }
    }

    /// `was_tried` tells which GPUs the survey should have found.
    fn on_survey(&mut self, survey: Survey, was_tried: impl Fn(&Gpu) -> bool, now: Now) {
        let Survey { epoch, inventory, readings, .. } = survey;
        self.observed.epoch = epoch;
        known_gpus::update(&mut self.saved.gpus, &inventory.gpus);
        self.observed.unreachable.retain(|uuid| !inventory.has(uuid));
        self.on_readings(readings, now);
        let circumstances = self.circumstances(now);
        for gpu in &self.saved.gpus {
            let record = self.saved.records.of(&gpu.uuid);
            if inventory.has(&gpu.uuid) {
                record.on_found();
            } else if was_tried(gpu) {
                record.on_missing(&circumstances);
                self.observed.unreachable.insert(gpu.uuid.clone());
            }
        }
        self.compare_with_bus();
    }

    fn compare_with_bus(&mut self) {
        let known = &mut self.saved.gpus;
        let display_cards = &self.observed.inventory.display_cards;
        self.observed.unanswered = known_gpus::unanswered(known, display_cards, &self.host.bus);
        known_gpus::number(known, display_cards, &self.observed.unanswered);
        // A record may be that of a card which does not answer.
        if self.observed.unanswered.is_empty() && self.observed.stuck.is_empty() {
            self.saved.records.retain(|uuid| known.iter().any(|gpu| gpu.uuid == *uuid));
        }
    }

    fn on_readings(&mut self, all: BTreeMap<Uuid, Readings>, now: Now) {
        let circumstances = self.circumstances(now);
        for (uuid, readings) in all {
            let heeds_symptoms = !self.config.options.ignore_xids.everything || readings.lost;
            self.saved.records.of(&uuid).on_readings(&readings, heeds_symptoms, &circumstances);
            if readings.lost {
                self.observed.unreachable.insert(uuid.clone());
            }
            if let Some(processes) = &readings.processes {
                self.on_processes(&uuid, processes, now);
            }
            self.observed.usage.extend(readings.usage);
            self.observed.fabrics.insert(uuid.clone(), readings.fabric);
            if self.driver.watch().is_some() && self.observed.inventory.has(&uuid) {
                self.observed.watched.insert(uuid);
            }
        }
    }

    fn on_processes(&mut self, uuid: &Uuid, found: &[Process], now: Now) {
        if self.config.options.occupancy == OccupancyMode::Off {
            return;
        }
        let Some(gpu) = self.saved.gpus.iter().find(|gpu| gpu.uuid == *uuid) else {
            return;
        };
        let evidence = Evidence {
            processes: &self.processes,
            allocations: &self.allocations,
            hides_names: self.config.options.hide_names,
            ignored_names: &self.config.options.ignore_processes,
            now: now.instant,
        };
        self.occupancy.observe(uuid, found.iter(), &evidence);
        for slice in gpu.slices.iter().flatten() {
            let is_on_slice =
                |process: &&Process| slice.gpu_instance.is_none() || process.gpu_instance == slice.gpu_instance;
            self.occupancy.observe(&slice.uuid, found.iter().filter(is_on_slice), &evidence);
        }
    }
}
