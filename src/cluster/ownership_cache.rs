//! The ownership cache: a replica's in-memory copy of every CoderOwnership, filled by a watch.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::ResourceExt;
use parking_lot::RwLock;
use tokio::sync::{broadcast, watch};

use super::cache::replace;
use super::{Health, Index, Stored};
use crate::metrics::METRICS;
use crate::model::{Object, OwnerRef, Ownership, TargetId, TargetType, fingerprint};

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
        let (rest, id) = name.rsplit_once('.')?;
        let (deployment, target_type) = rest.rsplit_once('.')?;
        let target_type = serde_json::from_value(target_type.into()).ok()?;
        Some(Self { deployment: fingerprint(deployment), target_type, id: TargetId::parse(id)? })
    }
}

pub struct OwnershipCache {
    ownerships: RwLock<BTreeMap<OwnershipKey, Arc<Ownership>>>,
    /// By the fingerprint of the holder's namespace and name.
    by_holder: RwLock<BTreeMap<u64, Vec<OwnershipKey>>>,
    synced: watch::Sender<bool>,
    changes: broadcast::Sender<Arc<Ownership>>,
}

impl Default for OwnershipCache {
    fn default() -> Self {
        Self {
            ownerships: RwLock::default(),
            by_holder: RwLock::default(),
            synced: watch::Sender::new(false),
            changes: broadcast::Sender::new(2048),
        }
    }
}

impl OwnershipCache {
    pub fn get(&self, key: OwnershipKey) -> Option<Arc<Ownership>> {
        self.ownerships.read().get(&key).cloned()
    }

    pub fn matching(&self, is_wanted: impl Fn(&Ownership) -> bool) -> Vec<Arc<Ownership>> {
        self.ownerships.read().values().filter(|ownership| is_wanted(ownership)).cloned().collect()
    }

    /// The ownerships of the deployment with this fingerprint.
    pub fn in_deployment(&self, deployment: u64) -> Vec<Arc<Ownership>> {
        let first =
            OwnershipKey { deployment, target_type: TargetType::Template, id: TargetId(uuid::Uuid::nil()) };
        let ownerships = self.ownerships.read();
        ownerships
            .range(first..)
            .take_while(|(key, _)| key.deployment == deployment)
            .map(|(_, it)| Arc::clone(it))
            .collect()
    }

    pub fn of_holder(&self, object: &Object) -> Vec<Arc<Ownership>> {
        let keys = self.by_holder.read().get(&fingerprint((&object.namespace, &object.name))).cloned();
        let all = keys.into_iter().flatten().filter_map(|key| self.get(key));
        all.filter(|it| it.spec.holder.has_name_of(object)).collect()
    }

    /// Subscribes to every ownership that is written or removed. A subscriber that lags must rescan the whole cache.
    pub fn changes(&self) -> broadcast::Receiver<Arc<Ownership>> {
        self.changes.subscribe()
    }

    pub async fn wait_until_synced(&self) {
        let _ = self.synced.subscribe().wait_for(|synced| *synced).await;
    }

    fn put(&self, name: &str, ownership: Option<Ownership>) {
        let Some(key) = OwnershipKey::of_name(name) else { return };
        let new = ownership.filter(|it| OwnershipKey::of(it) == key).map(Arc::new);
        let old = replace(&mut self.ownerships.write(), key, new.clone());
        let holder = |it: &Ownership| fingerprint((&it.spec.holder.namespace, &it.spec.holder.name));
        let mut by_holder = self.by_holder.write();
        if let Some(old) = old.as_deref().map(holder) {
            let mut keys = by_holder.remove(&old).unwrap_or_default();
            keys.retain(|it| *it != key);
            by_holder.extend((!keys.is_empty()).then_some((old, keys)));
        }
        if let Some(new) = &new {
            by_holder.entry(holder(new)).or_insert_with(|| Vec::with_capacity(1)).push(key);
        }
        if old != new
            && let Some(changed) = new.or(old)
        {
            let _ = self.changes.send(changed);
        }
    }
}

impl Index for &OwnershipCache {
    /// An ownership that cannot be decoded is left out. It still exists, so creating another conflicts.
    fn apply(&mut self, stored: &Stored) {
        let ownership =
            stored.as_ownership().inspect_err(|cause| tracing::error!(%cause, "skipped an ownership"));
        self.put(&stored.name_any(), ownership.ok());
    }

    fn delete(&mut self, stored: &Stored) {
        self.put(&stored.name_any(), None);
    }

    fn retain(&mut self, exists: impl Fn(&str, &str) -> bool) {
        for gone in self.matching(|ownership| !exists("", &ownership.name())) {
            self.put(&gone.name(), None);
        }
    }

    fn set_health(&mut self, health: Health) {
        let synced = health == Health::Synced;
        let labels = [("resource", OwnerRef::OWNERSHIPS_CRD.to_owned())];
        METRICS.watch_healthy.get_or_create(&labels).set(synced.into());
        self.synced.send_replace(synced);
    }
}
