//! What kubelet has asked of us lately.
//!
//! The front end writes this and the agent reads it. It is no input of the node's state, because an Allocate would
//! then cost a new snapshot.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::gpu::{ResourceName, Uuid};

/// Kubelet is taken to admit no pod once it has not called us for this long.
pub const QUIET_TIME: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Activity {
    log: Mutex<Log>,
    granted: Notify,
}

#[derive(Default)]
struct Log {
    last_call: Option<Instant>,
    handed_out: HashMap<Uuid, Instant>,
    outcomes: BTreeMap<ResourceName, Outcomes>,
}

/// Counts of Allocate calls.
#[derive(Clone, Copy, Default)]
pub struct Outcomes {
    pub granted: u64,
    pub refused: u64,
}

impl Activity {
    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().expect("no holder panics")
    }

    /// Kubelet is admitting a pod.
    pub fn note_call(&self) {
        self.log().last_call = Some(Instant::now());
    }

    pub fn note_granted(&self, resource: &ResourceName, devices: Vec<Uuid>) {
        let mut log = self.log();
        log.outcomes.entry(resource.clone()).or_default().granted += 1;
        for uuid in devices {
            log.handed_out.insert(uuid, Instant::now());
        }
        self.granted.notify_one();
    }

    pub fn note_refused(&self, resource: &ResourceName) {
        self.log().outcomes.entry(resource.clone()).or_default().refused += 1;
    }

    pub fn is_quiet(&self) -> bool {
        self.log().last_call.is_none_or(|call| call.elapsed() >= QUIET_TIME)
    }

    pub fn has_called_since(&self, moment: Instant) -> bool {
        self.log().last_call.is_some_and(|call| call > moment)
    }

    /// Resolves once devices have been handed out since it last did.
    pub async fn next_grant(&self) {
        self.granted.notified().await;
    }

    /// When each GPU or slice was last handed out.
    pub fn handed_out(&self) -> HashMap<Uuid, Instant> {
        self.log().handed_out.clone()
    }

    pub fn outcomes(&self) -> BTreeMap<ResourceName, Outcomes> {
        self.log().outcomes.clone()
    }
}
