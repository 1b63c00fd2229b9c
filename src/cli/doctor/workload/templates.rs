//! What would become of a workload's pods, where it has none to look at.

use super::object::Object;
use crate::admission::Context;
use crate::admission::fit::Needs;
use crate::admission::kinds::Kind;
use crate::admission::misfit::in_words;
use crate::admission::preview::{Preview, PreviewError, preview};
use crate::cli::doctor::cluster::Cluster;
use crate::cli::doctor::findings::Findings;
use crate::cli::doctor::pod::wants_gpus;
use crate::cli::doctor::waiting_pod::CHANGE_REQUEST;

pub enum Templates {
    Admitted(Preview),
    Denied(String),
    /// With the reason.
    Unjudged(&'static str),
}

impl Templates {
    pub fn of(root: &Object, cluster: &Cluster) -> Self {
        let site = cluster.site();
        let Some(kind) = Kind::find(Some(&root.kind.group), &root.kind.name) else {
            return Self::Unjudged("gpuslot does not know this kind");
        };
        if cluster.hidden.nodes || cluster.hidden.installation || !cluster.installation.warnings.is_empty() {
            return Self::Unjudged("that takes the nodes and the site's policy");
        }
        if !cluster.is_installed {
            return Self::Unjudged("gpuslot's webhook is not installed");
        }
        if site.settings.exempts(&cluster.namespace) {
            return Self::Unjudged("its namespace is exempt from the webhook");
        }
        let context = Context { namespace: &cluster.namespace, user: "", guard: site.settings.guard };
        match preview(kind, &root.json, &context, &site) {
            Ok(preview) => Self::Admitted(preview),
            Err(PreviewError::Denied(denial)) => Self::Denied(denial.to_string()),
            Err(_) => Self::Unjudged("it has none that can be read"),
        }
    }

    pub fn want_gpus(&self, cluster: &Cluster) -> bool {
        match self {
            Self::Admitted(preview) => preview.pods.iter().any(|one| wants_gpus(cluster, &one.pod)),
            Self::Denied(_) => true,
            Self::Unjudged(_) => false,
        }
    }

    pub fn report(&self, cluster: &Cluster, findings: &mut Findings) {
        match self {
            Self::Unjudged(reason) => _ = findings.skipped(&format!("its template is not judged, since {reason}")),
            Self::Denied(denial) => {
                findings
                    .problem(&format!("its request would be denied: {denial}"), "Change the request in its template");
            }
            Self::Admitted(_) if !self.want_gpus(cluster) => {
                let remedy = "Give its template the annotation gpuslot.io/accelerator, or a limit on nvidia.com/gpu";
                findings.problem("its pods would ask for no GPU", remedy);
            }
            Self::Admitted(preview) => report_fit(preview, cluster, findings),
        }
    }
}

fn report_fit(preview: &Preview, cluster: &Cluster, findings: &mut Findings) {
    let site = cluster.site();
    for one in &preview.pods {
        let subject = if preview.pods.len() == 1 { "its pods".into() } else { format!("the pods of {}", one.path) };
        let needs = Needs::of(&one.pod, &site);
        if let Some(misfit) = needs.misfit(site.catalog) {
            findings.problem(&format!("no node that is up could ever run {subject}: {misfit}"), CHANGE_REQUEST);
        } else if !needs.counts.is_empty() {
            findings.ok(&format!("{subject} would each ask for {}", in_words(&needs.counts)));
            for warning in one.warnings() {
                findings.note(&warning.to_string());
            }
        }
    }
}
