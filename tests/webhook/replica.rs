//! A running webhook, and the cluster that it needs.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::{Child, Command};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::api_server::{ApiServer, CONFIGURATION};
use crate::wait::{until, until_contains};

const HOST: &str = "gpuslot-webhook.gpuslot.svc";

/// It is killed when it is dropped.
pub struct Replica {
    process: Child,
    folder: TempDir,
    certificate: CertificateDer<'static>,
    review_port: u16,
    probe_port: u16,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub body: String,
}

/// What the chart installs, with no GPU node up, so that only the policy limits a request.
pub fn cluster(policy: &str) -> ApiServer {
    let api = ApiServer::start();
    api.merge(CONFIGURATION, &json!({}));
    set_policy(&api, policy);
    api
}

pub fn set_policy(api: &ApiServer, policy: &str) {
    api.merge("/api/v1/namespaces/gpuslot/configmaps/gpuslot-policy", &json!({"data": {"policy.yaml": policy}}));
}

/// The review of a new pod whose annotation asks for this many GPUs.
pub fn review_of(count: u32) -> Value {
    let pod = json!({
        "metadata": {"annotations": {"gpuslot.io/accelerator": count.to_string()}},
        "spec": {"containers": [{"name": "main"}]},
    });
    let kind = json!({"group": "", "version": "v1", "kind": "Pod"});
    json!({"request": {"uid": "1", "kind": kind, "operation": "CREATE", "namespace": "default", "object": pod}})
}

impl Replica {
    /// Returns once it listens. It may not be ready.
    pub fn start(api: &ApiServer) -> Self {
        // Something else may take a port between our choosing it and the webhook's binding it.
        loop {
            let replica = Self::spawn(api);
            let log = until("the ports to be tried", || replica.log(), |log| log.contains("listen"));
            if !log.contains("Address already in use") {
                return replica;
            }
        }
    }

    pub fn ready(api: &ApiServer) -> Self {
        let replica = Self::start(api);
        until_contains(|| replica.get("/readyz").body, "ok");
        replica
    }

    fn spawn(api: &ApiServer) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let made = rcgen::generate_simple_self_signed([HOST.into()]).unwrap();
        fs::write(folder.path().join("tls.crt"), made.cert.pem()).unwrap();
        fs::write(folder.path().join("tls.key"), made.signing_key.serialize_pem()).unwrap();
        let review_port = free_port();
        let probe_port = free_port();

        let mut command = Command::new(env!("CARGO_BIN_EXE_gpuslot"));
        command.env_clear().env("KUBECONFIG", api.kubeconfig());
        command.args(["webhook", &format!("--port={review_port}"), &format!("--metrics-port={probe_port}")]);
        command.arg("--tls-dir").arg(folder.path());
        command.stderr(File::create(folder.path().join("log")).unwrap());
        let process = command.spawn().unwrap();
        Self { process, folder, certificate: made.cert.der().clone(), review_port, probe_port }
    }

    /// Its whole lines so far.
    pub fn log(&self) -> String {
        let log = fs::read_to_string(self.folder.path().join("log")).unwrap();
        log.split_inclusive('\n').filter(|line| line.ends_with('\n')).collect()
    }

    /// A figure of `/proc/PID/status` in MiB: `RssAnon` for the heap now, or `VmHWM` for the most memory so far.
    pub fn memory(&self, figure: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(figure)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() >> 10
    }

    pub fn get(&self, path: &str) -> Reply {
        exchange(connect(self.probe_port), &format!("GET {path} HTTP/1.0\r\n\r\n"))
    }

    /// `length` is what the header claims.
    pub fn post(&self, length: usize, body: &str) -> Reply {
        exchange(self.connect_with_tls(), &format!("POST /mutate HTTP/1.0\r\nContent-Length: {length}\r\n\r\n{body}"))
    }

    /// A connection to the review port, before any handshake.
    pub fn connect(&self) -> TcpStream {
        connect(self.review_port)
    }

    pub fn connect_with_tls(&self) -> impl Read + Write + use<> {
        let mut roots = RootCertStore::empty();
        roots.add(self.certificate.clone()).unwrap();
        #[expect(deprecated, reason = "it uses ring, as the webhook does")]
        let config = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
        let tls = ClientConnection::new(Arc::new(config), HOST.try_into().unwrap()).unwrap();
        StreamOwned::new(tls, self.connect())
    }

    pub fn review(&self, review: &Value) -> Reply {
        let body = review.to_string();
        self.post(body.len(), &body)
    }

    /// The JSON patch for a pod that asks for one GPU, with the slashes of its paths unescaped.
    pub fn patch_of_a_pod(&self) -> String {
        let patch = BASE64_STANDARD.decode(self.response_to(1)["patch"].as_str().unwrap()).unwrap();
        String::from_utf8(patch).unwrap().replace("~1", "/")
    }

    fn response_to(&self, count: u32) -> Value {
        let mut answer: Value = serde_json::from_str(&self.review(&review_of(count)).body).unwrap();
        answer["response"].take()
    }

    /// The most GPUs that it lets a pod have, up to 8.
    pub fn max_count(&self) -> u32 {
        (1..=8).rev().find(|count| self.response_to(*count)["allowed"] == true).unwrap()
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.log());
        }
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn free_port() -> u16 {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port()
}

fn connect(port: u16) -> TcpStream {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap()
}

pub fn exchange(mut stream: impl Read + Write, request: &str) -> Reply {
    stream.write_all(request.as_bytes()).unwrap();
    let reply = std::io::read_to_string(stream).unwrap();
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    let status = head.split(' ').nth(1).unwrap().parse().unwrap();
    Reply { status, body: body.into() }
}
