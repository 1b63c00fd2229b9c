//! The `sharing.timeSlicing` part of the config file.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use crate::api::nvidia_labels::PREFIX;
use crate::gpu::{DeviceIndex, ResourceName, Uuid};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "WrittenTimeSlicing")]
pub struct TimeSlicing {
    pub fail_requests_greater_than_one: bool,
    rules: Vec<Rule>,
}

/// Shares some devices of one resource.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "WrittenRule")]
pub struct Rule {
    pub name: ResourceName,
    /// The name under which the replicas are advertised.
    pub shared_name: ResourceName,
    is_renamed: bool,
    pub replicas: u32,
    devices: Devices,
}

#[derive(Clone, Debug, PartialEq)]
enum Devices {
    All,
    First(u64),
    Listed(Vec<ListedDevice>),
}

/// An index or a UUID.
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub struct ListedDevice(String);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct WrittenTimeSlicing {
    rename_by_default: bool,
    fail_requests_greater_than_one: bool,
    resources: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenRule {
    name: String,
    rename: Option<String>,
    replicas: u32,
    #[serde(default)]
    devices: Value,
}

impl TryFrom<WrittenTimeSlicing> for TimeSlicing {
    type Error = anyhow::Error;

    fn try_from(written: WrittenTimeSlicing) -> Result<Self> {
        let mut rules = written.resources;
        if written.rename_by_default {
            for rule in rules.iter_mut().filter(|rule| !rule.is_renamed) {
                rule.shared_name = format!("{}.shared", rule.name).parse()?;
            }
        }
        Ok(Self { fail_requests_greater_than_one: written.fail_requests_greater_than_one, rules })
    }
}

impl TryFrom<WrittenRule> for Rule {
    type Error = anyhow::Error;

    fn try_from(written: WrittenRule) -> Result<Self> {
        ensure!(written.replicas >= 2, "replicas must be 2 or more");
        let rename = written.rename.filter(|name| !name.is_empty());
        Ok(Self {
            name: full_name(&written.name)?,
            shared_name: full_name(rename.as_ref().unwrap_or(&written.name))?,
            is_renamed: rename.is_some(),
            replicas: written.replicas,
            devices: Devices::read(&written.devices)
                .context("devices must be all, a count, or a list of indices and UUIDs")?,
        })
    }
}

/// A name without a domain is one of NVIDIA's.
fn full_name(name: &str) -> Result<ResourceName> {
    let domain = if name.contains('/') { "" } else { PREFIX };
    Ok(format!("{domain}{}", name.trim()).parse()?)
}

impl Devices {
    fn read(written: &Value) -> Option<Self> {
        match written {
            Value::Null => Some(Self::All),
            Value::String(all) if all.trim().eq_ignore_ascii_case("all") => Some(Self::All),
            Value::Array(items) => items.iter().map(ListedDevice::read).collect::<Option<_>>().map(Self::Listed),
            count => count.as_u64().filter(|count| *count > 0).map(Self::First),
        }
    }

    fn include(&self, position: u64, index: DeviceIndex, uuid: &Uuid) -> bool {
        match self {
            Self::All => true,
            Self::First(count) => position < *count,
            Self::Listed(listed) => listed.iter().any(|one| one.names(index, uuid)),
        }
    }
}

impl ListedDevice {
    fn read(item: &Value) -> Option<Self> {
        let text = item.as_str().map_or_else(|| item.to_string(), |text| text.trim().into());
        let is_index = text.split(':').all(|part| part.parse::<u32>().is_ok());
        let is_uuid = ["gpu-", "mig-"].iter().any(|start| text.to_lowercase().starts_with(start));
        (is_index || is_uuid).then_some(Self(text))
    }

    pub fn names(&self, index: DeviceIndex, uuid: &Uuid) -> bool {
        self.0 == index.to_string() || self.0.eq_ignore_ascii_case(uuid)
    }
}

impl Rule {
    pub fn listed_devices(&self) -> &[ListedDevice] {
        match &self.devices {
            Devices::Listed(listed) => listed,
            Devices::All | Devices::First(_) => &[],
        }
    }
}

impl TimeSlicing {
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// The first rule that shares a device. `position` counts the devices of its resource, from 0.
    pub fn rule_for(&self, resource: &ResourceName, position: u64, index: DeviceIndex, uuid: &Uuid) -> Option<&Rule> {
        self.rules.iter().find(|rule| rule.name == *resource && rule.devices.include(position, index, uuid))
    }
}
