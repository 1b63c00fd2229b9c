//! Reading the webhook's own claim back, as the limits that it stands for.

use serde::{Deserialize, Deserializer};

use super::PodTemplate;
use crate::admission::claim::{Claim, WantedByContainer};
use crate::api::keys::CLAIM;

impl<'de> Deserialize<'de> for PodTemplate {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut template = Self::deserialize(deserializer)?;
        template.read_claim();
        Ok(template)
    }
}

impl PodTemplate {
    /// A claim that its annotation does not tell of stays as any other claim. Call this again if the metadata changes.
    pub fn read_claim(&mut self) {
        let text = self.own_annotation(CLAIM).filter(|_| self.spec.our_claim().is_some());
        let Some(mut all) = text.and_then(|text| serde_json::from_str::<WantedByContainer>(text).ok()) else {
            return;
        };
        for container in self.spec.containers.iter_mut().chain(&mut self.spec.init_containers) {
            let resources = container.resources.as_mut().filter(|resources| resources.our_claim().is_some());
            if let (Some(resources), Some(wanted)) = (resources, all.remove(&container.name)) {
                resources.show_as_limit(&wanted);
                self.claimed.insert(container.name.clone(), wanted);
            }
        }
    }

    pub fn claim(&self) -> Option<Claim> {
        let wanted = self.positions().filter_map(|position| {
            let name = &self.container(position).name;
            Some((name.as_str(), self.role(position), self.claimed.get(name)?.clone()))
        });
        Claim::new(wanted.collect())
    }
}
