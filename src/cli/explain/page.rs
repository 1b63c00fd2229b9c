//! What `gpuslot explain` prints: a page for people, or the objects themselves.

use anyhow::Result;
use clap::ValueEnum;
use serde_json::{Value, json};

use super::object::mentions_containers;
use crate::admission::Site;
use crate::admission::denial::Denial;
use crate::admission::fit::Needs;
use crate::admission::plan::{Decision, Exposure, UNGUARDED};
use crate::admission::preview::{PodPreview, Preview};
use crate::admission::template::PodTemplate;
use crate::admission::warning::Warning;
use crate::cli::terminal::{self, Table, line};
use crate::k8s::affinity::Selectable;
use crate::text::some_of;

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Yaml,
    Json,
}

/// Collects what is to be printed. With a format, what is meant for people goes to standard error at once.
pub struct Page<'a> {
    format: Option<Format>,
    site: Site<'a>,
    text: String,
    /// All but those that were denied, each after the templates of its claims.
    objects: Vec<Value>,
}

impl<'a> Page<'a> {
    pub fn new(format: Option<Format>, site: Site<'a>) -> Self {
        Self { format, site, text: String::new(), objects: Vec::new() }
    }

    pub fn skipped(&mut self, title: &str, object: Value) {
        if mentions_containers(&object) {
            self.remark(&format!(
                "{title}: skipped, since gpuslot does not know this kind; its pods are judged when they are created. \
                 To try one now, give its template as a Pod"
            ));
        } else {
            line(&mut self.text, &format!("{title}: skipped, since it has no containers"));
            self.text.push('\n');
        }
        self.objects.push(object);
    }

    pub fn exempt(&mut self, title: &str, object: Value) {
        line(&mut self.text, &format!("{title}: admitted unchanged, since the webhook leaves that namespace alone"));
        self.objects.push(object);
    }

    pub fn denied(&mut self, title: &str, denial: &Denial) {
        self.remark(&format!("{title}: denied: {denial}"));
    }

    /// `about_object` are warnings beside those of the preview.
    pub fn admitted(&mut self, title: &str, preview: Preview, about_object: &[Warning]) -> Result<()> {
        line(&mut self.text, &format!("{title}: admitted"));
        for warning in about_object.iter().chain(&preview.warnings) {
            self.warn(warning);
        }
        for pod in &preview.pods {
            if preview.pods.len() > 1 {
                line(&mut self.text, &format!("  The template at {}:", pod.path));
            }
            self.describe(pod)?;
        }
        self.text.push('\n');
        for claim in preview.pods.iter().filter_map(|pod| pod.pod.claim()) {
            let mut template = claim.template();
            if let Some(namespace) = preview.object.pointer("/metadata/namespace") {
                template["metadata"]["namespace"] = namespace.clone();
            }
            if !self.objects.contains(&template) {
                self.objects.push(template);
            }
        }
        self.objects.push(preview.object);
        Ok(())
    }

    pub fn render(self) -> Result<String> {
        match (self.format, self.objects.as_slice()) {
            (None, _) => Ok(format!("{}\n", self.text.trim_end())),
            (Some(Format::Yaml), all) => Ok(all.iter().map(terminal::yaml).collect::<Result<Vec<_>>>()?.join("---\n")),
            (Some(Format::Json), [only]) => terminal::json(only),
            (Some(Format::Json), all) => terminal::json(&json!({"apiVersion": "v1", "kind": "List", "items": all})),
        }
    }

    /// A paragraph that must be seen in every format.
    fn remark(&mut self, text: &str) {
        if self.format.is_some() {
            terminal::note(text);
        }
        line(&mut self.text, text);
        self.text.push('\n');
    }

    fn describe(&mut self, pod: &PodPreview) -> Result<()> {
        let decisions = pod.decisions();
        if !decisions.is_empty() {
            self.text.push_str(&table_of(&decisions)?);
        }
        if let Some(claim) = pod.pod.claim() {
            line(&mut self.text, "  Its claim is made of this template, which the webhook creates:");
            for row in terminal::yaml(&claim.template())?.lines() {
                line(&mut self.text, &format!("    {row}"));
            }
        }
        for warning in pod.warnings() {
            self.warn(warning);
        }
        let outlook = self.outlook(&pod.pod);
        line(&mut self.text, &format!("  {outlook}"));
        Ok(())
    }

    fn warn(&mut self, warning: &Warning) {
        line(&mut self.text, &format!("  Warning: {warning}"));
        if self.format.is_some() {
            terminal::note(&format!("warning: {warning}"));
        }
    }

    fn outlook(&self, pod: &PodTemplate) -> String {
        let needs = Needs::of(pod, &self.site);
        if needs.counts.is_empty() {
            return match Exposure::of(pod, &self.site) {
                Exposure::Guarded => "It gets no NVIDIA GPU.".into(),
                Exposure::GivenGpus => "It asks for none of gpuslot's GPUs, and keeps any that others give it.".into(),
                Exposure::Unguarded(remedy) => format!("It asks for no GPU, but {UNGUARDED}. {remedy}."),
            };
        }
        let catalog = self.site.catalog;
        let has_all = needs.foreign.iter().all(|resource| catalog.has_resource(resource));
        let fitting = catalog.hosts().iter().filter(|node| has_all && needs.obstacle(node).is_none());
        let mut names: Vec<_> = fitting.map(|node| node.host.node_name()).collect();
        names.sort_unstable();
        let list = if names.is_empty() { "none at present".into() } else { some_of(&names) };
        format!("Nodes that fit: {list}")
    }
}

fn table_of(decisions: &[Decision]) -> Result<String> {
    let mut table = Table::new("  ", &["CONTAINER", "FIELD", "VALUE", "DECIDED BY"]);
    for decision in decisions {
        let container = decision.container.as_deref().unwrap_or("(pod)");
        table.row(&[container, &decision.field, &decision.value, &decision.source.to_string()]);
    }
    table.render()
}
