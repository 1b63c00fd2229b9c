//! Puts `gpuslot-run` on the host, where GPU containers can mount it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::state_folder::{CHECK_PERIOD, StateFolder};
use crate::node::Input;

const FOLDER: &str = "bin";
const PROGRAM: &str = "gpuslot-run";
/// No GPU is offered until the copy ends or this has passed.
const COPY_TIMEOUT: Duration = Duration::from_secs(2);

/// Tells the node of the folder to mount, and puts the program back whenever it is missing.
pub async fn install(state: StateFolder, inputs: mpsc::Sender<Input>) -> Result<()> {
    // Its path never changes, because kubelet replays an old allocation when a container restarts.
    let to_mount = state.path.join(FOLDER);
    let tell = async |is_there: bool| inputs.send(Input::RunFolder(is_there.then(|| to_mount.clone()))).await;
    let first = state.clone();
    let mut copying = spawn_blocking(move || install_in(&first));
    let mut is_there = match timeout(COPY_TIMEOUT, &mut copying).await {
        Ok(is_there) => is_there?,
        Err(_) => {
            warn!("copying {PROGRAM} is slow, so containers lack it until that ends");
            tell(false).await?;
            copying.await?
        }
    };
    tell(is_there).await?;
    loop {
        sleep(CHECK_PERIOD).await;
        let state = state.clone();
        let is_there_now = spawn_blocking(move || restore_in(&state)).await?;
        if is_there_now != is_there {
            is_there = is_there_now;
            tell(is_there).await?;
        }
    }
}

/// Returns whether the folder has the program, even an earlier copy.
fn install_in(state: &StateFolder) -> bool {
    let folder = state.current().join(FOLDER);
    if let Err(cause) = copy_to(&folder.join(PROGRAM)) {
        warn!(%cause, ?folder, "cannot copy {PROGRAM} from beside this program; containers get the earlier copy, or none");
    }
    folder.join(PROGRAM).is_file()
}

fn restore_in(state: &StateFolder) -> bool {
    let folder = state.current().join(FOLDER);
    folder.join(PROGRAM).is_file() || copy_to(&folder.join(PROGRAM)).is_ok()
}

/// Does nothing if the same program is there already.
pub fn copy_to(installed: &Path) -> io::Result<()> {
    let source = std::env::current_exe()?.with_file_name(PROGRAM);
    let folder = installed.parent().unwrap_or(installed);
    if let Ok(present) = fs::read(installed)
        && present == fs::read(&source)?
    {
        return Ok(());
    }
    let mut program = File::open(source)?;
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    io::copy(&mut program, draft.as_file_mut())?;
    draft.as_file().set_permissions(fs::Permissions::from_mode(0o755))?;
    // No wait for the disk: a copy that a crash has torn is replaced at the next start, before it is mounted.
    Ok(draft.into_temp_path().persist(installed)?)
}
