//! Which pod and which container a process is in, as the names of its cgroups tell.

const CONTAINER_ID_LENGTH: usize = 64;

/// Both are empty for a process of the host.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cgroup {
    /// A kubelet with `cgroupsPerQOS` off does not name it.
    pub pod_uid: Option<String>,
    /// More than one where containers are nested.
    pub container_ids: Vec<String>,
}

impl Cgroup {
    /// From `/proc/PID/cgroup`.
    pub fn parse(text: &str) -> Self {
        let runs_of_digits = text.split(|c: char| !c.is_ascii_hexdigit());
        let mut container_ids = Vec::from_iter(runs_of_digits.filter(|run| run.len() == CONTAINER_ID_LENGTH));
        // Version 1 has a line for each controller.
        container_ids.sort_unstable();
        container_ids.dedup();
        Self { pod_uid: pod_uid(text), container_ids: container_ids.into_iter().map(Into::into).collect() }
    }
}

/// A pod's cgroup ends in `pod<uid>`, with underscores for dashes under systemd.
fn pod_uid(cgroups: &str) -> Option<String> {
    for after_pod in cgroups.split("pod").skip(1) {
        let uid: String = after_pod.chars().take_while(|c| c.is_ascii_hexdigit() || "-_".contains(*c)).collect();
        if uid.len() >= 32 {
            return Some(uid.replace('_', "-"));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runtime_and_cgroup_driver_gives_the_same_container() {
        let (uid, id) = ("0a1b2c3d-0000-4000-8000-00000000abcd", "c0ffee12".repeat(8));
        let slice = format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"));
        for (text, pod_uid) in [
            (format!("0::/kubepods.slice/kubepods-burstable.slice/{slice}/cri-containerd-{id}.scope"), Some(uid)),
            (format!("0::/../../{slice}/crio-{id}.scope/container"), Some(uid)),
            (format!("5:cpu:/kubepods/pod{uid}/{id}\n4:memory:/kubepods/pod{uid}/{id}"), Some(uid)),
            (format!("0::/system.slice/containerd.service/{slice}:cri-containerd:{id}"), Some(uid)),
            (format!("0::/k8s.io/{id}"), None),
        ] {
            let expected = Cgroup { pod_uid: pod_uid.map(Into::into), container_ids: vec![id.clone()] };
            assert_eq!(Cgroup::parse(&text), expected, "{text}");
        }
        assert_eq!(Cgroup::parse("0::/user.slice/user-1000.slice/session-3.scope"), Cgroup::default());
    }
}
