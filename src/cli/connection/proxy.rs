//! The proxy through which a server is reached.

use anyhow::{Context, Result};
use http::Uri;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};

use super::no_proxy;

const SOCKS_PORT: u16 = 1080;

/// It is shown without its password.
#[derive(derive_more::Display)]
#[display("the proxy {} (from {source})", address.uri().authority().map_or("", |authority| authority.as_str()))]
pub struct Proxy {
    address: Intercept,
    pub protocol: Protocol,
    /// The variable or the field that names it.
    source: &'static str,
}

#[derive(Clone, Copy)]
pub enum Protocol {
    Http,
    Https,
    Socks5,
}

impl Proxy {
    /// `None` where the variables name no proxy for that server.
    pub fn from_environment(server: &Uri) -> Result<Option<Self>> {
        let is_plain = server.scheme_str() == Some("http");
        let names = if is_plain { ["HTTP_PROXY", "http_proxy"] } else { ["HTTPS_PROXY", "https_proxy"] };
        let Some((name, address)) = first_variable(names) else {
            return Ok(None);
        };
        let (_, exempt) = first_variable(["NO_PROXY", "no_proxy"]).unwrap_or_default();
        if no_proxy::exempts(&exempt, server) {
            return Ok(None);
        }
        Self::parse(&address, name).map(Some)
    }

    pub fn parse(text: &str, source: &'static str) -> Result<Self> {
        // The text is not repeated, since it may hold a password.
        let (address, protocol) = parse_address(text.trim()).with_context(|| {
            format!("{source} is not a proxy's address; write it as http://HOST:PORT, https://… or socks5://…")
        })?;
        Ok(Self { address, protocol, source })
    }

    /// `connector` reaches the proxy itself.
    pub fn tunnel<C>(&self, connector: C) -> Tunnel<C> {
        let tunnel = Tunnel::new(self.address.uri().clone(), connector);
        match self.address.basic_auth() {
            Some(credentials) => tunnel.with_auth(credentials.clone()),
            None => tunnel,
        }
    }

    /// The proxy looks up the server's name, which this machine may not know.
    pub fn socks<C>(&self, connector: C) -> Result<SocksV5<C>> {
        let address = self.address.uri();
        let host = address.host().unwrap_or_default();
        let port = address.port_u16().unwrap_or(SOCKS_PORT);
        let socks = SocksV5::new(format!("socks5://{host}:{port}").parse()?, connector);
        Ok(match self.address.raw_auth() {
            Some((user, password)) => socks.with_auth(user.into(), password.into()),
            None => socks,
        })
    }
}

/// The first of them that is set to something, with its value.
fn first_variable(names: [&'static str; 2]) -> Option<(&'static str, String)> {
    let mut values = names.into_iter().filter_map(|name| Some((name, std::env::var(name).ok()?)));
    values.find(|(_, value)| !value.trim().is_empty())
}

fn parse_address(text: &str) -> Option<(Intercept, Protocol)> {
    let (scheme, rest) = text.split_once("://").unwrap_or(("http", text));
    let scheme = scheme.to_lowercase();
    let protocol = match scheme.as_str() {
        "http" => Protocol::Http,
        "https" => Protocol::Https,
        "socks5" | "socks5h" => Protocol::Socks5,
        _ => return None,
    };
    // The matcher ends the credentials at the first @, and Go at the last.
    let rest = rest.replacen('@', "%40", rest.matches('@').count().saturating_sub(1));
    // It serves only to take the address apart, so it is asked about any server.
    let matcher = Matcher::builder().all(format!("{scheme}://{rest}")).build();
    let address = matcher.intercept(&Uri::from_static("https://server"))?;
    let authority = address.uri().authority()?;
    let has_bad_port = authority.port().is_none() && authority.as_str() != authority.host();
    if authority.host().is_empty() || has_bad_port {
        return None;
    }
    Some((address, protocol))
}
