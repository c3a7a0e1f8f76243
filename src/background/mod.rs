//! Work outside the admission path, most of which one elected replica does: renewing the Lease, reconciling objects, verifying
//! targets, and publishing LifecycleStatus objects. Every update is conditional on the `resourceVersion` that was read, so
//! it does no harm if two replicas briefly both lead.

mod lease;
mod queue;
pub mod reconciler;
mod self_checks;
mod statuses;
mod summary;
#[cfg(test)]
mod tests;
mod verifier;

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{join4, pending};
use lease::Progress;
pub use lease::{LEASE_DURATION, is_fresh};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::cluster::{Cluster, Installation, NameClaims};
use crate::coder::Coder;
use crate::config::Config;
use crate::metrics::METRICS;

pub struct Background {
    pub config: Arc<Config>,
    pub cluster: Arc<Cluster>,
    pub coder: Arc<Coder>,
    pub installation: Installation,
    /// Whether this replica is the leader.
    pub leading: watch::Sender<bool>,
}

impl Background {
    /// Takes part in the leader election and does the background work while this replica leads. When `stop` is
    /// cancelled, it resigns so that another replica can take over at once.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        let (background, progress, mut is_leading) =
            (&self, Arc::new(Progress::default()), self.leading.subscribe());
        let mut election = lease::Election::new(background, &progress);
        let terms = async {
            loop {
                let _ = is_leading.wait_for(|leading| *leading).await;
                tracing::info!("this replica is now the leader");
                METRICS.leader.set(1);
                // The work has a task of its own, so that however much of it there is, the Lease is written on time.
                let work =
                    AbortOnDropHandle::new(tokio::spawn(Arc::clone(background).lead(Arc::clone(&progress))));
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
            () = background.cluster.follow_aggregated_api() => {}
            () = self_checks::run(background).then(|()| pending()) => {}
        }
        election.resign().await;
    }

    async fn lead(self: Arc<Self>, progress: Arc<Progress>) {
        let Self { config, cluster, coder, .. } = &*self;
        let connect = || coder.session(config.adoption_tolerance.min(Duration::from_secs(10)));
        let tidy = async {
            loop {
                tokio::time::sleep(Duration::from_secs(60)).await;
                if let Err(cause) = NameClaims::of(&cluster.live(), config).remove_expired().await {
                    tracing::warn!(%cause, "could not remove the expired claims on names");
                }
            }
        };
        join4(
            cluster.watch_secrets(config),
            verifier::run(config, cluster, &progress, connect),
            statuses::run(&self),
            tidy,
        )
        .await;
    }
}
