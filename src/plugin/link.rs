//! What the child tells the parent, so that the parent can act for it after a crash.
//!
//! Each report is one datagram on the child's standard input, and replaces the last.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use tokio::io::Interest;
use tokio::net::UnixDatagram;

use crate::node::Counts;

/// Linux passes no more in one message. There is one for each resource name.
const MAX_CONNECTIONS: usize = 253;
const ROOM_FOR_CONNECTIONS: usize = rustix::cmsg_space!(ScmRights(MAX_CONNECTIONS));
/// For as many names of the greatest length.
const MAX_COUNTS_SIZE: usize = 96 << 10;

#[derive(Default)]
pub struct Report {
    /// What the scheduler counts on.
    pub counts: Counts,
    /// Copies of the child's connections with kubelet, which sees no end of them while these are open.
    pub connections: Vec<OwnedFd>,
}

/// It never waits.
pub fn send(counts: &Counts, connections: &[BorrowedFd]) -> io::Result<()> {
    let mut room = [MaybeUninit::uninit(); ROOM_FOR_CONNECTIONS];
    let mut attached = SendAncillaryBuffer::new(&mut room);
    attached.push(SendAncillaryMessage::ScmRights(connections));
    sendmsg(io::stdin(), &[IoSlice::new(&serde_json::to_vec(counts)?)], &mut attached, SendFlags::DONTWAIT)?;
    Ok(())
}

pub async fn receive(socket: &UnixDatagram) -> io::Result<Report> {
    socket.async_io(Interest::READABLE, || try_receive(socket)).await
}

fn try_receive(socket: &UnixDatagram) -> io::Result<Report> {
    let mut text = vec![0; MAX_COUNTS_SIZE];
    let mut room = [MaybeUninit::uninit(); ROOM_FOR_CONNECTIONS];
    let mut attached = RecvAncillaryBuffer::new(&mut room);
    let received = recvmsg(socket, &mut [IoSliceMut::new(&mut text)], &mut attached, RecvFlags::CMSG_CLOEXEC)?;
    let mut connections = Vec::new();
    for message in attached.drain() {
        if let RecvAncillaryMessage::ScmRights(descriptors) = message {
            connections.extend(descriptors);
        }
    }
    Ok(Report { counts: serde_json::from_slice(&text[..received.bytes])?, connections })
}
