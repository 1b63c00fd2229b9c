//! Which of kubelet's APIs serves the GPUs, and the change from one to the other.
//!
//! Kubelet and the scheduler book the two apart, so a GPU that both offered would be given twice. The old one first
//! withdraws every GPU. The new one offers none until that is over and every holder is known, and then each as its
//! holder ends.

use std::collections::BTreeSet;

use super::NodeState;
use crate::api::dra::{Mode, is_claimed};
use crate::api::gpu_node::Phase;
use crate::gpu::ResourceName;
use crate::node::config::Settings;
use crate::node::device::Device;
use crate::node::layout::Layout;
use crate::node::problem::Problem;
use crate::node::registration::OtherDriver;
use crate::node::saved::Claims;
use crate::node::unavailable::Unavailable;

impl NodeState {
    pub(super) fn mode(&self) -> Mode {
        self.labelled_mode().ok().flatten().unwrap_or(self.config.options.mode)
    }

    fn labelled_mode(&self) -> Result<Option<Mode>, Problem> {
        let options = &self.config.options;
        let label = self.saved.mode_label.as_deref().filter(|label| !label.is_empty());
        match label.map(str::parse).transpose().map_err(Problem::UnknownMode)? {
            Some(Mode::Dra) if !options.has_dra && options.mode != Mode::Dra => Err(Problem::NoDra),
            mode => Ok(mode),
        }
    }

    /// Nothing is known yet of the devices' health or their holders.
    pub(super) fn bare_layout(&self, settings: &Settings) -> Layout {
        let (gpus, options) = (&self.saved.gpus, &self.config.options);
        match self.mode() {
            Mode::DevicePlugin => Layout::new(gpus, options, settings),
            Mode::Dra => {
                let no_shares = self.claim_service.as_ref().and_then(|service| service.no_shares.as_deref());
                Layout::for_claims(gpus, options, settings, no_shares)
            }
        }
    }

    pub(super) fn names_for_limits(&self) -> BTreeSet<ResourceName> {
        let Some(settings) = self.config.settings.as_ref().filter(|_| self.mode() == Mode::Dra) else {
            return BTreeSet::new();
        };
        let devices = Layout::new(&self.saved.gpus, &self.config.options, settings).devices;
        devices.into_iter().filter_map(|device| device.resource.ok()).chain([ResourceName::default()]).collect()
    }

    /// Call this once the listing has taken in an input. Returns whether the listing must be made again.
    pub(super) fn follow_mode(&mut self) -> bool {
        let (mode, settled_before) = (self.mode(), self.settled_mode);
        if mode == Mode::Dra && self.start.awaits_node_until.is_none() && !self.saved.gpus.is_empty() {
            self.saved.claims = Some(Claims::Possible);
        }
        if self.settled_mode != Some(mode) {
            self.settled_mode = self.has_other_mode_let_go(mode).then_some(mode);
        }
        let is_any_claimed = self.allocations.all.iter().any(|allocation| is_claimed(&allocation.resource));
        if self.settled_mode == Some(Mode::DevicePlugin) && self.saved.claims.is_some() {
            // A pod that waits for its volume may bring its claim minutes after the slice has gone.
            self.saved.claims = Some(if is_any_claimed { Claims::Possible } else { Claims::Past });
        }
        self.settled_mode != settled_before
    }

    fn has_other_mode_let_go(&self, mode: Mode) -> bool {
        let are_holders_known = self.allocations.are_all_known();
        match mode {
            Mode::DevicePlugin if self.saved.claims != Some(Claims::Possible) => true,
            Mode::DevicePlugin => {
                let is_withdrawn = self.claim_service.as_ref().is_some_and(|service| service.is_withdrawn);
                is_withdrawn && are_holders_known
            }
            // Until we have met kubelet, another device plugin may be serving the GPUs.
            Mode::Dra => are_holders_known && self.registration.is_some() && !self.withdrawal.is_waiting(),
        }
    }

    /// For claims that the fault file has forgotten.
    pub(super) fn on_claims_found(&mut self) {
        if self.saved.claims != Some(Claims::Possible) {
            self.saved.claims = Some(Claims::Possible);
            self.settled_mode = None;
        }
    }

    pub(super) fn switching(&self) -> Option<Unavailable> {
        match self.mode() {
            mode if self.settled_mode == Some(mode) => None,
            Mode::Dra if self.allocations.pods.is_none() => Some(Unavailable::NotChecked),
            mode => Some(Unavailable::Switching(mode)),
        }
    }

    /// Why no claim could get this device, however well it is.
    pub(super) fn unclaimable(&self, device: &Device) -> Option<Unavailable> {
        device.class()?;
        if self.current_delivery().is_some_and(|delivery| !delivery.has_cdi) {
            return Some(Unavailable::Undeliverable(Problem::NoCdiForClaims));
        }
        let has_failed = self.claim_service.as_ref().is_some_and(|service| service.failure.is_some());
        (has_failed && !self.are_claims_published()).then_some(Unavailable::NotPublished)
    }

    pub(super) fn are_claims_published(&self) -> bool {
        self.claim_service.as_ref().is_some_and(|service| service.is_published)
    }

    pub(super) fn other_driver(&self) -> Option<OtherDriver> {
        let by_slice = || self.claim_service.as_ref()?.other_driver.clone();
        self.has_dra_driver().then_some(OtherDriver::Nvidias).or_else(by_slice)
    }

    pub(super) fn add_mode_problems(&self, phase: Phase, problems: &mut Vec<Problem>) {
        problems.extend(self.other_driver().map(Problem::DraDriver));
        if phase == Phase::NoGpus {
            return;
        }
        problems.extend(self.labelled_mode().err());
        if let Some(cause) = self.claim_service.as_ref().and_then(|service| service.failure.clone()) {
            problems.push(Problem::ClaimsNotServed { cause });
        }
        if self.mode() == Mode::Dra && self.current_delivery().is_some_and(|delivery| !delivery.has_cdi) {
            problems.push(Problem::NoCdiForClaims);
        }
    }
}
