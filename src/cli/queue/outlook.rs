//! Whether the nodes have room for a pod. It judges as `gpuslot doctor POD` does, and says it in one line.

use crate::admission::fit::Needs;
use crate::admission::misfit::Misfit;
use crate::cli::prospect::{Prospect, Shortage, Supply};

pub enum Outlook {
    Never(Misfit),
    /// With what the node that comes nearest lacks.
    WhenFree(String),
    /// No lack of GPUs is known.
    Open,
}

impl Outlook {
    pub fn of(needs: &Needs, supply: &Supply) -> Self {
        let mut shortages = Vec::new();
        let mut has_room = false;
        for (node, prospect) in supply.prospects(needs) {
            match prospect {
                Prospect::Never(_) => {}
                Prospect::WhenFree(shortage) => shortages.push((node.name(), shortage)),
                Prospect::Now => has_room = true,
            }
        }
        let has_no_node = !has_room && shortages.is_empty();
        if let Some(misfit) = needs.misfit(supply.catalog).filter(|misfit| !misfit.may_pass() || has_no_node) {
            return Self::Never(misfit);
        }
        // Of nodes that are as near, the first by name.
        match shortages.iter().rev().max_by_key(|(_, shortage)| nearness(shortage)) {
            Some((node, nearest)) if !has_room => Self::WhenFree(describe(node, nearest)),
            _ => Self::Open,
        }
    }
}

/// A node that has enough free and cannot give them comes first, since `status` alone would mislead there.
fn nearness(shortage: &Shortage) -> Option<(bool, u32)> {
    let room = shortage.room.as_ref().ok()?;
    Some((room.free >= shortage.wanted, room.largest_request))
}

fn describe(node: &str, shortage: &Shortage) -> String {
    match &shortage.room {
        Err(doubt) => format!("{node}: {doubt}"),
        Ok(room) if room.largest_request == room.free => format!("{node} has {}", shortage.free_in_words(room)),
        Ok(room) => {
            let free = shortage.free_in_words(room);
            format!("{node} has {free} and gives only {}, since {}", room.largest_request, room.why_less())
        }
    }
}
