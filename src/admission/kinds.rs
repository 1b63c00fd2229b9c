//! The kinds of workload, as one table that the webhook, the chart and `gpuslot explain` share.
//!
//! Each path is from the kind's own CRD, and `make test-integrations` holds it to that.

/// In a path, each item of a list.
pub const EACH_ITEM: &str = "*";
/// In a path, each value of a map.
pub const EACH_VALUE: &str = "{*}";
/// Where a Job keeps its template, and so does a template of Jobs.
pub const TEMPLATE: &str = "/spec/template";

/// One kind of object that is a pod, or leads to some.
#[derive(Debug)]
pub struct Kind {
    pub group: &'static str,
    pub name: &'static str,
    /// Its name in the API's paths. `None` if the API server is not to send it to the webhook.
    pub resource: Option<&'static str>,
    /// JSON pointers to its templates.
    pub templates: &'static [&'static str],
    pub action: Action,
    /// The account in kube-system that makes its pods, where admission must be sure of who made one.
    pub controller: Option<&'static str>,
    pub family: Family,
    /// Whether its controller makes objects of other kinds in this table than pods.
    pub makes_workloads: bool,
}

#[derive(Debug)]
pub enum Action {
    /// Its templates are of pods, and the webhook translates them, since a queue or a controller reads them there.
    Patch,
    /// It is left as written, so that GitOps tools see no drift. The webhook sees what is made of its templates.
    Check { makes: &'static Kind },
}

/// What a kind's controller does in a way of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    Plain,
    /// The container of this name does the work, or else the first.
    Kubeflow(&'static str),
    /// The first container does the work, and its start command says how many GPUs it has.
    Ray,
    /// It has only parts of a template, which are laid over that of its runtime.
    Trainer,
    /// Its pods belong to StatefulSets, and are known by this label.
    Labelling(&'static str),
}

/// A pod is its own template.
pub const POD: Kind = patched("", "Pod", "pods", &[""]);
pub const JOB: Kind = Kind { controller: Some("job-controller"), ..patched("batch", "Job", "jobs", &[TEMPLATE]) };
pub const DAEMON_SET: Kind =
    Kind { controller: Some("daemon-set-controller"), ..maker_of_pods("apps", "DaemonSet", Some("daemonsets")) };
/// Stands for a kind that has no row, and keeps a pod template where most kinds do.
pub const LIKE_A_DEPLOYMENT: Kind = maker_of_pods("", "", None);

#[rustfmt::skip]
pub const KINDS: &[Kind] = &[
    POD,
    JOB,
    patched("jobset.x-k8s.io", "JobSet", "jobsets", &["/spec/replicatedJobs/*/template/spec/template"]).making_workloads(),
    patched("trainer.kubeflow.org", "TrainJob", "trainjobs", &["/spec/trainer"]).of(Family::Trainer).making_workloads(),
    kubeflow("PyTorchJob", "pytorchjobs", "pytorch", &["/spec/pytorchReplicaSpecs/{*}/template"]),
    kubeflow("TFJob", "tfjobs", "tensorflow", &["/spec/tfReplicaSpecs/{*}/template"]),
    kubeflow("XGBoostJob", "xgboostjobs", "xgboost", &["/spec/xgbReplicaSpecs/{*}/template"]),
    kubeflow("PaddleJob", "paddlejobs", "paddle", &["/spec/paddleReplicaSpecs/{*}/template"]),
    kubeflow("JAXJob", "jaxjobs", "jax", &["/spec/jaxReplicaSpecs/{*}/template"]),
    kubeflow("MPIJob", "mpijobs", "mpi", &["/spec/mpiReplicaSpecs/{*}/template"]),
    ray("RayCluster", "rayclusters", &["/spec/headGroupSpec/template", "/spec/workerGroupSpecs/*/template"]),
    ray("RayJob", "rayjobs", &[
        "/spec/rayClusterSpec/headGroupSpec/template",
        "/spec/rayClusterSpec/workerGroupSpecs/*/template",
        "/spec/submitterPodTemplate",
    ]).making_workloads(),
    ray("RayService", "rayservices", &[
        "/spec/rayClusterConfig/headGroupSpec/template",
        "/spec/rayClusterConfig/workerGroupSpecs/*/template",
    ]).making_workloads(),
    patched("leaderworkerset.x-k8s.io", "LeaderWorkerSet", "leaderworkersets", &[
        "/spec/leaderWorkerTemplate/leaderTemplate",
        "/spec/leaderWorkerTemplate/workerTemplate",
    ]).of(Family::Labelling("leaderworkerset.sigs.k8s.io/name")),
    patched("batch.volcano.sh", "Job", "jobs", &["/spec/tasks/*/template"]),
    DAEMON_SET,
    maker_of_pods("apps", "Deployment", Some("deployments")),
    maker_of_pods("apps", "StatefulSet", Some("statefulsets")),
    maker_of_pods("apps", "ReplicaSet", None),
    maker_of_pods("", "ReplicationController", None),
    Kind { action: Action::Check { makes: &JOB }, ..patched("batch", "CronJob", "cronjobs", &["/spec/jobTemplate"]) },
];

type Text = &'static str;

const fn patched(group: Text, name: Text, resource: Text, templates: &'static [Text]) -> Kind {
    let resource = Some(resource);
    Kind {
        group,
        name,
        resource,
        templates,
        action: Action::Patch,
        controller: None,
        family: Family::Plain,
        makes_workloads: false,
    }
}

const fn kubeflow(name: Text, resource: Text, container: Text, templates: &'static [Text]) -> Kind {
    patched("kubeflow.org", name, resource, templates).of(Family::Kubeflow(container))
}

const fn ray(name: Text, resource: Text, templates: &'static [Text]) -> Kind {
    patched("ray.io", name, resource, templates).of(Family::Ray)
}

const fn maker_of_pods(group: Text, name: Text, resource: Option<Text>) -> Kind {
    Kind { resource, action: Action::Check { makes: &POD }, ..patched(group, name, "", &[TEMPLATE]) }
}

impl Kind {
    const fn of(self, family: Family) -> Self {
        Self { family, ..self }
    }

    const fn making_workloads(self) -> Self {
        Self { makes_workloads: true, ..self }
    }

    /// With no group, the first row of that name.
    pub fn find(group: Option<&str>, name: &str) -> Option<&'static Self> {
        KINDS.iter().find(|kind| kind.name == name && group.is_none_or(|group| group == kind.group))
    }

    pub fn is_pod(&self) -> bool {
        self.templates == POD.templates
    }

    pub fn is_patched(&self) -> bool {
        matches!(self.action, Action::Patch)
    }

    /// Whether a CRD defines it.
    pub fn is_custom(&self) -> bool {
        self.group.contains('.')
    }
}
