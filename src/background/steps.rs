//! Takes the steps that no review is waiting for. It finishes a deletion that is under way, undoes one that was refused,
//! and prepares the objects of a terminating Namespace. It also raises objects to `retain`, keeps Secrets,
//! and releases held objects.
//! Every replica runs this, because none of it can wait for an election, and each write is conditional on what was read.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{join, join5};
use jiff::Timestamp;

use super::queue::Queue;
use crate::cluster::{Change, Cluster, Occurrence};
use crate::coder::Coder;
use crate::config::Config;
use crate::model::{Hold, Holder, Object, ObjectKey};
use crate::policy::precedence::{self, may_be_raised};
use crate::policy::steps::{self, Occasion, Step, Surroundings};
use crate::policy::tenancy::Tenancy;
use crate::policy::{Facts, Freshness};

const RETRY: Duration = Duration::from_secs(3);
/// An object that records no ID does not change when its controller makes its Secret anew, so it is looked at this often.
const RECHECK: Duration = Duration::from_secs(30);
const CONCURRENCY: usize = 8;

pub async fn run(config: &Config, cluster: &Cluster, coder: &Coder) {
    let cache = &cluster.cache;
    let is_doomed =
        |object: &Object| cache.namespace(&object.namespace).is_some_and(|namespace| namespace.terminating);
    let occasion = |object: &Object| Occasion::Stored { namespace_is_terminating: is_doomed(object) };
    let is_being_deleted = |object: &Object| {
        steps::choose(object, occasion(object), Surroundings::default(), Timestamp::now()) != Step::Done
    };
    let take_steps = async |object: Arc<Object>| {
        let (live, coder) = (cluster.live(), coder.session(Duration::from_secs(10)));
        let facts = Facts { coder: &coder, ..Facts::without_coder(config, &live) };
        live.take_steps(facts, &object, occasion(&object)).await.unwrap_or_else(|cause| {
            tracing::warn!(namespace = object.namespace, name = object.name, %cause, "a step will be tried again");
            if !object.is_held_by_webhook() {
                return Some(RETRY);
            }
            let outcome = if object.is_waiting() { "released" } else { "resumed" };
            let note = format!("{} is not {outcome} yet, because {cause}", object.describe_target_and_id());
            cluster.events.record(Occurrence::warning(&object.kind, Holder::of(&object), "Held", note));
            Some(next_look(&object))
        })
    };
    let delete = |key: ObjectKey| async move {
        take_steps(cache.object(&key).filter(|object| is_being_deleted(object))?).await
    };
    let keep = |(key, has_changed): (ObjectKey, bool)| async move {
        cluster.ownership_cache.wait_until_synced().await;
        let object = cache.object(&key).filter(|object| is_kept_or_held(config, cluster, object))?;
        let is_polled = object.kind.id.is_none() && object.retains();
        if !has_changed && !is_polled && looks_settled(config, cluster, &object) {
            return None;
        }
        take_steps(object).await.or(is_polled.then_some(RECHECK))
    };
    let raise = |key: ObjectKey| async move {
        let (object, live) = (cache.object(&key)?, cluster.live());
        precedence::due_retain(Facts::without_coder(config, &live), &object, Freshness::Cached).await?;
        take_steps(object).await
    };
    // The review of an undo may wait for Coder, so those have a queue of their own.
    let ((leaving, due_leaving), (staying, due_staying)) = (Queue::new(), Queue::new());
    let ((keeping, due_keeping), (raising, due_raising)) = (Queue::new(), Queue::new());
    // Deletions must not wait for the ownerships to be read, so the first look for these comes separately.
    let moved = async {
        cache.wait_until_synced(None).await;
        cluster.ownership_cache.wait_until_synced().await;
        let moved = cache.all_objects().into_iter().filter(|object| has_moved(config, cluster, object));
        moved.for_each(|object| keeping.add((object.key(), false)));
    };
    let watch = async {
        let (mut changes, mut objects, mut has_changed) = (cache.changes(), cache.all_objects(), false);
        loop {
            for object in objects {
                if may_be_raised(config, &object) {
                    raising.add(object.key());
                }
                if is_being_deleted(&object) {
                    if object.terminating || is_doomed(&object) { &leaving } else { &staying }
                        .add(object.key());
                } else if is_kept_or_held(config, cluster, &object) {
                    keeping.add((object.key(), has_changed && object.kind.id.is_some()));
                }
            }
            (objects, has_changed) = match changes.recv().await {
                Ok(Change::Object { old, new }) => {
                    if let Some((old, owner)) = old.as_ref().zip(new.as_ref())
                        && owner.retains()
                        && !old.retains()
                    {
                        let owned = cache.objects_in(&owner.namespace).into_iter();
                        let owned = owned.filter(|object| {
                            object.owners.iter().any(|reference| reference.uid == owner.uid)
                        });
                        owned.for_each(|object| raising.add(object.key()));
                    }
                    (Vec::from_iter(new), old.is_some())
                }
                Ok(Change::Namespace(name)) => (cache.objects_in(&name), false),
                Err(_lagged) => (cache.all_objects(), false),
            };
        }
    };
    join5(
        join(watch, moved),
        raising.run(due_raising, CONCURRENCY, raise),
        leaving.run(due_leaving, CONCURRENCY, delete),
        staying.run(due_staying, CONCURRENCY, delete),
        keeping.run(due_keeping, CONCURRENCY, keep),
    )
    .await;
}

/// The longer an object has been held, the less often it is looked at.
fn next_look(object: &Object) -> Duration {
    let Some(Hold::Since(since)) = object.hold else { return RETRY };
    (Timestamp::now().duration_since(since).unsigned_abs() / 10).clamp(RETRY, RECHECK)
}

fn is_kept_or_held(config: &Config, cluster: &Cluster, object: &Object) -> bool {
    let has_secret = object.recorded_secret.is_some() && config.may_read_secrets_in(&object.namespace);
    let is_kept = object.manages() && (has_secret || has_moved(config, cluster, object));
    !object.terminating && (object.is_held_by_webhook() || is_kept)
}

/// Whether the object has an ownership under another deployment's name than its tenant entries now give it.
fn has_moved(config: &Config, cluster: &Cluster, object: &Object) -> bool {
    let Some(tenancy) = Tenancy::of(config, object, &cluster.cache.labels(&object.namespace)) else {
        return false;
    };
    let ownerships = cluster.ownership_cache.of_holder(object);
    ownerships.iter().any(|ownership| {
        ownership.is_bound_to(object) && ownership.spec.target.deployment != tenancy.deployment
    })
}

/// Whether the caches show that there is no step to take, so that a replica's start costs no read for each object.
fn looks_settled(config: &Config, cluster: &Cluster, object: &Object) -> bool {
    let ownerships = cluster.ownership_cache.of_holder(object);
    let kept = ownerships
        .iter()
        .find(|ownership| ownership.is_bound_to(object))
        .and_then(|ownership| ownership.status.kept_secret.as_ref());
    let wanted =
        object.recorded_secret.as_deref().filter(|_| object.retains()).map(|name| (&object.namespace, name));
    !object.is_held_by_webhook()
        && !has_moved(config, cluster, object)
        && kept.map(|secret| (&secret.namespace, &*secret.name)) == wanted
}
