//! Reaching the cluster as kubectl would.
//!
//! kube reads the kubeconfig and adds most credentials. Proxies, OIDC and time limits are ours, since kube reads
//! `NO_PROXY` unlike kubectl, never saves a refreshed token, and retries a failing server for minutes.

mod kubeconfig;
mod no_proxy;
mod oidc;
pub mod pages;
mod patience;
mod proxy;
mod server;

use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use http::header::AUTHORIZATION;
use http::{Request, Response};
use http_body_util::Full;
use kube::api::ListParams;
use kube::client::{Body, ConfigExt};
use kube::{Api, Client, Config, Resource};
use serde::de::DeserializeOwned;
use tower::{BoxError, ServiceBuilder};

use super::terminal::step_and_cause;
use kubeconfig::Chosen;
use oidc::Login;
pub use patience::Proxied;
use proxy::Proxy;
use server::Server;

const NO_CLUSTER: &str = "cannot find a cluster; check KUBECONFIG, --kubeconfig and --context";

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The kubeconfig file to use
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long)]
    context: Option<String>,
}

/// What each call goes through, once kube has given it its address and headers.
struct Session {
    server: Server,
    login: Option<Login>,
}

impl Connection {
    /// Fails if no cluster is configured, or the user's login has run out. It does not call the cluster yet.
    ///
    /// The client reads each answer to its end, so it cannot follow a stream: commands that watch ask again.
    pub async fn client(&self) -> Result<Client> {
        match Chosen::read(self.kubeconfig.as_deref(), self.context.as_deref()).await {
            Ok(chosen) => client_of(chosen).await,
            Err(cause) => {
                let config = self.config_of_pod().ok_or(cause).context(NO_CLUSTER)?;
                // A proxy that was injected into the pod leads out of the cluster.
                client(&config, None, None)
            }
        }
    }

    /// `None` outside a pod, and where the user has named a cluster.
    fn config_of_pod(&self) -> Option<Config> {
        if self.kubeconfig.is_some() || self.context.is_some() {
            return None;
        }
        Config::incluster().ok()
    }
}

async fn client_of(chosen: Chosen) -> Result<Client> {
    let Chosen { mut config, proxy_url, user } = chosen;
    let proxy = match proxy_url {
        Some(address) => Some(Proxy::parse(&address, "the kubeconfig's proxy-url")?),
        None => Proxy::from_environment(&config.cluster_url)?,
    };
    let provider = config.auth_info.auth_provider.take_if(|provider| provider.name == "oidc");
    let login = provider.map(|provider| Login::new(provider.config, user));
    if let Some(login) = &login {
        // Here it fails once, and not for each of the calls that a command makes together.
        login.authorization().await?;
    }
    client(&config, proxy, login)
}

fn client(config: &Config, proxy: Option<Proxy>, login: Option<Login>) -> Result<Client> {
    let credentials = config.auth_layer().context("cannot use the kubeconfig's credentials")?;
    let session = Arc::new(Session { server: Server::new(config, proxy)?, login });
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(credentials)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service_fn(move |request| session.clone().call(request));
    Ok(Client::new(service, &config.default_namespace))
}

impl Session {
    async fn call(self: Arc<Self>, request: Request<Body>) -> Result<Response<Full<hyper::body::Bytes>>> {
        let (mut head, body) = request.into_parts();
        if let Some(login) = &self.login {
            // Callers show only the first cause, which would not say that the login has failed.
            let authorization = login.authorization().await.map_err(|error| anyhow!(step_and_cause(&error)))?;
            head.headers.insert(AUTHORIZATION, authorization);
        }
        let request = Request::from_parts(head, body.collect_bytes().await?);
        let answer = patience::call(&self.server, request).await?;
        Ok(answer.map(Full::new))
    }
}

pub fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

/// `None` where the user may not read it.
pub fn if_allowed<T>(outcome: kube::Result<T>) -> kube::Result<Option<T>> {
    match outcome {
        Err(error) if has_code(&error, 403) => Ok(None),
        other => other.map(Some),
    }
}

/// In every namespace.
pub async fn list<K>(client: &Client, params: ListParams) -> kube::Result<Vec<K>>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    Ok(Api::<K>::all(client.clone()).list(&params).await?.items)
}
