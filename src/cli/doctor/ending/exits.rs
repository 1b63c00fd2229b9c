//! The containers of a pod whose programs have failed.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};

use crate::api::usage::Task;
use crate::cli::terminal::counted;

/// Kubelet's reason for a container that ended before its program began.
const NEVER_STARTED: &str = "StartError";

pub struct Exit<'a> {
    pub container: &'a str,
    pub code: i32,
    pub reason: Option<&'a str>,
    /// It may be the log's tail, so it is searched and never shown.
    pub message: &'a str,
    pub sequel: Sequel,
}

/// What the container has done since.
#[derive(Clone, Copy, PartialEq)]
pub enum Sequel {
    Nothing,
    WaitsToRestart,
    RunsAgain { restarts: i32 },
}

impl<'a> Exit<'a> {
    /// None of a pod that succeeded or that kubelet stopped, since what still ran was then killed.
    pub fn all_of(pod: &'a Pod) -> Vec<Self> {
        let status = pod.status.iter().filter(|status| status.reason.is_none());
        let status = status.filter(|status| status.phase.as_deref() != Some("Succeeded"));
        let lists = status.flat_map(|status| [&status.init_container_statuses, &status.container_statuses]);
        lists.flatten().flatten().filter_map(Self::of).collect()
    }

    fn of(container: &'a ContainerStatus) -> Option<Self> {
        let state = container.state.as_ref()?;
        let last = || container.last_state.as_ref()?.terminated.as_ref();
        let (ended, sequel) = match &state.terminated {
            Some(ended) if ended.reason.as_deref() == Some(NEVER_STARTED) => return None,
            Some(ended) => (ended, Sequel::Nothing),
            None if state.running.is_some() => (last()?, Sequel::RunsAgain { restarts: container.restart_count }),
            None => (last()?, Sequel::WaitsToRestart),
        };
        (ended.exit_code != 0).then(|| Self {
            container: &container.name,
            code: ended.exit_code,
            reason: ended.reason.as_deref(),
            message: ended.message.as_deref().unwrap_or_default(),
            sequel,
        })
    }

    pub fn of_record(task: &'a Task) -> Option<Self> {
        let code = task.exit_code.filter(|_| task.has_failed())?;
        Some(Self { container: &task.container, code, reason: None, message: "", sequel: Sequel::Nothing })
    }

    pub fn lacked_host_memory(&self) -> bool {
        self.reason == Some("OOMKilled")
    }

    /// Only a pod that is alone has its restarts counted, since they would part it from its like.
    pub fn in_words(&self, is_alone: bool) -> String {
        let reason = self.reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
        let sequel = match self.sequel {
            Sequel::Nothing => String::new(),
            Sequel::WaitsToRestart => " and waits to be restarted".into(),
            Sequel::RunsAgain { restarts } if is_alone => {
                format!(" and runs again, after {}", counted(restarts.max(1) as usize, "restart"))
            }
            Sequel::RunsAgain { .. } => " and runs again".into(),
        };
        format!("its container {} failed with exit code {}{reason}{sequel}", self.container, self.code)
    }
}
