//! Loads that real processes play: `GPU_LOAD=PERCENT,MIB[,GPUS] sleep SECONDS`.
//!
//! Such a process counts as a compute process on the first GPUS of its `GPUSLOT_UUIDS`, or on all of them.
//! They are looked for only within NVML's calls, so one that starts and ends between two calls is missed.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::sync::Mutex;

use crate::load::{boot_ms, now_ms};
use crate::machine::*;

/// One poll makes many calls, and the lab runs several nodes on few cores.
const SCAN_EVERY_MS: u64 = 100;
/// Longer than the ring of samples, and than the gap between two readings of energy.
const REMEMBER_FOR_MS: u64 = 120_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Sleeper {
    pid: u32,
    forked_ms_after_boot: u64,
}

struct Play {
    percent: u32,
    memory_mib: u64,
    uuids: Vec<String>,
    window: Range<u64>,
}

struct Stage {
    scanned_at_ms: u64,
    plays: BTreeMap<Sleeper, Play>,
}

static STAGE: Mutex<Stage> = Mutex::new(Stage { scanned_at_ms: 0, plays: BTreeMap::new() });

/// Those that play on this GPU or its slices, or did a short while ago.
pub(crate) fn on(gpu: &Gpu) -> Vec<Process> {
    let mut stage = STAGE.lock().unwrap();
    let now = now_ms();
    if now.abs_diff(stage.scanned_at_ms) >= SCAN_EVERY_MS {
        stage.scan(now);
    }
    let mut processes = Vec::new();
    for (sleeper, play) in &stage.plays {
        for uuid in &play.uuids {
            let slice = gpu.mig.iter().flatten().find(|slice| slice.uuid == *uuid);
            if gpu.uuid == *uuid || slice.is_some() {
                let process = Process::compute(sleeper.pid, play.memory_mib).busy(play.percent);
                let gpu_instance = slice.map(|slice| slice.gpu_instance);
                processes.push(Process { gpu_instance, ..process.during(play.window.clone()) });
            }
        }
    }
    processes
}

impl Stage {
    fn scan(&mut self, now: u64) {
        let last_scan = std::mem::replace(&mut self.scanned_at_ms, now);
        let sleepers = sleepers();
        for (sleeper, play) in &mut self.plays {
            if now < play.window.end && !sleepers.contains(sleeper) {
                play.window.end = last_scan;
            }
        }
        self.plays.retain(|sleeper, play| {
            now < play.window.end.saturating_add(REMEMBER_FOR_MS) || sleepers.contains(sleeper)
        });
        for sleeper in sleepers {
            // A shell may become its last command long after its own fork, but the last scan would have seen that.
            let start = last_scan.max(boot_ms() + sleeper.forked_ms_after_boot).min(now);
            if !self.plays.contains_key(&sleeper) {
                self.plays.extend(Play::of(sleeper.pid, start).map(|play| (sleeper, play)));
            }
        }
    }
}

fn sleepers() -> Vec<Sleeper> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Sleeper::with_pid(entry.file_name().to_str()?.parse().ok()?)).collect()
}

impl Sleeper {
    fn with_pid(pid: u32) -> Option<Self> {
        if fs::read(format!("/proc/{pid}/comm")).ok()? != b"sleep\n" {
            return None;
        }
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        let (state, ticks) = (fields.next()?, fields.nth(18)?.parse::<u64>().ok()?);
        let ticks_per_second = unsafe { libc::sysconf(libc::_SC_CLK_TCK) } as u64;
        (state != "Z").then_some(Self { pid, forked_ms_after_boot: ticks * 1000 / ticks_per_second })
    }
}

impl Play {
    fn of(pid: u32, start: u64) -> Option<Self> {
        let read = |name| Some(String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{name}")).ok()?).into_owned());
        let environment = read("environ")?;
        let variable = |prefix| environment.split('\0').find_map(|entry| entry.strip_prefix(prefix));
        let mut load = variable("GPU_LOAD=")?.split(',');
        let (percent, memory_mib) = (load.next()?.parse().ok()?, load.next()?.parse().ok()?);
        let gpus = load.next().map_or(Some(usize::MAX), |count| count.parse().ok())?;
        let uuids = variable("GPUSLOT_UUIDS=")?.split(',').take(gpus).map(String::from).collect();
        let length = milliseconds(read("cmdline")?.split_terminator('\0').next_back()?)?;
        Some(Self { percent, memory_mib, uuids, window: start..start.saturating_add(length) })
    }
}

/// Reads the argument of `sleep`: `8`, `0.5`, `1d` or `infinity`.
fn milliseconds(text: &str) -> Option<u64> {
    let units = [('s', 1.0), ('m', 60.0), ('h', 3600.0), ('d', 86_400.0)];
    let with_unit = units.into_iter().find_map(|(suffix, seconds)| Some((text.strip_suffix(suffix)?, seconds)));
    let (number, seconds) = with_unit.unwrap_or((text, 1.0));
    Some((number.parse::<f64>().ok()? * seconds * 1000.0) as u64)
}
