//! The ownership cache: the leader's in-memory copy of every CoderOwnership, filled by a watch.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::ResourceExt;
use kube::runtime::watcher::Event;
use parking_lot::RwLock;
use tokio::sync::{broadcast, watch};

use crate::cluster::crds::CoderOwnership;
use crate::cluster::{Cluster, Health, Scope, Update};
use crate::metrics::METRICS;
use crate::model::{Object, Ownership, TargetId, TargetType, fingerprint};

const RESOURCE: &str = "coderownerships.lifecycle.coder.com";

/// Identifies one target, whether or not it has an ownership. It is small, because queues hold many.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct OwnershipKey {
    /// The fingerprint of the deployment's name.
    pub deployment: u64,
    pub target_type: TargetType,
    pub id: TargetId,
}

impl OwnershipKey {
    pub fn of(ownership: &Ownership) -> Self {
        let target = &ownership.spec.target;
        Self { deployment: fingerprint(&target.deployment), target_type: target.target_type, id: target.id }
    }

    pub fn of_object(deployment: &str, object: &Object) -> Option<Self> {
        Some(Self {
            deployment: fingerprint(deployment),
            target_type: object.kind.target_type?,
            id: object.id()?,
        })
    }

    /// The webhook names an ownership after its target. One with any other name has no key and is ignored, because the
    /// webhook did not create it and its writes would go to a different object.
    fn of_name(name: &str) -> Option<Self> {
        let (deployment, rest) = name.split_once('.')?;
        let (target_type, id) = rest.split_once('.')?;
        let target_type = serde_json::from_value(target_type.into()).ok()?;
        Some(Self { deployment: fingerprint(deployment), target_type, id: TargetId::parse(id)? })
    }
}

pub struct OwnershipCache {
    /// Each ownership has the generation (the number of the relist) in which it was last seen. When a relist ends, the
    /// entries from older generations are removed.
    ownerships: RwLock<BTreeMap<OwnershipKey, (Arc<Ownership>, u32)>>,
    synced: watch::Sender<bool>,
    changes: broadcast::Sender<Arc<Ownership>>,
}

impl Default for OwnershipCache {
    fn default() -> Self {
        Self {
            ownerships: RwLock::default(),
            synced: watch::Sender::new(false),
            changes: broadcast::Sender::new(2048),
        }
    }
}

impl OwnershipCache {
    pub fn get(&self, key: OwnershipKey) -> Option<Arc<Ownership>> {
        self.ownerships.read().get(&key).map(|(ownership, _)| Arc::clone(ownership))
    }

    pub fn keys(&self, is_wanted: impl Fn(OwnershipKey, &Ownership) -> bool) -> Vec<OwnershipKey> {
        self.ownerships
            .read()
            .iter()
            .filter(|(key, (ownership, _))| is_wanted(**key, ownership))
            .map(|(key, _)| *key)
            .collect()
    }

    /// Subscribes to every ownership that is written or removed. A subscriber that lags must rescan the whole cache.
    pub fn changes(&self) -> broadcast::Receiver<Arc<Ownership>> {
        self.changes.subscribe()
    }

    pub async fn wait_until_synced(&self) {
        let _ = self.synced.subscribe().wait_for(|synced| *synced).await;
    }

    pub async fn watch(&self, cluster: &Cluster) {
        let mut generation = 0;
        cluster
            .watch_forever(Scope::all::<CoderOwnership>(), |update| match update {
                Update::Event(Event::Init) => generation += 1,
                Update::Event(Event::Apply(stored) | Event::InitApply(stored)) => {
                    // An ownership that cannot be decoded is left out. It still exists, so creating another conflicts.
                    let ownership = stored
                        .as_ownership()
                        .inspect_err(|cause| tracing::error!(%cause, "skipped an ownership"));
                    self.put(&stored.name_any(), ownership.ok(), generation);
                }
                Update::Event(Event::Delete(stored)) => self.put(&stored.name_any(), None, generation),
                Update::Event(Event::InitDone) => {
                    let mut ownerships = self.ownerships.write();
                    let gone = ownerships.extract_if(.., |_, (_, seen)| *seen != generation);
                    gone.for_each(|(_, (ownership, _))| drop(self.changes.send(ownership)));
                }
                Update::Health(health) => {
                    let synced = health == Health::Synced;
                    METRICS
                        .watch_healthy
                        .get_or_create(&[("resource", RESOURCE.to_owned())])
                        .set(synced.into());
                    self.synced.send_replace(synced);
                }
            })
            .await;
    }

    fn put(&self, name: &str, ownership: Option<Ownership>, generation: u32) {
        let Some(key) = OwnershipKey::of_name(name) else { return };
        let new = ownership.filter(|it| OwnershipKey::of(it) == key).map(Arc::new);
        let old = match &new {
            Some(new) => self.ownerships.write().insert(key, (Arc::clone(new), generation)),
            None => self.ownerships.write().remove(&key),
        };
        let old = old.map(|(old, _)| old);
        if old != new
            && let Some(changed) = new.or(old)
        {
            let _ = self.changes.send(changed);
        }
    }
}

impl Drop for OwnershipCache {
    /// Removes the watch's health metric. A replica that stops leading stops this watch, and must not look unhealthy.
    fn drop(&mut self) {
        METRICS.watch_healthy.remove(&[("resource", RESOURCE.to_owned())]);
    }
}
