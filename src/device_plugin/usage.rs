//! Gives each container a place for its usage file, and tells the meter of each answer.

use std::path::PathBuf;

use jiff::Timestamp;
use tokio::sync::mpsc;

use crate::gpu::DeviceId;
use crate::node::usage::{Granted, Note};

#[derive(Clone)]
pub struct UsageOutlet {
    /// Absent where containers get no usage file.
    pub folder: Option<PathBuf>,
    pub notes: mpsc::Sender<Note>,
}

impl UsageOutlet {
    pub(super) fn granted(&self, devices: Vec<DeviceId>) -> Granted {
        let usage_folder = self.folder.as_ref().map(|folder| folder.join(format!("{:016x}", fastrand::u64(..))));
        Granted { devices, at: Timestamp::now(), usage_folder }
    }

    pub(super) fn tell_meter(&self, granted: Granted) {
        // Kubelet never waits for the meter, which learns of the task from its pod as well.
        let _ = self.notes.try_send(Note::Granted(granted));
    }
}
