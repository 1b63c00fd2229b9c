//! The usage as CSV. A column has the name and the unit of its field in the JSON.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use super::Report;
use super::groups::Group;
use crate::api::usage::Task;
use crate::cli::terminal::shown;

/// With which a spreadsheet begins a formula. Some take the full-width forms too.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

type TaskColumn = (&'static str, fn(&Task, &mut Cell));
type GroupColumn = (&'static str, fn(&Group, &mut Cell));

/// Scripts may count on the order, so a new column goes last.
pub const TASK_COLUMNS: [TaskColumn; 26] = [
    ("namespace", |task, cell| cell.text(Some(&task.namespace))),
    ("pod", |task, cell| cell.text(Some(&task.pod))),
    ("container", |task, cell| cell.text(Some(&task.container))),
    ("podUid", |task, cell| cell.text(task.pod_uid.as_deref())),
    ("node", |task, cell| cell.text(Some(&task.node))),
    ("workflow", |task, cell| cell.text(task.workflow.as_deref())),
    ("run", |task, cell| cell.text(task.run.as_deref())),
    ("process", |task, cell| cell.text(task.process.as_deref())),
    ("gpus", |task, cell| cell.text(Some(&task.gpus.join(" ")))),
    ("model", |task, cell| cell.text(task.model.as_deref())),
    ("type", |task, cell| cell.text(task.r#type.as_deref())),
    ("memoryMiB", |task, cell| cell.figures(task.memory_mib)),
    ("shared", |task, cell| cell.figures([task.shared])),
    ("start", |task, cell| cell.figures([task.start])),
    ("end", |task, cell| cell.figures(task.end)),
    ("exitCode", |task, cell| cell.figures(task.exit_code)),
    ("gpuSeconds", |task, cell| cell.figures([task.gpu_seconds])),
    ("measuredSeconds", |task, cell| cell.figures(task.measured_seconds)),
    ("meanUtilization", |task, cell| cell.figures(task.mean_utilization)),
    ("idleSeconds", |task, cell| cell.figures(task.idle_seconds)),
    ("unusedGpus", |task, cell| cell.figures(task.unused_gpus)),
    ("peakMemoryMiB", |task, cell| cell.figures(task.peak_memory_mib)),
    ("energyJoules", |task, cell| cell.figures(task.energy_joules)),
    ("xids", |task, cell| cell.figures(&task.xids)),
    ("sharedXids", |task, cell| cell.figures(&task.shared_xids)),
    ("shareMiB", |task, cell| cell.figures(task.share_mib)),
];

pub const GROUP_COLUMNS: [GroupColumn; 13] = [
    ("name", |group, cell| cell.text(group.name)),
    ("shared", |group, cell| cell.figures(group.shared)),
    ("tasks", |group, cell| cell.figures([group.tasks])),
    ("failedTasks", |group, cell| cell.figures([group.failed_tasks])),
    ("gpuSeconds", |group, cell| cell.figures([group.gpu_seconds])),
    ("measuredSeconds", |group, cell| cell.figures(group.measured_seconds)),
    ("meanUtilization", |group, cell| cell.figures(group.mean_utilization)),
    ("idleSeconds", |group, cell| cell.figures(group.idle_seconds)),
    ("peakMemoryMiB", |group, cell| cell.figures(group.peak_memory_mib)),
    ("memoryMiB", |group, cell| cell.figures(group.memory_mib)),
    ("energyJoules", |group, cell| cell.figures(group.energy_joules)),
    ("shareGB", |group, cell| cell.figures(group.share.map(|share| share.gb))),
    ("shareMiB", |group, cell| cell.figures(group.share_mib)),
];

/// One buffer serves every cell in turn.
#[derive(Default)]
pub struct Cell(String);

impl Cell {
    /// Where the decimal mark is a comma, a spreadsheet begins a new cell at each semicolon.
    fn text(&mut self, text: Option<&str>) {
        for part in text.unwrap_or_default().split_inclusive(';') {
            let start = part.trim_start_matches(|c: char| c.is_whitespace() || c.is_control() || c == '"');
            if start.starts_with(FORMULA_STARTS) {
                self.0.push('\'');
            }
            self.0 += &shown(part);
        }
    }

    fn figures(&mut self, figures: impl IntoIterator<Item = impl Display>) {
        for figure in figures {
            let gap = if self.0.is_empty() { "" } else { " " };
            let _ = write!(self.0, "{gap}{figure}");
        }
    }
}

/// The groups if there are any to be had, and else the tasks.
pub fn write(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let written = match &report.groups {
        Some(groups) => write_rows(out, &GROUP_COLUMNS, groups),
        None => write_rows(out, &TASK_COLUMNS, report.tasks),
    };
    // The crate's own conversion would hide that a pipe was closed.
    written.map_err(|error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    })
}

fn write_rows<Row>(out: impl Write, columns: &[(&str, impl Fn(&Row, &mut Cell))], rows: &[Row]) -> csv::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(columns.iter().map(|(name, _)| name))?;
    let mut cell = Cell::default();
    let mut record = csv::ByteRecord::new();
    for row in rows {
        record.clear();
        for (_, fill) in columns {
            cell.0.clear();
            fill(row, &mut cell);
            record.push_field(cell.0.as_bytes());
        }
        writer.write_byte_record(&record)?;
    }
    Ok(writer.flush()?)
}
