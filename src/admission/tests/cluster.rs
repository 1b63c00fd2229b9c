//! A cluster of six GPU nodes, and ways to ask what it makes of an object.

use serde::Deserialize;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::objects::{GPU, SHARE_6, SHARE_20};
use crate::admission::advice::advice;
use crate::admission::catalog::Catalog;
use crate::admission::kinds::Kind;
use crate::admission::policy::Policy;
use crate::admission::workload::Workload;
use crate::admission::{Context, Operation, Site, admit};
use crate::api::keys::{POOLS_ANNOTATION, RUN_LABEL};
use crate::api::pool::{Pool, node_labels};
use crate::api::settings::{GuardMode, Settings};
use crate::gpu::{Card, Mib, NamedResource, Share};
use crate::k8s::Labels;
use crate::k8s::affinity::Selection;
use crate::k8s::node::Node;

pub struct Cluster {
    pub nodes: Vec<Node>,
    pub settings: Settings,
    pub policy: Policy,
    pub user: &'static str,
}

#[derive(Debug)]
pub struct Reviewed {
    /// With the patch applied.
    pub object: Value,
    /// One a line.
    pub warnings: String,
}

pub fn pool(resource: &str, count: u32, model: &str, mib: u64, capability: &str) -> Pool {
    let card = Card {
        model: Some(model.into()),
        memory_mib: Some(Mib(mib)),
        capability: capability.parse().ok(),
        profile: resource.strip_prefix("nvidia.com/mig-").map(Into::into),
    };
    let is_shared = resource.ends_with(".shared") || Share::of_resource(resource).is_some();
    Pool::new(resource.parse().unwrap(), [card].into(), count, is_shared)
}

/// As our plugin leaves it. It also offers `real.com/gpu`, which is another plugin's.
pub fn node(name: &str, pools: &[Pool]) -> Node {
    let cards: Vec<_> = pools.iter().flat_map(|pool| pool.cards.clone()).collect();
    let mut labels = node_labels(&cards, pools, GPU);
    labels.insert(RUN_LABEL.into(), "true".into());
    let mut capacity = json!({"real.com/gpu": 1});
    for pool in pools {
        capacity[pool.resource.as_str()] = pool.count.into();
    }
    let annotations = json!({POOLS_ANNOTATION: json!(pools).to_string()});
    let metadata = json!({"name": name, "labels": labels, "annotations": annotations});
    Node::deserialize(json!({"metadata": metadata, "status": {"capacity": capacity}})).unwrap()
}

pub fn workload(object: &Value) -> Workload {
    Workload::read(kind_of(object), &to_raw_value(object).unwrap()).unwrap()
}

pub fn kind_of(object: &Value) -> &'static Kind {
    let group = object["apiVersion"].as_str().and_then(|version| version.split('/').next());
    Kind::find(group, object["kind"].as_str().unwrap()).unwrap()
}

/// Whether a node with these labels passes the pod's affinity.
pub fn selects(spec: &Value, labels: &Labels) -> bool {
    let required = &spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let terms = required["nodeSelectorTerms"].as_array().map_or(&[][..], Vec::as_slice);
    let mut node = Node::default();
    node.metadata.labels = Some(labels.clone());
    Selection::new(None, terms).obstacle(&node).is_none()
}

impl Cluster {
    pub fn new(policy: &str) -> Self {
        let m10 = pool("gpuslot.io/m10", 3, "Tesla M10", 8192, "5.0");
        let named = NamedResource { name: m10.resource.clone(), types: vec!["m10".parse().unwrap()] };
        Self {
            nodes: vec![
                node("h100", &[pool(GPU, 8, "NVIDIA H100 80GB HBM3", 81559, "9.0")]),
                node("a100", &[pool(GPU, 4, "NVIDIA A100-SXM4-40GB", 40960, "8.0")]),
                node("l40s", &[pool(GPU, 2, "NVIDIA L40S", 46068, "8.9")]),
                node("mixed", &[pool(GPU, 1, "NVIDIA A10", 23028, "8.6"), m10]),
                node("mig", &[pool("nvidia.com/mig-1g.10gb", 7, "NVIDIA H100 80GB HBM3", 9984, "9.0")]),
                node("t4", &[pool("nvidia.com/gpu.shared", 8, "Tesla T4", 15360, "7.5")]),
            ],
            settings: Settings { gpu_resources: vec![named], ..Settings::default() },
            policy: Policy::parse(policy).unwrap(),
            user: "someone",
        }
    }

    /// With two more nodes. `cut-h100` has three whole cards and one in shares of 20 GB, and `cut-l4` only shares of 6 GB.
    pub fn with_shares(policy: &str) -> Self {
        let h100s = |resource, count| pool(resource, count, "NVIDIA H100 80GB HBM3", 81559, "9.0");
        let mut cluster = Self::new(policy);
        cluster.nodes.push(node("cut-h100", &[h100s(GPU, 3), h100s(SHARE_20, 4)]));
        cluster.nodes.push(node("cut-l4", &[pool(SHARE_6, 8, "NVIDIA L4", 23034, "8.9")]));
        cluster
    }

    pub fn node_mut(&mut self, name: &str) -> &mut Node {
        self.nodes.iter_mut().find(|node| node.name() == name).unwrap()
    }

    pub fn guarding(guard: GuardMode) -> Self {
        let mut cluster = Self::new("");
        cluster.settings.guard = guard;
        cluster
    }

    pub fn with_site<T>(&self, ask: impl FnOnce(&Site) -> T) -> T {
        let catalog = Catalog::of(&self.nodes, &self.settings);
        ask(&Site { settings: &self.settings, policy: &self.policy, catalog: &catalog })
    }

    /// An error is the denial's message.
    pub fn review(&self, object: &Value, operation: &Operation) -> Result<Reviewed, String> {
        let context = Context { namespace: "genomics", user: self.user, guard: self.settings.guard };
        let verdict = self.with_site(|site| admit(&workload(object), operation, &context, site));
        let admitted = verdict.map_err(|denial| denial.to_string())?;
        let mut object = object.clone();
        json_patch::patch(&mut object, &admitted.patch).unwrap();
        let warnings: Vec<_> = admitted.warnings().map(ToString::to_string).collect();
        Ok(Reviewed { object, warnings: warnings.join("\n") })
    }

    /// The warnings for a kind that is left as written, one a line.
    pub fn advice(&self, object: &Value) -> String {
        let context = Context { namespace: "genomics", user: self.user, guard: self.settings.guard };
        let warnings = self.with_site(|site| advice(kind_of(object), object, &context, site));
        Vec::from_iter(warnings.iter().map(ToString::to_string)).join("\n")
    }

    /// The last rows that `gpuslot explain` has for a pod's request, as in `share 10GB: the default`.
    pub fn last_decisions(&self, object: &Value) -> [String; 2] {
        let context = Context { namespace: "genomics", user: self.user, guard: self.settings.guard };
        let admitted = self.with_site(|site| admit(&workload(object), &Operation::Create, &context, site)).unwrap();
        let decisions = admitted.plans[0].request_decisions();
        decisions.last_chunk().unwrap().each_ref().map(|one| format!("{} {}: {}", one.field, one.value, one.source))
    }

    pub fn create(&self, object: &Value) -> Result<Reviewed, String> {
        self.review(object, &Operation::Create)
    }

    pub fn update(&self, stored: &Value, sent: &Value) -> Result<Reviewed, String> {
        self.review(sent, &Operation::Update { stored: workload(stored) })
    }

    #[track_caller]
    pub fn admitted(&self, object: &Value) -> Value {
        self.create(object).unwrap().object
    }

    #[track_caller]
    pub fn assert_denied(&self, object: &Value, expected: &str) {
        let denial = self.create(object).unwrap_err();
        assert!(denial.contains(expected), "{denial}");
    }

    /// Each container's limits, and the nodes that have those resources and pass the affinity:
    /// `main nvidia.com/gpu=2 on h100 a100`.
    #[track_caller]
    pub fn outcome(&self, pod: &Value) -> String {
        let spec = &self.admitted(pod)["spec"];
        let mut nodes: Vec<_> = self.nodes.iter().filter(|node| selects(spec, node.labels())).collect();
        let mut limits = Vec::new();
        for container in spec["containers"].as_array().unwrap() {
            for (resource, count) in container["resources"]["limits"].as_object().into_iter().flatten() {
                limits.push(format!("{} {resource}={count}", container["name"]).replace('"', ""));
                nodes.retain(|node| node.capacity(resource) > 0.0);
            }
        }
        let names: Vec<_> = nodes.into_iter().map(Node::name).collect();
        format!("{} on {}", limits.join(", "), names.join(" "))
    }
}
