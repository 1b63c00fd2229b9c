//! Servers for the programs to call.

pub mod cluster;
pub mod issuer;
pub mod proxy;

use std::sync::{Arc, LazyLock};

use axum::Router;
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use rcgen::{CertifiedKey, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

/// Linux takes this address for loopback, and the rules for proxies do not.
pub const REMOTE_HOST: &str = "0.0.0.0";

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
static IDENTITY: LazyLock<CertifiedKey<KeyPair>> = LazyLock::new(|| {
    rcgen::generate_simple_self_signed([REMOTE_HOST, "127.0.0.1", "localhost"].map(String::from)).unwrap()
});

/// Of every mock, in PEM.
pub fn certificate() -> String {
    IDENTITY.cert.pem()
}

pub fn certificate_data() -> String {
    BASE64_STANDARD.encode(certificate())
}

/// Handles each connection in a task, until the tests end. Returns the port.
pub fn listen<F: Future<Output: Send> + Send + 'static>(handle: impl Fn(TcpStream) -> F + Send + 'static) -> u16 {
    let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    RUNTIME.spawn(async move {
        loop {
            let (stream, _) = listener.accept().await.unwrap();
            tokio::spawn(handle(stream));
        }
    });
    port
}

/// It accepts connections, and never sends a byte.
pub fn silent_port() -> u16 {
    listen(|mut stream| async move { tokio::io::copy(&mut stream, &mut tokio::io::sink()).await })
}

/// It refuses connections, and stays taken so that no other test can listen on it.
pub fn closed_port() -> u16 {
    let socket = Box::leak(Box::new(tokio::net::TcpSocket::new_v4().unwrap()));
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    socket.local_addr().unwrap().port()
}

async fn accept_tls(stream: TcpStream) -> std::io::Result<TlsStream<TcpStream>> {
    let key = PrivateKeyDer::try_from(IDENTITY.signing_key.serialize_der()).unwrap();
    #[expect(deprecated, reason = "it uses ring, as the programs do")]
    let config = ServerConfig::builder().with_no_client_auth();
    let config = config.with_single_cert(vec![IDENTITY.cert.der().clone()], key).unwrap();
    TlsAcceptor::from(Arc::new(config)).accept(stream).await
}

pub fn serve_https(router: Router) -> u16 {
    listen(move |stream| {
        let service = TowerToHyperService::new(router.clone());
        async move {
            let stream = TokioIo::new(accept_tls(stream).await?);
            anyhow::Ok(hyper::server::conn::http1::Builder::new().serve_connection(stream, service).await?)
        }
    })
}
