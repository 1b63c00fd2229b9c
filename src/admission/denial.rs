//! Why an object can never run. Each message says what would.

use std::collections::BTreeSet;

use super::claim::MAX_DEVICES;
use super::misfit::{GpuCounts, Misfit, in_words};
use super::placement::{MAX_AFFINITY_GROWTH, MAX_TERMS};
use super::request::{CountError, Memory, Request, RequestError};
use crate::api::keys::{ACCELERATOR, CONTAINER, MODE_LABEL};
use crate::gpu::{Card, ResourceName, Share, Uuid};
use crate::text::quoted;

const MAX_LISTED: usize = 10;
const DECLARING_ADVICE: &str = "an administrator can declare a type whose nodes are not up under policy.types";

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Denial {
    #[error(
        "cannot read {key}: {}: {cause}. Write it as \"2\", \"h100\", \"h100:4\", \"count: 2, memory: 40GB\" or \"none\"",
        quoted(.text)
    )]
    UnreadableRequest { key: String, text: String, cause: RequestError },
    #[error("{key} names the container {}, but the pod has only {}", quoted(.name), some_names(.containers))]
    NoSuchContainer { key: String, name: String, containers: Vec<String> },
    #[error(
        "{ACCELERATOR} could mean any of the containers {}; name one in the annotation {CONTAINER}",
        some_names(.containers)
    )]
    AmbiguousContainer { containers: Vec<String> },
    #[error(
        "container {} asks for two GPU resources, {} and {}; keep one, and write alternatives as \"h100|a100:2\"",
        quoted(.container), quoted(.first), quoted(.second)
    )]
    TwoResources { container: String, first: String, second: String },
    #[error("container {} asks for {conflict}", quoted(.container))]
    NotOneShare { container: String, conflict: ShareConflict },
    #[error("container {} asks for {count} GPUs and for one UUID; leave out the count", quoted(.container))]
    SeveralByUuid { container: String, count: u32 },
    #[error("the pod asks for {0} GPUs, and a claim holds at most {MAX_DEVICES}; ask for fewer")]
    TooManyForClaim(u32),
    #[error("the node that the pod names is in DRA mode, and has no {0}; ask for a type or for nvidia.com/gpu")]
    NoSuchLimit(ResourceName),
    #[error("cannot make the ResourceClaimTemplate {name}, without which the pod would get no GPU: {cause}")]
    NoTemplate { name: String, cause: String },
    #[error("container {} asks for {}: {cause}", quoted(.container), quoted(.resource))]
    UnusableCount { container: String, resource: String, cause: CountError },
    #[error(
        "the pod asks for {total} GPUs, and the site's policy allows {allowed} here (rules[{rule}].maxCount); ask for fewer"
    )]
    OverMaxCount { total: u64, allowed: u32, rule: usize },
    #[error(
        "it asks for {}, which Kueue did not charge to its owner; write that limit in the owner's pod template, and \
         create the owner again",
        in_words(.0)
    )]
    Uncharged(GpuCounts),
    #[error(transparent)]
    NotAllowed(#[from] NotAllowed),
    #[error("the site's policy limits the types here (rules[{rule}].allowedTypes), and {shortfall}")]
    NoAllowedNodeFits { rule: usize, shortfall: Box<Shortfall> },
    #[error(transparent)]
    NoNodeFits(#[from] Shortfall),
    #[error("{0}. If a node that fits may come, an administrator can set policy.whenNoNodeFits to wait")]
    Misfit(#[from] Misfit),
    #[error("a pod runs on one node, and no node can give {} together; put them in separate pods", some_requests(.0))]
    NotTogether(Vec<ContainerRequest>),
    #[error("these requests need more than {MAX_TERMS} node affinity terms; name fewer alternatives")]
    TooManyTerms,
    #[error(
        "each of the pod's {own} node affinity terms must be repeated for each of the {ours} that select its GPUs, which \
         would add more than {} MiB; merge the pod's terms, or name fewer alternatives",
        MAX_AFFINITY_GROWTH >> 20
    )]
    AffinityTooLarge { own: usize, ours: usize },
    #[error(
        "it has more than {limit} {what}, which is the most that gpuslot reads; split it, or move data to a ConfigMap"
    )]
    TooLarge { what: &'static str, limit: usize },
}

impl Denial {
    /// Of a container that asks for both resources.
    pub fn two_resources(container: &str, first: &str, second: &str) -> Self {
        let container = container.into();
        let (share, other) = match (Share::of_resource(first), Share::of_resource(second)) {
            (Some(_), _) => (first.into(), second.into()),
            (None, Some(_)) => (second.into(), first.into()),
            (None, None) => return Self::TwoResources { container, first: first.into(), second: second.into() },
        };
        Self::NotOneShare { container, conflict: ShareConflict::BesideAnother { share, other } }
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error(
    "the pod asks for {wanted}, and the site's policy allows only {} here (rules[{rule}].allowedTypes); ask for an \
     allowed type, or name no type",
    .allowed.join(", ")
)]
pub struct NotAllowed {
    /// Types, or a resource name.
    pub wanted: String,
    pub allowed: Vec<String>,
    pub rule: usize,
}

/// What a container asks for that one share cannot give.
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub enum ShareConflict {
    #[display(
        "{_0} shares, and a container holds only one; ask for one larger share, as in \"share: 40GB\", or for whole GPUs, \
         as in \"{_0}, memory: 40GB\""
    )]
    Several(u32),
    #[display(
        "{} beside {}, and a container that holds a share holds no other GPU; keep one",
        quoted(share),
        quoted(other)
    )]
    BesideAnother { share: String, other: String },
    #[display(
        "a share and for \"shared: true\"; keep \"share:\" to book memory, or \"shared: true\" for a time-sliced GPU"
    )]
    TimeSliced,
    #[display("a share of a MIG slice, and only whole GPUs are cut into shares; leave out \"share:\" or the profile")]
    OfSlice,
}

/// Why no node that is up can meet one container's request.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Shortfall {
    #[error(
        "no node can give \"{request}\": the most on one node is {most}, so ask for \"{}\" or fewer",
        with_count(.request, *.most)
    )]
    TooFew { request: Request, most: u32 },
    #[error(
        "no node in DRA mode has {0}; `gpuslot status -o wide` lists the UUIDs, and the label {MODE_LABEL}=dra puts a node \
         in that mode"
    )]
    UnknownUuid(Uuid),
    #[error("no node offers {0}; `gpuslot status` lists the cluster's GPUs")]
    NotOffered(ResourceName),
    #[error(
        "no node has GPUs of type \"{wanted}\"; the nearest is \"{nearest}\"{}. The cluster's types: {}; {DECLARING_ADVICE}",
        in_brackets(.near_misses), .known.join(", ")
    )]
    UnknownType {
        wanted: String,
        nearest: String,
        /// The names of the cards that are of the right model, in another form or size.
        near_misses: BTreeSet<String>,
        known: Vec<String>,
    },
    #[error(
        "no node has GPUs of type \"{wanted}\", and none names its GPUs' type at all; run `gpuslot doctor`; {DECLARING_ADVICE}"
    )]
    NoTypes { wanted: String },
    #[error(
        "no node can give \"{request}\": such GPUs share their nodes with other models; {}",
        gpu_resources_advice(.type_name)
    )]
    MixedNodes { request: Box<Request>, type_name: String },
    #[error("no node can give \"{0}\": no such GPU is shared; leave out \"shared: true\"")]
    NoneShared(Request),
    #[error("no node can give \"{0}\": such GPUs are all time-sliced; add \"shared: true\" to take turns on one")]
    AllShared(Request),
    #[error(
        "no node can give \"{0}\": such GPUs are all time-sliced, which books no memory; write \"shared: true\" in place of \
         \"share:\" to take turns on one"
    )]
    AllTimeSliced(Request),
    #[error(
        "no node can give \"{request}\": such GPUs are all cut into shares, the largest of {largest}; ask for one, as in \"{}\"",
        as_share(.request, *.largest)
    )]
    AllCut { request: Request, largest: Share },
    #[error(
        "no node can give \"{request}\": no such GPU is time-sliced; leave out \"shared: true\", or ask for a share, as in \"{}\"",
        as_share(.request, *.largest)
    )]
    CutInstead { request: Request, largest: Share },
    #[error("no node can give \"{request}\" as {resource}; write \"share:\" with a size in place of that limit")]
    NotAsShare { request: Box<Request>, resource: ResourceName },
    #[error("no node can give \"{0}\": the cluster has no GPU nodes")]
    NoGpuNodes(Request),
    /// With the cards of the type that it names.
    #[error("no node can give \"{request}\": the cluster has {}", described(.cards))]
    WeakCards { request: Box<Request>, cards: Vec<Card> },
}

#[derive(Clone, Debug, PartialEq)]
pub struct ContainerRequest {
    pub container: String,
    pub request: Request,
}

/// How to make one model of a mixed node reachable.
pub fn gpu_resources_advice(type_name: &str) -> String {
    format!(
        "give them a resource of their own with the chart value gpuResources: [{{name: gpuslot.io/{type_name}, types: [{type_name}]}}], \
         and add that name to every GPU quota"
    )
}

fn with_count(request: &Request, count: u32) -> Request {
    Request { count: Some(count), ..request.clone() }
}

fn as_share(request: &Request, share: Share) -> Request {
    Request { share: Some(Memory::AsSold(share.gb)), shared: None, ..with_count(request, 1) }
}

fn some_names(names: &[String]) -> String {
    names.iter().take(MAX_LISTED).map(|name| quoted(name)).collect::<Vec<_>>().join(", ")
}

fn in_brackets(names: &BTreeSet<String>) -> String {
    if names.is_empty() { String::new() } else { format!(" ({})", some_names(&Vec::from_iter(names.clone()))) }
}

fn some_requests(requests: &[ContainerRequest]) -> String {
    let in_words = |one: &ContainerRequest| format!("\"{}\" to {}", one.request, quoted(&one.container));
    requests.iter().take(MAX_LISTED).map(in_words).collect::<Vec<_>>().join(" and ")
}

fn described(cards: &[Card]) -> String {
    let mut descriptions: Vec<_> = cards.iter().map(description).collect();
    descriptions.sort();
    descriptions.dedup();
    descriptions.join("; ")
}

fn description(card: &Card) -> String {
    let name = card.type_name().unwrap_or_else(|| "a GPU of unknown type".into());
    let memory = card.memory_mib.map(|mib| format!(", {mib} MiB")).unwrap_or_default();
    let capability = card.capability.map_or("unknown".into(), |capability| capability.to_string());
    format!("{name}{memory}, capability {capability}")
}
