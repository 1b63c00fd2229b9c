//! Plain data that every part shares: GPUs, their names and types, and what NVML and kubelet say of them.

mod assignment;
mod card;
mod gpu_type;
mod id;
mod installation;
mod inventory;
mod memory;
mod nvml;
mod product;
mod readings;
mod resource;
mod sample;
mod share;
#[cfg(test)]
mod tests;
mod vocabulary;
mod words;

pub use assignment::{Assignment, Booking, Checkpoint, ListedPod};
pub use card::{Capability, CapabilityError, Card, MigProfile};
pub use gpu_type::{GpuType, GpuTypeError};
pub use id::{DeviceId, DeviceIndex, Uuid};
pub use installation::{DriverRoot, Installation};
pub use inventory::{BusGpu, CudaVersion, Gpu, Inventory, Links, Slice};
pub use memory::Mib;
pub use nvml::{Failure, NvmlEvent, Survey, WatchConfig, Xid};
pub use product::Product;
pub use readings::{Fabric, Process, Readings, Usage};
pub use resource::{DEFAULT_RESOURCE, NamedResource, ResourceName};
pub use sample::{Measurement, Pace, Sample, Sampling};
pub use share::{MIB_PER_CLAIMED_GB, Share};
