//! Why a policy is refused. Each message begins with the place.

use crate::admission::placement::MAX_TERMS;
use crate::admission::request::RequestError;
use crate::gpu::GpuTypeError;
use crate::text::quoted;

/// The last good policy is kept in an annotation, and an object's annotations may take 256 KiB.
pub const MAX_POLICY_SIZE: usize = 128 << 10;
pub const MAX_ALIAS_DEPTH: usize = 8;
/// Once it is compiled.
pub const MAX_PATTERN_SIZE: usize = 256 << 10;
/// A replica holds two policies while it loads one.
pub const MAX_SIZE_OF_PATTERNS: usize = 16 << 20;
/// Alternatives, and their node selector keys and tolerations, in all types once their aliases are followed.
pub const MAX_TYPE_ENTRIES: usize = 20_000;

#[derive(Debug, thiserror::Error)]
pub enum PolicyError {
    #[error("the policy is larger than {} KiB", MAX_POLICY_SIZE >> 10)]
    TooLarge,
    /// It is no YAML, or has not the shape of a policy. The text is the parser's.
    #[error("{0}")]
    Malformed(String),
    #[error("types.{name}: {fault}")]
    Type { name: String, fault: TypeFault },
    #[error("rules[{position}].{fault}")]
    Rule { position: usize, fault: RuleFault },
}

#[derive(Debug, thiserror::Error)]
pub enum TypeFault {
    #[error(transparent)]
    Name(#[from] GpuTypeError),
    #[error("that name means any GPU; choose another")]
    MeansAny,
    #[error("resource: a type cannot stand for a share; give its pods a rule with defaultShare")]
    ShareAsResource,
    #[error("declared twice, in two spellings")]
    DeclaredTwice,
    #[error("anyOf goes in a circle, or more than {MAX_ALIAS_DEPTH} aliases deep")]
    TooDeep,
    #[error("it stands for more than {MAX_TERMS} types")]
    TooWide,
    #[error(
        "with anyOf followed, the types have more than {MAX_TYPE_ENTRIES} alternatives, node selector keys and tolerations \
         in all; declare fewer"
    )]
    TooManyEntries,
    #[error(transparent)]
    Scheduling(#[from] SchedulingFault),
}

#[derive(Debug, thiserror::Error)]
pub enum RuleFault {
    #[error("{place}: {} is not a usable regex: {fault}", quoted(.pattern))]
    Pattern { place: String, pattern: String, fault: PatternFault },
    #[error("defaultType: {0}")]
    DefaultType(RequestError),
    #[error("defaultShare: {} is neither an amount of memory with its unit, such as 10GB, nor none", quoted(.0))]
    DefaultShare(String),
    #[error("allowedTypes: {0}")]
    AllowedTypes(RequestError),
    #[error("allowedTypes: the list is empty; write [any] to allow every type, or maxCount: 0 to allow no GPU")]
    NoAllowedTypes,
    #[error("runtimeClassName: {0:?} is not a valid name")]
    RuntimeClass(String),
    #[error(transparent)]
    Scheduling(#[from] SchedulingFault),
}

#[derive(Debug, thiserror::Error)]
pub enum PatternFault {
    #[error("{0}")]
    Syntax(String),
    #[error("it takes more than {} KiB once compiled; lower its counts, as in {{1,63}}", MAX_PATTERN_SIZE >> 10)]
    TooLarge,
    #[error(
        "with it, the policy's patterns take more than {} MiB once compiled; lower their counts, or use fewer",
        MAX_SIZE_OF_PATTERNS >> 20
    )]
    TooLargeTogether,
}

#[derive(Debug, thiserror::Error)]
pub enum SchedulingFault {
    #[error("nodeSelector: {key:?}: {value:?} is not a valid label")]
    Label { key: String, value: String },
    #[error("tolerations[{position}]: {fault}")]
    Toleration { position: usize, fault: TolerationFault },
}

#[derive(Debug, thiserror::Error)]
pub enum TolerationFault {
    #[error("with no key, the operator must be Exists")]
    NoKey,
    #[error("the operator Exists takes no value")]
    ValueWithExists,
    #[error("its key or value is not valid for a taint")]
    NotATaint,
    #[error("tolerationSeconds needs the effect NoExecute")]
    SecondsWithoutNoExecute,
}
