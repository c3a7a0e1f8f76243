//! Keeps each ownership consistent with its holder, the Kubernetes object that owns the target. The reconciler binds a
//! claim once its write is seen, undoes a claim whose write never lands, releases an ownership whose holder has let go,
//! and creates the missing ownership for an ID that a controller has recorded.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join3;
use jiff::Timestamp;

use super::queue::Queue;
use crate::cluster::{Change, Cluster, OwnershipKey, WriteOutcome};
use crate::config::Config;
use crate::model::{Answer, Object, Ownership, TargetKey};
use crate::policy::tenancy::Tenancy;
use crate::policy::{ClusterFacts, Freshness};

/// How soon a failed reconcile is tried again, and how often a claim is looked at. A claim whose write never lands
/// causes no event.
const REQUEUE: Duration = Duration::from_secs(3);
const CONCURRENCY: usize = 4;

struct Reconciler<'a> {
    config: &'a Config,
    cluster: &'a Cluster,
}

pub async fn run(config: &Config, cluster: &Cluster) {
    let (reconciler, ownership_cache) = (Reconciler { config, cluster }, &cluster.ownership_cache);
    let (mut objects, mut ownerships) = (cluster.cache.changes(), ownership_cache.changes());
    // Rescans and retries have a queue of their own, so that neither a backfill of thousands nor keys that keep failing
    // delay a new ownership.
    let ((changed, due_changed), (backlog, due_backlog)) = (Queue::new(), Queue::new());
    let (reconciler, backlog) = (&reconciler, &backlog);
    let work = |key| async move {
        ownership_cache.wait_until_synced().await;
        if let Err(cause) = reconciler.reconcile(key).await {
            tracing::warn!(%cause, "could not reconcile a CoderOwnership");
            backlog.add_after(key, REQUEUE);
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        ownership_cache.get(key).is_some_and(|it| it.status.claim.is_some()).then_some(REQUEUE)
    };
    let watch = async {
        loop {
            ownership_cache.wait_until_synced().await;
            let recorded = reconciler.keys_of(cluster.cache.all_objects());
            recorded.chain(ownership_cache.keys(|_, _| true)).for_each(|key| backlog.add(key));
            // A subscriber that has lagged starts again with the whole cache.
            while let Ok(()) = tokio::select! {
                change = objects.recv() => change.map(|change| match change {
                    Change::Object { old, new } => reconciler.changed_keys(old, new).for_each(|key| changed.add(key)),
                    // A label may have put its objects into a tenant.
                    Change::Namespace(name) => {
                        reconciler.keys_of(cluster.cache.objects_in(&name)).for_each(|key| backlog.add(key));
                    }
                }),
                ownership = ownerships.recv() => ownership.map(|it| changed.add(OwnershipKey::of(&it))),
            } {}
        }
    };
    join3(watch, changed.run(due_changed, CONCURRENCY, work), backlog.run(due_backlog, 1, work)).await;
}

impl Reconciler<'_> {
    /// The keys of the ownerships that name the object, in any deployment, and of the one that it should have.
    fn changed_keys(
        &self,
        old: Option<Arc<Object>>,
        new: Option<Arc<Object>>,
    ) -> impl Iterator<Item = OwnershipKey> {
        let named =
            old.iter().chain(&new).take(1).flat_map(|object| self.cluster.ownership_cache.of_holder(object));
        let named: Vec<_> = named.map(|ownership| OwnershipKey::of(&ownership)).collect();
        named.into_iter().chain(self.keys_of(old.into_iter().chain(new)))
    }

    fn keys_of(&self, objects: impl IntoIterator<Item = Arc<Object>>) -> impl Iterator<Item = OwnershipKey> {
        objects.into_iter().filter_map(|object| OwnershipKey::of_object(&self.deployment(&object)?, &object))
    }

    fn deployment(&self, object: &Object) -> Option<String> {
        Some(Tenancy::of(self.config, object, &self.cluster.cache.labels(&object.namespace))?.deployment)
    }

    /// Reconciles one target. The caches show whether there is anything to do, and a fresh read of the holder decides
    /// what to write. A write that conflicts is not retried, because the winning write's event queues the key again.
    async fn reconcile(&self, key: OwnershipKey) -> Answer<()> {
        match self.cluster.ownership_cache.get(key) {
            Some(ownership) if !ownership.is_released() => self.settle(&ownership).await,
            released => self.backfill(key, released.as_deref()).await,
        }
    }

    /// Binds, releases or undoes an ownership according to the current state of its holder.
    async fn settle(&self, ownership: &Ownership) -> Answer<()> {
        let Self { config, cluster, .. } = self;
        let (live, holder) = (cluster.live(), &ownership.spec.holder);
        let Some(kind) = config.kind_by_name(&holder.group, &holder.kind) else { return Ok(()) };
        let settled = |stored: Option<Arc<Object>>| {
            let is_gone = stored.as_ref().is_none_or(|it| it.uid != holder.uid);
            let left = is_gone.then(|| cluster.cache.departure(&holder.uid)).flatten();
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
    /// `replaces` is the target's released ownership, if it has one.
    async fn backfill(&self, key: OwnershipKey, replaces: Option<&Ownership>) -> Answer<()> {
        let (cluster, target) = (self.cluster, TargetKey::of_id(key.target_type, key.id));
        let owns = |object: &Arc<Object>| {
            // A rescue releases the ownership of a terminating object just before that object goes. A held object
            // resumes from the ownership that it has, which may still be under its former deployment's name.
            !object.terminating
                && !object.is_held_by_webhook()
                && object.managed_id().is_some()
                && self.keys_of([Arc::clone(object)]).eq([key])
        };
        let Some(cached) = cluster.cache.candidates(target..=target).into_iter().find(owns) else {
            return Ok(());
        };
        let live = cluster.live();
        let stored = live.object(&cached.kind, &cached.namespace, &cached.name, Freshness::Fresh).await?;
        let now = Timestamp::now();
        let ownership = stored.filter(owns).and_then(|holder| {
            Some(Ownership::recorded(&holder, &self.deployment(&holder)?, "", now)?.bound_to(&holder, now))
        });
        match ownership {
            Some(new) => {
                live.put_ownership(&replaces.into_iter().fold(new, Ownership::replacing)).await.map(drop)
            }
            None => Ok(()),
        }
    }
}
