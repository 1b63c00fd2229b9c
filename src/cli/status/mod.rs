//! `gpuslot status`: every GPU of the cluster.

mod live;
mod matching;
mod report;
mod sources;
mod states;
mod summary;
mod table;
mod tenure;
mod watch;

use anyhow::{Context, Error, Result};
use jiff::Timestamp;
use kube::Client;

use super::connection::Connection;
use super::options::{Format, parse_namespace};
use super::terminal;
use crate::admission::request::parse_types;
use report::Filter;
pub use report::Report;
use sources::{Scope, Sources};
pub use states::NewPod;
use table::Columns;

#[derive(clap::Args)]
pub struct Arguments {
    /// Only these nodes
    nodes: Vec<String>,
    /// Only nodes with these labels
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// Only this namespace's GPUs and waiting pods. With --free, the GPUs that its pods can have
    #[arg(short, long, value_parser = parse_namespace)]
    namespace: Option<String>,
    /// Only the counts for each type, and no row for each GPU
    #[arg(long, conflicts_with_all = ["free", "live"])]
    summary: bool,
    /// Only GPUs that can be had now
    #[arg(long)]
    free: bool,
    /// Only GPUs of this type, such as h100 or 'h100|a100'
    #[arg(long)]
    r#type: Option<String>,
    /// Ask each plugin for utilisation, memory in use and idle time
    #[arg(long)]
    live: bool,
    /// Print again whenever something changes
    #[arg(short, long)]
    watch: bool,
    #[arg(short, long, ignore_case = true)]
    output: Option<Format>,
    #[command(flatten)]
    connection: Connection,
}

/// What one look at the cluster prints.
struct Page {
    text: String,
    /// The same with the clocks stopped, so that it differs only where something has happened. Only for `--watch`.
    timeless_text: Option<String>,
    /// What was left out, for standard error.
    notes: Vec<String>,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let client = arguments.connection.client().await?;
    if arguments.watch {
        return watch::run(&client, &arguments).await;
    }
    let page = look(&client, &arguments).await?;
    terminal::print(&page.text)?;
    page.print_notes();
    Ok(())
}

async fn look(client: &Client, arguments: &Arguments) -> Result<Page> {
    let types = match &arguments.r#type {
        Some(text) => parse_types(text).map_err(Error::msg).context("cannot use --type")?,
        None => Vec::new(),
    };
    let scope = Scope {
        nodes: &arguments.nodes,
        selector: arguments.selector.as_deref(),
        namespace: arguments.namespace.as_deref(),
        // A node's free CPU and memory are only in the wide rows, and in what scripts read.
        with_placed_pods: arguments.output.is_some_and(|format| format != Format::Wide || !arguments.summary),
    };
    let sources = Sources::read(client, &scope).await?;
    let filter = Filter { types, namespace: scope.namespace, free: arguments.free, summary: arguments.summary };
    let mut report = Report::new(sources, &filter);
    if arguments.live {
        live::add(client, &mut report).await;
    } else if matches!(arguments.output, None | Some(Format::Wide)) {
        live::add_if_quick(client, &mut report).await;
    }
    let text = render(&report, arguments, Some(Timestamp::now()))?;
    let mut timeless_text = None;
    if arguments.watch {
        tenure::stop_idle_clocks(&mut report);
        timeless_text = Some(render(&report, arguments, None)?);
    }
    Ok(Page { text, timeless_text, notes: report.omitted })
}

/// Without `now`, a table says since when a GPU is held, rather than for how long.
fn render(report: &Report, arguments: &Arguments, now: Option<Timestamp>) -> Result<String> {
    match arguments.output {
        Some(Format::Json) => terminal::json(report),
        Some(Format::Yaml) => terminal::yaml(report),
        _ if arguments.summary => table::render_summary(report),
        format => table::render(report, Columns { wide: format.is_some(), live: arguments.live }, now),
    }
}

impl Page {
    fn print_notes(&self) {
        for note in &self.notes {
            terminal::note(&format!("note: {note}"));
        }
    }
}
