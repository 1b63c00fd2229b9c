//! The types that a site declares: aliases, and pools whose nodes may not be up.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Toleration;
use serde::Deserialize;

use super::error::{MAX_ALIAS_DEPTH, MAX_TYPE_ENTRIES, PolicyError, TypeFault};
use super::scheduling::{WrittenToleration, checked_node_selector, checked_tolerations};
use crate::admission::placement::MAX_TERMS;
use crate::gpu::{GpuType, Product, ResourceName, Share};
use crate::k8s::Labels;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct WrittenType {
    any_of: Vec<GpuType>,
    resource: Option<ResourceName>,
    node_selector: Labels,
    tolerations: Vec<WrittenToleration>,
}

/// One way to satisfy a type, with aliases followed to their end.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Alternative {
    pub hardware: GpuType,
    /// The name under which its nodes will offer it, where the policy says so.
    pub resource: Option<ResourceName>,
    /// If not empty, the type means these nodes, whatever cards they have.
    pub node_selector: Labels,
    pub tolerations: Vec<Toleration>,
    /// The policy vouches for it, so it is valid while no such node is up.
    pub declared: bool,
    /// The policy tells of its nodes, and does not only give it another name.
    pub is_pool: bool,
}

#[derive(Debug, Default)]
pub struct DeclaredTypes {
    /// By `GpuType::key`.
    by_key: BTreeMap<String, DeclaredType>,
    /// Towards `MAX_TYPE_ENTRIES`.
    entries: usize,
}

#[derive(Debug)]
struct DeclaredType {
    name: GpuType,
    /// Those that its name means.
    products: Vec<&'static Product>,
    alternatives: Vec<Alternative>,
}

/// A type that has been checked, and whose aliases have not been followed.
struct Declaration {
    name: GpuType,
    /// The types that it stands for: those of `anyOf`, or else itself.
    members: Vec<GpuType>,
    resource: Option<ResourceName>,
    node_selector: Labels,
    tolerations: Vec<Toleration>,
}

/// By `GpuType::key`.
type Declarations = BTreeMap<String, Declaration>;

impl DeclaredTypes {
    pub fn new(written: BTreeMap<String, Option<WrittenType>>) -> Result<Self, PolicyError> {
        let mut declarations = Declarations::new();
        for (name, written) in written {
            let declaration = match Declaration::new(&name, written.unwrap_or_default()) {
                Ok(declaration) => declaration,
                Err(fault) => return Err(PolicyError::Type { name, fault }),
            };
            if declarations.contains_key(&declaration.name.key()) {
                return Err(PolicyError::Type { name, fault: TypeFault::DeclaredTwice });
            }
            declarations.insert(declaration.name.key(), declaration);
        }
        let mut types = Self::default();
        for declaration in declarations.values() {
            let expanded = types.expand(declaration, &declarations, 0);
            expanded.map_err(|fault| PolicyError::Type { name: declaration.name.to_string(), fault })?;
        }
        Ok(types)
    }

    pub fn contains(&self, gpu_type: &GpuType) -> bool {
        self.find(gpu_type).is_some()
    }

    /// The one of that name, or else one that is another name for the same products: `a100-80gb` for `A100-80G`.
    fn find(&self, wanted: &GpuType) -> Option<&DeclaredType> {
        let by_name = self.by_key.get(&wanted.key());
        if by_name.is_some() || self.by_key.is_empty() {
            return by_name;
        }
        let products = wanted.products();
        if products.is_empty() {
            return None;
        }
        let is_same =
            |declared: &&DeclaredType| declared.products == products && declared.name.profile == wanted.profile;
        self.by_key.values().find(is_same)
    }

    pub fn names(&self) -> impl Iterator<Item = &GpuType> {
        self.by_key.values().map(|declared| &declared.name)
    }

    /// For each type, its alternatives.
    pub fn each(&self) -> impl Iterator<Item = &[Alternative]> {
        self.by_key.values().map(|declared| declared.alternatives.as_slice())
    }

    pub fn all_alternatives(&self) -> impl Iterator<Item = &Alternative> {
        self.by_key.values().flat_map(|declared| &declared.alternatives)
    }

    pub fn alternatives(&self, wanted: &GpuType) -> Vec<Alternative> {
        alternatives_of(wanted, self.find(wanted))
    }

    /// Adds a type, after each declared type that it names.
    fn expand(&mut self, declaration: &Declaration, all: &Declarations, depth: usize) -> Result<(), TypeFault> {
        let key = declaration.name.key();
        if self.by_key.contains_key(&key) {
            return Ok(());
        }
        if depth > MAX_ALIAS_DEPTH {
            return Err(TypeFault::TooDeep);
        }
        let mut alternatives = Vec::new();
        for member in &declaration.members {
            // A type that names itself means the hardware of that name.
            if member.key() != key
                && let Some(inner) = all.get(&member.key())
            {
                self.expand(inner, all, depth + 1)?;
            }
            for inner in alternatives_of(member, self.by_key.get(&member.key())) {
                let alternative = declaration.applied_to(inner);
                if alternatives.contains(&alternative) {
                    continue;
                }
                self.entries += 1 + alternative.node_selector.len() + alternative.tolerations.len();
                if self.entries > MAX_TYPE_ENTRIES {
                    return Err(TypeFault::TooManyEntries);
                }
                alternatives.push(alternative);
            }
            if alternatives.len() > MAX_TERMS {
                return Err(TypeFault::TooWide);
            }
        }
        let name = declaration.name.clone();
        self.by_key.insert(key, DeclaredType { products: name.products(), name, alternatives });
        Ok(())
    }
}

fn alternatives_of(wanted: &GpuType, declared: Option<&DeclaredType>) -> Vec<Alternative> {
    match declared {
        Some(declared) => declared.alternatives.clone(),
        None => vec![Alternative { hardware: wanted.clone(), ..Alternative::default() }],
    }
}

impl Declaration {
    fn new(name: &str, written: WrittenType) -> Result<Self, TypeFault> {
        let name: GpuType = name.parse()?;
        let node_selector = checked_node_selector(written.node_selector)?;
        let tolerations = checked_tolerations(written.tolerations)?;
        if name.is_any() {
            return Err(TypeFault::MeansAny);
        }
        if written.resource.as_ref().is_some_and(|resource| Share::of_resource(resource).is_some()) {
            return Err(TypeFault::ShareAsResource);
        }
        let members = if written.any_of.is_empty() { vec![name.clone()] } else { written.any_of };
        Ok(Self { name, members, resource: written.resource, node_selector, tolerations })
    }

    /// Whether it only names other types.
    fn is_alias(&self) -> bool {
        self.members != [self.name.clone()] && self.resource.is_none() && self.node_selector.is_empty()
    }

    /// What an alias says holds for each of its members, and wins over what they say.
    fn applied_to(&self, mut member: Alternative) -> Alternative {
        member.declared = true;
        member.is_pool |= !self.is_alias();
        member.resource = self.resource.clone().or(member.resource);
        member.node_selector.extend(self.node_selector.clone());
        member.tolerations.extend(self.tolerations.clone());
        member
    }
}
