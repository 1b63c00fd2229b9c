//! What a user should know of an object that is admitted.

use std::collections::BTreeSet;

use super::denial::Denial;
use super::request::{Memory, Request};
use crate::api::keys::{ACCELERATOR, RUN};
use crate::gpu::ResourceName;
use crate::text::quoted;

/// The API server keeps 4 KiB of warnings in all.
pub const MAX_WARNINGS: usize = 16;

#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub enum Warning {
    #[display("the annotation {} is unknown and does nothing; did you mean {ACCELERATOR}?", quoted(_0))]
    MisspeltAnnotation(String),
    #[display("{key} does nothing on the {kind} itself; move it to the pod template")]
    MisplacedRequest { key: String, kind: String },
    /// With its key.
    #[display("{_0} does nothing as a label; move it to the annotations of the pod or its template")]
    RequestAsLabel(String),
    /// With the name of the resource.
    #[display("{_0} is set to 0 beside another GPU resource, since it looks like the default of a LimitRange")]
    TakenForDefault(String),
    #[display("no node that is up can give \"{_0}\", so the pod waits for one to come")]
    WaitsForNode(Request),
    /// With the cause and the remedy.
    #[display("no node that is up can run the pod: {_0}")]
    NoNodeFits(String),
    #[display(
        "container {} gets {count} MIG slices, and a CUDA process may see only one; divide them with gpuslot-run",
        quoted(container)
    )]
    SeveralSlices { container: String, count: u32 },
    #[display(
        "container {} gets {count} time-sliced GPUs, which may be replicas of one GPU; for GPUs that are sure to be \
        distinct, ask for whole ones",
        quoted(container)
    )]
    SeveralReplicas { container: String, count: u32 },
    #[display(
        "\"memory: {_0}\" only chooses the card: a time-sliced GPU books no memory, and other pods may take it all. To book \
        it, write \"share: {_0}\" in place of memory and shared"
    )]
    MemoryNotBooked(Memory),
    #[display(
        "\"{request}\" gets {resource}, so it will not use the {} cards even when they are free: they have another \
        resource name, and a container can hold only one. To use them, ask for that type alone",
        Vec::from_iter(types.iter().map(String::as_str)).join(" or ")
    )]
    OtherResourceDropped { request: Request, resource: ResourceName, types: BTreeSet<String> },
    #[display("the site's default type is skipped: {_0}")]
    DefaultTypeSkipped(String),
    /// The pod is admitted as it stands, since nobody would see a denial.
    #[display("{_0}")]
    NotTranslated(Denial),
    #[display("its pods will be denied: {_0}")]
    PodsDenied(Denial),
    /// With the selection to add.
    #[display("a DaemonSet makes a pod for every node that it selects, and on some this one can never run; add {_0}")]
    DaemonSetStrays(String),
    #[display("the pod is kept off every node: {_0}")]
    Refused(Denial),
    #[display("removed {variable} from container {}: it would point outside its {count} GPUs", quoted(container))]
    VariableRemoved { container: String, variable: &'static str, count: u32 },
    /// With the container's name.
    #[display(
        "set NVIDIA_VISIBLE_DEVICES to void in container {}, which asks for no GPU; its valueFrom is gone",
        quoted(_0)
    )]
    ValueFromReplaced(String),
    #[display("privileged container {} sees all of its node's GPUs; {remedy}", quoted(container))]
    SeesAllGpus { container: String, remedy: PrivilegedRemedy },
    /// With the container's name.
    #[display(
        "container {} has a volume at /opt, in which /opt/gpuslot is mounted; if the volume is read-only the container \
        cannot start, unless the chart's plugin.mountRun is false",
        quoted(_0)
    )]
    VolumeOverRunMount(String),
    /// With what the stored template has in `gpuslot.io/resolved`.
    #[display("its GPUs cannot change in place, so it keeps what it was created with: {_0}")]
    KeepsItsGpus(String),
}

impl Warning {
    /// As it is written in `gpuslot.io/resolved`.
    pub fn as_note(&self) -> String {
        format!("warning: {self}")
    }
}

#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub enum PrivilegedRemedy {
    #[display("use the UUIDs of its allocation")]
    UseUuids,
    #[display("annotate it {RUN}: \"true\"")]
    OptIn,
    #[display("give it a command for {RUN} to wrap")]
    GiveCommand,
}

/// Distinct warnings, and no more than the API server keeps.
#[derive(Clone, Debug, Default, derive_more::Deref, derive_more::IntoIterator)]
pub struct Warnings(Vec<Warning>);

impl Warnings {
    pub fn add(&mut self, warning: Warning) {
        if self.0.len() < MAX_WARNINGS && !self.0.contains(&warning) {
            self.0.push(warning);
        }
    }
}

impl Extend<Warning> for Warnings {
    fn extend<Added: IntoIterator<Item = Warning>>(&mut self, warnings: Added) {
        for warning in warnings {
            self.add(warning);
        }
    }
}
