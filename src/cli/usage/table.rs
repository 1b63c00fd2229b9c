//! The usage as a table, with its total and the advice.

use std::io::{self, Write};

use super::Report;
use super::groups::{By, Group};
use super::window::Window;
use crate::api::usage::Task;
use crate::cli::sharing::type_cell;
use crate::cli::terminal::{Table, counted, shown};
use crate::text::{duration, gibibytes, percentage};

const BAR_WIDTH: usize = 5;

pub struct View<'a> {
    /// The only one that was read, if so.
    pub namespace: Option<&'a str>,
    pub window: &'a Window,
    pub by: Option<By>,
    pub is_wide: bool,
    /// A bar is in its number's cell, so the columns are the same without.
    pub has_bars: bool,
}

impl View<'_> {
    pub fn write(&self, out: &mut impl Write, report: &Report) -> io::Result<()> {
        let place = self.namespace.map(|name| format!(" in the namespace {name}")).unwrap_or_default();
        let scope = shown(&format!("{place} {}", self.window)).into_owned();
        if report.tasks.is_empty() {
            let hint = if self.namespace.is_some() { ", and -A in every namespace" } else { "" };
            return writeln!(out, "No records of tasks{scope}. --since looks further back{hint}.");
        }
        match self.by.zip(report.groups.as_ref()) {
            Some((by, groups)) => self.group_table(by, groups).write(out)?,
            None => self.task_table(report.tasks).write(out)?,
        }
        let total = hours(report.tasks.iter().map(|task| task.gpu_seconds).sum());
        writeln!(out, "\n{}{scope}: {total} GPU-hours.", counted(report.tasks.len(), "task"))?;
        if !report.advice.is_empty() {
            writeln!(out, "\nAdvice:")?;
        }
        for advice in &report.advice {
            writeln!(out, "  {}.", shown(&advice.message))?;
        }
        Ok(())
    }

    fn task_table(&self, tasks: &[Task]) -> Table {
        let mut headings = vec!["NAMESPACE", "POD", "PROCESS", "GPUS", "HELD", "BUSY", "IDLE", "PEAK MEMORY", "STATE"];
        if self.is_wide {
            headings.extend(["CONTAINER", "NODE", "WORKFLOW", "RUN", "START", "ENERGY", "XIDS"]);
        }
        let first_column = usize::from(self.namespace.is_some());
        let mut table = Table::new("", &headings[first_column..]);
        for task in tasks {
            table.row(&self.task_cells(task)[first_column..]);
        }
        table
    }

    fn task_cells(&self, task: &Task) -> Vec<String> {
        let count = task.gpus.len().max(1);
        let mut cells = vec![
            name(Some(&task.namespace)),
            task.pod_in_words().into(),
            name(task.process.as_deref()),
            format!("{count} {}", type_cell(task.r#type.as_deref().unwrap_or("GPU"), task.shared, task.share())),
            duration(task.held_seconds()),
            self.utilization(task.mean_utilization),
            or_dash(task.idle_seconds.map(|idle| duration(idle / count as f64))),
            self.memory(task.peak_memory_mib, task.allowed_mib()),
            state(task),
        ];
        if self.is_wide {
            cells.extend(
                [Some(&*task.container), Some(&task.node), task.workflow.as_deref(), task.run.as_deref()].map(name),
            );
            cells.extend([format!("{:.0}", task.start), energy(task.energy_joules), xids(task)]);
        }
        cells
    }

    fn group_table(&self, by: By, groups: &[Group]) -> Table {
        let (heading, unnamed) = match by {
            By::Namespace => ("NAMESPACE", "(hidden)"),
            By::Workflow => ("WORKFLOW", "(none)"),
            By::Run => ("RUN", "(none)"),
            By::Process => ("PROCESS", "(none)"),
            By::Type => ("TYPE", "(unknown)"),
            By::Node => ("NODE", "(unknown)"),
        };
        let mut headings = vec![heading, "TASKS", "FAILED", "GPU-HOURS", "BUSY", "IDLE", "PEAK MEMORY"];
        if self.is_wide {
            headings.extend(["MEASURED-HOURS", "ENERGY"]);
        }
        let mut table = Table::new("", &headings);
        for group in groups {
            let mut cells = vec![
                type_cell(group.name.unwrap_or(unnamed), group.shared == Some(true), group.share),
                group.tasks.to_string(),
                group.failed_tasks.to_string(),
                hours(group.gpu_seconds),
                self.utilization(group.mean_utilization),
                or_dash(group.idle_share().map(percentage)),
                self.memory(group.peak_memory_mib, group.share_mib.or(group.memory_mib)),
            ];
            if self.is_wide {
                cells.extend([or_dash(group.measured_seconds.map(hours)), energy(group.energy_joules)]);
            }
            table.row(&cells);
        }
        table
    }

    fn utilization(&self, mean: Option<f64>) -> String {
        or_dash(mean.map(|mean| self.after_bar(mean, percentage(mean))))
    }

    fn memory(&self, peak_mib: Option<u64>, allowed_mib: Option<u64>) -> String {
        let Some((peak, allowed)) = peak_mib.zip(allowed_mib) else {
            return or_dash(peak_mib.map(gibibytes));
        };
        self.after_bar(peak as f64 / allowed as f64, format!("{} of {:.0}", gibibytes(peak), allowed as f64 / 1024.0))
    }

    fn after_bar(&self, ratio: f64, figure: String) -> String {
        if !self.has_bars {
            return figure;
        }
        let full = ((ratio * BAR_WIDTH as f64).round() as usize).min(BAR_WIDTH);
        format!("{}{} {figure}", "█".repeat(full), "░".repeat(BAR_WIDTH - full))
    }
}

fn state(task: &Task) -> String {
    match (task.end, task.exit_code) {
        (None, _) => "running".into(),
        (Some(_), None) => "ended".into(),
        (Some(_), Some(0)) => "done".into(),
        (Some(_), Some(code)) => format!("exit {code}"),
    }
}

fn xids(task: &Task) -> String {
    let codes = task.xids.iter().map(u64::to_string).chain(task.shared_xids.iter().map(|code| format!("{code}?")));
    name(Some(&Vec::from_iter(codes).join(",")))
}

/// A task of a few seconds must not read as none.
fn hours(seconds: f64) -> String {
    match seconds / 3600.0 {
        ..0.001 => "<0.001".into(),
        hours @ ..1.0 => format!("{hours:.3}"),
        hours => format!("{hours:.1}"),
    }
}

fn energy(joules: Option<f64>) -> String {
    or_dash(joules.map(|joules| format!("{:.1} Wh", joules / 3600.0)))
}

fn name(text: Option<&str>) -> String {
    or_dash(text.filter(|text| !text.is_empty()).map(Into::into))
}

fn or_dash(text: Option<String>) -> String {
    text.unwrap_or_else(|| "-".into())
}
