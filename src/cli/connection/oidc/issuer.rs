//! Trading a refresh token for new tokens, as RFC 6749 has it in section 6.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::request::Builder;
use http::{Request, Response};
use http_body_util::{BodyExt, Limited};
use hyper::body::Bytes;
use kube::Config;
use serde::Deserialize;

use crate::cli::connection::kubeconfig::ProviderSettings;
use crate::cli::connection::proxy::Proxy;
use crate::cli::connection::server::Server;
use crate::text::quoted;

/// An issuer has no long work to do.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 1 << 20;

#[derive(Deserialize)]
pub struct Grant {
    pub id_token: Option<String>,
    /// Absent if the old one stays good.
    pub refresh_token: Option<String>,
}

#[derive(Deserialize)]
struct Discovery {
    token_endpoint: String,
}

#[derive(Deserialize)]
struct Refusal {
    error: String,
    error_description: Option<String>,
}

struct Issuer<'a> {
    url: &'a str,
    client_id: &'a str,
    /// A public client has none.
    client_secret: Option<&'a str>,
    /// `None` for those that the system trusts.
    authorities: Option<Vec<Vec<u8>>>,
}

pub async fn refresh(settings: &ProviderSettings, refresh_token: &str) -> Result<Grant> {
    let issuer = Issuer::of(settings)?;
    let endpoint = issuer.token_endpoint().await?;
    let form = [("grant_type", "refresh_token"), ("refresh_token", refresh_token)];
    // Some issuers want the client's credentials in a header and some in the form, and none takes both.
    let mut answer = issuer.post_with_header(&endpoint, &form).await?;
    if answer.status().is_client_error() {
        answer = issuer.post_in_form(&endpoint, &form).await?;
    }
    if answer.status().is_client_error() {
        bail!("the issuer {} refused: {}; log in again", issuer.url, reason(&answer));
    }
    ensure!(answer.status().is_success(), "{endpoint} answered {}; try again later", answer.status());
    // The parser's own message could repeat a token.
    serde_json::from_slice(answer.body()).map_err(|_| anyhow!("{endpoint} did not answer with tokens"))
}

fn reason(answer: &Response<Bytes>) -> String {
    match serde_json::from_slice::<Refusal>(answer.body()) {
        Ok(refusal) => quoted(&refusal.error_description.unwrap_or(refusal.error)),
        Err(_) => answer.status().to_string(),
    }
}

fn setting<'a>(settings: &'a ProviderSettings, name: &str) -> Option<&'a str> {
    settings.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
}

fn authorities(settings: &ProviderSettings) -> Result<Option<Vec<Vec<u8>>>> {
    let text = if let Some(data) = setting(settings, "idp-certificate-authority-data") {
        let data: String = data.split_whitespace().collect();
        BASE64_STANDARD.decode(data).map_err(|_| anyhow!("idp-certificate-authority-data is not base64"))?
    } else if let Some(file) = setting(settings, "idp-certificate-authority") {
        std::fs::read(file).map_err(|cause| anyhow!("cannot read the idp-certificate-authority {file}: {cause}"))?
    } else {
        return Ok(None);
    };
    let blocks = pem::parse_many(text).unwrap_or_default().into_iter();
    let certificates: Vec<_> =
        blocks.filter(|block| block.tag() == "CERTIFICATE").map(pem::Pem::into_contents).collect();
    ensure!(!certificates.is_empty(), "the idp-certificate-authority holds no certificate in PEM");
    Ok(Some(certificates))
}

impl<'a> Issuer<'a> {
    fn of(settings: &'a ProviderSettings) -> Result<Self> {
        let required = |name| setting(settings, name).with_context(|| format!("the auth-provider has no {name}"));
        Ok(Self {
            url: required("idp-issuer-url")?.trim_end_matches('/'),
            client_id: required("client-id")?,
            client_secret: setting(settings, "client-secret"),
            authorities: authorities(settings)?,
        })
    }

    async fn token_endpoint(&self) -> Result<String> {
        let url = format!("{}/.well-known/openid-configuration", self.url);
        let answer = self.ask(&url, Request::builder(), Bytes::new()).await?;
        ensure!(answer.status().is_success(), "{url} answered {}; check idp-issuer-url", answer.status());
        let discovery: Discovery = serde_json::from_slice(answer.body())
            .map_err(|_| anyhow!("{url} names no token_endpoint; check idp-issuer-url"))?;
        Ok(discovery.token_endpoint)
    }

    async fn post_with_header(&self, url: &str, form: &[(&str, &str)]) -> Result<Response<Bytes>> {
        let escaped = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
        let credentials = format!("{}:{}", escaped(self.client_id), escaped(self.client_secret.unwrap_or_default()));
        let head = Request::builder().header(AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(credentials)));
        self.post(url, head, form).await
    }

    async fn post_in_form(&self, url: &str, form: &[(&str, &str)]) -> Result<Response<Bytes>> {
        let mut form = form.to_vec();
        form.push(("client_id", self.client_id));
        form.extend(self.client_secret.map(|secret| ("client_secret", secret)));
        self.post(url, Request::builder(), &form).await
    }

    async fn post(&self, url: &str, head: Builder, form: &[(&str, &str)]) -> Result<Response<Bytes>> {
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        let head = head.method("POST").header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        self.ask(url, head, body.into()).await
    }

    /// As in kubectl, the cluster's proxy-url is not for the issuer.
    async fn ask(&self, url: &str, head: Builder, body: Bytes) -> Result<Response<Bytes>> {
        let mut config = Config::new(url.parse().map_err(|_| anyhow!("{} is not a URL", quoted(url)))?);
        config.root_cert.clone_from(&self.authorities);
        let server = Server::new(&config, Proxy::from_environment(&config.cluster_url)?)?;
        let answer = tokio::time::timeout(ANSWER_TIMEOUT, exchange(&server, head.uri(url).body(body)?)).await;
        answer.map_err(|_| anyhow!("{server} has not answered for {ANSWER_TIMEOUT:?}"))?
    }
}

async fn exchange(server: &Server, request: Request<Bytes>) -> Result<Response<Bytes>> {
    let (head, body) = server.send(request).await?.into_parts();
    let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await;
    let body = body.map_err(|cause| anyhow!("cannot read the answer of {server}: {cause}"))?;
    Ok(Response::from_parts(head, body.to_bytes()))
}
