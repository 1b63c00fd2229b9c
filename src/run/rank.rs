//! This process's rank on its node, from its flags or its launcher.

use crate::binding::{number, positive};

/// The variables for local rank and size. One launcher may run inside another, so the innermost comes first.
const LAUNCHERS: [(&str, Option<&str>); 5] = [
    ("LOCAL_RANK", Some("LOCAL_WORLD_SIZE")),
    ("OMPI_COMM_WORLD_LOCAL_RANK", Some("OMPI_COMM_WORLD_LOCAL_SIZE")),
    ("MPI_LOCALRANKID", Some("MPI_LOCALNRANKS")),
    ("FLUX_TASK_LOCAL_ID", None),
    ("SLURM_LOCALID", None),
];

pub struct Rank {
    pub given: Option<usize>,
    pub given_size: Option<usize>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn read(name: &str, parse: fn(&str) -> Result<usize, String>) -> Result<Option<usize>, String> {
    variable(name).map(|value| parse(&value).map_err(|cause| format!("{name}: {cause}"))).transpose()
}

fn launcher() -> Option<(&'static str, Option<&'static str>)> {
    LAUNCHERS.into_iter().find(|(rank, _)| variable(rank).is_some())
}

/// Flux tells only the job's totals, which give the size where the tasks divide evenly.
fn flux_size() -> Result<Option<usize>, String> {
    let totals = read("FLUX_JOB_SIZE", positive)?.zip(read("FLUX_JOB_NNODES", positive)?);
    Ok(totals.filter(|(tasks, nodes)| tasks % nodes == 0).map(|(tasks, nodes)| tasks / nodes))
}

/// Slurm lists each node's tasks, as in `4(x2),3`.
fn slurm_size() -> Result<Option<usize>, String> {
    let list = variable("SLURM_STEP_TASKS_PER_NODE").or_else(|| variable("SLURM_TASKS_PER_NODE")).unwrap_or_default();
    let mut node = read("SLURM_NODEID", number)?.unwrap_or(0);
    for entry in list.split_terminator(',') {
        let (tasks, nodes) = entry.trim_end_matches(')').split_once("(x").unwrap_or((entry, "1"));
        let both = positive(tasks).and_then(|tasks| Ok((tasks, positive(nodes)?)));
        let (tasks, nodes) = both.map_err(|cause| format!("Slurm's tasks per node, {list:?}: {cause}"))?;
        match node.checked_sub(nodes) {
            Some(later) => node = later,
            None => return Ok(Some(tasks)),
        }
    }
    Ok(None)
}

impl Rank {
    pub fn rank(&self) -> Result<usize, String> {
        let from_launcher = || launcher().map_or(Ok(None), |(name, _)| read(name, number));
        let rank = if self.given.is_some() { self.given } else { from_launcher()? };
        rank.ok_or_else(|| {
            "this binding needs the local rank: start under Open MPI, MPICH, Slurm, Flux or torchrun, or give --rank"
                .into()
        })
    }

    pub fn rank_and_size(&self) -> Result<(usize, usize), String> {
        let rank = self.rank()?;
        let size = match (self.given_size, launcher()) {
            (None, Some((_, Some(name)))) => read(name, positive)?,
            (None, Some(("FLUX_TASK_LOCAL_ID", _))) => flux_size()?,
            (None, Some(_)) => slurm_size()?,
            (given, _) => given,
        };
        match size {
            Some(size) if rank < size => Ok((rank, size)),
            Some(size) => Err(format!("rank {rank} is outside a size of {size}; ranks count from 0 on each node")),
            None => Err(
                "this binding needs the number of ranks on this node, which the launcher does not tell; give --size"
                    .into(),
            ),
        }
    }
}
