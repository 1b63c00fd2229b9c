//! `gpuslot webhook`: serves admission over HTTPS, and keeps what admission needs up to date.

mod certificates;
mod facts;
mod heap;
mod metrics;
mod policy;
mod probes;
mod review;
mod rotation;
mod routes;
mod serving;
mod templates;
mod uploads;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::SignedDuration;
use kube::{Api, Client};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use tracing::info;

use crate::api::installation::CONFIGURATION;
use crate::daemon::{self, Logging, Tasks, http};
use facts::Facts;
use metrics::Metrics;
use rotation::Rotation;
use serving::Serving;
use uploads::Uploads;

/// How long a replica goes on answering once told to stop, while the Service forgets it.
const DRAIN_TIME: Duration = Duration::from_secs(6);
/// Each thread has its own heap arena, and two serve far more than an API server can send.
const THREADS: usize = 2;

#[derive(clap::Args)]
pub struct Arguments {
    /// Port for admission reviews
    #[arg(long, default_value_t = 8443)]
    port: u16,
    /// Port for probes and metrics
    #[arg(long, default_value_t = 9400)]
    metrics_port: u16,
    /// The Service in front of the webhook, which its certificate names
    #[arg(long, default_value = "gpuslot-webhook")]
    service: String,
    /// The Secret in which the webhook keeps its certificates
    #[arg(long, default_value = "gpuslot-webhook-tls")]
    secret: String,
    /// The ConfigMap that holds the site's policy
    #[arg(long, default_value = "gpuslot-policy")]
    policy: String,
    /// How long a certificate lasts. It is renewed after two thirds of that
    #[arg(long, default_value = "8760h", value_parser = rotation::parse_lifetime)]
    certificate_lifetime: SignedDuration,
    /// Serve tls.crt and tls.key from this folder, and leave the Secret and caBundle to something else
    #[arg(long, value_name = "FOLDER")]
    tls_dir: Option<PathBuf>,
    #[command(flatten)]
    logging: Logging,
}

/// What the routes read, and the background tasks keep up to date.
struct Webhook {
    client: Client,
    facts: Facts,
    serving: Arc<Serving>,
    metrics: Metrics,
    /// Cancelled at the first signal to stop.
    draining: CancellationToken,
    uploads: Uploads,
    /// Held while a large review is worked on, since that takes many times the size of its body.
    large_review: Arc<Mutex<()>>,
}

pub fn run(arguments: Arguments) -> ExitCode {
    heap::configure();
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    runtime.worker_threads(THREADS);
    daemon::run(&arguments.logging, runtime, serve(&arguments))
}

/// Returns once it has drained, or with the error of a task that has ended.
async fn serve(arguments: &Arguments) -> Result<()> {
    let stop_signal = daemon::stop_signal()?;
    let client = daemon::client().await.context("cannot find the API server; run in a pod, or set KUBECONFIG")?;
    let webhook = Arc::new(Webhook {
        client: client.clone(),
        facts: Facts::default(),
        serving: Arc::default(),
        metrics: Metrics::new(),
        draining: CancellationToken::new(),
        uploads: Uploads::default(),
        large_review: Arc::default(),
    });
    let mut tasks = start_tasks(arguments, &client, &webhook);

    let probe_port = daemon::listen(arguments.metrics_port, "--metrics-port").await?;
    let review_port = daemon::listen(arguments.port, "--port").await?;
    info!(version = env!("CARGO_PKG_VERSION"), port = arguments.port, "listening");
    let stop = CancellationToken::new();
    let tls = webhook.serving.acceptor();
    let servers = futures::future::join3(
        http::serve(probe_port, None, probes::router(webhook.clone()), stop.clone()),
        http::serve(review_port, Some(tls), routes::router(webhook.clone()), stop.clone()),
        drain(stop_signal, &webhook, &stop),
    );
    tokio::select! {
        ((), (), drained) = servers => drained,
        failure = tasks.failure() => Err(failure),
    }
}

fn start_tasks(arguments: &Arguments, client: &Client, webhook: &Arc<Webhook>) -> Tasks {
    let mut tasks = Tasks::default();
    tasks.spawn("watching nodes", facts::follow_nodes(client.clone(), webhook.clone()));
    tasks.spawn("watching namespaces", facts::follow_namespaces(client.clone(), webhook.clone()));

    let configuration = daemon::watch_one(&mut tasks, Api::all(client.clone()), CONFIGURATION);
    let config_map = daemon::watch_one(&mut tasks, Api::default_namespaced(client.clone()), &arguments.policy);
    let loading = policy::follow(client.clone(), config_map, configuration.clone(), webhook.clone());
    tasks.spawn("loading the policy", loading);

    if let Some(folder) = &arguments.tls_dir {
        tasks.spawn("loading certificates", serving::follow_folder(folder.clone(), webhook.serving.clone()));
    } else {
        let secret = daemon::watch_one(&mut tasks, Api::default_namespaced(client.clone()), &arguments.secret);
        let rotation = Rotation {
            client: client.clone(),
            host: format!("{}.{}.svc", arguments.service, client.default_namespace()),
            secret_name: arguments.secret.clone(),
            lifetime: arguments.certificate_lifetime,
            serving: webhook.serving.clone(),
        };
        tasks.spawn("keeping certificates", rotation.run(secret, configuration));
    }
    tasks
}

/// Turns unready at the first signal, and stops the servers after [`DRAIN_TIME`] or at a second.
async fn drain(first_signal: impl Future<Output = ()>, webhook: &Webhook, stop: &CancellationToken) -> Result<()> {
    first_signal.await;
    info!("draining");
    webhook.draining.cancel();
    let second_signal = daemon::stop_signal()?;
    tokio::select! {
        () = tokio::time::sleep(DRAIN_TIME) => {}
        () = second_signal => {}
    }
    stop.cancel();
    Ok(())
}

/// Whether a write failed because someone else wrote first.
fn is_conflict(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409)
}
