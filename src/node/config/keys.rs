//! The keys of NVIDIA's config file. Its plugin takes them in any letter case, and passes over all others.

use serde_json::{Map, Value};

/// By the path of their section. The items of a list have the list's path.
const SECTIONS: [(&str, &[&str]); 7] = [
    ("", &["version", "flags", "sharing", "imex", "resources"]),
    (
        "flags",
        &[
            "migStrategy",
            "failOnInitError",
            "nvidiaDriverRoot",
            "nvidiaDevRoot",
            "gdrcopyEnabled",
            "gdsEnabled",
            "mofedEnabled",
            "deviceDiscoveryStrategy",
            "useNodeFeatureAPI",
            "gfd",
            "mpsRoot",
            "plugin",
        ],
    ),
    (
        "flags.plugin",
        &[
            "passDeviceSpecs",
            "deviceListStrategy",
            "deviceIDStrategy",
            "sharedDevicesAllocationPolicy",
            "cdiAnnotationPrefix",
            "nvidiaCTKPath",
            "containerDriverRoot",
        ],
    ),
    ("sharing", &["timeSlicing", "mps"]),
    ("sharing.timeSlicing", &["renameByDefault", "failRequestsGreaterThanOne", "resources"]),
    ("sharing.timeSlicing.resources", &["name", "rename", "replicas", "devices"]),
    ("imex", &["channelIDs", "required"]),
];

/// Spells each key as above, and removes those with no value. Returns the paths of the unknown ones, which go too.
pub fn tidy(document: &mut Value) -> Vec<String> {
    let mut unknown = Vec::new();
    tidy_section("", document, &mut unknown);
    unknown
}

fn tidy_section(path: &str, section: &mut Value, unknown: &mut Vec<String>) {
    let Some((_, keys)) = SECTIONS.iter().find(|(known, _)| *known == path) else {
        return;
    };
    match section {
        Value::Array(items) => items.iter_mut().for_each(|item| tidy_section(path, item, unknown)),
        Value::Object(fields) => *fields = tidy_fields(path, keys, std::mem::take(fields), unknown),
        _ => {}
    }
}

fn tidy_fields(path: &str, keys: &[&str], fields: Map<String, Value>, unknown: &mut Vec<String>) -> Map<String, Value> {
    let path_of = |key: &str| if path.is_empty() { key.into() } else { format!("{path}.{key}") };
    let mut tidied = Map::new();
    for (written, mut value) in fields {
        match keys.iter().find(|key| key.eq_ignore_ascii_case(written.trim())) {
            None => unknown.push(path_of(&written)),
            Some(_) if value.is_null() => {}
            Some(key) => {
                tidy_section(&path_of(key), &mut value, unknown);
                tidied.insert((*key).into(), value);
            }
        }
    }
    tidied
}
