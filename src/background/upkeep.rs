//! Brings ownership records in line with their holders: binds, releases, undoes and fills in.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tokio::time::{Interval, MissedTickBehavior};

use super::{Background, Ledger};
use crate::cluster::Change;
use crate::model::{Answer, Object, Ownership, TargetId, TargetType};
use crate::policy::{ClusterFacts, Freshness, Tenancy};

/// One target, whether or not it has a record.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Slot {
    deployment: String,
    of: TargetType,
    id: TargetId,
}

impl Slot {
    fn of_record(record: &Ownership) -> Self {
        let target = &record.spec.target;
        Self { deployment: target.deployment.clone(), of: target.target_type, id: target.id }
    }
}

struct Upkeep<'a> {
    background: &'a Background,
    ledger: &'a Ledger,
    objects: Receiver<Change>,
    records: Receiver<Arc<Ownership>>,
    tick: Interval,
    /// What just changed goes first, so that filling in thousands of records delays no new one.
    urgent: BTreeSet<Slot>,
    backlog: BTreeSet<Slot>,
    failed: Vec<Slot>,
    must_rescan: bool,
}

pub async fn run(background: &Background, ledger: &Ledger) {
    let cache = &background.cluster.cache;
    let mut tick = tokio::time::interval(Duration::from_secs(3));
    tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut upkeep = Upkeep {
        background,
        ledger,
        objects: cache.changes(),
        records: ledger.changes(),
        tick,
        urgent: BTreeSet::new(),
        backlog: BTreeSet::new(),
        failed: Vec::new(),
        must_rescan: true,
    };
    loop {
        ledger.until_in_step().await;
        while upkeep.listen().now_or_never().is_some() {}
        if std::mem::take(&mut upkeep.must_rescan) {
            upkeep.rescan();
        }
        let Some(slot) = upkeep.urgent.pop_first().or_else(|| upkeep.backlog.pop_first()) else {
            upkeep.listen().await;
            continue;
        };
        if let Err(cause) = upkeep.tend(&slot).await {
            tracing::warn!(%cause, "could not keep an ownership up");
            upkeep.failed.push(slot);
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        // Most slots need no I/O, and a long run of them must not hold up the requests on this thread.
        tokio::task::coop::consume_budget().await;
    }
}

impl Upkeep<'_> {
    async fn listen(&mut self) {
        tokio::select! {
            change = self.objects.recv() => match change {
                Ok(Change::Object { old, new }) => {
                    let slots: Vec<_> = old.iter().chain(&new).flat_map(|object| self.slots_of(object)).collect();
                    self.urgent.extend(slots);
                }
                Ok(Change::Namespace(_)) | Err(RecvError::Closed) => {}
                Err(RecvError::Lagged(_)) => self.must_rescan = true,
            },
            record = self.records.recv() => match record {
                Ok(record) => drop(self.urgent.insert(Slot::of_record(&record))),
                Err(_) => self.must_rescan = true,
            },
            _ = self.tick.tick() => {
                // A claim whose write never lands causes no event.
                let pending = self.ledger.select(|record| record.status.claim.is_some());
                self.urgent.extend(pending.iter().map(|record| Slot::of_record(record)));
                self.backlog.extend(self.failed.drain(..));
            }
        }
    }

    /// In every deployment, since the tenant entries may have changed since its record was made.
    fn slots_of(&self, object: &Object) -> Vec<Slot> {
        let Some((of, id)) = object.kind.target_type.zip(object.id()) else { return Vec::new() };
        self.background
            .config
            .deployments
            .keys()
            .map(|name| Slot { deployment: name.clone(), of, id })
            .collect()
    }

    fn rescan(&mut self) {
        self.backlog.extend(self.ledger.select(|_| true).iter().map(|record| Slot::of_record(record)));
        for object in self.background.cluster.cache.all_objects() {
            self.backlog.extend(self.slots_of(&object));
        }
    }

    /// The cache says whether anything is to do, and a fresh read says what. A write that loses a race is
    /// dropped: the winner's event brings the slot back.
    async fn tend(&self, slot: &Slot) -> Answer<()> {
        match self.ledger.get(&Ownership::name_for(&slot.deployment, slot.of, slot.id)) {
            Some(record) if !record.is_released() => self.settle(&record).await,
            released => self.fill_in(slot, released.and_then(|record| record.version.clone())).await,
        }
    }

    async fn settle(&self, record: &Ownership) -> Answer<()> {
        let Background { config, cluster, .. } = self.background;
        let (live, holder) = (cluster.unhurried(), &record.spec.holder);
        let Some(kind) = config.kind_by_name(&holder.group, &holder.kind) else { return Ok(()) };
        let settled = |stored: Option<Arc<Object>>| {
            let deleted = stored.is_none() && cluster.cache.was_deleted(&holder.uid);
            record.clone().settled(stored.as_deref(), deleted, Timestamp::now())
        };
        if settled(cluster.cache.object(&holder.key(kind))).as_ref() == Some(record) {
            return Ok(());
        }
        let written =
            match settled(live.object(kind, &holder.namespace, &holder.name, Freshness::Fresh).await?) {
                Some(next) if next == *record => false,
                Some(next) => live.put_ownership(&next).await?,
                None => live.remove_ownership(record).await?,
            };
        if written {
            tracing::debug!(ownership = record.name(), "settled");
        }
        Ok(())
    }

    /// `replaces` is the version of the released record, if there is one.
    async fn fill_in(&self, slot: &Slot, replaces: Option<String>) -> Answer<()> {
        let Background { config, cluster, .. } = self.background;
        let owns = |object: &Arc<Object>| {
            object.managed_id() == Some(slot.id)
                && Tenancy::of(config, object).is_some_and(|it| it.deployment == slot.deployment)
        };
        let Some(cached) = cluster.cache.claimants(slot.of, Some(slot.id), "").into_iter().find(owns) else {
            return Ok(());
        };
        let live = cluster.unhurried();
        let stored = live.object(&cached.kind, &cached.namespace, &cached.name, Freshness::Fresh).await?;
        let now = Timestamp::now();
        let record = stored.filter(owns).and_then(|holder| {
            Some(Ownership::recorded(&holder, &slot.deployment, "", now)?.bound_to(&holder, now))
        });
        match record {
            Some(record) => live.put_ownership(&Ownership { version: replaces, ..record }).await.map(drop),
            None => Ok(()),
        }
    }
}
