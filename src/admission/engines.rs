//! Telling which workflow engine made a pod, and which of its containers does the work.

use super::workload::Pod;

const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
const FLYTE_PRIMARY: &str = "primary_container_name";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Nextflow,
    Snakemake,
    Argo,
    /// Kubeflow's helper pods, which inherit a workflow's annotations and do none of its work.
    KubeflowDriver,
    Airflow,
    Flyte,
    Tekton,
    Spark,
    Calrissian,
}

impl Engine {
    pub fn of(pod: &Pod) -> Option<Self> {
        let labelled = |key| pod.label(key).is_some();
        let first = pod.app_containers().first().map_or("", |container| container.name());
        let is_driver = ["system-container-driver", "system-dag-driver"].iter().any(|part| pod.name().contains(part));
        let signs = [
            (
                Self::Nextflow,
                labelled("nextflow.io/app") || (pod.label("app") == Some("nextflow") && first.starts_with("nf-")),
            ),
            // Snakemake's and Calrissian's pods have no labels.
            (Self::Snakemake, first == "snakemake"),
            (Self::KubeflowDriver, labelled("workflows.argoproj.io/workflow") && is_driver),
            (Self::Argo, labelled("workflows.argoproj.io/workflow") || labelled("pipelines.kubeflow.org/v2_component")),
            (Self::Airflow, labelled("kubernetes_pod_operator") || (labelled("dag_id") && labelled("task_id"))),
            (Self::Flyte, pod.annotation(FLYTE_PRIMARY).is_some()),
            (Self::Tekton, labelled("tekton.dev/taskRun")),
            (Self::Spark, labelled("spark-role")),
            (
                Self::Calrissian,
                first.strip_suffix("-container").is_some_and(|tool| pod.name().starts_with(&format!("{tool}-pod-"))),
            ),
        ];
        signs.into_iter().find_map(|(engine, seen)| seen.then_some(engine))
    }
}

/// The position of the container that does the work, where the pod makes that clear.
pub fn working_container(pod: &Pod, engine: Option<Engine>) -> Option<usize> {
    let containers = pod.app_containers();
    let only = |fits: &dyn Fn(&str) -> bool| {
        let mut found = containers.iter().enumerate().filter(|(_, container)| fits(container.name()));
        found.next().filter(|_| found.next().is_none()).map(|(position, _)| position)
    };
    let annotated = |key| pod.annotation(key).and_then(|wanted| only(&|name| name == wanted));
    let engines_own = engine.and_then(|engine| match engine {
        Engine::Nextflow => only(&|name| name.starts_with("nf-")),
        Engine::Argo | Engine::KubeflowDriver => only(&|name| name == "main"),
        Engine::Airflow => only(&|name| name == "base").or(containers.first().map(|_| 0)),
        Engine::Flyte => annotated(FLYTE_PRIMARY),
        Engine::Tekton => only(&|name| name.starts_with("step-")),
        Engine::Spark => only(&|name| name.starts_with("spark-kubernetes-")),
        Engine::Snakemake | Engine::Calrissian => Some(0),
    });
    engines_own.or_else(|| annotated(DEFAULT_CONTAINER)).or_else(|| only(&|_| true))
}
