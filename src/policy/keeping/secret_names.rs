//! A controller writes its credential into whatever Secret has the name that it wants, and uses whatever it finds there.
//! So that name must be nobody else's, and must not lead to a credential that has stopped working.

use std::sync::Arc;

use super::guards::{describe, keeper};
use super::resuming::last_holder;
use crate::model::{Answer, Bearer, Code, Object, Ownership, Pointer, Quoted, Secret};
use crate::policy::consent::Consent;
use crate::policy::name_claims::claim_secret_name;
use crate::policy::{Checked, Facts, Freshness, Verdict, Write};

pub async fn guard_secret_name(
    facts: Facts<'_>,
    write @ Write { old, new, .. }: Write<'_>,
) -> Checked<Verdict> {
    if let Some(old) =
        old.filter(|old| old.means_to_retain_credential() && new.means_to_retain() && !new.has_target())
    {
        let harm = format!(
            "without {}, no object could go on with the retained {}",
            field_of(&new.kind.url),
            old.describe_target()
        );
        let consent =
            Consent::to_edit(facts, Bearer::object(new), Some(&old.annotations), &new.annotations).await?;
        return Ok(consent.decide(&harm, None));
    }
    let last = if write.resumes() { last_holder(facts, new).await } else { None };
    if let Some(before) = old.or(last.as_ref()) {
        guard_earlier_secret(facts, before, new).await?;
    }
    let is_new_name =
        write.takes_a_name() || old.is_some_and(|old| old.wanted_secret() != new.wanted_secret());
    let is_checked = is_new_name && (new.holds_target() || (new.observes() && new.recorded_secret.is_some()));
    let Some(name) = new.wanted_secret().filter(|_| is_checked) else { return Ok(Verdict::default()) };
    old.map_or(Ok(()), |old| guard_rename(old, new, &name))?;
    let secret = match facts.config.may_read_secrets_in(&new.namespace) {
        true => facts.cluster.secret(&new.namespace, &name).await,
        false => Ok(None),
    };
    let mut is_its_own = false;
    if let Ok(Some(secret)) = &secret {
        let keeper = keeper(facts, secret).await?;
        keeper.iter().try_for_each(|keeper| guard_kept_secret(new, secret, keeper))?;
        is_its_own = keeper.is_some() || secret.is_owned_by(new);
    }
    let had_the_name = old.is_some_and(|old| old.has_secret_name(&name));
    if is_its_own || had_the_name {
        return Ok(secret.map(drop).into());
    }
    if let Some(other) = other_user(facts, new, &name).await? {
        let text =
            format!("{other} keeps its credential in the Secret {}; {}", Quoted(&name), choose_another(new));
        return Err(Code::WouldDelete.because(text).into());
    }
    Ok(claim_secret_name(facts, write, &name).and(secret.map(drop)))
}

/// Another object whose controller writes to this Secret, or will.
pub async fn other_user(facts: Facts<'_>, object: &Object, secret: &str) -> Answer<Option<Arc<Object>>> {
    for other in facts.cluster.cached_objects(&object.namespace) {
        if other.has_secret_name(secret) && !other.has_same_key(object) {
            let stored =
                facts.cluster.object(&other.kind, &other.namespace, &other.name, Freshness::Fresh).await?;
            if let Some(user) = stored.filter(|stored| stored.has_secret_name(secret)) {
                return Ok(Some(user));
            }
        }
    }
    Ok(None)
}

/// A controller that records no ID would go on using the old target's credential under the new name.
fn guard_rename(old: &Object, new: &Object, secret: &str) -> Checked {
    let is_renamed = new.kind.id.is_none() && old.identity.name != new.identity.name;
    if !(is_renamed && old.recorded_secret.as_deref() == Some(secret)) {
        return Ok(());
    }
    let (target, field) = (old.describe_target(), field_of(&new.kind.secret_name_field));
    let text = match new.means_to_retain() {
        true => format!(
            "its Secret holds the credential of the retained {target}; leave the name as it is, and create another object for the new one"
        ),
        false => format!(
            "its Secret holds the credential of {target}, which the controller would go on using; change {field} too"
        ),
    };
    Err(Code::WouldDelete.because(text).into())
}

/// A controller leaves a credential behind when it makes a new one in another Secret, or under another key of the same one.
async fn guard_earlier_secret(facts: Facts<'_>, old: &Object, new: &Object) -> Checked {
    let (Some(name), Some(wanted)) = (old.wanted_secret(), new.wanted_secret()) else { return Ok(()) };
    if (&name, old.secret_key()) == (&wanted, new.secret_key())
        || !facts.config.may_read_secrets_in(&new.namespace)
    {
        return Ok(());
    }
    let secret = facts.cluster.secret(&new.namespace, &wanted).await?;
    let Some(secret) = secret.filter(|secret| secret.name == name || secret.is_owned_by(new)) else {
        return Ok(());
    };
    let Some(earlier) = secret.value(new.secret_key()) else { return Ok(()) };
    let present = facts
        .cluster
        .secret(&new.namespace, &name)
        .await?
        .and_then(|present| present.value(old.secret_key()));
    if present.is_none_or(|present| present == earlier) {
        return Ok(());
    }
    let fix = match name == secret.name {
        true => {
            format!("choose a key that it does not have in {}", field_of(&new.kind.needs.secret_key_field))
        }
        false => "delete that Secret first".to_owned(),
    };
    let text = format!(
        "the Secret {} holds an earlier credential of {}, which the controller would use although it has been replaced; {fix}",
        Quoted(&secret.name),
        new.describe_target()
    );
    Err(Code::WouldDelete.because(text).into())
}

fn guard_kept_secret(new: &Object, secret: &Secret, keeper: &Ownership) -> Checked {
    // Owning the Secret is not enough: a move that stops half-way leaves it to a copy that does not have the target.
    if new.id() == Some(keeper.spec.target.id)
        || (secret.is_owned_by(new) && keeper.spec.holder.uid == new.uid)
    {
        return Ok(());
    }
    let fix = match keeper.status.missing_since {
        Some(_) => "that target has gone from Coder, so delete the Secret first".to_owned(),
        None => choose_another(new),
    };
    let text =
        format!("the Secret {} holds the credential of {}; {fix}", Quoted(&secret.name), describe(keeper));
    Err(Code::WouldDelete.because(text).into())
}

fn choose_another(object: &Object) -> String {
    format!("choose another name in {}", field_of(&object.kind.secret_name_field))
}

fn field_of(pointer: &Option<Pointer>) -> String {
    pointer.as_ref().map_or("the object".into(), Pointer::to_string)
}
