//! What a resource name in a container means, and how many it asks for.

use serde_json::Value;

use super::request::{CountError, whole_number};
use super::site::Site;
use super::template::Amount;
use crate::api::dra::is_claimed;
use crate::api::nvidia_labels;
use crate::gpu::{DEFAULT_RESOURCE, GpuType, Product, ResourceName, Share};

/// Vendors whose `<vendor>/gpu` is real, even while no such node is up. The chart's `_conditions.tpl` lists them too.
const OTHER_VENDORS: [&str; 6] =
    ["amd.com", "intel.com", "gpu.intel.com", "mthreads.com", "metax-tech.com", "iluvatar.ai"];

/// Parts of the names of devices that are no GPUs, such as nvidia.com/hostdev and networking.gke.io.networks/gpu-net.
const OTHER_DEVICES: [&str; 10] =
    ["network", "hostdev", "rdma", "roce", "sriov", "mlx", "mellanox", "/efa", "/fuse", "devices.kubevirt.io"];

#[derive(Debug, PartialEq)]
pub enum ResourceKind {
    /// A GPU resource that the cluster's NVIDIA plugin, ours or not, may serve.
    Served(ResourceName),
    /// A GPU type where a resource name belongs.
    Misnamed(GpuType),
    /// A GPU that is none of our business.
    ForeignGpu,
    /// Perhaps another plugin's name for an NVIDIA GPU, or for a part of one. It may stand beside a resource of ours.
    LikelyGpu,
    Other,
}

impl ResourceKind {
    pub fn of(name: &str, site: &Site) -> Self {
        if ["cpu", "memory", "ephemeral-storage"].contains(&name) || name.starts_with("hugepages-") {
            return Self::Other;
        }
        let lower = name.to_ascii_lowercase();
        if !site.policy.ignores(name) {
            if is_served(name, site)
                && let Ok(resource) = name.parse()
            {
                return Self::Served(resource);
            }
            // On a site that has chosen another name, nodes list the default one at zero for good.
            let is_listed =
                site.catalog.has_resource(name) || (site.catalog.may_return(name) && name != DEFAULT_RESOURCE);
            if !is_listed && let Some(gpu_type) = misnamed_type(&lower, site) {
                return Self::Misnamed(gpu_type);
            }
        }
        if lower.contains("gpu") && !lower.contains("network") && !lower.starts_with(nvidia_labels::PREFIX) {
            Self::ForeignGpu
        } else if is_likely_gpu(&lower) || (site.policy.ignores(name) && !is_other_device(&lower)) {
            Self::LikelyGpu
        } else {
            Self::Other
        }
    }

    /// Whether it asks for NVIDIA's GPUs, under a right name or a wrong one.
    pub fn is_nvidia_gpu(&self) -> bool {
        matches!(self, Self::Served(_) | Self::Misnamed(_))
    }
}

fn is_served(name: &str, site: &Site) -> bool {
    site.settings.resource == *name
        || site.settings.gpu_resources.iter().any(|named| named.name == *name)
        || site.policy.declares_resource(name)
        || Share::of_resource(name).is_some()
        || is_claimed(name)
        || site.catalog.pools().any(|pool| pool.resource == *name)
        // On a site that has chosen another name, nvidia.com/gpu is a mistake to repair.
        || (name != DEFAULT_RESOURCE && nvidia_labels::is_gpu_resource(name))
}

/// As `nvidia.com/gpu-10gb`, `tencent.com/vcuda-core` and `nvidia.com/GA102GL_A10` are. `name` is in lower case.
fn is_likely_gpu(name: &str) -> bool {
    let Some((_, device)) = name.split_once('/') else {
        return false;
    };
    let has_gpu_word = ["gpu", "cuda", "nvidia", "tesla", "rtx"].iter().any(|word| device.contains(word));
    !is_other_device(name) && (has_gpu_word || Product::is_mentioned_in(device))
}

fn is_other_device(name: &str) -> bool {
    OTHER_DEVICES.iter().any(|part| name.contains(part))
}

/// Reads `h100.com/gpu` and `nvidia_tesla_t4`, and near misses such as `nvidia.com/h100`. `name` is in lower case.
fn misnamed_type(name: &str, site: &Site) -> Option<GpuType> {
    let if_known = |text: &str| text.parse().ok().filter(|gpu_type| site.knows(gpu_type));
    match name.split_once('/').unwrap_or((name, "")) {
        ("nvidia.com", "gpus") => if_known("gpu"),
        ("nvidia.com", rest) => if_known(rest),
        (vendor, "gpu") if OTHER_VENDORS.contains(&vendor) => None,
        (domain, "gpu") => domain.strip_suffix(".com").unwrap_or(domain).parse().ok(),
        (bare, "") if bare.starts_with("nvidia") => bare.parse().ok(),
        (bare, "") => if_known(bare),
        _ => None,
    }
}

/// The request wins over the limit, since the task's script was written for it.
pub fn count_of(amount: Amount) -> Result<u32, CountError> {
    count_in(amount.request.or(amount.limit))
}

pub fn count_in(quantity: Option<&Value>) -> Result<u32, CountError> {
    match quantity {
        Some(Value::String(text)) => whole_number(text),
        Some(number) => whole_number(&number.to_string()),
        None => whole_number(""),
    }
}
