//! Receiving reviews within a bound on memory, which a sender that stalls cannot keep from the others.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use axum::body::{Body, BodyDataStream};
use futures::StreamExt;
use tokio::sync::watch;

/// The API server takes objects of up to 3 MiB, and the review of an update carries two.
pub const MAX_BODY: usize = 7 << 20;
/// Bodies up to this size need no room, so they never wait.
pub const MAX_SMALL_BODY: usize = 64 << 10;
/// What is kept of a body that is too large. The API server writes the review's UID within it.
const HEAD_SIZE: usize = 512;
/// The bytes that larger bodies share. The oldest may go beyond it, or all could wait for each other half received.
const ROOM: usize = 2 * MAX_BODY;
/// How long a sender may keep us waiting, in all, before it loses its room to one that needs it. A review that fails
/// open has 3 s.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum UploadError {
    #[error("a review must arrive whole")]
    Broken,
    /// With its first bytes.
    #[error("a review may take at most {} MiB", MAX_BODY >> 20)]
    TooLarge { head: Vec<u8> },
    #[error("the review stalled for {} s while others needed its memory", PATIENCE.as_secs())]
    Stalled,
}

#[derive(Default)]
pub struct Uploads(watch::Sender<Ledger>);

#[derive(Default)]
struct Ledger {
    /// The large bodies that are in memory, by the order in which they became large.
    bookings: BTreeMap<u64, Booked>,
    next_number: u64,
}

#[derive(Default)]
struct Booked {
    bytes: usize,
    needs_more: bool,
}

/// A whole body. It keeps its room until it is dropped.
pub struct Upload {
    pub bytes: Vec<u8>,
    booking: Option<Booking>,
}

struct Booking {
    ledger: watch::Sender<Ledger>,
    number: u64,
}

impl Uploads {
    /// Room is booked as bytes come, so a length that is only claimed takes none.
    pub async fn receive(&self, body: Body) -> Result<Upload, UploadError> {
        let mut chunks = body.into_data_stream();
        let mut upload = Upload { bytes: Vec::new(), booking: None };
        let mut patience = PATIENCE;
        loop {
            let waiting_since = Instant::now();
            let chunk = tokio::select! {
                biased;
                chunk = chunks.next() => chunk,
                () = self.room_is_needed_after(patience), if upload.is_large() => return Err(UploadError::Stalled),
            };
            patience = patience.saturating_sub(waiting_since.elapsed());
            let Some(chunk) = chunk else {
                return Ok(upload);
            };
            let chunk = chunk.map_err(|_| UploadError::Broken)?;
            let size = upload.bytes.len() + chunk.len();
            if size > MAX_BODY {
                return Err(discard(upload, chunks).await);
            }
            if size > MAX_SMALL_BODY {
                upload.booking.get_or_insert_with(|| self.new_booking()).grow_to(size).await;
            }
            upload.bytes.extend_from_slice(&chunk);
        }
    }

    fn new_booking(&self) -> Booking {
        let mut number = 0;
        self.0.send_modify(|ledger| {
            number = ledger.next_number;
            ledger.next_number += 1;
            ledger.bookings.insert(number, Booked::default());
        });
        Booking { ledger: self.0.clone(), number }
    }

    async fn room_is_needed_after(&self, patience: Duration) {
        tokio::time::sleep(patience).await;
        let _ = self.0.subscribe().wait_for(|ledger| ledger.bookings.values().any(|booked| booked.needs_more)).await;
    }
}

/// Reads to the end, since a sender that is cut off would miss the answer.
async fn discard(upload: Upload, mut rest: BodyDataStream) -> UploadError {
    let head = upload.bytes.iter().copied().take(HEAD_SIZE).collect();
    drop(upload);
    while let Some(Ok(_)) = rest.next().await {}
    UploadError::TooLarge { head }
}

impl Upload {
    pub fn is_large(&self) -> bool {
        self.booking.is_some()
    }
}

impl Booking {
    async fn grow_to(&self, bytes: usize) {
        let mut changes = self.ledger.subscribe();
        while !self.try_to_grow(bytes) {
            let _ = changes.changed().await;
        }
    }

    /// The others are woken only when this begins to need more.
    fn try_to_grow(&self, bytes: usize) -> bool {
        let mut has_grown = false;
        self.ledger.send_if_modified(|ledger| {
            let is_oldest = ledger.bookings.keys().next() == Some(&self.number);
            let taken: usize = ledger.bookings.values().map(|booked| booked.bytes).sum();
            let own = ledger.bookings.get_mut(&self.number).expect("a booking is in the ledger until it is dropped");
            has_grown = is_oldest || taken - own.bytes + bytes <= ROOM;
            if has_grown {
                own.bytes = bytes;
            }
            let needed_more = std::mem::replace(&mut own.needs_more, !has_grown);
            own.needs_more && !needed_more
        });
        has_grown
    }
}

impl Drop for Booking {
    fn drop(&mut self) {
        self.ledger.send_modify(|ledger| _ = ledger.bookings.remove(&self.number));
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn when_half_received_bodies_fill_the_room_the_oldest_goes_on_and_makes_way() {
        let uploads = Uploads::default();
        let [oldest, second, third] = [(); 3].map(|()| uploads.new_booking());
        assert!([&oldest, &second, &third].iter().all(|booking| booking.try_to_grow(ROOM / 3)));

        let mut waiting = Box::pin(third.grow_to(MAX_BODY));
        assert!((&mut waiting).now_or_never().is_none());
        assert!(oldest.try_to_grow(MAX_BODY));
        drop(oldest);
        assert!(waiting.now_or_never().is_some());
    }
}
