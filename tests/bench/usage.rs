//! `gpuslot usage` over many records, which real plugins serve through the real API server.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::process::Command;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::measure::*;
use crate::wait::until_eq;
use crate::webhook::lab_file;

const NODES: [&str; 2] = ["h100", "h100-twin"];
const FORMS: [&str; 4] = ["", "--by process", "-o json", "-o csv"];
/// As a plugin with the default limit fills a file.
const RECORDS_IN_A_FILE: usize = 7000;

/// As Nextflow's tasks leave them: every field is there, and each name has its usual length.
fn record(node: &str, number: usize, random: &mut fastrand::Rng, now: Timestamp) -> String {
    let seconds = random.i64(10..3600);
    let end = now - SignedDuration::from_secs(random.i64(0..40_000));
    let (pod, run) = (format!("nf-{:032x}", random.u128(..)), format!("tiny_curie_{}", number / 1000));
    let record = json!({
        "namespace": format!("team-{}", number % 20), "pod": pod, "container": pod, "node": node,
        "podUid": format!("{:036x}", random.u128(..)), "workflow": run, "run": run,
        "process": format!("NFCORE_SAREK_ALIGN_{}", number % 50),
        "gpus": [format!("GPU-{:036}", number % 4)], "model": "NVIDIA H100 80GB HBM3", "type": "h100", "memoryMiB": 81559,
        "start": end - SignedDuration::from_secs(seconds), "end": end, "exitCode": 0,
        "gpuSeconds": seconds, "measuredSeconds": seconds, "meanUtilization": f64::from(random.u32(0..1000)) / 1000.0,
        "idleSeconds": random.i64(0..seconds), "unusedGpus": 0, "peakMemoryMiB": random.u32(500..30_000),
        "energyJoules": seconds * 300,
    });
    record.to_string()
}

fn store(count: usize) {
    let (mut random, now) = (fastrand::Rng::with_seed(1), Timestamp::now());
    for node in NODES {
        let folder = lab_file(&format!("nodes/{node}/disk/lib/gpuslot/usage"));
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).unwrap();
        let numbers = Vec::from_iter(0..count / NODES.len());
        for (begun, numbers) in (now.as_millisecond()..).zip(numbers.chunks(RECORDS_IN_A_FILE)) {
            let mut file = BufWriter::new(File::create(format!("{}/{begun}.v1.jsonl", folder.display())).unwrap());
            for number in numbers {
                writeln!(file, "{}", record(node, *number, &mut random, now)).unwrap();
            }
        }
    }
}

fn time_each_form(count: usize) -> [f64; 4] {
    let gpuslot = crate::program("gpuslot").display().to_string();
    store(count);
    let rows = || Command::new(&gpuslot).args(["usage", "-A", "-o", "csv"]).output().unwrap().stdout;
    until_eq(|| rows().iter().filter(|byte| **byte == b'\n').count(), count + 1);
    medians(3, || FORMS.map(|flags| elapsed_ms(|| quietly(&format!("{gpuslot} usage -A {flags}"))) / 1e3))
}

pub fn run() {
    // Or the plugins would drop most of a million records.
    quietly("helm upgrade gpuslot charts/gpuslot -n gpuslot --reuse-values --set usage.size=1Gi");
    quietly("kubectl -n gpuslot rollout status daemonset/gpuslot-plugin --timeout 3m");
    let (few, many) = (time_each_form(100_000), time_each_form(1_000_000));
    heading("gpuslot usage over the records of two nodes, s", "1,000,000", "100,000");
    for ((flags, many), few) in FORMS.into_iter().zip(many).zip(few) {
        row(&format!("usage -A {flags}"), many, few);
    }
}
