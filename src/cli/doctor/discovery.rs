//! The kinds that the cluster serves, and the names by which kubectl knows them.

use anyhow::{Context, Result};
use kube::Client;
use kube::core::discovery::v2::{APIGroupDiscovery, APIResourceDiscovery};

use super::nearest;
use crate::text::quoted;

/// In the API server's order, which has the built-in groups and each group's preferred version first.
pub struct Kinds(Vec<ServedKind>);

/// A kind in one version.
#[derive(Clone)]
pub struct ServedKind {
    pub group: String,
    version: String,
    /// As in `Job`.
    pub name: String,
    pub plural: String,
    short_names: Vec<String>,
    pub is_namespaced: bool,
}

impl Kinds {
    /// Two calls however many groups there are, and every user may make them.
    pub async fn read(client: &Client) -> Result<Self> {
        let (core, others) =
            tokio::try_join!(client.list_core_api_versions_aggregated(), client.list_api_groups_aggregated())
                .context("cannot ask the cluster which kinds it has")?;
        Ok(Self(core.items.into_iter().chain(others.items).flat_map(kinds_of).collect()))
    }

    pub fn find(&self, group: &str, name: &str) -> Option<&ServedKind> {
        self.0.iter().find(|kind| kind.group == group && kind.name == name)
    }

    /// Takes `Job`, `jobs`, `cj`, `jobs.batch` or `jobs.v1.batch`. A short name never hides another kind's full one.
    pub fn named(&self, written: &str) -> Result<&ServedKind> {
        let lower = written.to_ascii_lowercase();
        let (word, place) = lower.split_once('.').unwrap_or((&lower, ""));
        let candidates = || self.0.iter().filter(|kind| kind.is_in(place));
        let by_full_name = candidates().find(|kind| kind.plural == word || kind.name.eq_ignore_ascii_case(word));
        let by_short_name = || candidates().find(|kind| kind.short_names.iter().any(|short| short == word));
        by_full_name.or_else(by_short_name).with_context(|| {
            let spelling = |kind: &ServedKind| match place {
                "" => kind.name.to_ascii_lowercase(),
                _ => format!("{}.{}", kind.plural, kind.group),
            };
            format!(
                "the cluster has no kind {}{}. `kubectl api-resources` lists them, and a namespace goes after -n",
                quoted(written),
                nearest::hint(&lower, self.0.iter().map(spelling))
            )
        })
    }
}

impl ServedKind {
    /// Of its objects in one namespace.
    pub fn path(&self, namespace: &str) -> String {
        let root = if self.group.is_empty() { "/api".into() } else { format!("/apis/{}", self.group) };
        format!("{root}/{}/namespaces/{namespace}/{}", self.version, self.plural)
    }

    /// A custom resource's group always has a dot.
    pub fn is_built_in(&self) -> bool {
        !self.group.contains('.') || self.group.ends_with(".k8s.io")
    }

    /// `place` is a group or its first words, with or without a version before it.
    fn is_in(&self, place: &str) -> bool {
        let group = place.strip_prefix(&format!("{}.", self.version)).unwrap_or(place);
        group.is_empty() || self.group == group || self.group.starts_with(&format!("{group}."))
    }

    fn of(group: &str, version: &str, resource: APIResourceDiscovery) -> Option<Self> {
        Some(Self {
            group: group.into(),
            version: version.into(),
            name: resource.response_kind?.kind?,
            plural: resource.resource?,
            short_names: resource.short_names,
            is_namespaced: resource.scope.as_deref() == Some("Namespaced"),
        })
    }
}

fn kinds_of(group: APIGroupDiscovery) -> Vec<ServedKind> {
    let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
    let mut kinds = Vec::new();
    for served in group.versions {
        let version = served.version.unwrap_or_default();
        kinds.extend(served.resources.into_iter().filter_map(|resource| ServedKind::of(&name, &version, resource)));
    }
    kinds
}
