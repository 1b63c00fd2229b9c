//! A kubeconfig's `auth-provider: oidc`: an ID token, and a refresh token that buys the next one.
//!
//! Many issuers take each refresh token only once. So the new one is saved, or kubectl would be logged out.

mod issuer;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use http::HeaderValue;
use jiff::Timestamp;
use tokio::sync::Mutex;

use super::kubeconfig::{ProviderSettings, User};
use crate::cli::terminal;

const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";
/// For the time on the way, and clocks that differ. kubectl allows as much.
const EXPIRY_MARGIN_SECONDS: f64 = 10.0;

pub struct Login {
    user: User,
    /// Locked during a refresh, so that calls made together need only one.
    tokens: Mutex<Tokens>,
}

struct Tokens {
    in_use: ProviderSettings,
    /// As last read or written. It differs from `in_use` only if saving has failed.
    on_disk: ProviderSettings,
}

impl Login {
    pub fn new(settings: ProviderSettings, user: User) -> Self {
        Self { user, tokens: Mutex::new(Tokens { in_use: settings.clone(), on_disk: settings }) }
    }

    /// The header for a call. It refreshes the token first if that has expired.
    pub async fn authorization(&self) -> Result<HeaderValue> {
        let mut tokens = self.tokens.lock().await;
        if has_expired(&tokens.in_use) {
            self.reload(&mut tokens);
        }
        if has_expired(&tokens.in_use) {
            self.refresh(&mut tokens)
                .await
                .context("the kubeconfig's OIDC token has expired, and was not refreshed")?;
        }
        let header = HeaderValue::try_from(format!("Bearer {}", tokens.in_use[ID_TOKEN].trim()));
        let mut header = header.context("the kubeconfig's id-token is no token; log in again")?;
        header.set_sensitive(true);
        Ok(header)
    }

    /// During a watch, kubectl may have spent our refresh token, or the user may have logged in again.
    fn reload(&self, tokens: &mut Tokens) {
        if let Some(settings) = self.user.provider_settings().filter(|settings| *settings != tokens.on_disk) {
            *tokens = Tokens { in_use: settings.clone(), on_disk: settings };
        }
    }

    async fn refresh(&self, tokens: &mut Tokens) -> Result<()> {
        let refresh_token = tokens.in_use.get(REFRESH_TOKEN).filter(|token| !token.is_empty());
        let refresh_token = refresh_token.context("there is no refresh-token; log in again")?;
        let grant = issuer::refresh(&tokens.in_use, refresh_token).await?;
        if let Some(refresh_token) = grant.refresh_token.filter(|token| !token.is_empty()) {
            tokens.in_use.insert(REFRESH_TOKEN.into(), refresh_token);
        }
        if let Some(id_token) = &grant.id_token {
            tokens.in_use.insert(ID_TOKEN.into(), id_token.clone());
        }
        // Even with no ID token, since the old refresh token is spent.
        self.save(tokens);
        grant.id_token.context("the issuer gave no ID token; log in again, with the scope openid")?;
        Ok(())
    }

    fn save(&self, tokens: &mut Tokens) {
        match self.user.save_provider_settings(&tokens.in_use) {
            Ok(()) => tokens.on_disk.clone_from(&tokens.in_use),
            Err(error) => terminal::note(&format!(
                "warning: the new OIDC tokens are not saved, so you may have to log in again: {}",
                terminal::step_and_cause(&error)
            )),
        }
    }
}

/// A token whose expiry cannot be read is left to the API server to judge.
fn has_expired(settings: &ProviderSettings) -> bool {
    let Some(token) = settings.get(ID_TOKEN).filter(|token| !token.is_empty()) else {
        return true;
    };
    let now = Timestamp::now().as_duration().as_secs_f64();
    expiry(token).is_some_and(|expiry| expiry < now + EXPIRY_MARGIN_SECONDS)
}

/// In seconds since 1970.
fn expiry(token: &str) -> Option<f64> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    serde_json::from_slice::<serde_json::Value>(&claims).ok()?.get("exp")?.as_f64()
}
