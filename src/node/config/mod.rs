//! What the administrator has set: `Options` from flags and variables, and `Settings`, which a config file can change.

mod file;
mod ignored;
mod keys;
mod nvidia_flags;
mod options;
mod selector;
mod settings;
mod shares;
mod source;
mod strategies;
mod time_slicing;

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

pub use ignored::Ignored;
pub use options::{CudaVisibleDevices, OccupancyMode, Options};
pub use settings::Settings;
pub use shares::{ShareOverrun, ShareRule};
pub use source::{CONFIG_LABEL, ConfigSource};
pub use strategies::{IdStrategy, ListStrategy, MigStrategy, SharePolicy};
pub use time_slicing::TimeSlicing;

/// What the agent found when it looked for the config file.
#[derive(Clone, Debug, PartialEq)]
pub struct ConfigRead {
    /// The Node's choice, for which it looked.
    pub label: String,
    pub found: Found,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Found {
    NoFile,
    File(ConfigFile),
    /// With the cause.
    Unreadable(String),
}

/// With an empty path and no text, it stands for no file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConfigFile {
    pub path: PathBuf,
    pub text: String,
}

pub struct Config {
    pub options: Options,
    /// The last good ones. Absent until a config that applies to this node has been read.
    pub settings: Option<Settings>,
    /// What holds without a config file.
    pub from_flags: Settings,
    /// Why the latest config cannot be used.
    pub error: Option<String>,
    /// The label for which the latest config was read.
    pub label: Option<String>,
}

impl Config {
    /// Fails on flags that no config file could mend.
    pub fn new(options: Options) -> Result<Self> {
        let from_flags = Settings::new(&options.nvidia, "")?;
        Ok(Self { options, settings: None, from_flags, error: None, label: None })
    }

    /// A config that cannot be used leaves `last_good` in force, which may be from before a restart.
    pub fn on_read(&mut self, read: ConfigRead, last_good: &mut Option<ConfigFile>) {
        self.label = Some(read.label);
        let found = match read.found {
            Found::NoFile => Ok(ConfigFile::default()),
            Found::File(file) => Ok(file),
            Found::Unreadable(cause) => Err(anyhow::Error::msg(cause)),
        };
        match found.and_then(|file| self.load(&file).map(|()| file)) {
            Ok(file) => {
                *last_good = Some(file);
                self.error = None;
            }
            Err(cause) => self.error = Some(format!("{cause:#}")),
        }
        if self.settings.is_none()
            && let Some(file) = last_good
            && let Err(cause) = self.load(file)
        {
            warn!("the last good config no longer is: {cause:#}");
        }
    }

    fn load(&mut self, ConfigFile { path, text }: &ConfigFile) -> Result<()> {
        let settings = Settings::new(&self.options.nvidia, text);
        let settings = settings.with_context(|| format!("cannot use {}", path.display()))?;
        if !path.as_os_str().is_empty() {
            info!(?path, "loaded the config");
        }
        for note in &settings.notes {
            warn!("{note}");
        }
        self.settings = Some(settings);
        Ok(())
    }
}
