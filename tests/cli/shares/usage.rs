//! Shares in `gpuslot usage`, and in its advice.

use super::*;

#[test]
fn a_share_is_shown_as_one_with_its_peak_beside_its_size() {
    let cluster = cluster_with(&[]);
    cluster.serve_records(
        "a",
        vec![
            on_h100("whole", json!({"gpuSeconds": 10800})),
            on_h100("sliced", json!({"shared": true, "gpuSeconds": 7200})),
            on_share("part", json!({})),
        ],
    );
    let page = cluster.run("usage").out;
    assert!(page.contains("\npart    -        1 h100 (20GB share)  1h0m  20%   60s   9.0 GiB of 20  done\n"), "{page}");
    let expected = "\
TYPE               TASKS  FAILED  GPU-HOURS  BUSY  IDLE  PEAK MEMORY
h100               1      0       3.0        20%   2%    9.0 GiB of 80
h100 (shared)      1      0       2.0        20%   2%    9.0 GiB of 80
h100 (20GB share)  1      0       1.0        20%   2%    9.0 GiB of 20
";
    let page = cluster.run("usage --by type").out;
    assert!(page.starts_with(expected), "{page}");
    let group = cluster.json("usage --by type")["groups"][2].take();
    assert_eq!([&group["shareGB"], &group["shareMiB"], &group["memoryMiB"]], [20, 20264, 81559]);
    assert!(cluster.run("usage -o csv").out.ends_with(",9216,,,,20264\n"));
    assert!(cluster.run("usage --by type -o csv").out.ends_with(",9216,81559,,20,20264\n"));
}

/// Each as `Reason: message`, for tasks of the process `ALIGN`.
fn advice(gpus: &[Value], tasks: &[Value]) -> Vec<String> {
    let cluster = Cluster::new();
    add_node(&cluster, "a", gpus);
    cluster.serve_records("a", tasks.iter().map(|task| merged(task.clone(), json!({"process": "ALIGN"}))).collect());
    let line = |one: &Value| format!("{}: {}", one["reason"].as_str().unwrap(), one["message"].as_str().unwrap());
    cluster.json("usage")["advice"].as_array().unwrap().iter().map(line).collect()
}

fn quarters() -> [Value; 2] {
    [h100("0"), cut("1", 4, &[])]
}

fn peak(mib: u64) -> Value {
    json!({"peakMemoryMiB": mib})
}

#[test]
fn a_share_with_headroom_above_every_peak_would_do() {
    let expected = |end: &str| [format!("ShareWouldDo: ALIGN peaked at {end} would do")];
    let many = vec![on_h100("a", json!({})); 40];
    assert_eq!(advice(&quarters(), &many), expected("9 GiB of 80 in 40 tasks: `share: 11GB`"));
    let two_sizes = [cut("0", 2, &[]), cut("1", 4, &[])];
    // With headroom that is under 20 GiB, and more than a share of 20GB has.
    assert_eq!(advice(&two_sizes, &[on_h100("a", peak(17000))]), expected("17 GiB of 80 in 1 task: `share: 21GB`"));
    let on_half = on_share("a", json!({"shareMiB": 40529}));
    assert_eq!(advice(&two_sizes, &[on_half]), expected("9 GiB of 40 in 1 task: `share: 11GB`"));
}

#[test]
fn no_share_is_advised_on_weak_evidence_for_several_gpus_or_where_none_fits() {
    for patch in [
        json!({"exitCode": 1}),
        json!({"end": null, "exitCode": null}),
        json!({"measuredSeconds": 1700.0}),
        json!({"gpus": ["GPU-0", "GPU-1"]}),
        json!({"shared": true}),
        json!({"shared": true, "shareMiB": 20264}),
        peak(17000),
    ] {
        assert_eq!(advice(&quarters(), &[on_h100("a", patch.clone())]), [""; 0], "{patch}");
    }
    let failed = on_h100("b", json!({"peakMemoryMiB": 30000, "exitCode": 1}));
    assert_eq!(advice(&quarters(), &[on_h100("a", json!({})), failed]), [""; 0]);
}

#[test]
fn a_small_whole_card_is_preferred_for_a_busy_task_and_where_it_is_no_larger() {
    let beside = |model, mib: u64| [merged(gpu("0", model), json!({"memoryMiB": mib})), cut("1", 4, &[])];
    let (light, busy) = ([on_h100("a", json!({}))], [on_h100("a", json!({"meanUtilization": 0.8}))]);
    let start = "ALIGN peaked at 9 GiB of 80 in 1 task";
    let card = |name: &str| [format!("SmallerCard: {start}: {name} would do, as far as memory goes")];
    assert_eq!(advice(&beside("L4", 23034), &light), [format!("ShareWouldDo: {start}: `share: 11GB` would do")]);
    assert_eq!(advice(&beside("L4", 23034), &busy), card("an l4"));
    assert_eq!(advice(&beside("T4", 15360), &light), card("a t4"));
    let caveat = "for memory, but it keeps the GPU 80% busy, and a card's shares take turns at that";
    assert_eq!(advice(&quarters(), &busy), [format!("ShareWouldDo: {start}: `share: 11GB` would do {caveat}")]);
}

#[test]
fn a_task_that_went_over_its_share_is_advised_a_larger_one_that_the_cluster_can_serve() {
    let tasks = [on_share("a", peak(25600)), on_share("b", peak(20264))];
    let expected = |end: &str| {
        [format!("OverShare: ALIGN went over its share of 20GB in 1 of 2 tasks, and peaked at 25 GiB: {end}")]
    };
    assert_eq!(advice(&[cut("0", 2, &[]), cut("1", 4, &[])], &tasks), expected("ask for `share: 30GB`"));
    assert_eq!(advice(&quarters(), &tasks), expected("ask for `share: 30GB`, which gets a whole GPU here"));
    assert_eq!(advice(&[cut("1", 4, &[])], &tasks), expected("no share or card of this cluster has more"));
}
