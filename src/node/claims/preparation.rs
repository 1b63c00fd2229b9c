//! What the containers of one claim get, or why they must not start yet.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::holders::{Claimed, PodClaims};
use crate::api::dra::{Mode, is_claimed};
use crate::gpu::{Booking, DeviceId, Mib, Uuid};
use crate::k8s::pod::Pod;
use crate::node::allocations::Allocation;
use crate::node::cdi::ContainerEdits;
use crate::node::device::{Device, Sharing};
use crate::node::edits::{ContainerConfig, driver_names, edits};
use crate::node::unavailable::Unavailable;
use crate::node::usage::Granted;

/// The kind of the CDI device that each request of a claim has.
pub const CLAIM_KIND: &str = "gpuslot.io/claim";
/// These list all of a container's GPUs.
const LISTS: [&str; 3] = ["CUDA_VISIBLE_DEVICES", "GPUSLOT_COUNT", "GPUSLOT_UUIDS"];
/// With this of its own, a container could reach GPUs that are not its own.
const NEVER_THE_PODS: &str = "NVIDIA_VISIBLE_DEVICES";

pub struct Preparation<'a> {
    pub of_pod: PodClaims<'a>,
    /// The names of the variables that each container sets itself, by its name.
    pub own_variables: &'a BTreeMap<String, BTreeSet<String>>,
    pub config: &'a ContainerConfig,
    /// Absent where containers get no usage file.
    pub usage_root: Option<&'a Path>,
}

/// A claim that kubelet has had prepared, and not yet unprepared. Its JSON outlives a restart of the plugin.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Prepared {
    pub pod_uid: String,
    pub requests: Vec<PreparedRequest>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PreparedRequest {
    pub name: String,
    /// As a `DeviceId` is written. A monitor's are here too, though it holds none.
    pub devices: Vec<String>,
    pub is_monitor: bool,
    #[serde(rename = "shareMiB")]
    pub share: Option<Mib>,
    pub containers: Vec<String>,
    pub usage_folder: Option<PathBuf>,
    /// Its name in the claim's CDI spec. Kubelet remembers it through a reboot, so it must never change.
    #[serde(skip)]
    pub cdi_name: String,
    #[serde(skip)]
    pub edits: ContainerEdits,
    #[serde(skip)]
    pub driver_names: Vec<String>,
}

/// The pod's owner reads it, so it names no other pod.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ClaimRefusal {
    #[error("{0} is not among the node's GPUs now; the pod starts if it returns, or delete the pod to get another")]
    Unknown(Uuid),
    #[error("{uuid} cannot be used ({cause}); the pod starts if it returns, or delete the pod to get another")]
    Unusable { uuid: Uuid, cause: String },
    #[error("{0} was booked twice, and another pod has it; the pod starts when that ends, or delete it to get another")]
    BookedTwice(Uuid),
}

impl Preparation<'_> {
    /// `others` are the node's other prepared claims.
    pub fn prepare(&self, claim_uid: &str, others: &[&Prepared]) -> Result<Prepared, ClaimRefusal> {
        let all = self.of_pod.claimed();
        let mut by_request = BTreeMap::<&str, Vec<&Claimed>>::new();
        for claimed in all.iter().filter(|claimed| claimed.claim_uid == claim_uid) {
            by_request.entry(claimed.result.request()).or_default().push(claimed);
        }
        let mut prepared =
            Prepared { pod_uid: self.of_pod.pod.metadata.uid.clone().unwrap_or_default(), requests: Vec::new() };
        for claimed in by_request.into_values() {
            for one in &claimed {
                self.check(one, others.iter().copied().chain([&prepared]))?;
            }
            prepared.requests.push(self.request(&claimed, &all));
        }
        Ok(prepared)
    }

    fn check<'p>(&self, claimed: &Claimed, others: impl Iterator<Item = &'p Prepared>) -> Result<(), ClaimRefusal> {
        let uuid = &claimed.id.uuid;
        let device = self.of_pod.devices.iter().find(|device| device.uuid() == uuid);
        let device = device.ok_or_else(|| ClaimRefusal::Unknown(uuid.clone()))?;
        // The device plugin withholds a GPU only once it knows of the claim.
        let is_ours = |allocation: &Allocation| allocation.pod_uid == self.of_pod.pod.metadata.uid;
        let is_unbooked =
            device.resource.is_ok() && device.class().is_none() && !device.allocations.iter().any(is_ours);
        let switching =
            (is_unbooked && !claimed.result.admin_access).then_some(Unavailable::Switching(Mode::DevicePlugin));
        if let Some(cause) = device.obstacle.clone().or(switching) {
            return Err(ClaimRefusal::Unusable { uuid: uuid.clone(), cause: cause.to_string() });
        }
        let requests = others.flat_map(|other| &other.requests);
        let rivals = requests.filter(|request| request.held().any(|id| device.overlaps(&id.uuid)));
        let sizes = Vec::from_iter(rivals.map(|request| request.share).chain([claimed.share]));
        let total: Option<u64> = sizes.iter().map(|share| share.map(|size| size.0)).sum();
        let has_room = sizes.len() == 1 || total.is_some_and(|total| Some(Mib(total)) <= device.gpu.usable_memory());
        let is_held_by_limit = device.allocations.iter().any(|allocation| !is_claimed(&allocation.resource));
        if claimed.result.admin_access || (has_room && !is_held_by_limit) {
            Ok(())
        } else {
            Err(ClaimRefusal::BookedTwice(uuid.clone()))
        }
    }

    /// `own` are the devices of one request, and `all` those of the pod.
    fn request(&self, own: &[&Claimed], all: &[Claimed]) -> PreparedRequest {
        let first = own[0];
        let devices = self.as_granted(own);
        let devices = Vec::from_iter(&devices);
        let mut edits = edits(&devices, self.config);
        edits.env = self.variables(own, all);
        if self.config.caps.have_hooks {
            let caps = devices.iter().filter_map(|device| device.cap());
            edits.hooks.extend(caps.map(|cap| cap.hook(&self.config.caps.hook_folder)));
        }
        let cdi_name = format!("{}-{}", first.claim_uid, first.result.request());
        let usage_folder = self.usage_root.filter(|_| !first.result.admin_access).map(|root| root.join(&cdi_name));
        let mut request = PreparedRequest {
            name: first.result.request().into(),
            devices: own.iter().map(|claimed| claimed.id.to_string()).collect(),
            is_monitor: first.result.admin_access,
            share: first.share,
            containers: first.containers.iter().map(|container| container.name.clone()).collect(),
            driver_names: driver_names(&devices, &self.config.delivery),
            usage_folder,
            cdi_name,
            edits: ContainerEdits::default(),
        };
        request.granted(Timestamp::UNIX_EPOCH).add_to(&mut edits);
        // Kubelet makes a bind mount of an Allocate's mount, and CDI takes the options as they are.
        for mount in edits.mounts.iter_mut().filter(|mount| mount.options.is_empty()) {
            mount.options.push("rbind".into());
        }
        request.edits = edits;
        request
    }

    /// Of two requests in one container, the variables of one win. So each lists all that its containers have.
    fn variables(&self, own: &[&Claimed], all: &[Claimed]) -> Vec<String> {
        let containers = &own[0].containers;
        let held_by = |container| Vec::from_iter(all.iter().filter(|claimed| claimed.containers.contains(container)));
        let each = Vec::from_iter(containers.iter().map(|container| self.as_granted(&held_by(container))));
        // A later pod that names the same claim gets these variables too, and must hear of no GPU of this one.
        let is_pods_own = own[0].is_pods_own;
        let listed = each.first().filter(|_| is_pods_own).cloned().unwrap_or_else(|| self.as_granted(own));
        let do_agree = each.iter().all(|devices| *devices == listed);
        let listed = if do_agree { listed } else { self.as_granted(own) };

        // A pod's own variables win over Allocate's, and would lose to CDI's.
        let keepers = self.of_pod.keepers(containers);
        let is_the_pods = |name: &str| {
            let sets_it = |container: &str| self.own_variables.get(container).is_some_and(|own| own.contains(name));
            is_pods_own
                && name != NEVER_THE_PODS
                && !keepers.is_empty()
                && keepers.iter().all(|keeper| sets_it(&keeper.name))
        };
        let mut variables = edits(&Vec::from_iter(&listed), self.config).env;
        variables.retain(|variable| {
            let name = variable.split('=').next().unwrap_or_default();
            !is_the_pods(name) && (do_agree || !LISTS.contains(&name))
        });
        variables
    }

    /// In PCI order, and each whole or one share, whatever the node's settings make of it now.
    fn as_granted(&self, claimed: &[&Claimed]) -> Vec<Device> {
        let granted = |device: &Device| {
            let share = claimed.iter().find(|claimed| claimed.id.uuid == *device.uuid())?.share;
            let sharing = share.map_or(Sharing::Whole, |size| Sharing::Shares { count: 1, size });
            Some(Device { sharing, ..device.clone() })
        };
        self.of_pod.devices.iter().filter_map(granted).collect()
    }
}

impl PreparedRequest {
    pub fn ids(&self) -> impl Iterator<Item = DeviceId> {
        self.devices.iter().filter_map(|id| DeviceId::parse(id))
    }

    fn held(&self) -> impl Iterator<Item = DeviceId> {
        self.ids().filter(|_| !self.is_monitor)
    }

    pub fn granted(&self, at: Timestamp) -> Granted {
        Granted { devices: self.held().collect(), at, usage_folder: self.usage_folder.clone() }
    }
}

impl Prepared {
    /// Whether some live pod may have its devices by it. The pod that is being prepared has them by another claim.
    pub fn is_in_use(&self, devices: &[Device], being_prepared: &Pod) -> bool {
        let own_uid = being_prepared.metadata.uid.as_ref();
        let allocations = devices.iter().flat_map(|device| &device.allocations);
        let mut others = allocations.filter(|one| is_claimed(&one.resource) && one.pod_uid.as_ref() != own_uid);
        own_uid == Some(&self.pod_uid)
            || others.any(|one| self.requests.iter().flat_map(PreparedRequest::held).any(|id| id == one.device))
    }

    pub fn bookings(&self) -> impl Iterator<Item = Booking> {
        self.requests.iter().filter(|request| !request.is_monitor).flat_map(|request| {
            // Its usage folder must stay for a later pod, even if no container of this one names it.
            let unnamed = request.containers.is_empty().then(String::new);
            request.containers.iter().cloned().chain(unnamed).map(|container| Booking {
                pod_uid: self.pod_uid.clone(),
                container,
                devices: request.held().collect(),
                usage_folder: request.usage_folder.clone(),
                share: request.share,
            })
        })
    }
}
