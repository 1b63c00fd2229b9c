//! The proxy variables and the kubeconfig's proxy-url.

use serde_json::json;

use crate::mocks::cluster::Cluster;
use crate::mocks::proxy::Proxy;
use crate::mocks::{REMOTE_HOST, closed_port, silent_port};
use crate::user::User;

const SCHEMES: [&str; 3] = ["http", "https", "socks5"];

fn dead_proxy() -> String {
    format!("http://127.0.0.1:{}", closed_port())
}

#[test]
fn each_kind_of_proxy_is_used_with_its_password() {
    let cluster = Cluster::start();
    let user = User::of(&cluster.url());
    for scheme in SCHEMES {
        let proxy = Proxy::start(scheme, "ada:p@ss:word");
        for credentials in ["ada:p%40ss%3Aword", "ada:p@ss:word"] {
            user.status(&[("HTTPS_PROXY", &format!("{scheme}://{credentials}@{}", proxy.address))])
                .assert_lists_the_gpu();
            assert_eq!(proxy.take_targets(), [format!("{REMOTE_HOST}:{}", cluster.port)], "{scheme}");
        }
    }
}

#[test]
fn the_variable_may_be_written_in_the_ways_that_people_do() {
    let cluster = Cluster::start();
    let user = User::of(&cluster.url());
    let proxy = Proxy::start("http", "");
    for form in ["ADDRESS", "ADDRESS/", "http://ADDRESS/", " HTTP://ADDRESS\r"] {
        let address = form.replace("ADDRESS", &proxy.address);
        user.status(&[("HTTPS_PROXY", ""), ("https_proxy", &address), ("no_proxy", "localhost,")])
            .assert_lists_the_gpu();
        assert_eq!(proxy.take_targets().len(), 1, "{form}");
    }
    user.status(&[("HTTPS_PROXY", &proxy.address), ("https_proxy", &dead_proxy())]).assert_lists_the_gpu();
}

#[test]
fn an_exempt_server_is_reached_directly() {
    let cluster = Cluster::start();
    let user = User::of(&cluster.url());
    user.status(&[("HTTPS_PROXY", &dead_proxy()), ("NO_PROXY", "*")]).assert_lists_the_gpu();
    user.status(&[("HTTPS_PROXY", "not an address"), ("no_proxy", &format!("a,,{REMOTE_HOST},"))])
        .assert_lists_the_gpu();
    user.status(&[("HTTP_PROXY", &dead_proxy())]).assert_lists_the_gpu();
    let on_this_machine = User::of(&format!("https://127.0.0.1:{}", cluster.port));
    on_this_machine.status(&[("HTTPS_PROXY", &dead_proxy())]).assert_lists_the_gpu();
}

#[test]
fn the_kubeconfigs_proxy_is_used_whatever_the_variables_say_and_looks_up_the_name() {
    let cluster = Cluster::start();
    let server = format!("localhost:{}", cluster.port);
    for scheme in SCHEMES {
        let proxy = Proxy::start(scheme, "");
        let fields = json!({"proxy-url": format!("{scheme}://{}", proxy.address)});
        let user = User::with(&format!("https://{server}"), fields, json!({}));
        user.status(&[("HTTPS_PROXY", &dead_proxy()), ("NO_PROXY", "*")]).assert_lists_the_gpu();
        assert_eq!(proxy.take_targets(), [server.as_str()], "{scheme}");
    }
}

#[test]
fn a_credential_plugin_is_told_the_kubeconfigs_proxy_and_no_other() {
    let cluster = Cluster::start();
    let proxy_url = format!("http://{}", Proxy::start("http", "").address);
    let script = r#"echo "$KUBERNETES_EXEC_INFO" >&2; echo '{"status": {"token": "any"}}'"#;
    let plugin = json!({"exec": {"command": "/bin/sh", "args": ["-c", script], "provideClusterInfo": true}});
    let with_proxy = User::with(&cluster.url(), json!({"proxy-url": proxy_url}), plugin.clone());
    assert!(with_proxy.status(&[]).assert_lists_the_gpu().contains(&proxy_url));
    let printed = User::with(&cluster.url(), json!({}), plugin).status(&[]).assert_lists_the_gpu();
    assert!(printed.contains(&cluster.url()) && !printed.contains("proxy-url"), "{printed}");
}

#[test]
fn a_failure_names_the_proxy_and_never_its_password() {
    let cluster = Cluster::start();
    let user = User::of(&cluster.url());
    let assert_fails = |scheme: &str, address: &str, cause: &str| {
        let printed = user.status(&[("HTTPS_PROXY", &format!("{scheme}://ada:hidden@{address}"))]).assert_fails(cause);
        assert!(!printed.contains("hidden"), "{printed}");
    };
    let closed = format!("127.0.0.1:{}", closed_port());
    assert_fails("http", &closed, &format!("through the proxy {closed} (from HTTPS_PROXY): Connection refused"));
    assert_fails("socks5", &closed, &format!("through the proxy {closed} (from HTTPS_PROXY): SOCKS error"));
    assert_fails("http", &Proxy::start("http", "ada:other").address, "proxy authorization required");
    assert_fails("socks5", &Proxy::start("socks5", "ada:other").address, "credentials not accepted");
    for (scheme, address) in [("ftp", closed.as_str()), ("http", "127.0.0.1:port"), ("http", "two words"), ("http", "")]
    {
        assert_fails(scheme, address, "HTTPS_PROXY is not a proxy's address");
    }
    assert_fails("http", &format!("127.0.0.1:{}", silent_port()), "(from HTTPS_PROXY): no connection in 8s");
}
