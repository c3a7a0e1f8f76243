//! No adoption by accident: an object that does not ask to adopt must not land on somebody's target by name.

use super::{exclusive, taken};
use crate::model::{Answer, Code, Finding, Left, Object, Ownership, Unavailable};
use crate::policy::name_claims::claim_target_name;
use crate::policy::tenancy::{self, Lookup};
use crate::policy::twins::{self, By};
use crate::policy::{Checked, Effect, Facts, Failure, Freshness, Verdict, Write};

pub async fn check_name(facts: Facts<'_>, write: Write<'_>) -> Verdict {
    let new = write.new;
    let is_checked =
        facts.config.checks_names_of(&new.kind) && write.takes_a_name() && !new.has_pending_adoption();
    let Some(declared) = is_checked.then(|| new.declared()).flatten() else { return Verdict::default() };
    let conclude = |outcome| match outcome {
        // The webhook checks the name again before it lifts the hold.
        Err(Failure::Unknown(cause @ Unavailable::Starting(_))) if new.is_waiting() => {
            Verdict::warning([format!("it is held until its name can be checked, because {cause}")])
        }
        outcome => write.forgive_on_dry_run(outcome),
    };
    match tenancy::check_tenant(facts, new, declared).await {
        Ok((lookup, verdict)) if new.manages() || new.is_waiting() => {
            let outcome = check_name_is_free(facts, write, &lookup).await;
            let claim = match outcome {
                Err(Failure::Denied(_)) => Verdict::default(),
                _ => claim_target_name(facts, write, &lookup.tenancy.deployment, &lookup.declared).await,
            };
            verdict.and(conclude(outcome)).and(claim)
        }
        // Flux dry-runs a whole first sync before it creates the control plane to which this URL will lead.
        Err(Failure::Denied(finding)) if write.dry_run && tenancy::awaits_control_plane(facts, new).await => {
            Verdict::warning([format!("not checked on this dry run: for now, {}", finding.text)])
        }
        outcome => conclude(outcome.map(|(_, verdict)| verdict)),
    }
}

async fn check_name_is_free(facts: Facts<'_>, write: Write<'_>, lookup: &Lookup<'_>) -> Checked<Verdict> {
    let (new, Lookup { tenancy, declared, .. }) = (write.new, lookup);
    let target = or_offline_twin(facts, lookup.by_name().await, new, Code::Exists).await?;
    if target.as_ref().is_some_and(|target| Some(target.id) == new.id())
        || had_the_name(facts, write, lookup).await?
    {
        return Ok(Verdict::default());
    }
    let twin = twins::twin(facts, new, By::Name, |_| true).await?;
    let ownership = match (&target, &twin, write.old) {
        (None, None, _) => return Ok(Verdict::default()),
        (Some(target), None, None) => {
            facts
                .cluster
                .ownership(&Ownership::name_for(&tenancy.deployment, declared.target_type, target.id))
                .await?
        }
        _ => None,
    };
    if let Some(leak) = ownership.as_ref().filter(|ownership| is_own_leak(new, ownership)) {
        exclusive::guard_purged(leak)?;
        let warning = format!(
            "{declared} was left behind by an earlier object of this name; the controller will replace it, or stall until it is deleted in Coder"
        );
        return Ok(Verdict::warning([warning]).and(Verdict::storing(leak.clone().wanted(facts.now))));
    }
    let left_by = ownership.filter(|ownership| !ownership.is_leak());
    Err(taken::refusal(facts, write, lookup, target, twin.as_deref(), left_by).await?.into())
}

/// Without Coder, a twin that spells the name in the same way is the only reason that can be found to refuse it.
pub async fn or_offline_twin<T>(
    facts: Facts<'_>,
    answer: Answer<T>,
    object: &Object,
    code: Code,
) -> Checked<T> {
    if matches!(answer, Err(Unavailable::Offline(_) | Unavailable::Starting(_)))
        && let Ok(Some(twin)) = twins::twin(facts, object, By::Name, |_| object.holds_target()).await
    {
        let twin = object.name_for_author(&twin.kind.name, &twin.namespace, &twin.name);
        let text = format!("{} is already declared by {twin}; choose another name", object.describe_target());
        return Err(code.because(text).into());
    }
    Ok(answer?)
}

/// Whether an earlier object of this kind, namespace and name was meant to delete the target, and did not. That
/// happens to a namespace that is made anew every night, when its control plane goes before its keys.
fn is_own_leak(object: &Object, ownership: &Ownership) -> bool {
    // The leader may not have released it yet.
    ownership.spec.holder.has_name_of(object) && ownership.left() == Left::Leaked
}

/// Whether a write to an object that records no ID leaves it with the target that it had.
async fn had_the_name(facts: Facts<'_>, write: Write<'_>, lookup: &Lookup<'_>) -> Answer<bool> {
    let Some(old) = write.old.filter(|old| old.kind.id.is_none()) else { return Ok(false) };
    let is_bound = |ownership: Ownership| ownership.is_bound_to(old);
    if !(old.manages() || (old.observes() && tenancy::ownership(facts, old).await?.is_some_and(is_bound))) {
        return Ok(false);
    }
    Ok(old.declared().as_ref() == Some(&lookup.declared)
        && tenancy::deployment(facts, old, Freshness::Fresh).await?.as_ref()
            == Some(&lookup.tenancy.deployment))
}

/// The API server reviews a create before it finds that an object of that name is stored. Such a create must take nothing
/// from the stored object, and a copy of that object must get AlreadyExists rather than be called its twin.
pub async fn yield_to_already_exists(facts: Facts<'_>, new: &Object, mut verdict: Verdict) -> Verdict {
    let destroys = verdict.effect.as_ref().is_some_and(Effect::destroys);
    if verdict.ownership.is_none() && verdict.findings.is_empty() && !destroys {
        return verdict;
    }
    let stored = match facts.cluster.object(&new.kind, &new.namespace, &new.name, Freshness::Fresh).await {
        Ok(Some(stored)) => stored,
        Err(cause) if verdict.ownership.take().is_some() => return verdict.and(Finding::from(cause)),
        _ => return verdict,
    };
    // The stored object could be deleted before this one is written. So only a copy, which asks for no more than
    // the stored one has, goes through unchecked.
    let its_ids = [stored.id(), stored.annotations.adopt()];
    let adopts_the_same = new.annotations.adopt().is_none_or(|id| its_ids.contains(&Some(id)));
    let is_leaving_target = stored.terminating && stored.annotations.retains();
    let manages_no_more = stored.manages() || !new.manages();
    match stored.identity == new.identity && adopts_the_same && manages_no_more && !is_leaving_target {
        true => Verdict::warning(verdict.warnings).and(Effect::None),
        false => Verdict { ownership: None, ..verdict },
    }
}
