//! The guards on a retained object, its kept Secret and its Namespace. Each refuses a loss of the
//! credential unless the request says `allow-loss`.

use std::sync::Arc;

use super::needs::secret_obstacle;
use crate::model::{
    Annotations, Answer, Code, Finding, Holder, Honor, Key, Mirror, Object, OwnerRef, Ownership, Pointer,
    Quoted, Requester, Secret, count, first_few,
};
use crate::policy::adoption::{has_controller, may_write_status};
use crate::policy::{Checked, Effect, Facts, Freshness, Replacement, Verdict, Write, tenancy};

/// The refusal of a loss. `carrier` says where the consent has to be.
pub fn refusal(harm: &str, carrier: &str) -> Finding {
    let key = Key::AllowLoss;
    Code::WouldDelete
        .because(format!("{harm}, cutting off whatever uses it. To accept that, set {key} {carrier}"))
}

pub const IN_THIS_WRITE: &str = "in this same write, to a reason that it does not have yet";

const AFTER_A_BACKUP: &str =
    "on its Namespace, to your reason. Run `coder-lifecycle backup` first to keep a copy";

fn lose_credential(doing: &str, target: &str, consent: Option<&str>, carrier: &str) -> Verdict {
    let refusal = refusal(&format!("{doing} would lose the credential of {target}"), carrier);
    Verdict::if_consented(consent, Some(format!("this loses the credential of {target}")), refusal)
}

/// For an object whose `replacedBy` field differs from what it had `before`.
pub fn require_consent(before: &Object, new: &Object, field: &Pointer) -> Verdict {
    let consent = new.annotations.fresh_consent(Some(&before.annotations));
    let harm =
        format!("changing {field} would replace the credential of the retained {}", new.describe_target());
    Verdict::if_consented(consent, None, refusal(&harm, IN_THIS_WRITE))
}

/// Whether a controller that is handed a target by this write would find nothing to resume it with.
pub async fn lacks_credential(facts: Facts<'_>, Write { old, new, .. }: Write<'_>) -> Answer<bool> {
    let Some(name) = new.wanted_secret().filter(|_| !new.kind.honors(Honor::Adopt)) else {
        return Ok(false);
    };
    let is_undone_detach = old.is_some_and(|old| old.auto_detach.is_some());
    if is_undone_detach || !new.retains() || !facts.config.may_read_secrets_in(&new.namespace) {
        return Ok(false);
    }
    let secret = facts.cluster.secret(&new.namespace, &name).await?;
    let has_moved = tenancy::control_plane(facts, new).await?.is_some_and(|plane| {
        new.mirrored(Mirror::Url).any(|was| !plane.url.is_empty() && was != plane.url)
            || new.control_plane_uid().is_some_and(|was| was != plane.uid)
    });
    let lacks_status = new.recorded_id.is_some() && new.missing_mirrors().next().is_some();
    Ok(has_moved || lacks_status || secret_obstacle(new, &serde_json::Value::Null, secret.as_ref()).is_some())
}

/// A controller writes its credential into whatever Secret has the name that it wants.
pub async fn guard_secret_name(facts: Facts<'_>, write @ Write { old, new, .. }: Write<'_>) -> Checked {
    let is_new_name =
        write.takes_a_name() || old.is_some_and(|old| old.wanted_secret() != new.wanted_secret());
    let is_checked = is_new_name && new.holds_target();
    let Some(name) = new.wanted_secret().filter(|_| is_checked) else { return Ok(()) };
    // A controller that records no ID would go on using the old target's credential under the new name.
    let is_renamed = |old: &&Object| {
        new.kind.id.is_none()
            && old.identity.name != new.identity.name
            && old.recorded_secret.as_deref() == Some(&name)
    };
    if let Some(old) = old.filter(is_renamed).filter(|_| new.retains()) {
        let text = format!(
            "its Secret holds the credential of the retained {}; leave the name as it is, and create another object for the new one",
            old.describe_target()
        );
        return Err(Code::WouldDelete.because(text).into());
    }
    if !facts.config.may_read_secrets_in(&new.namespace) {
        return Ok(());
    }
    let Some(secret) = facts.cluster.secret(&new.namespace, &name).await? else { return Ok(()) };
    // Owning the Secret is not enough: a move that stops half-way leaves it to a copy that does not have the target.
    let is_anothers = |keeper: &Ownership| {
        new.id() != Some(keeper.spec.target.id)
            && !(secret.is_owned_by(new) && keeper.spec.holder.uid == new.uid)
    };
    let Some(ownership) = keeper(facts, &secret).await?.filter(is_anothers) else { return Ok(()) };
    let field = new.kind.secret_name_field.as_ref().map_or("the object".into(), Pointer::to_string);
    let fix = match ownership.status.missing_since {
        Some(_) => "that target has gone from Coder, so delete the Secret first".to_owned(),
        None => format!("choose another name in {field}"),
    };
    let text =
        format!("the Secret {} holds the credential of {}; {fix}", Quoted(&name), describe(&ownership));
    Err(Code::WouldDelete.because(text).into())
}

/// The ownership that keeps a Secret for a retained target, which may have gone missing since.
async fn keeper(facts: Facts<'_>, secret: &Secret) -> Answer<Option<Ownership>> {
    for OwnerRef { name, .. } in secret.keepers() {
        let Some(ownership) = facts.cluster.ownership(name).await? else { continue };
        let names_it = ownership.status.kept_secret.as_ref().is_none_or(|kept| kept.uid == secret.uid);
        if !secret.is_kept_by(&ownership) || ownership.is_leak() || !names_it {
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

/// The retained target whose credential is in the Secret, and its holder. The Secret counts before it is kept.
async fn retained_in(facts: Facts<'_>, secret: &Secret) -> Answer<Option<(String, Holder)>> {
    if secret.keepers().next().is_some() {
        let ownership = keeper(facts, secret).await?.filter(|keeper| keeper.status.missing_since.is_none());
        return Ok(ownership.map(|ownership| (describe(&ownership), ownership.spec.holder)));
    }
    for owner in &secret.owners {
        // An object that is going has had consent to the loss of a Secret that could not be kept.
        if let Some(object) =
            read(facts, (owner.group(), &owner.kind), &secret.namespace, &owner.name).await?
            && object.uid == owner.uid
            && object.retains()
            && !object.terminating
            && object.secret().as_ref() == Some(&secret.name)
        {
            return Ok(Some((format!("the retained {}", object.describe_target()), Holder::of(&object))));
        }
    }
    Ok(None)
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
    } else if old.keepers().any(is_dropped) {
        "removing the reference to its CoderOwnership"
    } else if old.keepers().next().is_none() && old.owners.iter().any(is_dropped) {
        "removing the reference to its owner before it is kept"
    } else {
        return Ok(Verdict::default());
    };
    let Some((target, holder)) = retained_in(facts, old).await? else { return Ok(Verdict::default()) };
    if stands_in_for_controller(facts, requester, &holder).await? {
        return Ok(Verdict::default());
    }
    let consent = new.annotations.fresh_consent(Some(&old.annotations));
    Ok(lose_credential(doing, &target, consent, IN_THIS_WRITE).and(Effect::Replace(Replacement::Secret)))
}

pub async fn guard_secret_delete(facts: Facts<'_>, secret: &Secret) -> Checked<Verdict> {
    let Some((target, _)) = retained_in(facts, secret).await? else { return Ok(Verdict::default()) };
    let namespace = facts.cluster.namespace(&secret.namespace, Freshness::Fresh).await?;
    let (consent, carrier) = match (secret.annotations.consent(), namespace.terminating) {
        (None, true) => (namespace.annotations.consent(), AFTER_A_BACKUP),
        (consent, _) => (consent, "on it first, to your reason"),
    };
    let verdict = lose_credential("deleting this Secret", &target, consent, carrier);
    Ok(verdict.and(Effect::Replace(Replacement::Secret)))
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
    if !object.retains_credential() || object.terminating {
        return Ok(Verdict::default());
    }
    let target = object.describe_target();
    // If its Namespace's DELETE was not reviewed, the object stays whole until there is consent, so that it can be backed up.
    if facts.cluster.is_terminating(&object.namespace) {
        let namespace = facts.cluster.namespace(&object.namespace, Freshness::Fresh).await?;
        let consent = namespace.annotations.consent();
        return Ok(lose_credential("deleting its Namespace", &target, consent, AFTER_A_BACKUP));
    }
    let obstacle = match super::obstacle_to_keeping(facts, object).await {
        Ok(None) => return Ok(Verdict::default()),
        Ok(Some(obstacle)) => obstacle,
        Err(_) if object.annotations.consent().is_some() => "its Coder is unknown",
        Err(cause) => return Err(cause.into()),
    };
    let doing = format!("its Secret cannot be kept, because {obstacle}, so deleting it");
    Ok(lose_credential(&doing, &target, object.annotations.consent(), "on the object first, to your reason"))
}

/// The DELETE of a Namespace that has the annotations `own` and holds these objects. If this check gets no answer,
/// that of each Secret still fails closed.
pub async fn guard_kept_secrets(
    facts: Facts<'_>,
    namespace: &str,
    own: &Annotations,
    objects: &[Arc<Object>],
) -> Verdict {
    let retained = objects.iter().filter(|object| object.retains_credential());
    let mut names = Vec::from_iter(retained.filter_map(|object| object.secret()));
    let keeps_one_here = |ownership: &Ownership| {
        let has_let_go = || {
            objects.iter().any(|holder| holder.uid == ownership.spec.holder.uid && !holder.means_to_keep())
        };
        ownership.status.kept_secret.as_ref().is_some_and(|kept| kept.namespace == namespace)
            && (ownership.retains_target() || !(ownership.is_released() || has_let_go()))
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
    let refusal =
        refusal(&format!("deleting it would lose {secrets}"), "on the Namespace first, to your reason");
    let verdict = Verdict::if_consented(own.consent(), Some(format!("this loses {secrets}")), refusal);
    verdict.and(Effect::Replace(Replacement::Secret))
}

fn describe(ownership: &Ownership) -> String {
    format!("the retained {}", ownership.spec.target)
}
