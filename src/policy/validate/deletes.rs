//! The checks of a governed object's DELETE. Once they have passed, [`steps`] prepares the object. That can still refuse
//! the DELETE, if the Secret turns out not to be kept or the controller has not finished.

use super::checklist::Checklist;
use super::warn_mode::Firmness::{Firm, Soft};
use crate::model::{Cascade, Object, Requester};
use crate::policy::deletion::{self, Guarded};
use crate::policy::{Delete, Effect, Facts, NoCoder, Verdict, adoption, keeping, precedence, steps, tenancy};

/// Each review decides afresh. An earlier one may have detached the object and then been refused, so the webhook's
/// own detach is left out of account.
pub async fn delete(facts: Facts<'_>, request: Delete<'_>) -> Verdict {
    let Delete { object: stored, cascade, .. } = request;
    let (object, mut checks) = (&*precedence::as_raised(facts, stored).await, Checklist::new(facts));
    // The webhook stops a controller that would delete a target which is meant to stay.
    let detaches = steps::gets_detached_on_delete(object);
    if detaches {
        let attached = &deletion::without_auto_detach(object);
        match deletion::detaching_suffices(facts, attached).await {
            Ok(false) => guard_unprepared_delete(&mut checks, Delete { object: attached, ..request }).await,
            Ok(true) => {
                checks.add(Firm, if attached.is_detached() { Effect::None } else { Effect::Keep }).await;
                checks.warn(deletion::secret_warning(facts, attached).await);
            }
            Err(cause) => checks.add(Firm, Verdict::from(Err::<(), _>(cause)).and(Effect::Keep)).await,
        }
        checks.add(Firm, deletion::check_detachable(object)).await;
    } else {
        guard_unprepared_delete(&mut checks, Delete { object, ..request }).await;
    }
    checks.add(Firm, deletion::guard_unseen_record(facts, object).await).await;
    // The DELETE of a whole Namespace has a guard of its own for the Secrets in it.
    if cascade != Cascade::Namespace {
        checks.then(Firm, keeping::guard_own_secret(facts, object)).await;
    }
    let needs_raising = object.retains() != stored.retains();
    Verdict {
        needs_steps: detaches || needs_raising || (object.retains() && object.has_target()),
        ..checks.verdict
    }
}

/// The guards against what the controller does if the object goes as it stands, because no detach comes first or none would help.
async fn guard_unprepared_delete(
    checks: &mut Checklist<'_>,
    Delete { object, cascade, requester }: Delete<'_>,
) {
    let facts = checks.facts;
    // Without an answer the controller may well ignore `retain`.
    let actual = tenancy::with_actual_honors(facts, object).await;
    let object = actual.as_deref().unwrap_or(object);
    let effect = Effect::of_delete(object, cascade);
    let request = Guarded::delete(&effect, object);
    checks.add(Firm, Verdict::from(actual.clone().map(drop)).and(effect.clone())).await;
    checks.then(Firm, deletion::guard_plain_name(facts, request)).await;
    checks.then(Firm, deletion::guard_destruction(facts, request)).await;
    if effect == Effect::Keep && object.kind.deletes_targets() {
        checks.then(Firm, deletion::guard_lax_twin(facts, object)).await;
    }
    checks.then(Firm, deletion::guard_cleanup_record(facts, request)).await;
    checks.then(Soft, deletion::guard_lock(facts, request)).await;
    checks.then(Firm, adoption::check_adopted_target(facts, object)).await;
    if checks.is_refused() {
        return;
    }
    if effect == Effect::Keep && object.kind.deletes_targets() {
        checks.warn(deletion::twin_risk(facts, object).await);
    }
    if effect == Effect::Keep || object.is_detached() {
        checks.warn(deletion::secret_warning(facts, object).await);
    }
    checks.warn(deletion::announce(facts, &effect, object, requester));
}

/// The verdict that a DELETE would get, as far as that is known without asking Coder.
pub async fn predict_delete(facts: Facts<'_>, object: &Object, cascade: Cascade) -> Verdict {
    delete(Facts { coder: &NoCoder, ..facts }, Delete { object, cascade, requester: &Requester::default() })
        .await
}

/// Like [`predict_delete`], for a deletion that the webhook gets no chance to prepare.
pub async fn predict_unreviewed_delete(facts: Facts<'_>, object: &Object) -> Verdict {
    let (mut checks, requester) = (Checklist::new(Facts { coder: &NoCoder, ..facts }), &Requester::default());
    guard_unprepared_delete(&mut checks, Delete { object, cascade: Cascade::Background, requester }).await;
    checks.then(Firm, deletion::guard_unseen_record(facts, object)).await;
    checks.verdict
}
