//! The rules on an UPDATE that prepares a deletion, or that meets one which is under way.

use crate::model::{Code, Finalizer, Finding, Object};
use crate::policy::{Facts, Write};

/// A deployer would report success for an object that is about to go. The writes by which Kubernetes, the webhook or
/// a person carries the deletion on are admitted.
pub fn check_lingering(facts: Facts<'_>, write: Write<'_>) -> Option<Finding> {
    let Write { old, new, requester, status_only, .. } = write;
    let has_other_finalizer =
        |object: &Object| object.has(Finalizer::Controller) || object.has(Finalizer::Other);
    let old = old.filter(|old| old.terminating && old.has(Finalizer::Linger) && !has_other_finalizer(old))?;
    let carries_on = old.is_detached() == new.is_detached()
        && (&old.finalizers, &old.owners, old.grace_from) != (&new.finalizers, &new.owners, new.grace_from);
    let text =
        "it has been deleted and will be gone in a few seconds, so this write would be lost; try again then";
    (!carries_on && !status_only && !facts.config.is_controller(&requester.username))
        .then(|| Code::Unavailable.because(text))
}

/// While a controller replaces a key, it lists the new one as pending and has deleted the old one. If it is stopped
/// then, it revokes the new one too.
pub fn check_detachable(object: &Object) -> Option<Finding> {
    (object.manages() && !object.terminating).then_some(())?;
    let (field, _) =
        object.recorded().find(|(field, value)| value.is_some() && object.kind.prunable.contains(field))?;
    let text = format!(
        "its controller is in the middle of replacing {}, and would revoke the new one if it were detached now; try again \
         once {field} is empty. If it stays as it is, a user who may adopt can remove its entries",
        object.describe_target()
    );
    Some(Code::Unavailable.because(text))
}
