//! NVIDIA's driver on this node: where it is, and what NVML says of the GPUs.
//!
//! NVML opens every GPU that it can when it starts, cannot close one alone, and may hang or crash in any call. So only
//! a child process loads it (`child`), and the plugin starts and replaces those children (`supervisor`).

pub mod bus;
pub mod child;
pub mod host;
pub mod installation;
mod process;
mod supervisor;

pub use process::run_once;
pub use supervisor::{Metering, supervise};
