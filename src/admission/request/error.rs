//! Why a text is no request.

use crate::gpu::{CapabilityError, GpuTypeError};

pub const MAX_REQUEST_LENGTH: usize = 1024;
pub const MAX_ALTERNATIVES: usize = 16;
/// No machine has more.
pub const MAX_COUNT: u32 = 256;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum RequestError {
    #[error("it is longer than {MAX_REQUEST_LENGTH} bytes")]
    TooLong,
    #[error("its brackets are nested or do not pair up")]
    Brackets,
    #[error("it has too many colons")]
    TooManyColons,
    #[error(
        "{0:?} is not one of type, count, memory, capability, share, shared and uuid, with its value (part types with |)"
    )]
    UnknownItem(String),
    #[error("it gives the {0} twice")]
    Repeated(&'static str),
    #[error("{0:?} is not a count")]
    NotACount(String),
    #[error("{0} GPUs are more than the {MAX_COUNT} that one container may ask for")]
    TooMany(u32),
    #[error("that is a count of {0} GPUs, and the most is {MAX_COUNT}; one GPU of the type {0} is \"{0}:1\"")]
    ModelAsCount(u32),
    #[error("it has more than {MAX_ALTERNATIVES} alternatives")]
    TooManyAlternatives,
    #[error("{0:?} is not an amount of memory with its unit, such as 40GB")]
    NotMemory(String),
    #[error("{0:?} is not the size of a share, such as 10GB or 512MB (for a whole GPU, leave share out)")]
    NotAShare(String),
    #[error("share takes a size, such as 10GB (for a time-sliced GPU, write \"shared: true\")")]
    ShareAsSwitch,
    #[error("shared is true or false")]
    NotASwitch,
    #[error(transparent)]
    Count(#[from] CountError),
    #[error(
        "{0:?} is not the whole UUID of a GPU, with its GPU- or MIG- in front; `gpuslot status -o wide` lists them"
    )]
    NotAUuid(String),
    #[error(transparent)]
    Type(#[from] GpuTypeError),
    #[error(transparent)]
    Capability(#[from] CapabilityError),
}

/// Why a quantity is no number of GPUs.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CountError {
    #[error("the count {0} is negative")]
    Negative(String),
    #[error(
        "{0} is not a whole number of GPUs (for part of one, ask for \"share: 10GB\", a MIG profile or \"shared: true\")"
    )]
    NotWhole(String),
}
