//! gpuslot on a real cluster, as `helm install` leaves it. `tests/cluster/run` starts these.

mod allocation;
mod certificates;
mod controllers;
mod devices;
mod doctor;
mod dra;
mod engines;
mod faults;
mod install;
mod integrations;
mod lab;
mod launcher;
mod lease;
mod migration;
mod node;
mod objects;
#[path = "../common/processes.rs"]
#[allow(dead_code, reason = "the plugin's tests use the rest")]
mod processes;
mod released;
mod requests;
mod security;
mod shares;
mod soak;
mod stacks;
mod survival;
mod usage;
mod values;
mod visibility;
#[path = "../common/wait.rs"]
mod wait;
