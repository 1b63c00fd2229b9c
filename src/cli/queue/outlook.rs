//! Whether the nodes have room for a pod. It judges as `gpuslot doctor POD` does, and says it in one line.

use std::collections::HashMap;

use crate::admission::catalog::Catalog;
use crate::admission::fit::{Needs, Obstacle};
use crate::admission::misfit::Misfit;
use crate::cli::reports::{Doubt, Reports, doubt, pools};
use crate::cli::room::Room;
use crate::k8s::affinity::Selectable;
use crate::k8s::node::Node;

pub enum Outlook {
    Never(Misfit),
    /// With what the node that comes nearest lacks.
    WhenFree(String),
    /// No lack of GPUs is known.
    Open,
}

/// The GPU nodes, and what each has free.
pub struct Supply<'a> {
    catalog: &'a Catalog,
    /// By node and resource name. A node from which no plugin reports is absent.
    rooms: HashMap<&'a str, HashMap<&'a str, Result<Room, Doubt>>>,
}

/// Too few GPUs under one resource name.
struct Shortage<'a> {
    node: &'a str,
    wanted: u32,
    /// `None` where the plugin reports no such GPU.
    room: Option<&'a Result<Room, Doubt>>,
}

impl<'a> Supply<'a> {
    pub fn new(catalog: &'a Catalog, nodes: &'a [Node], reports: &'a Reports) -> Self {
        let mut rooms = HashMap::new();
        for node in nodes {
            let Some(Some(report)) = reports.get(node.name()) else {
                continue;
            };
            let by_resource = pools(&report.gpus).into_iter().filter_map(|pool| {
                let doubt = pool.iter().find_map(|gpu| doubt(gpu, report.phase, Some(node)));
                let resource = pool.first()?.resource.as_deref()?;
                Some((resource, doubt.map_or_else(|| Ok(Room::of(resource, &report.gpus, Some(node))), Err)))
            });
            rooms.insert(node.name(), by_resource.collect());
        }
        Self { catalog, rooms }
    }

    pub fn outlook(&self, needs: &Needs) -> Outlook {
        let mut shortages = Vec::new();
        let mut has_room = false;
        for host in self.catalog.hosts() {
            match (needs.obstacle(host), self.shortage(needs, host.host.node_name())) {
                (None | Some(Obstacle::Away(_)), Some(shortage)) => shortages.push(shortage),
                (Some(_), _) => {}
                (None, None) => has_room = true,
            }
        }
        let has_no_node = !has_room && shortages.is_empty();
        if let Some(misfit) = needs.misfit(self.catalog).filter(|misfit| !misfit.may_pass() || has_no_node) {
            return Outlook::Never(misfit);
        }
        // Of nodes that are as near, the first by name.
        match shortages.iter().rev().max_by_key(|shortage| shortage.nearness()) {
            Some(nearest) if !has_room => Outlook::WhenFree(nearest.describe()),
            _ => Outlook::Open,
        }
    }

    fn shortage<'s>(&'s self, needs: &Needs, node: &'s str) -> Option<Shortage<'s>> {
        let rooms = self.rooms.get(node)?;
        let mut each = needs.counts.iter().map(|(name, &wanted)| Shortage { node, wanted, room: rooms.get(&**name) });
        each.find(|one| !matches!(one.room, Some(Ok(room)) if room.largest_request >= one.wanted))
    }
}

impl Shortage<'_> {
    /// A node that has enough free and cannot give them comes first, since `status` alone would mislead there.
    fn nearness(&self) -> Option<(bool, u32)> {
        let room = self.room?.as_ref().ok()?;
        Some((room.free >= self.wanted, room.largest_request))
    }

    fn describe(&self) -> String {
        let node = self.node;
        match self.room {
            None => format!("{node} has 0"),
            Some(Err(doubt)) => format!("{node}: {doubt}"),
            Some(Ok(room)) if room.largest_request == room.free => format!("{node} has {}", room.free),
            Some(Ok(room)) => {
                format!("{node} has {} and gives only {}, since {}", room.free, room.largest_request, room.why_less())
            }
        }
    }
}
