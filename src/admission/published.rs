//! Reading the pools that our plugin publishes on a Node.
//!
//! They end up in the affinity of pods all over the cluster, so no node may choose what goes there.

use std::collections::{BTreeMap, BTreeSet};

use crate::api::keys::{POOLS_ANNOTATION, UUIDS_ANNOTATION};
use crate::api::pool::Pool;
use crate::gpu::ResourceName;
use crate::k8s::node::Node;

pub const REMEDY: &str =
    "Run this release's plugin on that node, which writes the annotation anew, or remove the annotation";

/// Why a node's pools are not used.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[error("the annotation {POOLS_ANNOTATION} is ignored: {0}")]
pub struct PoolsError(Fault);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
enum Fault {
    /// The parser's words may quote the annotation, so they are cut short.
    #[display("{_0:.200}")]
    Unreadable(String),
    /// It would fit every type.
    #[display("its pool of {_0} has no cards")]
    NoCards(ResourceName),
    #[display("it has two pools of {_0}")]
    Repeated(ResourceName),
}

/// `None` if the node has published nothing. Each selector is made from its pool's cards, whatever the node wrote.
pub fn pools(node: &Node) -> Result<Option<Vec<Pool>>, PoolsError> {
    node.annotation(POOLS_ANNOTATION).map(parse).transpose().map_err(PoolsError)
}

/// For each GPU that a claim can have, the position of its card among those of the pools. What cannot be read is none.
pub fn uuids(node: &Node) -> BTreeMap<String, usize> {
    node.annotation(UUIDS_ANNOTATION).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

fn parse(text: &str) -> Result<Vec<Pool>, Fault> {
    let written: Vec<Pool> = serde_json::from_str(text).map_err(|error| Fault::Unreadable(error.to_string()))?;
    let mut resources = BTreeSet::new();
    let mut pools = Vec::new();
    for pool in written {
        if pool.cards.is_empty() {
            return Err(Fault::NoCards(pool.resource));
        }
        if resources.contains(&pool.resource) {
            return Err(Fault::Repeated(pool.resource));
        }
        resources.insert(pool.resource.clone());
        pools.push(Pool { counts: pool.counts, ..Pool::new(pool.resource, pool.cards, pool.count, pool.shared) });
    }
    Ok(pools)
}
