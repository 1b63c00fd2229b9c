//! The front end that offers the node's devices through Dynamic Resource Allocation.
//!
//! It keeps the node's ResourceSlice in step with the latest snapshot, and prepares the claims that the scheduler has
//! given devices of it. On a node that has never been in DRA mode it opens no socket and makes no call.

mod front_end;
mod ledger;
mod own_slice;
mod publisher;
mod service;
mod shares;
mod sockets;

use anyhow::Result;
use tokio::sync::watch;

use crate::node::Input;
pub use front_end::{DraOptions, FrontEnd};
use ledger::Ledger;

/// Runs until the agent has gone.
pub async fn run(mut front_end: FrontEnd) -> Result<()> {
    let ledger = Ledger::open(front_end.cdi_dir.clone(), front_end.bookings.clone()).await?;
    if !ledger.is_empty() {
        front_end.inputs.send(Input::ClaimsFound).await?;
    }
    front_end.snapshots.wait_for(|snapshot| snapshot.claims.is_some()).await?;
    let (registration_sender, registration) = watch::channel(sockets::Registration::Awaited);
    // The sockets stay after a change of mode, since a pod cannot go until its claim has been unprepared.
    tokio::select! {
        ended = sockets::serve(front_end.clone(), ledger, registration_sender) => ended,
        ended = publisher::run(front_end, registration) => ended,
    }
}
