//! The routes that the API server calls, with bounds on the memory and the time that a request may take.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::{CONNECTION, CONTENT_TYPE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;

use super::review::{self, Outcome, Reviewed};
use super::uploads::{MAX_BODY, MAX_SMALL_BODY, Upload, UploadError};
use super::{Webhook, heap, templates};
use crate::admission::Site;
use crate::api::settings::GuardMode;

/// By then the API server has given up.
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a review got no answer. It is no denial: the failure policy of the webhook's entry decides.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(transparent)]
    Upload(#[from] UploadError),
    #[error("the review did not arrive within {} s", BODY_TIMEOUT.as_secs())]
    TooSlow,
    #[error("the webhook is still starting")]
    Starting,
    // The cause may quote the body, so it is cut short.
    #[error("not a readable admission.k8s.io/v1 AdmissionReview: {0:.200}")]
    Malformed(String),
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Upload(UploadError::TooLarge { .. }) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Upload(UploadError::Stalled) | Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::Starting => StatusCode::SERVICE_UNAVAILABLE,
            Self::Upload(UploadError::Broken) | Self::Malformed(_) => StatusCode::BAD_REQUEST,
        };
        // The rest of the body may still be on its way.
        (status, [(CONNECTION, "close")], self.to_string()).into_response()
    }
}

pub fn router(webhook: Arc<Webhook>) -> Router {
    Router::new().route("/mutate", post(mutate)).route("/enforce", post(enforce)).with_state(webhook)
}

async fn mutate(State(webhook): State<Arc<Webhook>>, body: Body) -> Result<Response, Fault> {
    respond(&webhook, body, None).await
}

/// A route of its own, since the API server knows a namespace's label before our watch does.
async fn enforce(State(webhook): State<Arc<Webhook>>, body: Body) -> Result<Response, Fault> {
    respond(&webhook, body, Some(GuardMode::Enforce)).await
}

async fn respond(webhook: &Arc<Webhook>, body: Body, forced_mode: Option<GuardMode>) -> Result<Response, Fault> {
    let Ok(answered) = tokio::time::timeout(BODY_TIMEOUT, receive_and_answer(webhook, body, forced_mode)).await else {
        return Err(Fault::TooSlow);
    };
    let mut response = ([(CONTENT_TYPE, HeaderValue::from_static("application/json"))], answered?).into_response();
    if webhook.draining.is_cancelled() {
        // So that the API server's next review goes to another replica.
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(response)
}

async fn receive_and_answer(
    webhook: &Arc<Webhook>,
    body: Body,
    forced_mode: Option<GuardMode>,
) -> Result<Vec<u8>, Fault> {
    let upload = match webhook.uploads.receive(body).await {
        Err(UploadError::TooLarge { head }) if let Some(json) = review::deny_unread(&head, MAX_BODY) => {
            webhook.metrics.count(Outcome::Denied, Duration::ZERO);
            return Ok(json);
        }
        received => received?,
    };
    let (mut reviewed, time_taken) = judge_upload(webhook, upload, forced_mode).await?;
    for template in std::mem::take(&mut reviewed.templates) {
        if let Err(denial) = templates::ensure(&webhook.client, &reviewed.namespace, &template).await {
            reviewed.deny(&denial);
            break;
        }
    }
    webhook.metrics.count(reviewed.outcome, time_taken);
    Ok(reviewed.json)
}

async fn judge_upload(
    webhook: &Arc<Webhook>,
    upload: Upload,
    forced_mode: Option<GuardMode>,
) -> Result<(Reviewed, Duration), Fault> {
    if !upload.is_large() {
        let (reviewed, time_taken) = judge(webhook, &upload.bytes, forced_mode)?;
        if reviewed.json.len() > MAX_SMALL_BODY {
            heap::trim();
        }
        return Ok((reviewed, time_taken));
    }
    // On a thread of its own, so that small reviews do not wait for it.
    let turn = webhook.large_review.clone().lock_owned().await;
    let webhook = webhook.clone();
    let work = tokio::task::spawn_blocking(move || {
        let answered = judge(&webhook, &upload.bytes, forced_mode);
        drop(upload);
        heap::trim();
        drop(turn);
        answered
    });
    work.await.expect("a review does not panic")
}

/// Decides from memory, and tells how long that took.
fn judge(webhook: &Webhook, body: &[u8], forced_mode: Option<GuardMode>) -> Result<(Reviewed, Duration), Fault> {
    let started = Instant::now();
    let catalog = webhook.facts.catalog.borrow().clone().ok_or(Fault::Starting)?;
    let rules = webhook.facts.rules.borrow().clone().ok_or(Fault::Starting)?;
    let guard_modes = webhook.facts.guard_modes.borrow().clone().ok_or(Fault::Starting)?;

    let site = Site { settings: &rules.settings, policy: &rules.policy, catalog: catalog.under(&rules.settings) };
    let guard_mode = |namespace: &str| {
        let labelled_mode = guard_modes.get(namespace).copied();
        forced_mode.or(labelled_mode).unwrap_or(rules.settings.guard)
    };
    match review::answer(body, &site, guard_mode) {
        Ok(reviewed) => Ok((reviewed, started.elapsed())),
        Err(cause) => {
            webhook.metrics.count(Outcome::Malformed, started.elapsed());
            Err(Fault::Malformed(cause.to_string()))
        }
    }
}
