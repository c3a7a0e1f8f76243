//! Checks in Coder that a recorded target is still there, and still inside its holder's tenant.

use crate::model::{Answer, Object, Ownership, Reference, Unavailable, Verification};
use crate::policy::{Facts, Freshness};

/// Checks a recorded target again. Without a holder, only whether it is still there.
pub async fn verify(
    facts: Facts<'_>,
    ownership: &Ownership,
    holder: Option<&Object>,
) -> Answer<Verification> {
    let owned = &ownership.spec.target;
    let organization = owned.organization.as_deref().map(Reference::organization);
    let found =
        facts.coder.target_by_id(&owned.deployment, owned.target_type, owned.id, organization.as_slice());
    let Some(target) = found.await? else {
        return confirm_same_coder(facts, ownership).await.map(|()| Verification::Missing);
    };
    let Some(holder) = holder else { return Ok(Verification::Checked) };
    let is_inside = super::tenancy(facts, holder, Freshness::Cached).await?.is_some_and(|tenancy| {
        tenancy.deployment == owned.deployment && tenancy.covers(owned.target_type, &target.scope)
    });
    Ok(if is_inside { Verification::Checked } else { Verification::LeftTenant })
}

/// Notes in the ownership which Coder database has its target, if it does not say so yet and Coder answers.
pub async fn with_deployment_id(facts: Facts<'_>, mut ownership: Ownership) -> Ownership {
    let target = &mut ownership.spec.target;
    if target.deployment_id.is_none() {
        target.deployment_id =
            facts.coder.build_info(&target.deployment).await.ok().map(|info| info.deployment_id);
    }
    ownership
}

/// Fails unless the Coder that does not have the target now is the one that had it. Where that is not recorded, its
/// word is taken only if no Secret depends on it.
async fn confirm_same_coder(facts: Facts<'_>, ownership: &Ownership) -> Answer<()> {
    let (target, status) = (&ownership.spec.target, &ownership.status);
    if ownership.is_leak() {
        return Ok(());
    }
    let is_same = match (target.deployment_id, &status.kept_secret) {
        (Some(id), _) => facts.coder.build_info(&target.deployment).await?.deployment_id == id,
        (None, Some(kept)) if status.missing_since.is_none() => {
            let secret = facts.cluster.secret(&kept.namespace, &kept.name).await?;
            secret.is_none_or(|secret| !secret.is_kept_by(ownership))
        }
        (None, _) => true,
    };
    let unknown =
        || format!("Coder does not have {target}, but its database may be another than the one that had it");
    is_same.then_some(()).ok_or_else(|| Unavailable::Failed(unknown()))
}
