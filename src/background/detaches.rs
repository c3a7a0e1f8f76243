//! Finishes what `autoDetach` starts. Every replica runs this, because none of it can wait for an election, and each
//! write is conditional on what was read.
//!
//! ```text
//! DELETE, or the Namespace terminates ─▶ detached ─▶ terminating ─▶ cleanup record removed ─▶ finalizer removed
//!                                            └─▶ not deleted after all ─▶ undone
//! ```

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, StreamExt};
use tokio::sync::broadcast::error::RecvError;
use tokio::time::{Instant, sleep_until};

use crate::cluster::{Change, Cluster};
use crate::config::Config;
use crate::model::{Answer, Code, Object, ObjectKey};
use crate::policy::Evaluator;

/// How long a deleted object outlives its cleanup record. The sweeper may read records from a cache, and a reconcile
/// that was under way can write one back.
const LINGER: Duration = Duration::from_secs(4);
/// Undoing a detach too early is harmless, because the API server reviews a DELETE again if the object changes.
const UNDO_AFTER: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_secs(3);
const CONCURRENCY: usize = 8;

/// What to do to an object next.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// Kubernetes deletes a Namespace's contents in any order, five seconds after it starts to terminate. If a Secret
    /// went first, the controller would replace the retained target, so its objects are detached before that.
    Detach,
    Undo,
    RemoveRecord,
    RemoveFinalizer,
}

struct Detaches<'a> {
    config: &'a Config,
    cluster: &'a Cluster,
    queue: HashMap<ObjectKey, (Step, Instant)>,
}

pub async fn run(config: &Config, cluster: &Cluster) {
    let (cache, mut detaches) = (&cluster.cache, Detaches { config, cluster, queue: HashMap::new() });
    let mut changes = cache.changes();
    cache.all_objects().iter().for_each(|object| detaches.schedule(object));
    loop {
        let next = detaches.queue.values().map(|(_, due)| *due).min();
        tokio::select! {
            change = changes.recv() => match change {
                Ok(Change::Object { new, .. }) => new.iter().for_each(|object| detaches.schedule(object)),
                Ok(Change::Namespace(name)) => cache.objects_in(&name).iter().for_each(|it| detaches.schedule(it)),
                Err(RecvError::Lagged(_) | RecvError::Closed) => cache.all_objects().iter().for_each(|it| detaches.schedule(it)),
            },
            () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => detaches.work().await,
        }
    }
}

impl Detaches<'_> {
    fn first_step(&self, object: &Object) -> Option<Step> {
        let is_ours = object.lingers || object.is_auto_detached;
        let is_doomed = self.cluster.cache.namespace(&object.namespace).is_some_and(|it| it.terminating);
        match (object.terminating, is_doomed) {
            (true, _) => object.lingers.then_some(Step::RemoveRecord),
            (false, true) => {
                (self.config.auto_detach && !is_ours && object.retains()).then_some(Step::Detach)
            }
            (false, false) => is_ours.then_some(Step::Undo),
        }
    }

    fn is_still_wanted(&self, step: Step, object: &Object) -> bool {
        self.first_step(object) == Some(if step == Step::RemoveFinalizer { Step::RemoveRecord } else { step })
    }

    fn schedule(&mut self, object: &Object) {
        let key = object.key();
        match self.first_step(object) {
            None => drop(self.queue.remove(&key)),
            Some(_) if self.queue.get(&key).is_some_and(|(step, _)| self.is_still_wanted(*step, object)) => {}
            Some(step) => {
                let wait = if step == Step::Undo { UNDO_AFTER } else { Duration::ZERO };
                self.queue.insert(key, (step, Instant::now() + wait));
            }
        }
    }

    async fn work(&mut self) {
        let now = Instant::now();
        let due: Vec<_> = self.queue.extract_if(|_, (_, due)| *due <= now).collect();
        let steps =
            due.into_iter().filter_map(|(key, (step, _))| Some((step, self.cluster.cache.object(&key)?)));
        let steps: Vec<_> = steps
            .filter(|(step, object)| self.is_still_wanted(*step, object))
            .map(|(step, object)| self.attempt(step, object))
            .collect();
        let next: Vec<_> = stream::iter(steps).buffer_unordered(CONCURRENCY).collect().await;
        self.queue.extend(next.into_iter().flatten());
    }

    /// Returns the entry to queue next for the object, if there is one.
    async fn attempt(&self, step: Step, object: Arc<Object>) -> Option<(ObjectKey, (Step, Instant))> {
        let (step, wait) = match self.take(step, &object).await {
            Ok(next) => (next?, LINGER),
            Err(cause) => {
                tracing::warn!(namespace = object.namespace, name = object.name, %cause, "autoDetach will try again");
                (step, RETRY)
            }
        };
        Some((object.key(), (step, Instant::now() + wait)))
    }

    async fn take(&self, step: Step, object: &Object) -> Answer<Option<Step>> {
        let live = self.cluster.with_default_timeout();
        match step {
            Step::Detach => {
                let evaluator = Evaluator::without_coder(self.config, &live);
                if evaluator.predict_delete(object).await.must_detach {
                    live.detach(object).await?;
                }
            }
            Step::Undo => match live.undo_detach(object).await {
                // The object may not have this name any more, so it has to stay detached.
                Err(cause)
                    if [Code::AlreadyOwned, Code::Exists, Code::Tenant]
                        .iter()
                        .any(|code| code.is_in(&cause.to_string())) =>
                {
                    tracing::warn!(namespace = object.namespace, name = object.name, %cause, "the object stays detached");
                    live.stop_lingering(object).await?;
                }
                outcome => outcome?,
            },
            Step::RemoveRecord | Step::RemoveFinalizer => {
                let namespace = self.config.operator_namespace.as_deref().filter(|_| object.means_to_keep());
                if live.remove_cleanup_record(namespace, object).await? || step == Step::RemoveRecord {
                    return Ok(Some(Step::RemoveFinalizer));
                }
                live.stop_lingering(object).await?;
            }
        }
        Ok(None)
    }
}
