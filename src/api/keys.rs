//! The key of every label and annotation under `gpuslot.io/`, by the object that has it. A released key stays.

pub const PREFIX: &str = "gpuslot.io/";

// On a Node, written by the plugin.

/// The node's pools, as JSON.
pub const POOLS_ANNOTATION: &str = "gpuslot.io/pools";
/// In DRA mode: for each UUID, the position of its card among all those of the pools, as JSON.
pub const UUIDS_ANNOTATION: &str = "gpuslot.io/uuids";
/// In DRA mode: the node's name. A pod with a claim selects by it in place of a `nodeName`.
pub const NODE_LABEL: &str = "gpuslot.io/node";
/// Which `nvidia.com/` labels the plugin wrote, and so may remove.
pub const NVIDIA_LABELS_ANNOTATION: &str = "gpuslot.io/nvidia-labels";
pub const MODEL_LABEL: &str = "gpuslot.io/model";
pub const COUNT_LABEL: &str = "gpuslot.io/count";
pub const MEMORY_LABEL: &str = "gpuslot.io/memory";
pub const CAPABILITY_LABEL: &str = "gpuslot.io/compute-capability";
/// On nodes whose GPU containers get `gpuslot-run`.
pub const RUN_LABEL: &str = "gpuslot.io/run";
/// Followed by a resource name.
pub const POOL_LABEL_PREFIX: &str = "gpuslot.io/pool.";
/// Followed by a GPU type.
pub const TYPE_LABEL_PREFIX: &str = "gpuslot.io/type.";

/// On no node. A Job's pod that must not run requires it.
pub const REFUSED_LABEL: &str = "gpuslot.io/refused";

// On a Node, written by its administrator.

/// `dra` or `devicePlugin`, in place of the chart's `mode`.
pub const MODE_LABEL: &str = "gpuslot.io/mode";

// On a Namespace.

/// Its guard mode.
pub const GUARD_LABEL: &str = "gpuslot.io/guard";

// Annotations of a pod or its template.

pub const ACCELERATOR: &str = "gpuslot.io/accelerator";
/// Followed by a container's name.
pub const FOR_CONTAINER: &str = "accelerator.gpuslot.io/";
pub const CONTAINER: &str = "gpuslot.io/container";
pub const GUARD: &str = "gpuslot.io/guard";
pub const RUN: &str = "gpuslot.io/run";
/// What the webhook made of the request.
pub const RESOLVED: &str = "gpuslot.io/resolved";
/// On a template: what was added to its placement, so that an update can get it back.
pub const PLACEMENT: &str = "gpuslot.io/placement";
/// What each container has by the webhook's claim, as JSON.
pub const CLAIM: &str = "gpuslot.io/claim";

// A label of a pod.

/// On the pods that prefer each other's nodes.
pub const PACKED_LABEL: &str = "gpuslot.io/packed";

// Annotations of the MutatingWebhookConfiguration.

/// Admission's settings as JSON, written by the chart.
pub const SETTINGS: &str = "gpuslot.io/settings";
/// The last good policy, written by the webhook.
pub const POLICY_IN_FORCE: &str = "gpuslot.io/policy-in-force";
/// Why the latest policy was refused, written by the webhook.
pub const POLICY_ERROR: &str = "gpuslot.io/policy-error";
