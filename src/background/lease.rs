//! Maintains the Lease, which has two jobs.
//!
//! Its `spec.renewTime` tells controllers that the webhook is enforcing. It advances only while the enforcement probe
//! passes, which means that a deliberately invalid dry run is refused, and while verification makes progress.
//!
//! Its heartbeat annotation elects the leader. The heartbeat is separate from `renewTime` so that background work
//! continues while the probe fails. Both are on one object so that an idle cluster sees one write every ten seconds.

#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{Api, ResourceExt};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::Background;
use crate::admission::probe;
use crate::cluster::{Live, SILENT_AFTER, WriteOutcome};
use crate::config::Mode;
use crate::metrics::METRICS;
use crate::model::Answer;

pub const LEASE_DURATION: i32 = 60;
const RENEWAL: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_secs(2);
const CALL_TIMEOUT: Duration = Duration::from_secs(4);
/// A leader that has not written the Lease for this long stops leading. It is a little shorter than `TAKEOVER`.
const TERM: Duration = Duration::from_secs(22);
/// Another replica may take over once it has seen no new heartbeat for this long. It never reads the time in one,
/// because its clock may differ from the leader's.
const TAKEOVER: Duration = Duration::from_secs(25);
const HEARTBEAT: &str = "lifecycle.coder.com/leader-heartbeat";

/// Whether the Lease was renewed within its duration, which controllers require before they write to Coder.
pub fn is_fresh(lease: &Lease, now: Timestamp) -> bool {
    let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
    renewed.is_some_and(|renewed| now.duration_since(renewed.0).as_secs() < LEASE_DURATION.into())
}

/// When every `Verified` condition was last known to be justified.
pub struct Progress(Mutex<Instant>);

impl Default for Progress {
    fn default() -> Self {
        Self(Mutex::new(Instant::now()))
    }
}

impl Progress {
    pub fn advance(&self) {
        *self.0.lock() = Instant::now();
    }

    /// A silent watch takes a while to notice, and the last renewal lasts for the Lease's duration. So renewals stop that
    /// much before `tolerance` is over.
    fn has_stalled(&self, tolerance: Duration) -> bool {
        let margin = SILENT_AFTER + Duration::from_secs(LEASE_DURATION.unsigned_abs().into());
        self.0.lock().elapsed() > tolerance.saturating_sub(margin).max(RENEWAL)
    }
}

pub struct Election<'a> {
    background: &'a Background,
    progress: &'a Progress,
    leases: Api<Lease>,
    identity: String,
    last_write: Option<Instant>,
    /// The latest heartbeat, and when this replica first saw it.
    observed: (Option<String>, Instant),
    last_probe: Option<Result<(), String>>,
}

impl<'a> Election<'a> {
    pub fn new(background: &'a Background, progress: &'a Progress) -> Self {
        let leases = Api::namespaced(background.cluster.client.clone(), &background.installation.namespace);
        let host = std::env::var("HOSTNAME").unwrap_or_default();
        let identity = format!("{host}_{}_{}", std::process::id(), uuid::Uuid::new_v4().simple());
        let observed = (None, Instant::now());
        Self { background, progress, leases, identity, last_write: None, observed, last_probe: None }
    }

    pub async fn run(&mut self) {
        loop {
            if let Err(cause) = self.step().await {
                tracing::warn!(%cause, "could not read or write the Lease");
            }
            let leading = self.last_write.is_some_and(|at| at.elapsed() < TERM);
            self.background.leading.send_if_modified(|was| std::mem::replace(was, leading) != leading);
            let until_renewal = self.last_write.and_then(|at| RENEWAL.checked_sub(at.elapsed()));
            let poll = if self.last_probe == Some(Ok(())) { RENEWAL / 2 } else { POLL };
            tokio::time::sleep(until_renewal.map_or(POLL, |left| left.min(poll))).await;
        }
    }

    /// Writes the heartbeat if it is due and no other replica leads. It also renews the Lease if the probe passes.
    async fn step(&mut self) -> Answer<()> {
        let mut lease = self.read().await?;
        METRICS
            .lease_renewed_timestamp_seconds
            .set(lease.spec.as_ref().and_then(|it| it.renew_time.as_ref()).map_or(0, |it| it.0.as_second()));
        let is_ours = self.holds(&lease);
        let heartbeat = lease.annotations().get(HEARTBEAT);
        if heartbeat != self.observed.0.as_ref() {
            self.observed = (heartbeat.cloned(), Instant::now());
        }
        if !is_ours && heartbeat.is_some() && self.observed.1.elapsed() < TAKEOVER {
            self.last_write = None;
            // This replica may have probed, and then lost the election.
            METRICS.reachable.set(0);
            return Ok(());
        }
        if !is_ours {
            // A new leader starts its verification afresh.
            self.progress.advance();
        }
        let began = Instant::now();
        let is_due = !is_ours || self.last_write.is_none_or(|at| at.elapsed() >= RENEWAL);
        // While the probe fails it is tried at every poll, so that controllers resume soon after a repair.
        let is_failing = self.last_probe != Some(Ok(())) && self.background.config.mode == Mode::Enforce;
        let enforced = (is_due || is_failing) && self.probe().await;
        if !is_due && !enforced {
            return Ok(());
        }
        let now = Timestamp::now();
        lease.annotations_mut().insert(HEARTBEAT.into(), now.to_string());
        let spec = lease.spec.get_or_insert_default();
        spec.holder_identity = Some(self.identity.clone());
        spec.lease_duration_seconds = Some(LEASE_DURATION);
        if enforced {
            spec.renew_time = Some(MicroTime(now));
        }
        if self.write(&lease).await? == WriteOutcome::Written {
            self.last_write = Some(began);
        }
        Ok(())
    }

    async fn probe(&mut self) -> bool {
        let Background { config, cluster, installation, .. } = self.background;
        let probe = probe::run(cluster, &installation.namespace, config.mode);
        let outcome =
            timeout(CALL_TIMEOUT, probe).await.unwrap_or_else(|_| Err("the probe timed out".into()));
        METRICS.reachable.set(outcome.is_ok().into());
        let outcome = outcome.and_then(|()| match config.mode {
            Mode::Warn => Err("mode is warn".to_owned()),
            _ if self.progress.has_stalled(config.adoption_tolerance) => {
                Err("the verification of adopted targets has stalled".to_owned())
            }
            Mode::Enforce => Ok(()),
        });
        if self.last_probe.as_ref() != Some(&outcome) {
            match &outcome {
                Ok(()) => tracing::info!("the probe passes, so the Lease is renewed"),
                Err(cause) => tracing::warn!(cause, "the Lease is not renewed"),
            }
        }
        self.last_probe.insert(outcome).is_ok()
    }

    /// Removes this replica's heartbeat, so that another replica can take over at once.
    pub async fn resign(&self) {
        if self.last_write.is_some()
            && let Ok(mut lease) = self.read().await
            && self.holds(&lease)
        {
            lease.annotations_mut().remove(HEARTBEAT);
            let _ = self.write(&lease).await;
        }
    }

    fn holds(&self, lease: &Lease) -> bool {
        lease.spec.as_ref().is_some_and(|spec| spec.holder_identity.as_ref() == Some(&self.identity))
    }

    fn live(&self) -> Live<'a> {
        self.background.cluster.live_for(Instant::now(), Instant::now() + CALL_TIMEOUT)
    }

    async fn read(&self) -> Answer<Lease> {
        let name = &self.background.installation.name;
        let mut lease =
            self.live().call("read the Lease", self.leases.get_opt(name)).await?.unwrap_or_default();
        lease.metadata.name = Some(name.clone());
        Ok(lease)
    }

    async fn write(&self, lease: &Lease) -> Answer<WriteOutcome> {
        self.live().put("write the Lease", &self.leases, lease).await
    }
}
