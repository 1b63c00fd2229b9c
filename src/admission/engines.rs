//! Telling which workflow engine made a pod, and which of its containers does the work.

use super::platforms::Platform;
use super::template::{PodTemplate, Position};

const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
const NEXTFLOW_LABEL: &str = "nextflow.io/app";
const ARGO_LABEL: &str = "workflows.argoproj.io/workflow";
const FLYTE_PRIMARY: &str = "primary_container_name";
const CALRISSIAN_TAG_LENGTH: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Nextflow,
    Snakemake,
    /// Kubeflow's helper pods, which inherit a workflow's annotations and do none of its work.
    KubeflowDriver,
    Argo,
    Airflow,
    Flyte,
    Tekton,
    Spark,
    Calrissian,
}

impl Engine {
    /// In the order in which they are tried: a Kubeflow driver is an Argo pod too.
    const ALL: [Self; 9] = [
        Self::Nextflow,
        Self::Snakemake,
        Self::KubeflowDriver,
        Self::Argo,
        Self::Airflow,
        Self::Flyte,
        Self::Tekton,
        Self::Spark,
        Self::Calrissian,
    ];

    pub fn of(pod: &PodTemplate) -> Option<Self> {
        let by_the_pod = Self::ALL.into_iter().find(|engine| engine.made(pod));
        // Nextflow may label a Job and not its template.
        by_the_pod.or(pod.owner_label(NEXTFLOW_LABEL).map(|_| Self::Nextflow))
    }

    fn made(self, pod: &PodTemplate) -> bool {
        let has_label = |key| pod.label(key).is_some();
        let first_container = pod.spec.containers.first().map_or("", |container| &container.name);
        match self {
            Self::Nextflow => {
                has_label(NEXTFLOW_LABEL)
                    || (pod.label("app") == Some("nextflow") && first_container.starts_with("nf-"))
            }
            // Snakemake's and Calrissian's pods have no labels.
            Self::Snakemake => first_container == "snakemake",
            Self::Calrissian => has_calrissians_names(pod),
            Self::KubeflowDriver => has_label(ARGO_LABEL) && has_a_drivers_name(pod),
            Self::Argo => has_label(ARGO_LABEL) || has_label("pipelines.kubeflow.org/v2_component"),
            Self::Airflow => has_label("kubernetes_pod_operator") || (has_label("dag_id") && has_label("task_id")),
            Self::Flyte => pod.annotation(FLYTE_PRIMARY).is_some(),
            Self::Tekton => has_label("tekton.dev/taskRun"),
            Self::Spark => has_label("spark-role"),
        }
    }

    fn working_container(self, pod: &PodTemplate) -> Option<Position> {
        let first = pod.spec.containers.first().map(|_| Position::App(0));
        match self {
            Self::Nextflow => only_container(pod, |name| name.starts_with("nf-")),
            Self::Snakemake | Self::Calrissian => first,
            Self::Argo | Self::KubeflowDriver => only_container(pod, |name| name == "main"),
            Self::Airflow => only_container(pod, |name| name == "base").or(first),
            Self::Flyte => container_named_in(pod, FLYTE_PRIMARY),
            Self::Tekton => only_container(pod, |name| name.starts_with("step-")),
            Self::Spark => only_container(pod, |name| name.starts_with("spark-kubernetes-")),
        }
    }
}

/// Whether a workflow engine made it.
pub fn is_task(pod: &PodTemplate) -> bool {
    Engine::of(pod).is_some() || Platform::of(pod).is_some_and(|platform| platform.is_engine)
}

/// The container that does the work, where the pod makes that clear.
pub fn working_container(pod: &PodTemplate, engine: Option<Engine>) -> Option<Position> {
    engine
        .and_then(|engine| engine.working_container(pod))
        .or_else(|| container_named_in(pod, DEFAULT_CONTAINER))
        .or_else(|| only_container(pod, |_| true))
}

fn has_a_drivers_name(pod: &PodTemplate) -> bool {
    pod.name().contains("system-container-driver") || pod.name().contains("system-dag-driver")
}

/// The pod is `TOOL-pod-` and some random letters, and its only container is `TOOL-container`.
fn has_calrissians_names(pod: &PodTemplate) -> bool {
    let [container] = pod.spec.containers.as_slice() else {
        return false;
    };
    let Some((tool, tag)) = pod.name().rsplit_once("-pod-") else {
        return false;
    };
    let is_random_tag = tag.len() == CALRISSIAN_TAG_LENGTH && tag.chars().all(|c| c.is_ascii_lowercase());
    is_random_tag && container.name.strip_suffix("-container") == Some(tool)
}

fn container_named_in(pod: &PodTemplate, annotation: &str) -> Option<Position> {
    let wanted = pod.annotation(annotation)?;
    only_container(pod, |name| name == wanted)
}

/// The app's container whose name fits, if exactly one does.
fn only_container(pod: &PodTemplate, fits: impl Fn(&str) -> bool) -> Option<Position> {
    let mut fitting = pod.spec.containers.iter().enumerate().filter(|(_, container)| fits(&container.name));
    match (fitting.next(), fitting.next()) {
        (Some((index, _)), None) => Some(Position::App(index)),
        _ => None,
    }
}
