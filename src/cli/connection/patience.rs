//! How long a call to the API server may take.
//!
//! No single limit fits: a list of a large cluster's pods may take most of a minute, and nobody should wait that long
//! for a dead server. So while a call is silent, the server is asked on the side whether it is well.

use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow, bail};
use http::header::RETRY_AFTER;
use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Bytes;
use kube::core::Status;
use tokio::time::{sleep, timeout};

use super::server::Server;

/// After this much silence the server is asked whether it is well. It has as long again to say so.
const SILENCE: Duration = Duration::from_secs(5);
/// The API server itself ends a call after 60 s, so a longer silence means a lost connection.
const MAX_SILENCE: Duration = Duration::from_secs(65);
const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(200);
/// Enough for a balancer to pick another server, or for the `Retry-After: 1` of a busy one, a few times over.
const RETRY_TIME: Duration = Duration::from_secs(4);

/// Marks a request that the API server passes on to a node. That node may be dead while the server is well.
#[derive(Clone, Copy)]
pub struct Proxied {
    pub max_silence: Duration,
}

/// Returns the whole answer. One which says that the server is unavailable is tried again, and then is an error.
pub async fn call(server: &Server, request: Request<Bytes>) -> Result<Response<Bytes>> {
    let began = Instant::now();
    let mut least_pause = FIRST_RETRY_PAUSE;
    loop {
        let answer = exchange(server, request.clone()).await?;
        let is_about_the_node = request.extensions().get::<Proxied>().is_some() && answer.status().is_server_error();
        if is_about_the_node || !is_unavailable(answer.status()) {
            return Ok(answer);
        }
        let pause = least_pause.max(retry_after(&answer).unwrap_or_default());
        if pause > RETRY_TIME.saturating_sub(began.elapsed()) {
            bail!("{server} answered {}{}; try again later", answer.status(), reason(&answer));
        }
        sleep(pause).await;
        least_pause *= 2;
    }
}

fn is_unavailable(status: StatusCode) -> bool {
    matches!(status.as_u16(), 429 | 502 | 503 | 504)
}

fn retry_after(answer: &Response<Bytes>) -> Option<Duration> {
    let seconds = answer.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds))
}

/// The API server's own words, in brackets. A balancer's page of HTML is left out.
fn reason(answer: &Response<Bytes>) -> String {
    match serde_json::from_slice::<Status>(answer.body()) {
        Ok(status) if !status.message.is_empty() => format!(" ({})", status.message),
        _ => String::new(),
    }
}

async fn exchange(server: &Server, request: Request<Bytes>) -> Result<Response<Bytes>> {
    let proxied = request.extensions().get().copied();
    let (head, mut body) = while_well(server, proxied, server.send(request)).await??.into_parts();
    let mut whole = Vec::new();
    while let Some(frame) = while_well(server, proxied, body.frame()).await? {
        if let Some(data) = frame.map_err(|cause| server.failure(cause))?.data_ref() {
            whole.extend_from_slice(data);
        }
    }
    Ok(Response::from_parts(head, whole.into()))
}

/// Waits for the next piece of an answer.
async fn while_well<T>(server: &Server, proxied: Option<Proxied>, piece: impl Future<Output = T>) -> Result<T> {
    if let Some(Proxied { max_silence }) = proxied {
        return timeout(max_silence, piece).await.map_err(|_| anyhow!("no answer for {max_silence:?}"));
    }
    tokio::select! {
        biased;
        piece = piece => Ok(piece),
        failure = until_unwell(server) => Err(failure),
    }
}

async fn until_unwell(server: &Server) -> Error {
    let began = Instant::now();
    loop {
        sleep(SILENCE).await;
        if began.elapsed() >= MAX_SILENCE {
            return anyhow!("{server} is up, but has left a call unanswered for {MAX_SILENCE:?}; try again");
        }
        if let Err(failure) = check_health(server).await {
            return failure;
        }
    }
}

/// It sends no token, since even a refusal shows that the server lives.
async fn check_health(server: &Server) -> Result<()> {
    let url = format!("{}/readyz", server.url.to_string().trim_end_matches('/'));
    let Ok(answer) = timeout(SILENCE, server.send(Request::get(url).body(Bytes::new())?)).await else {
        bail!("{server} has not answered for {:?}; check the network, and that the cluster is up", SILENCE * 2);
    };
    let status = answer?.status();
    if status.is_server_error() {
        bail!("{server} does not answer, and is not ready: /readyz says {status}; try again later");
    }
    Ok(())
}
