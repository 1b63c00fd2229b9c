//! What an object's labels tell of its place in Kueue.

use super::template::PodTemplate;

/// By this label an object asks for a queue.
pub const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";
/// It holds a pod that Kueue has yet to admit.
const GATE: &str = "kueue.x-k8s.io/admission";

/// Whether Kueue may read this template to choose a flavor. A site can have it take objects that name no queue, and
/// it then suspends them or gates their pods.
pub fn may_be_queued(pod: &PodTemplate) -> bool {
    pod.root.names_a_queue
        || pod.root.is_suspended
        || pod.label(QUEUE_LABEL).is_some()
        || pod.spec.scheduling_gates.iter().any(|gate| gate.name == GATE)
}
