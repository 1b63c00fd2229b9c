//! Finding what is wrong with the node as a whole.

use super::NodeState;
use super::driver::{Driver, Watch};
use crate::api::gpu_node::Phase;
use crate::node::problem::Problem;
use crate::node::registration::Registration;

impl NodeState {
    /// The first is the reason of the Node's condition.
    pub(super) fn problems(&self, phase: Phase) -> Vec<Problem> {
        let mut problems = Vec::new();
        match &self.registration {
            Some(Registration::StoodDown(other)) => problems.push(Problem::AnotherPlugin(other.clone())),
            Some(Registration::Failed(cause)) => problems.push(Problem::NotRegistered { cause: cause.clone() }),
            Some(Registration::Registered) | None => {}
        }
        self.add_mode_problems(phase, &mut problems);
        self.add_driver_problems(phase, &mut problems);
        if phase == Phase::Serving
            && let Some(delivery) = self.current_delivery()
        {
            problems.extend(delivery.obstacle.clone());
            problems.extend(delivery.warnings.clone());
        }
        if let Some(cause) = self.config.error.clone() {
            problems.push(Problem::BadConfig { cause, has_earlier_settings: self.config.settings.is_some() });
        }
        if let Some(settings) = self.config.settings.as_ref().filter(|_| phase == Phase::Serving) {
            problems.extend(settings.ignored.iter().cloned().map(Problem::SettingIgnored));
        }
        problems.extend(self.agent_problems.reading_faults.clone());
        problems.extend(self.agent_problems.writing_faults.clone());
        problems.extend(self.agent_problems.writing_usage.clone());
        problems.extend(self.agent_problems.blocked.iter().copied().map(Problem::ReadBlocked));
        problems
    }

    fn add_driver_problems(&self, phase: Phase, problems: &mut Vec<Problem>) {
        if let Driver::Absent { cause } = &self.driver
            && !matches!(phase, Phase::NoGpus | Phase::Starting)
        {
            if self.host.is_wsl_or_tegra {
                problems.push(Problem::UnsupportedPlatform);
            }
            problems.push(Problem::NoDriver { cause: cause.clone() });
        }
        if self.observed.watched.is_empty()
            && let Some(failure) = self.observed.stuck.values().next()
        {
            problems.push(Problem::NvmlFailed(*failure));
        }
        if let Some(watch) = self.driver.watch() {
            self.add_watch_problems(watch, problems);
        }
    }

    fn add_watch_problems(&self, watch: &Watch, problems: &mut Vec<Problem>) {
        for on_bus in &self.observed.unanswered {
            let address = on_bus.address.clone();
            if !self.config.options.exclude_gpus.iter().any(|selector| selector.is_address(&address)) {
                problems.push(Problem::GpuUnreadable { address });
            }
        }
        if let Some(cause) = watch.isolation_error.clone() {
            problems.push(Problem::GpuHeldOpen { cause });
        }
    }
}
