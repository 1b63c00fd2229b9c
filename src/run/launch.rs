//! From the command line to the command.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use clap::Parser;

use crate::arguments::Arguments;
use crate::binding::{Binding, BindingError};
use crate::claim::{self, ClaimError};
use crate::gpus::{AtHand, Gpu, NAMES_VARIABLE, NamedTwice, Source};
use crate::message::say;
use crate::rank::Rank;

// As `timeout` and `env` have them, so that they stand apart from the command's own.
const TIMED_OUT: u8 = 124;
const CANNOT_BIND: u8 = 125;
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Why the command did not start.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("--claim must set CUDA_VISIBLE_DEVICES, which --gpu-affinity=off forbids")]
    ClaimWithoutBinding,
    #[error(transparent)]
    Gpus(#[from] NamedTwice),
    #[error(transparent)]
    Binding(#[from] BindingError),
    #[error(transparent)]
    Claim(#[from] ClaimError),
    #[error("cannot run {program:?}: {cause}")]
    Exec { program: OsString, cause: io::Error },
}

impl Failure {
    fn exit_status(&self) -> u8 {
        match self {
            Self::Claim(ClaimError::TimedOut { .. }) => TIMED_OUT,
            Self::Exec { cause, .. } if cause.kind() == ErrorKind::NotFound => NOT_FOUND,
            Self::Exec { .. } => CANNOT_RUN,
            Self::ClaimWithoutBinding | Self::Gpus(_) | Self::Binding(_) | Self::Claim(_) => CANNOT_BIND,
        }
    }
}

/// Returns only if the command does not start.
pub fn run() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(message) => {
            let _ = message.print();
            return if message.use_stderr() { CANNOT_BIND.into() } else { ExitCode::SUCCESS };
        }
    };
    let failure = become_command(&arguments);
    say(&failure);
    failure.exit_status().into()
}

fn become_command(arguments: &Arguments) -> Failure {
    let program = arguments.command[0].clone();
    let mut command = Command::new(&program);
    command.args(&arguments.command[1..]);
    if let Err(failure) = bind(arguments, &mut command) {
        return failure;
    }
    let cause = command.exec();
    Failure::Exec { program, cause }
}

/// Chooses the command's GPUs, waiting for them if it claims some, and sets its variables.
fn bind(arguments: &Arguments, command: &mut Command) -> Result<(), Failure> {
    let binding = arguments.binding();
    if *binding == Binding::Off {
        return if arguments.claim.is_some() { Err(Failure::ClaimWithoutBinding) } else { Ok(()) };
    }
    let mut at_hand = AtHand::find()?;
    let rank = Rank { given: arguments.rank, given_size: arguments.size };
    // Before the claim, so that a mistake does not wait its turn first.
    let positions = binding.select(&rank, arguments.claim.unwrap_or(at_hand.gpus.len()))?;

    let to_divide = match arguments.claim {
        Some(count) => {
            at_hand.identify();
            let claimed = claim::claim(&at_hand.gpus, count, &arguments.lock_dir, arguments.timeout)?;
            command.envs(claimed.variables);
            claimed.gpus
        }
        None => at_hand.gpus.iter().collect(),
    };
    let chosen: Vec<&Gpu> = positions.into_iter().map(|position| to_divide[position]).collect();
    set_variables(command, &chosen, at_hand.source);
    if arguments.is_verbose() {
        print_binding(&rank, &chosen, &at_hand);
    }
    Ok(())
}

fn visible_devices(gpus: &[&Gpu]) -> String {
    if gpus.is_empty() {
        return "-1".into();
    }
    let names: Vec<&str> = gpus.iter().map(|gpu| gpu.name.as_str()).collect();
    names.join(",")
}

fn set_variables(command: &mut Command, chosen: &[&Gpu], source: Source) {
    command.env("CUDA_VISIBLE_DEVICES", visible_devices(chosen));
    // The caller's own list was written for the caller's own order.
    let keeps_order = source == Source::Caller && std::env::var_os("CUDA_DEVICE_ORDER").is_some();
    if !keeps_order {
        command.env("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
    }
    if source == Source::Allocation {
        // So that a gpuslot-run further in divides this share, and not the whole allocation.
        let uuids: Vec<&str> = chosen.iter().filter_map(|gpu| gpu.uuid.as_deref()).collect();
        command.env("GPUSLOT_UUIDS", uuids.join(","));
        command.env(NAMES_VARIABLE, visible_devices(chosen));
        command.env("GPUSLOT_COUNT", uuids.len().to_string());
    }
}

fn print_binding(rank: &Rank, chosen: &[&Gpu], at_hand: &AtHand) {
    let who = match rank.rank() {
        Ok(rank) => format!("rank {rank}: "),
        Err(_) => String::new(),
    };
    let share = format!("{} of the {} GPUs of {}", chosen.len(), at_hand.gpus.len(), at_hand.source);
    say(format!("{who}CUDA_VISIBLE_DEVICES={} ({share})", visible_devices(chosen)));
}
