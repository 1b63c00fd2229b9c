//! A privileged container sees every GPU of its node, so `0..n-1` names the wrong cards
//! there. `gpuslot-run` in front of its command puts that right.

use super::changes::{CommandField, Plan};
use super::guard::gpu_count;
use crate::admission::catalog::NodeOffer;
use crate::admission::engines::Engine;
use crate::admission::placement::Placement;
use crate::admission::request::parse_switch;
use crate::admission::site::Site;
use crate::admission::template::{Container, PodTemplate, Position, Resources};
use crate::admission::warning::{PrivilegedRemedy, Warning};
use crate::api::RUN_PATH;
use crate::api::keys::{RUN, RUN_LABEL};
use crate::k8s::affinity::{Term, exists};

enum Verdict {
    Leave,
    Wrap(CommandField),
    Warn(PrivilegedRemedy),
}

/// The list that begins with the program that a container runs.
struct Command<'a> {
    field: CommandField,
    words: &'a [String],
}

/// Wraps the command of each privileged GPU container where that is wanted and sure to work, and else warns.
pub fn wrap_commands(plan: &mut Plan, pod: &PodTemplate, site: &Site) {
    for position in pod.positions() {
        match judge(plan, pod, position, site) {
            Verdict::Leave => {}
            Verdict::Wrap(field) => plan.container(pod, position).wrap = Some(field),
            Verdict::Warn(remedy) => {
                plan.warnings.add(Warning::SeesAllGpus { container: pod.container(position).name.clone(), remedy });
            }
        }
    }
    if plan.containers.values().any(|container| container.wrap.is_some()) {
        // On a node that joins later with another plugin, the command would not exist.
        let with_run = Placement { terms: vec![Term::from(vec![exists(RUN_LABEL)])], ..Placement::default() };
        plan.placement.require(&with_run.lacking_in(&pod.spec).terms);
    }
}

fn judge(plan: &Plan, pod: &PodTemplate, position: Position, site: &Site) -> Verdict {
    let container = pod.container(position);
    let Some(resources) = plan.resources(pod, position) else {
        return Verdict::Leave;
    };
    let has_only_our_gpus = !resources.has_own_claims() && matches!(gpu_count(Some(resources), site), Some(1..));
    if !container.is_privileged() || !has_only_our_gpus {
        return Verdict::Leave;
    }
    let engine = Engine::of(pod);
    let command = command_of(container, engine);
    let is_wrapped = command.as_ref().and_then(|command| command.words.first()).is_some_and(|first| first == RUN_PATH);
    let choice = pod.annotation(RUN).and_then(parse_switch);
    if is_wrapped || choice == Some(false) {
        return Verdict::Leave;
    }
    if !will_have_run(resources, site) {
        return Verdict::Warn(PrivilegedRemedy::UseUuids);
    }
    if choice.is_none() && !matches!(engine, Some(Engine::Nextflow | Engine::Snakemake)) {
        return Verdict::Warn(PrivilegedRemedy::OptIn);
    }
    match command {
        Some(command) => Verdict::Wrap(command.field),
        None => Verdict::Warn(PrivilegedRemedy::GiveCommand),
    }
}

fn command_of(container: &Container, engine: Option<Engine>) -> Option<Command<'_>> {
    if !container.command.is_empty() {
        return Some(Command { field: CommandField::Command, words: &container.command });
    }
    // Nextflow's arguments are a whole command, which the image's entrypoint runs if it has one.
    match (&container.args, engine) {
        (Some(words), Some(Engine::Nextflow)) => Some(Command { field: CommandField::Args, words }),
        _ => None,
    }
}

/// Whether some node has one of these resources, and every such node gives its containers `gpuslot-run`.
fn will_have_run(resources: &Resources, site: &Site) -> bool {
    let has_resource = |offer: &&NodeOffer| resources.amounts().any(|amount| offer.pool(amount.resource).is_some());
    let offers: Vec<_> = site.catalog.offers().iter().filter(has_resource).collect();
    site.settings.mounts_run() && !offers.is_empty() && offers.iter().all(|offer| offer.has_run)
}
