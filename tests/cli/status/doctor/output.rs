//! The formats of `gpuslot doctor`, and its help.

use serde_json::{Value, json};

use super::scene::*;
use crate::cluster::merged;
use crate::explain;

#[test]
fn every_form_has_json_and_yaml_with_the_same_findings_and_exit_status() {
    let cluster = scene();
    add(&cluster, "Job/x", "", json!({}));
    add(&cluster, "Pod/task", "Job/x", waiting(1));
    for (line, code) in [("doctor", 0), ("doctor node/a", 0), ("doctor task", 1), ("doctor job/x", 1)] {
        let [text, json, yaml] = ["", " -o json", " -o YAML"].map(|option| cluster.run(&format!("{line}{option}")));
        assert_eq!([text.code, json.code, yaml.code], [code; 3], "{line}");
        let report: Value = serde_json::from_str(&json.out).unwrap();
        assert_eq!(serde_saphyr::from_str::<Value>(&yaml.out).unwrap(), report);
        assert_eq!(report["ok"], code == 0);
        let findings = text.out.lines().filter(|line| !line.starts_with(' '));
        assert_eq!(report["findings"].as_array().unwrap().len(), findings.count(), "{line}");
    }
    let expected = json!([{
        "level": "problem",
        "text": "it waits, though 1 of nvidia.com/gpu may be free",
        "remedy": "Mend what the scheduler names, such as CPU, memory or volumes",
        "details": ["a, b: no lack of GPUs is known"],
        "pods": ["task"],
    }]);
    let report: Value = serde_json::from_str(&cluster.run("doctor job/x -o json").out).unwrap();
    assert_eq!(report["findings"], expected);
}

#[test]
fn json_has_every_name_where_the_text_has_a_few() {
    let cluster = scene();
    let names: Vec<_> = (0..10).map(|number| format!("kube-system/{number}")).collect();
    for number in 0..10 {
        let pod = merged(annotated("l4"), json!({"metadata": {"namespace": "kube-system"}}));
        cluster.api.merge(&format!("/api/v1/pods/{number}"), &pod);
    }
    let report = cluster.json("doctor");
    let finding = report["findings"].as_array().unwrap().last().unwrap();
    assert!(finding["text"].as_str().unwrap().contains("and 2 more"), "{finding}");
    assert_eq!(finding["objects"], json!(names));
}

#[test]
fn the_clusters_words_cannot_act_on_the_terminal() {
    let cluster = scene();
    let failure = json!({"type": "Failed", "status": "True", "message": "a\u{1b}[2J\u{9b}\nok       forged"});
    add(&cluster, "Job/x", "", json!({"status": {"conditions": [failure]}}));
    for option in ["", " -o json", " -o yaml"] {
        let outcome = cluster.run(&format!("doctor job/x{option}"));
        outcome.finds(&["forged"]);
        outcome.never_says(&["\u{1b}", "\u{9b}", "\nok       forged"]);
    }
}

#[test]
fn each_request_in_the_help_is_admitted() {
    let help = scene().run("doctor --help").out;
    assert!(help.contains("gpuslot doctor job/train"), "{help}");
    let (_, section) = help.split_once("gpuslot.io/accelerator:\n").unwrap();
    let lines = section.lines().take_while(|line| !line.is_empty());
    let requests: Vec<_> = lines.map(|line| line.trim().split("  ").next().unwrap()).collect();
    assert_eq!(requests.len(), 6, "{help}");
    for request in requests {
        let (code, out, err) = explain("-f -", &annotated(request).to_string());
        assert_eq!(code, 0, "{request}: {out}{err}");
    }
}

#[test]
fn characters_that_reorder_text_are_escaped_and_read_back_the_same() {
    let cluster = scene();
    let failure = json!({"type": "Failed", "status": "True", "message": "é\u{202e}b\u{2066}"});
    add(&cluster, "Job/x", "", json!({"status": {"conditions": [failure]}}));
    for format in ["json", "yaml"] {
        let outcome = cluster.run(&format!("doctor job/x -o {format}"));
        outcome.finds(&["é\\u202eb\\u2066"]);
        let report: Value = serde_saphyr::from_str(&outcome.out).unwrap();
        assert_eq!(report["findings"][0]["text"], "it has failed: é\u{202e}b\u{2066}");
    }
}
