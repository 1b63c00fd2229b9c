//! The plugin's probes, metrics, live figures and usage records.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use tokio::sync::watch;

use super::metrics;
use super::usage::{Latest, Records};
use crate::api::usage;
use crate::daemon::metrics_page;
use crate::gpu::{Usage, Uuid};
use crate::kubelet::Activity;
use crate::node::{Figures, Snapshot};
use crate::text::printable;

/// The loop comes round every few seconds, even with nothing to do.
const LOOP_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Sources {
    pub snapshot: watch::Receiver<Snapshot>,
    pub figures: watch::Receiver<Figures>,
    /// When the loop last came round.
    pub updated: watch::Receiver<Instant>,
    pub activity: Arc<Activity>,
    pub usage: watch::Receiver<Latest>,
    pub records: Records,
}

pub fn routes(sources: Sources) -> Router {
    Router::new()
        .route("/healthz", get(liveness))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .route("/live", get(live))
        .route(usage::ROUTE, get(records))
        .with_state(sources)
}

/// The thread that answers this answers kubelet too, so any answer shows that it is free.
async fn liveness(State(sources): State<Sources>) -> impl IntoResponse {
    liveness_after(sources.updated.borrow().elapsed())
}

fn liveness_after(silence: Duration) -> (StatusCode, String) {
    if silence > LOOP_TIMEOUT {
        return (StatusCode::SERVICE_UNAVAILABLE, format!("the loop has not run for {} s\n", silence.as_secs()));
    }
    (StatusCode::OK, "ok\n".into())
}

async fn readiness(State(sources): State<Sources>) -> impl IntoResponse {
    let snapshot = sources.snapshot.borrow();
    let status = if snapshot.is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let mut page = format!("{:?}\n", snapshot.phase);
    for problem in snapshot.problems.iter().filter(|_| !snapshot.is_ready) {
        page += &format!("{}\n", printable(&problem.to_string()));
    }
    (status, page)
}

async fn metrics(State(sources): State<Sources>) -> impl IntoResponse {
    let Sources { snapshot, figures, activity, usage, .. } = &sources;
    metrics_page(&metrics::registry(&snapshot.borrow(), &figures.borrow(), activity, &usage.borrow()))
}

async fn live(State(sources): State<Sources>) -> Json<BTreeMap<Uuid, Usage>> {
    let mut figures = sources.figures.borrow().usage.clone();
    let standings = &sources.usage.borrow().standings;
    for (uuid, usage) in &mut figures {
        usage.idle_seconds = standings.get(uuid).and_then(|standing| standing.idle_seconds).map(|idle| idle as u64);
    }
    Json(figures)
}

async fn records(State(sources): State<Sources>, uri: Uri, headers: HeaderMap) -> impl IntoResponse {
    sources.records.answer(&uri, &headers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_that_has_stopped_fails_the_liveness_probe() {
        assert_eq!(liveness_after(Duration::from_secs(6)), (StatusCode::OK, "ok\n".into()));
        let stalled = (StatusCode::SERVICE_UNAVAILABLE, "the loop has not run for 31 s\n".into());
        assert_eq!(liveness_after(Duration::from_secs(31)), stalled);
    }
}
