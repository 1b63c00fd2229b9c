//! What an object's labels tell of its place in Kueue.

use super::template::PodTemplate;

/// By this label an object asks for a queue.
pub const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";
/// Kueue puts it on each template of a workload that it admits.
const POD_SET_LABEL: &str = "kueue.x-k8s.io/podset";
/// Kueue puts it on the template of a queued Deployment, StatefulSet or LeaderWorkerSet, with the name of that kind.
pub const PARENT_ANNOTATION: &str = "kueue.x-k8s.io/pod-suspending-parent";
/// It holds a pod that Kueue has yet to admit.
pub const ADMISSION_GATE: &str = "kueue.x-k8s.io/admission";

/// Whether Kueue may read this template to choose a flavor. A site can have it take objects that name no queue, and
/// it then suspends them or gates their pods.
pub fn may_be_queued(pod: &PodTemplate) -> bool {
    pod.root.names_a_queue
        || pod.root.is_suspended
        || pod.label(QUEUE_LABEL).is_some()
        || pod.spec.scheduling_gates.iter().any(|gate| gate.name == ADMISSION_GATE)
}

/// Whether Kueue has charged for this by its owner's template, and will not look at it again.
pub fn is_charged(pod: &PodTemplate) -> bool {
    // Each pod of a Deployment is charged by itself.
    let has_queued_parent = pod.own_annotation(PARENT_ANNOTATION).is_some_and(|kind| kind != "deployment");
    let is_marked = has_queued_parent || pod.label(POD_SET_LABEL).is_some();
    let is_template = pod.owner.is_some();
    (pod.root.has_owner && is_marked) || (is_template && pod.root.is_child && pod.root.names_a_queue)
}
