//! Makes the ResourceClaimTemplates that an admitted object names. It is the only write that a review leads to.
//!
//! None is ever removed: a namespace has one for each distinct request, and a Job needs its own for each new pod.

use std::time::Duration;

use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use tokio::time::timeout;

use crate::admission::denial::Denial;
use crate::api::FIELD_MANAGER;
use crate::k8s::dra::ResourceClaimTemplate;

/// The API server waits 3 s for the entry that fails open, and would then admit the pod as it was written.
const TIMEOUT: Duration = Duration::from_secs(2);

pub async fn ensure(client: &Client, namespace: &str, template: &ResourceClaimTemplate) -> Result<(), Denial> {
    let api = Api::namespaced(client.clone(), namespace);
    let cause = match timeout(TIMEOUT, create_if_absent(&api, template)).await {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(kube::Error::Api(status))) => status.message,
        Ok(Err(cause)) => cause.to_string(),
        Err(_) => format!("the API server did not answer in {} s; try again", TIMEOUT.as_secs()),
    };
    Err(Denial::NoTemplate { name: template.name_any(), cause })
}

/// It looks first, so that a run of like pods costs one write.
async fn create_if_absent(api: &Api<ResourceClaimTemplate>, template: &ResourceClaimTemplate) -> kube::Result<()> {
    if api.get_opt(&template.name_any()).await?.is_some() {
        return Ok(());
    }
    let options = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() };
    match api.create(&options, template).await {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
        outcome => outcome.map(drop),
    }
}
