//! NVIDIA's v1 config file.

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::ignored::Ignored;
use super::keys;
use super::strategies::{IdStrategy, ListStrategy, MigStrategy, SharePolicy};
use super::time_slicing::TimeSlicing;
use crate::text;

#[derive(Default)]
pub struct ConfigDocument {
    pub flags: Flags,
    pub plugin: PluginFlags,
    pub time_slicing: TimeSlicing,
    pub imex: Imex,
    pub ignored: Vec<Ignored>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    version: Option<String>,
    flags: Flags,
    sharing: SharingKinds,
    imex: Imex,
    resources: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Flags {
    pub mig_strategy: Option<MigStrategy>,
    pub fail_on_init_error: Option<bool>,
    pub nvidia_driver_root: Option<PathBuf>,
    pub nvidia_dev_root: Option<PathBuf>,
    pub gdrcopy_enabled: Option<bool>,
    pub gds_enabled: Option<bool>,
    pub mofed_enabled: Option<bool>,
    pub device_discovery_strategy: Option<String>,
    #[serde(rename = "useNodeFeatureAPI")]
    pub use_node_feature_api: Option<bool>,
    pub gfd: Option<Value>,
    #[serde(rename = "mpsRoot")]
    _mps_root: Option<String>,
    plugin: Option<PluginFlags>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct PluginFlags {
    pub pass_device_specs: Option<bool>,
    #[serde(deserialize_with = "one_or_more")]
    pub device_list_strategy: Option<Vec<ListStrategy>>,
    #[serde(rename = "deviceIDStrategy")]
    pub device_id_strategy: Option<IdStrategy>,
    pub shared_devices_allocation_policy: Option<SharePolicy>,
    pub cdi_annotation_prefix: Option<String>,
    #[serde(rename = "nvidiaCTKPath")]
    pub nvidia_ctk_path: Option<String>,
    pub container_driver_root: Option<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct SharingKinds {
    time_slicing: Option<TimeSlicing>,
    mps: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Imex {
    #[serde(rename = "channelIDs")]
    pub channel_ids: Vec<u32>,
    pub required: Option<bool>,
}

fn one_or_more<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<ListStrategy>>, D::Error> {
    let value = Value::deserialize(deserializer)?;
    serde_json::from_value(if value.is_string() { Value::Array(vec![value]) } else { value }).map_err(D::Error::custom)
}

fn says_nothing(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().all(says_nothing),
        Value::Array(items) => items.is_empty(),
        other => other.is_null(),
    }
}

pub fn parse(source: &str) -> Result<ConfigDocument> {
    let mut documents = text::nvidia_config(source).map_err(|cause| anyhow!(cause))?.into_iter();
    let mut document = documents.next().unwrap_or_default();
    let unknown = keys::tidy(&mut document);
    let mut file: File = text::typed(document).map_err(|cause| anyhow!(cause))?;
    ensure!(matches!(file.version.as_deref(), None | Some("" | "v1")), "version: only v1 is known");

    let mut ignored = Vec::new();
    if !says_nothing(&file.sharing.mps) {
        ignored.push(Ignored::Mps);
    }
    if !says_nothing(&file.resources) {
        ignored.push(Ignored::Resources);
    }
    if documents.next().is_some() {
        ignored.push(Ignored::LaterDocuments);
    }
    if let [first, others @ ..] = unknown.as_slice() {
        ignored.push(Ignored::UnknownKeys { first: first.clone(), others: others.len() });
    }
    Ok(ConfigDocument {
        plugin: file.flags.plugin.take().unwrap_or_default(),
        flags: file.flags,
        time_slicing: file.sharing.time_slicing.unwrap_or_default(),
        imex: file.imex,
        ignored,
    })
}
