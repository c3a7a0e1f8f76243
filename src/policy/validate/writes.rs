//! The checks of a CREATE or an UPDATE.

use std::borrow::Cow;

use super::checklist::Checklist;
use super::class::{Class, Classified, classify};
use super::warn_mode::Firmness::{Firm, Soft, SoftIfHarmless};
use super::{versions, warn_mode};
use crate::model::{Applied, Key, Namespace, Object, Requester};
use crate::policy::deletion::{self, Guarded};
use crate::policy::twins::{self, By};
use crate::policy::{
    Effect, Facts, Replacement, Verdict, Write, adoption, annotations, keeping, plain_names, precedence,
    tenancy,
};

/// Validates a write of a governed object.
pub async fn write(facts: Facts<'_>, write: Write<'_>) -> Verdict {
    // The webhook's own steps follow from a CREATE that was checked, and the chart's policy limits them.
    if write.old.is_some_and(Object::is_held_by_webhook) && facts.config.is_webhook(&write.requester.username)
    {
        return Effect::None.into();
    }
    // Nothing else matters about a write that would be lost.
    if let Some(finding) = deletion::check_lingering(facts, write) {
        return Verdict::from(finding).and(Effect::None);
    }
    // The checks see the object with any `retain` that it is due to inherit, and with what its controller really honours.
    let raised = precedence::raised_for_replacement(facts, write).await;
    let write = raised.as_ref().map_or(write, |[old, new]| Write { old: Some(old), new, ..write });
    // If the control plane cannot be read, the object's DELETE is still guarded.
    let actual =
        if write.status_only { None } else { tenancy::with_actual_honors(facts, write.new).await.ok() };
    // A template test deletes its workspace as soon as it finishes, so this is the only chance to warn of that.
    let ignored_retain = (matches!(actual, Some(Cow::Owned(_))) && write.changes(Key::Deletion)).then(|| {
        format!(
            "{} will be deleted despite \"retain\", {}",
            write.new.describe_target(),
            tenancy::UNLESS_ALLOWED
        )
    });
    let write = Write { new: actual.as_deref().unwrap_or(write.new), ..write };

    let classified = classify(facts, write, adoption::writer(facts, write).await).await;
    // A write stores at most one ownership, so one that its class wants takes the place of this.
    let record = keeping::record_before_detach(facts, write).await;
    let record = record.and(keeping::record_changed_departure(facts, write).await);
    let mut checks = Checklist { facts, verdict: record.and(classified.effect.clone()) };
    check_any_write(&mut checks, write, &classified).await;
    // The future is boxed because it is large, and copies of it would overflow the stack of a debug build.
    checks.then(Firm, Box::pin(check_class(facts, write, &classified))).await;
    let mut verdict = checks.verdict;
    if !verdict.denies(facts.mode) {
        let warnings = warnings(facts, write, classified.class, &verdict).await;
        verdict.warnings.extend(warnings);
    }
    verdict.and(Verdict::warning(ignored_retain))
}

/// The checks that every class has. A rule for every CREATE goes here too, and tests that `write.old` is `None`.
/// A refusal does not stop them, so that one denial names every mistake.
async fn check_any_write(checks: &mut Checklist<'_>, write: Write<'_>, classified: &Classified) {
    let facts = checks.facts;
    if !write.status_only {
        checks.add(Soft, annotations::check_object(facts, write).await).await;
        checks.add(Firm, annotations::check_marks(write)).await;
        checks.add(Soft, annotations::check_detach(write)).await;
        checks.add(Firm, annotations::check_stays_detached(write)).await;
        let stopped = write.old.filter(|_| write.new.is_detached());
        checks.add(Firm, stopped.and_then(deletion::check_detachable)).await;
        if write.changes(Key::Deletion) || write.starts_to_manage() {
            checks.add(Soft, annotations::check_retainable(write.new)).await;
            checks.add(Firm, annotations::check_secret_in_reach(facts.config, write.new)).await;
        }
        checks.add(Firm, plain_names::check(write)).await;
        if write.takes_a_name() || write.changes(Key::Adopt) {
            checks.add(Soft, versions::check_scope(facts, write.new).await).await;
        }
        checks.add(Soft, precedence::check_precedence(facts, write).await).await;
        checks.warn(annotations::warn_of_nothing_to_observe(write));
    }
    checks.add(Soft, adoption::check_attempt(write)).await;
    // A controller replaces its target if the status has drifted, and that may be a twin's target too.
    let status = adoption::check_status(write, classified.writer);
    let may_lose_target = write.new.means_to_retain()
        || (!status.findings.is_empty() && twins::has_twin(facts, write.new, By::Name).await);
    checks.add(if may_lose_target { Firm } else { SoftIfHarmless(write) }, status).await;
    checks.add(SoftIfHarmless(write), classified.class_is_known.clone()).await;
    checks.add(Firm, classified.effect_is_known.clone()).await;
}

/// The checks of one class. They may ask Coder, and end at the first refusal. They have a list of their own, because a copy of
/// a stored object is excused from them, so that the API server can answer it with AlreadyExists.
async fn check_class(facts: Facts<'_>, write: Write<'_>, classified: &Classified) -> Verdict {
    let (mut checks, effect) = (Checklist::new(facts), &classified.effect);
    let (if_harmless, writer) = (SoftIfHarmless(write), classified.writer);
    match classified.class {
        Class::PlainCreate => {
            checks.then(if_harmless, adoption::check_name(facts, write)).await;
            checks.then(Firm, keeping::guard_secret_name(facts, write)).await;
        }
        Class::Resume => {
            checks.then(Firm, keeping::check_resume(facts, write)).await;
            checks.then(Firm, keeping::guard_secret_name(facts, write)).await;
        }
        Class::Adopt => {
            checks.then(if_harmless, adoption::check_adoption(facts, write)).await;
            checks.then(Soft, adoption::check_ambiguous_create(facts, write)).await;
            checks.then(Firm, keeping::guard_secret_name(facts, write)).await;
            // What an adoption would destroy matters only once it has passed its own checks.
            guard_replacement(&mut checks, write, effect).await;
        }
        Class::RecordId => {
            guard_replacement(&mut checks, write, effect).await;
            checks.then(if_harmless, adoption::check_undoing(facts, write, writer)).await;
            checks.then(if_harmless, adoption::check_name(facts, write)).await;
            checks.then(if_harmless, adoption::check_recorded_id(facts, write)).await;
            checks.then(Firm, keeping::guard_secret_name(facts, write)).await;
        }
        Class::Edit => {
            guard_replacement(&mut checks, write, effect).await;
            checks.then(if_harmless, adoption::check_undoing(facts, write, writer)).await;
            checks.then(Soft, adoption::check_ambiguous_create(facts, write)).await;
            checks.then(if_harmless, adoption::check_name(facts, write)).await;
            checks.then(Firm, keeping::guard_secret_name(facts, write)).await;
            checks.then(Firm, keeping::consent_to_lift(facts, write)).await;
        }
    }
    if write.old.is_some() {
        return checks.verdict;
    }
    adoption::yield_to_already_exists(facts, write.new, Verdict::from(effect.clone()).and(checks.verdict))
        .await
}

/// The guards against losing the target that the object has, or the one that it adopts.
async fn guard_replacement(checks: &mut Checklist<'_>, write: Write<'_>, effect: &Effect) {
    let (facts, request) = (checks.facts, Guarded::write(effect, write));
    checks.then(Firm, deletion::guard_plain_name(facts, request)).await;
    if matches!(effect, Effect::Replace(_)) && !write.is_rehearsal() {
        checks.then(Firm, keeping::guard_storing(facts, write.new)).await;
    }
    checks.then(Firm, deletion::guard_destruction(facts, request)).await;
    if write.ends_a_deletion() && !facts.config.is_controller(&write.requester.username) {
        checks.then(Firm, deletion::guard_unseen_record(facts, write.new)).await;
        checks.then(Firm, deletion::guard_cleanup_record(facts, request)).await;
    }
    if let Some(old) = write.old.filter(|_| write.new.observes()) {
        checks.then(Firm, deletion::guard_lax_twin(facts, old)).await;
    }
    if write.changes_identity() {
        checks.then(Soft, deletion::guard_lock(facts, request)).await;
    }
}

/// What an admitted write tells its writer.
async fn warnings(facts: Facts<'_>, write: Write<'_>, class: Class, verdict: &Verdict) -> Vec<String> {
    let (Write { old, new, requester, .. }, mut warnings) = (write, Vec::new());
    let effect = verdict.effect.as_ref().unwrap_or(&Effect::None);
    if *effect == Effect::Keep {
        warnings.extend(deletion::twin_risk(facts, new).await);
        warnings.extend(deletion::secret_warning(facts, new).await);
    }
    if old.is_some_and(|old| new.ends_retain_of(old)) {
        warnings.push(format!(
            "{} is no longer retained, so deleting this object now loses it",
            new.describe_target()
        ));
    }
    if write.ends_observing() && new.manages() && class != Class::Adopt {
        warnings.push(format!(
            "it no longer only observes, so its controller will write to {}",
            new.describe_target()
        ));
    }
    if class == Class::Adopt && *effect != Effect::None && new.manages() {
        warnings.extend(annotations::warn_of_adoption(write));
        // A rename that adopts can replace two targets: the object's own, and the one that it adopts.
        if *effect == Effect::Replace(Replacement::Identity) {
            warnings.extend(deletion::announce(facts, &Effect::of_adoption(old, new), new, requester));
        }
    }
    warnings.extend(deletion::announce(facts, effect, effect.subject(old, new), requester));
    warnings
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
    let verdict = write(facts, Write { old, new, requester, dry_run: false, status_only: false }).await;
    Verdict::warning(mutation.warnings).and(verdict)
}

/// Validates a write of a Namespace.
pub async fn namespace_write(
    facts: Facts<'_>,
    name: &str,
    old: Option<&Namespace>,
    new: &Namespace,
    requester: &Requester,
) -> Verdict {
    let (mut checks, before) = (Checklist::new(facts), old.map(|old| &*old.annotations));
    checks.add(Soft, precedence::check_namespace_annotations(before, &new.annotations)).await;
    if let Some(before) = before.filter(|_| !checks.is_refused()) {
        checks.warn(precedence::warn_of_new_policies(facts, name, before, &new.annotations).await);
    }
    let labels = old.map(|old| old.labels.clone()).unwrap_or_default();
    if facts.config.changes_tenants(name, &labels, &new.labels) {
        // A label that got in during warn mode would still count afterwards.
        checks.add(Firm, tenancy::check_assigner(facts, name, requester).await).await;
    }
    checks.verdict
}

/// For a manifest that has lifecycle annotations, but whose kind is not configured.
pub fn ungoverned(group: &str, kind: &str) -> Verdict {
    warn_mode::softened(annotations::check_ungoverned(group, kind))
}
