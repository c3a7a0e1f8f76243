//! The rules on `detach`, and on the marks that the webhook sets beside it.

use crate::model::{AUTO_DETACHED, Code, Finalizer, Finding, HELD, Key, Object, Quoted};
use crate::policy::keeping::forged_mark;
use crate::policy::{Verdict, Write};

/// Only the webhook writes its marks, because it acts on them with rights of its own.
pub fn check_marks(Write { old, new, .. }: Write<'_>) -> Verdict {
    let is_detached_by_hand = |old: &Object| old.annotations.has_detach() && old.auto_detach.is_none();
    let auto_detached = (new.auto_detach.is_some() && old.is_none_or(is_detached_by_hand)).then(|| {
        Code::InvalidKey
            .because(format!("only the webhook writes {AUTO_DETACHED}; remove it from the manifest"))
    });
    let resuming =
        old.is_some_and(|old| new.resumes.is_some() && new.resumes != old.resumes).then(forged_mark);
    let held = old.is_some_and(|old| new.wait.is_some() && old.wait.is_none()).then(|| {
        Code::InvalidKey.because(format!(
            "only the webhook writes {HELD}; remove it and {} from the manifest",
            Key::Detach
        ))
    });
    [auto_detached, resuming, held].into_iter().flatten().collect()
}

/// On a CREATE `detach` holds the object back from its controller, and on an UPDATE it lets the target go.
pub fn check_detach(Write { old, new, .. }: Write<'_>) -> Option<Finding> {
    if !new.annotations.has_detach() {
        return None;
    }
    let Some(old) = old else {
        let why =
            "this kind has no finalizer by which to hold its controller back; remove it from the manifest";
        return (!new.is_detached()).then(|| Code::Conflict.at(Key::Detach, why));
    };
    let was_in_order = !old.annotations.has_detach() || old.annotations.retains();
    (was_in_order && !new.annotations.retains() && !new.is_held_by_webhook()).then(|| {
        let text = format!("detaching keeps the Coder object, so it needs {}: \"retain\" too", Key::Deletion);
        Code::Conflict.at(Key::Detach, text)
    })
}

/// The controller does nothing without its finalizer, so refusing that is what stops it.
pub fn check_stays_detached(Write { old, new, .. }: Write<'_>) -> Option<Finding> {
    let has_both = |object: &Object| object.is_detached() && object.has(Finalizer::Controller);
    let finalizer = new.kind.finalizer.as_ref().filter(|_| has_both(new) && !old.is_some_and(has_both))?;
    let text = format!(
        "the finalizer {} would hand the target back to the controller; remove this annotation first, as a \
         user who may adopt",
        Quoted(finalizer)
    );
    Some(Code::Detached.at(Key::Detach, text))
}
