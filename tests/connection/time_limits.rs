//! An API server that is dead, silent, overloaded or only slow.

use std::convert::Infallible;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::RETRY_AFTER;
use axum::middleware::Next;
use axum::response::{Html, IntoResponse};
use futures::{StreamExt, future, stream};
use tokio::sync::watch;

use crate::mocks::cluster::{Cluster, MODEL};
use crate::mocks::{closed_port, silent_port};
use crate::user::User;
use crate::wait::until;

const COMMANDS: [&str; 3] = ["status", "doctor", "cordon a 0"];

fn is_health_check(request: &Request) -> bool {
    request.uri().path() == "/readyz"
}

#[track_caller]
fn assert_each_command_fails(server: &str, cause: &str) {
    let user = User::of(server);
    for process in COMMANDS.map(|line| user.run(line, &[])) {
        let printed = process.assert_fails(cause);
        assert!(printed.contains(server), "{printed}");
    }
}

#[test]
fn a_dead_server_is_named() {
    assert_each_command_fails(&format!("https://127.0.0.1:{}", closed_port()), "Connection refused");
}

#[test]
fn a_server_that_never_shakes_hands_is_given_up() {
    assert_each_command_fails(&format!("https://127.0.0.1:{}", silent_port()), "no connection in 8s");
}

#[test]
fn a_server_that_never_answers_is_given_up() {
    let cluster = Cluster::behind(|_, _| future::pending());
    assert_each_command_fails(&cluster.url(), "has not answered for 10s");
}

#[test]
fn a_server_that_stops_in_mid_answer_and_is_not_ready_is_given_up() {
    let cluster = Cluster::behind(|request, _| async move {
        if is_health_check(&request) {
            return StatusCode::INTERNAL_SERVER_ERROR.into_response();
        }
        Body::from_stream(stream::iter([Ok::<_, Infallible>("{")]).chain(stream::pending())).into_response()
    });
    assert_each_command_fails(&cluster.url(), "is not ready: /readyz says 500");
}

#[test]
fn a_slow_server_that_is_well_is_waited_for() {
    // The list comes only after a second check, which is past the time at which a silent server is given up.
    let checks = watch::Sender::new(0);
    let cluster = Cluster::behind(move |request: Request, next: Next| {
        let checks = checks.clone();
        async move {
            if is_health_check(&request) {
                checks.send_modify(|count| *count += 1);
                return StatusCode::UNAUTHORIZED.into_response();
            }
            if request.uri().path().ends_with("/pods") {
                checks.subscribe().wait_for(|count| *count >= 2).await.unwrap();
            }
            next.run(request).await
        }
    });
    User::of(&cluster.url()).status(&[]).assert_lists_the_gpu();
}

#[test]
fn a_server_that_stays_unavailable_is_given_up_with_its_answer() {
    let cluster = Cluster::start();
    cluster.api.fail("", 503);
    assert_each_command_fails(&cluster.url(), "answered 503 Service Unavailable (Service Unavailable)");

    let balancer = Cluster::behind(async |_, _| (StatusCode::BAD_GATEWAY, Html("<h1>Oops</h1>")).into_response());
    assert_each_command_fails(&balancer.url(), "answered 502 Bad Gateway; try again later");

    let for_ever = [(RETRY_AFTER, u64::MAX)];
    let busy =
        Cluster::behind(move |_, _| future::ready((StatusCode::TOO_MANY_REQUESTS, for_ever.clone()).into_response()));
    assert_each_command_fails(&busy.url(), "answered 429 Too Many Requests");
}

#[test]
fn a_moments_overload_goes_unnoticed() {
    let has_refused = Arc::new(AtomicBool::new(false));
    let cluster = Cluster::behind(move |request: Request, next: Next| {
        let refuses = request.uri().path().ends_with("/gpunodes") && !has_refused.swap(true, SeqCst);
        async move { if refuses { StatusCode::SERVICE_UNAVAILABLE.into_response() } else { next.run(request).await } }
    });
    User::of(&cluster.url()).status(&[]).assert_lists_the_gpu();
}

#[test]
fn an_idle_watch_outlives_the_limits() {
    let call_times = Arc::new(Mutex::new(Vec::new()));
    let log = call_times.clone();
    let cluster = Cluster::behind(move |request: Request, next: Next| {
        log.lock().unwrap().push(Instant::now());
        next.run(request)
    });
    let user = User::of(&cluster.url());
    let mut watch = user.run("status --watch", &[]);
    let time_watched = || {
        let times = call_times.lock().unwrap();
        Some(*times.last()? - *times.first()?)
    };
    until("it to outlast a silent server's 10 s", time_watched, |time| *time > Some(Duration::from_secs(11)));
    cluster.set_model("H100");
    let printed = watch.await_text("H100");
    assert!(!printed.contains("warning"), "{printed}");
}

#[test]
fn a_watch_warns_of_a_silent_server_and_goes_on_when_it_answers() {
    let is_silent = Arc::new(AtomicBool::new(true));
    let switch = is_silent.clone();
    let cluster = Cluster::behind(move |request, next: Next| {
        let is_silent = switch.load(SeqCst);
        async move { if is_silent { future::pending().await } else { next.run(request).await } }
    });
    let user = User::of(&cluster.url());
    let mut watch = user.run("status --watch", &[]);
    watch.await_text("has not answered for 10s");
    is_silent.store(false, SeqCst);
    watch.await_text(MODEL);
}
