//! This process's rank on its node, from its flags or its launcher.

use crate::number::{self, NumberError};

/// One launcher may run inside another, so the innermost comes first.
const LAUNCHERS: [Launcher; 8] = [
    Launcher { rank_variable: "LOCAL_RANK", size: SizeSource::Variable("LOCAL_WORLD_SIZE") },
    Launcher { rank_variable: "OMPI_COMM_WORLD_LOCAL_RANK", size: SizeSource::Variable("OMPI_COMM_WORLD_LOCAL_SIZE") },
    Launcher { rank_variable: "MPI_LOCALRANKID", size: SizeSource::Variable("MPI_LOCALNRANKS") },
    Launcher { rank_variable: "MV2_COMM_WORLD_LOCAL_RANK", size: SizeSource::Variable("MV2_COMM_WORLD_LOCAL_SIZE") },
    Launcher { rank_variable: "MVP_COMM_WORLD_LOCAL_RANK", size: SizeSource::Variable("MVP_COMM_WORLD_LOCAL_SIZE") },
    Launcher { rank_variable: "PALS_LOCAL_RANKID", size: SizeSource::Variable("PALS_LOCAL_SIZE") },
    Launcher { rank_variable: "FLUX_TASK_LOCAL_ID", size: SizeSource::Flux },
    Launcher { rank_variable: "SLURM_LOCALID", size: SizeSource::Slurm },
];

/// What the flags say. The launcher's variables are read only when a binding needs them.
pub struct Rank {
    pub given: Option<usize>,
    pub given_size: Option<usize>,
}

/// A rank, and how many ranks its node has. The rank is less than the size.
pub struct Place {
    pub rank: usize,
    pub size: usize,
}

struct Launcher {
    rank_variable: &'static str,
    size: SizeSource,
}

/// How a launcher tells the number of ranks on this node.
enum SizeSource {
    Variable(&'static str),
    Flux,
    Slurm,
}

#[derive(Debug, thiserror::Error)]
pub enum RankError {
    #[error("{name}: {cause}")]
    Variable { name: &'static str, cause: NumberError },
    #[error("Slurm's tasks per node, {list:?}: {cause}")]
    SlurmList { list: String, cause: NumberError },
    #[error("this binding needs the local rank: start under mpirun, Slurm, Flux or torchrun, or give --rank")]
    NoRank,
    #[error("this binding needs the number of ranks on this node, which the launcher does not tell; give --size")]
    NoSize,
    #[error("rank {rank} is outside a size of {size}; ranks count from 0 on each node")]
    Outside { rank: usize, size: usize },
}

impl Rank {
    pub fn rank(&self) -> Result<usize, RankError> {
        if let Some(rank) = self.given {
            return Ok(rank);
        }
        let launcher = innermost_launcher().ok_or(RankError::NoRank)?;
        read(launcher.rank_variable, number::whole)?.ok_or(RankError::NoRank)
    }

    pub fn place(&self) -> Result<Place, RankError> {
        let rank = self.rank()?;
        let size = self.size()?;
        if rank >= size {
            return Err(RankError::Outside { rank, size });
        }
        Ok(Place { rank, size })
    }

    fn size(&self) -> Result<usize, RankError> {
        if let Some(size) = self.given_size {
            return Ok(size);
        }
        let launcher = innermost_launcher().ok_or(RankError::NoSize)?;
        let size = match launcher.size {
            SizeSource::Variable(name) => read(name, number::positive)?,
            SizeSource::Flux => flux_size()?,
            SizeSource::Slurm => slurm_size()?,
        };
        size.ok_or(RankError::NoSize)
    }
}

fn innermost_launcher() -> Option<&'static Launcher> {
    let mut launchers = LAUNCHERS.iter().enumerate();
    let is_at_work = |(position, launcher): &(usize, &Launcher)| {
        variable(launcher.rank_variable).is_some() && !launcher.is_copy_of_any(&LAUNCHERS[position + 1..])
    };
    launchers.find(is_at_work).map(|(_, launcher)| launcher)
}

impl Launcher {
    /// Enroot and many scripts copy an outer launcher's rank into `LOCAL_RANK`, and leave out the size.
    fn is_copy_of_any(&self, outer: &[Self]) -> bool {
        let lacks_size = matches!(self.size, SizeSource::Variable(name) if variable(name).is_none());
        lacks_size && outer.iter().any(|other| variable(other.rank_variable) == variable(self.rank_variable))
    }
}

/// A blank variable counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

fn read(name: &'static str, parse: fn(&str) -> Result<usize, NumberError>) -> Result<Option<usize>, RankError> {
    let Some(value) = variable(name) else {
        return Ok(None);
    };
    parse(&value).map(Some).map_err(|cause| RankError::Variable { name, cause })
}

/// Flux tells only the job's totals, which give the size where the tasks divide evenly.
fn flux_size() -> Result<Option<usize>, RankError> {
    let tasks = read("FLUX_JOB_SIZE", number::positive)?;
    let nodes = read("FLUX_JOB_NNODES", number::positive)?;
    match (tasks, nodes) {
        (Some(tasks), Some(nodes)) if tasks % nodes == 0 => Ok(Some(tasks / nodes)),
        _ => Ok(None),
    }
}

/// Slurm lists each node's tasks: `4(x2),3` is two nodes with four, and then one with three.
fn slurm_size() -> Result<Option<usize>, RankError> {
    let list = variable("SLURM_STEP_TASKS_PER_NODE").or_else(|| variable("SLURM_TASKS_PER_NODE")).unwrap_or_default();
    let this_node = read("SLURM_NODEID", number::whole)?.unwrap_or(0);
    let in_list = |cause| RankError::SlurmList { list: list.clone(), cause };
    let mut nodes_so_far = 0;
    for entry in list.split_terminator(',') {
        let (tasks, nodes) = entry.trim_end_matches(')').split_once("(x").unwrap_or((entry, "1"));
        let tasks = number::positive(tasks).map_err(in_list)?;
        nodes_so_far += number::positive(nodes).map_err(in_list)?;
        if this_node < nodes_so_far {
            return Ok(Some(tasks));
        }
    }
    Ok(None)
}
