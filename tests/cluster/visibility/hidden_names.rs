//! `viewer.hideNames`, as a user with rights in one namespace meets it.

use nvml_sim::Process;
use serde_json::json;

use super::{metrics, run_as};
use crate::lab::*;
use crate::objects::*;
use crate::wait::{until, until_contains};

#[test]
fn a_viewer_finds_no_other_teams_name_wherever_they_may_look() {
    let node = Node::H100;
    let mut lab = Lab::alone(&[node]);
    lab.afterwards(move || node.heal());
    lab.configure(json!({"viewer": {"hideNames": true}}));
    node.await_all_free();
    let other = format!("secret-{:04x}", fastrand::u16(..));
    lab.change(&format!("create namespace {other}"), &format!("delete namespace {other} --wait=false"));
    let removal = format!("-n {other} delete pods --all");
    lab.afterwards(move || drop(kubectl(&removal)));
    let theirs = from_nextflow(annotated("secret-pod", "h100"));
    let create = || words_with_input("kubectl", &format!("-n {other} create -f -"), &theirs);
    until("the namespace to take pods", create, |outcome| outcome.code == Some(0));
    lab.start(&annotated("mine", "h100"));
    until_contains(|| gpuslot("status h100").ok(), &format!("{other}/secret-pod (ALIGN_sample_1)"));
    until_contains(|| gpuslot("status h100").ok(), &format!("{}/mine", lab.namespace));

    let start = "ln -sf /bin/sleep /run/secret-tool; setsid /run/secret-tool 600 >/dev/null 2>&1 & echo $!";
    let pid = node.shell(start).ok().parse().unwrap();
    lab.afterwards(move || drop(node.shell(&format!("kill {pid}"))));
    let free = node.gpus().into_iter().find(|gpu| gpu["state"] == "free").unwrap();
    node.change(|machine| {
        let gpu = machine.gpus.iter_mut().find(|gpu| free["uuid"] == gpu.uuid).unwrap();
        gpu.processes.push(Process::compute(pid, 100));
    });
    let stray = format!("a process (pid {pid}, 100 MiB)");
    let described = until_contains(|| node.describe(), &stray);
    let (_, events) = described.split_once("\nEvents:").unwrap();

    lab.kubectl("create rolebinding team --clusterrole view --group viewers").ok();
    let status = || run_as("viewers", &lab.namespace, GPUSLOT, "status h100 --live");
    let is_whole = |seen: &Outcome| seen.out.contains(&format!("{}/mine", lab.namespace)) && seen.out.contains(&stray);
    let seen = until("the viewer's own pod and the stray process", status, is_whole);
    assert!(seen.out.contains("hidden pod ") && seen.err.contains("this site hides the names"), "{seen:?}");

    let plugin = node.plugin();
    let uid = kubectl(&format!("-n {other} get pod secret-pod -o jsonpath={{.metadata.uid}}")).ok();
    assert!(metrics(&plugin).contains(&format!(r#"holder_pod="",holder_container="",holder_uid="{uid}"}} 1"#)));
    let proxy = format!("/api/v1/namespaces/gpuslot/pods/{}:9400/proxy", plugin["metadata"]["name"].as_str().unwrap());
    let usage = run_as("viewers", &lab.namespace, GPUSLOT, "usage -A -o wide").ok();
    assert!(usage.contains("mine") && usage.contains(&format!("hidden pod {uid:.8}")), "{usage}");
    until_contains(|| gpuslot(&format!("usage -n {other} --by process")).ok(), "ALIGN");
    let mut pages = vec![seen.out, events.into(), usage];
    let routes = ["metrics", "live", "usage"].map(|route| format!("get --raw {proxy}/{route}"));
    for line in routes.into_iter().chain(["get gpunodes,nodes -o json".into()]) {
        pages.push(run_as("viewers", &lab.namespace, "kubectl", &line).ok());
    }
    for page in pages {
        assert!(!page.contains("secret-") && !page.contains("ALIGN"), "{page}");
    }
}
