//! The chart's `shares`: which GPUs are cut, and into how many.

use std::num::NonZeroUsize;

use anyhow::{Context, Error, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::selector::GpuSelector;
use crate::gpu::Gpu;
use crate::text;

#[derive(Clone, Debug, Default)]
pub struct ShareRules(pub Vec<ShareRule>);

#[derive(Clone, Debug)]
pub struct ShareRule {
    /// Empty for every type.
    pub types: Vec<GpuSelector>,
    /// How many of a node's GPUs it cuts at most.
    pub gpus: usize,
    pub parts: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenRule {
    /// A model such as 4090 is a number in YAML.
    types: Option<Vec<Value>>,
    gpus: Option<NonZeroUsize>,
    into: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum ShareOverrun {
    /// Send an event, and mark the pod in `gpuslot status`
    Report,
    /// Also delete the pod
    Evict,
}

impl ShareRules {
    pub fn parse(source: &str) -> Result<Self, String> {
        Self::read(source).map_err(|cause| format!("{cause:#}"))
    }

    fn read(source: &str) -> Result<Self> {
        let document = text::yaml(source).map_err(Error::msg)?;
        let written: Option<Vec<WrittenRule>> = serde_path_to_error::deserialize(document)
            .context("write a list such as [{types: [h100], gpus: 1, into: 4}]")?;
        Ok(Self(written.into_iter().flatten().map(ShareRule::new).collect::<Result<_>>()?))
    }
}

impl ShareRule {
    fn new(written: WrittenRule) -> Result<Self> {
        ensure!(written.into >= 2, "into must be 2 or more; leave the entry out to keep its GPUs whole");
        let texts = written.types.iter().flatten().map(|one| one.as_str().map_or_else(|| one.to_string(), Into::into));
        Ok(Self {
            types: texts.map(|text| text.parse()).collect::<Result<_, _>>()?,
            gpus: written.gpus.map_or(usize::MAX, NonZeroUsize::get),
            parts: written.into,
        })
    }

    pub fn is_for(&self, gpu: &Gpu) -> bool {
        self.types.is_empty() || self.types.iter().any(|selector| selector.selects(gpu))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_entry_is_told_its_place_and_what_would_do() {
        for (source, expected) in [
            ("[{into: 1}]", "into must be 2 or more"),
            ("[{into: 2}, {types: [h100], in: 4}]", "[1].in: unknown field"),
            ("[{into: 2, gpus: 0}]", "[0].gpus"),
            ("h100=4", "write a list such as"),
        ] {
            let cause = ShareRules::parse(source).unwrap_err();
            assert!(cause.contains(expected), "{source}: {cause}");
        }
    }
}
