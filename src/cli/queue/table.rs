//! The queue as a table.

use anyhow::Result;
use jiff::Timestamp;

use super::report::{Report, Request, Row};
use crate::cli::terminal::{Table, line};
use crate::text::duration;

/// `namespace` is the only one that was read, if so.
pub fn render(report: &Report, namespace: Option<&str>, is_wide: bool, now: Timestamp) -> Result<String> {
    if report.waiting.is_empty() {
        let mut page = String::new();
        let place = namespace.map(|name| format!(" in the namespace {name}")).unwrap_or_default();
        line(&mut page, &format!("Nothing waits for GPUs{place}."));
        return Ok(page);
    }
    let mut headings = vec!["NAMESPACE", "NAME", "REQUEST", "PODS", "WAITING"];
    if is_wide {
        headings.extend(["PRIORITY", "QUEUE", "TASK"]);
    }
    headings.push("WHY");
    let first_column = usize::from(namespace.is_some());
    let mut table = Table::new("", &headings[first_column..]);
    for row in &report.waiting {
        table.row(&cells(row, is_wide, now)[first_column..]);
    }
    table.render()
}

fn cells(row: &Row, is_wide: bool, now: Timestamp) -> Vec<String> {
    let each = |cell: fn(&Request) -> String| Vec::from_iter(row.requests.iter().map(cell)).join(" + ");
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
    let mut cells = vec![
        row.namespace.clone(),
        row.name.clone(),
        each(|request| request.gpus.clone()),
        each(|request| request.pods.to_string()),
        or_dash(row.since.map(|since| duration(now.duration_since(since).as_secs_f64()))),
    ];
    if is_wide {
        cells.extend([row.priority.to_string(), or_dash(row.queue.clone()), or_dash(row.task.clone())]);
    }
    cells.push(row.message.clone());
    cells
}
