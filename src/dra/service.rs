//! The DRAPlugin gRPC service. Kubelet names only the claims, so each is read from the API server.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use kube::{Api, Client, ResourceExt};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};
use tonic::{Request, Response, Status};
use tracing::{debug, warn};

use super::front_end::FrontEnd;
use super::ledger::Ledger;
use crate::api::dra::{Class, device_name};
use crate::daemon::within_deadline;
use crate::k8s::dra::ResourceClaim;
use crate::k8s::pod::Pod;
use crate::kubelet::api::dra::dra_plugin_server::DraPlugin;
use crate::kubelet::api::dra::{
    Claim, Claims, Device, PrepareAnswer, PrepareAnswers, UnprepareAnswer, UnprepareAnswers,
};
use crate::node::claims::{CLAIM_KIND, ClaimRefusal, PodClaims, Preparation, Prepared};
use crate::node::usage::Note;

/// Kubelet waits 45 s for the answer, and over a minute before it asks again. So a driver that is just starting, or a
/// holder that is just going, is waited for here.
const PATIENCE: Duration = Duration::from_secs(20);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub struct Service {
    pub front_end: FrontEnd,
    /// Held from the check of a claim until it is written, so that two cannot both get a GPU.
    pub ledger: Mutex<Ledger>,
}

/// The pod that a claim is prepared for.
struct Consumer {
    pod: Pod,
    /// All of the pod's.
    claims: Vec<ResourceClaim>,
    own_variables: BTreeMap<String, BTreeSet<String>>,
}

impl Service {
    async fn prepare(&self, claim: &Claim, give_up_at: Instant) -> Result<Vec<Device>> {
        let (client, node) = self.front_end.cluster.as_ref().context("gpuslot's plugin has no API server")?;
        let consumer = read_consumer(client, node, claim).await?;
        loop {
            let is_last_try = Instant::now() >= give_up_at;
            let mut ledger = self.ledger.lock().await;
            match self.judge(claim, &consumer, &mut ledger, is_last_try) {
                Ok(prepared) => {
                    if ledger.add(&claim.uid, &prepared).await? {
                        self.announce(&prepared);
                    }
                    return Ok(answer(&prepared, node));
                }
                Err(refusal) if is_last_try => return Err(refusal.into()),
                Err(_) => drop(ledger),
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    fn judge(
        &self,
        claim: &Claim,
        consumer: &Consumer,
        ledger: &mut Ledger,
        is_last_try: bool,
    ) -> Result<Prepared, ClaimRefusal> {
        let snapshot = self.front_end.snapshots.borrow();
        // By now the containers of a pod that was deleted by force have been killed.
        if is_last_try && snapshot.are_holders_known {
            ledger.forget_all_but(|prepared| prepared.is_in_use(&snapshot.devices, &consumer.pod));
        }
        let preparation = Preparation {
            of_pod: PodClaims { pod: &consumer.pod, claims: &consumer.claims, devices: &snapshot.devices },
            own_variables: &consumer.own_variables,
            config: &snapshot.listing.container_config,
            usage_root: self.front_end.usage_dir.as_deref(),
        };
        preparation.prepare(&claim.uid, &ledger.others(&claim.uid))
    }

    fn announce(&self, prepared: &Prepared) {
        for request in prepared.requests.iter().filter(|request| !request.is_monitor) {
            let granted = request.granted(Timestamp::now());
            let uuids = Vec::from_iter(granted.devices.iter().map(|id| id.uuid.clone()));
            debug!(devices = ?uuids, "prepared a claim");
            let class = Class::of_device(&uuids[0], request.share.is_some());
            self.front_end.activity.note_granted(&class.resource(), uuids);
            // Kubelet never waits for the meter, which learns of the task from its booking as well.
            let _ = self.front_end.usage_notes.try_send(Note::Granted(granted));
        }
    }
}

/// Kubelet has a claim prepared once, however many pods it has. The first on this node stands for them all.
async fn read_consumer(client: &Client, node: &str, named: &Claim) -> Result<Consumer> {
    let api = Api::<ResourceClaim>::namespaced(client.clone(), &named.namespace);
    let claim = within_deadline(api.get(&named.name)).await.context("cannot read the claim")?;
    ensure!(claim.uid().as_ref() == Some(&named.uid), "another claim has taken its name");
    let whole = first_pod(client, node, &claim).await?.context("no pod of this node has reserved it")?;

    let pod: Pod = serde_json::from_value(serde_json::to_value(&whole)?)?;
    let mut claims = vec![claim];
    for name in BTreeSet::from_iter(pod.claims().map(|(_, name)| name).filter(|name| *name != named.name)) {
        claims.push(within_deadline(api.get(name)).await.context("cannot read the pod's other claims")?);
    }
    let spec = whole.spec.unwrap_or_default();
    let containers = spec.containers.into_iter().chain(spec.init_containers.into_iter().flatten());
    let names_in = |env: Option<Vec<v1::EnvVar>>| env.into_iter().flatten().map(|variable| variable.name).collect();
    let own_variables = containers.map(|container| (container.name, names_in(container.env))).collect();
    Ok(Consumer { pod, claims, own_variables })
}

async fn first_pod(client: &Client, node: &str, claim: &ResourceClaim) -> Result<Option<v1::Pod>> {
    let api = Api::<v1::Pod>::namespaced(client.clone(), &claim.namespace().unwrap_or_default());
    for consumer in claim.status.reserved_for.iter().filter(|consumer| consumer.resource == "pods") {
        let pod = within_deadline(api.get_opt(&consumer.name)).await.context("cannot read the claim's pod")?;
        let is_it = |pod: &v1::Pod| {
            let its_node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref());
            pod.uid().as_ref() == Some(&consumer.uid) && its_node == Some(node)
        };
        if let Some(pod) = pod.filter(is_it) {
            return Ok(Some(pod));
        }
    }
    Ok(None)
}

fn answer(prepared: &Prepared, node: &str) -> Vec<Device> {
    let mut devices = Vec::new();
    for request in &prepared.requests {
        // The later one's variables win, and ours are for this very container.
        let mut names = request.driver_names.clone();
        names.push(format!("{CLAIM_KIND}={}", request.cdi_name));
        for id in request.ids() {
            devices.push(Device {
                request_names: vec![request.name.clone()],
                pool_name: node.into(),
                device_name: device_name(&id.uuid).unwrap_or_default(),
                // They are for the request as a whole, so its first device has them all.
                cdi_device_ids: std::mem::take(&mut names),
            });
        }
    }
    devices
}

#[tonic::async_trait]
impl DraPlugin for Service {
    async fn node_prepare_resources(&self, request: Request<Claims>) -> Result<Response<PrepareAnswers>, Status> {
        let give_up_at = Instant::now() + PATIENCE;
        let mut answers = PrepareAnswers::default();
        for claim in request.into_inner().claims {
            let answer = match self.prepare(&claim, give_up_at).await {
                Ok(devices) => PrepareAnswer { devices, error: String::new() },
                Err(cause) => {
                    // The causes below the first may name the pod, which the site may hide.
                    warn!(claim = claim.uid, %cause, "refused a claim");
                    self.front_end.activity.note_refused(&Class::Gpu.resource());
                    PrepareAnswer { devices: Vec::new(), error: format!("{cause:#}") }
                }
            };
            answers.claims.insert(claim.uid, answer);
        }
        Ok(Response::new(answers))
    }

    /// It needs neither the driver nor the API server, so that a node can always be drained.
    async fn node_unprepare_resources(&self, request: Request<Claims>) -> Result<Response<UnprepareAnswers>, Status> {
        let mut answers = UnprepareAnswers::default();
        for claim in request.into_inner().claims {
            let failure = self.ledger.lock().await.remove(&claim.uid).await.err();
            let error = failure.map(|cause| format!("{cause:#}")).unwrap_or_default();
            answers.claims.insert(claim.uid, UnprepareAnswer { error });
        }
        Ok(Response::new(answers))
    }
}
