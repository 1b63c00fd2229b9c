//! Somebody with a kubeconfig, who runs `gpuslot status`.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};

use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use crate::mocks::certificate_data;
use crate::mocks::cluster::MODEL;
use crate::wait::until;

pub const GPUSLOT: &str = env!("CARGO_BIN_EXE_gpuslot");

pub struct User {
    pub folder: TempDir,
}

/// It is killed when it is dropped.
pub struct Process {
    child: Child,
    /// Standard output and standard error together.
    printed: NamedTempFile,
}

impl User {
    pub fn of(server: &str) -> Self {
        Self::with(server, json!({}), json!({}))
    }

    /// `cluster` and `user` are fields of the kubeconfig's entries.
    pub fn with(server: &str, mut cluster: Value, user: Value) -> Self {
        json_patch::merge(&mut cluster, &json!({"server": server, "certificate-authority-data": certificate_data()}));
        let config = json!({
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        });
        let user = Self { folder: tempfile::tempdir().unwrap() };
        user.write(&config);
        user
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join("kubeconfig")
    }

    pub fn read(&self) -> Value {
        serde_saphyr::from_str(&fs::read_to_string(self.kubeconfig()).unwrap()).unwrap()
    }

    /// All at once, since a command may be reading it.
    pub fn write(&self, config: &Value) {
        let draft = self.folder.path().join("draft");
        fs::write(&draft, config.to_string()).unwrap();
        fs::rename(draft, self.kubeconfig()).unwrap();
    }

    pub fn run(&self, line: &str, variables: &[(&str, &str)]) -> Process {
        let mut command = Command::new(GPUSLOT);
        command.env_clear().env("KUBECONFIG", self.kubeconfig()).envs(variables.iter().copied());
        Process::start(command.args(line.split(' ')))
    }

    pub fn status(&self, variables: &[(&str, &str)]) -> Process {
        self.run("status", variables)
    }
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let printed = NamedTempFile::new().unwrap();
        let append = || File::options().append(true).open(printed.path()).unwrap();
        Self { child: command.stdout(append()).stderr(append()).spawn().unwrap(), printed }
    }

    /// Returns what it printed.
    #[track_caller]
    pub fn assert_lists_the_gpu(self) -> String {
        self.assert_ends(0, MODEL)
    }

    #[track_caller]
    pub fn assert_fails(self, cause: &str) -> String {
        self.assert_ends(2, cause)
    }

    #[track_caller]
    fn assert_ends(mut self, code: i32, text: &str) -> String {
        let status = until("it to end", || self.child.try_wait().unwrap(), Option::is_some).unwrap();
        let printed = self.printed();
        assert!(status.code() == Some(code) && printed.contains(text), "{status}, and not {text:?}: {printed}");
        printed
    }

    /// It must go on running meanwhile.
    #[track_caller]
    pub fn await_text(&mut self, text: &str) -> String {
        let look = || {
            assert_eq!(self.child.try_wait().unwrap(), None, "it ended: {}", self.printed());
            self.printed()
        };
        until(text, look, |printed| printed.contains(text))
    }

    fn printed(&self) -> String {
        fs::read_to_string(self.printed.path()).unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
