//! The command line as a process, on files and on a stand-in API server.

#[path = "../common/api_server.rs"]
#[allow(dead_code, reason = "the webhook's tests use the rest")]
mod api_server;
mod claims;
mod cluster;
mod cordon;
mod declared_types;
mod hidden_names;
mod kinds;
mod kueue;
mod later_gpu_nodes;
mod later_policies;
mod plugins;
mod pools;
mod queue;
mod shares;
mod status;
mod usage;
mod values;
#[path = "../common/wait.rs"]
#[allow(dead_code, reason = "these tests use a part of it")]
mod wait;
mod watch;

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

const GPUSLOT: &str = env!("CARGO_BIN_EXE_gpuslot");
const POD: &str = "kind: Pod\nmetadata:\n  name: task\n  annotations: {gpuslot.io/accelerator: 'REQUEST'}\nspec:\n  containers: [{name: main}]\n";

/// The exit status, then standard output and standard error.
fn explain(options: &str, input: &str) -> (i32, String, String) {
    let mut command = Command::new(GPUSLOT);
    command.env_clear().args("explain --nodes tests/fixtures/nodes.yaml".split(' ')).args(options.split(' '));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

fn asking(request: &str) -> String {
    POD.replace("REQUEST", request)
}

#[test]
fn it_shows_who_decided_each_field_and_the_nodes_that_fit() {
    let expected = "\
Pod default/task: admitted
  CONTAINER  FIELD     VALUE           DECIDED BY
  main       count     2               the annotation gpuslot.io/accelerator
  main       type      l40s            the site's policy, rules[0]
  main       resource  nvidia.com/gpu  what the nodes offer
  Nodes that fit: l40s
";
    let clean = asking("2");
    for input in [format!("\u{feff}{}", clean.replace('\n', "\r\n")), format!("---\n{clean}---\n# nothing\n"), clean] {
        assert_eq!(explain("-f - --policy tests/fixtures/policy.yaml", &input), (0, expected.into(), String::new()));
    }
}

#[test]
fn one_denial_among_several_objects_gives_status_one() {
    let (status, page, _) =
        explain("-f -", &[asking("h100:8"), "kind: Service\n".into(), asking("h100")].join("---\n"));
    assert_eq!(status, 1);
    assert!(
        page.starts_with("Pod default/task: denied: no node can give \"h100:8\"") && page.ends_with("fit: h100\n"),
        "{page}"
    );
}

#[test]
fn the_changed_objects_are_printed_whole_and_a_second_pass_changes_nothing() {
    let job: Value = serde_json::from_str(include_str!("../fixtures/requests/snakemake-default.json")).unwrap();
    let list = json!({"kind": "List", "items": [job, {"kind": "Service", "future": "no"}]}).to_string();
    let printed = explain("-f - -o json", &list).1;
    let items = serde_json::from_str::<Value>(&printed).unwrap()["items"].take();
    assert_eq!(items[0]["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"], "2");
    assert_eq!(items[1], json!({"kind": "Service", "future": "no"}));
    let yaml = explain("-f - -o yaml", &list).1;
    assert!(yaml.contains("future: \"no\""), "kubectl would read a bare no as false: {yaml}");
    assert_eq!(explain("-f - -o json", &yaml).1, printed);
}

#[test]
fn numbers_and_booleans_mean_what_they_mean_to_kubectl() {
    let pod = asking("1").replace("{name: main}", "{name: main, securityContext: {privileged: yes}}")
        + "  hostNetwork: On\n  hostPID: no\n  modes: [0400, 0o644, 0x10, 1_000, 0, 10]\n"
        + "  keys: {on: a, 'off': b, 0400: c}\n"
        + "  texts: ['0400', '0o644', '089', '1_000', 'yes', 'N', '1e3', 'null', 1.2.3]\n";
    let printed = explain("-f - -o json", &pod).1;
    let spec = serde_json::from_str::<Value>(&printed).unwrap()["spec"].take();
    assert_eq!(spec["containers"][0]["securityContext"]["privileged"], true);
    assert_eq!((&spec["hostNetwork"], &spec["hostPID"]), (&json!(true), &json!(false)));
    assert_eq!(spec["modes"], json!([256, 420, 16, 1000, 0, 10]));
    assert_eq!(spec["keys"], json!({"true": "a", "off": "b", "256": "c"}));
    assert_eq!(spec["texts"], json!(["0400", "0o644", "089", "1_000", "yes", "N", "1e3", "null", "1.2.3"]));
    assert_eq!(explain("-f - -o json", &explain("-f - -o yaml", &pod).1).1, printed);
}

#[test]
fn bad_input_gives_status_two_and_its_cause() {
    let aliases: String =
        (1..30).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1)).collect();
    for (options, input, cause) in [
        ("-f absent.yaml", String::new(), "cannot read absent.yaml: No such file"),
        ("-f -", String::new(), "there is no Pod"),
        ("-f -", "a: [\n".into(), "line 1"),
        ("-f -", "just words".into(), "no Kubernetes object"),
        ("-f -", POD.replace("'REQUEST'", "2"), "put the value in quotes"),
        ("-f -", asking("1").replace("Pod", "POD"), "the kind \"POD\" has containers"),
        ("-f -", "kind: Job\nspec: {}".into(), "it has no containers"),
        ("-f -", "[".repeat(100_000), "it is nested more than 128 deep"),
        ("-f -", format!("a0: &a0 x\n{aliases}"), "its aliases stand for more than 1000000 values"),
        (
            "-f deploy/examples/typed-pod.yaml --policy -",
            "rules: [{maxcount: 1}]".into(),
            "rules[0].maxcount: unknown field",
        ),
    ] {
        let (status, page, message) = explain(options, &input);
        assert!(status == 2 && page.is_empty() && message.contains(cause), "{input:.80}: {status} {message}");
    }
}

#[test]
fn a_controllers_template_is_judged_as_its_pods_are_under_the_charts_values() {
    let values = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&values, "guard: all").unwrap();
    let page = |kind: &str| {
        let template = json!({"spec": {"containers": [{"name": "main"}]}});
        let object = json!({"kind": kind, "metadata": {"annotations": {"gpuslot.io/accelerator": "1"}}, "spec": {"template": template}});
        explain(&format!("-f - --policy {}", values.path().display()), &object.to_string()).1
    };
    assert!(page("Deployment").contains("void") && !page("DaemonSet").contains("void"));
    assert!(page("Deployment").contains("move it to the pod template"));
}

#[test]
fn a_name_cannot_put_escape_codes_on_the_terminal() {
    let page = explain("-f -", &asking("1").replace("task", r#""a\e]0;b\x9b""#)).1;
    assert!(page.starts_with("Pod default/a\u{fffd}]0;b\u{fffd}: admitted"), "{page:?}");
}

#[test]
fn shells_and_kubectl_can_complete_its_words() {
    let script = Command::new(GPUSLOT).args(["completions", "bash"]).output().unwrap().stdout;
    let complete = "; COMP_WORDS=(gpuslot unc); COMP_CWORD=1; _gpuslot gpuslot unc gpuslot; echo $COMPREPLY";
    let script = String::from_utf8(script).unwrap().trim_end().to_owned() + complete;
    assert_eq!(Command::new("bash").args(["-c", &script]).output().unwrap().stdout, b"uncordon\n");

    let folder = tempfile::tempdir().unwrap();
    let completer = folder.path().join("kubectl_complete-gpuslot");
    std::os::unix::fs::symlink(GPUSLOT, &completer).unwrap();
    assert_eq!(Command::new(completer).args(["status", "--fr"]).output().unwrap().stdout, b"--free\n:4\n");
}
