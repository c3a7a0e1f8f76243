//! Raises a stored object to `retain` when a new one would get that. Nothing is ever lowered.
//!
//! The webhook sends an empty patch, and its mutator stamps that write. A field that a mutator sets has no field manager,
//! so a server-side apply can later write `delete` without a conflict. The patch names the source of the `retain`, because
//! the replica that stamps it may have other `defaults` while a new configuration rolls out.

use std::borrow::Cow;
use std::sync::Arc;

use super::inheritance::Inheritance;
use crate::config::Config;
use crate::model::{Applied, Deletion, Key, Mutation, Object, Policy, Reconcile, Source, Sources};
use crate::policy::annotations::is_secret_out_of_reach;
use crate::policy::{Checked, Facts, Failure, Freshness, Write};

/// Whether its deletion policy is inherited or absent, and `retain` would be admitted on it.
pub fn may_be_raised(config: &Config, object: &Object) -> bool {
    let own = &object.annotations;
    !(own.retains() || own.says_delete() || own.is_invalid::<Deletion>() || object.terminating)
        && object.kind.retainable
        && !is_secret_out_of_reach(config, object)
}

/// Where the `retain` that the object is due comes from, if it is due one. If a fresh read fails, the watches decide.
pub async fn due_retain(facts: Facts<'_>, object: &Object, freshness: Freshness) -> Option<Source> {
    if !may_be_raised(facts.config, object) {
        return None;
    }
    match inherited_retain(facts, object, freshness).await {
        Err(Failure::Unknown(_)) => inherited_retain(facts, object, Freshness::Cached).await.ok()?,
        answer => answer.ok()?,
    }
}

async fn inherited_retain(
    facts: Facts<'_>,
    object: &Object,
    freshness: Freshness,
) -> Checked<Option<Source>> {
    let is_from_owner = |object: &Object| object.annotations.source::<Deletion>() == Some(Source::Owner);
    let mut inheritance = Inheritance::new(facts, object, freshness);
    inheritance.implies_retain |= object.annotations.observes();
    let owners = inheritance.owners().await?;
    // An owner that says `delete` has gone by the time that the garbage collector deletes its dependents.
    if owners.is_empty() && !object.owners.is_empty() && is_from_owner(object) {
        let is_locked = inheritance.floor::<Deletion>().await? == Deletion::Retain;
        return Ok(is_locked.then_some(Source::Namespace));
    }
    // An owner that has yet to be raised itself must not pass its `delete` on.
    owners.retain(|owner| !may_be_raised(facts.config, owner) || is_from_owner(owner));
    let stamp = inheritance.resolve::<Deletion>().await?;
    Ok((stamp.value == Deletion::Retain).then_some(stamp.source))
}

/// The object as it counts for the guards, which do not wait for it to be raised.
pub async fn as_raised<'a>(facts: Facts<'_>, object: &'a Object) -> Cow<'a, Object> {
    let source = due_retain(facts, object, Freshness::Fresh).await;
    source.map_or(Cow::Borrowed(object), |source| Cow::Owned(raised(object, source)))
}

pub async fn all_as_raised(facts: Facts<'_>, mut objects: Vec<Arc<Object>>) -> Vec<Arc<Object>> {
    for object in &mut objects {
        if let Some(source) = due_retain(facts, object, Freshness::Fresh).await {
            *object = Arc::new(raised(object, source));
        }
    }
    objects
}

/// The same for the old and the new object of an UPDATE that may replace their target.
pub async fn raised_for_replacement(facts: Facts<'_>, write: Write<'_>) -> Option<[Object; 2]> {
    let Write { old, new, .. } = write;
    let old = old.filter(|old| write.changes_identity() || old.replaced_field(new).is_some())?;
    let source = due_retain(facts, new, Freshness::Fresh).await?;
    Some([old, new].map(|object| raised(object, source)))
}

/// The mutation of the empty patch. A manifest that has come to say the `delete` which the object had inherited changed
/// no value, so only now is that value marked as the object's own.
pub fn raise(object: &Object, source: Source, applied: Applied) -> Mutation {
    // The API server may call the mutator a second time.
    if object.annotations.retains() || object.annotations.says_delete() {
        return Mutation::default();
    }
    let is_own = applied.sets_deletion_policy && object.annotations.has(Key::Deletion);
    stamp(object, if is_own { Source::Object } else { source })
}

fn raised(object: &Object, source: Source) -> Object {
    let mut raised = object.clone();
    stamp(object, source).apply(&mut raised);
    raised
}

fn stamp(object: &Object, deletion: Source) -> Mutation {
    let reconcile = object.annotations.source::<Reconcile>().unwrap_or(Source::Default);
    let retain = deletion.is_inherited().then(|| (Key::Deletion, Deletion::Retain.as_str().to_owned()));
    let sources = (Key::Source, Sources { deletion, reconcile }.to_string());
    Mutation { annotations: retain.into_iter().chain([sources]).collect(), ..Mutation::default() }
}
