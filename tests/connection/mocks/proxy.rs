//! Proxies that note what they are asked. Whatever the host, they lead to its port on loopback.

use std::io;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::TcpStream;

use super::{accept_tls, listen};

pub struct Proxy {
    pub address: String,
    gate: Gate,
}

#[derive(Clone, Default)]
struct Gate {
    /// As `user:password`, or empty if it wants none.
    credentials: &'static str,
    targets: Arc<Mutex<Vec<String>>>,
}

impl Proxy {
    pub fn start(scheme: &'static str, credentials: &'static str) -> Self {
        let gate = Gate { credentials, ..Gate::default() };
        let shared = gate.clone();
        let port = listen(move |stream| {
            let gate = shared.clone();
            async move {
                match scheme {
                    "http" => gate.tunnel(stream).await,
                    "https" => gate.tunnel(accept_tls(stream).await?).await,
                    _ => gate.socks(stream).await,
                }
            }
        });
        Self { address: format!("127.0.0.1:{port}"), gate }
    }

    /// Each `host:port` that it has led to since the last call.
    pub fn take_targets(&self) -> Vec<String> {
        let mut targets = std::mem::take(&mut *self.gate.targets.lock().unwrap());
        targets.sort();
        targets.dedup();
        targets
    }
}

impl Gate {
    async fn tunnel(&self, stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        let mut stream = BufReader::new(stream);
        let mut head = String::new();
        while stream.read_line(&mut head).await? > "\r\n".len() {}
        let expected = format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(self.credentials));
        if !self.credentials.is_empty() && !head.contains(&expected) {
            return stream.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n").await;
        }
        let Some((target, _)) = head.strip_prefix("CONNECT ").and_then(|rest| rest.split_once(' ')) else {
            return Ok(());
        };
        let (host, port) = target.rsplit_once(':').unwrap();
        self.relay(stream, host, port.parse().unwrap(), b"HTTP/1.1 200 OK\r\n\r\n").await
    }

    /// RFC 1928, and RFC 1929 for the password.
    async fn socks(&self, mut stream: TcpStream) -> io::Result<()> {
        let _version = stream.read_u8().await?;
        let _methods = read_counted(&mut stream).await?;
        if self.credentials.is_empty() {
            stream.write_all(&[5, 0]).await?;
        } else {
            stream.write_all(&[5, 2]).await?;
            let _version = stream.read_u8().await?;
            let given = format!("{}:{}", read_counted(&mut stream).await?, read_counted(&mut stream).await?);
            stream.write_all(&[1, u8::from(given != self.credentials)]).await?;
        }
        let [_version, _command, _reserved, kind_of_host] = stream.read_u32().await?.to_be_bytes();
        let host = match kind_of_host {
            1 => std::net::Ipv4Addr::from(stream.read_u32().await?).to_string(),
            _ => read_counted(&mut stream).await?,
        };
        let port = stream.read_u16().await?;
        self.relay(stream, &host, port, &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await
    }

    async fn relay(
        &self,
        mut client: impl AsyncRead + AsyncWrite + Unpin,
        host: &str,
        port: u16,
        consent: &[u8],
    ) -> io::Result<()> {
        self.targets.lock().unwrap().push(format!("{host}:{port}"));
        let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
        client.write_all(consent).await?;
        copy_bidirectional(&mut client, &mut server).await.map(drop)
    }
}

/// A length in one byte, and that many bytes.
async fn read_counted(stream: &mut TcpStream) -> io::Result<String> {
    let mut bytes = vec![0; stream.read_u8().await?.into()];
    stream.read_exact(&mut bytes).await?;
    Ok(String::from_utf8_lossy(&bytes).into())
}
