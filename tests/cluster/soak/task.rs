//! The soak's tasks, which check the GPUs that they get.

use std::collections::BTreeMap;
use std::fs::{self, File};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::lab::*;
use crate::objects::*;
use crate::wait::{until, until_contains, until_eq};

/// A task locks a file for each of its GPUs. The kernel drops those locks however the task ends.
/// A file under `out` lists the tasks that were admitted before its GPU was taken out.
/// At its end a task waits while its first GPU's gate is locked, and says so for each of its GPUs.
const TASK: &str = r#"
cd /soak; descriptor=3
set -- $(echo ${GPUSLOT_UUIDS:-$NVIDIA_VISIBLE_DEVICES} | tr , ' ')
for uuid; do
  eval "exec $descriptor>>held/$uuid"
  flock --nonblock $descriptor || echo "$HOSTNAME shares $uuid" >>violations
  descriptor=$((descriptor + 1))
  [ -e out/$uuid ] && admitted=$(cat out/$uuid) && ! echo "$admitted" | grep -qx $HOSTNAME &&
    echo "$HOSTNAME got $uuid, which was out" >>violations
done
[ $# = "$WANTED" ] || echo "$HOSTNAME got $# GPUs" >>violations
echo checked
sleep $SECONDS_HELD
flock --shared --nonblock gates/$1 true && exit
for uuid; do echo $1 >waiting/$uuid; done
flock --shared gates/$1 true
"#;

/// The folder that every task has at `/soak`.
pub struct Checks(TempDir);

impl Checks {
    pub fn new() -> Self {
        let folder = tempfile::tempdir_in(lab_folder()).unwrap();
        for name in ["held", "out", "gates", "waiting"] {
            fs::create_dir(folder.path().join(name)).unwrap();
        }
        Self(folder)
    }

    pub fn violations(&self) -> String {
        fs::read_to_string(self.0.path().join("violations")).unwrap_or_default()
    }

    pub fn pod(&self, name: &str, request: &str, count: u8, seconds_held: f32) -> Value {
        let variables = [("WANTED", count.to_string()), ("SECONDS_HELD", format!("{seconds_held:.1}"))];
        let container = json!({
            "name": "main", "image": DEBIAN_IMAGE, "command": ["sh", "-c", TASK],
            "env": variables.map(|(name, value)| json!({"name": name, "value": value})),
            "volumeMounts": [{"name": "soak", "mountPath": "/soak"}],
        });
        annotated(name, request)
            .with("/spec/containers", json!([container]))
            .with("/spec/volumes", json!([{"name": "soak", "hostPath": {"path": self.0.path()}}]))
    }

    /// Returns once each of these GPUs has a task that waits at its gate, and then lets only that of `first` end.
    /// The others may end when the result is dropped.
    pub fn end_only(&self, first: &str, uuids: &[String]) -> Vec<File> {
        let mut gates = BTreeMap::new();
        for uuid in uuids {
            fs::write(self.0.path().join("waiting").join(uuid), "").unwrap();
        }
        for uuid in uuids {
            let gate = File::create(self.0.path().join("gates").join(uuid)).unwrap();
            gate.lock().unwrap();
            gates.insert(uuid.as_str(), gate);
        }
        let gate_of = |uuid: &str| fs::read_to_string(self.0.path().join("waiting").join(uuid)).unwrap();
        for uuid in uuids {
            until("a task to wait at its gate", || gate_of(uuid), |gate| !gate.is_empty());
        }
        gates.remove(gate_of(first).trim_end());
        gates.into_values().collect()
    }

    /// Runs `meanwhile`, during which only the `admitted` tasks may have the GPU.
    pub fn with_gpu_out(&self, uuid: &str, admitted: &str, meanwhile: impl FnOnce()) {
        // Renamed into place, so that no task reads half of the list.
        let (draft, mark) = (self.0.path().join("draft"), self.0.path().join("out").join(uuid));
        fs::write(&draft, admitted).unwrap();
        fs::rename(&draft, &mark).unwrap();
        meanwhile();
        fs::remove_file(mark).unwrap();
    }
}

#[test]
fn the_check_sees_two_tasks_on_one_gpu_and_one_that_is_out_and_is_not_misled_by_a_killed_task() {
    let node = Node::A100;
    let mut lab = Lab::using(&[node]);
    node.use_config(&mut lab, "shared");
    let request = "a100-40gb, shared: true";
    until_eq(|| lab.dry_run(&annotated("probe", request)).code, Some(0));
    let checks = Checks::new();
    let start = |name: &str| {
        lab.create(&checks.pod(name, request, 1, 3600.0));
        until_contains(|| lab.kubectl(&format!("logs {name}")).out, "checked");
    };

    // Its shell is process 1 and ignores the request to stop, so it is killed.
    start("killed");
    lab.kubectl("delete pod killed").ok();
    let uuid = &node.machine().gpus[0].uuid;
    checks.with_gpu_out(uuid, "first\n", || {
        start("first");
        assert_eq!(checks.violations(), "");
        start("second");
    });
    assert_eq!(checks.violations(), format!("second shares {uuid}\nsecond got {uuid}, which was out\n"));
}
