//! The language of the `gpuslot.io/accelerator` annotation.

mod error;
mod fields;
mod parse;
#[cfg(test)]
mod tests;
mod values;

pub use error::{CountError, RequestError};
pub use fields::{Memory, Request};
pub use values::{parse_share, parse_switch, parse_types, tidy, whole_number};
