//! The two sockets of a DRA driver: the one that kubelet finds in its registry, and the one that it is told of there.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::net::UnixListener;
use tokio::sync::{Mutex, watch};
use tokio::time::sleep;
use tokio_stream::wrappers::UnixListenerStream;
use tonic::transport::Server;
use tonic::{Request, Response, Status};
use tracing::info;

use super::front_end::FrontEnd;
use super::ledger::Ledger;
use super::service::Service;
use crate::api::dra::DRIVER;
use crate::kubelet::api::dra::dra_plugin_server::DraPluginServer;
use crate::kubelet::api::plugin_registration::registration_server::{self, RegistrationServer};
use crate::kubelet::api::plugin_registration::{
    InfoRequest, PluginInfo, RegistrationStatus, RegistrationStatusResponse,
};

/// Kubelet sends this path as the `:authority`, which tonic takes only if all its slashes come before an `@`.
const REGISTRY_SOCKET: &str = "plugins_registry/gpuslot.io@reg.sock";
const DRIVER_SOCKET: &str = "plugins/gpuslot.io/dra.sock";
const RETRY_PAUSE: Duration = Duration::from_secs(2);
/// Kubelet looks at a new socket within a second or two, unless it is restarting.
const REGISTRATION_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, PartialEq)]
pub enum Registration {
    Awaited,
    Done,
    Failed(String),
}

/// Dropping this removes the file, and kubelet then lets go of the driver.
struct SocketFile(PathBuf);

struct Registrar {
    /// On the host.
    driver_socket: PathBuf,
    registration: watch::Sender<Registration>,
}

/// A kubelet that restarts finds the socket again by itself.
pub async fn serve(front_end: FrontEnd, ledger: Ledger, registration: watch::Sender<Registration>) -> Result<()> {
    let folder = front_end.options.dra_dir.clone();
    let ((_driver_file, for_driver), (_registry_file, for_registry)) = loop {
        match listen(&folder.join(DRIVER_SOCKET)).and_then(|first| Ok((first, listen(&folder.join(REGISTRY_SOCKET))?)))
        {
            Ok(both) => break both,
            Err(cause) => registration.send_replace(Registration::Failed(format!("{cause:#}"))),
        };
        sleep(RETRY_PAUSE).await;
    };
    let registrar =
        Registrar { driver_socket: front_end.kubelet_dir.join(DRIVER_SOCKET), registration: registration.clone() };
    let service = Service { front_end, ledger: Mutex::new(ledger) };
    let give_notice = async {
        sleep(REGISTRATION_TIME).await;
        if *registration.borrow() == Registration::Awaited {
            registration.send_replace(Registration::Failed("kubelet has not found the driver's socket".into()));
        }
        Ok(())
    };
    tokio::try_join!(
        Server::builder().serve_with_incoming(DraPluginServer::new(service), for_driver),
        Server::builder().serve_with_incoming(RegistrationServer::new(registrar), for_registry),
        give_notice,
    )?;
    Ok(())
}

/// It takes the place of a socket that a crash has left, and of no other.
fn listen(path: &Path) -> Result<(SocketFile, UnixListenerStream)> {
    let probe = UnixStream::connect(path);
    ensure!(probe.is_err(), "another copy of gpuslot listens on {}", path.display());
    if probe.is_err_and(|cause| cause.kind() == ErrorKind::ConnectionRefused) {
        let _ = fs::remove_file(path);
    }
    let listener = UnixListener::bind(path).with_context(|| format!("cannot make the socket {}", path.display()))?;
    Ok((SocketFile(path.into()), UnixListenerStream::new(listener)))
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

#[tonic::async_trait]
impl registration_server::Registration for Registrar {
    async fn get_info(&self, _: Request<InfoRequest>) -> Result<Response<PluginInfo>, Status> {
        Ok(Response::new(PluginInfo {
            r#type: "DRAPlugin".into(),
            name: DRIVER.into(),
            endpoint: self.driver_socket.to_string_lossy().into(),
            supported_versions: vec!["v1.DRAPlugin".into()],
        }))
    }

    async fn notify_registration_status(
        &self,
        request: Request<RegistrationStatus>,
    ) -> Result<Response<RegistrationStatusResponse>, Status> {
        let RegistrationStatus { plugin_registered, error } = request.into_inner();
        if plugin_registered {
            info!(driver = DRIVER, "registered with kubelet");
            self.registration.send_replace(Registration::Done);
        } else {
            self.registration.send_replace(Registration::Failed(format!("kubelet refused the driver: {error}")));
        }
        Ok(Response::new(RegistrationStatusResponse {}))
    }
}
