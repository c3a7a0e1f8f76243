//! Periodically checks in Coder that each adopted target still exists inside its tenant, and sets the ownership's
//! `Verified` condition. It also notes which created targets are missing, and deletes released ownerships whose
//! target is gone. One that keeps a Secret stays for a week, in case Coder's database is restored.
//!
//! Each deployment that has ownerships has a lane of its own, so that one which hangs delays no other. One supervisor feeds the lanes and
//! withdraws each `Verified` that has gone unchecked for too long. It never waits for Coder.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::future::{join, join_all};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::Progress;
use super::queue::{Due, Queue, drain};
use crate::cluster::{Cluster, Occurrence, OwnershipKey, WriteOutcome};
use crate::config::Config;
use crate::metrics::METRICS;
use crate::model::{
    Answer, ControlPlane, Object, Origin, Ownership, OwnershipSpec, Unavailable, Verification, fingerprint,
};
use crate::policy::{CoderFacts, Facts, tenancy};

/// The number of targets that a lane checks in one round. With `PAUSE` between rounds, that is at most 240 a minute. A
/// round never requests a URL twice, so each URL gets at most 30 requests a minute, well under Coder's limit of 512.
const BATCH: usize = 8;
const PAUSE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(30);

/// When an adopted or released ownership was last checked. This is kept in memory, because storing the time of every
/// check would cause constant writes in an idle cluster.
struct History {
    /// When its `Verified` condition stops being justified, if it is `True`.
    lapses: Option<Instant>,
    has_failed: bool,
    /// A hash of the holder's UID and of whether the ownership is released. If either changes, the history restarts.
    subject: u64,
}

/// A lane's queues. Controllers wait for adoptions, so those go first.
struct Lane {
    adopted: Queue<OwnershipKey>,
    released: Queue<OwnershipKey>,
}

struct Verifier<'a> {
    config: &'a Config,
    cluster: &'a Cluster,
    lanes: Mutex<HashMap<u64, Lane>>,
    /// Hands each new lane over to be run.
    opened: UnboundedSender<(u64, [Due<OwnershipKey>; 2])>,
    histories: Mutex<HashMap<OwnershipKey, History>>,
}

/// `connect` opens the session with Coder that one round uses.
pub async fn run<C: CoderFacts>(
    config: &Config,
    cluster: &Cluster,
    progress: &Progress,
    connect: impl Fn() -> C,
) {
    let (opened, mut new_lanes) = unbounded();
    let verifier = Verifier { config, cluster, lanes: Mutex::default(), opened, histories: Mutex::default() };
    let lanes = async {
        let mut running = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some((deployment, due)) = new_lanes.next() => running.push(verifier.run_lane(deployment, due, &connect)),
                Some(()) = running.next() => {}
            }
        }
    };
    join(verifier.supervise(progress), lanes).await;
}

fn is_created(ownership: &Ownership) -> bool {
    ownership.spec.origin == Origin::Created && !ownership.is_released()
}

fn subject(ownership: &Ownership) -> u64 {
    fingerprint((&ownership.spec.holder.uid, ownership.is_released()))
}

impl Verifier<'_> {
    fn interval(&self) -> Duration {
        self.config.adoption_tolerance / 3
    }

    /// The ownership, unless it is gone or still pending.
    fn settled(&self, key: OwnershipKey) -> Option<Arc<Ownership>> {
        self.cluster.ownership_cache.get(key).filter(|it| it.status.claim.is_none())
    }

    async fn supervise(&self, progress: &Progress) {
        let (mut changes, elected, mut must_rescan) =
            (self.cluster.ownership_cache.changes(), Instant::now(), true);
        loop {
            self.cluster.ownership_cache.wait_until_synced().await;
            let mut keys = Vec::new();
            if drain(&mut changes, |it| keys.push(OwnershipKey::of(&it))) || must_rescan {
                let all = self.cluster.ownership_cache.matching(|_| true);
                keys = all.iter().map(|ownership| OwnershipKey::of(ownership)).collect();
                keys.extend(self.histories.lock().keys());
            }
            if std::mem::take(&mut must_rescan) || !keys.is_empty() {
                keys.into_iter().for_each(|key| self.track(key));
                self.count();
            }
            if self.withdraw_lapsed(elected).await {
                progress.advance();
            }
            sleep(PAUSE).await;
        }
    }

    /// Starts, restarts or ends an ownership's history.
    fn track(&self, key: OwnershipKey) {
        self.cluster.ownership_cache.get(key).inspect(|ownership| self.open_lane(ownership));
        let mut histories = self.histories.lock();
        let Some(ownership) = self.settled(key).filter(|it| !is_created(it)) else {
            histories.remove(&key);
            return;
        };
        if histories.get(&key).is_some_and(|history| history.subject == subject(&ownership)) {
            return;
        }
        let age = ownership
            .verified_since()
            .map(|since| Timestamp::now().duration_since(since).try_into().unwrap_or_default());
        let lapses = age.map(|age| Instant::now() + self.config.adoption_tolerance.saturating_sub(age));
        histories.insert(key, History { lapses, has_failed: false, subject: subject(&ownership) });
        self.enqueue(&ownership, age.map_or(Duration::ZERO, |age| self.interval().saturating_sub(age)));
    }

    /// An ownership of a deployment that is no longer configured gets no lane, so it lapses.
    fn open_lane(&self, ownership: &Ownership) {
        let name = &ownership.spec.target.deployment;
        if self.config.deployments.contains_key(name) || ControlPlane::of_deployment(name).is_some() {
            self.lanes.lock().entry(fingerprint(name)).or_insert_with_key(|deployment| {
                let ((adopted, due_adopted), (released, due_released)) = (Queue::new(), Queue::new());
                let _ = self.opened.unbounded_send((*deployment, [due_adopted, due_released]));
                Lane { adopted, released }
            });
        }
    }

    fn enqueue(&self, ownership: &Ownership, delay: Duration) {
        let key = OwnershipKey::of(ownership);
        if let Some(lane) = self.lanes.lock().get(&key.deployment) {
            if ownership.is_released() { &lane.released } else { &lane.adopted }.add_after(key, delay);
        }
    }

    fn count(&self) {
        let settled = self.cluster.ownership_cache.matching(|ownership| ownership.status.claim.is_none());
        let total = |is_counted: &dyn Fn(&Ownership) -> bool| {
            settled.iter().filter(|ownership| is_counted(ownership)).count() as i64
        };
        METRICS.unverified_ownerships.set(total(&|ownership| ownership.unverified_reason().is_some()));
        METRICS.retained_targets.set(total(&Ownership::retains_target));
        let is_retained = |ownership: &Ownership| {
            ownership.is_released() || self.holder(ownership).is_some_and(|holder| holder.retains())
        };
        let missing = total(&|ownership| ownership.status.missing_since.is_some() && is_retained(ownership));
        METRICS.missing_retained_targets.set(missing);
        let leaked = total(&|ownership| ownership.is_leak() && ownership.status.leaked_since.is_some());
        METRICS.leaked_targets.set(leaked);
    }

    /// Returns whether every lapse could be stored. A new leader does not know when the last check passed, so an
    /// ownership lapses only once one of this leader's checks of it has failed, or it has led for `adoptionTolerance`.
    async fn withdraw_lapsed(&self, elected: Instant) -> bool {
        let (now, is_new_leader) = (Instant::now(), elected.elapsed() <= self.config.adoption_tolerance);
        let has_lapsed =
            |it: &History| it.lapses.is_some_and(|at| at < now) && (it.has_failed || !is_new_leader);
        let lapsed: Vec<_> =
            self.histories.lock().iter().filter(|(_, it)| has_lapsed(it)).map(|(key, _)| *key).collect();
        let mut is_stored = true;
        for key in lapsed {
            let is_still_lapsed = self.histories.lock().get(&key).is_some_and(has_lapsed);
            if let Some(ownership) =
                self.settled(key).filter(|it| is_still_lapsed && it.verified_since().is_some())
            {
                let next = Ownership::clone(&ownership).verified(Verification::NotChecked, Timestamp::now());
                is_stored &= self.store(&ownership, Some(next)).await;
            }
        }
        is_stored
    }

    async fn run_lane<C: CoderFacts>(
        &self,
        deployment: u64,
        mut queues: [Due<OwnershipKey>; 2],
        connect: &impl Fn() -> C,
    ) {
        // Nothing waits for the check of a created target, so these only fill the room that a round has left.
        let (mut created, mut listed) = (Vec::new(), Instant::now());
        loop {
            sleep(PAUSE).await;
            self.cluster.ownership_cache.wait_until_synced().await;
            if created.is_empty() && listed.elapsed() >= self.interval() {
                let ownerships = self.cluster.ownership_cache.in_deployment(deployment);
                if ownerships.is_empty() {
                    self.lanes.lock().remove(&deployment);
                    return;
                }
                created =
                    ownerships.iter().filter(|it| is_created(it)).map(|it| OwnershipKey::of(it)).collect();
                listed = Instant::now();
            }
            let due = queues.iter_mut().flat_map(|due| std::iter::from_fn(|| due.next().now_or_never()?));
            let batch: Vec<_> = due
                .chain(std::iter::from_fn(|| created.pop()))
                .filter_map(|key| self.take(key))
                .take(BATCH)
                .collect();
            let (live, coder) = (self.cluster.live(), connect());
            let facts = Facts { coder: &coder, ..Facts::without_coder(self.config, &live) };
            let checks: Vec<_> = batch.iter().map(|ownership| self.check(facts, ownership)).collect();
            join_all(checks).await;
        }
    }

    /// The ownership to check for a key that has left its queue. If there is none, its history ends, so that its next
    /// change queues it again.
    fn take(&self, key: OwnershipKey) -> Option<Arc<Ownership>> {
        let ownership = self.settled(key);
        if ownership.is_none() {
            self.histories.lock().remove(&key);
        }
        ownership
    }

    async fn check(&self, facts: Facts<'_>, ownership: &Ownership) {
        let outcome = self.verify(facts, ownership).await;
        if let Some(history) = self
            .histories
            .lock()
            .get_mut(&OwnershipKey::of(ownership))
            .filter(|it| it.subject == subject(ownership))
        {
            // Only a good result justifies `Verified`. One that changes it is checked again soon, in case it cannot be stored.
            history.has_failed = outcome != Ok(Verification::Checked);
            history.lapses = (!history.has_failed)
                .then(|| Instant::now() + self.config.adoption_tolerance)
                .or(history.lapses);
            let is_recorded = outcome
                .as_ref()
                .is_ok_and(|it| (*it == Verification::Checked) == ownership.unverified_reason().is_none());
            // A control plane that has gone may never come back, so it is not asked for more often.
            let is_recorded = is_recorded
                || (outcome.is_ok() && ownership.status.missing_since.is_some())
                || (ownership.is_released() && matches!(outcome, Err(Unavailable::Starting(_))));
            self.enqueue(ownership, if is_recorded { self.interval() } else { self.interval().min(RETRY) });
        }
        if outcome == Ok(Verification::Missing) && ownership.status.missing_since.is_none() {
            self.report_missing(ownership);
        }
        match tenancy::after_check(facts, ownership, outcome).await {
            Ok(next) => _ = self.store(ownership, next).await,
            Err(cause) => tracing::warn!(ownership = ownership.name(), %cause, "could not check a target"),
        }
    }

    async fn verify(&self, facts: Facts<'_>, ownership: &Ownership) -> Answer<Verification> {
        if ownership.is_released() {
            return tenancy::verify(facts, ownership, None).await;
        }
        let holder = self
            .holder(ownership)
            .ok_or_else(|| Unavailable::Failed("its holder is not in the cache".into()))?;
        tenancy::verify(facts, ownership, Some(&holder)).await
    }

    fn holder(&self, ownership: &Ownership) -> Option<Arc<Object>> {
        let holder = &ownership.spec.holder;
        self.cluster.cache.object(&holder.key(self.config.kind_by_name(&holder.group, &holder.kind)?))
    }

    /// Leaves an Event, unless the target was meant to go or its holder has another by now.
    fn report_missing(&self, ownership: &Ownership) {
        let OwnershipSpec { holder, target, .. } = &ownership.spec;
        let has_moved_on = self.holder(ownership).map_or(ownership.deleter().is_none(), |it| {
            it.terminating || it.id().is_some_and(|id| id != target.id)
        });
        if let Some(kind) = self
            .config
            .kind_by_name(&holder.group, &holder.kind)
            .filter(|_| !has_moved_on && !ownership.is_leak() && ownership.status.purging_since.is_none())
        {
            let note = format!("Coder no longer has {target}",);
            self.cluster.events.record(Occurrence::warning(kind, holder.clone(), "Missing", note));
        }
    }

    /// Replaces `ownership` with `next` if they differ, or deletes it if `next` is `None`. Returns false on a failure.
    async fn store(&self, ownership: &Ownership, next: Option<Ownership>) -> bool {
        let live = self.cluster.live();
        let outcome = match &next {
            Some(next) if next == ownership => return true,
            Some(next) => live.put_ownership(next).await,
            None => live.remove_ownership(ownership).await,
        };
        match (&outcome, next.as_ref().and_then(Ownership::unverified_reason)) {
            (Err(cause), _) => {
                tracing::warn!(ownership = ownership.name(), %cause, "could not store the result of a check")
            }
            (Ok(WriteOutcome::Written), Some(reason)) => {
                tracing::warn!(ownership = ownership.name(), reason, "no longer verified")
            }
            (Ok(_), _) => {}
        }
        outcome.is_ok()
    }
}
