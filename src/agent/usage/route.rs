//! Serves the node's records. They are read and sent a piece at a time, so an answer of any size takes little memory.

use std::borrow::Cow;
use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use serde::Deserialize;
use tokio::sync::{Semaphore, watch};
use tokio::task::spawn_blocking;

use super::metering::Latest;
use super::storage::Storage;
use crate::api::usage::{KEY_HEADER, Query, Task};

const PIECE_SIZE: usize = 64 << 10;

#[derive(Clone)]
pub struct Records {
    pub(super) storage: Storage,
    pub(super) latest: watch::Receiver<Latest>,
    pub(super) hides_names: bool,
    /// Whoever sends it sees the names all the same.
    pub(super) key: Option<String>,
    /// However many ask, one piece is read at a time.
    pub(super) turn: Arc<Semaphore>,
}

/// As much of a record as it takes to choose it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Heading<'a> {
    #[serde(borrow)]
    namespace: Cow<'a, str>,
    #[serde(borrow)]
    pod: Cow<'a, str>,
    #[serde(borrow)]
    container: Cow<'a, str>,
    pod_uid: Option<&'a str>,
    start: Timestamp,
    end: Option<Timestamp>,
}

/// One answer under way.
struct Answer {
    query: Query,
    hides_names: bool,
    /// Taken before the files are read, and left out of those. A task that ends meanwhile is then given once.
    in_memory: Vec<Task>,
    starts_in_memory: HashSet<Timestamp>,
}

impl Records {
    pub fn answer(&self, uri: &Uri, headers: &HeaderMap) -> Response {
        let mut query = match Query::parse(uri.query().unwrap_or_default()) {
            Ok(query) => query,
            Err(cause) => return (StatusCode::BAD_REQUEST, format!("{cause}\n")).into_response(),
        };
        let has_key = headers.get(KEY_HEADER).zip(self.key.as_ref()).is_some_and(|(given, key)| given == key);
        let hides_names = self.hides_names && !has_key;
        if hides_names {
            // Or asking would tell whose a record is.
            (query.namespace, query.pod) = (None, None);
        }
        let in_memory = self.latest.borrow().tasks.clone();
        let starts_in_memory = in_memory.iter().map(|task| task.start).collect();
        let pieces = Answer { query, hides_names, in_memory, starts_in_memory }.pieces(self.storage.clone());
        let body = futures::stream::unfold((pieces, self.turn.clone()), async |(mut pieces, turn)| {
            let permit = turn.clone().acquire_owned().await.ok()?;
            let (piece, pieces, _permit) = spawn_blocking(move || (pieces.next(), pieces, permit)).await.ok()?;
            Some((Ok::<_, Infallible>(piece?), (pieces, turn)))
        });
        ([(CONTENT_TYPE, "application/jsonl")], Body::from_stream(body)).into_response()
    }
}

impl Answer {
    /// Nothing is read until a piece is asked for. A piece may be empty.
    fn pieces(self, storage: Storage) -> impl Iterator<Item = Vec<u8>> + Send + use<> {
        let since = self.query.since;
        let mut lines = std::iter::once_with(move || storage.journal().lines_since(since)).flatten();
        let mut is_over = false;
        std::iter::from_fn(move || {
            if is_over {
                return None;
            }
            let (mut piece, mut read) = (Vec::new(), 0);
            while read < PIECE_SIZE {
                let Some(line) = lines.next() else {
                    is_over = true;
                    self.add_those_in_memory(&mut piece);
                    break;
                };
                read += line.len() + 1;
                self.add_if_wanted(&line, &mut piece, |heading| !self.is_in_memory(heading));
            }
            Some(piece)
        })
    }

    fn add_those_in_memory(&self, piece: &mut Vec<u8>) {
        for line in self.in_memory.iter().flat_map(serde_json::to_vec) {
            self.add_if_wanted(&line, piece, |_| true);
        }
    }

    /// A line that is no record, as a torn one is not, is passed over.
    fn add_if_wanted(&self, line: &[u8], piece: &mut Vec<u8>, is_new: impl Fn(&Heading) -> bool) {
        if !serde_json::from_slice(line).is_ok_and(|heading| self.is_asked_for(&heading) && is_new(&heading)) {
            return;
        }
        if !self.hides_names {
            piece.extend_from_slice(line);
        } else if let Ok(task) = serde_json::from_slice::<Task>(line) {
            piece.extend(serde_json::to_vec(&task.without_names()).expect("a record has only text for keys"));
        }
        piece.push(b'\n');
    }

    fn is_asked_for(&self, record: &Heading) -> bool {
        let Query { since, namespace, pod, pod_uid } = &self.query;
        since.zip(record.end).is_none_or(|(since, end)| end >= since)
            && namespace.as_ref().is_none_or(|namespace| *namespace == record.namespace)
            && pod.as_ref().is_none_or(|pod| *pod == record.pod)
            && pod_uid.as_deref().is_none_or(|uid| Some(uid) == record.pod_uid)
    }

    fn is_in_memory(&self, record: &Heading) -> bool {
        let is_same =
            |task: &Task| task.identity() == (record.start, &record.namespace, &record.pod, &record.container);
        self.starts_in_memory.contains(&record.start) && self.in_memory.iter().any(is_same)
    }
}
