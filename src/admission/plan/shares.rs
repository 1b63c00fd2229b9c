//! Giving shares to the containers that ask for one, or that a rule gives one to.

use std::collections::BTreeSet;

use super::allowed;
use super::grants::{Grant, Grants, grant_of};
use crate::admission::fit::foreign_gpus;
use crate::admission::intent::{Ask, Intent};
use crate::admission::policy::FromRule;
use crate::admission::request::Memory;
use crate::admission::resolve::resolve_share;
use crate::admission::site::Site;
use crate::admission::source::Source;
use crate::api::dra::Class;
use crate::api::pool::Pool;
use crate::gpu::Share;

pub struct Shares<'s, 'a> {
    intent: &'s Intent<'s>,
    site: &'s Site<'a>,
    /// Those that the cluster has. For claims, the least that there can be.
    sizes: BTreeSet<Share>,
    default: Option<FromRule<Memory>>,
}

impl<'s, 'a> Shares<'s, 'a> {
    /// `None` if no container is to have one.
    pub fn wanted_by(intent: &'s Intent<'s>, site: &'s Site<'a>) -> Option<Self> {
        // Another plugin's resource may say how much of the GPU the pod gets, as HAMi's does.
        let has_foreign = || {
            intent.containers.iter().any(|container| container.resources.foreign.is_some())
                || !foreign_gpus(intent.pod, site).is_empty()
        };
        let default = intent.rules.default_share.filter(|_| !has_foreign());
        let mut shares = Self { intent, site, sizes: BTreeSet::new(), default };
        if !intent.asks().any(|ask| ask.request.share.is_some() || shares.default_for(ask).is_some()) {
            return None;
        }
        shares.sizes = site.catalog.pools().filter_map(Pool::share).collect();
        if site.catalog.pools().any(|pool| pool.class() == Some(Class::Share)) {
            shares.sizes.insert(Share { gb: 1 });
        }
        Some(shares)
    }

    /// The smallest shares with which a node that is up could run the pod. `asks` are the pod's, in its order.
    pub fn that_run(&self, asks: &[Ask]) -> Option<Grants<'a>> {
        self.sizes
            .iter()
            .filter_map(|least| self.of_at_least(*least, asks))
            .find(|grants| grants.can_run(self.intent, self.site))
    }

    /// The smallest, whatever keeps the pod off their nodes.
    pub fn anywhere(&self, asks: &[Ask]) -> Option<Grants<'a>> {
        self.of_at_least(*self.sizes.first()?, asks)
    }

    /// Notes the rule on each container that it could give no share to.
    pub fn note_unmet_default(&self, grants: &mut Grants) {
        for (written, grant) in self.intent.asks().zip(&mut grants.each) {
            if let Some(default) = self.default_for(written) {
                grant.ask.share_source = Some(Source::Policy(default.rule));
            }
        }
    }

    fn default_for(&self, ask: &Ask) -> Option<FromRule<Memory>> {
        let default = self.default?;
        let request = &ask.request;
        let mut alternatives = request.types.iter().flat_map(|one| self.site.policy.alternatives(one));
        let has_chosen = request.least_memory().is_some()
            || request.shared.is_some()
            || request.uuid.is_some()
            || ask.chosen_resource(&self.site.settings.resource).is_some()
            || alternatives.any(|one| one.hardware.profile.is_some());
        (ask.count() == 1 && !has_chosen).then_some(default)
    }

    /// `None` if no container gets a share, or another's request cannot be met.
    fn of_at_least(&self, least: Share, asks: &[Ask]) -> Option<Grants<'a>> {
        let mut grants = Grants::default();
        for ask in asks {
            let grant = self.share_for(ask, least).or_else(|| grant_of(ask, self.intent, self.site).ok())?;
            grants.add(grant).ok()?;
        }
        let has_share = |grant: &Grant| grant.ask.request.share.is_some() && grant.resolution.is_share();
        grants.each.iter().any(has_share).then_some(grants)
    }

    fn share_for(&self, written: &Ask, least: Share) -> Option<Grant<'a>> {
        let mut ask = written.clone();
        if let Some(default) = self.default_for(written) {
            ask.request.share = Some(default.value);
            ask.share_source = Some(Source::Policy(default.rule));
        }
        ask.request.share?;
        if let Some(allowed) = self.intent.rules.allowed_types {
            ask = allowed::within(&ask, allowed, self.site).ok()?;
        }
        // One that the container names already comes first, since a queue may have charged for it.
        let mut sizes = ask.own_share().into_iter().chain(self.sizes.iter().copied()).filter(|size| *size >= least);
        let resolution = sizes.find_map(|size| resolve_share(&ask.request, size, self.site))?;
        Some(Grant { ask, resolution })
    }
}
