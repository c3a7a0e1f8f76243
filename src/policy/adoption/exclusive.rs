//! The Exclusive check, and the CoderOwnership that makes it hold between concurrent writes.

use crate::model::{Answer, Code, Holder, Key, Ownership, Phase, Reconcile, Unavailable};
use crate::policy::twins::{self, By};
use crate::policy::{Advice, Checked, Effect, Facts, Freshness, Write, advice, tenancy};

/// Returns the ownership to store so that the object owns the target, or `None` if it does already.
pub async fn exclusive(
    facts: Facts<'_>,
    write: Write<'_>,
    ownership: Ownership,
    comparisons: &[By],
) -> Checked<Option<Ownership>> {
    let (new, target) = (write.new, &ownership.spec.target);
    let taken = |holder: &Holder| {
        let release =
            advice::release(facts.config.kind_by_name(&holder.group, &holder.kind).map(|kind| &**kind));
        let (target_type, id, holder) = (
            target.target_type,
            target.id,
            new.name_for_author(&holder.kind, &holder.namespace, &holder.name),
        );
        let observe = Advice::unlocked(new).offer(Reconcile::Observe).filter(|_| !write.status_only);
        let observe =
            observe.map(|value| format!(", or write {}: {value}", Key::Reconcile)).unwrap_or_default();
        let fix = match new.manages() && Effect::of_adoption(write.old, new).destroys() {
            true => "adopting it would replace it, so choose another name".to_owned(),
            false => format!("{release} that one first{observe}"),
        };
        let text = format!("{target_type} {id} belongs to {holder}; {fix}");
        Code::AlreadyOwned.at(Key::Adopt, text)
    };
    let stays_owned = |why: String| {
        let free = advice::free_ownership(&ownership.name());
        Code::AlreadyOwned.at(
            Key::Adopt,
            format!("{} {} counts as owned, because {why}; {free}", target.target_type, target.id),
        )
    };
    let current = match facts.cluster.ownership(&ownership.name()).await {
        Err(cause @ Unavailable::UnreadableOwnership(_)) => {
            return Err(stays_owned(cause.to_string()).into());
        }
        answer => match answer? {
            Some(current) => Some((phase(facts, &current).await?, current)),
            None => None,
        },
    };
    if let Some((phase, current)) = &current
        && *phase != Phase::Released
        && !current.spec.holder.has_name_of(new)
    {
        let holder = &current.spec.holder;
        return Err(match facts.config.kind_by_name(&holder.group, &holder.kind) {
            Some(_) => taken(holder),
            None => stays_owned("its holder's kind is no longer configured".into()),
        }
        .into());
    }
    for by in comparisons {
        if let Some(twin) = twins::twin(facts, new, *by, |_| true).await? {
            return Err(taken(&Holder::of(&twin)).into());
        }
    }
    Ok(match current {
        // The holder has this name, so it is this object, or a stored one that will make this create fail.
        Some((Phase::Bound, _)) => None,
        current => {
            let ownership = tenancy::with_deployment_id(facts, ownership).await;
            Some(ownership.claiming(current, write.old.is_none(), facts.now))
        }
    })
}

async fn phase(facts: Facts<'_>, ownership: &Ownership) -> Answer<Phase> {
    let holder = &ownership.spec.holder;
    if ownership.is_released() {
        return Ok(Phase::Released);
    }
    // A kind that is no longer configured cannot be read, and its object may well be there.
    let Some(kind) = facts.config.kind_by_name(&holder.group, &holder.kind) else {
        return Ok(Phase::Bound);
    };
    let stored = facts.cluster.object(kind, &holder.namespace, &holder.name, Freshness::Fresh).await?;
    Ok(ownership.phase(stored.as_deref(), facts.cluster.departure(&holder.uid).is_some()))
}
