//! What each container has held and used.
//!
//! The `Meter` learns of a GPU's load before it learns who holds that GPU. So it keeps a short `Timeline` for each
//! GPU, and each `Holding` takes its part of that once its holder is known. A holding that has ended becomes a `Task`.
//!
//! Three sources tell who holds what. A grant is our answer to Allocate, which has the time and no pod. A booking is
//! kubelet's note of that answer, or our own of a claim, and has the pod's UID. The census has the pods
//! as the API server shows them.

mod census;
mod holding;
mod meter;
mod pod_state;
mod tally;
#[cfg(test)]
mod tests;
mod timeline;
mod totals;

use std::path::PathBuf;

use jiff::Timestamp;

use super::cdi::{ContainerEdits, Mount};
use crate::gpu::DeviceId;
pub use census::Census;
pub use holding::{Holding, ThisNode};
pub use meter::{Meter, Overruns, Standing};
pub use timeline::Owners;
pub use totals::{Sums, Totals};

/// Where a container has the folder of its usage file. Kubelet mounts a file of its own below /dev, so a container
/// that can start at all can have this one too.
pub const FOLDER_IN_CONTAINER: &str = "/dev/gpuslot";
pub const FILE_NAME: &str = "usage.json";

/// What the rest of the plugin tells the meter.
pub enum Note {
    Granted(Granted),
    Census(Census),
}

/// One container's answer from Allocate, or one request of a claim.
pub struct Granted {
    pub devices: Vec<DeviceId>,
    pub at: Timestamp,
    /// On the host. Each answer has a new one, since Allocate does not know which pod it is for.
    pub usage_folder: Option<PathBuf>,
}

impl Granted {
    /// The container runtime makes the folder if the meter has not done so yet.
    pub fn add_to(&self, edits: &mut ContainerEdits) {
        if let Some(folder) = &self.usage_folder {
            edits.mounts.push(Mount::read_only(folder, FOLDER_IN_CONTAINER));
            edits.set_variable("GPUSLOT_USAGE_FILE", &format!("{FOLDER_IN_CONTAINER}/{FILE_NAME}"));
        }
    }
}
