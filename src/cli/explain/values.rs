//! Reading the file of `--policy`: a policy alone, or the chart's values.

use std::path::Path;

use anyhow::{Error, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::admission::policy::Policy;
use crate::api::settings::{GuardMode, Settings};
use crate::cli::manifests::{reading, view};
use crate::text::{self, quoted};

/// The chart's top-level values. They tell its values from a policy, which has none of these fields.
const CHART_VALUES: &[&str] = &[
    "affinity",
    "compatWithCPUManager",
    "config",
    "cudaVisibleDevices",
    "deviceDiscoveryStrategy",
    "deviceIDStrategy",
    "deviceListStrategy",
    "enabled",
    "excludeGpus",
    "failOnInitError",
    "gdrcopyEnabled",
    "gdsEnabled",
    "gfd",
    "global",
    "gpuResources",
    "guard",
    "health",
    "image",
    "imagePullSecrets",
    "log",
    "migStrategy",
    "mode",
    "mofedEnabled",
    "monitoring",
    "nodeSelector",
    "nvidiaDevRoot",
    "nvidiaDriverRoot",
    "occupancy",
    "plugin",
    "podAnnotations",
    "policy",
    "priorityClassName",
    "resourceName",
    "resources",
    "runtimeClassName",
    "shareOverrun",
    "shares",
    "tolerations",
    "usage",
    "viewer",
    "webhook",
];

/// The chart lists kube-system and the release's own namespace, and then those of `webhook.exemptNamespaces`.
const ALWAYS_EXEMPT: usize = 2;

/// Each setting that the file's values give replaces the one in `settings`. Values with no policy give the empty one.
pub fn read(path: &Path, settings: &mut Settings) -> Result<Policy> {
    reading(path, |source| {
        let document = text::helm_values(source).map_err(Error::msg)?;
        let names: Vec<&str> = document.as_object().into_iter().flatten().map(|(name, _)| name.as_str()).collect();
        if !names.iter().any(|name| CHART_VALUES.contains(name)) {
            return Ok(Policy::parse(source)?);
        }
        if let Some(unknown) = names.iter().find(|name| !CHART_VALUES.contains(name)) {
            bail!("{} is no value of the chart; mend its spelling, or move it under `policy`", quoted(unknown));
        }
        apply(&document, settings)?;
        Ok(Policy::parse(&document["policy"].to_string())?)
    })
}

/// Follows what the chart's webhook-configuration.yaml writes in `gpuslot.io/settings`.
fn apply(values: &Value, settings: &mut Settings) -> Result<()> {
    if let Some(mode) = values.get("mode") {
        settings.mode = parse::<Option<_>>("mode", mode)?.unwrap_or_default();
    }
    if let Some(name) = values.get("resourceName") {
        settings.resource = parse("resourceName", name)?;
    }
    if let Some(named) = values.get("gpuResources") {
        settings.gpu_resources = parse::<Option<_>>("gpuResources", named)?.unwrap_or_default();
    }
    if let Some(mode) = values.get("guard") {
        settings.guard = match mode {
            Value::Null | Value::Bool(false) => GuardMode::Off,
            _ => parse("guard", mode)?,
        };
    }
    if let Some(enabled) = values.pointer("/plugin/enabled") {
        settings.plugin = parse::<Option<_>>("plugin.enabled", enabled)?.unwrap_or(false);
    }
    if let Some(mounts) = values.pointer("/plugin/mountRun") {
        settings.mount_run = parse::<Option<_>>("plugin.mountRun", mounts)?.unwrap_or(true);
    }
    if let Some(listed) = values.pointer("/webhook/exemptNamespaces") {
        let listed: Option<Vec<String>> = parse("webhook.exemptNamespaces", listed)?;
        settings.exempt_namespaces.truncate(ALWAYS_EXEMPT);
        settings.exempt_namespaces.extend(listed.unwrap_or_default());
    }
    Ok(())
}

/// An error begins with the value's name.
fn parse<Setting: DeserializeOwned>(name: &str, value: &Value) -> Result<Setting> {
    view(value).map_err(|cause| anyhow!("{name}: {cause}"))
}
