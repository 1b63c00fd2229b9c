//! The program as the hook that a container runtime runs. This process stands for the container.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use serde_json::json;

fn request_for(container_id: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("socket");
    let plugin = UnixListener::bind(&socket).unwrap();
    let mut command = Command::new(crate::RUN);
    command.arg0("gpuslot-hook").arg(socket).args(["GPU-a", "5120"]);
    let mut hook = command.stdin(Stdio::piped()).spawn().unwrap();
    write!(hook.stdin.take().unwrap(), "{}", json!({"id": container_id, "pid": std::process::id()})).unwrap();
    let mut request = String::new();
    BufReader::new(plugin.accept().unwrap().0).read_line(&mut request).unwrap();
    assert!(hook.wait().unwrap().success());
    request
}

#[test]
fn it_names_only_a_cgroup_that_is_the_containers_own() {
    let cgroups = std::fs::read_to_string("/proc/self/cgroup").unwrap();
    let own = cgroups.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or_default();
    assert_eq!(request_for(own), format!("GPU-a 5120 {own}\n"));
    assert_eq!(request_for("another-container"), "GPU-a 5120 \n");
}
