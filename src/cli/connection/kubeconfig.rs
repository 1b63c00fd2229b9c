//! The user's kubeconfig files: the context to use, and the place where its user's login is kept.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kube::Config;
use kube::config::{Cluster, KubeConfigOptions, Kubeconfig};

/// The `config` of a user's `auth-provider`.
pub type ProviderSettings = HashMap<String, String>;

/// The context that the flags name, or else the current one.
pub struct Chosen {
    /// Its `proxy_url` is empty.
    pub config: Config,
    pub proxy_url: Option<String>,
    pub user: User,
}

/// An entry of `users`, in the first of the files that has one of that name.
pub struct User {
    name: String,
    files: Vec<PathBuf>,
}

impl Chosen {
    pub async fn read(file: Option<&Path>, context: Option<&str>) -> Result<Self> {
        let files = file.map_or_else(usual_files, |file| vec![file.into()]);
        let mut merged = Kubeconfig::default();
        for file in &files {
            merged = merged.merge(Kubeconfig::read_from(file)?)?;
        }
        let name = context.map(String::from).or(merged.current_context.clone());
        let entry = merged.contexts.iter().find(|entry| Some(&entry.name) == name.as_ref());
        // kube says what is missing, below.
        let context = entry.and_then(|entry| entry.context.clone()).unwrap_or_default();

        // With no proxy-url, kube would read HTTPS_PROXY, and fail on forms that kubectl takes.
        let cluster = cluster_named(&mut merged, &context.cluster);
        let proxy_url = cluster.and_then(|cluster| cluster.proxy_url.replace("unused".into()));
        let proxy_url = proxy_url.filter(|address| !address.trim().is_empty());
        let options = KubeConfigOptions { context: name, ..KubeConfigOptions::default() };
        let mut config = Config::from_custom_kubeconfig(merged, &options).await?;
        config.proxy_url = None;
        if let Some(told_to_plugin) = config.auth_info.exec.as_mut().and_then(|exec| exec.cluster.as_mut()) {
            told_to_plugin.proxy_url.clone_from(&proxy_url);
        }
        Ok(Self { config, proxy_url, user: User { name: context.user.unwrap_or_default(), files } })
    }
}

/// Those of `KUBECONFIG`, or else the one in the home folder.
fn usual_files() -> Vec<PathBuf> {
    let list = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let mut files: Vec<PathBuf> = std::env::split_paths(&list).filter(|file| !file.as_os_str().is_empty()).collect();
    if files.is_empty() {
        files.extend(std::env::home_dir().map(|home| home.join(".kube").join("config")));
    }
    // kubectl passes over those that are missing. If all are, the error names the first.
    if files.iter().any(|file| file.exists()) {
        files.retain(|file| file.exists());
    }
    files
}

fn cluster_named<'a>(kubeconfig: &'a mut Kubeconfig, name: &str) -> Option<&'a mut Cluster> {
    kubeconfig.clusters.iter_mut().find(|entry| entry.name == name)?.cluster.as_mut()
}

impl User {
    /// As they are on disk now.
    pub fn provider_settings(&self) -> Option<ProviderSettings> {
        let mut kubeconfig = Kubeconfig::read_from(self.file()?).ok()?;
        self.provider_settings_in(&mut kubeconfig).cloned()
    }

    /// Writes the file anew, as kubectl does: every value stays, and comments go.
    pub fn save_provider_settings(&self, settings: &ProviderSettings) -> Result<()> {
        let file = self.file().context("no kubeconfig file has the user any more")?;
        self.save_in(file, settings).with_context(|| format!("cannot write {}", file.display()))
    }

    fn save_in(&self, file: &Path, settings: &ProviderSettings) -> Result<()> {
        // Not `read_from`, which makes every path absolute.
        let mut kubeconfig = Kubeconfig::from_yaml(fs::read_to_string(file)?.trim_start_matches('\u{feff}'))?;
        let stored = self.provider_settings_in(&mut kubeconfig).context("its user has no auth-provider any more")?;
        stored.clone_from(settings);
        replace(file, &serde_saphyr::to_string(&kubeconfig)?)
    }

    fn file(&self) -> Option<&PathBuf> {
        let has_user = |kubeconfig: Kubeconfig| kubeconfig.auth_infos.iter().any(|entry| entry.name == self.name);
        self.files.iter().find(|file| Kubeconfig::read_from(file).is_ok_and(has_user))
    }

    fn provider_settings_in<'a>(&self, kubeconfig: &'a mut Kubeconfig) -> Option<&'a mut ProviderSettings> {
        let entry = kubeconfig.auth_infos.iter_mut().find(|entry| entry.name == self.name)?;
        Some(&mut entry.auth_info.as_mut()?.auth_provider.as_mut()?.config)
    }
}

/// All at once, so that a full disk cannot cost the user the file. Links to it, its owner and its mode stay.
fn replace(file: &Path, text: &str) -> Result<()> {
    let file = file.canonicalize()?;
    // Opened for writing, since a rename would replace even a file that the user has made read-only.
    let before = File::options().write(true).open(&file)?.metadata()?;
    let mut draft = tempfile::NamedTempFile::new_in(file.parent().context("it is no file")?)?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().set_permissions(before.permissions())?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        fchown(draft.as_file(), Some(before.uid()), Some(before.gid()))?;
    }
    draft.as_file().sync_all()?;
    draft.persist(&file)?;
    Ok(())
}
