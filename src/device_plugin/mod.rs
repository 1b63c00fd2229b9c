//! The front end that offers the node's devices through kubelet's device plugin API.
//!
//! It answers every call from the latest snapshot, and tells the node only where it stands with kubelet.

mod endpoint;
mod folder;
mod front_end;
mod messages;
mod other_plugin;
mod readmission;
mod registrar;
mod service;
mod usage;

pub use front_end::{Connections, FrontEnd};
pub use other_plugin::is_another_plugin_there;
pub use registrar::run;
pub use usage::UsageOutlet;
