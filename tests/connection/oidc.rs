//! A kubeconfig with `auth-provider: oidc`.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use crate::mocks::cluster::{Cluster, MODEL};
use crate::mocks::issuer::{FUTURE, Issuer, PAST, id_token, refresh_token};
use crate::mocks::proxy::Proxy;
use crate::mocks::{REMOTE_HOST, certificate, certificate_data, closed_port, silent_port};
use crate::user::User;

const SETTINGS: &str = "/users/0/user/auth-provider/config";

/// Somebody whose ID token has expired. `changes` is a merge patch for the provider's settings.
fn user(cluster: &Cluster, issuer: &Issuer, changes: Value) -> User {
    let mut settings = json!({
        "idp-issuer-url": issuer.url(), "idp-certificate-authority-data": certificate_data(),
        "client-id": "kubernetes", "client-secret": "secret",
        "id-token": id_token(0, PAST), "refresh-token": refresh_token(0),
    });
    json_patch::merge(&mut settings, &changes);
    User::with(&cluster.url(), json!({}), json!({"auth-provider": {"name": "oidc", "config": settings}}))
}

fn with_tokens(mut kubeconfig: Value, number: usize, expiry: i64) -> Value {
    let tokens = json!({"id-token": id_token(number, expiry), "refresh-token": refresh_token(number)});
    json_patch::merge(kubeconfig.pointer_mut(SETTINGS).unwrap(), &tokens);
    kubeconfig
}

#[test]
fn a_good_token_is_used_and_the_file_is_left_alone() {
    let issuer = Issuer::start();
    let user = user(&Issuer::cluster_for(0..=0), &issuer, json!({"id-token": id_token(0, FUTURE)}));
    let before = fs::read(user.kubeconfig()).unwrap();
    user.status(&[]).assert_lists_the_gpu();
    assert_eq!(fs::read(user.kubeconfig()).unwrap(), before);
}

#[test]
fn an_expired_token_is_refreshed_once_and_only_the_tokens_change_in_the_file() {
    let issuer = Issuer::start();
    let user = user(&Issuer::cluster_for(1..=1), &issuer, json!({"extra-scopes": "0123"}));
    let mut before = user.read();
    before["users"].as_array_mut().unwrap().push(json!({"name": "no", "user": {"client-key": "a/relative/path"}}));
    before["clusters"][0]["cluster"]["a-later-field"] = json!({"on": [1, "2"]});
    user.write(&before);
    fs::set_permissions(user.kubeconfig(), Permissions::from_mode(0o640)).unwrap();
    // The user is in the third of these, which is a link.
    let [missing, empty, link] = ["missing", "empty", "link"].map(|name| user.folder.path().join(name));
    fs::write(&empty, "").unwrap();
    symlink(user.kubeconfig(), &link).unwrap();
    let files = std::env::join_paths([missing, empty, link]).unwrap();

    for _ in 0..2 {
        user.status(&[("KUBECONFIG", files.to_str().unwrap())]).assert_lists_the_gpu();
    }
    assert_eq!(issuer.ledger().latest, 1);
    assert_eq!(user.read(), with_tokens(before, 1, FUTURE));
    assert_eq!(fs::metadata(user.kubeconfig()).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn a_public_client_with_no_id_token_yet_refreshes_through_the_proxy() {
    let (issuer, cluster, proxy) = (Issuer::start(), Issuer::cluster_for(1..=1), Proxy::start("http", ""));
    issuer.ledger().has_public_client = true;
    let authority = tempfile::NamedTempFile::new().unwrap();
    fs::write(&authority, certificate()).unwrap();
    let changes = json!({
        "client-secret": null, "id-token": null,
        "idp-certificate-authority-data": null, "idp-certificate-authority": authority.path(),
    });
    user(&cluster, &issuer, changes).status(&[("HTTPS_PROXY", &proxy.address)]).assert_lists_the_gpu();
    assert!(proxy.take_targets().contains(&format!("{REMOTE_HOST}:{}", issuer.port)));
}

#[test]
fn a_watch_refreshes_as_tokens_expire_and_takes_up_a_new_login() {
    let (issuer, cluster) = (Issuer::start(), Issuer::cluster_for(1..));
    // It counts as expired 10 s before that.
    issuer.ledger().expiry = jiff::Timestamp::now().as_second() + 18;
    let user = user(&cluster, &issuer, json!({}));
    let mut watch = user.run("status --watch", &[]);
    watch.await_text(MODEL);

    // The user logs in elsewhere, which voids the refresh token that the watch has.
    issuer.ledger().latest = 1000;
    watch.await_text("log in again; trying again");
    issuer.ledger().expiry = FUTURE;
    user.write(&with_tokens(user.read(), 1000, PAST));
    cluster.set_model("H100");
    watch.await_text("H100");
    assert_eq!(issuer.ledger().latest, 1001);
}

#[test]
fn tokens_that_cannot_be_saved_are_used_with_a_warning() {
    let (issuer, cluster) = (Issuer::start(), Issuer::cluster_for(1..));
    issuer.ledger().expiry = PAST;
    let user = user(&cluster, &issuer, json!({}));
    // UTF-16, as PowerShell writes it. Unlike a read-only file, that stops root too.
    let text = format!("\u{feff}{}", user.read());
    fs::write(user.kubeconfig(), text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    let printed = user.status(&[]).assert_lists_the_gpu();
    assert!(printed.contains("warning: the new OIDC tokens are not saved"), "{printed}");
}

#[test]
fn a_failed_refresh_says_why_and_shows_no_token() {
    let (issuer, cluster) = (Issuer::start(), Issuer::cluster_for(1..));
    let url_of = |port: u16| format!("https://127.0.0.1:{port}");
    let stranger = rcgen::generate_simple_self_signed(["other".into()]).unwrap().cert.pem();
    let stranger = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, stranger);
    let cases = [
        (json!({"refresh-token": refresh_token(7)}), "refused: \"the token was used before\"; log in again"),
        (json!({"refresh-token": null}), "there is no refresh-token; log in again"),
        (json!({"client-secret": "wrong"}), "refused: \"invalid_client\""),
        (json!({"client-id": null}), "the auth-provider has no client-id"),
        (json!({"idp-certificate-authority-data": "AAAA"}), "holds no certificate"),
        (json!({"idp-certificate-authority-data": stranger}), "invalid peer certificate"),
        (json!({"idp-issuer-url": format!("{}realm", issuer.url())}), "404 Not Found; check idp-issuer-url"),
        (json!({"idp-issuer-url": url_of(closed_port())}), "Connection refused"),
        (json!({"idp-issuer-url": format!("http://127.0.0.1:{}", silent_port())}), "has not answered for 10s"),
    ];
    for (changes, cause) in cases {
        let printed = user(&cluster, &issuer, changes).status(&[]).assert_fails(cause);
        assert!(printed.contains("OIDC token has expired") && !printed.contains("escapes"), "{printed}");
    }
}
