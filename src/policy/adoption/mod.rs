//! The rules on a write that takes a target or a name which may be somebody else's.

mod attempts;
mod exclusive;
mod names;
mod restoring;
mod status;
mod taken;
mod waiting;

pub use attempts::{check_ambiguous_create, check_attempt, check_recorded_id};
pub use exclusive::claim_target;
pub use names::{check_name, yield_to_already_exists};
pub use status::{Writer, check_status, has_controller, may_write_status, writer};
pub use waiting::{hold_until_checked, keep_holding, step_of_waiting};

use crate::model::{
    Answer, Code, Declared, Finding, Key, Object, Ownership, Principal, Quoted, Reference, Target, TargetId,
};
use crate::policy::tenancy::{self, Lookup};
use crate::policy::twins::By;
use crate::policy::{Access, Advice, Checked, Facts, Failure, Verdict, Write};

pub async fn is_adopt_request(facts: Facts<'_>, write: Write<'_>, writer: Writer) -> Answer<bool> {
    let new = write.new;
    Ok((write.changes(Key::Adopt) && new.annotations.has(Key::Adopt))
        || (write.changes_identity() && new.has_pending_adoption())
        || (writer == Writer::Other && (write.records_id() || status::is_restoring(write)))
        || (write.starts_to_manage() && new.has_id() && !manages_own_target_again(facts, write).await?))
}

async fn manages_own_target_again(facts: Facts<'_>, write: Write<'_>) -> Answer<bool> {
    let Some(old) = write.old else { return Ok(false) };
    // Here no ownership can exist and nothing can be adopted, so a recorded ID is the controller's own.
    if old.kind.target_type.is_none() || !facts.config.checks_names_of(&old.kind) {
        return Ok(!write.new.has_pending_adoption());
    }
    Ok(!old.is_detached()
        && tenancy::ownership(facts, write.new).await?.is_some_and(|ownership| ownership.is_bound_to(old)))
}

/// The five checks of an adoption: the requester may adopt, the tenant covers the target, Coder has it, it has the declared identity,
/// and no other object holds it. They end at the first finding, so an adoption that warn mode admits with one claims no target.
pub async fn check_adoption(facts: Facts<'_>, write: Write<'_>) -> Verdict {
    if let Some(finding) = check_adoptable(write.new) {
        return finding.into();
    }
    let verdict = Verdict::from(check_requester(facts, write, "adopt a Coder object").await);
    if verdict.findings.is_empty() { verdict.and(adopt_as_adopter(facts, write).await) } else { verdict }
}

async fn adopt_as_adopter(facts: Facts<'_>, write @ Write { old, new, .. }: Write<'_>) -> Checked<Verdict> {
    // If nobody else has held the target since the detach, the object only gets back what it had. All that is checked then is
    // that no other object wants the target now.
    if undoes_detach(write)
        && (old.is_some_and(|old| old.auto_detach.is_some())
            || tenancy::own_ownership(facts, new).await?.is_some())
    {
        let warning = restoring::warn_of_lifting(new).filter(|_| new.missing_mirrors().next().is_some());
        return Ok(Verdict::warning(warning)
            .and(exclusive::claim_recorded(facts, write, &[By::Name, By::Id]).await?));
    }
    let (lookup, verdict) =
        tenancy::check_tenant(facts, new, new.declared().ok_or_else(|| no_target(new))?).await?;
    Ok(verdict.and(adopt_in_tenant(facts, write, &lookup).await))
}

async fn adopt_in_tenant(facts: Facts<'_>, write: Write<'_>, lookup: &Lookup<'_>) -> Checked<Verdict> {
    let (new, id, target_type) = (write.new, requested_id(write)?, lookup.declared.target_type);
    let target = names::or_offline_twin(facts, lookup.by_id(id).await, new, Code::AlreadyOwned).await?;
    // Coder no longer has the detached object's own target, so the controller starts afresh under its name.
    if target.is_none() && undoes_detach(write) {
        return Ok(names::check_name(facts, write).await);
    }
    // Keys rotate, so a backup's `adopt` may be out of date. The ID that is restored into status will outrank it.
    let is_created_detached = write.old.is_none() && new.is_detached();
    if target.is_none() && is_created_detached && target_type.descriptor().has_one_time_secret {
        let text = format!("{}: Coder has no such key, so it will not be adopted", Key::Adopt);
        return Ok(Verdict::warning([text]));
    }
    let Some(target) = target.filter(|target| lookup.covers(target)) else {
        let text = format!(
            "Coder has no {target_type} with the ID {id} that this namespace may have; check the ID in Coder"
        );
        return Err(Code::NotFound.at(Key::Adopt, text).into());
    };
    check_identity(&lookup.declared, &target)?;
    if new.id() != Some(id) {
        let text = "status already records another ID; remove this annotation, or first clear that ID, after which the controller may delete its target";
        return Err(Code::Identity.at(Key::Adopt, text).into());
    }
    let is_restoring = status::is_restoring(write);
    if is_restoring {
        restoring::check_mirrors(facts, new, &lookup.tenancy.deployment, &target).await?;
    }
    let verdict = Verdict::warning(restoring::warn_of_lifting(new).filter(|_| undoes_detach(write)));
    if !new.manages_but_for_auto_detach() && !is_restoring {
        return Ok(verdict);
    }
    let place = (&*lookup.tenancy.deployment, target_type);
    let ownership = Ownership::adopted(new, place, &target, &write.requester.username, facts.now);
    let claim = exclusive::claim_target(facts, write, ownership, &[By::Name, By::Id]).await?;
    // A restored object owns nothing until its `detach` is removed.
    Ok(if new.manages_but_for_auto_detach() { verdict.and(claim) } else { verdict })
}

/// The edits that undo an adoption's protection need the right to adopt, and nothing more.
pub async fn check_undoing(facts: Facts<'_>, write: Write<'_>, writer: Writer) -> Checked {
    let (Some(old), new) = (write.old, write.new) else { return Ok(()) };
    let action = if old.annotations.has(Key::Adopt) && !new.annotations.has(Key::Adopt) {
        "remove coder.com/adopt"
    } else if new.annotations.has(Key::Adopt) && old.annotations.retains() && !new.annotations.retains() {
        "end the \"retain\" of an adopted object"
    } else if writer == Writer::Other && write.changes_id() && new.recorded_id.is_none() {
        "clear a recorded ID"
    } else if writer == Writer::Other && write.changes_attempt() && new.attempt.is_none() {
        "clear a create attempt"
    } else if writer == Writer::Other && status::prunes(write) {
        "remove an entry from a recorded list"
    } else if new.auto_detach.is_some() && old.auto_detach.is_none() {
        "have the webhook undo a detach"
    } else {
        return Ok(());
    };
    check_requester(facts, write, action).await
}

async fn may_adopt(facts: Facts<'_>, Write { new, requester, .. }: Write<'_>) -> Answer<bool> {
    facts
        .cluster
        .allows(requester, Access { name: &new.name, ..Access::to("adopt", &new.kind, &new.namespace) })
        .await
}

pub async fn check_requester(facts: Facts<'_>, write: Write<'_>, action: &str) -> Checked {
    let Object { kind, namespace, .. } = write.new;
    if may_adopt(facts, write).await? {
        return Ok(());
    }
    let text = format!(
        "{} may not {action}: that takes the verb \"adopt\" on {} in namespace {}; ask for a RoleBinding to \
         the ClusterRole {}-adopter",
        Quoted(&write.requester.username),
        kind.resource,
        Quoted(namespace),
        facts.config.release
    );
    Err(Code::AdoptForbidden.at(Key::Adopt, text).into())
}

/// Whether the write hands a detached object back to its controller with the ID and the identity that it had.
fn undoes_detach(write: Write<'_>) -> bool {
    write.old.is_some_and(Object::is_detached_with_id)
        && write.starts_to_manage()
        && !(write.changes_id() || write.changes_identity() || write.changes(Key::Adopt))
}

pub fn check_adoptable(Object { kind, .. }: &Object) -> Option<Finding> {
    let text = format!(
        "a {} has no target type, so its adoption cannot be checked; leave it out, or have `type` set for {} in \
         the configuration",
        Quoted(&kind.name),
        Quoted(&kind.resource)
    );
    kind.target_type.is_none().then(|| Code::Unsupported.at(Key::Adopt, text))
}

fn no_target(object: &Object) -> Finding {
    let kind = &object.kind;
    let missing = if object.identity.name.is_empty() { kind.target_name.first() } else { kind.url.as_ref() };
    let missing = missing.map(ToString::to_string).unwrap_or_default();
    Code::Tenant
        .at(Key::Adopt, format!("the object declares no target, so no tenant covers it; set {missing}"))
}

/// The ID that this write sets, else the recorded one, else `adopt`.
fn requested_id(write: Write<'_>) -> Result<TargetId, Finding> {
    let new = write.new;
    new.annotations.adopt().filter(|_| write.changes(Key::Adopt)).or(new.id()).ok_or_else(|| {
        let text = new.recorded_id.as_deref().or(new.annotations.get(Key::Adopt)).unwrap_or_default();
        Code::InvalidValue.because(format!("the ID {} is not allowed; write the target's UUID", Quoted(text)))
    })
}

/// `target` must be inside the tenant, because the message describes it.
pub fn check_identity(declared: &Declared, target: &Target) -> Result<(), Finding> {
    let (target_type, id) = (declared.target_type, target.id);
    if let Some(system) = target.system {
        let text = format!("{target_type} {id} is {system}, which cannot be adopted");
        return Err(Code::Identity.at(Key::Adopt, text));
    }
    let differs = |what: &str, ours: &Option<Reference>, actual: &Option<Principal>| match (ours, actual) {
        (Some(ours), Some(actual)) if !ours.names(actual) => {
            Some(format!("the {what} {}, not {ours}", Quoted(&actual.name)))
        }
        _ => None,
    };
    let name = (!target_type.finds(&declared.name, &target.name))
        .then(|| format!("the name {}, not {}", Quoted(&target.name), Quoted(&declared.name)));
    let organization = differs("organization", &declared.organization, &target.scope.organization);
    let owner = differs("owner", &declared.owner, &target.scope.owner);
    let differences: Vec<String> = [name, organization, owner].into_iter().flatten().collect();
    if differences.is_empty() {
        return Ok(());
    }
    let text = format!("{target_type} {id} has {}; correct the ID or the object", differences.join(" and "));
    Err(Code::Identity.at(Key::Adopt, text))
}

/// The DELETE of an object that adopted its target and does not retain it. The target may have become somebody else's since.
pub async fn check_adopted_target(facts: Facts<'_>, object: &Object) -> Verdict {
    let deletes_it = object.annotations.has(Key::Adopt) && !object.retains() && object.manages();
    let Some((declared, id)) = object.declared().zip(object.id()).filter(|_| deletes_it) else {
        return Verdict::default();
    };
    let mut outcome = async {
        let (lookup, verdict) = tenancy::check_tenant(facts, object, declared).await?;
        let Some(target) = lookup.by_id(id).await? else { return Ok(verdict) };
        if !lookup.covers(&target) {
            let text =
                format!("{} {id} is no longer inside this namespace's tenant", lookup.declared.target_type);
            return Err(Code::Tenant.because(text).into());
        }
        check_identity(&lookup.declared, &target)?;
        Ok(verdict)
    }
    .await;
    if let (Err(Failure::Denied(finding)), Some(keep)) = (&mut outcome, Advice::unlocked(object).keep(false))
    {
        finding.text += &format!(". To delete the object and keep the target, first {keep}");
    }
    outcome.into()
}
