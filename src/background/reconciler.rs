//! The one loop that keeps each object's record, the guard on its Secret and its hold as they should be. It remembers nothing
//! about what changed: any change to an object, its ownerships, its Secret, its Namespace or its control plane only
//! wakes it, and it works out the rest from what is stored.
//!
//! The leader does this work. A deletion that is under way cannot wait for an election, so every replica carries those on.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join3;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Background;
use super::queue::Queue;
use crate::cluster::Occurrence;
use crate::model::{Holder, Object, ObjectKey, Unavailable};
use crate::policy::Facts;
use crate::policy::steps::{self, Step, Surroundings};

/// The caches get this long to catch up with each other, so that one write wakes a reconcile once.
const DEBOUNCE: Duration = Duration::from_millis(100);
/// The pace at which a rescan queues objects, so that a backlog of thousands does not get ahead of a new one.
const RESCAN_PACE: Duration = Duration::from_millis(10);
const SECOND: Duration = Duration::from_secs(1);
const SLOW_RECHECK: Duration = Duration::from_secs(300);

struct Reconciler<'a> {
    background: &'a Background,
    /// Terminating objects have a queue of their own, because the others may wait for Coder.
    leaving: Queue<ObjectKey>,
    staying: Queue<ObjectKey>,
    /// Since when each object's reconcile has been failing. A held object's fails until its hold is lifted.
    failing: Mutex<BTreeMap<ObjectKey, Instant>>,
}

pub async fn run(background: &Background) {
    let ((leaving, due_leaving), (staying, due_staying)) = (Queue::new(), Queue::new());
    let reconciler = Reconciler { background, leaving, staying, failing: Mutex::default() };
    let work = |key| reconciler.work(key);
    join3(
        reconciler.watch(),
        reconciler.leaving.run(due_leaving, work),
        reconciler.staying.run(due_staying, work),
    )
    .await;
}

impl Reconciler<'_> {
    async fn watch(&self) {
        let Background { config, cluster, leading, .. } = self.background;
        let (mut changes, mut leading) = (cluster.changes(config), leading.subscribe());
        loop {
            let mut delay = DEBOUNCE;
            for key in cluster.all_keys(config) {
                delay += if self.wake(key, delay) { RESCAN_PACE } else { Duration::ZERO };
                tokio::task::coop::consume_budget().await;
            }
            // A new leader starts again with everything, and so does a subscriber that has missed some changes.
            while let Some(keys) =
                tokio::select! { keys = changes.next() => keys, _ = leading.changed() => None }
            {
                keys.into_iter().for_each(|key| _ = self.wake(key, DEBOUNCE));
            }
        }
    }

    /// Queues the object, unless the caches show that there is nothing to do. Returns whether it did.
    fn wake(&self, key: ObjectKey, delay: Duration) -> bool {
        let cluster = &self.background.cluster;
        let is_leaving = cluster.cache.object(&key).is_some_and(|object| cluster.is_leaving(&object));
        match self.step_of_deletion(&key) {
            Step::Done if !self.is_due(&key) && !self.failing.lock().contains_key(&key) => return false,
            Step::Done => self.staying.add_after(key, delay),
            _ if is_leaving => self.leaving.add_after(key, Duration::ZERO),
            // Most DELETEs go through, and then their detach needs no undoing.
            Step::Wait(wait) => self.staying.add_after(key, wait),
            _ => self.staying.add_after(key, Duration::ZERO),
        }
        true
    }

    /// What a deletion that is under way needs next, as far as the cached object shows.
    fn step_of_deletion(&self, key: &ObjectKey) -> Step {
        let cluster = &self.background.cluster;
        cluster.cache.object(key).map_or(Step::Done, |object| {
            steps::choose(&object, cluster.occasion(&object), Surroundings::default(), Timestamp::now())
        })
    }

    fn is_due(&self, key: &ObjectKey) -> bool {
        let Background { config, cluster, leading, .. } = self.background;
        *leading.borrow() && !cluster.is_settled(config, key)
    }

    /// Returns how soon the object is due again if nothing wakes it.
    async fn work(&self, key: ObjectKey) -> Option<Duration> {
        let Background { config, cluster, coder, .. } = self.background;
        let (live, coder) = (cluster.live().remembering(), coder.session(Duration::from_secs(10)));
        let (facts, object) =
            (Facts { coder: &coder, ..Facts::without_coder(config, &live) }, cluster.cache.object(&key));
        let outcome = match &object {
            Some(object) if self.step_of_deletion(&key) != Step::Done => {
                live.take_steps(facts, object, cluster.occasion(object)).await
            }
            _ if self.is_due(&key) => live.reconcile(facts, &key).await,
            _ => Ok(None),
        };
        let cause = match outcome {
            Ok(wait) => {
                self.note_success(&key);
                return wait;
            }
            Err(cause) => cause,
        };
        tracing::warn!(namespace = key.namespace, name = key.name, %cause, "a reconcile will be tried again");
        let held = object.as_deref().filter(|object| object.is_held_by_webhook());
        held.inspect(|held| self.report_hold(held, &cause));
        Some(self.back_off(key, held))
    }

    /// Its neighbours have probably waited for the same thing. Each success wakes two of them, and a failure wakes none.
    fn note_success(&self, key: &ObjectKey) {
        let mut failing = self.failing.lock();
        if failing.remove(key).is_some() {
            let namespace = ObjectKey::range_of(&key.namespace);
            let neighbours =
                failing.range(key.clone()..namespace.end).chain(failing.range(namespace.start..key.clone()));
            neighbours.take(2).for_each(|(next, _)| self.staying.add_after(next.clone(), Duration::ZERO));
        }
    }

    /// The longer an object has been failing, the less often it is tried. However many are held, they come to about one
    /// try a second in each namespace, and in the long run in the whole cluster.
    fn back_off(&self, key: ObjectKey, held: Option<&Object>) -> Duration {
        let (Background { config, cluster, .. }, mut failing) = (self.background, self.failing.lock());
        let neighbours = failing.range(ObjectKey::range_of(&key.namespace)).count();
        let failing_for = failing.entry(key).or_insert_with(Instant::now).elapsed();
        let (least, most) = match held {
            Some(held) if cluster.awaits_control_plane(config, held) => return SLOW_RECHECK,
            Some(_) => (neighbours, failing.len()),
            None => (1, failing.len()),
        };
        let seconds = |count: usize| Duration::from_secs(count as u64);
        (failing_for / 3).min(seconds(most.max(30))).max(seconds(least)).clamp(SECOND, SLOW_RECHECK)
    }

    fn report_hold(&self, held: &Object, cause: &Unavailable) {
        let outcome = if held.is_waiting() { "released" } else { "resumed" };
        let note = format!("{} is not {outcome} yet, because {cause}", held.describe_target_and_id());
        self.background.cluster.events.record(Occurrence::warning(
            &held.kind,
            Holder::of(held),
            "Held",
            note,
        ));
    }
}
