//! `gpuslot status --watch`, while the API server comes and goes.

use std::fs::{self, File};
use std::process::Child;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::Json;
use axum::response::IntoResponse;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::cluster::{Cluster, gpu, merged};
use crate::wait::until;

/// It is killed when it is dropped.
struct Watch {
    process: Child,
    /// Standard output and standard error together.
    printed: NamedTempFile,
}

impl Watch {
    fn start(cluster: &Cluster) -> Self {
        Self::start_with(cluster, "status --watch")
    }

    fn start_with(cluster: &Cluster, line: &str) -> Self {
        let printed = NamedTempFile::new().unwrap();
        let append = || File::options().append(true).open(printed.path()).unwrap();
        let process = cluster.command(line).stdout(append()).stderr(append()).spawn().unwrap();
        Self { process, printed }
    }

    #[track_caller]
    fn await_text(&mut self, text: &str) -> String {
        let look = || {
            let status = self.process.try_wait().unwrap();
            let printed = fs::read_to_string(self.printed.path()).unwrap();
            assert_eq!(status, None, "it ended: {printed}");
            printed
        };
        until(text, look, |printed| printed.contains(text))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn cluster_of_one_gpu() -> Cluster {
    let cluster = Cluster::new();
    cluster.add_node("a", json!({}), &[gpu("0", "L4")]);
    cluster
}

#[test]
fn it_says_once_that_it_cannot_look_and_goes_on_when_it_can() {
    // An API server that is starting also says 403 and 404, until it has loaded its roles and CRDs.
    for (collection, status) in [("/gpunodes", 403), ("/pods", 500)] {
        let cluster = cluster_of_one_gpu();
        let mut watch = Watch::start(&cluster);
        watch.await_text("free");
        cluster.api.fail(collection, status);
        watch.await_text("trying again");
        until("another try", || cluster.api.failures(), |failures| *failures >= 2);

        cluster.add_node("a", json!({}), &[merged(gpu("0", "L4"), json!({"state": "cordoned"}))]);
        cluster.api.recover();
        let printed = watch.await_text("cordoned");
        assert_eq!(printed.matches("trying again").count(), 1, "{printed}");
    }
}

#[test]
fn a_duration_that_grows_is_no_change() {
    for line in ["status --watch", "status --watch --live -o json"] {
        let cluster = Cluster::new();
        let held_by = |pod| {
            let holder = json!({"namespace": "lab", "pod": pod, "container": "main", "since": jiff::Timestamp::now()});
            [merged(gpu("0", "L4"), json!({"state": "allocated", "holders": [holder]}))]
        };
        cluster.add_node("a", json!({}), &held_by("former"));
        let looks = Arc::new(AtomicU64::new(0));
        let counter = looks.clone();
        cluster.serve_plugin("a", "live", move |_, _| {
            let hours = counter.fetch_add(1, Ordering::SeqCst) + 1;
            Json(json!({"GPU-l4-0": {"idleSeconds": hours * 3600}})).into_response()
        });
        let mut watch = Watch::start_with(&cluster, line);
        until("a second look", || looks.load(Ordering::SeqCst), |looks| *looks >= 2);
        cluster.add_node("a", json!({}), &held_by("latter"));
        let printed = watch.await_text("latter");
        assert_eq!(printed.matches("former").count(), 1, "{printed}");
    }
}

#[test]
fn it_can_start_during_an_outage() {
    let cluster = cluster_of_one_gpu();
    cluster.api.fail("/gpunodes", 500);
    let mut watch = Watch::start(&cluster);
    watch.await_text("warning: cannot list the GpuNodes");
    cluster.api.recover();
    watch.await_text("free");
}

#[test]
fn a_mistake_ends_it_at_the_first_look() {
    let cluster = cluster_of_one_gpu();
    let assert_ends = |line: &str, cause: &str| {
        let outcome = cluster.run(line);
        assert!(outcome.code == 2 && outcome.err.contains(cause), "{outcome:?}");
    };
    assert_ends("status --watch b", "serves no node named \"b\"");
    assert_ends("status --watch --type l4:2", "cannot use --type");
    cluster.api.fail("/nodes", 400);
    assert_ends("status --watch -l =", "cannot list the nodes");
    cluster.api.fail("/gpunodes", 403);
    assert_ends("status --watch", "gpuslot-viewer");
}
