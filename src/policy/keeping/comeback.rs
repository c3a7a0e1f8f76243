//! The same object comes back after its deletion. The mutator marks and holds it, the validator checks that and takes
//! the ownership for it, and any replica then takes the steps of [`resumption`](super::resumption).

use serde_json::Value;

use super::needs::{Handover, secret_obstacle};
use super::resumption::Remains;
use crate::model::{
    Answer, Code, Finding, Holder, Key, Mutation, Object, Origin, Ownership, RESUMING, Verification,
};
use crate::policy::adoption::twins::By;
use crate::policy::annotations::honors::is_secret_out_of_reach;
use crate::policy::steps::Step;
use crate::policy::{
    Checked, Effect, Evaluator, Freshness, Replacement, Verdict, Write, advice, check_identity,
};

impl Evaluator<'_> {
    /// The annotations that hold an object which comes back. They return on every write until the webhook lifts them.
    pub async fn hold(self, old: Option<&Object>, new: &Object) -> Mutation {
        let (id, adopted) = match old {
            Some(old) => (old.resumes.filter(|_| !old.terminating), None),
            None => match self.resumable(new).await {
                Ok(Some((it, remains))) => (Some(it.spec.target.id), remains.object.annotations.adopt()),
                // Without an answer it is not held, and the validator refuses it.
                Ok(None) | Err(_) => (None, None),
            },
        };
        let needs_detach = id.is_some() && new.kind.finalizer.is_some() && !new.annotations.has_detach();
        // Deleting an object and creating it again must not get round the right that removing `adopt` takes.
        let adopted =
            adopted.filter(|_| !new.annotations.has(Key::Adopt)).map(|id| (Key::Adopt, id.to_string()));
        let annotations =
            needs_detach.then(|| (Key::Detach, "true".into())).into_iter().chain(adopted).collect();
        Mutation { annotations, resumes: id.filter(|_| id != new.resumes), ..Mutation::default() }
    }

    /// The ownership whose target this CREATE resumes, and its last holder.
    async fn resumable(self, new: &Object) -> Answer<Option<(Ownership, Remains)>> {
        if new.annotations.has_detach() {
            return Ok(None);
        }
        for cached in self.cluster.ownerships_of(new).await? {
            if let Some(ownership) = self.cluster.ownership(&cached.name()).await?
                && let Ok(remains) = self.remains_for(new, &ownership).await?
            {
                return Ok(Some((ownership, remains)));
            }
        }
        Ok(None)
    }

    /// The last holder of the ownership if `new` may resume its target, and otherwise the reason why not.
    pub async fn remains_for(self, new: &Object, ownership: &Ownership) -> Answer<Result<Remains, String>> {
        let Some((remains, last)) = remains(new, ownership).zip(ownership.spec.last_holder.as_ref()) else {
            return Ok(Err("that takes the kind, namespace and name of an object that was deleted while it retained, and not with its Namespace".into()));
        };
        if is_secret_out_of_reach(self.config, new) {
            return Ok(Err("its namespace is not in secretNamespaces".into()));
        }
        let secret = self.secret_of(&remains.object).await?;
        let why = if ownership.is_leak() || ownership.status.missing_since.is_some() {
            "its target was not retained, or has gone from Coder"
        } else if new.observes() || (new.kind.finalizer.is_none() && new.kind.id.is_some()) {
            "its controller cannot be held off while its status is restored"
        } else if remains.object.identity != new.identity {
            "its identity fields differ from the deleted object's"
        } else if self.cluster.namespace(&new.namespace, Freshness::Fresh).await?.uid != last.namespace_uid {
            "its Namespace has been created anew"
        } else if let Some(obstacle) = secret_obstacle(&remains.object, &remains.json, secret.as_ref()) {
            return Ok(Err(obstacle));
        } else if secret.map(|it| it.uid) != last.secret_uid {
            "its Secret has been created anew"
        } else {
            return Ok(Ok(remains));
        };
        Ok(Err(why.into()))
    }

    /// Checks a CREATE that has the mark. It needs no right to adopt, because it takes nothing that was not its own.
    pub async fn check_comeback(self, write @ Write { new, .. }: Write<'_>) -> Checked<Verdict> {
        let declared = new.declared().ok_or_else(forged_mark)?;
        let (tenancy, verdict) = self.check_tenant(new, &declared).await?;
        let is_held = new.is_detached() || new.kind.finalizer.is_none();
        let name = tenancy.ownership_name(new).filter(|_| is_held).ok_or_else(forged_mark)?;
        let current = self.cluster.ownership(&name).await?.ok_or_else(forged_mark)?;
        let last = self.remains_for(new, &current).await?.map_err(|_| forged_mark())?.object;
        if current.spec.origin == Origin::Adopted && !new.annotations.retains() {
            self.check_requester(write, "end the \"retain\" of an adopted object").await?;
        }
        let (target, or_give_up) = (new.target_name_and_id(), advice::free_ownership(&name));
        let found = self.find(&tenancy, &declared, current.spec.target.id).await?;
        let is_gone = match found.filter(|it| tenancy.covers(declared.target_type, &it.scope)) {
            Some(found) => {
                let with_fix = |it: Finding| {
                    it.code.because(format!("it cannot be resumed: {}, or, {or_give_up}", it.text))
                };
                check_identity(&declared, &found).map_err(with_fix)?;
                false
            }
            // A controller that finds its target gone makes another, but not while it has a Secret.
            None if last.secret().is_none()
                && self.coder.target_by_name(tenancy.deployment, &declared).await?.is_none() =>
            {
                true
            }
            None => {
                let text = format!(
                    "it cannot be resumed, because this namespace's tenant no longer has {target}; {or_give_up}"
                );
                return Err(Code::NotFound.because(text).into());
            }
        };
        let effect = match last.replaced_field(new) {
            _ if is_gone => Effect::Create.into(),
            Some(field) if new.annotations.says_delete() => {
                Effect::Replace(Replacement::Field(field.clone())).into()
            }
            Some(field) => self
                .require_consent(&last, new, field)?
                .and(Effect::Replace(Replacement::Field(field.clone()))),
            None => Verdict::warning([format!("this resumes {target}")]).and(Effect::Resume),
        };
        let mut ownership = Ownership { status: Default::default(), ..current };
        (ownership.spec.holder, ownership.spec.requested_by) =
            (Holder::of(new), write.requester.username.clone());
        let ownership = self
            .exclusive(write, ownership.verified(Verification::Checked, self.now), &[By::Name, By::Id])
            .await?;
        Ok(verdict.and(effect).and(Verdict::claiming(ownership, true)))
    }

    /// For a deletion without a review, in which nothing can be stored for resuming.
    pub fn guard_comeback(self, object: &Object) -> Checked {
        if !object.retains_credential() {
            return Ok(());
        }
        let text =
            format!("{} could not be resumed afterwards; delete the object first", object.target_name());
        Err(Code::WouldDelete.because(text).into())
    }

    pub async fn last_holder(self, new: &Object) -> Option<Object> {
        Some(remains(new, &self.ownership(new).await.ok()??)?.object)
    }

    /// The next step of resuming. The hold stays for as long as lifting it would replace the target without consent.
    pub async fn next_step_of_comeback(self, held: &Object, stored: &Value) -> Answer<Step> {
        let ownership = self.ownership(held).await?;
        let Some((remains, ownership)) = ownership.and_then(|it| Some((remains(held, &it)?, it))) else {
            return Ok(Step::Blocked(
                "its target's ownership has gone or is another's; delete this object".into(),
            ));
        };
        let secret = self.secret_of(&remains.object).await?;
        let step =
            remains.next_step(held, stored, secret.as_ref().filter(|it| it.is_kept_by(&ownership)), None);
        if step != Step::Lift || !held.is_detached() {
            return Ok(step);
        }
        let current = Remains { json: stored.clone(), object: held.clone() };
        let handover =
            Handover { last: &remains, held: &current, secret: secret.as_ref(), is_restore: false };
        let loss = self.obstacle(handover).await?;
        let has_consent = held.annotations.fresh_consent(Some(&remains.object.annotations)).is_some()
            || (held.annotations.says_delete() && remains.object.replaced_field(held).is_some());
        let blocked = |why| {
            Step::Blocked(format!("{why}, or accept that by setting {} to a new reason", Key::AllowLoss))
        };
        Ok(loss.filter(|_| !has_consent).map_or(step, blocked))
    }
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
    Code::InvalidKey.because(text).firm()
}
