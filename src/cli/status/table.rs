//! The report as tables.

use std::collections::{BTreeMap, HashMap};

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use jiff::Timestamp;

use super::report::{NodeSummary, Report, Row};
use super::summary::TypeSummary;
use super::tenure;
use crate::api::gpu_node::{GpuStatus, Holder, State};
use crate::cli::room::while_held_by;
use crate::cli::share_limit;
use crate::cli::sharing::type_cell;
use crate::cli::terminal::{Table, line};
use crate::gpu::MIB_PER_CLAIMED_GB;
use crate::text::some_of;

const STATE_COLUMN: usize = 4;

/// Which columns are added to the usual ones.
#[derive(Clone, Copy)]
pub struct Columns {
    pub live: bool,
    pub wide: bool,
}

pub fn render(report: &Report, columns: Columns, now: Option<Timestamp>) -> Result<String> {
    let mut page = String::new();
    if report.gpus.is_empty() {
        line(&mut page, "No GPUs to show.");
    } else {
        page += &gpu_table(report, columns, now).render()?;
    }
    if !report.types.is_empty() {
        page.push('\n');
        page += &type_table(&report.types, false).render()?;
    }
    Ok(page + &remarks(report))
}

/// Without the rows, so it counts their states.
pub fn render_summary(report: &Report) -> Result<String> {
    let page =
        if report.types.is_empty() { "No GPUs to show.\n".into() } else { type_table(&report.types, true).render()? };
    Ok(page + &remarks(report))
}

fn remarks(report: &Report) -> String {
    let mut page = share_limits(&report.nodes);
    let blocked: Vec<_> = report.nodes.iter().filter(|node| !node.blocking_pods.is_empty()).collect();
    if !blocked.is_empty() {
        page.push('\n');
    }
    for node in blocked {
        let holding = while_held_by(&node.blocking_pods);
        line(&mut page, &format!("{}: a GPU that is out counts twice for the scheduler {holding}.", node.name));
    }
    let troubled = report.nodes.iter().filter(|node| !node.problems.is_empty());
    let troubled: Vec<&str> = troubled.map(|node| node.name.as_str()).collect();
    if !troubled.is_empty() {
        page.push('\n');
        line(&mut page, &format!("`gpuslot doctor` has more to say of {}.", some_of(&troubled)));
    }
    page
}

fn share_limits(nodes: &[NodeSummary]) -> String {
    let mut nodes_by_words = BTreeMap::<&str, Vec<&str>>::new();
    for node in nodes {
        if let Some(limit) = &node.share_limit {
            nodes_by_words.entry(share_limit::in_words(limit)).or_default().push(&node.name);
        }
    }
    let mut page = String::new();
    if !nodes_by_words.is_empty() {
        page.push('\n');
    }
    for (words, names) in &nodes_by_words {
        line(&mut page, &format!("{}: {words}.", some_of(names)));
    }
    page
}

fn gpu_table(report: &Report, columns: Columns, now: Option<Timestamp>) -> Table {
    let mut headings = vec!["NODE", "GPU", "MODEL", "MEMORY", "STATE"];
    if columns.live {
        headings.extend(["UTIL", "USED"]);
    }
    if columns.wide {
        headings.extend(["UUID", "PCI", "NODE-CPU", "NODE-MEMORY"]);
    }
    headings.push("HOLDER OR REASON");

    let nodes: HashMap<&String, &NodeSummary> = report.nodes.iter().map(|node| (&node.name, node)).collect();
    let mut table = Table::new("", &headings);
    for row in &report.gpus {
        let cells = gpu_cells(row, nodes[&row.node], columns, now);
        let mut styles = vec![Style::new(); cells.len()];
        styles[STATE_COLUMN] = style_of(row.gpu.state);
        table.styled_row(cells.iter().map(String::as_str).zip(styles));
    }
    table
}

fn gpu_cells(row: &Row, node: &NodeSummary, columns: Columns, now: Option<Timestamp>) -> Vec<String> {
    let gpu = &row.gpu;
    let mut cells = vec![row.node.clone(), gpu.index.clone(), model(gpu), gibibytes(gpu.memory_mib)];
    cells.push(gpu.state.to_string());
    if columns.live {
        let usage = row.live.clone().unwrap_or_default();
        cells.push(or_dash(usage.utilization_percent.map(|percent| format!("{percent}%"))));
        cells.push(gibibytes(usage.memory_used_mib));
    }
    if columns.wide {
        cells.push(gpu.uuid.clone());
        cells.push(or_dash(gpu.pci.as_ref()));
        cells.push(or_dash(node.free_millicores.map(|millicores| millicores as f64 / 1e3)));
        cells.push(gibibytes(node.free_memory_mib.map(|mib| mib.max(0) as u64)));
    }
    cells.push(holder_or_reason(row, now));
    cells
}

fn model(gpu: &GpuStatus) -> String {
    let model = or_dash(gpu.model.as_ref());
    match &gpu.profile {
        Some(profile) => format!("{model} {profile}"),
        None => model,
    }
}

fn holder_or_reason(row: &Row, now: Option<Timestamp>) -> String {
    let gpu = &row.gpu;
    let mut parts = Vec::new();
    if let Some(reason) = &gpu.reason {
        parts.push(reason.clone());
    }
    match (&gpu.cordoned_by, &gpu.cordoned_since) {
        (Some(user), Some(time)) => parts.push(format!("by {user} since {time}")),
        (Some(user), None) => parts.push(format!("by {user}")),
        (None, Some(time)) => parts.push(format!("since {time}")),
        (None, None) => {}
    }
    if let (Some(free), Some(all)) = (gpu.free_replicas, gpu.replicas) {
        let kind = gpu.share().map_or("time-sliced replicas".into(), |share| format!("shares of {share}"));
        parts.push(format!("{free} of {all} {kind} free"));
    }
    parts.extend(gpu.free_mib.map(|mib| format!("{}GB free for shares", mib / MIB_PER_CLAIMED_GB)));
    let mut users = holder_names(&gpu.holders);
    users.extend(gpu.processes.iter().map(ToString::to_string));
    // Several containers of one pod may share a GPU.
    users.dedup();
    if !users.is_empty() {
        let users: Vec<&str> = users.iter().map(String::as_str).collect();
        parts.push(some_of(&users));
    }
    parts.extend(tenure::in_words(row, now));
    parts.join("; ")
}

/// Pods that went over their shares come first, since a long list is cut short.
fn holder_names(holders: &[Holder]) -> Vec<String> {
    let over = Vec::from_iter(holders.iter().filter(|holder| holder.over_share).map(holder_name));
    let others = holders.iter().map(holder_name).filter(|name| !over.contains(name));
    over.iter().map(|name| format!("{name} [over its share]")).chain(others).collect()
}

fn holder_name(holder: &Holder) -> String {
    match &holder.task {
        Some(task) => format!("{holder} ({task})"),
        None => holder.to_string(),
    }
}

fn type_table(summaries: &[TypeSummary], with_states: bool) -> Table {
    let mut headings = vec!["TYPE", "FREE", "LARGEST REQUEST NOW", "PODS WAITING"];
    headings.extend(with_states.then_some("OTHER GPUS"));
    let mut table = Table::new("", &headings);
    for summary in summaries {
        let mut cells = vec![
            type_cell(&summary.r#type, summary.shared, summary.share),
            format!("{} of {}", summary.free, summary.total),
            summary.largest_request.to_string(),
            or_dash(summary.waiting_pods),
        ];
        cells.extend(with_states.then(|| other_states(summary)));
        table.row(&cells);
    }
    table
}

/// As in `3 allocated, 1 unhealthy`.
fn other_states(summary: &TypeSummary) -> String {
    let others = summary.states.iter().filter(|(state, _)| **state != State::Free.to_string());
    Vec::from_iter(others.map(|(state, count)| format!("{count} {state}"))).join(", ")
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

fn gibibytes(mib: Option<u64>) -> String {
    or_dash(mib.map(|mib| format!("{:.0}Gi", mib as f64 / 1024.0)))
}

fn style_of(state: State) -> Style {
    match state {
        State::Free => AnsiColor::Green.on_default(),
        State::Allocated | State::Reserved => Style::new(),
        State::Unhealthy => AnsiColor::Red.on_default(),
        State::Occupied | State::Cordoned | State::Drained | State::Unknown => AnsiColor::Yellow.on_default(),
    }
}
