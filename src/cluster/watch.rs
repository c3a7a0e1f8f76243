//! The watches that fill the cache. A kind's CRD may be installed or removed at any time, so each CRD is watched too,
//! and the watch of its objects starts and stops with it.

use std::sync::Arc;

use futures::future::{join, join_all, pending};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, ResourceExt};
use kube::runtime::watcher::Event;
use tokio::sync::watch;

use super::cache::NAMESPACES;
use super::{Cluster, Health, Scope, Stored, Update, discovery};
use crate::model::{Answer, Kind, ObjectKey};
use crate::policy::ClusterFacts;
use crate::reader::RawObject;

/// Whether a kind's CRD is installed, and if so at which version its objects are read.
#[derive(Clone, PartialEq)]
enum Presence {
    /// The CRD may be installed unnoticed while its watch is not synced, so this holds that watch's health.
    Absent(Health),
    /// The CRD exists but serves no version that we can read. Its objects are still there, and cannot change.
    Unreadable,
    Served(ApiResource),
}

impl Cluster {
    /// Keeps the cache synced. It never returns.
    pub async fn watch(&self, kinds: &[Arc<Kind>]) {
        self.cache.set_health(NAMESPACES, None, Health::Behind);
        kinds.iter().for_each(|kind| self.cache.set_health(&kind.resource, kind.target_type, Health::Behind));
        let kinds: Vec<_> = kinds.iter().map(|kind| self.watch_kind(kind)).collect();
        join(self.watch_namespaces(), join_all(kinds)).await;
    }

    /// Fills the cache with one list of a kind, for a command that runs no watches.
    pub async fn load(&self, kind: &Arc<Kind>, namespace: Option<&str>) -> Answer<()> {
        for object in self.with_default_timeout().objects(kind, namespace).await? {
            self.cache.put(Arc::unwrap_or_clone(object), 0);
        }
        self.cache.set_health(&kind.resource, kind.target_type, Health::Synced);
        Ok(())
    }

    async fn watch_namespaces(&self) {
        let (cache, mut generation) = (&self.cache, 0);
        self.watch_forever(Scope::all::<Namespace>(), |update| match update {
            Update::Event(Event::Init) => generation += 1,
            Update::Event(Event::Apply(it) | Event::InitApply(it)) => {
                reduced(it, |raw| cache.put_namespace(raw.name(), Some(raw.as_namespace()), generation));
            }
            Update::Event(Event::Delete(it)) => cache.put_namespace(&it.name_any(), None, generation),
            Update::Event(Event::InitDone) => cache.sweep_namespaces(generation),
            Update::Health(health) => cache.set_health(NAMESPACES, None, health),
        })
        .await;
    }

    async fn watch_kind(&self, kind: &Arc<Kind>) {
        let (presence, mut changes) = watch::channel(Presence::Absent(Health::Behind));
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
        let (mut listed, mut known, mut health) = (None, None, Health::Behind);
        let established = |it: &Stored| discovery::established(&it.decode().ok()?);
        self.watch_forever(Scope::named::<CustomResourceDefinition>(&kind.resource), |update| {
            match update {
                Update::Event(Event::Init) => listed = None,
                Update::Event(Event::InitApply(crd)) => listed = established(crd),
                Update::Event(Event::InitDone) => known = listed.take(),
                Update::Event(Event::Apply(crd)) => known = established(crd),
                Update::Event(Event::Delete(_)) => known = None,
                Update::Health(now) => health = now,
            }
            self.remember(kind, known.as_ref());
            let now = known.as_ref().map_or(Presence::Absent(health), |crd| {
                discovery::api_resource(crd, kind).map_or(Presence::Unreadable, Presence::Served)
            });
            presence.send_if_modified(|before| std::mem::replace(before, now.clone()) != now);
        })
        .await;
    }

    async fn watch_objects(&self, kind: &Arc<Kind>, presence: Presence, generation: &mut u64) {
        let cache = &self.cache;
        let set_health = |health| cache.set_health(&kind.resource, kind.target_type, health);
        match presence {
            Presence::Absent(health) => {
                *generation += 1;
                cache.sweep(&kind.resource, *generation);
                set_health(health);
            }
            Presence::Unreadable => set_health(Health::Synced),
            Presence::Served(resource) => {
                set_health(Health::Behind);
                self.watch_forever(Scope { resource, namespace: None, name: None }, |update| match update {
                    Update::Event(Event::Init) => *generation += 1,
                    Update::Event(Event::Apply(it) | Event::InitApply(it)) => {
                        reduced(it, |raw| cache.put(raw.reduce(kind, ""), *generation));
                    }
                    Update::Event(Event::Delete(it)) => {
                        cache.remove(&ObjectKey::new(
                            kind,
                            &it.namespace().unwrap_or_default(),
                            &it.name_any(),
                        ));
                    }
                    Update::Event(Event::InitDone) => cache.sweep(&kind.resource, *generation),
                    Update::Health(health) => set_health(health),
                })
                .await;
            }
        }
        pending().await
    }
}

/// Parses a watched object with the parser that admission reviews use, so that both read an object the same way. That
/// parser decodes only metadata which the API server has validated, and takes any `spec` and `status`.
fn reduced(object: &Stored, keep: impl FnOnce(&RawObject<'_>)) {
    match RawObject::parse(object.json()) {
        Ok(raw) => keep(&raw),
        Err(_) => tracing::error!(
            namespace = object.namespace(),
            name = object.name_any(),
            "a watched object is unreadable"
        ),
    }
}
