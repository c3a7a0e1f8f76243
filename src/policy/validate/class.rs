//! What sort of write a CREATE or an UPDATE is, and what it does to the target.

use crate::model::Answer;
use crate::policy::adoption::{self, Writer};
use crate::policy::{Effect, Facts, Replacement, Write, keeping, tenancy};

/// A write has the first class that fits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// A deleted object is created again, and takes its own target back.
    Resume,
    /// It asks for a target that exists: by `adopt`, by an ID that no controller wrote, or by ending a detach.
    Adopt,
    /// A controller writes its target's ID, in an UPDATE or a CREATE.
    RecordId,
    /// Any other CREATE.
    PlainCreate,
    /// Any other UPDATE, including a write of status and a finalizer's removal. So a check should refuse only what the write
    /// brings, or a stored object that breaks the rule could never be reconciled or deleted.
    Edit,
}

pub struct Classified {
    pub class: Class,
    pub writer: Writer,
    pub effect: Effect,
    /// Whether the questions behind the class got an answer. If not, it has the stricter class.
    pub class_is_known: Answer<()>,
    /// Whether it is known that an adoption has the target's credential, or that it has not.
    pub effect_is_known: Answer<()>,
}

pub async fn classify(facts: Facts<'_>, write: Write<'_>, writer: Answer<Writer>) -> Classified {
    let (writer, writer_is_known) = (writer.clone().unwrap_or(Writer::Other), writer.map(drop));
    let is_adoption = adoption::is_adopt_request(facts, write, writer).await;
    let class = if write.resumes() {
        Class::Resume
    } else if is_adoption != Ok(false) {
        Class::Adopt
    } else if write.records_id() {
        Class::RecordId
    } else if write.old.is_none() {
        Class::PlainCreate
    } else {
        Class::Edit
    };
    let (mut effect, mut effect_is_known) = (Effect::of_write(write, class == Class::Adopt), Ok(()));
    if matches!(effect, Effect::Replace(Replacement::Field(_)))
        && keeping::is_harmless_while_held(facts, write).await
    {
        effect = Effect::None;
    }
    let adopts = effect == Effect::Adopt || (write.new.adopts_secret() && effect.destroys());
    if adopts || (write.ends_observing() && write.new.has_recorded_target() && !effect.destroys()) {
        match keeping::obstacle_to_managing(facts, write).await {
            Ok(Some(_)) if adopts => effect = Effect::Replace(Replacement::Adoption),
            Ok(Some(why)) => effect = Effect::Replace(Replacement::Handover(why)),
            answer => effect_is_known = answer.map(drop),
        }
    }
    Classified {
        class,
        writer,
        effect,
        class_is_known: writer_is_known.and(is_adoption.map(drop)),
        effect_is_known,
    }
}

/// The effect that a write would have, without its checks.
pub async fn effect_of(facts: Facts<'_>, write: Write<'_>) -> Effect {
    let actual = tenancy::with_actual_honors(facts, write.new).await.ok();
    let write = Write { new: actual.as_deref().unwrap_or(write.new), ..write };
    if write.resumes() {
        let last = keeping::last_holder(facts, write.new).await;
        let field = last.and_then(|last| last.replaced_field(write.new).cloned());
        return field.map_or(Effect::Resume, |field| Effect::Replace(Replacement::Field(field)));
    }
    classify(facts, write, Ok(Writer::Controller)).await.effect
}
