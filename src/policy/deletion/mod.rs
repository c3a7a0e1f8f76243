//! The DELETE of a governed object.

mod cleanup_records;
mod containers;
mod guards;
mod underway;

use std::borrow::Cow;

pub use cleanup_records::{has_record_to_remove, knows_operator_namespace};
pub use containers::{guard_served_namespace, objects_in, validate_crd_delete, validate_namespace_delete};
pub use guards::{adoption_replaces, announce, check_replacing_adoption, guard_write};
pub use underway::{check_detachable, check_lingering, record_rescue};

use crate::model::{Answer, AutoDetach, Cascade, Code, Control, Finalizer, Finding, Key, Object, Requester};
use crate::policy::twins::{self, By};
use crate::policy::{
    Advice, Checked, Effect, Facts, NoCoder, Verdict, adoption, keeping, plain_names, precedence, steps,
    tenancy,
};

/// Each review decides afresh. An earlier one may have detached the object and then been refused, so the webhook's
/// own detach is left out of account.
pub async fn validate_delete(
    facts: Facts<'_>,
    object: &Object,
    cascade: Cascade,
    requester: &Requester,
) -> Verdict {
    let raised = precedence::as_raised(facts, object).await;
    let (needs_raising, object) = (raised.retains() != object.retains(), &*raised);
    let verdict = match steps::gets_grace(object) {
        true => validate_detaching_delete(facts, object, cascade, requester).await,
        false => validate_plain_delete(facts, object, cascade, requester).await,
    };
    let mut remains = Verdict::from(cleanup_records::guard_unseen_record(facts, object).await);
    // The DELETE of a whole Namespace has a guard of its own for the Secrets in it.
    if cascade != Cascade::Namespace {
        remains = remains.and(keeping::guard_own_secret(facts, object).await);
    }
    let needs_steps = verdict.needs_steps || needs_raising || (object.retains() && object.has_target());
    Verdict { needs_steps, ..verdict }.and(remains.firm())
}

async fn validate_detaching_delete(
    facts: Facts<'_>,
    object: &Object,
    cascade: Cascade,
    requester: &Requester,
) -> Verdict {
    let (pending, object) = (underway::check_detachable(object), &without_auto_detach(object));
    let verdict = match detaching_suffices(facts, object).await {
        Ok(false) => validate_plain_delete(facts, object, cascade, requester).await,
        answer => {
            let effect = if object.is_detached() { Effect::None } else { Effect::Keep };
            let unanswered = Verdict::from(answer.map(drop)).firm();
            unanswered.and(Verdict::warning(secret_warning(facts, object).await)).and(effect)
        }
    };
    Verdict { needs_steps: true, ..verdict.and(pending) }
}

/// It does not if the controller could delete another target by a name that is not plain, or if a twin would be
/// free to delete this one once the object has gone.
async fn detaching_suffices(facts: Facts<'_>, object: &Object) -> Answer<bool> {
    Ok(object.is_detached()
        || (plain_names::offenders(object).next().is_none()
            && twins::twin(facts, object, By::Name, |it| !it.means_to_keep()).await?.is_none()))
}

/// Validates a DELETE of the object as it stands, with no step of the webhook before it.
async fn validate_plain_delete(
    facts: Facts<'_>,
    object: &Object,
    cascade: Cascade,
    requester: &Requester,
) -> Verdict {
    // Without an answer the controller may well ignore `retain`.
    let object = match tenancy::with_actual_honors(facts, object).await {
        Ok(actual) => actual,
        Err(cause) => {
            return Verdict::from(Finding::from(cause).firm()).and(Effect::of_delete(object, cascade));
        }
    };
    let (object, effect) = (&*object, Effect::of_delete(&object, cascade));
    let mut verdict = guards::guard_delete(facts, &effect, object).await;
    if object.annotations.has(Key::Adopt) && !object.retains() && object.manages() && !facts.refuses(&verdict)
    {
        let mut adoption = Verdict::from(check_adopted_target(facts, object).await);
        let refusal = adoption.findings.iter_mut().find(|it| it.code != Code::Unavailable);
        if let (Some(finding), Some(keep)) = (refusal, Advice::unlocked(object).keep(false)) {
            finding.text += &format!(". To delete the object and keep the target, first {keep}");
        }
        verdict = verdict.and(adoption);
    }
    if !facts.refuses(&verdict) {
        let secret =
            secret_warning(facts, object).await.filter(|_| effect == Effect::Keep || object.is_detached());
        verdict =
            verdict.and(Verdict::warning(secret)).and(guards::announce(facts, &effect, object, requester));
    }
    verdict.and(effect)
}

/// The verdict that a DELETE would get, as far as that is known without asking Coder.
pub async fn predict_delete(facts: Facts<'_>, object: &Object, cascade: Cascade) -> Verdict {
    validate_delete(Facts { coder: &NoCoder, ..facts }, object, cascade, &Requester::default()).await
}

/// Like [`predict_delete`], for a deletion that the webhook gets no chance to prepare.
pub async fn predict_unreviewed_delete(facts: Facts<'_>, object: &Object) -> Verdict {
    let offline = Facts { coder: &NoCoder, ..facts };
    validate_plain_delete(offline, object, Cascade::Background, &Requester::default()).await
}

/// The effect of a DELETE for `plan`, which knows from a dry run whether the webhook admits it, but may lack the
/// rights to make the checks itself.
pub async fn effect_of_delete(facts: Facts<'_>, object: &Object, is_admitted: bool) -> Effect {
    let object = &*precedence::as_raised(facts, object).await;
    let actual = tenancy::with_actual_honors(facts, object).await.unwrap_or(Cow::Borrowed(object));
    match Effect::of_delete(&without_auto_detach(&actual), Cascade::Background) {
        Effect::Delete if is_admitted && steps::gets_grace(object) => Effect::Keep,
        effect => effect,
    }
}

/// Tells the user that the Secret outlives the object, which they would not expect.
pub(super) async fn secret_warning(facts: Facts<'_>, object: &Object) -> Option<String> {
    let is_kept = object.retains_credential() && keeping::can_keep(facts, object).await == Ok(true);
    is_kept.then(|| {
        let target = object.target_name();
        format!(
            "{target} stays, and so does its Secret; once the object has gone, creating it again resumes both"
        )
    })
}

/// Checks the adoption again, because the target may have become somebody else's since it was admitted.
async fn check_adopted_target(facts: Facts<'_>, object: &Object) -> Checked<Verdict> {
    let (Some(declared), Some(id)) = (object.declared(), object.id()) else {
        return Ok(Verdict::default());
    };
    let (tenancy, verdict) = tenancy::check_tenant(facts, object, &declared).await?;
    let Some(target) = tenancy::find(facts, &tenancy, &declared, id).await? else { return Ok(verdict) };
    if !tenancy.covers(declared.target_type, &target.scope) {
        let text = format!("{} {id} is no longer inside this namespace's tenant", declared.target_type);
        return Err(Code::Tenant.because(text).into());
    }
    Ok(verdict.and(adoption::check_identity(&declared, &target)))
}

/// The object as it was before the webhook detached it, if it did.
fn without_auto_detach(object: &Object) -> Object {
    let mut object = object.clone();
    if object.control() == Control::AutoDetached {
        object.annotations.set(Key::Detach, None);
        let was_removed = object.auto_detach.take() == Some(AutoDetach::RemovedFinalizer);
        object.finalizers.extend(was_removed.then_some(Finalizer::Controller));
    }
    object
}
