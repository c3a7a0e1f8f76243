//! Keeps each ownership consistent with its holder, the Kubernetes object that owns the target. The reconciler binds a
//! claim once its write is seen, undoes a claim whose write never lands, releases an ownership whose holder has let go,
//! and creates the missing ownership for an ID that a controller has recorded.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tokio::time::{Interval, MissedTickBehavior};

use super::{Background, OwnershipCache};
use crate::cluster::{Change, WriteOutcome};
use crate::model::{Answer, Object, Ownership, TargetId, TargetKey, TargetType};
use crate::policy::{ClusterFacts, Freshness, Tenancy};

/// The key of the work queues. It identifies one target, whether or not the target has an ownership.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct OwnershipKey {
    deployment: String,
    target_type: TargetType,
    id: TargetId,
}

impl OwnershipKey {
    fn of(ownership: &Ownership) -> Self {
        let target = &ownership.spec.target;
        Self { deployment: target.deployment.clone(), target_type: target.target_type, id: target.id }
    }
}

struct Reconciler<'a> {
    background: &'a Background,
    ownership_cache: &'a OwnershipCache,
    objects: Receiver<Change>,
    ownerships: Receiver<Arc<Ownership>>,
    tick: Interval,
    /// Keys that just changed. They go before `backlog`, so that a backfill of thousands delays no new ownership.
    urgent: BTreeSet<OwnershipKey>,
    backlog: BTreeSet<OwnershipKey>,
    /// Keys whose reconcile failed. They return to `backlog` on the next tick.
    failed: Vec<OwnershipKey>,
    /// Whether every key must be queued, as at the start or after missed events.
    must_rescan: bool,
}

pub async fn run(background: &Background, ownership_cache: &OwnershipCache) {
    let cache = &background.cluster.cache;
    let mut tick = tokio::time::interval(Duration::from_secs(3));
    tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut reconciler = Reconciler {
        background,
        ownership_cache,
        objects: cache.changes(),
        ownerships: ownership_cache.changes(),
        tick,
        urgent: BTreeSet::new(),
        backlog: BTreeSet::new(),
        failed: Vec::new(),
        must_rescan: true,
    };
    loop {
        ownership_cache.wait_until_synced().await;
        while reconciler.enqueue_next_event().now_or_never().is_some() {}
        if std::mem::take(&mut reconciler.must_rescan) {
            reconciler.rescan();
        }
        let Some(key) = reconciler.urgent.pop_first().or_else(|| reconciler.backlog.pop_first()) else {
            reconciler.enqueue_next_event().await;
            continue;
        };
        if let Err(cause) = reconciler.reconcile(&key).await {
            tracing::warn!(%cause, "could not reconcile a CoderOwnership");
            reconciler.failed.push(key);
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        // Most keys need no I/O, so yield now and then to let admission requests run on this thread.
        tokio::task::coop::consume_budget().await;
    }
}

impl Reconciler<'_> {
    /// Waits for one change or tick, and queues the keys that it affects.
    async fn enqueue_next_event(&mut self) {
        tokio::select! {
            change = self.objects.recv() => match change {
                Ok(Change::Object { old, new }) => {
                    let keys: Vec<_> = old.iter().chain(&new).flat_map(|object| self.keys_of(object)).collect();
                    self.urgent.extend(keys);
                }
                // A label may have put its objects into a tenant.
                Ok(Change::Namespace(name)) => {
                    let objects = self.background.cluster.cache.objects_in(&name);
                    self.backlog.extend(objects.iter().flat_map(|object| self.keys_of(object)).collect::<Vec<_>>());
                }
                Err(RecvError::Closed) => {}
                Err(RecvError::Lagged(_)) => self.must_rescan = true,
            },
            ownership = self.ownerships.recv() => match ownership {
                Ok(ownership) => drop(self.urgent.insert(OwnershipKey::of(&ownership))),
                Err(_) => self.must_rescan = true,
            },
            _ = self.tick.tick() => {
                // A claim whose write never lands causes no event, so all claims are checked on every tick.
                let pending = self.ownership_cache.select(|ownership| ownership.status.claim.is_some());
                self.urgent.extend(pending.iter().map(|ownership| OwnershipKey::of(ownership)));
                self.backlog.extend(self.failed.drain(..));
            }
        }
    }

    /// Returns a key for the object's recorded ID in every deployment, because the tenant entries may have mapped the
    /// object to another deployment when its ownership was created.
    fn keys_of(&self, object: &Object) -> Vec<OwnershipKey> {
        let Some((target_type, id)) = object.kind.target_type.zip(object.id()) else { return Vec::new() };
        self.background
            .config
            .deployments
            .keys()
            .map(|name| OwnershipKey { deployment: name.clone(), target_type, id })
            .collect()
    }

    fn rescan(&mut self) {
        self.backlog.extend(
            self.ownership_cache.select(|_| true).iter().map(|ownership| OwnershipKey::of(ownership)),
        );
        for object in self.background.cluster.cache.all_objects() {
            self.backlog.extend(self.keys_of(&object));
        }
    }

    /// Reconciles one target. The caches show whether there is anything to do, and a fresh read of the holder decides
    /// what to write. A write that conflicts is not retried, because the winning write's event queues the key again.
    async fn reconcile(&self, key: &OwnershipKey) -> Answer<()> {
        match self.ownership_cache.get(&Ownership::name_for(&key.deployment, key.target_type, key.id)) {
            Some(ownership) if !ownership.is_released() => self.settle(&ownership).await,
            released => self.backfill(key, released.and_then(|ownership| ownership.version.clone())).await,
        }
    }

    /// Binds, releases or undoes an ownership according to the current state of its holder.
    async fn settle(&self, ownership: &Ownership) -> Answer<()> {
        let Background { config, cluster, .. } = self.background;
        let (live, holder) = (cluster.with_default_timeout(), &ownership.spec.holder);
        let Some(kind) = config.kind_by_name(&holder.group, &holder.kind) else { return Ok(()) };
        let settled = |stored: Option<Arc<Object>>| {
            let left = cluster
                .cache
                .departure(&holder.uid)
                .filter(|_| stored.as_ref().is_none_or(|it| it.uid != holder.uid));
            ownership.clone().settled(stored.as_deref(), left, Timestamp::now())
        };
        if settled(cluster.cache.object(&holder.key(kind))).as_ref() == Some(ownership) {
            return Ok(());
        }
        let outcome =
            match settled(live.object(kind, &holder.namespace, &holder.name, Freshness::Fresh).await?) {
                Some(next) if next == *ownership => return Ok(()),
                Some(next) => live.put_ownership(&next).await?,
                None => live.remove_ownership(ownership).await?,
            };
        if outcome == WriteOutcome::Written {
            tracing::debug!(ownership = ownership.name(), "settled");
        }
        Ok(())
    }

    /// Creates the ownership for a target whose ID a managing object has recorded, if there is such an object.
    /// `replaces` is the `resourceVersion` of the target's released ownership, if it has one.
    async fn backfill(&self, key: &OwnershipKey, replaces: Option<String>) -> Answer<()> {
        let Background { config, cluster, .. } = self.background;
        let owns = |object: &Arc<Object>| {
            object.managed_id() == Some(key.id)
                && Tenancy::of(config, object, &cluster.cache.labels(&object.namespace))
                    .is_some_and(|it| it.deployment == key.deployment)
        };
        let Some(cached) =
            cluster.cache.candidates(TargetKey::of_id(key.target_type, key.id)).into_iter().find(owns)
        else {
            return Ok(());
        };
        let live = cluster.with_default_timeout();
        let stored = live.object(&cached.kind, &cached.namespace, &cached.name, Freshness::Fresh).await?;
        let now = Timestamp::now();
        let ownership = stored.filter(owns).and_then(|holder| {
            Some(Ownership::recorded(&holder, &key.deployment, "", now)?.bound_to(&holder, now))
        });
        match ownership {
            Some(ownership) => {
                live.put_ownership(&Ownership { version: replaces, ..ownership }).await.map(drop)
            }
            None => Ok(()),
        }
    }
}
