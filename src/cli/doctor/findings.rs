//! What doctor has found, and how that is printed.

use anyhow::Result;
use serde::Serialize;

use crate::cli::connection::has_code;
use crate::cli::terminal;
use crate::text::some_of;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Findings(Vec<Finding>);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    level: Level,
    text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    details: Vec<String>,
    /// The pods of a workload, of each of which this is true.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pods: Vec<String>,
    /// All that the text is about, of which it names only a few.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    objects: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, derive_more::Display)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    #[display("PROBLEM")]
    Problem,
    /// It may be meant.
    #[display("note")]
    Note,
    #[display("skipped")]
    Skipped,
    #[display("ok")]
    Ok,
}

#[derive(Serialize)]
struct Report<'a> {
    ok: bool,
    findings: &'a [Finding],
}

impl Findings {
    pub fn say(&mut self, level: Level, text: &str) -> &mut Finding {
        let (details, pods, objects) = Default::default();
        self.0.push_mut(Finding { level, text: text.into(), remedy: None, details, pods, objects })
    }

    pub fn ok(&mut self, text: &str) -> &mut Finding {
        self.say(Level::Ok, text)
    }

    pub fn note(&mut self, text: &str) -> &mut Finding {
        self.say(Level::Note, text)
    }

    pub fn skipped(&mut self, text: &str) -> &mut Finding {
        self.say(Level::Skipped, text)
    }

    pub fn problem(&mut self, text: &str, remedy: &str) -> &mut Finding {
        self.say(Level::Problem, text).remedy(remedy)
    }

    /// The list, if it could be read. Otherwise it says why not, and the consequence.
    pub fn listed<T>(&mut self, outcome: kube::Result<T>, kinds: &str, consequence: &str) -> Option<T> {
        match outcome {
            Ok(list) => return Some(list),
            Err(error) if has_code(&error, 403) => self.skipped(&format!("you may not list {kinds}, so {consequence}")),
            Err(error) => {
                let cause = anyhow::Error::from(error).root_cause().to_string();
                self.skipped(&format!("{kinds} cannot be listed, so {consequence}: {cause}"))
            }
        };
        None
    }

    pub fn append(&mut self, others: Self) {
        self.0.extend(others.0);
    }

    pub fn of_pods(mut self, pods: &[String]) -> Self {
        for finding in &mut self.0 {
            finding.pods = pods.to_vec();
        }
        self
    }

    /// For what went wrong once, and is in nobody's way now.
    pub fn make_problems_notes(&mut self) {
        for finding in self.0.iter_mut().filter(|finding| finding.level == Level::Problem) {
            (finding.level, finding.remedy) = (Level::Note, None);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_problem(&self) -> bool {
        self.0.iter().any(|finding| finding.level == Level::Problem)
    }

    pub fn render(&self, format: Option<Format>) -> Result<String> {
        let report = Report { ok: !self.has_problem(), findings: &self.0 };
        match format {
            Some(Format::Json) => terminal::json(&report),
            Some(Format::Yaml) => terminal::yaml(&report),
            None => Ok(self.0.iter().map(Finding::lines).collect()),
        }
    }
}

impl Finding {
    pub fn remedy(&mut self, remedy: &str) -> &mut Self {
        self.remedy = Some(remedy.into());
        self
    }

    pub fn detail(&mut self, line: &str) -> &mut Self {
        self.details.push(line.into());
        self
    }

    /// Puts their names before the text.
    pub fn about(&mut self, names: &[impl AsRef<str>]) -> &mut Self {
        self.objects = names.iter().map(|name| name.as_ref().into()).collect();
        self.text = format!("{}: {}", a_few(&self.objects), self.text);
        self
    }

    fn lines(&self) -> String {
        let subject = match self.pods.as_slice() {
            [] => String::new(),
            [pod] => format!("pod {pod}: "),
            pods => format!("each of {} pods ({}): ", pods.len(), a_few(pods)),
        };
        let mut page = String::new();
        terminal::line(&mut page, &format!("{:8} {subject}{}", self.level.to_string(), self.text));
        let fix = if self.level == Level::Problem { "Fix: " } else { "" };
        let remedy = self.remedy.iter().map(|remedy| format!("{fix}{remedy}"));
        for line in remedy.chain(self.details.iter().cloned()) {
            terminal::line(&mut page, &format!("{:8} {line}", ""));
        }
        page
    }
}

fn a_few(names: &[String]) -> String {
    some_of(&Vec::from_iter(names.iter().map(String::as_str)))
}
