//! Work outside the admission path, done by one elected replica: renewing the Lease, reconciling and verifying
//! ownerships, and publishing LifecycleStatus objects. Every update is conditional on the `resourceVersion` that was
//! read, so it does no harm if two replicas briefly both lead.

mod detaches;
mod lease;
mod ownership_cache;
mod queue;
mod reconciler;
mod statuses;
mod summary;
#[cfg(test)]
mod tests;
mod verifier;

use std::sync::Arc;
use std::time::Duration;

use futures::future::join5;
use lease::Progress;
pub use lease::{LEASE_DURATION, is_fresh};
use ownership_cache::{OwnershipCache, OwnershipKey};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::admission::report_status_guard;
use crate::cluster::{Cluster, Installation};
use crate::coder::Coder;
use crate::config::Config;
use crate::metrics::METRICS;
use crate::model::Kind;
use crate::policy;

pub struct Background {
    pub config: Arc<Config>,
    pub cluster: Arc<Cluster>,
    pub coder: Arc<Coder>,
    pub installation: Installation,
}

impl Background {
    /// Takes part in the leader election and does the background work while this replica leads. When `stop` is
    /// cancelled, it resigns so that another replica can take over at once.
    pub async fn run(self, stop: CancellationToken) {
        let (background, progress) = (Arc::new(self), Arc::new(Progress::default()));
        let (leading, mut is_leading) = watch::channel(false);
        let mut election = lease::Election::new(&background, &progress, leading);
        let terms = async {
            loop {
                let _ = is_leading.wait_for(|leading| *leading).await;
                tracing::info!("this replica is now the leader");
                METRICS.leader.set(1);
                // The work has a task of its own, so that however much of it there is, the Lease is written on time.
                let work =
                    AbortOnDropHandle::new(tokio::spawn(Arc::clone(&background).lead(Arc::clone(&progress))));
                tokio::select! {
                    _ = work => return,
                    _ = is_leading.wait_for(|leading| !leading) => {}
                }
                tracing::info!("this replica is no longer the leader");
                METRICS.stop_leading();
            }
        };
        tokio::select! {
            () = stop.cancelled() => {}
            () = election.run() => {}
            () = terms => {}
            () = detaches::run(&background.config, &background.cluster) => {}
        }
        election.resign().await;
    }

    async fn lead(self: Arc<Self>, progress: Arc<Progress>) {
        let (Self { config, cluster, coder, .. }, ownership_cache) = (&*self, &OwnershipCache::default());
        let connect = || {
            coder.session(
                Instant::now(),
                Instant::now() + config.adoption_tolerance.min(Duration::from_secs(10)),
            )
        };
        join5(
            ownership_cache.watch(cluster),
            reconciler::run(config, cluster, ownership_cache),
            verifier::run(config, cluster, ownership_cache, &progress, connect),
            statuses::run(&self, ownership_cache),
            self.check_controllers(),
        )
        .await;
    }

    /// Checks every ten minutes that one of the configured `controllers` may write each kind's status, and reports the
    /// kinds for which none may. It asks in a namespace that has an object of the kind, because a controller's RBAC may
    /// be bound only in the namespaces where it works.
    async fn check_controllers(&self) {
        if self.config.controllers.is_empty() {
            return;
        }
        loop {
            self.cluster.cache.wait_until_synced(None).await;
            let objects = self.cluster.cache.all_objects();
            let in_use = |kind: &Arc<Kind>| objects.iter().find(|it| Arc::ptr_eq(&it.kind, kind)).cloned();
            let samples: Vec<_> =
                self.config.kinds.iter().filter(|it| it.has_status_fields()).filter_map(in_use).collect();
            drop(objects);
            for object in samples {
                let live = self.cluster.with_default_timeout();
                match policy::has_controller(&self.config, &live, &object.kind, &object.namespace).await {
                    Ok(is_guarded) => report_status_guard(&object.kind, is_guarded),
                    Err(cause) => tracing::warn!(%cause, "could not check `controllers`"),
                }
            }
            tokio::time::sleep(Duration::from_secs(600)).await;
        }
    }
}
