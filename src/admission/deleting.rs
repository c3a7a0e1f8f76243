//! What the review of a DELETE does once the guards have passed it.

use futures::future::join_all;

use crate::cluster::Live;
use crate::model::{Finding, Object, Requester, Unavailable};
use crate::policy::steps::{Occasion, gets_grace};
use crate::policy::{ClusterFacts, Facts, tenancy};

/// Stores who is deleting an object whose target stays, for `audit`. No failure of this holds the DELETE up.
pub async fn note_deleter(facts: Facts<'_>, live: &Live<'_>, object: &Object, by: &Requester) {
    let is_first_review = object.auto_detach.is_none() && !object.terminating;
    if object.means_to_keep()
        && is_first_review
        && let Ok(Some(ownership)) = tenancy::own_ownership(facts, object).await
    {
        let _ = live.put_ownership(&ownership.deleted_by(&by.username, facts.now)).await;
    }
}

/// Returns the reason to refuse the DELETE if the object could not be prepared. If a step has changed the object, the API
/// server drops our answer, whatever it is, and reviews the DELETE again.
pub async fn prepare(facts: Facts<'_>, live: &Live<'_>, object: &Object) -> Option<Finding> {
    let cause = live.take_all_steps(facts, object, Occasion::Delete).await.err()?;
    Some(Finding::from(cause))
}

/// A Namespace's objects are detached only after its DELETE, which cannot be taken back. So that DELETE is refused if a
/// detach is known to fail, as when another webhook refuses it or ours has lost its rights. A large Namespace is sampled.
pub async fn try_detaches(live: &Live<'_>, namespace: &str) -> Option<Finding> {
    const SAMPLE: usize = 16;
    let mut objects = live.cached_objects(namespace);
    objects.retain(|object| gets_grace(object) && !object.is_detached());
    let tries: Vec<_> = objects.iter().take(SAMPLE).map(|object| live.try_detach(object)).collect();
    let outcomes = join_all(tries).await.into_iter();
    let cause = outcomes.filter_map(Result::err).find(|cause| matches!(cause, Unavailable::Refused(..)))?;
    Some(Finding::from(cause))
}
