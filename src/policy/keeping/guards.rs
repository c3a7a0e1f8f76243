//! The guards on a retained object, its kept Secret and its Namespace. Each refuses a loss of the
//! credential unless the request says `allow-loss`.

use std::sync::Arc;

use super::secret_names::other_user;
use crate::model::{
    Annotations, Answer, Bearer, Code, Holder, Left, Object, OwnerRef, Ownership, Quoted, Requester, Secret,
    Unavailable, Verification, count, first_few,
};
use crate::policy::adoption::{has_controller, may_write_status};
use crate::policy::consent::Consent;
use crate::policy::{Checked, Effect, Facts, Freshness, Replacement, Verdict, precedence, tenancy};

/// Where the consent goes once a Namespace is terminating.
const TERMINATING: &str = "its Namespace, after `coder-lifecycle backup` has taken a copy";

pub(super) fn lose_credential(doing: &str, target: &str, consent: Consent) -> Verdict {
    let warning = format!("this loses the credential of {target}");
    consent.decide(&format!("{doing} would lose the credential of {target}"), Some(warning))
}

/// For a retained object that differs from what it was `before` in a way that replaces its target.
pub async fn guard_edit(
    facts: Facts<'_>,
    before: &Object,
    new: &Object,
    cause: &Replacement,
) -> Answer<Verdict> {
    let consent =
        Consent::to_edit(facts, Bearer::object(new), Some(&before.annotations), &new.annotations).await?;
    let target = new.describe_target();
    let harm = match cause {
        Replacement::Field(field) => {
            format!(
                "changing {field} would replace the retained {target}, and its credential would stop working"
            )
        }
        cause => format!("managing the retained {target} again would replace it, because {cause}"),
    };
    Ok(consent.decide(&harm, None))
}

/// Whether another object has left this one's target retained, under any control plane, since several may share a Coder.
pub async fn is_retained_by_another(facts: Facts<'_>, object: &Object) -> Answer<bool> {
    let is_anothers = |ownership: &Ownership| {
        Some(ownership.spec.target.id) == object.id()
            && ownership.spec.holder.uid != object.uid
            && ownership.left() == Left::Retained
    };
    match tenancy::ownership(facts, object).await {
        Ok(Some(ownership)) if is_anothers(&ownership) => Ok(true),
        Ok(_) | Err(Unavailable::Offline(_)) => Ok(!facts.cluster.ownerships(&is_anothers).await?.is_empty()),
        Err(cause) => Err(cause),
    }
}

/// The ownership that keeps a Secret for a retained target, which may have gone missing since.
pub(super) async fn keeper(facts: Facts<'_>, secret: &Secret) -> Answer<Option<Ownership>> {
    for OwnerRef { name, .. } in secret.keepers() {
        let Some(ownership) = facts.cluster.ownership(name).await? else { continue };
        let names_it = ownership.status.kept_secret.as_ref().is_none_or(|kept| kept.uid == secret.uid);
        if !secret.is_kept_by(&ownership) || ownership.is_leak() || ownership.terminating || !names_it {
            continue;
        }
        // The reference goes a moment after its holder says `delete`.
        let holder = &ownership.spec.holder;
        let stored = read(facts, (&holder.group, &holder.kind), &holder.namespace, &holder.name).await?;
        if !stored.is_some_and(|object| object.uid == holder.uid && !object.means_to_keep()) {
            return Ok(Some(ownership));
        }
    }
    Ok(None)
}

/// A stored object, if its kind is governed.
async fn read(
    facts: Facts<'_>,
    (group, kind): (&str, &str),
    namespace: &str,
    name: &str,
) -> Answer<Option<Arc<Object>>> {
    let Some(kind) = facts.config.kind_by_name(group, kind) else { return Ok(None) };
    facts.cluster.object(kind, namespace, name, Freshness::Fresh).await
}

/// A retained target whose credential is in a Secret.
pub(super) struct Retained {
    target: String,
    holder: Holder,
    pub keeper: Option<Ownership>,
}

/// The Secret counts before it is kept, and after its ownership has been deleted.
pub(super) async fn retained_in(facts: Facts<'_>, secret: &Secret) -> Answer<Option<Retained>> {
    if let Some(keeper) = keeper(facts, secret).await? {
        return Ok(Some(Retained {
            target: describe(&keeper),
            holder: keeper.spec.holder.clone(),
            keeper: Some(keeper),
        }));
    }
    let objects = facts.cluster.cached_objects(&secret.namespace);
    let naming = objects
        .iter()
        .filter(|object| object.recorded_secret.as_deref() == Some(&secret.name) && object.holds_target());
    let naming = naming.map(|object| ((&*object.kind.group, &*object.kind.name), &object.name, &object.uid));
    let owners = secret.owners.iter().map(|owner| ((owner.group(), &*owner.kind), &owner.name, &owner.uid));
    for (kind, name, uid) in Vec::from_iter(owners.chain(naming)) {
        // An object that is going has had consent to the loss of a Secret that could not be kept.
        if let Some(object) = read(facts, kind, &secret.namespace, name).await?
            && object.uid == *uid
            && precedence::as_raised(facts, &object).await.means_to_retain()
            && !object.terminating
            && object.secret().as_ref() == Some(&secret.name)
            && !has_handed_over(&object, secret)
        {
            let target = format!("the retained {}", object.describe_target());
            return Ok(Some(Retained { target, holder: Holder::of(&object), keeper: None }));
        }
    }
    Ok(None)
}

/// `move` detaches the old object, which takes `retain`, and then makes the copy the Secret's controller.
fn has_handed_over(object: &Object, secret: &Secret) -> bool {
    let is_successor = |owner: &OwnerRef| owner.kind == object.kind.name && owner.uid != object.uid;
    !object.holds_target() && secret.controller().is_some_and(is_successor)
}

impl Retained {
    /// A write to the Secret loses nothing if the Coder that had the target says, at this moment, that it has gone.
    pub async fn guard(&self, facts: Facts<'_>, secret: &Secret, doing: &str, consent: Consent) -> Verdict {
        // No request may use another namespace's control plane.
        let keeper =
            self.keeper.as_ref().filter(|_| !consent.is_given() && self.holder.namespace == secret.namespace);
        if let Some(keeper) = keeper
            && tenancy::verify(facts, keeper, None).await == Ok(Verification::Missing)
            && tenancy::has_namesake(facts, keeper).await == Ok(false)
        {
            return Verdict::default();
        }
        lose_credential(doing, &self.target, consent).and(Effect::Replace(Replacement::Secret))
    }
}

/// An UPDATE of a Secret that an ownership or a governed object owns.
pub async fn guard_secret_update(
    facts: Facts<'_>,
    old: &Secret,
    new: &Secret,
    requester: &Requester,
) -> Checked<Verdict> {
    if facts.config.is_controller(&requester.username) || facts.config.is_webhook(&requester.username) {
        return Ok(Verdict::default());
    }
    let is_dropped = |owner: &OwnerRef| !new.owners.iter().any(|other| other.uid == owner.uid);
    let doing = if old.values.iter().any(|(key, value)| new.values.get(key) != Some(value)) {
        "changing this Secret's value"
    } else if old.keepers().any(is_dropped) && keeper(facts, old).await?.is_some() {
        "removing the reference to its CoderOwnership"
    } else if old.owners.iter().any(|owner| !owner.is_ownership() && is_dropped(owner))
        && keeper(facts, old).await?.is_none()
    {
        "removing the reference to its owner before it is kept"
    } else {
        return Ok(Verdict::default());
    };
    let Some(retained) = retained_in(facts, old).await? else { return Ok(Verdict::default()) };
    if stands_in_for_controller(facts, requester, &retained.holder).await? {
        return Ok(Verdict::default());
    }
    if new.is_immutable && old.values.keys().any(|key| !new.values.contains_key(key)) {
        let text = "the controller could not store a new credential in an immutable Secret. Leave `immutable` out of this write";
        return Err(Code::WouldDelete.because(text).into());
    }
    let consent =
        Consent::to_edit(facts, Bearer::secret(old), Some(&old.annotations), &new.annotations).await?;
    Ok(retained.guard(facts, old, doing, consent).await)
}

pub async fn guard_secret_delete(facts: Facts<'_>, secret: &Secret) -> Checked<Verdict> {
    let Some(retained) = retained_in(facts, secret).await? else { return Ok(Verdict::default()) };
    let namespace = facts.cluster.namespace(&secret.namespace, Freshness::Fresh).await?;
    let consent = match Consent::to_delete(&secret.annotations, "the Secret") {
        Consent::Missing(_) if namespace.terminating => {
            Consent::to_delete(&namespace.annotations, TERMINATING)
        }
        consent => consent,
    };
    Ok(retained.guard(facts, secret, "deleting this Secret", consent).await)
}

/// While `controllers` is wrong, whoever may write the holder's status counts as its controller. Refusing the real
/// one's write of a new credential would make it replace the target on every retry.
async fn stands_in_for_controller(facts: Facts<'_>, requester: &Requester, holder: &Holder) -> Answer<bool> {
    let Some(kind) = facts.config.kind_by_name(&holder.group, &holder.kind) else { return Ok(false) };
    Ok(!has_controller(facts, kind, &holder.namespace).await?
        && may_write_status(facts, requester, kind, &holder.namespace).await?)
}

/// The DELETE of a retained object. Its Secret goes with it unless that can be kept.
pub async fn guard_own_secret(facts: Facts<'_>, object: &Object) -> Checked<Verdict> {
    if !object.means_to_retain_credential() || object.terminating {
        return Ok(Verdict::default());
    }
    let target = object.describe_target();
    // If its Namespace's DELETE was not reviewed, the object stays whole until there is consent, so that it can be backed up.
    if facts.cluster.is_terminating(&object.namespace) {
        let namespace = facts.cluster.namespace(&object.namespace, Freshness::Fresh).await?;
        return Ok(lose_credential(
            "deleting its Namespace",
            &target,
            Consent::to_delete(&namespace.annotations, TERMINATING),
        ));
    }
    let (consent, name) =
        (Consent::to_delete(&object.annotations, "the object"), object.secret().unwrap_or_default());
    // Two objects can share a Secret's name if they are older than the installation.
    if object.holds_target()
        && let Some(other) = other_user(facts, object, &name).await?
    {
        return Ok(lose_credential(
            &format!("{other} would then write to its Secret, so deleting it"),
            &target,
            consent,
        ));
    }
    // If the Secret cannot be read, the steps that keep it fail too.
    if !consent.is_given()
        && object.holds_target()
        && let Ok(Some(secret)) = facts.cluster.secret(&object.namespace, &name).await
        && let Some(tool) = secret.foreign_controller(object)
    {
        let text = format!(
            "{target} could not be resumed afterwards, because its Secret {} is controlled by {tool}. Remove that owner reference first",
            Quoted(&name)
        );
        return Err(Code::WouldDelete.because(text).into());
    }
    let obstacle = match super::obstacle_to_keeping(facts, object).await {
        Ok(None) if object.retains() => return Ok(Verdict::default()),
        Ok(None) => "its deletion policy is not exactly \"retain\"",
        Ok(Some(obstacle)) => obstacle,
        Err(_) if consent.is_given() => "its Coder is unknown",
        Err(cause) => return Err(cause.into()),
    };
    Ok(lose_credential(
        &format!("its Secret cannot be kept, because {obstacle}, so deleting it"),
        &target,
        consent,
    ))
}

/// The DELETE of a Namespace that has the annotations `own` and holds these objects. If this check gets no answer,
/// that of each Secret still fails closed. A Secret whose target has gone counts too, because once the control plane has gone
/// with the Namespace, Coder can no longer confirm that.
pub async fn guard_kept_secrets(
    facts: Facts<'_>,
    namespace: &str,
    own: &Annotations,
    objects: &[Arc<Object>],
) -> Verdict {
    let retained = objects.iter().filter(|object| object.means_to_retain_credential());
    let mut names = Vec::from_iter(retained.filter_map(|object| object.secret()));
    let keeps_one_here = |ownership: &Ownership| {
        let has_let_go = || {
            objects.iter().any(|holder| holder.uid == ownership.spec.holder.uid && !holder.means_to_keep())
        };
        ownership.status.kept_secret.as_ref().is_some_and(|kept| kept.namespace == namespace)
            && ownership.left() == Left::Retained
            && (ownership.is_released() || !has_let_go())
    };
    for ownership in facts.cluster.ownerships(&keeps_one_here).await.unwrap_or_default() {
        let Some(kept) = &ownership.status.kept_secret else { continue };
        // One Secret that is still there is reason enough, and a Namespace may have thousands.
        let is_another = |secret: Secret| !secret.is_kept_by(&ownership);
        let is_gone = names.is_empty()
            && facts
                .cluster
                .secret(namespace, &kept.name)
                .await
                .is_ok_and(|found| found.is_none_or(is_another));
        names.extend((!is_gone && !names.contains(&kept.name)).then(|| kept.name.clone()));
    }
    if names.is_empty() {
        return Verdict::default();
    }
    let names: Vec<String> = names.iter().map(|name| Quoted(name).to_string()).collect();
    let secrets = format!("the credential in {} ({})", count(names.len(), "kept Secret"), first_few(&names));
    let (harm, warning) = (format!("deleting it would lose {secrets}"), format!("this loses {secrets}"));
    let verdict = Consent::to_delete(own, "the Namespace").decide(&harm, Some(warning));
    verdict.and(Effect::Replace(Replacement::Secret))
}

pub(super) fn describe(ownership: &Ownership) -> String {
    format!("the retained {}", ownership.spec.target)
}
