//! A simulated `libnvidia-ml.so.1`.
//!
//! It answers from a [`Machine`], read from `nvml-sim.json` in the library's own folder.
//! Replacing that file changes the answers of a running program.

// The exported functions are NVML's C interface, whose contracts are in `nvml.h`.
#![allow(non_snake_case, clippy::missing_safety_doc)]

mod devices;
mod events;
mod furnish;
mod instances;
mod limits;
mod load;
mod machine;
pub mod machines;
mod mig;
mod plays;
mod session;
mod usage;

pub use limits::{Member, MemoryLimit, NO_LIMIT};
pub use machine::*;
