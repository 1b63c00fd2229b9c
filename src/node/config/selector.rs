//! How `excludeGpus` and `gpuResources` name GPUs.

use std::convert::Infallible;
use std::str::FromStr;

use crate::gpu::{Gpu, GpuType};

/// A smaller number is an index, and never a model such as 4090.
const MAX_INDEX: u32 = 99;

/// A UUID, a PCI address, an index or a type. It displays as it was written.
#[derive(Clone, Debug, derive_more::Display)]
#[display("{written}")]
pub struct GpuSelector {
    written: String,
    as_type: Option<GpuType>,
}

impl FromStr for GpuSelector {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        let written = text.trim().to_owned();
        let is_index = written.parse().is_ok_and(|number: u32| number <= MAX_INDEX);
        let as_type = written.parse().ok().filter(|one: &GpuType| !one.is_any() && !is_index);
        Ok(Self { written, as_type })
    }
}

impl GpuSelector {
    pub fn selects(&self, gpu: &Gpu) -> bool {
        self.singles_out(gpu) || self.as_type.as_ref().is_some_and(|one| one.matches(&gpu.card(None)))
    }

    /// Whether it is this GPU's UUID, PCI address or index.
    pub fn singles_out(&self, gpu: &Gpu) -> bool {
        self.written.eq_ignore_ascii_case(&gpu.uuid)
            || gpu.pci.as_ref().is_some_and(|address| self.is_address(address))
            || self.written.parse() == Ok(gpu.index)
    }

    /// `address` is as sysfs has it. `nvidia-smi` writes a longer domain, and `lspci` none.
    pub fn is_address(&self, address: &str) -> bool {
        let text = self.written.to_lowercase();
        text.ends_with(address) || address.strip_prefix("0000:") == Some(&text)
    }
}
