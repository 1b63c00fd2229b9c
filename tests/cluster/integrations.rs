//! What the chart renders for other operators. The lab runs none of them, so these tests follow the references.

mod alerts;
mod platforms;
mod values;

use serde_json::{Value, json};

use crate::lab::{Outcome, helm, words_with_input};

const CHART: &str = "charts/gpuslot";

/// Renders a chart with none of the lab's values.
fn template(chart: &str, values: &Value) -> Outcome {
    words_with_input("helm", &format!("template gpuslot {chart} -n gpuslot --kube-version 1.30.0 -f -"), values)
}

struct Rendered(Vec<Value>);

impl Rendered {
    #[track_caller]
    fn of(outcome: Outcome) -> Self {
        Self(serde_saphyr::from_multiple(&outcome.ok()).unwrap())
    }

    /// These values are added to the lab's.
    #[track_caller]
    fn with(values: Value) -> Self {
        Self::of(helm("template --kube-version 1.30.0", &values))
    }

    #[track_caller]
    fn with_only(values: Value) -> Self {
        Self::of(template(CHART, &values))
    }

    fn find(&self, kind: &str, name: &str) -> Option<&Value> {
        self.0.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name)
    }

    #[track_caller]
    fn get(&self, kind: &str, name: &str) -> &Value {
        self.find(kind, name).unwrap_or_else(|| panic!("the chart renders no {kind} {name}"))
    }

    #[track_caller]
    fn issuer_of(&self, certificate: &Value) -> &Value {
        self.get("Issuer", certificate["spec"]["issuerRef"]["name"].as_str().unwrap())
    }
}

#[test]
fn cert_manager_is_asked_for_the_certificate_that_the_webhook_serves() {
    let chart = Rendered::with(json!({"webhook": {"certManager": {"enabled": true}}}));
    let configuration = chart.get("MutatingWebhookConfiguration", "gpuslot");
    let source = configuration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"].as_str().unwrap();
    let (namespace, name) = source.split_once('/').unwrap();
    let certificate = chart.get("Certificate", name);
    assert_eq!(certificate["metadata"]["namespace"], namespace);

    let service = configuration["webhooks"][0]["clientConfig"]["service"]["name"].as_str().unwrap();
    assert_eq!(certificate["spec"]["dnsNames"], json!([format!("{service}.{namespace}.svc")]));
    let pod = &chart.get("Deployment", "gpuslot-webhook")["spec"]["template"]["spec"];
    assert_eq!(pod["volumes"][0]["secret"]["secretName"].as_str().unwrap(), certificate["spec"]["secretName"]);

    let authority = chart.get("Certificate", "gpuslot-ca");
    assert_eq!(authority["spec"]["isCA"], true);
    let signing_secret = chart.issuer_of(certificate)["spec"]["ca"]["secretName"].as_str().unwrap();
    assert_eq!(authority["spec"]["secretName"], signing_secret);
    assert_eq!(chart.issuer_of(authority)["spec"], json!({"selfSigned": {}}));
}

#[test]
fn a_sites_own_issuer_replaces_the_charts() {
    let issuer = json!({"kind": "ClusterIssuer", "name": "site"});
    let chart = Rendered::with(json!({"webhook": {"certManager": {"enabled": true, "issuerRef": issuer}}}));
    assert_eq!(chart.get("Certificate", "gpuslot-webhook")["spec"]["issuerRef"], issuer);
    assert_eq!((chart.find("Issuer", "gpuslot-ca"), chart.find("Certificate", "gpuslot-ca")), (None, None));
}

#[test]
fn monitoring_reaches_both_kinds_of_pod_and_carries_the_files_whole() {
    let monitoring = json!({"podMonitor": true, "alerts": true, "dashboard": true, "labels": {"release": "site"}});
    let chart = Rendered::with(json!({"monitoring": monitoring}));
    let [monitor, rule, dashboard] =
        ["PodMonitor", "PrometheusRule", "ConfigMap"].map(|kind| chart.get(kind, "gpuslot"));
    for object in [monitor, rule, dashboard] {
        assert_eq!(object["metadata"]["labels"]["release"], "site");
    }

    let port = monitor["spec"]["podMetricsEndpoints"][0]["port"].as_str().unwrap();
    for (kind, name) in [("DaemonSet", "gpuslot-plugin"), ("Deployment", "gpuslot-webhook")] {
        let pod = &chart.get(kind, name)["spec"]["template"];
        for (key, value) in monitor["spec"]["selector"]["matchLabels"].as_object().unwrap() {
            assert_eq!(&pod["metadata"]["labels"][key], value, "{name}");
        }
        let ports = pod["spec"]["containers"][0]["ports"].as_array().unwrap();
        assert!(ports.iter().any(|offered| offered["name"] == port), "{name} has no port {port}");
    }

    let file = |name: &str| std::fs::read_to_string(format!("charts/gpuslot/files/{name}")).unwrap();
    assert_eq!(rule["spec"], serde_saphyr::from_str::<Value>(&file("alerts.yaml")).unwrap());
    assert_eq!(dashboard["metadata"]["labels"]["grafana_dashboard"], "1");
    assert_eq!(dashboard["data"]["gpuslot.json"].as_str().unwrap().trim(), file("dashboard.json").trim());
}
