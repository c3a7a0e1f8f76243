//! The leader's copy of every CoderOwnership.

use std::collections::HashMap;
use std::sync::Arc;

use kube::runtime::watcher::Event;
use parking_lot::RwLock;
use tokio::sync::{broadcast, watch};

use crate::cluster::{Cluster, watch_forever};
use crate::metrics::METRICS;
use crate::model::Ownership;

pub struct OwnershipCache {
    /// By name, each with the number of the listing that last saw it.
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

    /// Each record that was written or removed. A subscriber that lags must look at everything again.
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
                    // A record under another name than its target's is none of ours, and no write would reach it.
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
    /// A replica that no longer leads no longer watches, which is no ill health.
    fn drop(&mut self) {
        METRICS.watch_healthy.remove(&[("resource", RESOURCE.to_owned())]);
    }
}
