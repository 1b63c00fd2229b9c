//! The plugin mounts `gpuslot-run` in every GPU container, and cannot know what else the container mounts.

use std::path::Path;

use super::changes::Plan;
use super::guard::gpu_count;
use crate::admission::site::Site;
use crate::admission::template::PodTemplate;
use crate::admission::warning::Warning;
use crate::api::RUN_PATH;

/// The runtime must make the mount point in a volume that lies over it, and fails if that is read-only.
pub fn warn_of_volumes_over_it(plan: &mut Plan, pod: &PodTemplate, site: &Site) {
    let above_mount = Path::new(RUN_PATH).parent().and_then(Path::parent);
    for position in pod.positions().filter(|_| site.settings.mounts_run()) {
        let container = pod.container(position);
        let has_gpus = matches!(gpu_count(plan.resources(pod, position), site), Some(1..));
        if has_gpus && container.mount_paths().any(|path| Some(path) == above_mount) {
            plan.warnings.add(Warning::VolumeOverRunMount(container.name.clone()));
        }
    }
}
