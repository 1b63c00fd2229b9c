//! How the programs reach the API server: through proxies, with OIDC, and when it is unwell. All is on loopback.

#[path = "../common/api_server.rs"]
#[allow(dead_code, reason = "other tests use the rest")]
mod api_server;
mod in_a_pod;
mod mocks;
mod oidc;
mod proxies;
mod time_limits;
mod user;
#[path = "../common/wait.rs"]
#[allow(dead_code, reason = "these tests use a part of it")]
mod wait;
