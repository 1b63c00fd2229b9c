//! Makers of pods that admission knows, and does not guard by default. Their pods may be using GPUs that they never
//! asked for, which the guard would take away.

use super::template::{PodTemplate, Position};

#[derive(Debug, PartialEq)]
pub struct Platform {
    pub name: &'static str,
    /// A label of its pods.
    label: &'static str,
    /// The value of that label, where others use the same key.
    value: Option<&'static str>,
    /// Whether it runs tasks to completion, as a workflow engine does.
    pub is_engine: bool,
}

pub const TOIL: Platform = Platform { name: "Toil", label: "toil_run", value: None, is_engine: true };

pub const PLATFORMS: &[Platform] = &[
    Platform { name: "Ray", label: "ray.io/node-type", value: None, is_engine: false },
    Platform { name: "JupyterHub", label: "component", value: Some("singleuser-server"), is_engine: false },
    Platform { name: "Kubeflow Notebooks", label: "notebook-name", value: None, is_engine: false },
    TOIL,
];

impl Platform {
    pub fn of(pod: &PodTemplate) -> Option<&'static Self> {
        let made = |platform: &&Self| {
            pod.label(platform.label).is_some_and(|value| platform.value.is_none_or(|expected| value == expected))
        };
        PLATFORMS.iter().find(made)
    }

    /// Selects its pods in a list.
    pub fn label_selector(&self) -> String {
        self.value.map_or(self.label.into(), |value| format!("{}={value}", self.label))
    }
}

/// The one that its kind takes for the main one, or else the first, as each of these platforms has it.
pub fn users_container(pod: &PodTemplate) -> Option<Position> {
    let first = pod.spec.containers.first().map(|_| Position::App(0));
    pod.usual_container.or_else(|| Platform::of(pod).and(first))
}

/// KubeVirt's pod for a virtual machine. Its GPUs are passed through, under names that the site chose.
pub fn is_virtual_machine(pod: &PodTemplate) -> bool {
    pod.label("kubevirt.io") == Some("virt-launcher")
}
