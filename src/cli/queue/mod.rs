//! `gpuslot queue`: what waits for GPUs, and why.

mod outlook;
mod report;
mod request;
mod sources;
mod table;

use anyhow::Result;
use jiff::Timestamp;

use super::connection::Connection;
use super::options::{Format, parse_namespace};
use super::terminal;
pub use report::Report;
use sources::Sources;

#[derive(clap::Args)]
pub struct Arguments {
    /// Only this namespace. The default is the kubeconfig's
    #[arg(short, long, value_parser = parse_namespace)]
    namespace: Option<String>,
    /// Every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    #[arg(short, long, ignore_case = true)]
    output: Option<Format>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let client = arguments.connection.client().await?;
    let namespace = arguments.namespace.as_deref().unwrap_or(client.default_namespace());
    let sources = Sources::read(&client, namespace, arguments.all_namespaces).await?;
    let report = Report::new(&sources);
    let page = match arguments.output {
        Some(Format::Json) => terminal::json(&report)?,
        Some(Format::Yaml) => terminal::yaml(&report)?,
        format => table::render(&report, sources.namespace.as_deref(), format.is_some(), Timestamp::now())?,
    };
    terminal::print(&page)?;
    for note in &report.omitted {
        terminal::note(&format!("note: {note}"));
    }
    Ok(())
}
