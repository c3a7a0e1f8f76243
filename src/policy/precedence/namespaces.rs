//! The policies that a Namespace sets and locks.

use super::raising::may_be_raised;
use crate::model::{Annotations, Carrier, Deletion, Key, Policy, Reconcile, count};
use crate::policy::{Advice, Facts, Verdict, annotations, deletion};

/// The part of the check that needs no cluster.
pub fn check_namespace_annotations(old: Option<&Annotations>, new: &Annotations) -> Verdict {
    let idle_locks = [idle_lock::<Deletion>(old, new), idle_lock::<Reconcile>(old, new)];
    annotations::check(Carrier::Namespace, old, new, Advice::for_namespace(new))
        .and(Verdict::warning(idle_locks.into_iter().flatten()))
}

/// Warns of a new lock on the less safe value, below which there is nothing.
fn idle_lock<P: Policy>(old: Option<&Annotations>, new: &Annotations) -> Option<String> {
    let is_new = new.locks_at(P::LAX) && !old.is_some_and(|old| old.locks_at(P::LAX));
    let (key, lax, safe) = (P::KEY, P::LAX.as_str(), P::SAFE.as_str());
    is_new.then(|| format!("a lock on {key}: {lax:?} has no effect, because objects may always say {safe:?}"))
}

/// What a change of a Namespace's policies means for the objects in it.
pub async fn warn_of_new_policies(
    facts: Facts<'_>,
    name: &str,
    old: &Annotations,
    new: &Annotations,
) -> Vec<String> {
    let lowering = (old.retains() && !new.retains())
        .then(|| format!("new objects here no longer get {}: \"retain\" from the Namespace", Key::Deletion));
    let deletion = lock_warning::<Deletion>(facts, name, [old, new]).await;
    let reconcile = lock_warning::<Reconcile>(facts, name, [old, new]).await;
    [lowering, deletion, reconcile].into_iter().flatten().collect()
}

async fn lock_warning<P: Policy>(
    facts: Facts<'_>,
    name: &str,
    old_and_new: [&Annotations; 2],
) -> Option<String> {
    let [was_locked, is_locked] = old_and_new.map(Annotations::locks_safe::<P>);
    if was_locked || !is_locked {
        let text = format!("{} is no longer locked, so objects here may say {:?}", P::KEY, P::LAX.as_str());
        return (was_locked && !is_locked).then_some(text);
    }
    let mut below = deletion::objects_in(facts, name).await;
    below.retain(|object| object.kind.namespace_defaults && object.annotations.effective::<P>() == P::LAX);
    let mut consequence = "will still be written to";
    if P::KEY == Key::Deletion {
        below.retain(|object| object.kind.retainable && !may_be_raised(facts.config, object));
        consequence = "cannot be deleted or renamed until \"retain\" is set";
    }
    let total = count(below.len(), "object");
    (!below.is_empty()).then(|| format!("{total} below this lock {consequence}; see `coder-lifecycle audit`"))
}
