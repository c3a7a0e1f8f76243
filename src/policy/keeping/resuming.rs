//! The same object comes back after its deletion. The mutator marks and holds it, the validator checks that and takes
//! the ownership for it, and the reconciler then takes the steps of [`remains`](super::remains).

use std::cmp::Reverse;

use serde_json::Value;

use super::needs::{self, Handover, secret_obstacle};
use super::remains::Remains;
use super::{guards, secrets, storing};
use crate::model::{
    Answer, Bearer, Code, Finding, Holder, Identity, Key, Left, Mirror, Mutation, Object, Origin, Ownership,
    Quoted, RESUMING, TargetId, Unavailable, Verification,
};
use crate::policy::adoption::{self, check_identity};
use crate::policy::annotations::is_secret_out_of_reach;
use crate::policy::consent::{self, Consent};
use crate::policy::name_claims::claim_target_name;
use crate::policy::steps::Step;
use crate::policy::twins::By;
use crate::policy::{Checked, Effect, Facts, Failure, Freshness, Replacement, Verdict, Write, tenancy};

/// The annotations that hold an object which comes back, or whose name cannot be checked yet. They return on every
/// write until the webhook lifts them.
pub async fn hold(facts: Facts<'_>, old: Option<&Object>, new: &Object) -> Mutation {
    if let Some(wait) = old.filter(|old| old.is_waiting() && !old.terminating).and_then(|old| old.wait) {
        return adoption::keep_holding(new, wait);
    }
    let (id, adopted) = match old {
        Some(old) => (old.resumes.filter(|_| !old.terminating), None),
        None => match resumable(facts, new).await {
            Ok(Some((id, remains))) => (Some(id), remains.object.annotations.adopt()),
            Ok(None) => return adoption::hold_until_checked(facts, new).await,
            // Without an answer it is not held, and the validator refuses it.
            Err(_) => (None, None),
        },
    };
    let needs_detach = id.is_some() && new.kind.finalizer.is_some() && !new.annotations.has_detach();
    // Only an adopter may remove `adopt`. So it comes back too, or anybody could drop it by deleting and creating the object.
    let adopted = adopted.filter(|_| !new.annotations.has(Key::Adopt)).map(|id| (Key::Adopt, id.to_string()));
    let annotations = needs_detach.then(|| (Key::Detach, "true".into())).into_iter().chain(adopted).collect();
    Mutation { annotations, resumes: id.filter(|_| id != new.resumes), ..Mutation::default() }
}

/// The target that this CREATE resumes, and its last holder.
async fn resumable(facts: Facts<'_>, new: &Object) -> Answer<Option<(TargetId, Remains)>> {
    if new.annotations.has_detach() {
        return Ok(None);
    }
    // Each target that an object of this name has had may have left an ownership.
    let mut named = facts.cluster.ownerships_of(new).await?;
    named.sort_by_key(|ownership| Reverse(ownership.status.deleted.as_ref().map(|deleted| deleted.at)));
    for cached in named {
        if let Some(ownership) = facts.cluster.ownership(&cached.name()).await?
            && let Ok(remains) = remains_for(facts, new, &ownership).await?
        {
            return Ok(Some((ownership.spec.target.id, remains)));
        }
    }
    Ok(None)
}

/// The last holder of the ownership if `new` may resume its target, and otherwise the reason why not, with its fix.
pub async fn remains_for(
    facts: Facts<'_>,
    new: &Object,
    ownership: &Ownership,
) -> Answer<Result<Remains, String>> {
    let Some((remains, last)) = remains(new, ownership).zip(ownership.spec.last_holder.as_ref()) else {
        return Ok(Err("the earlier object was detached, or went with its Namespace; bring it back with `coder-lifecycle restore`".into()));
    };
    if is_secret_out_of_reach(facts.config, new) {
        return Ok(Err("its namespace is not in `secretNamespaces`; ask an administrator to add it".into()));
    }
    let secret = secrets::secret_of(facts, &remains.object).await?;
    let obstacle_under = |key| secret_obstacle(&remains.object, key, secret.as_ref());
    let why = if ownership.left() == Left::Leaked {
        "its target was not retained; choose another name"
    } else if ownership.terminating {
        "its CoderOwnership is being deleted; choose another name"
    } else if new.kind.finalizer.is_none() && new.kind.id.is_some() {
        "its controller cannot be kept waiting while its status is put back; choose another name"
    } else if !has_same_identity(facts, &remains.object, new, ownership).await? {
        "its name, organization or Coder is not the deleted object's; write them as they were"
    } else if facts.cluster.namespace(&new.namespace, Freshness::Fresh).await?.uid != last.namespace_uid {
        "its Namespace has been created anew; bring it back with `coder-lifecycle restore`"
    } else if let (Some(name), None) = (remains.object.secret(), &secret) {
        return Ok(Err(format!(
            "its Secret {} is missing; bring it back with `coder-lifecycle restore`, or have `coder-lifecycle purge {}` clear the way for a new one",
            Quoted(&name),
            ownership.spec.target.id
        )));
    } else if let Some(obstacle) =
        obstacle_under(remains.object.secret_key()).and(obstacle_under(new.secret_key()))
    {
        return Ok(Err(obstacle));
    } else if secret
        .as_ref()
        .is_some_and(|secret| secret.keepers().count() > 0 && !secret.is_kept_by(ownership))
    {
        "its Secret has had another credential since; choose another name"
    } else if secret.map(|secret| secret.uid) != last.secret_uid {
        "its Secret has been created anew; bring it back with `coder-lifecycle restore`"
    } else {
        return Ok(Ok(remains));
    };
    Ok(Err(why.into()))
}

/// An object that names its Coder by a URL may come back with another URL of the same deployment.
async fn has_same_identity(
    facts: Facts<'_>,
    last: &Object,
    new: &Object,
    ownership: &Ownership,
) -> Answer<bool> {
    // An observer's name may have been edited without its target's.
    let name = last.mirrored(Mirror::Name).next().unwrap_or(&last.identity.name).into();
    let last = Identity { name, ..last.identity.clone() };
    if last.url == new.identity.url {
        return Ok(last == new.identity);
    }
    let deployment = tenancy::deployment(facts, new, Freshness::Fresh).await?;
    Ok(deployment.as_ref() == Some(&ownership.spec.target.deployment)
        && Identity { url: new.identity.url.clone(), ..last } == new.identity)
}

/// Checks a CREATE that has the mark. It needs no right to adopt, because it takes nothing that was not its own.
pub async fn check_resume(facts: Facts<'_>, write: Write<'_>) -> Verdict {
    write.forgive_on_dry_run(resume(facts, write).await)
}

async fn resume(facts: Facts<'_>, write @ Write { new, .. }: Write<'_>) -> Checked<Verdict> {
    let is_stopped = new.is_detached() || new.kind.finalizer.is_none();
    let current = tenancy::ownership(facts, new).await?.filter(|_| is_stopped).ok_or_else(forged_mark)?;
    let last = remains_for(facts, new, &current).await?.map_err(|_| forged_mark())?.object;
    if current.spec.origin == Origin::Adopted && !new.annotations.retains() {
        adoption::check_requester(facts, write, "end the \"retain\" of an adopted object").await?;
    }
    let (verification, (verdict, is_gone)) = match find_resumed_target(facts, new, &last, &current).await {
        // A revert may create a control plane and its keys together, so Coder is not up yet. The object is admitted, and
        // stays held until `step_of_resuming` has found its target.
        Err(Failure::Unknown(cause @ Unavailable::Starting(_))) if new.is_detached() => {
            let warning = format!("it is held until its target can be checked, because {cause}");
            (Verification::NotChecked, (Verdict::warning([warning]), false))
        }
        outcome => (Verification::Checked, outcome?),
    };
    let target = new.describe_target_and_id();
    let effect = match (is_gone, last.replaced_field(new)) {
        (true, _) => {
            let declared = new.declared().ok_or_else(forged_mark)?;
            claim_target_name(facts, write, &current.spec.target.deployment, &declared)
                .await
                .and(Effect::Create)
        }
        (false, _) if has_drifted(&last) => {
            let warning = format!(
                "this resumes {target} if it has the spec that its controller last applied, and is held otherwise"
            );
            Verdict::warning([warning]).and(Effect::Resume)
        }
        (false, None) => Verdict::warning([format!("this resumes {target}")]).and(Effect::Resume),
        (false, Some(field)) => {
            let cause = Replacement::Field(field.clone());
            let consent = match new.annotations.says_delete() {
                true => Verdict::default(),
                false => guards::guard_edit(facts, &last, new, &cause).await?,
            };
            let storing =
                if consent.findings.is_empty() { storing::guard_storing(facts, new).await } else { Ok(()) };
            consent.and(storing).and(Effect::Replace(cause))
        }
    };
    if !effect.findings.is_empty() {
        return Ok(effect);
    }
    let mut ownership = Ownership { status: Default::default(), ..current };
    (ownership.spec.holder, ownership.spec.requested_by) =
        (Holder::of(new), write.requester.username.clone());
    let ownership = ownership.verified(verification, facts.now);
    Ok(verdict.and(effect).and(adoption::claim_target(facts, write, ownership, &[By::Name, By::Id]).await?))
}

/// Checks that the target is still the object's to resume. Returns `true` if it has gone and a new one will do.
async fn find_resumed_target(
    facts: Facts<'_>,
    new: &Object,
    last: &Object,
    ownership: &Ownership,
) -> Checked<(Verdict, bool)> {
    let (lookup, verdict) =
        tenancy::check_tenant(facts, new, new.declared().ok_or_else(forged_mark)?).await?;
    if let Some(found) = lookup.by_id(ownership.spec.target.id).await?.filter(|found| lookup.covers(found)) {
        let with_fix = |finding: Finding| {
            let text = format!(
                "{} has been renamed or moved in Coder, so it cannot be resumed. Change it back there, or give this object another name",
                new.describe_target_and_id()
            );
            finding.code.because(text)
        };
        check_identity(&lookup.declared, &found).map_err(with_fix)?;
        return Ok((verdict, false));
    }
    // A controller that finds its target gone makes another, but not while it has a Secret.
    let namesake = lookup.by_name().await?;
    let way_out = match (last.secret(), namesake.map(|found| lookup.covers(&found).then_some(found.id))) {
        (None, None) => return Ok((verdict, true)),
        (Some(secret), None) => format!("To get a new one, delete the Secret {} first", Quoted(&secret)),
        (Some(secret), Some(Some(id))) => format!(
            "The Secret {} may hold the credential of the one that has its name now (ID {id}), so keep a copy before you delete it",
            Quoted(&secret)
        ),
        _ => "Another has its name now, so choose another name".to_owned(),
    };
    let text = format!(
        "Coder does not have {} any more, so it cannot be resumed. If Coder has a new database, bring the old one back. {way_out}",
        new.describe_target_and_id()
    );
    Err(Code::NotFound.because(text).into())
}

/// For a deletion without a review, in which nothing can be stored for resuming.
pub fn guard_unreviewed_delete(object: &Object) -> Option<Finding> {
    let text =
        format!("{} could not be resumed afterwards; delete the object first", object.describe_target());
    object.means_to_retain_credential().then(|| Code::WouldDelete.because(text))
}

pub async fn last_holder(facts: Facts<'_>, new: &Object) -> Option<Object> {
    Some(remains(new, &tenancy::ownership(facts, new).await.ok()??)?.object)
}

/// The next step of resuming. The hold stays for as long as lifting it would replace the target without consent.
pub async fn step_of_resuming(facts: Facts<'_>, held: &Object, stored: &Value) -> Answer<Step> {
    let ownership = tenancy::ownership(facts, held).await?;
    let Some((remains, ownership)) = ownership.as_ref().and_then(|found| remains(held, found)).zip(ownership)
    else {
        let why = "its target's ownership has gone or is another's; delete this object";
        return Ok(Step::Blocked(why.into()));
    };
    if ownership.unverified_reason().is_some() && held.is_detached() {
        let found = find_resumed_target(facts, held, &remains.object, &ownership).await;
        return unless_denied(
            found,
            Step::Store(ownership.verified(Verification::Checked, facts.now).into()),
        );
    }
    let secret = secrets::secret_of(facts, &remains.object).await?;
    let kept = secret.as_ref().filter(|secret| secret.is_kept_by(&ownership));
    let url = present_url(facts, held, &remains.object).await?;
    let step = remains.step_to_resume(held, stored, kept, url.as_deref());
    // A key follows its control plane to another URL, if the Coder there has it.
    if matches!(step, Step::WriteStatus(_))
        && url.is_some_and(|url| remains.object.mirrored(Mirror::Url).any(|recorded| recorded != url))
    {
        return unless_denied(find_resumed_target(facts, held, &remains.object, &ownership).await, step);
    }
    if step != Step::Lift || !held.is_detached() {
        return Ok(step);
    }
    let current = Remains { json: stored.clone(), object: held.clone() };
    let handover = Handover { last: &remains, held: &current, secret: secret.as_ref(), is_restore: false };
    let Some(why) = needs::obstacle(facts, handover).await? else { return Ok(step) };
    let has_consent = (held.annotations.says_delete() && remains.object.replaced_field(held).is_some())
        || (held.annotations.reason() != remains.object.annotations.reason()
            && consent::is_in_force(facts, Bearer::object(held), &held.annotations).await?);
    let text = format!("{why}. To accept a new credential instead, give a new reason in {}", Key::AllowLoss);
    if has_consent {
        unless_denied(storing::guard_storing(facts, held).await, step)
    } else {
        Ok(Step::Blocked(text))
    }
}

fn unless_denied<T>(outcome: Checked<T>, step: Step) -> Answer<Step> {
    match outcome {
        Ok(_) => Ok(step),
        Err(Failure::Denied(finding)) => Ok(Step::Blocked(finding.text)),
        Err(Failure::Unknown(cause)) => Err(cause),
    }
}

/// The URL of the object's control plane, if its status records one and the control plane has one.
async fn present_url(facts: Facts<'_>, held: &Object, last: &Object) -> Answer<Option<String>> {
    if last.mirrored(Mirror::Url).next().is_none() {
        return Ok(None);
    }
    Ok(tenancy::control_plane(facts, held).await?.map(|plane| plane.url).filter(|url| !url.is_empty()))
}

/// Whether the object was deleted before its controller had applied its last edit.
fn has_drifted(last: &Object) -> bool {
    needs::drift(last, last).is_some()
}

/// Whether a write that changes a `replacedBy` field of a held object replaces nothing. It may go back to what the last holder
/// had. If that had drifted, the hold stays until the spec agrees with the status.
pub async fn is_harmless_while_held(facts: Facts<'_>, Write { old, new, .. }: Write<'_>) -> bool {
    if !old.is_some_and(|old| old.resumes.is_some() && old.is_detached()) {
        return false;
    }
    let last = last_holder(facts, new).await;
    last.is_some_and(|last| has_drifted(&last) || last.replaced_field(new).is_none())
}

/// A new reason on a held object is consent to lifting the hold, whatever its controller lacks.
pub async fn consent_to_lift(facts: Facts<'_>, Write { old, new, .. }: Write<'_>) -> Answer<Verdict> {
    let Some(old) = old.filter(|old| old.resumes.is_some() && !old.terminating) else {
        return Ok(Verdict::default());
    };
    let consent =
        Consent::to_edit(facts, Bearer::object(new), Some(&old.annotations), &new.annotations).await?;
    let warning = format!("this replaces {} if it cannot be resumed as it is", new.describe_target());
    Ok(if consent.is_given() { consent.decide("", Some(warning)) } else { Verdict::default() })
}

/// The last holder, if `object` has its kind, namespace and name.
fn remains(object: &Object, ownership: &Ownership) -> Option<Remains> {
    let last = ownership.spec.last_holder.as_ref().filter(|_| ownership.spec.holder.has_name_of(object))?;
    Remains::new(&object.kind, serde_json::from_str(&last.object).ok()?, "").ok()
}

pub fn forged_mark() -> Finding {
    let text = format!(
        "only the webhook writes {RESUMING}; remove it and {} from the manifest, and try again",
        Key::Detach
    );
    Code::InvalidKey.because(text)
}
