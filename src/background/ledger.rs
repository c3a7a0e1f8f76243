//! The leader's copy of every CoderOwnership.

use std::collections::HashMap;
use std::sync::Arc;

use kube::runtime::watcher::Event;
use parking_lot::RwLock;
use tokio::sync::{broadcast, watch};

use crate::cluster::{Cluster, follow};
use crate::metrics::METRICS;
use crate::model::Ownership;

pub struct Ledger {
    /// By name, each with the number of the listing that last saw it.
    records: RwLock<HashMap<String, (Arc<Ownership>, u64)>>,
    in_step: watch::Sender<bool>,
    changes: broadcast::Sender<Arc<Ownership>>,
}

impl Default for Ledger {
    fn default() -> Self {
        Self {
            records: RwLock::default(),
            in_step: watch::Sender::new(false),
            changes: broadcast::Sender::new(2048),
        }
    }
}

impl Ledger {
    pub fn get(&self, name: &str) -> Option<Arc<Ownership>> {
        self.records.read().get(name).map(|(record, _)| Arc::clone(record))
    }

    pub fn select(&self, wanted: impl Fn(&Ownership) -> bool) -> Vec<Arc<Ownership>> {
        self.records
            .read()
            .values()
            .filter(|(record, _)| wanted(record))
            .map(|(record, _)| Arc::clone(record))
            .collect()
    }

    /// Each record that was written or removed. A subscriber that lags must look at everything again.
    pub fn changes(&self) -> broadcast::Receiver<Arc<Ownership>> {
        self.changes.subscribe()
    }

    pub async fn until_in_step(&self) {
        let _ = self.in_step.subscribe().wait_for(|in_step| *in_step).await;
    }

    pub async fn watch(&self, cluster: &Cluster) {
        let mut listing = 0;
        follow(cluster.ownerships(), None, |event| {
            let mut records = self.records.write();
            let announce = |record| drop(self.changes.send(record));
            match event {
                Some(Event::Init) => listing += 1,
                Some(Event::Apply(stored) | Event::InitApply(stored)) => {
                    let name = stored.metadata.name.clone().unwrap_or_default();
                    let record = Arc::new(Ownership::from(stored));
                    // A record under another name than its target's is none of ours, and no write would reach it.
                    if record.name() == name {
                        records.insert(name, (Arc::clone(&record), listing));
                        announce(record);
                    }
                }
                Some(Event::Delete(stored)) => {
                    records
                        .remove(&stored.metadata.name.unwrap_or_default())
                        .into_iter()
                        .for_each(|(it, _)| announce(it));
                }
                Some(Event::InitDone) => {
                    records
                        .extract_if(|_, (_, seen)| *seen != listing)
                        .for_each(|(_, (gone, _))| announce(gone));
                    self.set_in_step(true);
                }
                None => self.set_in_step(false),
            }
        })
        .await;
    }

    fn set_in_step(&self, in_step: bool) {
        METRICS.watch_healthy.get_or_create(&[("resource", RESOURCE.to_owned())]).set(in_step.into());
        self.in_step.send_replace(in_step);
    }
}

const RESOURCE: &str = "coderownerships.lifecycle.coder.com";

impl Drop for Ledger {
    /// A replica that no longer leads no longer watches, which is no ill health.
    fn drop(&mut self) {
        METRICS.watch_healthy.remove(&[("resource", RESOURCE.to_owned())]);
    }
}
