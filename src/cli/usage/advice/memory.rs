//! What the peaks say of how much memory to ask for.

use super::{Reason, Waste, among, is_measured, ran_no_kernel};
use crate::api::usage::Task;
use crate::cli::sizes::{Sizes, is_smaller, with_headroom};
use crate::cli::terminal::counted;
use crate::cli::usage::groups::Group;
use crate::text::percentage;

/// Two tasks that are this busy want more than one card's compute.
const BUSY: f64 = 0.5;

/// The tasks that would have done with a smaller size. There is at least one.
struct Saving<'a> {
    tasks: Vec<&'a Task>,
    size_mib: u64,
}

/// A smaller card or a share. Every task's peak counts against a size, but only one that ran to its end speaks for it.
pub fn less(all: &[&Task], sizes: &Sizes) -> Option<Waste> {
    let peak = all.iter().filter_map(|task| task.peak_memory_mib).max()?;
    let witnesses = Vec::from_iter(all.iter().copied().filter(|task| is_witness(task)));
    let on_own_cards = Vec::from_iter(witnesses.iter().copied().filter(|task| !task.shared));
    let card = sizes.smallest_with(with_headroom(peak));
    let card = card.and_then(|card| Some((card, Saving::of(&on_own_cards, card.mib)?)));
    let request = sizes.share_with(with_headroom(peak)).filter(|_| all.iter().all(|task| task.gpus.len() <= 1));
    let share = request.and_then(|request| Saving::of(&witnesses, request.share_mib?).map(|saving| (request, saving)));
    let busy = Group::of(&on_own_cards).mean_utilization.filter(|mean| *mean >= BUSY);

    // A card of its own is better for a busy task, and for any task if it is no larger than the share.
    let is_beaten =
        |share_mib| card.as_ref().is_some_and(|(card, _)| busy.is_some() || !is_smaller(share_mib, card.mib));
    if let Some((request, saving)) = share.filter(|(_, saving)| !is_beaten(saving.size_mib)) {
        let caveat = busy.map(|mean| {
            format!(
                " for memory, but it keeps the GPU {} busy, and a card's shares take turns at that",
                percentage(mean)
            )
        });
        return Some(saving.waste(
            Reason::ShareWouldDo,
            peak,
            &format!("{request} would do{}", caveat.unwrap_or_default()),
        ));
    }
    let (card, saving) = card?;
    let remedy = format!("{} would do, as far as memory goes", with_article(&card.type_name));
    Some(saving.waste(Reason::SmallerCard, peak, &remedy))
}

fn is_witness(task: &Task) -> bool {
    let is_whole_run = task.end.is_some() && !task.has_failed() && is_measured(task);
    let is_time_sliced = task.shared && task.share_mib.is_none();
    is_whole_run && !is_time_sliced && !ran_no_kernel(task) && task.peak_memory_mib > Some(0)
}

impl<'a> Saving<'a> {
    fn of(witnesses: &[&'a Task], size_mib: u64) -> Option<Self> {
        let had_more = |task: &&Task| task.allowed_mib().is_some_and(|mib| is_smaller(size_mib, mib));
        let tasks = Vec::from_iter(witnesses.iter().copied().filter(had_more));
        (!tasks.is_empty()).then_some(Self { tasks, size_mib })
    }

    fn waste(&self, reason: Reason, peak_mib: u64, remedy: &str) -> Waste {
        let least_mib = self.tasks.iter().filter_map(|task| task.allowed_mib()).min().unwrap_or_default();
        let saved = |task: &&Task| {
            let spare_mib = task.allowed_mib()? - self.size_mib;
            Some(task.gpu_seconds * spare_mib as f64 / task.memory_mib?.max(1) as f64)
        };
        Waste {
            reason,
            tasks: self.tasks.len(),
            gpu_seconds: self.tasks.iter().filter_map(saved).sum(),
            words: format!(
                "peaked at {} GiB of {:.0} in {}: {remedy}",
                peak_mib.div_ceil(1024),
                least_mib as f64 / 1024.0,
                counted(self.tasks.len(), "task")
            ),
        }
    }
}

/// One task is evidence enough, whether or not it has ended. The advice must do for the highest peak of all.
pub fn over_share(all: &[&Task], sizes: &Sizes) -> Option<Waste> {
    let over = Vec::from_iter(all.iter().filter(|task| task.went_over_share()));
    let share = over.iter().filter_map(|task| task.share()).max()?;
    let peak = all.iter().filter_map(|task| task.peak_memory_mib).max()?;
    let remedy = match sizes.share_above(peak) {
        Some(request) if request.share_mib.is_some() => format!("ask for {request}"),
        Some(request) => format!("ask for {request}, which gets a whole GPU here"),
        None => "no share or card of this cluster has more".into(),
    };
    let among = among(over.len(), all.len());
    Some(Waste {
        reason: Reason::OverShare,
        tasks: over.len(),
        gpu_seconds: over.iter().map(|task| task.gpu_seconds).sum(),
        words: format!("went over its share of {share}{among}, and peaked at {} GiB: {remedy}", peak.div_ceil(1024)),
    })
}

/// A type is read letter by letter.
fn with_article(type_name: &str) -> String {
    let article = if type_name.starts_with(|first| "aefhilmnorsx8".contains(first)) { "an" } else { "a" };
    format!("{article} {type_name}")
}
