//! An OIDC issuer that takes each refresh token once, as Dex does. Its tokens are numbered from 0.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::{REMOTE_HOST, serve_https};

pub const PAST: i64 = 1_000_000_000;
pub const FUTURE: i64 = 10_000_000_000;

pub struct Issuer {
    pub port: u16,
    ledger: Arc<Mutex<Ledger>>,
}

pub struct Ledger {
    /// The number of the only tokens that are good.
    pub latest: usize,
    /// Of the ID tokens that it gives from now on.
    pub expiry: i64,
    /// It knows the client by the form alone, and not by a secret in a header.
    pub has_public_client: bool,
}

pub fn id_token(number: usize, expiry: i64) -> String {
    format!("head.{}.{number}", BASE64_URL_SAFE_NO_PAD.encode(json!({"exp": expiry}).to_string()))
}

pub fn refresh_token(number: usize) -> String {
    format!("needs+escapes&/{number}=")
}

impl Issuer {
    pub fn start() -> Self {
        let ledger = Arc::new(Mutex::new(Ledger { latest: 0, expiry: FUTURE, has_public_client: false }));
        let router = Router::new().route("/.well-known/openid-configuration", get(describe));
        let port = serve_https(router.route("/token", post(refresh)).with_state(ledger.clone()));
        Self { port, ledger }
    }

    pub fn url(&self) -> String {
        format!("https://{REMOTE_HOST}:{}/", self.port)
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap()
    }

    /// A cluster that takes only the ID tokens with one of these numbers.
    pub fn cluster_for(numbers: impl std::ops::RangeBounds<usize> + Clone + Send + Sync + 'static) -> Cluster {
        Cluster::behind(move |request: Request, next: Next| {
            let header = request.headers().get(AUTHORIZATION).map_or("", |header| header.to_str().unwrap());
            let number = header.strip_prefix("Bearer head.").and_then(|token| token.rsplit('.').next()?.parse().ok());
            let is_known = number.is_some_and(|number| numbers.contains(&number));
            async move { if is_known { next.run(request).await } else { StatusCode::UNAUTHORIZED.into_response() } }
        })
    }
}

async fn describe(headers: HeaderMap) -> Json<Value> {
    Json(json!({"token_endpoint": format!("https://{}/token", headers[HOST].to_str().unwrap())}))
}

async fn refresh(State(ledger): State<Arc<Mutex<Ledger>>>, headers: HeaderMap, body: String) -> Response {
    let mut ledger = ledger.lock().unwrap();
    let form: HashMap<_, _> = form_urlencoded::parse(body.as_bytes()).collect();
    let header = headers.get(AUTHORIZATION);
    let knows_client = if ledger.has_public_client {
        header.is_none() && form["client_id"] == "kubernetes" && !form.contains_key("client_secret")
    } else {
        header.is_some_and(|header| *header == format!("Basic {}", BASE64_STANDARD.encode("kubernetes:secret")))
    };
    if form["grant_type"] != "refresh_token" || form["refresh_token"] != refresh_token(ledger.latest) {
        let refusal = json!({"error": "invalid_grant", "error_description": "the token was used before"});
        return (StatusCode::BAD_REQUEST, Json(refusal)).into_response();
    }
    if !knows_client {
        return (StatusCode::UNAUTHORIZED, Json(json!({"error": "invalid_client"}))).into_response();
    }
    ledger.latest += 1;
    let number = ledger.latest;
    Json(json!({"id_token": id_token(number, ledger.expiry), "refresh_token": refresh_token(number)})).into_response()
}
