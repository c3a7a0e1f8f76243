//! The guards. They refuse a request that would destroy a target which is meant to stay, or somebody else's, and
//! warn of any other that destroys one.

use super::cleanup_records;
use crate::model::{
    Answer, Bearer, Code, Deletion, Key, Object, Place, Quoted, Requester, Retention, Unavailable,
};
use crate::policy::consent::Consent;
use crate::policy::precedence::Inheritance;
use crate::policy::twins::{self, By};
use crate::policy::{
    Advice, Checked, Effect, Facts, Failure, Freshness, Replacement, Verdict, Write, keeping, plain_names,
    tenancy,
};

/// A request as the guards see it.
#[derive(Clone, Copy)]
pub struct Guarded<'a> {
    effect: &'a Effect,
    is_delete: bool,
    /// The stored object of an UPDATE. A DELETE has none, and nor has a CREATE.
    old: Option<&'a Object>,
    /// The object that is deleted, or the one that a write leaves.
    object: &'a Object,
    /// The object that declares the affected target.
    subject: &'a Object,
}

impl<'a> Guarded<'a> {
    pub fn delete(effect: &'a Effect, object: &'a Object) -> Self {
        Self { effect, is_delete: true, old: None, object, subject: object }
    }

    pub fn write(effect: &'a Effect, Write { old, new, .. }: Write<'a>) -> Self {
        Self { effect, is_delete: false, old, object: new, subject: effect.subject(old, new) }
    }
}

/// Refuses a request after which the controller may put a name that is not plain into the URL of a deletion.
pub async fn guard_plain_name(facts: Facts<'_>, request: Guarded<'_>) -> Checked {
    let Guarded { effect, is_delete, object, subject, .. } = request;
    let may_delete = if is_delete { !object.annotations.has_detach() } else { effect.destroys() };
    let Some(offender) = plain_names::offenders(subject).next().filter(|_| may_delete) else { return Ok(()) };
    let keep = match is_delete {
        true => how_to_keep(facts, request, true),
        false => {
            ". Leave it as it is, or retain and detach the object, delete it and create another".to_owned()
        }
    };
    let text = format!("{}, so it could delete another Coder object{keep}", plain_names::danger(offender));
    Err(Code::WouldDelete.because(text).into())
}

/// Refuses to destroy a target that the object or a twin of it means to keep.
pub async fn guard_destruction(facts: Facts<'_>, request: Guarded<'_>) -> Verdict {
    if !request.effect.destroys() {
        return Verdict::default();
    }
    // An unanswered search for twins must not hide a refusal that needs no search.
    let twins = guard_twins(facts, request).await;
    if let Err(Failure::Denied(finding)) = twins {
        return finding.into();
    }
    let own = Verdict::from(guard_own_policy(facts, request).await);
    if own.findings.is_empty() { own.and(twins) } else { own }
}

async fn guard_twins(facts: Facts<'_>, request: Guarded<'_>) -> Checked {
    let Guarded { object, subject, .. } = request;
    // A rename destroys the target under the old name, and can replace one that already has the new name.
    let (recorded, renamed) =
        (subject.as_recorded(), (subject.identity != object.identity).then_some(object));
    for declarer in [subject].into_iter().chain(&recorded).chain(renamed) {
        let keeper = match twins::twin(facts, declarer, By::Name, Object::means_to_keep).await? {
            None => twins::keeper_elsewhere(facts, declarer).await?,
            twin => twin,
        };
        if let Some(twin) = keeper {
            let text = format!(
                "this would delete {}, which {} retains under the same name{}",
                declarer.describe_target(),
                object.name_for_author(&twin.kind.name, &twin.namespace, &twin.name),
                how_to_keep(facts, request, false)
            );
            return Err(Code::WouldDelete.because(text).into());
        }
    }
    Ok(())
}

async fn guard_own_policy(facts: Facts<'_>, request: Guarded<'_>) -> Answer<Verdict> {
    let Guarded { effect, is_delete, old, object, subject } = request;
    if *effect == Effect::Replace(Replacement::Adoption) {
        let is_retained = keeping::is_retained_by_another(facts, object).await?;
        let before = old.map(|old| &old.annotations);
        let consent = Consent::to_edit(facts, Bearer::object(object), before, &object.annotations).await?;
        return Ok(check_replacing_adoption(object, consent, is_retained));
    }
    if let (Effect::Replace(cause @ (Replacement::Field(_) | Replacement::Handover(_))), Some(old)) =
        (effect, old)
    {
        let has_credential = old.has_recorded_target() || old.recorded_secret.is_some();
        if !(has_credential && object.means_to_retain()) {
            return Ok(Verdict::default());
        }
        return keeping::guard_edit(facts, old, object, cause).await;
    }
    if !object.means_to_retain() {
        return Ok(Verdict::default());
    }
    let harm = match (effect, is_delete) {
        (Effect::Replace(Replacement::SecretFirst), _) => {
            "its Secret could go first, which would replace the token of"
        }
        (Effect::Replace(_), _) => "changing its name, organization or Coder would delete",
        (_, false) => "the deletion that is under way would delete",
        (_, true) => "deleting the object would delete",
    };
    let (why, target, keep) =
        (why_unheeded(object), subject.describe_target(), how_to_keep(facts, request, false));
    let twin = twin_risk(facts, subject).await.map(|risk| format!(". Also, {risk}")).unwrap_or_default();
    let text = format!("{harm} {target}, because {why}{keep}{twin}");
    Ok(Code::WouldDelete.because(text).about(Place::Value(Key::Deletion)).into())
}

/// While an object retains, it keeps its twins from deleting the target. That ends when it lets go.
pub async fn twin_risk(facts: Facts<'_>, object: &Object) -> Option<String> {
    let twin = match twins::twin(facts, object, By::Name, |twin| !twin.means_to_keep()).await {
        Ok(twin) => twin?,
        Err(Unavailable::Offline(_)) => return None,
        Err(cause) => return Some(format!("another object may be able to delete the target: {cause}")),
    };
    Some(describe_risk(object, &twin))
}

fn describe_risk(object: &Object, twin: &Object) -> String {
    let twin = object.name_for_author(&twin.kind.name, &twin.namespace, &twin.name);
    format!(
        "{twin} declares the same name and can still delete the target, so retain and detach that one too"
    )
}

/// For an object that is about to go or to observe, after which it would be no twin any more.
pub async fn guard_lax_twin(facts: Facts<'_>, object: &Object) -> Checked {
    if !(object.retains_credential() && object.manages()) || object.terminating {
        return Ok(());
    }
    let twin = twins::twin(facts, object, By::Name, |twin| !twin.means_to_keep()).await?;
    let risk = twin.map(|twin| describe_risk(object, &twin));
    risk.map_or(Ok(()), |text| Err(Code::WouldDelete.because(text).into()))
}

pub async fn guard_cleanup_record(facts: Facts<'_>, request: Guarded<'_>) -> Checked {
    if !cleanup_records::has_record_to_remove(facts, request.object).await? {
        return Ok(());
    }
    let (target, keep) = (request.subject.describe_target(), how_to_keep(facts, request, false));
    let text = format!("the operator's sweeper would delete {target} once the object is gone{keep}");
    Err(Code::WouldDelete.because(text).into())
}

/// A lock also covers the objects that were stored before it was set. If the Namespace cannot be read, the watches decide.
pub async fn guard_lock(facts: Facts<'_>, request: Guarded<'_>) -> Checked {
    let Guarded { object, is_delete, .. } = request;
    if object.retains() || (is_delete && object.is_detached()) {
        return Ok(());
    }
    let action = if is_delete { "deleted" } else { "renamed" };
    let floor =
        |freshness| async move { Inheritance::new(facts, object, freshness).floor::<Deletion>().await };
    let floor = match floor(Freshness::Fresh).await {
        Err(Failure::Unknown(_)) => floor(Freshness::Cached).await,
        answered => answered,
    };
    if !matches!(floor, Ok(Deletion::Retain)) {
        return Ok(());
    }
    let text = format!(
        "Namespace {} locks \"retain\", so the object for {} may not be {action} while it is not retained{}, or \
         have the lock lifted",
        Quoted(&object.namespace),
        request.subject.describe_target(),
        how_to_keep(facts, request, false)
    );
    Err(Code::Locked.at(Key::Deletion, text).into())
}

/// A sentence, with the full stop before it, on how to reach the request's aim and keep the target.
fn how_to_keep(facts: Facts<'_>, request: Guarded<'_>, must_detach: bool) -> String {
    let Guarded { effect, is_delete, object, .. } = request;
    let is_leaving = is_delete || (object.terminating && !matches!(effect, Effect::Replace(_)));
    let steps = match (effect, is_leaving) {
        (Effect::Replace(Replacement::Adoption), _) => Some("choose another name".to_owned()),
        (Effect::Replace(Replacement::Field(field)), _) => Some(format!("leave {field} as it is")),
        (_, false) => Some("leave this object as it is, and create another".to_owned()),
        (_, true) => steps_to_leave(facts, object, is_delete, must_detach),
    };
    steps.map(|steps| format!(". To keep it, {steps}")).unwrap_or_default()
}

/// How to let an object go without its target. Before a DELETE the steps come first, and in an UPDATE they go beside it.
fn steps_to_leave(facts: Facts<'_>, object: &Object, is_delete: bool, must_detach: bool) -> Option<String> {
    // Setting `retain` is enough where the webhook will then detach the object by itself.
    let is_by_hand =
        must_detach || object.terminating || object.retains() || object.kind.cleans_up_without_finalizer();
    let settings =
        Advice::unlocked(object).keep(must_detach || (is_by_hand && object.kind.finalizer.is_some()));
    if is_delete && object.kind.cleans_up_without_finalizer() {
        return Some(format!(
            "{}delete it in the background once it has no finalizer, because its controller cleans up any test that it \
             sees terminating",
            settings.map(|settings| format!("first {settings}, then ")).unwrap_or_default()
        ));
    }
    let removal = cleanup_records::removal(facts.config, object).filter(|_| is_by_hand);
    Some(match (is_delete, settings, removal) {
        (_, None, None) => return None,
        // The controller writes the cleanup record back for as long as it has its finalizer.
        (true, Some(settings), Some(removal)) => format!("first {settings}, then {removal}"),
        (true, Some(step), None) | (_, None, Some(step)) => format!("first {step}"),
        (false, Some(settings), Some(removal)) => format!("first {removal}, then also {settings}"),
        (false, Some(settings), None) => format!("also {settings}"),
    })
}

/// The warning for an admitted request that destroys a target. A controller is not warned of its own work.
pub fn announce(
    facts: Facts<'_>,
    effect: &Effect,
    subject: &Object,
    requester: &Requester,
) -> Option<String> {
    if !effect.destroys() || facts.config.is_controller(&requester.username) {
        return None;
    }
    let target = subject.describe_target_and_id();
    Some(match effect {
        Effect::Replace(cause) => format!("this replaces {target}, as {cause}"),
        _ => format!("this deletes {target}"),
    })
}

/// An adoption that replaces its target needs consent, which a key's own `delete` gives too, unless another object has left
/// the target retained.
pub fn check_replacing_adoption(object: &Object, consent: Consent, is_retained: bool) -> Verdict {
    if !consent.is_given() && object.annotations.says_delete() && !is_retained {
        return Verdict::default();
    }
    let target = object.describe_target();
    let harm = match object.kind.target_type.is_some_and(|of| of.descriptor().has_one_time_secret) {
        true => format!("Coder shows a key's secret only once, so adopting {target} would replace it"),
        false => format!("without its Secret, adopting {target} would replace its token"),
    };
    let mut verdict =
        consent.decide(&format!("{harm}. To keep it, use `coder-lifecycle restore` with a backup"), None);
    verdict.findings.iter_mut().for_each(|finding| finding.place = Place::Value(Key::Adopt));
    verdict
}

fn why_unheeded(object: &Object) -> String {
    let (annotations, kind) = (&object.annotations, &object.kind.name);
    match (object.retention(), annotations.get(Key::Deletion)) {
        (Retention::Honored, _) => "Coder cannot rename this target".to_owned(),
        (Retention::Ignored, _) if object.kind.needs_allow_retain => {
            format!("the {kind} controller ignores \"retain\" {}", tenancy::UNLESS_ALLOWED)
        }
        (Retention::Ignored, _) => format!("the {kind} controller ignores \"retain\""),
        (_, Some(value)) if annotations.is_invalid::<Deletion>() => {
            format!("controllers do not read {} as \"retain\"", Quoted(value))
        }
        _ if annotations.has_misplaced_retain() => {
            format!("controllers read \"retain\" only in the annotation {}", Key::Deletion)
        }
        _ => format!("the {kind} controller ignores \"observe\""),
    }
}
