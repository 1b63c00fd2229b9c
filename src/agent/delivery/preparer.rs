//! Turns `Needs` into a `Delivery`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tracing::{info, warn};

use super::node_specs::NodeSpecs;
use super::own_spec::OwnSpec;
use super::plain_files::{self, UVM_FILE};
use super::route::{Facts, Route};
use super::runtime::{self, Runtime};
use super::spec::Spec;
use super::toolkit::Toolkit;
use crate::node::cdi::{ContainerEdits, DeviceNode, Mount};
use crate::node::config::ListStrategy;
use crate::node::delivery::{Cdi, Delivery, Needs, TOOLKIT_KIND, Variable, WhoseSpec};
use crate::node::{Input, Problem};
use crate::nvidia::child::{Program, Work};
use crate::nvidia::host::Host;
use crate::nvidia::{installation, run_once};

/// A package upgrade can remove the driver's files at any time, and pods fail until we notice.
const CHECK_PERIOD: Duration = Duration::from_secs(5);
const MODPROBE_PERIOD: Duration = Duration::from_secs(60);

pub struct Preparer {
    host: Host,
    pod_name: Option<String>,
    /// The last answer. It stands while the runtime restarts.
    runtime: Option<Runtime>,
    node_specs: NodeSpecs,
    own_spec: OwnSpec,
    last_modprobe: Option<Instant>,
    /// The strategies and the route that were last logged.
    logged: Option<(Vec<ListStrategy>, Route)>,
}

impl Preparer {
    pub fn new(host: Host, pod_name: Option<String>, cdi_dir: &Path) -> Self {
        Self {
            host,
            pod_name,
            runtime: None,
            node_specs: NodeSpecs::default(),
            own_spec: OwnSpec::in_folder(cdi_dir),
            last_modprobe: None,
            logged: None,
        }
    }

    /// It reads the host's files as it goes, so it needs a thread that may block.
    pub async fn run(mut self, mut needs: watch::Receiver<Option<Needs>>, inputs: mpsc::Sender<Input>) -> Result<()> {
        let mut sent = None;
        loop {
            let Some(current) = needs.borrow_and_update().clone() else {
                needs.changed().await?;
                continue;
            };
            let delivery = tokio::select! {
                delivery = self.prepare(&current) => delivery,
                // This also kills a program of the toolkit, which may hold a GPU that must now be closed.
                changed = needs.changed() => {
                    changed?;
                    continue;
                }
            };
            if sent.as_ref() != Some(&delivery) {
                sent = Some(delivery.clone());
                inputs.send(Input::Delivery(Box::new(delivery))).await?;
            }
            if let Ok(changed) = timeout(CHECK_PERIOD, needs.changed()).await {
                changed?;
            }
        }
    }

    async fn prepare(&mut self, needs: &Needs) -> Delivery {
        let dev_root = self.dev_root(needs);
        let uvm = self.check_uvm(needs, &dev_root).await;
        let mut delivery = Delivery {
            epoch: needs.epoch.clone(),
            toolkit_ids: needs
                .watched_devices()
                .map(|device| (device.uuid.clone(), device.toolkit_id.clone()))
                .collect(),
            device_nodes: plain_files::control_nodes(&self.host, &dev_root),
            missing_files: self.missing_files(needs, &dev_root),
            dev_root,
            ..Delivery::default()
        };
        let libraries = self.add_libraries(needs, &mut delivery).await;
        delivery.obstacle = libraries.and(uvm).err();
        delivery
    }

    fn missing_files(&self, needs: &Needs, dev_root: &Path) -> BTreeSet<String> {
        let files = needs.devices.iter().flat_map(|device| &device.files);
        files.filter(|file| !self.host.has(DeviceNode::new(dev_root, file).host_path())).cloned().collect()
    }

    /// A driver that runs in a container has the device files in its own root.
    fn dev_root(&self, needs: &Needs) -> PathBuf {
        let with_devices = needs.installation.on_host.clone().filter(|root| self.host.has(root.join("dev/nvidiactl")));
        needs.settings.dev_root.clone().or(with_devices).unwrap_or_else(|| "/".into())
    }

    /// On a host the first CUDA program loads that module, by way of `nvidia-modprobe`. A container cannot, so we do.
    async fn check_uvm(&mut self, needs: &Needs, dev_root: &Path) -> Result<(), Problem> {
        let uvm = DeviceNode::new(dev_root, UVM_FILE);
        let may_load = self.last_modprobe.is_none_or(|last| last.elapsed() > MODPROBE_PERIOD);
        if may_load
            && !self.host.is_live_uvm_file(uvm.host_path())
            && let Some(path) = installation::program(&needs.installation, "nvidia-modprobe")
        {
            let arguments = vec!["--unified-memory".into(), "--create-nvidia-device-file=0".into()];
            let program = Program { root: needs.installation.root.clone(), path, arguments };
            // It opens no GPU, and it needs the real /dev.
            match run_once(&self.host, &Default::default(), Work::Run(program)).await {
                Ok(_) => info!("ran nvidia-modprobe to make {UVM_FILE}"),
                Err(cause) => warn!("nvidia-modprobe did not make {UVM_FILE}: {cause:#}"),
            }
            self.last_modprobe = Some(Instant::now());
        }
        if self.host.is_live_uvm_file(uvm.host_path()) {
            return Ok(());
        }
        Err(Problem::NoUvmDevice { path: uvm.host_path().into() })
    }

    async fn add_libraries(&mut self, needs: &Needs, delivery: &mut Delivery) -> Result<(), Problem> {
        self.runtime = runtime::ask(&self.host, self.pod_name.as_deref()).await.or(self.runtime.take());
        delivery.has_cdi = self.runtime.as_ref().is_some_and(|runtime| runtime.has_cdi);
        let toolkit = Toolkit::find(&self.host, self.runtime.as_ref());
        delivery.warnings.extend(toolkit.config_error.clone().map(|cause| Problem::ToolkitFailed { cause }));
        let choice = self.facts(needs, &toolkit).choose()?;
        delivery.variable = choice.variable;
        delivery.warnings.extend(choice.warning);
        let chosen = Some((needs.settings.list_strategies.clone(), choice.route));
        if chosen != self.logged {
            info!(route = ?choice.route, variable = ?choice.variable, "chose how tasks get the driver");
            self.logged = chosen;
        }

        match choice.route {
            // The toolkit may know of a driver that we cannot find on the host.
            Route::NvidiaRuntime if needs.installation.on_host.is_none() => {}
            Route::NvidiaRuntime => {
                // Only to learn whether they are there.
                driver_mounts(needs, &toolkit)?;
            }
            Route::ToolkitSpec => self.name_spec(needs, delivery, WhoseSpec::Toolkits),
            Route::OwnSpec => self.add_own_spec(needs, &toolkit, delivery).await?,
            Route::Mounts => delivery.mounts = driver_mounts(needs, &toolkit)?,
        }
        if needs.settings.uses(ListStrategy::Auto) && choice.route != Route::NvidiaRuntime {
            let extras = plain_files::extras(&self.host, &needs.settings.extras);
            delivery.device_nodes.extend(extras.device_nodes);
            delivery.mounts.extend(extras.mounts);
        }
        Ok(())
    }

    fn facts<'a>(&'a mut self, needs: &'a Needs, toolkit: &'a Toolkit) -> Facts<'a> {
        let runtime_kind = toolkit.runtime.as_ref().and_then(|config| config.cdi_kind.as_deref());
        let uses_cdi = needs.settings.uses_cdi();
        if uses_cdi || runtime_kind.is_some() {
            self.node_specs.refresh(&self.host);
        }
        // A dead GPU may well be missing from a spec. With none watched, all are tried, so that the route stays as it was.
        let has_watched = needs.watched_devices().next().is_some();
        let check = |kind: &str| {
            let mut devices = needs.devices.iter().filter(|device| device.is_watched || !has_watched);
            devices.try_for_each(|device| self.node_specs.check(&self.host, kind, &device.toolkit_id, &device.files))
        };
        Facts {
            strategies: &needs.settings.list_strategies,
            runtime: self.runtime.as_ref(),
            nvidia_runtime: toolkit.runtime.as_ref(),
            id_error: runtime_kind.and_then(|kind| check(kind).err()),
            has_toolkit_spec: uses_cdi && check(TOOLKIT_KIND).is_ok(),
        }
    }

    async fn add_own_spec(&mut self, needs: &Needs, toolkit: &Toolkit, delivery: &mut Delivery) -> Result<(), Problem> {
        let mounts = driver_mounts(needs, toolkit)?;
        let plain = ContainerEdits { device_nodes: delivery.device_nodes.clone(), mounts, ..ContainerEdits::default() };
        let mut base = Spec::default();
        base.container_edits = plain.clone();
        // `nvidia-ctk` fails where it can open no GPU.
        if let Some(ctk) = toolkit.ctk.as_ref().filter(|_| needs.watched_devices().next().is_some()) {
            match self.own_spec.generate(&self.host, ctk, needs, &delivery.dev_root, &plain).await {
                Ok(generated) => base = generated,
                Err(problem) => delivery.warnings.push(problem),
            }
        }

        let is_auto = needs.settings.uses(ListStrategy::Auto);
        let voids_variable = !is_auto || delivery.variable == Variable::Void;
        match self.own_spec.write(&Spec::own(&base, &needs.devices, &delivery.dev_root, voids_variable)) {
            Ok(()) => self.name_spec(needs, delivery, WhoseSpec::Ours),
            Err(problem) if is_auto => {
                delivery.warnings.push(problem);
                delivery.mounts = plain.mounts;
            }
            Err(problem) => return Err(problem),
        }
        Ok(())
    }

    fn name_spec(&self, needs: &Needs, delivery: &mut Delivery, spec: WhoseSpec) {
        let settings = &needs.settings;
        let mut extra_names = Vec::new();
        for extra in settings.extras.iter().filter(|_| settings.uses_cdi()) {
            let kind = format!("nvidia.com/{extra}");
            match self.node_specs.check(&self.host, &kind, "all", &[]) {
                Ok(()) => extra_names.push(format!("{kind}=all")),
                Err(cause) => delivery.warnings.push(Problem::ExtraSpecIncomplete { cause, extra }),
            }
        }
        let in_field = settings.uses(ListStrategy::Auto) || settings.uses(ListStrategy::CdiCri);
        delivery.cdi =
            Some(Cdi { spec, in_field, in_annotation: settings.uses(ListStrategy::CdiAnnotations), extra_names });
    }
}

fn driver_mounts(needs: &Needs, toolkit: &Toolkit) -> Result<Vec<Mount>, Problem> {
    let files = installation::files(&needs.installation, &needs.driver_version);
    let files = files.map_err(|cause| Problem::NoDriverLibraries { cause: cause.to_string() })?;
    let toolkit_folder = toolkit.runtime.as_ref().map(|_| needs.installation.library_folder());
    Ok(plain_files::driver_mounts(&files, toolkit_folder.as_deref()))
}
