//! The watches that fill the cache. A kind's CRD may be installed or removed at any time, so each CRD is watched too,
//! and the watch of its objects starts and stops with it.

use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::{join, join_all, pending};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{Api, ApiResource, DynamicObject, Resource};
use kube::runtime::watcher::{self, Event, watcher};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::pages::PAGE_SIZE;
use super::{Cluster, discovery};
use crate::model::{Answer, Kind, describe};
use crate::policy::ClusterFacts;
use crate::reader::RawObject;

/// Watches a resource, or only the object called `name`, and passes each event to `on`. `None` means that the watch
/// broke. It then relists instead of resuming, because only the end of a list shows that the caller is synced again.
pub async fn watch_forever<K>(api: Api<K>, name: Option<&str>, mut on: impl FnMut(Option<Event<K>>))
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
    let mut config = watcher::Config::default().page_size(PAGE_SIZE);
    config.field_selector = name.map(|name| format!("metadata.name={name}"));
    let mut pause = SHORTEST_PAUSE;
    loop {
        let mut events = pin!(watcher(api.clone(), config.clone()));
        let began = tokio::time::Instant::now();
        let error = loop {
            match events.next().await {
                Some(Ok(event)) => on(Some(event)),
                Some(Err(error)) => break describe(&error),
                None => break "it ended".to_owned(),
            }
        };
        on(None);
        tracing::warn!(watch = api.resource_url(), name, error, "a watch broke");
        pause = if began.elapsed() > Duration::from_secs(30) {
            SHORTEST_PAUSE
        } else {
            (pause * 2).min(Duration::from_secs(5))
        };
        tokio::time::sleep(pause).await;
    }
}

/// Whether a kind's CRD is installed, and if so at which version its objects are read.
#[derive(Clone, PartialEq)]
enum Presence {
    Unknown,
    Absent,
    /// The CRD exists but serves no version that we can read. Its objects are still there, and cannot change.
    Unreadable,
    Served(ApiResource),
}

impl Cluster {
    /// Keeps the cache synced. It never returns.
    pub async fn watch(&self, kinds: &[Arc<Kind>]) {
        self.cache.set_health("namespaces", None, false);
        kinds.iter().for_each(|kind| self.cache.set_health(&kind.resource, kind.target_type, false));
        let kinds: Vec<_> = kinds.iter().map(|kind| self.watch_kind(kind)).collect();
        join(self.watch_namespaces(), join_all(kinds)).await;
    }

    /// Fills the cache with one list of a kind, for a command that runs no watches.
    pub async fn load(&self, kind: &Arc<Kind>, namespace: Option<&str>) -> Answer<()> {
        for object in self.with_default_timeout().objects(kind, namespace).await? {
            self.cache.put(Arc::unwrap_or_clone(object), 0);
        }
        self.cache.set_health(&kind.resource, kind.target_type, true);
        Ok(())
    }

    async fn watch_namespaces(&self) {
        let (cache, mut generation) = (&self.cache, 0);
        watch_forever(Api::<Namespace>::all(self.client.clone()), None, |event| match event {
            Some(Event::Init) => generation += 1,
            Some(Event::Apply(namespace) | Event::InitApply(namespace)) => reduced(&namespace, |raw| {
                cache.put_namespace(raw.name(), Some(raw.as_namespace()), generation);
            }),
            Some(Event::Delete(namespace)) => {
                reduced(&namespace, |raw| cache.put_namespace(raw.name(), None, generation))
            }
            Some(Event::InitDone) => {
                cache.sweep_namespaces(generation);
                cache.set_health("namespaces", None, true);
            }
            None => cache.set_health("namespaces", None, false),
        })
        .await;
    }

    async fn watch_kind(&self, kind: &Arc<Kind>) {
        let (presence, mut changes) = watch::channel(Presence::Unknown);
        let objects = async {
            let mut generation = 0;
            loop {
                let now = changes.borrow_and_update().clone();
                tokio::select! {
                    () = self.watch_objects(kind, now, &mut generation) => {}
                    _ = changes.changed() => {}
                }
            }
        };
        join(self.watch_crd(kind, &presence), objects).await;
    }

    async fn watch_crd(&self, kind: &Kind, presence: &watch::Sender<Presence>) {
        let mut listed = None;
        watch_forever(self.crds(), Some(&kind.resource), |event| {
            let crd = match event {
                Some(Event::Init) => return listed = None,
                Some(Event::InitApply(crd)) => return listed = discovery::established(&crd),
                Some(Event::InitDone) => listed.take(),
                Some(Event::Apply(crd)) => discovery::established(&crd),
                Some(Event::Delete(_)) => None,
                // The CRD's watch broke, so a CRD that was absent may be installed unnoticed. A served kind needs no
                // change, because the watch of its objects reports its own health.
                None if *presence.borrow() == Presence::Absent => {
                    return drop(presence.send_replace(Presence::Unknown));
                }
                None => return,
            };
            self.remember(kind, crd.as_ref());
            let now = crd.map_or(Presence::Absent, |crd| {
                discovery::api_resource(&crd, kind).map_or(Presence::Unreadable, Presence::Served)
            });
            presence.send_if_modified(|before| std::mem::replace(before, now.clone()) != now);
        })
        .await;
    }

    async fn watch_objects(&self, kind: &Arc<Kind>, presence: Presence, generation: &mut u64) {
        let cache = &self.cache;
        let set_health = |synced| cache.set_health(&kind.resource, kind.target_type, synced);
        set_health(matches!(presence, Presence::Absent | Presence::Unreadable));
        let Presence::Served(served) = presence else {
            if presence != Presence::Unreadable {
                *generation += 1;
                cache.sweep(&kind.resource, *generation);
            }
            return pending().await;
        };
        watch_forever(
            Api::<DynamicObject>::all_with(self.client.clone(), &served),
            None,
            |event| match event {
                Some(Event::Init) => *generation += 1,
                Some(Event::Apply(object) | Event::InitApply(object)) => {
                    reduced(&object, |raw| cache.put(raw.reduce(kind, ""), *generation));
                }
                Some(Event::Delete(object)) => {
                    reduced(&object, |raw| cache.remove(&raw.metadata_only(kind, "").key()))
                }
                Some(Event::InitDone) => {
                    cache.sweep(&kind.resource, *generation);
                    set_health(true);
                }
                None => set_health(false),
            },
        )
        .await;
    }
}

/// Parses a watched object with the parser that admission reviews use, so that both read an object the same way.
fn reduced(object: &impl Serialize, keep: impl FnOnce(&RawObject<'_>)) {
    let json = serde_json::to_string(object).unwrap_or_default();
    match RawObject::parse(&json) {
        Ok(raw) => keep(&raw),
        Err(error) => {
            tracing::error!(line = error.line(), column = error.column(), "a watched object is unreadable")
        }
    }
}
