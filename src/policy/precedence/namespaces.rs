//! The policies that a Namespace sets and locks.

use super::raising::may_be_raised;
use crate::model::{Annotations, Carrier, Deletion, Key, Object, Policy, Reconcile, count};
use crate::policy::{Advice, Facts, Verdict, annotations, deletion};

/// The part of the check that needs no cluster.
pub fn check_namespace_annotations(old: Option<&Annotations>, new: &Annotations) -> Verdict {
    let idle_locks = [idle_lock::<Deletion>(old, new), idle_lock::<Reconcile>(old, new)];
    annotations::check(Carrier::Namespace, old, new, Advice::for_namespace(new))
        .and(Verdict::warning(idle_locks.into_iter().flatten()))
}

/// Warns of a new lock on the less safe value, below which there is nothing.
fn idle_lock<P: Policy>(old: Option<&Annotations>, new: &Annotations) -> Option<String> {
    let is_idle = |annotations: &Annotations| annotations.locks_at(P::LAX);
    (is_idle(new) && !old.is_some_and(is_idle)).then(|| {
        format!(
            "a lock on {}: {:?} has no effect, because objects may always say {:?}",
            P::KEY,
            P::LAX.as_str(),
            P::SAFE.as_str()
        )
    })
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
    let is_deletable =
        |object: &Object| object.kind.retainable && !object.retains() && !may_be_raised(facts.config, object);
    let consequence = "cannot be deleted or renamed until \"retain\" is set";
    let deletion = lock_warning::<Deletion>(facts, name, old, new, is_deletable, consequence).await;
    let is_managed = |object: &Object| !object.annotations.observes();
    let reconcile =
        lock_warning::<Reconcile>(facts, name, old, new, is_managed, "will still be written to").await;
    [lowering, deletion, reconcile].into_iter().flatten().collect()
}

async fn lock_warning<P: Policy>(
    facts: Facts<'_>,
    name: &str,
    old: &Annotations,
    new: &Annotations,
    is_below: impl Fn(&Object) -> bool,
    consequence: &str,
) -> Option<String> {
    match (old.locks_safe::<P>(), new.locks_safe::<P>()) {
        (true, false) => {
            Some(format!("{} is no longer locked, so objects here may say {:?}", P::KEY, P::LAX.as_str()))
        }
        (false, true) => {
            let objects = deletion::objects_in(facts, name).await;
            let below =
                objects.iter().filter(|object| object.kind.namespace_defaults && is_below(object)).count();
            (below > 0).then(|| {
                format!(
                    "{} below this lock {consequence}; see `coder-lifecycle audit`",
                    count(below, "object")
                )
            })
        }
        _ => None,
    }
}
