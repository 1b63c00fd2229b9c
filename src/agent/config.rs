//! Reads the config file: every few seconds, when the Node chooses another, and at SIGHUP.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use super::blocking::Reader;
use crate::node::config::{ConfigFile, ConfigRead, ConfigSource, Found};
use crate::node::{HostRead, Input};

const READ_PERIOD: Duration = Duration::from_secs(4);

/// Returns the task. SIGHUP is handled from this call on, so that it never ends the process.
pub fn follow(
    source: ConfigSource,
    mut labels: watch::Receiver<Option<String>>,
    inputs: mpsc::Sender<Input>,
) -> Result<impl Future<Output = Result<()>> + use<>> {
    let mut hangup = signal(SignalKind::hangup()).context("cannot listen for signals")?;
    let has_file = source.config_file.is_some() || source.config_dir.is_some();
    let mut reader = Reader::new(HostRead::Config, inputs.clone());
    Ok(async move {
        let mut sent = None;
        loop {
            let label = labels.borrow_and_update().clone();
            if let Some(label) = label {
                let source = source.clone();
                let latest = reader.read(move || read(&source, label)).await?;
                if let Some(latest) = latest.filter(|latest| sent.as_ref() != Some(latest)) {
                    sent = Some(latest.clone());
                    inputs.send(Input::Config(latest)).await?;
                }
            }
            tokio::select! {
                changed = labels.changed() => changed?,
                _ = hangup.recv() => {}
                () = sleep(READ_PERIOD), if has_file || sent.is_none() => {}
            }
        }
    })
}

fn read(source: &ConfigSource, label: String) -> ConfigRead {
    let found = find(source, &label).unwrap_or_else(|cause| Found::Unreadable(format!("{cause:#}")));
    ConfigRead { label, found }
}

fn find(source: &ConfigSource, label: &str) -> Result<Found> {
    let Some(path) = path(source, label)? else {
        return Ok(Found::NoFile);
    };
    let text = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(Found::File(ConfigFile { path, text }))
}

fn path(source: &ConfigSource, label: &str) -> Result<Option<PathBuf>> {
    let Some(folder) = &source.config_dir else {
        return Ok(source.config_file.clone());
    };
    let entries = fs::read_dir(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect();
    Ok(source.choose(names, label)?.map(|name| folder.join(name)))
}
