//! What the review of a DELETE does once the guards have passed it.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use tokio::time::timeout;

use crate::cluster::{Live, MAX_STEPS, WriteOutcome};
use crate::model::{Answer, Finding, Object, Ownership, Requester, Unavailable};
use crate::policy::steps::{Occasion, gets_detached_on_delete};
use crate::policy::{ClusterFacts, Delete, Facts, Freshness, keeping};

/// Fails, which refuses the DELETE, if the object could not be prepared. If a step has changed the object, the API
/// server drops our answer, whatever it is, and reviews the DELETE again.
pub async fn prepare(
    facts: Facts<'_>,
    live: &Live<'_>,
    request: Delete<'_>,
    needs_steps: bool,
) -> Answer<()> {
    let (object, mut prepared) = (request.object, None);
    if needs_steps || keeping::was_retained(facts, object).await {
        live.take_all_steps(facts, object, Occasion::Delete).await?;
        prepared = live.object(&object.kind, &object.namespace, &object.name, Freshness::Fresh).await?;
    }
    let object = prepared.as_deref().filter(|prepared| prepared.uid == object.uid).unwrap_or(object);
    // No failure of this holds the DELETE up, since a target counts as retained unless its ownership says otherwise.
    for _ in 0..MAX_STEPS {
        let Ok(Some(ownership)) = keeping::record_of_departure(facts, object, request.requester).await else {
            break;
        };
        if live.put_ownership(&ownership).await != Ok(WriteOutcome::Conflict) {
            break;
        }
    }
    Ok(())
}

/// A Namespace's objects are detached only after its DELETE, which cannot be taken back. So that DELETE is refused if a
/// detach is known to fail, as when another webhook refuses it or ours has lost its rights. A large Namespace is sampled.
pub async fn try_detaches(live: &Live<'_>, namespace: &str) -> Option<Finding> {
    const SAMPLE: usize = 16;
    let mut objects = live.cached_objects(namespace);
    objects.retain(|object| gets_detached_on_delete(object) && !object.is_detached());
    let tries: Vec<_> = objects.iter().take(SAMPLE).map(|object| live.try_detach(object)).collect();
    let outcomes = join_all(tries).await.into_iter();
    let cause = outcomes.filter_map(Result::err).find(|cause| matches!(cause, Unavailable::Refused(..)))?;
    Some(Finding::from(cause))
}

/// Kubernetes deletes a Namespace's objects under its own name, so their ownerships note who asked for that. It is only a
/// note, so whatever has not been written after a moment is left out.
pub async fn note_deleter(facts: Facts<'_>, live: &Live<'_>, namespace: &str, by: &Requester) {
    let note = |object: Arc<Object>| async move {
        for ownership in live.ownerships_of(&object).await.unwrap_or_default() {
            if ownership.is_bound_to(&object) {
                let _ = live
                    .put_ownership(&Ownership::clone(&ownership).departing(&object, &by.username, facts.now))
                    .await;
            }
        }
    };
    let notes = stream::iter(live.cached_objects(namespace)).for_each_concurrent(16, note);
    let _ = timeout(Duration::from_secs(1), notes).await;
}
