//! The steps by which an object is deleted and its target stays, and by which it resumes. The review of a DELETE, the
//! reconciler and `move` all ask [`next_step`], take that step, and ask again. Nothing is remembered between
//! steps, so anybody can carry on where another stopped. CONTRIBUTING.md draws the state machine.
//!
//! If a step changes the object during the review of its DELETE, the API server drops our answer and asks again.
//!
//! A cleanup record is a ConfigMap that the controller writes, and that makes it delete the target once the object has
//! gone. So a record is harmless for as long as our finalizer keeps the object.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{Facts, Freshness, adoption, deletion, keeping, precedence};
use crate::model::{
    AUTO_DETACHED, Answer, AutoDetach, Control, DETACHED_AT, Finalizer, HELD, Key, LINGER_FINALIZER, MARKS,
    Object, OwnerRef, Ownership, RECORD_REMOVED, RESUMING, Retention, Secret, Source, Wait,
};

/// The grace: how long a controller gets to finish a reconcile that began before the detach. Until then the object and
/// its Secret have to stay, and the cleanup record may be written back.
const GRACE: SignedDuration = SignedDuration::from_secs(4);
/// Undoing a detach too early is harmless, because the API server reviews a DELETE again if the object changes.
const UNDO_AFTER: SignedDuration = SignedDuration::from_secs(20);
/// A grace that is younger than this is not started again. A review that cannot remove the record then leaves the object
/// unchanged, so that its denial counts.
const RECENT: SignedDuration = SignedDuration::from_secs(1);
/// How often the review of a DELETE looks whether the controller has finished.
const POLL: Duration = Duration::from_millis(400);

/// Who is asking for the next step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// The review of a DELETE that the guards have passed. It admits the DELETE at [`Step::Done`].
    Delete,
    /// The background work, which sees every stored object.
    Stored { namespace_is_terminating: bool },
    /// `move`, which has detached the old object and deletes it at [`Step::Done`].
    Move,
}

/// What [`choose`] knows beside the object itself.
#[derive(Default)]
pub struct Surroundings {
    /// A cleanup record would have the target deleted although the object means to keep it.
    pub has_record: bool,
    /// The write that is needed next to keep the Secret or to resume the target.
    pub due: Option<Step>,
    pub secret: SecretFate,
}

/// What becomes of an object's Secret if the object goes, as far as the webhook has looked.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum SecretFate {
    #[default]
    Unknown,
    Kept,
    Lost,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Have the mutator stamp the `retain` that the object is due.
    Raise(Source),
    /// Write the target's ownership.
    Store(Box<Ownership>),
    SetOwners(Box<Secret>, Vec<OwnerRef>),
    WriteStatus(Value),
    /// Delete an ownership whose successor under another deployment's name has taken over.
    Remove(Box<Ownership>),
    /// Say on a held object what it waits for.
    Mark(Wait),
    /// Remove the hold from an object, so that its controller takes it up. Messages call that releasing the object.
    Lift,
    /// Nothing can be done until somebody mends what this says.
    Blocked(String),
    /// Stop the controller and start the grace. With `lingers`, add the finalizer that will keep the deleted object.
    Detach {
        lingers: bool,
    },
    /// With `restarts_grace`, first store the time on the object, so that a crash in between cannot shorten the grace.
    RemoveRecord {
        restarts_grace: bool,
    },
    Wait(Duration),
    /// Remove our finalizer and our marks. A terminating object then goes, and any other stays as its user left it.
    Unmark,
    /// Like `Unmark`, and hand the object back to its controller.
    Undo,
    Done,
}

/// Whether a DELETE of the object waits until its controller has been stopped, by the webhook's detach or by an earlier one.
pub fn gets_detached_on_delete(object: &Object) -> bool {
    let (kind, lingers) = (&object.kind, object.has(Finalizer::Linger));
    let is_possible = kind.finalizer.is_some()
        // Its controller has never taken it up.
        && !object.is_held_by_webhook()
        && !kind.cleans_up_without_finalizer()
        // The API server lets nobody add a finalizer to a terminating object.
        && (lingers || !object.terminating);
    let would_delete = match object.retention() {
        Retention::Ignored => true,
        Retention::Honored => kind.cleanup_record.is_some(),
        Retention::Off | Retention::Misread => false,
    };
    is_possible && (is_stopped(object) || (would_delete && !object.terminating))
}

/// Reads the object's surroundings, and asks [`choose`]. `stored` is the JSON of `object`.
pub async fn next_step(
    facts: Facts<'_>,
    object: &Object,
    stored: &Value,
    occasion: Occasion,
) -> Answer<Step> {
    let may_be_due = match occasion {
        Occasion::Delete => true,
        Occasion::Stored { .. } => precedence::due_retain(facts, object, Freshness::Cached).await.is_some(),
        Occasion::Move => false,
    };
    if may_be_due && let Some(source) = precedence::due_retain(facts, object, Freshness::Fresh).await {
        return Ok(Step::Raise(source));
    }
    if occasion == Occasion::Delete && keeping::awaits_controller(facts, object, stored).await? {
        return Ok(Step::Wait(POLL));
    }
    let mut around = Surroundings {
        has_record: deletion::has_record_to_remove(facts, object).await?,
        ..Default::default()
    };
    match occasion {
        _ if object.terminating => {}
        Occasion::Stored { namespace_is_terminating: false } => {
            around.due = step_at_rest(facts, object, stored).await?
        }
        Occasion::Delete => (around.due, around.secret) = step_before_leaving(facts, object, stored).await?,
        _ => {}
    }
    let step = choose(object, occasion, around, facts.now);
    // By now its controller has stopped, so whatever that has made without recording it is in Coder.
    if step == Step::Unmark
        && object.terminating
        && keeping::is_unfinished(facts, object).await == Ok(true)
        && let Ok(Some(leak)) = keeping::unrecorded_leak(facts, object).await
    {
        return Ok(Step::Store(leak.into()));
    }
    Ok(step)
}

/// What the hold, the ownership or the Secret of an object that is staying needs next.
async fn step_at_rest(facts: Facts<'_>, object: &Object, stored: &Value) -> Answer<Option<Step>> {
    if object.resumes.is_some() {
        keeping::step_of_resuming(facts, object, stored).await.map(Some)
    } else if object.is_waiting() {
        adoption::step_of_waiting(facts, object).await.map(Some)
    } else if !object.is_detached() && object.declared().is_some() {
        Ok(keeping::read_keeping(facts, object, None).await?.due_step(object))
    } else {
        Ok(None)
    }
}

/// The same before a DELETE, and what becomes of the Secret.
async fn step_before_leaving(
    facts: Facts<'_>,
    object: &Object,
    stored: &Value,
) -> Answer<(Option<Step>, SecretFate)> {
    // In a terminating Namespace, the DELETE has had consent to losing the Secret.
    let can_resume = object.control() != Control::Held && !facts.cluster.is_terminating(&object.namespace);
    let with_consent = |cause| object.annotations.reason().map(|_| false).ok_or(cause);
    if !(can_resume
        && (object.retains() || object.manages())
        && keeping::can_keep(facts, object).await.or_else(with_consent)?)
    {
        return Ok((None, SecretFate::Unknown));
    }
    let keeping = keeping::read_keeping(facts, object, object.retains().then_some(stored)).await?;
    let fate = match keeping.secret_fate(object) {
        _ if !object.retains() => SecretFate::Unknown,
        // Its controller may yet put another credential there.
        SecretFate::Kept if keeping::is_unfinished(facts, object).await? => SecretFate::Unknown,
        fate => fate,
    };
    Ok((keeping.due_step(object), fate))
}

pub fn choose(object: &Object, occasion: Occasion, around: Surroundings, now: Timestamp) -> Step {
    if let Some(step) = around.due {
        return step;
    }
    // The grace counts from the latest of the detach, the removal of a record and the DELETE.
    let age = object.grace_from.map_or(SignedDuration::ZERO, |from| now.duration_since(from));
    let after = |period: SignedDuration, step| match age < period {
        true => Step::Wait((period - age).min(period).unsigned_abs()),
        false => step,
    };
    let without_record_and_after_grace = |step| match around.has_record {
        true => Step::RemoveRecord { restarts_grace: age >= RECENT },
        false => after(GRACE, step),
    };
    let (lingers, is_prepared) =
        (object.has(Finalizer::Linger), is_stopped(object) && object.grace_from.is_some());
    match occasion {
        Occasion::Move if object.kind.finalizer.is_none() => Step::Done,
        Occasion::Move if !is_prepared => Step::Detach { lingers: false },
        Occasion::Move => without_record_and_after_grace(Step::Done),

        Occasion::Delete
            if around.secret == SecretFate::Lost
                && object.control() != Control::Detached
                && object.annotations.reason().is_none() =>
        {
            Step::Blocked(format!(
                "its Secret cannot be kept, because its controller has not recorded the target yet or another object owns \
                 that; try again, or set {} to your reason for losing the Secret",
                Key::AllowLoss
            ))
        }
        Occasion::Delete if object.terminating || !gets_detached_on_delete(object) => Step::Done,
        // A kept Secret is still there however late the controller reconciles, so no grace is needed.
        Occasion::Delete if around.secret == SecretFate::Kept && object.kind.cleanup_record.is_none() => {
            if is_stopped(object) {
                Step::Done
            } else {
                Step::Detach { lingers: false }
            }
        }
        // Our finalizer keeps the deleted object for the grace. The API server ignores it if the object had no finalizer
        // when the DELETE arrived, and in that case the grace has to pass during this review.
        Occasion::Delete if !(is_prepared && lingers) => Step::Detach { lingers: true },
        Occasion::Delete if lingering_gives_grace(object) => Step::Done,
        Occasion::Delete => without_record_and_after_grace(Step::Done),

        Occasion::Stored { .. } if object.terminating && lingers => {
            without_record_and_after_grace(Step::Unmark)
        }
        Occasion::Stored { .. } if object.terminating => Step::Done,
        // Five seconds after a Namespace starts to terminate, its Secrets go, whether or not their objects have.
        Occasion::Stored { namespace_is_terminating: true } if gets_detached_on_delete(object) => {
            if is_prepared && lingers {
                Step::Done
            } else {
                Step::Detach { lingers: true }
            }
        }
        Occasion::Stored { .. } if !lingers && object.auto_detach.is_none() => Step::Done,
        // What is left was prepared for a DELETE that has not gone through.
        Occasion::Stored { .. } if !object.is_detached() => Step::Unmark,
        Occasion::Stored { .. } if object.grace_from.is_none() => Step::Detach { lingers },
        Occasion::Stored { .. } if object.auto_detach.is_some() => after(UNDO_AFTER, Step::Undo),
        Occasion::Stored { .. } => after(UNDO_AFTER, Step::Unmark),
    }
}

/// Whether its controller can begin no further reconcile, whoever detached it.
fn is_stopped(object: &Object) -> bool {
    object.is_detached() && !object.has(Finalizer::Controller)
}

/// Whether the grace can follow the DELETE. Otherwise it has to pass during the review.
fn lingering_gives_grace(object: &Object) -> bool {
    // The API server decides whether to wait for finalizers before the first review. If the object had none then, ours is ignored.
    object.auto_detach == Some(AutoDetach::RemovedFinalizer) || object.has(Finalizer::Other)
}

impl Step {
    /// The merge patch that takes a step on the object's metadata. `stored` is the JSON of `object`, and the patch applies to no other version.
    pub fn patch(&self, object: &Object, stored: &Value, now: Timestamp) -> Value {
        let names =
            stored["metadata"]["finalizers"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let mut finalizers: Vec<&str> = names.collect();
        let (own, detach) = (object.kind.finalizer.as_deref(), Key::Detach.as_str());
        let mut annotations = json!({});
        match *self {
            Self::Detach { lingers } => {
                let removed = finalizers.extract_if(.., |name| Some(*name) == own).last();
                finalizers.extend((lingers && !object.has(Finalizer::Linger)).then_some(LINGER_FINALIZER));
                if !object.is_detached() {
                    annotations = json!({ detach: "true", AUTO_DETACHED: removed.unwrap_or_default() });
                }
                annotations[DETACHED_AT] = json!(now);
            }
            Self::RemoveRecord { .. } => annotations[RECORD_REMOVED] = json!(now),
            Self::Unmark | Self::Undo => {
                finalizers.retain(|name| *name != LINGER_FINALIZER);
                annotations = MARKS.into_iter().map(|mark| (mark, Value::Null)).collect();
            }
            Self::Mark(wait) => annotations[HELD] = wait.as_str().into(),
            Self::Lift => annotations = json!({ detach: null, RESUMING: null, HELD: null }),
            _ => {}
        }
        if *self == Self::Undo {
            annotations[detach] = Value::Null;
            let was_removed = object.auto_detach == Some(AutoDetach::RemovedFinalizer);
            finalizers.extend(own.filter(|_| was_removed && !object.has(Finalizer::Controller)));
        }
        let version = &stored["metadata"]["resourceVersion"];
        json!({ "metadata": { "resourceVersion": version, "finalizers": finalizers, "annotations": annotations } })
    }
}
