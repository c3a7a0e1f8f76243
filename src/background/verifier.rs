//! Periodically checks in Coder that each adopted target still exists inside its tenant, and sets the ownership's
//! `Verified` condition. It also notes which created targets are missing, and deletes released ownerships whose
//! target is gone.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use tokio::time::Instant;

use super::{Background, OwnershipCache};
use crate::cluster::WriteOutcome;
use crate::metrics::METRICS;
use crate::model::{Answer, Origin, Ownership, Verification};
use crate::policy::Evaluator;

/// The number of targets checked in one round. With `PAUSE` between rounds, that is at most 240 a minute. A batch never
/// requests a URL twice, so each URL gets at most 30 requests a minute, well under Coder's rate limit of 512.
const BATCH: usize = 8;
const PAUSE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(30);

/// When one ownership was last checked and is next due. This is kept in memory, because storing the time of every check
/// would cause constant writes in an idle cluster.
#[derive(Clone, Copy)]
struct History {
    due: Timestamp,
    last_success: Option<Timestamp>,
    has_failed: bool,
    /// A hash of the holder's UID and of whether the ownership is released. If either changes, the history restarts.
    subject: u64,
}

struct Verifier<'a> {
    background: &'a Background,
    histories: HashMap<String, History>,
    /// When this replica became the leader.
    elected: Timestamp,
}

pub async fn run(background: &Background, ownership_cache: &OwnershipCache) {
    let mut verifier = Verifier { background, histories: HashMap::new(), elected: Timestamp::now() };
    loop {
        ownership_cache.wait_until_synced().await;
        let settled = ownership_cache.select(|it| it.status.claim.is_none());
        let total =
            |is_counted: fn(&Ownership) -> bool| settled.iter().filter(|it| is_counted(it)).count() as i64;
        METRICS.unverified_ownerships.set(total(|it| it.unverified_reason().is_some()));
        METRICS.retained_targets.set(total(|it| it.is_released() && !it.is_leak()));
        METRICS.leaked_targets.set(total(|it| it.is_leak() && it.status.leaked_since.is_some()));
        verifier.round(settled).await;
        tokio::time::sleep(PAUSE).await;
    }
}

fn is_created(ownership: &Ownership) -> bool {
    ownership.spec.origin == Origin::Created && !ownership.is_released()
}

impl Verifier<'_> {
    fn interval(&self) -> Duration {
        self.background.config.adoption_tolerance / 3
    }

    async fn round(&mut self, ownerships: Vec<Arc<Ownership>>) {
        let now = Timestamp::now();
        let mut earlier = std::mem::take(&mut self.histories);
        let mut due = Vec::new();
        for ownership in &ownerships {
            let (name, subject) = (
                ownership.name(),
                crate::model::fingerprint((&ownership.spec.holder.uid, ownership.is_released())),
            );
            let history =
                earlier.remove(&name).filter(|history| history.subject == subject).unwrap_or_else(|| {
                    let last_success = ownership.verified_since();
                    History {
                        due: last_success.map_or(now, |at| at + self.interval()),
                        last_success,
                        has_failed: false,
                        subject,
                    }
                });
            if history.due <= now {
                // Controllers wait for adoptions, so those come first.
                due.push(((is_created(ownership), ownership.is_released(), history.due), ownership));
            }
            if self.has_lapsed(ownership, history, now) {
                self.store(ownership, Some((**ownership).clone().verified(Verification::NotChecked, now)))
                    .await;
            }
            self.histories.insert(name, history);
        }
        due.sort_by_key(|(order, _)| *order);
        self.check(&due.iter().take(BATCH).map(|(_, ownership)| &***ownership).collect::<Vec<_>>()).await;
    }

    /// Whether a verified ownership has gone without a successful check for longer than `adoptionTolerance`. A new
    /// leader does not know when the last check passed, so this stays false until one of its own checks has failed or
    /// it has led for that long.
    fn has_lapsed(&self, ownership: &Ownership, history: History, now: Timestamp) -> bool {
        let is_old = |time: Timestamp| time + self.background.config.adoption_tolerance < now;
        !is_created(ownership)
            && ownership.verified_since().is_some()
            && history.last_success.is_none_or(is_old)
            && (history.has_failed || is_old(self.elected))
    }

    async fn check(&mut self, batch: &[&Ownership]) {
        let Background { config, cluster, coder, .. } = self.background;
        let (live, began) = (cluster.with_default_timeout(), Instant::now());
        let session = coder.session(began, began + Duration::from_secs(10).min(config.adoption_tolerance));
        let evaluator = Evaluator { config, cluster: &live, coder: &session, now: Timestamp::now() };
        let checks: Vec<_> = batch.iter().map(|ownership| self.verify(evaluator, ownership)).collect();
        for (ownership, outcome) in batch.iter().zip(join_all(checks).await) {
            let now = Timestamp::now();
            let wait = if outcome.is_ok() { self.interval() } else { self.interval().min(RETRY) };
            if let Some(history) = self.histories.get_mut(&ownership.name()) {
                history.due = now + wait;
                history.has_failed = outcome.is_err();
                history.last_success = outcome.is_ok().then_some(now).or(history.last_success);
            }
            match outcome {
                Ok(Verification::Missing) if ownership.is_released() => self.store(ownership, None).await,
                Ok(_) if ownership.is_released() => {
                    self.store(ownership, Some((*ownership).clone().outlived_by_target(now))).await
                }
                Ok(outcome) if is_created(ownership) => {
                    self.store(ownership, Some((*ownership).clone().looked_for(outcome, now))).await
                }
                Ok(outcome) => self.store(ownership, Some((*ownership).clone().verified(outcome, now))).await,
                Err(cause) => {
                    tracing::warn!(ownership = ownership.name(), %cause, "could not check a target")
                }
            }
        }
    }

    async fn verify(&self, evaluator: Evaluator<'_>, ownership: &Ownership) -> Answer<Verification> {
        if ownership.is_released() {
            return evaluator.verify(ownership, None).await;
        }
        let holder = &ownership.spec.holder;
        let kind = evaluator.config.kind_by_name(&holder.group, &holder.kind);
        let holder = kind.and_then(|kind| self.background.cluster.cache.object(&holder.key(kind)));
        let holder = holder
            .ok_or_else(|| crate::model::Unavailable::Failed("its holder is not in the cache".into()))?;
        evaluator.verify(ownership, Some(&holder)).await
    }

    /// Replaces `ownership` with `next` if they differ, or deletes it if `next` is `None`.
    async fn store(&self, ownership: &Ownership, next: Option<Ownership>) {
        let live = self.background.cluster.with_default_timeout();
        let outcome = match &next {
            Some(next) if next == ownership => return,
            Some(next) => live.put_ownership(next).await,
            None => live.remove_ownership(ownership).await,
        };
        match (outcome, next.as_ref().and_then(Ownership::unverified_reason)) {
            (Err(cause), _) => {
                tracing::warn!(ownership = ownership.name(), %cause, "could not store the result of a check")
            }
            (Ok(WriteOutcome::Written), Some(reason)) => {
                tracing::warn!(ownership = ownership.name(), reason, "no longer verified")
            }
            (Ok(_), _) => {}
        }
    }
}
