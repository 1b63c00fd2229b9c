//! `gpuslot webhook` as a process, on a stand-in API server.

#[path = "../common/api_server.rs"]
mod api_server;
mod memory;
mod policy;
mod pools;
mod replica;
mod routes;
mod uploads;
#[path = "../common/wait.rs"]
mod wait;
