//! Holds docs/reference.md to the types that it describes.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use super::{queue, status, usage};
use crate::api::gpu_node::{GpuNodeSpec, GpuNodeStatus, GpuStatus, Phase, Problem, State};
use crate::api::usage::Task;

/// Paths such as `holders[].pod`.
type Fields = BTreeSet<String>;

/// The text under a heading, up to the next.
fn section(heading: &str) -> String {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference.md")).unwrap();
    let (_, rest) = page.split_once(&format!("# {heading}\n")).unwrap();
    rest.split("\n#").next().unwrap().to_owned()
}

/// The first column of the table that begins with this header.
fn documented(heading: &str, header: &str) -> Fields {
    let section = section(heading);
    let table = section.split("\n\n").find(|block| block.trim_start().starts_with(header)).unwrap();
    let first_cells = table.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next());
    first_cells.map(Into::into).collect()
}

fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::default().for_serialize().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<T>().to_value()
}

/// Every field of the type at any depth, each with `prefix` in front.
fn fields_of<T: JsonSchema>(prefix: &str) -> Fields {
    let mut fields = Fields::new();
    add_fields(&schema_of::<T>(), prefix, &mut fields);
    fields
}

fn add_fields(schema: &Value, prefix: &str, fields: &mut Fields) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{prefix}{name}");
        add_fields(field, &format!("{path}."), fields);
        add_fields(&field["items"], &format!("{path}[]."), fields);
        add_fields(&field["additionalProperties"], &format!("{path}.*."), fields);
        fields.insert(path);
    }
}

#[track_caller]
fn assert_documents(heading: &str, fields: &Fields) {
    let documented = documented(heading, "| Field");
    let missing: Vec<_> = fields.difference(&documented).collect();
    assert!(missing.is_empty(), "docs/reference.md lacks {missing:?} under {heading:?}");
    let gone: Vec<_> = documented.difference(fields).collect();
    assert!(gone.is_empty(), "docs/reference.md has {gone:?} under {heading:?}, and the code does not");
}

/// Leaves out the fields of the GPUs and the problems in these lists, which have tables of their own.
fn without_shared_tables(fields: Fields, gpus: &str, problems: &str) -> Fields {
    let shared = &fields_of::<GpuStatus>(gpus) | &fields_of::<Problem>(problems);
    assert!(shared.is_subset(&fields));
    &fields - &shared
}

#[test]
fn it_has_every_field_of_a_gpu_node_and_no_other() {
    assert_documents("Spec", &fields_of::<GpuNodeSpec>("spec."));
    let status = fields_of::<GpuNodeStatus>("status.");
    assert_documents("Status", &without_shared_tables(status, "status.gpus[].", "status.problems[]."));
    assert_documents("A GPU", &fields_of::<GpuStatus>(""));
    assert_documents("A problem", &fields_of::<Problem>(""));
}

#[test]
fn it_has_every_field_that_status_prints_and_no_other() {
    let report = without_shared_tables(fields_of::<status::Report>(""), "gpus[].", "nodes[].problems[].");
    assert_documents("`gpuslot status -o json`", &report);
}

#[test]
fn it_has_every_field_and_every_reason_that_queue_prints_and_no_other() {
    let heading = "`gpuslot queue -o json`";
    assert_documents(heading, &fields_of::<queue::Report>(""));
    let schema = schema_of::<queue::Report>();
    let reasons = schema["properties"]["waiting"]["items"]["properties"]["reason"]["enum"].as_array().unwrap();
    let reasons: Fields = reasons.iter().map(|reason| reason.as_str().unwrap().into()).collect();
    assert_eq!(documented(heading, "| Reason"), reasons);
}

#[test]
fn it_has_every_field_and_every_reason_that_usage_prints_and_no_other() {
    let heading = "`gpuslot usage -o json`";
    let (report, task) = (fields_of::<usage::Report>(""), fields_of::<Task>("tasks[]."));
    assert!(task.is_subset(&report));
    assert_documents(heading, &(&report - &task));
    assert_documents("A task", &fields_of::<Task>(""));
    let schema = schema_of::<usage::Report>();
    let reasons = schema["properties"]["advice"]["items"]["properties"]["reason"]["enum"].as_array().unwrap();
    let reasons: Fields = reasons.iter().map(|reason| reason.as_str().unwrap().into()).collect();
    assert_eq!(documented(heading, "| Reason"), reasons);
}

#[test]
fn usages_csv_has_a_column_for_each_field_in_the_order_that_is_documented() {
    let fields = fields_of::<usage::Report>("");
    let tasks = usage::TASK_COLUMNS.map(|(name, _)| name);
    let groups = usage::GROUP_COLUMNS.map(|(name, _)| name);
    for (list, columns) in [("tasks[].", &tasks[..]), ("groups[].", &groups[..])] {
        let of_list: BTreeSet<_> = fields.iter().filter_map(|field| field.strip_prefix(list)).collect();
        assert_eq!(of_list, columns.iter().copied().collect());
        assert!(section("`gpuslot usage -o csv`").contains(&format!("\n{}\n", columns.join(","))), "{list}");
    }
}

#[test]
fn it_has_every_state_and_every_phase_that_a_plugin_writes() {
    for state in State::ALL.into_iter().chain([State::Reserved, State::Drained]) {
        assert!(section("A GPU").contains(&format!("`{state}`")), "{state}");
    }
    let mut phases = documented("Status", "| Phase");
    phases.insert("Unknown".into());
    let schema = schema_of::<Phase>();
    // Variants with a doc comment are listed apart from the others.
    let mut variants = Fields::new();
    for group in schema["oneOf"].as_array().unwrap() {
        let names = group["enum"].as_array().into_iter().flatten().chain(group.get("const"));
        variants.extend(names.map(|name| name.as_str().unwrap().to_owned()));
    }
    assert_eq!(phases, variants);
}
