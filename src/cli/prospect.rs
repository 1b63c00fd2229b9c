//! How near a pod is to running on each GPU node. `queue` and `doctor` put the same answers in their own words.

use std::collections::HashMap;

use super::reports::{Doubt, doubt};
use super::room::Room;
use crate::admission::catalog::Catalog;
use crate::admission::claim::Wanted;
use crate::admission::fit::{Needs, Obstacle};
use crate::api::dra::Class;
use crate::api::gpu_node::{GpuNodeStatus, GpuStatus};
use crate::k8s::affinity::Selectable;
use crate::k8s::node::Node;

pub const NEVER: &str = "no node that is up could ever run it";

pub enum Prospect<'a> {
    Never(Obstacle),
    WhenFree(Shortage<'a>),
    /// No lack of GPUs is known, which is also so where no plugin of ours reports.
    Now,
}

/// Too few GPUs under one resource name.
pub struct Shortage<'a> {
    pub wanted: u32,
    /// Those of that name.
    pub gpus: Vec<&'a GpuStatus>,
    pub room: Result<Room, Doubt>,
}

/// The GPU nodes, and what their plugins report.
pub struct Supply<'a> {
    pub catalog: &'a Catalog,
    nodes: HashMap<&'a str, (&'a Node, Option<&'a GpuNodeStatus>)>,
}

impl<'a> Supply<'a> {
    /// `catalog` must be of these nodes.
    pub fn new(catalog: &'a Catalog, nodes: &'a [Node], report_of: impl Fn(&str) -> Option<&'a GpuNodeStatus>) -> Self {
        Self { catalog, nodes: nodes.iter().map(|node| (node.name(), (node, report_of(node.name())))).collect() }
    }

    pub fn prospects(&self, needs: &Needs) -> Vec<(&'a Node, Prospect<'a>)> {
        let mut prospects = Vec::new();
        for host in self.catalog.hosts() {
            let (node, report) = self.nodes[host.host.node_name()];
            let prospect = match (needs.obstacle(host), report.and_then(|report| shortage(needs, node, report))) {
                (None | Some(Obstacle::Away(_)), Some(shortage)) => Prospect::WhenFree(shortage),
                (Some(obstacle), _) => Prospect::Never(obstacle),
                (None, None) => Prospect::Now,
            };
            prospects.push((node, prospect));
        }
        prospects
    }
}

impl Shortage<'_> {
    /// As in `1`, or `1 of 4 shares of 20GB`.
    pub fn free_in_words(&self, room: &Room) -> String {
        let Some(share) = self.gpus.first().and_then(|gpu| gpu.share()) else {
            return room.free.to_string();
        };
        let all: u32 = self.gpus.iter().filter_map(|gpu| gpu.replicas).sum();
        format!("{} of {all} shares of {share}", room.free)
    }
}

fn shortage<'a>(needs: &Needs, node: &Node, report: &'a GpuNodeStatus) -> Option<Shortage<'a>> {
    if !needs.claimed.is_empty() {
        return needs.claimed.iter().find_map(|request| shortage_for_claim(request, needs, node, report));
    }
    needs.counts.iter().find_map(|(resource, &wanted)| {
        let gpus = Vec::from_iter(report.gpus.iter().filter(|gpu| gpu.resource.as_ref() == Some(resource)));
        let doubt = gpus.iter().find_map(|gpu| doubt(gpu, report.phase, Some(node)));
        let room = doubt.map_or_else(|| Ok(Room::of(resource, &report.gpus, Some(node))), Err);
        let has_enough = room.as_ref().is_ok_and(|room| room.largest_request >= wanted);
        (!has_enough).then_some(Shortage { wanted, gpus, room })
    })
}

fn shortage_for_claim<'a>(
    request: &Wanted,
    needs: &Needs,
    node: &Node,
    report: &'a GpuNodeStatus,
) -> Option<Shortage<'a>> {
    let Wanted { class, choice, .. } = request;
    let is_of_class = |gpu: &GpuStatus| match class {
        Class::Share => gpu.free_mib.is_some(),
        _ => gpu.resource.as_deref().and_then(Class::of_resource) == Some(*class),
    };
    let suits = |gpu: &&GpuStatus| {
        is_of_class(gpu) && choice.takes(&gpu.card()) && choice.uuid.as_ref().is_none_or(|uuid| **uuid == gpu.uuid)
    };
    let free_in = |gpu: &&GpuStatus| match choice.share {
        Some(size) => gpu.free_mib.and_then(|free| free.checked_div(size.0)).unwrap_or(0) as u32,
        None => gpu.free_devices(),
    };
    let gpus = Vec::from_iter(report.gpus.iter().filter(suits));
    let doubt = gpus.iter().find_map(|gpu| doubt(gpu, report.phase, Some(node)));
    let room = doubt.map_or_else(|| Ok(Room::for_claims(gpus.iter().map(free_in).sum())), Err);
    let rivals = needs.claimed.iter().filter(|other| request.is_as_wide_as(other));
    let wanted = rivals.fold(0, |total: u32, other| total.saturating_add(other.count));
    (!room.as_ref().is_ok_and(|room| room.free >= wanted)).then_some(Shortage { wanted, gpus, room })
}
