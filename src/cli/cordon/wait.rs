//! `gpuslot cordon --wait`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::SignedDuration;

use super::{Found, read_gpu_node};
use crate::api::gpu_node::{GpuNodeSpec, GpuNodeStatus, GpuStatus, Phase, State};
use crate::cli::terminal;
use crate::text::some_of;

const BETWEEN_LOOKS: Duration = Duration::from_secs(1);
/// The plugin keeps a cordoned GPU for up to 6 s for a pod that is on its way, and reports the holder a second later.
const SETTLING_TIME: Duration = Duration::from_secs(7);
const UNSETTLED: &str = "a pod that the scheduler had just placed may still arrive, so the wait takes at least 7 s";
/// How long a look may outlast `--timeout`. Even `--timeout 0s` should learn what is in the way.
const LAST_LOOK: Duration = Duration::from_secs(5);

/// What one look has found.
enum Progress {
    /// With the cause. The holders that were last reported may not be all.
    Unsure(String),
    /// The plugin has taken the GPUs out, and reports this of them.
    Out(Vec<GpuStatus>),
}

pub fn parse_timeout(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse::<SignedDuration>().ok().and_then(|signed| Duration::try_from(signed).ok());
    duration.ok_or("give hours, minutes or seconds with their unit, such as 90s or 2h")
}

/// Returns false if the time runs out first. Fails if someone ends the cordon.
pub async fn until_unheld(found: &Found, timeout: Option<Duration>) -> Result<bool> {
    let began = Instant::now();
    let mut out_since = None;
    let mut said = String::new();
    let time_left = || timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(began.elapsed()));
    loop {
        let progress = tokio::time::timeout(time_left().max(LAST_LOOK), look(found)).await;
        let obstacle = match progress.unwrap_or_else(|_| Ok(Progress::Unsure("the API server is slow".into())))? {
            Progress::Unsure(cause) => {
                // The GPUs may have been offered meanwhile.
                out_since = None;
                Some(cause)
            }
            Progress::Out(gpus) => {
                let has_settled = out_since.get_or_insert_with(Instant::now).elapsed() >= SETTLING_TIME;
                let holders: BTreeSet<_> = gpus.iter().flat_map(|gpu| &gpu.holders).map(ToString::to_string).collect();
                if holders.is_empty() && has_settled {
                    warn_of_strays(found.gpus.iter().chain(&gpus));
                    terminal::print("no pod holds the cordoned GPUs\n")?;
                    return Ok(true);
                }
                let names = Vec::from_iter(holders.iter().map(String::as_str));
                (!names.is_empty()).then(|| format!("held by {}", some_of(&names)))
            }
        };
        if time_left().is_zero() {
            let cause = obstacle.as_deref().unwrap_or(UNSETTLED);
            terminal::note(&format!("the time is up, and the cordon stays: {cause}"));
            return Ok(false);
        }
        if let Some(obstacle) = obstacle.filter(|obstacle| *obstacle != said) {
            terminal::note(&format!("waiting: {obstacle}"));
            said = obstacle;
        }
        tokio::time::sleep(BETWEEN_LOOKS.min(time_left())).await;
    }
}

/// The plugin closes a cordoned GPU and so cannot see such a process end. To wait for that could take for ever.
fn warn_of_strays<'a>(gpus: impl Iterator<Item = &'a GpuStatus>) {
    let strays = gpus.flat_map(|gpu| gpu.processes.iter().map(move |process| ((&gpu.index, process.pid), process)));
    for ((index, _), process) in BTreeMap::from_iter(strays) {
        terminal::note(&format!("note: {process} was seen on GPU {index}, and a reset fails if it still runs"));
    }
}

async fn look(found: &Found) -> Result<Progress> {
    // A task may run for days, and the API server may restart meanwhile.
    let gpu_node = match read_gpu_node(&found.client, &found.node).await {
        Ok(Some(gpu_node)) => gpu_node,
        Ok(None) => return Ok(Progress::Unsure("the node's GpuNode has gone".into())),
        Err(error) => return Ok(Progress::Unsure(terminal::step_and_cause(&error))),
    };
    let GpuNodeSpec { cordons, cordon_all, .. } = &gpu_node.spec;
    let has_each = !found.uuids.is_empty() && found.uuids.iter().all(|uuid| cordons.contains_key(uuid));
    ensure!(cordon_all.is_some() || has_each, "someone has ended the cordon; cordon again to go on waiting");

    let GpuNodeStatus { phase, gpus, .. } = gpu_node.status.unwrap_or_default();
    if matches!(phase, Phase::Starting | Phase::Stopped | Phase::StandingDown | Phase::Unknown) {
        return Ok(Progress::Unsure("the node's plugin does not serve its GPUs; `gpuslot doctor` says why".into()));
    }
    let gpus = found.chosen_among(gpus);
    // Holders are reported by GPU, so one that is not listed may have any.
    let is_listed = |known: &GpuStatus| gpus.iter().any(|gpu| gpu.gpu_uuid() == known.gpu_uuid());
    if gpus.is_empty() || !found.gpus.iter().all(is_listed) {
        return Ok(Progress::Unsure("the node's plugin does not list the GPUs; `gpuslot doctor` says why".into()));
    }
    if gpus.iter().any(|gpu| gpu.state != State::Cordoned) {
        return Ok(Progress::Unsure("the node's plugin has not taken the GPUs out yet".into()));
    }
    Ok(Progress::Out(gpus))
}
