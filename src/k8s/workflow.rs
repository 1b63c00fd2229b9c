//! What the labels of a workflow engine say of a pod.

use super::Labels;

/// In each list the most telling label comes first.
const TASK_LABELS: [&str; 7] = [
    "nextflow.io/taskName",
    "task_id",
    "tekton.dev/pipelineTask",
    "tekton.dev/taskRun",
    "task-name",
    "workflows.argoproj.io/workflow",
    "spark-app-name",
];
/// Nextflow and Argo label only the run, which then stands for its workflow.
const WORKFLOW_LABELS: [&str; 6] = [
    "dag_id",
    "tekton.dev/pipeline",
    "workflow-name",
    "spark-app-name",
    "nextflow.io/runName",
    "workflows.argoproj.io/workflow",
];
const RUN_LABELS: [&str; 7] = [
    "nextflow.io/runName",
    "run_id",
    "tekton.dev/pipelineRun",
    "tekton.dev/taskRun",
    "execution-id",
    "workflows.argoproj.io/workflow",
    "spark-app-selector",
];
const PROCESS_LABELS: [&str; 5] =
    ["nextflow.io/processName", "task_id", "tekton.dev/pipelineTask", "tekton.dev/task", "task-name"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    pub workflow: Option<String>,
    pub run: Option<String>,
    /// The step of the workflow, of which one run may have many tasks.
    pub process: Option<String>,
}

fn first_of<'a>(keys: &[&str], labels: &'a Labels) -> Option<&'a String> {
    keys.iter().find_map(|key| labels.get(*key))
}

/// The workflow task that a pod with these labels runs.
pub fn task_of(labels: &Labels) -> Option<&String> {
    first_of(&TASK_LABELS, labels)
}

impl Origin {
    pub fn of(labels: &Labels) -> Self {
        let label = |keys| first_of(keys, labels).cloned();
        Self { workflow: label(&WORKFLOW_LABELS), run: label(&RUN_LABELS), process: label(&PROCESS_LABELS) }
    }
}
