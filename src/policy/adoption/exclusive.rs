//! The check that no other object holds a target, and the claim that decides between simultaneous writes.

use std::fmt::Display;

use crate::model::{Code, Holder, Key, Kind, Left, Origin, Ownership, Phase, Reconcile, Unavailable};
use crate::policy::name_claims::claim_target_name;
use crate::policy::twins::{self, By};
use crate::policy::{Advice, Checked, Effect, Facts, Failure, Freshness, Verdict, Write, advice, tenancy};

/// Claims the target for the object, unless it has it already. Nobody else may hold it, by any of the `comparisons`.
pub async fn claim_target(
    facts: Facts<'_>,
    write: Write<'_>,
    ownership: Ownership,
    comparisons: &[By],
) -> Checked<Verdict> {
    let current = match facts.cluster.ownership(&ownership.name()).await {
        Err(cause @ Unavailable::UnreadableOwnership(_)) => return Err(stays_owned(&ownership, cause)),
        answer => answer?,
    };
    // Control planes that share a Coder each have an ownership of their own.
    let is_purged = |other: &Ownership| {
        other.status.purging_since.is_some() && other.spec.target.id == ownership.spec.target.id
    };
    let purged_elsewhere = match ownership.spec.origin {
        Origin::Adopted => facts.cluster.ownerships(&is_purged).await?,
        Origin::Created => Vec::new(),
    };
    current.iter().chain(purged_elsewhere.iter().map(AsRef::as_ref)).try_for_each(guard_purged)?;
    let mut phase = Phase::Released;
    if let Some(current) = current.as_ref().filter(|current| !current.is_released()) {
        let holder = &current.spec.holder;
        // The object of a kind that is no longer configured cannot be read, and may well be there.
        let Some(kind) = facts.config.kind_by_name(&holder.group, &holder.kind) else {
            return Err(stays_owned(&ownership, "its holder's kind is no longer configured"));
        };
        let stored = facts.cluster.object(kind, &holder.namespace, &holder.name, Freshness::Fresh).await?;
        phase = current.phase(stored.as_deref(), facts.cluster.was_deleted(&holder.uid));
        if phase != Phase::Released && !holder.has_name_of(write.new) {
            return Err(taken(write, &ownership, kind, holder));
        }
    }
    for by in comparisons {
        if let Some(twin) = twins::twin(facts, write.new, *by, |_| true).await? {
            return Err(taken(write, &ownership, &twin.kind, &Holder::of(&twin)));
        }
    }
    // The holder has this name, so it is this object, or a stored one that will make this create fail.
    if phase == Phase::Bound {
        return Ok(Verdict::default());
    }
    // The object that leaked a target may take its name again without taking its ownership.
    let is_leak = current.as_ref().is_some_and(|current| current.left() == Left::Leaked);
    let name = match write.new.declared().filter(|_| is_leak) {
        Some(declared) => claim_target_name(facts, write, &ownership.spec.target.deployment, &declared).await,
        None => Verdict::default(),
    };
    let (ownership, current) =
        (tenancy::with_deployment_id(facts, ownership).await, current.map(|current| (phase, current)));
    Ok(name.and(Verdict::storing(ownership.claiming(current, write.old.is_none(), facts.now))))
}

/// `purge` marks an ownership before it deletes the target. That write and a claim are both conditional, so one of them wins.
pub fn guard_purged(ownership: &Ownership) -> Checked {
    let text = format!(
        "`coder-lifecycle purge` is deleting {}. Once that has finished, try again to get a new one. If it was interrupted, \
         have it run again",
        ownership.spec.target
    );
    ownership.status.purging_since.map_or(Ok(()), |_| Err(Code::Unavailable.because(text).into()))
}

/// Claims the target whose ID is in the object's status.
pub async fn claim_recorded(facts: Facts<'_>, write: Write<'_>, comparisons: &[By]) -> Checked<Verdict> {
    let (new, by) = (write.new, &write.requester.username);
    let deployment = tenancy::deployment(facts, new, Freshness::Fresh).await?;
    match deployment.and_then(|deployment| Ownership::recorded(new, &deployment, by, facts.now)) {
        Some(ownership) => claim_target(facts, write, ownership, comparisons).await,
        None => Ok(Verdict::default()),
    }
}

fn taken(write: Write<'_>, ownership: &Ownership, kind: &Kind, holder: &Holder) -> Failure {
    let (new, target, let_go) = (write.new, &ownership.spec.target, advice::how_to_let_go(kind));
    let observe = Advice::unlocked(new).offer(Reconcile::Observe).filter(|_| !write.status_only);
    let fix = match (new.manages() && Effect::of_adoption(write.old, new).destroys(), observe) {
        (true, _) => "adopting it would replace it, so choose another name".to_owned(),
        (false, Some(value)) => format!("{let_go} that one first, or write {}: {value}", Key::Reconcile),
        (false, None) => format!("{let_go} that one first"),
    };
    let holder = new.name_for_author(&holder.kind, &holder.namespace, &holder.name);
    let text = format!("{} {} belongs to {holder}; {fix}", target.target_type, target.id);
    Code::AlreadyOwned.at(Key::Adopt, text).into()
}

fn stays_owned(ownership: &Ownership, why: impl Display) -> Failure {
    let (target, free) = (&ownership.spec.target, advice::free_ownership(&ownership.name()));
    let text = format!("{} {} counts as owned, because {why}; {free}", target.target_type, target.id);
    Code::AlreadyOwned.at(Key::Adopt, text).into()
}
