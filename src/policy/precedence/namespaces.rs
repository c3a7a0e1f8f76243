//! The CREATE or UPDATE of a Namespace.

use std::sync::Arc;

use super::raising::may_be_raised;
use crate::model::{
    Annotations, Carrier, Code, Deletion, Key, Namespace, Object, Policy, Quoted, Reconcile, Requester, count,
};
use crate::policy::{Access, Advice, Checked, Facts, Verdict, annotations, deletion};

/// The part of the check that needs no cluster.
pub fn check_namespace_annotations(old: Option<&Annotations>, new: &Annotations) -> Verdict {
    let idle_locks = [idle_lock::<Deletion>(old, new), idle_lock::<Reconcile>(old, new)];
    annotations::check(Carrier::Namespace, old, new, Advice::for_namespace(new))
        .and(Verdict::warning(idle_locks.into_iter().flatten()))
}

/// Warns of a new lock on the less safe value, below which there is nothing.
fn idle_lock<P: Policy>(old: Option<&Annotations>, new: &Annotations) -> Option<String> {
    let is_idle = |it: &Annotations| it.locks_at(P::LAX);
    (is_idle(new) && !old.is_some_and(is_idle)).then(|| {
        format!(
            "a lock on {}: {:?} has no effect, because objects may always say {:?}",
            P::KEY,
            P::LAX.as_str(),
            P::SAFE.as_str()
        )
    })
}

pub async fn validate_namespace(
    facts: Facts<'_>,
    name: &str,
    old: Option<&Namespace>,
    new: &Namespace,
    requester: &Requester,
) -> Verdict {
    let verdict = check_policies(facts, name, old.map(|it| &*it.annotations), &new.annotations).await;
    let old_labels = old.map(|it| Arc::clone(&it.labels)).unwrap_or_default();
    if !facts.config.changes_tenants(name, &old_labels, &new.labels) {
        return verdict;
    }
    let warning =
        "these labels change the namespace's tenant, and with it the Coder objects that it may hold";
    // A label that got in during warn mode would still count afterwards.
    let assignment = Verdict::from(check_assigner(facts, name, requester).await).firm();
    verdict.and(assignment).and(Verdict::warning([warning.to_owned()]))
}

/// Only a cluster-wide binding counts. Otherwise whoever has every verb in their own namespace could choose its tenant.
async fn check_assigner(facts: Facts<'_>, name: &str, requester: &Requester) -> Checked {
    let access = Access { verb: "assign-tenant", resource: "namespaces", name, ..Access::default() };
    if facts.cluster.allows(requester, access).await? {
        return Ok(());
    }
    let text = format!(
        "these labels change the namespace's tenant, which {} may not do: that takes the verb \"assign-tenant\" on \
         namespaces; ask for a ClusterRoleBinding to the ClusterRole {}-tenant-assigner",
        Quoted(&requester.username),
        facts.config.release
    );
    Err(Code::Tenant.because(text).into())
}

async fn check_policies(
    facts: Facts<'_>,
    name: &str,
    old: Option<&Annotations>,
    new: &Annotations,
) -> Verdict {
    let verdict = check_namespace_annotations(old, new);
    let Some(old) = old.filter(|_| !facts.refuses(&verdict)) else { return verdict };
    let lowering = (old.retains() && !new.retains())
        .then(|| format!("new objects here no longer get {}: \"retain\" from the Namespace", Key::Deletion));
    let is_deletable = |it: &Object| it.kind.retainable && !it.retains() && !may_be_raised(facts.config, it);
    let consequence = "cannot be deleted or renamed until \"retain\" is set";
    let deletion = lock_warning::<Deletion>(facts, name, old, new, is_deletable, consequence).await;
    let is_managed = |it: &Object| !it.annotations.observes();
    let reconcile =
        lock_warning::<Reconcile>(facts, name, old, new, is_managed, "will still be written to").await;
    verdict.and(Verdict::warning([lowering, deletion, reconcile].into_iter().flatten()))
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
            let below = objects.iter().filter(|it| it.kind.namespace_defaults && is_below(it)).count();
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
