//! HTTP to one server, directly or through a proxy.

use std::error::Error;
use std::io;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use http::{Request, Response, Uri};
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::rt::{Read, Write};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::connect::{Connection, HttpConnector};
use hyper_util::client::legacy::{self, Client};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::Config;
use kube::client::ConfigExt;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceExt};

use super::proxy::{Protocol, Proxy};

/// A person is waiting, and a cluster behind a VPN that is off never refuses.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);

type Http = BoxCloneSyncService<Request<Full<Bytes>>, Response<Incoming>, legacy::Error>;

/// It is shown with its proxy, since either may be at fault.
#[derive(derive_more::Display)]
#[display("{route}")]
pub struct Server {
    pub url: Uri,
    route: String,
    http: Http,
}

impl Server {
    /// `config` gives its address, and what TLS needs.
    pub fn new(config: &Config, proxy: Option<Proxy>) -> Result<Self> {
        let url = config.cluster_url.clone();
        let address = url.to_string().trim_end_matches('/').to_owned();
        let http = http(config, proxy.as_ref()).with_context(|| format!("cannot set up TLS for {address}"))?;
        let route = match proxy {
            Some(proxy) => format!("{address} through {proxy}"),
            None => address,
        };
        Ok(Self { url, route, http })
    }

    /// Returns the head of the answer. Only connecting has a time limit.
    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Incoming>> {
        self.http.clone().oneshot(request.map(Full::new)).await.map_err(|cause| self.failure(cause))
    }

    /// An error with no source, since callers show only the first cause, and that must name the server.
    pub fn failure(&self, cause: impl Error + Send + Sync + 'static) -> anyhow::Error {
        let error = anyhow::Error::new(cause);
        let is_timeout = |cause: &io::Error| cause.kind() == io::ErrorKind::TimedOut;
        if error.chain().filter_map(|cause| cause.downcast_ref()).any(is_timeout) {
            return anyhow!("cannot reach {self}: no connection in {CONNECT_TIMEOUT:?}; check the network or the VPN");
        }
        anyhow!("cannot reach {self}: {}", error.root_cause())
    }
}

fn http(config: &Config, proxy: Option<&Proxy>) -> Result<Http> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let Some(proxy) = proxy else {
        return http_over(tcp, config);
    };
    match proxy.protocol {
        Protocol::Http => http_over(proxy.tunnel(tcp), config),
        // As in kubectl, the proxy's certificate is checked as the server's is.
        Protocol::Https => http_over(proxy.tunnel(config.rustls_https_connector()?), config),
        Protocol::Socks5 => http_over(proxy.socks(tcp)?, config),
    }
}

fn http_over<C>(connector: C, config: &Config) -> Result<Http>
where
    C: Service<Uri> + Clone + Send + Sync + 'static,
    C::Response: Connection + Read + Write + Send + Unpin + 'static,
    C::Future: Send + 'static,
    C::Error: Into<BoxError>,
{
    let mut connector = TimeoutConnector::new(config.rustls_https_connector_with_connector(connector)?);
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let client = Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector);
    Ok(Http::new(client))
}
