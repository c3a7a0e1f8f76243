//! A kept Secret goes with its CoderOwnership, so the DELETE of that is guarded as the Secret's own is.

use super::guards::{Retained, describe, lose_credential, retained_in};
use crate::model::{Annotations, Code, Secret, Unavailable};
use crate::policy::consent::Consent;
use crate::policy::{Checked, Facts, Verdict};

/// The DELETE of a CoderOwnership, with any cascade: a Secret that is orphaned has no guard and resumes nothing.
pub async fn guard_ownership_delete(facts: Facts<'_>, name: &str, own: &Annotations) -> Checked<Verdict> {
    let (doing, consent) = ("deleting this ownership", Consent::to_delete(own, "the ownership"));
    let kept = match facts.cluster.ownership(name).await {
        Err(Unavailable::UnreadableOwnership(_)) => {
            return Ok(lose_credential(doing, "its target", consent));
        }
        answer => answer?.and_then(|ownership| ownership.status.kept_secret),
    };
    let Some(kept) = kept else { return Ok(Verdict::default()) };
    let secret = match facts.config.may_read_secrets_in(&kept.namespace) {
        true => facts.cluster.secret(&kept.namespace, &kept.name).await?,
        false => return Ok(lose_credential(doing, "its target", consent)),
    };
    let Some(secret) = secret else { return Ok(Verdict::default()) };
    let is_its_keeper =
        |retained: &Retained| retained.keeper.as_ref().is_some_and(|keeper| keeper.name() == name);
    match retained_in(facts, &secret).await?.filter(is_its_keeper) {
        Some(retained) => Ok(retained.guard(facts, &secret, doing, consent).await),
        None => Ok(Verdict::default()),
    }
}

/// The DELETE of the CoderOwnership CRD, after which the API server deletes every ownership without a review.
pub async fn guard_ownerships_crd(facts: Facts<'_>) -> Checked {
    for ownership in facts.cluster.ownerships(&|ownership| ownership.status.kept_secret.is_some()).await? {
        let (holder, Some(kept)) = (&ownership.spec.holder, &ownership.status.kept_secret) else { continue };
        let objects = facts.cluster.cached_objects(&holder.namespace);
        let stored = objects.iter().find(|object| object.uid == holder.uid && !object.terminating);
        // The Secret of such an object has a guard of its own.
        if stored.is_some_and(|object| {
            object.holds_target() && object.recorded_secret.as_deref() == Some(&kept.name)
        }) {
            continue;
        }
        let would_go = |secret: Secret| {
            secret.is_kept_by(&ownership) && !stored.is_some_and(|object| secret.is_owned_by(object))
        };
        if !facts.config.may_read_secrets_in(&kept.namespace)
            || facts.cluster.secret(&kept.namespace, &kept.name).await?.is_some_and(would_go)
        {
            let text = format!(
                "this would delete the Secret {}/{}, which has the only credential of {}. First apply its manifest again, or clear \
                 it out with `coder-lifecycle purge`",
                kept.namespace,
                kept.name,
                describe(&ownership)
            );
            return Err(Code::WouldDelete.because(text).into());
        }
    }
    Ok(())
}
