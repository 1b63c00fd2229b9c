//! Admission, as pure functions: an object, the site's policy and the known GPUs give a patch or a denial.
//! The webhook and `gpuslot explain` both call it.
//!
//! An object passes through four stages:
//!
//! | Stage | Gives |
//! |---|---|
//! | `workload` | Its pod templates, found by its row in `kinds` |
//! | `intent` | What each container asks for, and the `Source` of each field |
//! | `plan` | Every change: resources, placement, the guard, wrapped commands and annotations |
//! | `emit` | The plan as a JSON patch. It decides nothing |
//!
//! The middle stages take a GPU that is had by a claim for a limit on a resource such as `gpuslot.io/gpu-claim`. It is
//! read so from the pod, and becomes a claim again in the plan's last step.
//!
//! `review` joins them. `preview` follows an object down to its pods, as the cluster's controllers would,
//! and `advice` turns what that finds into warnings.

pub mod advice;
pub mod annotations;
pub mod catalog;
pub mod claim;
mod claim_fit;
mod daemon_set;
pub mod denial;
mod emit;
mod engines;
pub mod fit;
pub mod host;
mod intent;
pub mod kinds;
pub mod kinds_for_chart;
pub mod limits;
pub mod misfit;
mod placement;
pub mod plan;
pub mod platforms;
pub mod policy;
pub mod preview;
pub mod published;
pub mod queueing;
pub mod request;
mod resolve;
mod resources;
mod review;
mod site;
mod source;
pub mod template;
#[cfg(test)]
mod tests;
pub mod warning;
pub mod workload;

pub use review::{Admitted, Operation, admit};
pub use site::{Context, Site};
