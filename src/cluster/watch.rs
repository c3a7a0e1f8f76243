//! The watches that fill the cache. A kind's CRD may be installed or removed at any time, so each CRD is watched too,
//! and the watch of its objects starts and stops with it.

use std::sync::Arc;

use futures::future::{join, join_all, join4, pending};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, ResourceExt};
use tokio::sync::watch;

use super::cache::NAMESPACES;
use super::crds::CoderOwnership;
use super::{Cache, Cluster, Health, Index, Scope, Stored, discovery};
use crate::model::{Answer, ControlPlane, Crd, Kind, Object, ObjectKey};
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
        self.cache.set_health(ControlPlane::PLURAL, None, Health::Behind);
        let kinds: Vec<_> =
            kinds.iter().map(|kind| self.watch_kind(kind, Objects(&self.cache, kind))).collect();
        let control_planes =
            Kind::unconfigured(ControlPlane::GROUP, ControlPlane::PLURAL, ControlPlane::KIND);
        let ownerships = self.watch_forever(Scope::all::<CoderOwnership>(), &self.ownership_cache);
        join4(
            self.watch_forever(Scope::all::<Namespace>(), Namespaces(&self.cache)),
            ownerships,
            join_all(kinds),
            self.watch_kind(&control_planes, ControlPlanes(&self.cache)),
        )
        .await;
    }

    /// Fills the cache with one list of a kind, for a command that runs no watches.
    pub async fn load(&self, kind: &Arc<Kind>, namespace: Option<&str>) -> Answer<()> {
        for object in self.live().objects(kind, namespace).await? {
            self.cache.put(Arc::unwrap_or_clone(object));
        }
        self.cache.set_health(&kind.resource, kind.target_type, Health::Synced);
        Ok(())
    }

    async fn watch_kind(&self, kind: &Kind, index: impl Index + Copy) {
        let (presence, mut changes) = watch::channel(Presence::Absent(Health::Behind));
        let objects = async {
            loop {
                let now = changes.borrow_and_update().clone();
                tokio::select! {
                    () = self.watch_objects(index, now) => {}
                    _ = changes.changed() => {}
                }
            }
        };
        let crd = KindCrd { cluster: self, kind, presence, health: Health::Behind };
        join(self.watch_forever(Scope::named::<CustomResourceDefinition>(&kind.resource), crd), objects)
            .await;
    }

    async fn watch_objects(&self, mut objects: impl Index, presence: Presence) {
        match presence {
            Presence::Absent(health) => {
                objects.retain(|_, _| false);
                objects.set_health(health);
            }
            Presence::Unreadable => objects.set_health(Health::Synced),
            Presence::Served(resource) => {
                objects.set_health(Health::Behind);
                self.watch_forever(Scope::of(resource), objects).await;
            }
        }
        pending().await
    }
}

struct Namespaces<'a>(&'a Cache);

impl Index for Namespaces<'_> {
    fn apply(&mut self, object: &Stored) {
        reduced(object, |raw| self.0.put_namespace(raw.name(), Some(raw.as_namespace())));
    }

    fn delete(&mut self, object: &Stored) {
        self.0.put_namespace(&object.name_any(), None);
    }

    fn retain(&mut self, exists: impl Fn(&str, &str) -> bool) {
        for name in self.0.namespace_names().iter().filter(|it| !exists("", it)) {
            self.0.put_namespace(name, None);
        }
    }

    fn set_health(&mut self, health: Health) {
        self.0.set_health(NAMESPACES, None, health);
    }
}

#[derive(Clone, Copy)]
struct ControlPlanes<'a>(&'a Cache);

impl Index for ControlPlanes<'_> {
    fn apply(&mut self, object: &Stored) {
        let key = (object.namespace().unwrap_or_default(), object.name_any());
        self.0.put_control_plane(key, Some(ControlPlane::from_json(&object.value())));
    }

    fn delete(&mut self, object: &Stored) {
        self.0.put_control_plane((object.namespace().unwrap_or_default(), object.name_any()), None);
    }

    fn retain(&mut self, exists: impl Fn(&str, &str) -> bool) {
        let gone =
            self.0.control_plane_keys().into_iter().filter(|(namespace, name)| !exists(namespace, name));
        gone.for_each(|key| self.0.put_control_plane(key, None));
    }

    fn set_health(&mut self, health: Health) {
        self.0.set_health(ControlPlane::PLURAL, None, health);
    }
}

#[derive(Clone, Copy)]
struct Objects<'a>(&'a Cache, &'a Arc<Kind>);

impl Index for Objects<'_> {
    fn apply(&mut self, object: &Stored) {
        reduced(object, |raw| self.0.put(raw.reduce(self.1, "")));
    }

    fn delete(&mut self, object: &Stored) {
        let key = ObjectKey::new(self.1, &object.namespace().unwrap_or_default(), &object.name_any());
        self.0.remove(&key);
    }

    fn retain(&mut self, exists: impl Fn(&str, &str) -> bool) {
        let is_gone =
            |it: &Arc<Object>| it.kind.resource == self.1.resource && !exists(&it.namespace, &it.name);
        self.0.all_objects().into_iter().filter(is_gone).for_each(|it| self.0.remove(&it.key()));
    }

    fn set_health(&mut self, health: Health) {
        self.0.set_health(&self.1.resource, self.1.target_type, health);
    }
}

struct KindCrd<'a> {
    cluster: &'a Cluster,
    kind: &'a Kind,
    presence: watch::Sender<Presence>,
    health: Health,
}

impl KindCrd<'_> {
    fn publish(&self, crd: Option<Arc<Crd>>) {
        self.cluster.remember(self.kind, crd.as_ref());
        let now = crd.map_or(Presence::Absent(self.health), |crd| {
            discovery::api_resource(&crd, self.kind).map_or(Presence::Unreadable, Presence::Served)
        });
        self.presence.send_if_modified(|before| std::mem::replace(before, now.clone()) != now);
    }
}

impl Index for KindCrd<'_> {
    fn apply(&mut self, crd: &Stored) {
        self.publish(crd.decode().ok().as_ref().and_then(discovery::established));
    }

    fn delete(&mut self, _: &Stored) {
        self.publish(None);
    }

    fn retain(&mut self, exists: impl Fn(&str, &str) -> bool) {
        if !exists("", &self.kind.resource) {
            self.publish(None);
        }
    }

    fn set_health(&mut self, health: Health) {
        self.health = health;
        if matches!(*self.presence.borrow(), Presence::Absent(_)) {
            self.publish(None);
        }
    }
}

fn reduced(object: &Stored, keep: impl FnOnce(&RawObject<'_>)) {
    if let Err(cause) = object.raw().map(|raw| keep(&raw)) {
        tracing::error!(namespace = object.namespace(), name = object.name_any(), %cause, "skipped an object");
    }
}
