//! `gpuslot usage`: its rows, sums and formats.

mod advice;
mod nodes;

use std::fs::File;
use std::io::Read;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use axum::response::IntoResponse;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::cluster::{Cluster, gpu};
use crate::plugins::{query_of, task};

fn cluster_with(tasks: Vec<Value>) -> Cluster {
    let cluster = Cluster::new();
    cluster.add_node("a", json!({}), &[gpu("0", "L4")]);
    cluster.serve_records("a", tasks);
    cluster
}

fn varied_tasks() -> Vec<Value> {
    let failed = json!({
        "process": "ALIGN", "workflow": "rna", "run": "rna-1", "start": "2026-01-01T00:10:00Z", "exitCode": 1,
        "gpus": ["GPU-0", "GPU-1"], "gpuSeconds": 7200.0, "measuredSeconds": 1200.0, "meanUtilization": 0.4,
        "idleSeconds": 600.0, "peakMemoryMiB": 20480, "energyJoules": 36000.0, "xids": [13, 31], "sharedXids": [43],
    });
    let running = json!({
        "start": "2026-01-01T00:20:00Z", "end": null, "exitCode": null, "shared": true, "gpuSeconds": 5.0,
        "measuredSeconds": null, "meanUtilization": null, "idleSeconds": null, "unusedGpus": null, "peakMemoryMiB": null,
    });
    vec![
        task("second", failed),
        task("first", json!({"process": "ALIGN"})),
        task("foreign", json!({"namespace": "other", "start": "2026-01-01T00:30:00Z"})),
        task("third", running),
    ]
}

#[test]
fn it_lists_the_namespaces_tasks_by_their_start_and_shows_no_unknown_figure_as_zero() {
    let expected = "\
POD     PROCESS  GPUS           HELD  BUSY  IDLE  PEAK MEMORY     STATE
first   ALIGN    1 l4           1h0m  80%   60s   9.0 GiB of 22   done
second  ALIGN    2 l4           1h0m  40%   5m    20.0 GiB of 22  exit 1
third   -        1 l4 (shared)  5s    -     -     -               running

3 tasks in the namespace gpuslot in the last 1d: 3.0 GPU-hours.
";
    let cluster = cluster_with(varied_tasks());
    let outcome = cluster.run("usage");
    assert_eq!((outcome.code, outcome.out.as_str(), outcome.err.as_str()), (0, expected, ""));
    let wide = cluster.run("usage -A -o wide").out;
    assert!(wide.starts_with("NAMESPACE  POD") && wide.contains("\nother      foreign"), "{wide}");
    assert!(wide.contains("rna       rna-1  2026-01-01T00:10:00Z  10.0 Wh  13,31,43?\n"), "{wide}");
}

#[test]
fn json_and_yaml_have_the_records_as_the_plugin_gave_them() {
    let tasks = varied_tasks();
    let cluster = cluster_with(tasks.clone());
    let line = "usage --since 2026-01-01";
    let expected =
        json!({"since": "2026-01-01T00:00:00Z", "tasks": [tasks[1], tasks[0], tasks[3]], "advice": [], "omitted": []});
    assert_eq!(cluster.json(line), expected);
    let yaml: Value = serde_saphyr::from_str(&cluster.run(&format!("{line} -n other -o YAML")).out).unwrap();
    assert_eq!((&yaml["tasks"][0]["pod"], &yaml["tasks"][1]), (&json!("foreign"), &Value::Null));
}

#[test]
fn sums_weigh_each_mean_by_the_time_that_was_measured() {
    let expected = "\
PROCESS  TASKS  FAILED  GPU-HOURS  BUSY  IDLE  PEAK MEMORY
ALIGN    2      1       3.0        70%   14%   20.0 GiB of 22
(none)   1      0       0.001      -     -     -
";
    let cluster = cluster_with(varied_tasks());
    let page = cluster.run("usage --by process").out;
    assert!(page.starts_with(expected), "{page}");
    let report = cluster.json("usage --by Process");
    assert_eq!(report["groups"][1], json!({"tasks": 1, "failedTasks": 0, "gpuSeconds": 5.0}));
    assert_eq!(report["tasks"].as_array().unwrap().len(), 3);
    for (by, rows) in [
        ("namespace", &["gpuslot,,3,", "other,,1,"][..]),
        ("workflow", &[",,3,", "rna,,1,"]),
        ("run", &[",,3,", "rna-1,,1,"]),
        ("type", &["l4,false,3,", "l4,true,1,"]),
        ("node", &["a,,4,1,14405,8400,"]),
    ] {
        let page = cluster.run(&format!("usage -A --by {by} -o csv")).out;
        let lines = Vec::from_iter(page.lines().skip(1));
        assert!(lines.len() == rows.len() && lines.iter().zip(rows).all(|(line, row)| line.starts_with(row)), "{page}");
    }
}

#[test]
fn csv_has_a_row_for_each_task_with_empty_cells_for_what_is_unknown() {
    let page = cluster_with(varied_tasks()).run("usage -o csv").out;
    let expected = [
        "gpuslot,second,main,uid-second,a,rna,rna-1,ALIGN,GPU-0 GPU-1,NVIDIA L4,l4,23034,false,2026-01-01T00:10:00Z,\
         2026-01-01T01:00:00Z,1,7200,1200,0.4,600,0,20480,36000,13 31,43,",
        "gpuslot,third,main,uid-third,a,,,,GPU-0,NVIDIA L4,l4,23034,true,2026-01-01T00:20:00Z,,,5,,,,,,,,,",
    ];
    assert_eq!(Vec::from_iter(page.lines().skip(2)), expected);
}

#[test]
fn a_name_never_becomes_a_formula() {
    for (name, cell) in [
        ("=1+1", "'=1+1"),
        ("+1", "'+1"),
        ("-1", "'-1"),
        ("  @SUM(A1)", "'  @SUM(A1)"),
        ("\t=1", "'\u{fffd}=1"),
        ("\r\n=1", "'\u{fffd}\u{fffd}=1"),
        ("a;=1", "a;'=1"),
        ("a-b,\"=c\"", "a-b,\"=c\""),
    ] {
        let cluster = cluster_with(vec![task("a", json!({"process": name, "gpus": [name]}))]);
        for (line, columns) in [("usage -o csv", &[7, 8][..]), ("usage --by process -o csv", &[0])] {
            let page = cluster.run(line).out;
            let row = csv::Reader::from_reader(page.as_bytes()).records().next().unwrap().unwrap();
            assert!(columns.iter().all(|column| &row[*column] == cell), "{page}");
        }
    }
}

#[test]
fn a_name_never_acts_on_the_terminal() {
    let name = "a\x1b]0;b\u{9b}\u{202e}";
    let cluster = cluster_with(vec![task("a", json!({"process": name, "unusedGpus": 1}))]);
    for options in ["-o wide", "--by process", "-o csv", "-o json", "-o yaml"] {
        let page = cluster.run(&format!("usage {options}")).out;
        assert!(page.contains("]0;b") && !page.contains(['\x1b', '\u{9b}', '\u{202e}']), "{page:?}");
    }
    assert_eq!(cluster.json("usage")["tasks"][0]["process"], name);
}

#[test]
fn a_terminal_gets_bars_in_the_same_columns() {
    use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
    let screen = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    unlockpt(&screen).unwrap();
    let terminal = File::options().write(true).open(ptsname(&screen, []).unwrap().to_str().unwrap()).unwrap();
    let cluster = cluster_with(vec![task("one", json!({}))]);
    assert!(cluster.command("usage").stdout(terminal).status().unwrap().success());
    let mut page = Vec::new();
    // A terminal that has been closed ends with an error.
    let _ = File::from(screen).read_to_end(&mut page);
    let page = String::from_utf8(page).unwrap();
    let expected = [
        "POD  PROCESS  GPUS  HELD  BUSY       IDLE  PEAK MEMORY          STATE",
        "one  -        1 l4  1h0m  ████░ 80%  60s   ██░░░ 9.0 GiB of 22  done",
    ];
    assert_eq!(Vec::from_iter(page.lines().take(2)), expected);
}

#[test]
fn a_reader_that_has_had_enough_is_no_error() {
    let cluster = cluster_with(Vec::from_iter((0..3000).map(|number| task(&format!("task-{number}"), json!({})))));
    for line in ["usage", "usage -o json", "usage -o csv"] {
        let mut child = cluster.command(line).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        drop(child.stdout.take());
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[test]
fn the_plugins_are_asked_for_the_time_and_the_namespace_and_an_empty_answer_names_both() {
    let cluster = cluster_with(Vec::new());
    let asked = Arc::new(Mutex::new(Vec::new()));
    let queries = asked.clone();
    cluster.serve_plugin("a", "usage", move |uri, _| {
        queries.lock().unwrap().push(query_of(uri));
        "".into_response()
    });
    let began = Timestamp::now().as_second();
    assert!(
        cluster.run("usage -n lab").out.starts_with("No records of tasks in the namespace lab in the last 1d. --since")
    );
    let ended = Timestamp::now().as_second();
    assert!(cluster.run("usage -n lab -A --since 2026-01-01").out.contains("tasks since 2026-01-01T00:00:00Z."));
    let asked = asked.lock().unwrap();
    let since: Timestamp = asked[0]["since"].parse().unwrap();
    assert!((began..=ended).contains(&(since.as_second() + 86400)) && asked[0]["namespace"] == "lab", "{asked:?}");
    assert_eq!(json!(asked[1]), json!({"since": "2026-01-01T00:00:00Z"}));

    let outcome = cluster.run("usage --since yesterday");
    assert!(outcome.code == 2 && outcome.err.contains("write an age such as 30m"), "{outcome:?}");
}
