//! The benchmarks behind docs/performance.md. `tests/bench/run` starts them.

mod api;
#[path = "../common/api_server.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod api_server;
mod cluster;
#[path = "../../src/daemon/http.rs"]
mod http;
#[path = "../plugin/kubelet.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod kubelet;
mod measure;
#[path = "../plugin/node.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod node;
mod packing;
mod plugin;
#[path = "../common/processes.rs"]
mod processes;
#[path = "../plugin/rig.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod rig;
#[path = "../plugin/tasks.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod tasks;
mod usage;
#[path = "../common/wait.rs"]
mod wait;
mod webhook;

fn program(name: &str) -> std::path::PathBuf {
    std::path::absolute(format!("dist/{name}")).unwrap()
}

fn main() {
    match std::env::args().nth(1).as_deref() {
        Some("plugin") => plugin::run(),
        Some("cluster") => cluster::run(),
        Some("packing") => packing::run(),
        Some("busy") => plugin::report_busy(),
        Some("usage") => usage::run(),
        Some("empty-webhook") => webhook::serve_empty(),
        _ => panic!("use tests/bench/run"),
    }
}
