//! Looks up the container of each process that a sample names.

use std::collections::HashMap;

use crate::gpu::{Sample, Uuid};
use crate::k8s::cgroup::Cgroup;
use crate::node::usage::Owners;
use crate::nvidia::host::Host;

pub struct OwnerReader {
    host: Host,
    /// Of each GPU's last sample. A process that has ended may still have a part in the next one's load.
    earlier: HashMap<Uuid, Owners>,
}

impl OwnerReader {
    pub fn new(host: Host) -> Self {
        Self { host, earlier: HashMap::new() }
    }

    pub fn read(&mut self, sample: &Sample) -> Owners {
        // After a break in the samples, an ID may be another process's.
        let earlier = self.earlier.remove(&sample.uuid).filter(|_| sample.from < sample.to).unwrap_or_default();
        let listed = sample.processes.iter().flatten().map(|process| process.pid);
        let mut owners = Owners::new();
        for pid in listed.chain(sample.weights.keys().copied()) {
            let look_up = || self.host.read(&format!("proc/{pid}/cgroup")).map(|text| Cgroup::parse(&text));
            owners.extend(earlier.get(&pid).cloned().or_else(look_up).map(|cgroup| (pid, cgroup)));
        }
        self.earlier.insert(sample.uuid.clone(), owners.clone());
        owners
    }
}
