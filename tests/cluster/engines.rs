//! Real workflow engines, run to completion. `make test-engines` installs them.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::lab::*;
use crate::objects::*;
use crate::shares::QUARTER;
use crate::stacks::{DRIVER_ONLY, OPERATOR, libcuda_version};
use crate::usage::{BUSY_SECONDS_ERROR, busy_seconds};
use crate::wait::until_eq;

fn installed(path: &str) -> String {
    format!("{}/engines/{path}", std::env::var("LAB_TOOLS").unwrap())
}

/// Makes a claim on a folder of the machine, which every node shares.
fn claim(lab: &mut Lab, namespace: &str, name: &str, folder: &str) {
    let volume = format!("{}-{name}", lab.namespace);
    let (size, modes) = (json!({"storage": "1Gi"}), json!(["ReadWriteMany"]));
    let items = json!([
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name, "namespace": namespace},
         "spec": {"accessModes": modes, "storageClassName": "", "volumeName": volume, "resources": {"requests": size}}},
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": volume},
         "spec": {"accessModes": modes, "capacity": size, "hostPath": {"path": folder}}},
    ]);
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
    run("kubectl", &["create", "-f", "-"], &list).ok();
    lab.afterwards(move || drop(run("kubectl", &["delete", "--wait=false", "-f", "-"], &list)));
}

/// A folder with the workflows in it, under the claim `data`.
fn workspace(lab: &mut Lab, namespace: &str) -> (PathBuf, String) {
    let folder = lab_folder().join(&lab.namespace);
    let text = folder.to_str().unwrap().to_owned();
    run("cp", &["-r", "tests/engines", &text], "").ok();
    run("tests/lab/lab", &["load", &installed("image.tar")], "").ok();
    claim(lab, namespace, "data", &text);
    (folder, text)
}

/// Starts it as its own launcher would, which cannot be used without a network.
fn try_nextflow(folder: &str, variables: &str, arguments: &str) -> Outcome {
    let opens = [
        "java.lang",
        "java.io",
        "java.nio",
        "java.net",
        "java.util",
        "java.util.concurrent.atomic",
        "java.nio.file.spi",
        "sun.nio.ch",
        "sun.nio.fs",
    ];
    let opens = opens.map(|package| format!("--add-opens=java.base/{package}=ALL-UNNAMED")).join(" ");
    let variables = format!("{variables} NXF_HOME={folder}/home NXF_OFFLINE=true NXF_ANSI_LOG=false");
    let java = format!("java {opens} -cp {} nextflow.cli.Launcher", installed("nextflow/*"));
    words("env", &format!("-C {folder} {variables} {java} run {arguments}"))
}

fn nextflow(folder: &str, variables: &str, arguments: &str) -> String {
    try_nextflow(folder, variables, arguments).ok()
}

#[test]
#[ignore = "needs the engines: make test-engines"]
fn nextflow_stops_at_a_task_that_asks_for_more_gpus_than_any_node_has() {
    let mut lab = Lab::alone(&[]);
    let namespace = lab.namespace.clone();
    let (_, data) = workspace(&mut lab, &namespace);
    for kind in ["Pod", "Job"] {
        let arguments = format!("main.nf -c too-many.config --namespace {namespace} --kind {kind} --data {data}");
        let stopped = try_nextflow(&data, "", &arguments);
        let cause = "no node can give 8 of nvidia.com/gpu: the most on one node is 4, so ask for 4 or fewer";
        assert!(stopped.code == Some(1) && stopped.out.contains(cause), "{stopped:?}");
    }
}

#[test]
#[ignore = "needs the engines: make test-engines"]
fn nextflow_gives_each_process_the_gpus_that_its_selectors_ask_for() {
    let mut lab = Lab::alone(&[Node::H100, Node::L40S, Node::A100]);
    let namespace = lab.namespace.clone();
    let (_, data) = workspace(&mut lab, &namespace);
    lab.configure(json!({"policy": {"rules": [{"defaultType": "a100-40gb"}]}}));
    until_eq(|| lab.dry_run(&annotated("probe", "1")).out.contains("a100-40gb"), true);

    for kind in ["Pod", "Job"] {
        let printed = nextflow(&data, "", &format!("main.nf --namespace {namespace} --kind {kind} --data {data}"));
        let expect = |process: &str, choices: Vec<String>, cuda: &str| {
            let line = |uuids: &String| format!("\n{process} gpus={uuids} cuda={cuda} nvidia={uuids}\n");
            assert!(choices.iter().any(|uuids| format!("{printed}\n").contains(&line(uuids))), "{process}: {printed}");
        };
        expect("ALIGN", vec![Node::H100.machine().uuids_in_pci_order().join(",")], "0,1,2,3");
        expect("CALL", Node::L40S.machine().uuids_in_pci_order(), "0");
        expect("POLISH", Node::A100.machine().uuids_in_pci_order(), "0");
        assert!(printed.contains("SUMMARISE gpus= cuda= nvidia=void"), "{printed}");
    }
}

#[test]
#[ignore = "needs the engines: make test-engines"]
fn usage_by_process_has_the_loads_that_nextflows_tasks_played() {
    let node = Node::H100;
    let mut lab = Lab::alone(&[node]);
    let namespace = lab.namespace.clone();
    let (_, data) = workspace(&mut lab, &namespace);
    nextflow(&data, "", &format!("usage.nf -c usage.config --namespace {namespace} --kind Pod --data {data}"));
    until_eq(|| lab.kubectl("get pods -o name").ok(), "");
    node.restart_plugin();
    node.await_all_free();

    println!("{}", gpuslot(&format!("usage -n {namespace} --by process")).ok());
    let report = lab.usage("--by process");
    for (process, tasks, seconds_busy, peak_mib) in
        [("BUSY", 3, 27.0, 9000), ("IDLE", 1, 0.0, 500), ("HUNGRY", 1, 2.8, 78000)]
    {
        let group = report["groups"].as_array().unwrap().iter().find(|group| group["name"] == process).unwrap();
        println!("{process} played {seconds_busy} busy seconds, and has {:.2}", busy_seconds(group));
        assert_eq!((&group["tasks"], &group["peakMemoryMiB"]), (&json!(tasks), &json!(peak_mib)), "{group}");
        assert!((busy_seconds(group) - seconds_busy).abs() <= BUSY_SECONDS_ERROR * f64::from(tasks), "{group}");
        assert_eq!(group["idleSeconds"] == group["measuredSeconds"], process == "IDLE", "{group}");
    }

    assert!(report["advice"].to_string().contains("IDLE never ran a kernel"), "{}", report["advice"]);

    let files = words("find", &format!("{data}/work -name .gpu-usage.json")).ok();
    let read = |file| serde_json::from_slice::<Value>(&fs::read(file).unwrap()).unwrap();
    let mut left =
        Vec::from_iter(files.lines().map(read).map(|own| format!("{} {}", own["process"], own["peakMemoryMiB"])));
    left.sort();
    assert_eq!(left, [r#""BUSY" 9000"#, r#""BUSY" 9000"#, r#""BUSY" 9000"#, r#""HUNGRY" 78000"#, r#""IDLE" 500"#]);
}

#[test]
#[ignore = "needs the engines: make test-engines"]
fn eight_of_nextflows_tasks_run_at_once_on_two_gpus_by_a_default_share() {
    let node = Node::H100;
    let mut lab = Lab::alone(&[node]);
    let namespace = lab.namespace.clone();
    let (folder, data) = workspace(&mut lab, &namespace);
    let rule = json!({"match": {"namespace": namespace}, "defaultShare": "10GB"});
    lab.configure(json!({"shares": [{"types": ["h100"], "gpus": 2, "into": 4}], "policy": {"rules": [rule]}}));
    until_eq(|| node.allocatable(QUARTER), "8");
    until_eq(|| lab.dry_run(&annotated("probe", "1")).out.contains(QUARTER), true);
    for kind in ["Pod", "Job"] {
        let printed = nextflow(&data, "", &format!("shares.nf --namespace {namespace} --kind {kind} --data {data}"));
        for uuid in &node.machine().uuids_in_pci_order()[..2] {
            assert_eq!(printed.matches(&format!("together=8 gpu={uuid} mib=20389")).count(), 4, "{kind}: {printed}");
        }
        for sample in 1..=8 {
            fs::remove_file(folder.join(format!("started-{sample}"))).unwrap();
        }
    }
}

#[test]
#[ignore = "needs the engines: make test-engines"]
fn four_of_nextflows_small_tasks_leave_one_of_two_nodes_whole() {
    let nodes = [Node::H100, Node::H100_TWIN];
    let mut lab = Lab::alone(&nodes);
    let namespace = lab.namespace.clone();
    let (folder, data) = workspace(&mut lab, &namespace);
    for kind in ["Pod", "Job"] {
        let printed = nextflow(&data, "", &format!("packing.nf --namespace {namespace} --kind {kind} --data {data}"));
        let mut used = nodes.map(|node| node.machine().gpus.iter().filter(|gpu| printed.contains(&gpu.uuid)).count());
        used.sort_unstable();
        assert_eq!(used, [0, 4], "{kind}: {printed}");
        for sample in 1..=4 {
            fs::remove_file(folder.join(format!("started-{sample}"))).unwrap();
        }
    }
}

#[test]
#[ignore = "needs the engines: make test-engines"]
fn nextflows_gpu_tasks_load_libcuda_on_any_stack() {
    let mut lab = Lab::alone(&[OPERATOR, DRIVER_ONLY]);
    let namespace = lab.namespace.clone();
    let (folder, data) = workspace(&mut lab, &namespace);
    for node in [OPERATOR, DRIVER_ONLY] {
        let placement = format!("process.pod = [nodeSelector: 'kubernetes.io/hostname={}']", node.0);
        fs::write(folder.join("node.config"), placement).unwrap();
        let printed = nextflow(
            &data,
            "",
            &format!("any-stack.nf -c node.config --namespace {namespace} --kind Job --data {data}"),
        );
        let expected =
            node.machine().gpus.into_iter().map(|gpu| format!("libcuda={} gpus={}", libcuda_version(), gpu.uuid));
        let reports: usize = expected.map(|report| printed.matches(&report).count()).sum();
        assert!(reports == 3 && printed.contains("gathered=3"), "{}: {printed}", node.0);
    }
}

#[test]
#[ignore = "needs the engines: make test-engines"]
fn nextflows_local_executor_queues_for_a_machines_gpus() {
    let folder = tempfile::tempdir().unwrap();
    let (data, programs) = (folder.path().to_str().unwrap(), PathBuf::from(GPUSLOT).with_file_name(""));
    run("cp", &["tests/engines/local.nf", "tests/engines/local.config", data], "").ok();
    let variables = format!("PATH={}:{} CUDA_VISIBLE_DEVICES=5,7", programs.display(), std::env::var("PATH").unwrap());
    let printed = nextflow(data, &format!("{variables} GPUSLOT_LOCK_DIR={data}/locks"), "local.nf -c local.config");
    let gpus: Vec<_> = printed.lines().filter_map(|line| line.strip_prefix("gpu=")).collect();
    assert!(gpus.len() == 6 && gpus.iter().all(|gpu| ["5", "7"].contains(gpu)), "{printed}");
}

#[test]
#[ignore = "needs the engines: make test-engines"]
fn snakemakes_request_with_no_limit_runs() {
    let mut lab = Lab::alone(&[]);
    let (namespace, tools) = (lab.namespace.clone(), installed(""));
    let (folder, data) = workspace(&mut lab, &namespace);
    claim(&mut lab, &namespace, "tools", &tools);
    let line = format!(
        "-C {data} PATH={tools}snakemake/bin:/usr/bin:/bin snakemake --executor kubernetes --jobs 1 \
         --kubernetes-namespace {namespace} --kubernetes-persistent-volumes data:{data} tools:{tools} \
         --container-image lab.test/engines:1 --default-storage-provider fs --default-storage-prefix {data}/store"
    );
    words("env", &line).ok();
    assert_eq!(fs::read_to_string(folder.join("store/gpus.txt")).unwrap(), "2 0,1\n");
}

#[test]
#[ignore = "needs the engines: make test-engines"]
fn calrissians_range_of_counts_runs_with_the_least() {
    let mut lab = Lab::alone(&[]);
    // Outside a pod it works in the namespace default, and copies the volumes of a pod that it is told of.
    let (folder, data) = workspace(&mut lab, "default");
    let stand_in = pod("calrissian")
        .with("/spec/volumes", json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]))
        .with("/spec/containers/0/volumeMounts", json!([{"name": "data", "mountPath": data}]));
    lab.afterwards(|| drop(kubectl("delete pod calrissian")));
    run("kubectl", &["create", "-f", "-"], &stand_in.to_string()).ok();
    let line = format!(
        "-C {data} CALRISSIAN_POD_NAME=calrissian RETRY_ATTEMPTS=1 {} --enable-ext --max-ram 1G --max-cores 2 \
         --max-gpus 8 --tmp-outdir-prefix {data}/out/ --tmpdir-prefix {data}/tmp/ --outdir {data}/result tool.cwl",
        installed("calrissian/bin/calrissian")
    );
    words("env", &line).ok();
    let variables = fs::read_to_string(folder.join("result/gpus.txt")).unwrap();
    assert!(variables.lines().any(|line| line == "CUDA_VISIBLE_DEVICES=0,1"), "{variables}");
}
