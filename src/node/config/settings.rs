//! The settings that a config file can change while the plugin runs.
//! Flags and variables win over the file, which wins over the defaults.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::file::{self, ConfigDocument};
use super::ignored::Ignored;
use super::nvidia_flags::NvidiaFlags;
use super::strategies::{IdStrategy, ListStrategy, MigStrategy, SharePolicy};
use super::time_slicing::TimeSlicing;
use crate::gpu::DriverRoot;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub mig_strategy: MigStrategy,
    pub fail_on_init_error: bool,
    pub driver_root: DriverRoot,
    /// On the host.
    pub dev_root: Option<PathBuf>,
    pub list_strategies: Vec<ListStrategy>,
    pub id_strategy: IdStrategy,
    pub share_policy: SharePolicy,
    pub cdi_annotation_prefix: String,
    /// Of `gdrcopy`, `gds` and `mofed`, those that are on.
    pub extras: Vec<&'static str>,
    pub time_slicing: TimeSlicing,
    /// About settings that are accepted and change nothing here.
    pub notes: Vec<&'static str>,
    pub ignored: Vec<Ignored>,
}

impl Settings {
    /// `config` is the file's text, or empty. It fails on a wrong value, and on a flag that gpuslot does not support.
    pub fn new(given: &NvidiaFlags, config: &str) -> Result<Self> {
        // Most nodes have no file, and the YAML parser would stay resident for nothing.
        let file = if config.is_empty() { ConfigDocument::default() } else { file::parse(config)? };
        refuse_unsupported(given)?;
        let ConfigDocument { flags, plugin, .. } = &file;
        let annotation_prefix = given.cdi_annotation_prefix.as_deref().or(plugin.cdi_annotation_prefix.as_deref());
        Ok(Self {
            mig_strategy: given.mig_strategy.or(flags.mig_strategy).unwrap_or_default(),
            fail_on_init_error: given.fail_on_init_error.or(flags.fail_on_init_error).unwrap_or(false),
            driver_root: DriverRoot {
                on_host: first_path([&given.driver_root, &flags.nvidia_driver_root]).unwrap_or_else(|| "/".into()),
                in_container: first_path([
                    &given.driver_root_ctr_path,
                    &given.container_driver_root,
                    &plugin.container_driver_root,
                ]),
            },
            dev_root: first_path([&given.dev_root, &flags.nvidia_dev_root]),
            list_strategies: list_strategies(given, &file)?,
            id_strategy: given.device_id_strategy.or(plugin.device_id_strategy).unwrap_or_default(),
            share_policy: given
                .shared_devices_allocation_policy
                .or(plugin.shared_devices_allocation_policy)
                .unwrap_or_default(),
            cdi_annotation_prefix: annotation_prefix.unwrap_or("cdi.k8s.io/").into(),
            extras: extras(given, &file),
            notes: notes(given, &file),
            ignored: ignored(given, &file),
            time_slicing: file.time_slicing,
        })
    }

    pub fn uses(&self, strategy: ListStrategy) -> bool {
        self.list_strategies.contains(&strategy)
    }

    /// Whether a CDI strategy was chosen by name.
    pub fn uses_cdi(&self) -> bool {
        self.uses(ListStrategy::CdiCri) || self.uses(ListStrategy::CdiAnnotations)
    }
}

/// The first that is given wins. An empty one asks for the default.
fn first_path<const N: usize>(paths: [&Option<PathBuf>; N]) -> Option<PathBuf> {
    paths.into_iter().flatten().next().filter(|path| !path.as_os_str().is_empty()).cloned()
}

fn refuse_unsupported(given: &NvidiaFlags) -> Result<()> {
    let gives_channels = given.imex_channel_ids.as_ref().is_some_and(|ids| !ids.trim().is_empty());
    ensure!(
        !gives_channels && given.imex_required != Some(true),
        "IMEX channels are not supported; remove the imex settings, or keep NVIDIA's plugin on this node"
    );
    if let Some(discovery) = unsupported_discovery(given.device_discovery_strategy.as_deref()) {
        bail!("the device discovery strategy {discovery:?} is not supported (nor are Tegra and WSL); use auto or nvml");
    }
    Ok(())
}

fn unsupported_discovery(strategy: Option<&str>) -> Option<String> {
    strategy.map(|strategy| strategy.trim().to_lowercase()).filter(|strategy| strategy != "auto" && strategy != "nvml")
}

fn ignored(given: &NvidiaFlags, file: &ConfigDocument) -> Vec<Ignored> {
    let mut ignored = file.ignored.clone();
    if !file.imex.channel_ids.is_empty() || given.imex_required.or(file.imex.required) == Some(true) {
        ignored.push(Ignored::Imex);
    }
    let discovery = given.device_discovery_strategy.as_deref().or(file.flags.device_discovery_strategy.as_deref());
    ignored.extend(unsupported_discovery(discovery).map(Ignored::Discovery));
    ignored
}

fn list_strategies(given: &NvidiaFlags, file: &ConfigDocument) -> Result<Vec<ListStrategy>> {
    let strategies = given.device_list_strategy.as_ref().or(file.plugin.device_list_strategy.as_ref());
    let Some(strategies) = strategies.filter(|strategies| !strategies.is_empty()) else {
        return Ok(vec![ListStrategy::Auto]);
    };
    ensure!(
        !strategies.contains(&ListStrategy::Auto) || strategies.len() == 1,
        "deviceListStrategy has auto beside another strategy; give auto alone, or leave it out"
    );
    Ok(strategies.clone())
}

fn extras(given: &NvidiaFlags, file: &ConfigDocument) -> Vec<&'static str> {
    let switches = [
        ("gdrcopy", given.gdrcopy_enabled.or(file.flags.gdrcopy_enabled)),
        ("gds", given.gds_enabled.or(file.flags.gds_enabled)),
        ("mofed", given.mofed_enabled.or(file.flags.mofed_enabled)),
    ];
    switches.into_iter().filter(|(_, is_on)| *is_on == Some(true)).map(|(name, _)| name).collect()
}

fn notes(given: &NvidiaFlags, file: &ConfigDocument) -> Vec<&'static str> {
    let mut notes = Vec::new();
    if given.pass_device_specs.or(file.plugin.pass_device_specs) == Some(false) {
        notes.push("passDeviceSpecs is false, but device files are always passed");
    }
    let hook_settings =
        [&given.nvidia_cdi_hook_path, &file.plugin.nvidia_ctk_path, &given.cdi_feature_flags, &given.cdi_disable_hooks];
    if hook_settings.iter().any(|setting| setting.is_some()) {
        notes
            .push("CDI hook settings and feature flags do nothing, since the node's nvidia-ctk runs with its defaults");
    }
    if file.flags.gfd.is_some() || file.flags.use_node_feature_api.is_some() {
        notes.push("GPU Feature Discovery's own flags do nothing; labels are written to the Node when they change");
    }
    notes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::config::Options;

    fn settings(flags: &[&str], config: &str) -> Result<Settings> {
        Settings::new(&Options::from_flags(flags).nvidia, config)
    }

    #[test]
    fn a_flag_wins_over_the_file_and_the_file_over_the_default() {
        let yaml = "\u{feff}version: v1\r\nflags:\r\n  migStrategy: MIXED\r\n  gdsEnabled: true\r\n  plugin:\r\n    deviceIDStrategy: Index\r\n    deviceListStrategy: cdi-cri\r\n";
        let json = r#"{"flags": {"migStrategy": "mixed", "gdsEnabled": true, "plugin": {"deviceIDStrategy": "index", "deviceListStrategy": ["cdi-cri"]}}}"#;
        for config in [yaml, json] {
            let got = settings(&["--mig-strategy=single", "--mofed-enabled"], config).unwrap();
            assert_eq!((got.mig_strategy, got.id_strategy), (MigStrategy::Single, IdStrategy::Index));
            assert_eq!((got.list_strategies, got.extras), (vec![ListStrategy::CdiCri], vec!["gds", "mofed"]));
            assert_eq!(got.share_policy, SharePolicy::Distributed);
        }
    }

    #[test]
    fn what_nvidias_plugin_runs_with_is_taken_and_what_does_nothing_is_named() {
        for (config, expected) in [
            ("flags: {renameByDefault: true}", "key \"flags.renameByDefault\" is not known, and"),
            ("a: 1\nsharing: {timeSlicing: {resources: [{name: gpu, replicas: 2, b: 1}]}}", "(nor are 1 more)"),
            ("sharing: {mps: {resources: [{name: gpu, replicas: 2}]}}", "MPS is not supported"),
            ("imex: {channelIDs: [0]}", "IMEX"),
            ("version: v1\n---\nversion: v2", "only the first counts"),
            ("resources: {gpus: [{pattern: '*', name: a}]}", "resources do nothing"),
            ("flags: {deviceDiscoveryStrategy: tegra}", "\"tegra\" is not supported"),
        ] {
            let ignored = settings(&[], config).unwrap().ignored;
            assert!(ignored.len() == 1 && ignored[0].to_string().contains(expected), "{config}: {ignored:?}");
        }
    }

    #[test]
    fn keys_in_another_case_and_empty_values_read_as_the_clean_ones() {
        let loose = "version: ''\nFlags: {migstrategy: mixed, gfd: , plugin: {deviceIdStrategy: index, deviceListStrategy: []}}\nsharing: {timeSlicing: }";
        let clean = "flags: {migStrategy: mixed, plugin: {deviceIDStrategy: index}}";
        assert_eq!(settings(&[], loose).unwrap(), settings(&[], clean).unwrap());
    }

    #[test]
    fn a_wrong_value_or_an_unsupported_flag_is_refused_by_name() {
        let sliced = |entry: &str| format!("sharing: {{timeSlicing: {{resources: [{entry}]}}}}");
        for (flags, config, expected) in [
            (
                &[][..],
                "flags: {plugin: {deviceListStrategy: cdi}}".to_owned(),
                "flags.plugin.deviceListStrategy: \"cdi\" is not one of auto, envvar, volume-mounts",
            ),
            (&["--device-list-strategy=auto,cdi-cri"], String::new(), "give auto alone"),
            (&[], "version: v2".into(), "version"),
            (&["--imex-required"], String::new(), "IMEX"),
            (&["--device-discovery-strategy=tegra"], String::new(), "Tegra"),
            (&[], sliced("{name: gpu, replicas: 1}"), "resources[0]: replicas must be 2 or more"),
            (&[], sliced("{name: gpu, replicas: 2, devices: some}"), "devices"),
            (&[], sliced("{name: gpu, replicas: 2, rename: 'a b'}"), "not a valid resource name"),
            (
                &[],
                format!(
                    "sharing: {{timeSlicing: {{renameByDefault: true, resources: [{{name: {}, replicas: 2}}]}}}}",
                    "g".repeat(60)
                ),
                ".shared\" is not a valid resource name",
            ),
        ] {
            let error = format!("{:#}", settings(flags, &config).unwrap_err());
            assert!(error.contains(expected), "{config}: {error}");
        }
    }
}
