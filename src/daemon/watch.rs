//! Watches of the API server that outlast its outages.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use futures::{Stream, StreamExt};
use kube::runtime::watcher::Event;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tracing::warn;

use super::{Backoff, Tasks};

/// A page is held whole while it is read, and a Node may take 20 KiB.
const PAGE_SIZE: u32 = 100;
const MIN_RETRY_PAUSE: Duration = Duration::from_millis(200);
/// Short, because stale facts mean wrong answers.
const MAX_RETRY_PAUSE: Duration = Duration::from_millis(6400);
/// A watch that has lasted this long was a success.
const RECOVERY_TIME: Duration = Duration::from_secs(30);

/// What is known of one object.
#[derive(Clone, Debug)]
pub enum Observed<K> {
    /// The API server has not answered yet.
    Pending,
    Absent,
    Present(K),
}

/// The latest state of one object.
pub type Watched<K> = watch::Receiver<Observed<K>>;

impl<K> Observed<K> {
    pub fn is_pending(&self) -> bool {
        matches!(self, Self::Pending)
    }

    pub fn present(&self) -> Option<&K> {
        match self {
            Self::Present(object) => Some(object),
            Self::Pending | Self::Absent => None,
        }
    }
}

/// Watches for ever, logging each failure and trying again. `fields` is a field selector, and may be empty.
pub fn watch_all<K>(api: Api<K>, fields: &str) -> impl Stream<Item = Event<K>> + Send + Unpin + use<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    watch_with(api, watcher::Config::default().fields(fields).page_size(PAGE_SIZE))
}

/// Likewise, but it lists from the API server's cache, which has an index for a pod's node. etcd has none, and would
/// be asked for every pod of the cluster.
pub fn watch_cached<K>(api: Api<K>, fields: &str) -> impl Stream<Item = Event<K>> + Send + Unpin + use<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    // kube asks for the cache only in a list that has no pages.
    watch_with(api, watcher::Config { page_size: None, ..watcher::Config::default().fields(fields).any_semantic() })
}

fn watch_with<K>(api: Api<K>, config: watcher::Config) -> impl Stream<Item = Event<K>> + Send + Unpin + use<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let retries = Retries { backoff: Backoff::new(MIN_RETRY_PAUSE, MAX_RETRY_PAUSE), last_failure: Instant::now() };
    let events = watcher(api, config).backoff(retries).filter_map(async |event| match event {
        Ok(event) => Some(event),
        Err(cause) => {
            warn!(kind = %K::kind(&()), "cannot watch: {}", anyhow::Error::from(cause).root_cause());
            None
        }
    });
    events.boxed()
}

/// Starts a task that follows the object of this name.
pub fn watch_one<K>(tasks: &mut Tasks, api: Api<K>, name: &str) -> Watched<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let (latest, watched) = watch::channel(Observed::Pending);
    let mut events = watch_all(api, &format!("metadata.name={name}"));
    tasks.spawn("watching an object", async move {
        let mut listed = None;
        while let Some(event) = events.next().await {
            let observed = match event {
                Event::Init => {
                    listed = None;
                    continue;
                }
                Event::InitApply(object) => {
                    listed = Some(object);
                    continue;
                }
                Event::InitDone => listed.take().map_or(Observed::Absent, Observed::Present),
                Event::Apply(object) => Observed::Present(object),
                Event::Delete(_) => Observed::Absent,
            };
            latest.send_replace(observed);
        }
        Ok(())
    });
    watched
}

struct Retries {
    backoff: Backoff,
    last_failure: Instant,
}

impl Iterator for Retries {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        if self.last_failure.elapsed() >= RECOVERY_TIME {
            self.backoff.reset();
        }
        self.last_failure = Instant::now();
        // Spread out, so that thousands of nodes do not come back at once.
        Some(self.backoff.next_pause().mul_f64(0.5 + fastrand::f64()))
    }
}

impl kube::runtime::utils::Backoff for Retries {
    /// kube calls this as each attempt begins, so it says nothing of success.
    fn reset(&mut self) {}
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use kube::{Client, Config};
    use tokio::io::{AsyncBufReadExt, BufReader};
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn a_cached_watch_lists_at_version_zero() {
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = Config::new(format!("http://{}", server.local_addr().unwrap()).parse().unwrap());
        let pods = watch_cached(Api::<Pod>::all(Client::try_from(config).unwrap()), "spec.nodeName=a");
        tokio::spawn(pods.count());
        let mut request = String::new();
        BufReader::new(server.accept().await.unwrap().0).read_line(&mut request).await.unwrap();
        assert!(request.contains("&resourceVersion=0&") && !request.contains("limit="), "{request}");
    }
}
