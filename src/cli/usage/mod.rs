//! `gpuslot usage`: what each task held and used.

mod advice;
mod csv;
mod groups;
mod sources;
mod table;
mod window;

use std::io::{self, IsTerminal};

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use serde_with::skip_serializing_none;

use super::connection::Connection;
use super::options::parse_namespace;
use super::terminal;
use crate::api::usage::Task;
use advice::Advice;
#[cfg(test)]
pub use csv::{GROUP_COLUMNS, TASK_COLUMNS};
use groups::{By, Group};
use sources::Sources;
use table::View;
use window::Window;

#[derive(clap::Args)]
pub struct Arguments {
    /// Only this namespace. The default is the kubeconfig's
    #[arg(short, long, value_parser = parse_namespace)]
    namespace: Option<String>,
    /// Every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Leave out tasks that ended before this: 30m, 12h, 7d, 2w, 2026-01-31 or 2026-01-31T09:00:00Z
    #[arg(long, value_name = "AGE|TIME", default_value = "1d", value_parser = Window::until_now)]
    since: Window,
    /// Sum the tasks that have this in common
    #[arg(long, ignore_case = true)]
    by: Option<By>,
    #[arg(short, long, ignore_case = true)]
    output: Option<Format>,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Wide,
    Json,
    Yaml,
    Csv,
}

/// Its JSON form is a promise to scripts, which docs/reference.md spells out.
#[skip_serializing_none]
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Report<'a> {
    #[cfg_attr(test, schemars(with = "String"))]
    since: Timestamp,
    /// By their start.
    tasks: &'a [Task],
    /// Only with `--by`.
    groups: Option<Vec<Group<'a>>>,
    advice: Vec<Advice<'a>>,
    omitted: &'a [String],
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let client = arguments.connection.client().await?;
    let namespace = arguments.namespace.as_deref().unwrap_or(client.default_namespace());
    let since = arguments.since.start;
    let Sources { tasks, sizes, omitted } = Sources::read(&client, namespace, arguments.all_namespaces, since).await?;
    let namespace = Some(namespace).filter(|_| !arguments.all_namespaces);
    let report = Report {
        since,
        tasks: &tasks,
        groups: arguments.by.map(|by| groups::sum(&tasks, by)),
        advice: advice::draw(&tasks, &sizes, namespace.is_none()),
        omitted: &omitted,
    };
    let printed = print(&report, &arguments, namespace);
    // Whoever reads only the first lines must still learn that they are not all.
    for note in &omitted {
        terminal::note(&format!("note: {note}"));
    }
    printed
}

fn print(report: &Report, arguments: &Arguments, namespace: Option<&str>) -> Result<()> {
    match arguments.output {
        Some(Format::Json) => terminal::stream(|out| terminal::write_json(out, report))?,
        Some(Format::Yaml) => terminal::print(&terminal::yaml(report)?)?,
        Some(Format::Csv) => terminal::stream(|out| csv::write(out, report))?,
        format @ (Some(Format::Wide) | None) => {
            let view = View {
                namespace,
                window: &arguments.since,
                by: arguments.by,
                is_wide: format.is_some(),
                has_bars: io::stdout().is_terminal(),
            };
            terminal::stream(|out| view.write(out, report))?;
        }
    }
    Ok(())
}
