//! The order in which the rules check a CREATE or an UPDATE.

use super::{
    Advice, Effect, Facts, Freshness, Replacement, Verdict, Write, adoption, advice, annotations, deletion,
    keeping, plain_names, precedence, tenancy, versions,
};
use crate::model::{Applied, Carrier, Finding, Key, Object, Requester};

pub async fn validate(facts: Facts<'_>, write: Write<'_>) -> Verdict {
    // The webhook's own steps follow from a CREATE that was checked, and the chart's policy limits them.
    if write.old.is_some_and(Object::is_held_by_webhook) && facts.config.is_webhook(&write.requester.username)
    {
        return Effect::None.into();
    }
    let raised = precedence::raised_for_replacement(facts, write).await;
    let write = raised.as_ref().map_or(write, |[old, new]| Write { old: Some(old), new, ..write });
    // If the control plane cannot be read, the object's DELETE is still guarded.
    let actual =
        if write.status_only { None } else { tenancy::with_actual_honors(facts, write.new).await.ok() };
    let verdict = run_checks(facts, Write { new: actual.as_deref().unwrap_or(write.new), ..write }).await;
    let verdict = adoption::protect_retained(facts, write, verdict).await;
    deletion::record_rescue(facts, write)
        .await
        .and(verdict)
        .and(tenancy::warn_if_retain_is_not_allowed(facts, write).await)
}

/// Mutates `new` and validates it, as the API server would have both hooks do for an unknown user.
pub async fn predict_write(
    facts: Facts<'_>,
    old: Option<&Object>,
    new: &mut Object,
    applied: Applied,
) -> Verdict {
    let (mutation, requester) = (precedence::mutate(facts, old, new, applied).await, &Requester::default());
    mutation.apply(new);
    let write = Write { old, new, requester, dry_run: false, status_only: false };
    Verdict::warning(mutation.warnings).and(validate(facts, write).await)
}

/// The effect that [`validate`] would find, without its checks.
pub async fn effect_of(facts: Facts<'_>, write: Write<'_>) -> Effect {
    let actual = tenancy::with_actual_honors(facts, write.new).await.ok();
    let write = Write { new: actual.as_deref().unwrap_or(write.new), ..write };
    if write.comes_back() {
        let field =
            keeping::last_holder(facts, write.new).await.and_then(|it| it.replaced_field(write.new).cloned());
        return field.map_or(Effect::Resume, |it| Effect::Replace(Replacement::Field(it)));
    }
    effect(facts, write, adoption::is_adopt_request(facts, write, true).await.unwrap_or(true)).await.0
}

/// The effect of an adoption depends on whether it has its credential, and asking for that may fail.
async fn effect(facts: Facts<'_>, write: Write<'_>, is_adoption: bool) -> (Effect, Verdict) {
    match Effect::of_write(write, is_adoption) {
        Effect::Adopt => match keeping::lacks_credential(facts, write).await {
            Ok(true) => (Effect::Replace(Replacement::Adoption), Verdict::default()),
            answer => (Effect::Adopt, Verdict::from(answer.map(drop)).firm()),
        },
        effect => (effect, Verdict::default()),
    }
}

async fn run_checks(facts: Facts<'_>, write: Write<'_>) -> Verdict {
    let Write { old, new, .. } = write;
    if let Some(finding) = deletion::check_lingering(facts, write).filter(|_| !write.status_only) {
        return Verdict::from(finding).and(Effect::None);
    }
    let metadata = if write.status_only { Verdict::default() } else { check_metadata(facts, write).await };
    let (status, from_controller) = adoption::guard_status(facts, write).await;
    let is_adoption = adoption::is_adopt_request(facts, write, from_controller).await;
    let mut verdict =
        metadata.and(adoption::check_attempt(write)).and(status).and(is_adoption.clone().map(drop));
    let is_adoption = is_adoption.unwrap_or(true) && !write.comes_back();
    let (effect, unanswered) = effect(facts, write, is_adoption).await;
    verdict = verdict.and(unanswered);
    // What an adoption would destroy matters only once the adoption has passed its own checks.
    let guards_last = effect == Effect::Replace(Replacement::Adoption);
    if !guards_last {
        verdict = verdict.and(deletion::guard_write(facts, &effect, write).await);
    }
    if facts.refuses(&verdict) {
        return verdict.and(effect);
    }

    let mut look_ups = Verdict::from(effect.clone()).and(match is_adoption {
        _ if write.comes_back() => {
            write.forgive_on_dry_run(keeping::check_comeback(facts, write).await).firm()
        }
        true => check_adoption(facts, write).await,
        false => check_target(facts, write, from_controller).await,
    });
    if !facts.refuses(&look_ups) {
        look_ups = look_ups.and(Verdict::from(keeping::guard_secret_name(facts, write).await).firm());
    }
    if guards_last && !facts.refuses(&look_ups) {
        look_ups = look_ups.and(deletion::guard_write(facts, &effect, write).await);
    }
    verdict = verdict.and(yield_to_already_exists(facts, write, look_ups).await);
    if facts.refuses(&verdict) {
        return verdict;
    }
    let effect = verdict.effect.clone().unwrap_or(Effect::None);
    if is_adoption && effect != Effect::None {
        verdict = verdict.and(annotations::warn_of_adoption(write));
        // A rename that adopts can replace two targets: the object's own, and the one that it adopts.
        if effect == Effect::Replace(Replacement::Identity) && new.manages() {
            verdict =
                verdict.and(deletion::announce(facts, &Effect::of_adoption(old, new), new, write.requester));
        }
    }
    verdict.and(deletion::announce(facts, &effect, effect.subject(old, new), write.requester))
}

/// The checks that need nothing but the object, its Namespace and its owners.
async fn check_metadata(facts: Facts<'_>, write: Write<'_>) -> Verdict {
    let Write { old, new, .. } = write;
    let check_annotations = |advice: Advice<'_>| {
        let starts_to_observe = old.is_none_or(|old| !old.annotations.observes());
        annotations::check(Carrier::Object, old.map(|old| &old.annotations), &new.annotations, advice)
            .and(annotations::unsupported_observe(new, advice).filter(|_| starts_to_observe))
    };
    // Most writes are in order, so the Namespace's locks are read only when there is a fix to word.
    let mut verdict = check_annotations(Advice::unlocked(new));
    if !verdict.findings.is_empty() {
        verdict = check_annotations(advice::advice(facts, new).await);
    }
    verdict = verdict
        .and(annotations::check_detached(write))
        .and(old.filter(|_| new.is_detached()).and_then(deletion::check_detachable));
    if write.changes(Key::Deletion) || write.starts_to_manage() {
        verdict = verdict.and(annotations::unsupported_retain(facts.config, new));
    }
    verdict = verdict.and(plain_names::check(write));
    if write.takes_a_name() || write.changes(Key::Adopt) {
        verdict = verdict.and(versions::unsupported_scope(facts, new).await);
    }
    if write.changes(Key::Adopt) && new.annotations.has(Key::Adopt) && new.kind.target_type.is_none() {
        verdict = verdict.and(adoption::unsupported(new));
    }
    verdict
        .and(precedence::check_precedence(facts, write).await)
        .and(annotations::warn_of_nothing_to_observe(write))
}

async fn check_adoption(facts: Facts<'_>, write: Write<'_>) -> Verdict {
    let verdict = adoption::adopt(facts, write).await;
    if verdict.findings.is_empty() {
        verdict.and(adoption::check_ambiguous_create(facts, write).await)
    } else {
        verdict
    }
}

/// The checks that ask RBAC, Coder or other objects about a write that is no adopt request. They end at the first
/// finding.
async fn check_target(facts: Facts<'_>, write: Write<'_>, from_controller: bool) -> Verdict {
    let mut verdict = Verdict::from(adoption::check_undoing(facts, write, from_controller).await);
    if verdict.findings.is_empty() {
        verdict = verdict.and(adoption::check_ambiguous_create(facts, write).await);
    }
    if verdict.findings.is_empty() {
        verdict = verdict.and(adoption::check_name(facts, write).await);
    }
    if verdict.findings.is_empty() && write.records_id() {
        verdict = verdict.and(adoption::record_id(facts, write).await);
    }
    verdict
}

/// The API server reviews a create before it finds that the name is taken. Such a create must take nothing from
/// the stored object, and a copy of that object must get AlreadyExists rather than be called its twin.
async fn yield_to_already_exists(
    facts: Facts<'_>,
    Write { old, new, .. }: Write<'_>,
    mut look_ups: Verdict,
) -> Verdict {
    let destroys = look_ups.effect.as_ref().is_some_and(Effect::destroys);
    if old.is_some() || (look_ups.claim.is_none() && look_ups.findings.is_empty() && !destroys) {
        return look_ups;
    }
    let stored = match facts.cluster.object(&new.kind, &new.namespace, &new.name, Freshness::Fresh).await {
        Ok(Some(stored)) => stored,
        Err(cause) if look_ups.claim.take().is_some() => return look_ups.and(Finding::from(cause)),
        _ => return look_ups,
    };
    // The stored object could be deleted before this one is written. So only a copy, which asks for no more than
    // the stored one has, goes through unchecked.
    let adopts_the_same = new
        .annotations
        .adopt()
        .is_none_or(|id| [stored.id(), stored.annotations.adopt()].contains(&Some(id)));
    let is_leaving_target = stored.terminating && stored.annotations.retains();
    let manages_no_more = stored.manages() || !new.manages();
    match stored.identity == new.identity && adopts_the_same && manages_no_more && !is_leaving_target {
        true => Verdict::warning(look_ups.warnings).and(Effect::None),
        false => Verdict { claim: None, ..look_ups },
    }
}
