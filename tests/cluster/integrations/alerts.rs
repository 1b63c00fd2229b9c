//! The alert that depends on a value. `tests/fixtures/alert-tests.yaml` has the others.

use serde_json::json;

use super::Rendered;
use crate::lab::words;

#[test]
fn a_short_lived_certificate_raises_an_alert_only_if_its_renewal_is_overdue() {
    const HOUR: u32 = 3600;
    let values = json!({"monitoring": {"alerts": true}, "webhook": {"certificateLifetime": "5h60m"}});
    let rules = Rendered::with_only(values).get("PrometheusRule", "gpuslot")["spec"].to_string();

    // It is renewed after four hours, and never again.
    let expiry = format!("{}x239 {}x360", 6 * HOUR, 10 * HOUR);
    let has_fired =
        r#"group(count_over_time(ALERTS{alertname="GpuslotCertificateExpiring", alertstate="firing"}[1d]))"#;
    let test = json!({
        "input_series": [{"series": "gpuslot_certificate_expiry_timestamp_seconds", "values": expiry}],
        "promql_expr_test": [
            {"expr": has_fired, "eval_time": "8h15m", "exp_samples": []},
            {"expr": has_fired, "eval_time": "9h", "exp_samples": [{"labels": "{}", "value": 1}]},
        ],
    });
    let folder = tempfile::tempdir().unwrap();
    let tests = folder.path().join("tests.json");
    std::fs::write(folder.path().join("rules.json"), rules).unwrap();
    std::fs::write(&tests, json!({"rule_files": ["rules.json"], "tests": [test]}).to_string()).unwrap();
    words("promtool", &format!("test rules {}", tests.display())).ok();
}
