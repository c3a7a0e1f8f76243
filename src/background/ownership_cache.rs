//! The ownership cache: the leader's in-memory copy of every CoderOwnership, filled by a watch.

use std::collections::HashMap;
use std::sync::Arc;

use kube::runtime::watcher::Event;
use parking_lot::RwLock;
use tokio::sync::{broadcast, watch};

use crate::cluster::{Cluster, watch_forever};
use crate::metrics::METRICS;
use crate::model::Ownership;

pub struct OwnershipCache {
    /// The ownerships by name, each with the generation (the number of the relist) in which it was last seen. When a
    /// relist ends, the entries from older generations are removed.
    ownerships: RwLock<HashMap<String, (Arc<Ownership>, u64)>>,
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
    pub fn get(&self, name: &str) -> Option<Arc<Ownership>> {
        self.ownerships.read().get(name).map(|(ownership, _)| Arc::clone(ownership))
    }

    pub fn select(&self, wanted: impl Fn(&Ownership) -> bool) -> Vec<Arc<Ownership>> {
        self.ownerships
            .read()
            .values()
            .filter(|(ownership, _)| wanted(ownership))
            .map(|(ownership, _)| Arc::clone(ownership))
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
        watch_forever(cluster.ownerships(), None, |event| {
            let mut ownerships = self.ownerships.write();
            let announce = |ownership| drop(self.changes.send(ownership));
            match event {
                Some(Event::Init) => generation += 1,
                Some(Event::Apply(stored) | Event::InitApply(stored)) => {
                    let name = stored.metadata.name.clone().unwrap_or_default();
                    let ownership = Arc::new(Ownership::from(stored));
                    // The webhook names an ownership after its target. One with any other name is ignored, because the
                    // webhook did not create it and its writes would go to a different object.
                    if ownership.name() == name {
                        ownerships.insert(name, (Arc::clone(&ownership), generation));
                        announce(ownership);
                    }
                }
                Some(Event::Delete(stored)) => {
                    ownerships
                        .remove(&stored.metadata.name.unwrap_or_default())
                        .into_iter()
                        .for_each(|(it, _)| announce(it));
                }
                Some(Event::InitDone) => {
                    ownerships
                        .extract_if(|_, (_, seen)| *seen != generation)
                        .for_each(|(_, (gone, _))| announce(gone));
                    self.set_synced(true);
                }
                None => self.set_synced(false),
            }
        })
        .await;
    }

    fn set_synced(&self, synced: bool) {
        METRICS.watch_healthy.get_or_create(&[("resource", RESOURCE.to_owned())]).set(synced.into());
        self.synced.send_replace(synced);
    }
}

const RESOURCE: &str = "coderownerships.lifecycle.coder.com";

impl Drop for OwnershipCache {
    /// Removes the watch's health metric. A replica that stops leading stops this watch, and must not look unhealthy.
    fn drop(&mut self) {
        METRICS.watch_healthy.remove(&[("resource", RESOURCE.to_owned())]);
    }
}
