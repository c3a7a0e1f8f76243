//! Keeps a policy from being a false promise where the kind's controller does not implement it.

use super::{Verdict, Write};
use crate::model::{Code, Deletion, Finding, Honor, Key, Object, Quoted, Reconcile};

pub fn check(write: Write<'_>, verdict: &mut Verdict) {
    let Write { old, new, .. } = write;
    if old.is_none_or(|old| !old.annotations.observes()) {
        verdict.findings.extend(unsupported_observe(new));
    }
    let Some(old) = old else { return };
    let detaching = new.is_detached();
    if let Some(finalizer) = &new.kind.finalizer
        && detaching
        && new.has_finalizer()
        && !(old.has_finalizer() && old.is_detached())
    {
        let text =
            format!("the finalizer {} would hand the target back to the controller", Quoted(finalizer));
        verdict.add(
            Code::Detached
                .at(Key::Detach, format!("{text}; remove this annotation first, or delete the object")),
        );
    }
    // `kubectl replace` drops the finalizer, but the controller adds it back before it acts.
    if (old.has_finalizer() || new.has_finalizer()) && !detaching && is_false_promise(new) {
        if write.changes_identity() {
            verdict.add(would_delete(new, "changing its identity fields would delete and replace"));
        } else if new.terminating
            && new.has_finalizer()
            && new.annotations.retains()
            && !old.annotations.retains()
        {
            verdict.add(would_delete(new, "it is already terminating, which is about to delete"));
        }
    }
}

pub fn unsupported_observe(object: &Object) -> Option<Finding> {
    let kind = &object.kind;
    (object.annotations.observes() && !kind.honors(Honor::Observe)).then(|| {
        let inherited = object.annotations.source::<Reconcile>().filter(|source| source.is_inherited());
        let from = inherited.map(|source| format!(" (from the {})", source.as_str())).unwrap_or_default();
        let text = format!(
            "the {} controller ignores \"observe\"{from} and would go on writing; write \"manage\", or, if your \
             controller does honour it, add observe to kinds.{}.honors in the configuration",
            kind.name, kind.resource
        );
        Code::Unsupported.at(Key::Reconcile, text)
    })
}

/// Whether the annotations ask, or were probably meant to ask, to keep a target that the controller would delete.
pub fn is_false_promise(object: &Object) -> bool {
    let (annotations, kind) = (&object.annotations, &object.kind);
    if annotations.retains() {
        !kind.honors(Honor::Retain)
    } else {
        annotations.is_invalid::<Deletion>() || (annotations.observes() && !kind.honors(Honor::Observe))
    }
}

/// `action` ends in a verb whose object is the target.
pub fn would_delete(object: &Object, action: &str) -> Finding {
    let (annotations, kind) = (&object.annotations, &object.kind.name);
    let (deletion, detach) = (Key::Deletion, Key::Detach);
    let (why, also) = match annotations.get(deletion) {
        _ if annotations.retains() => (format!("the {kind} controller ignores \"retain\""), String::new()),
        Some(value) if annotations.is_invalid::<Deletion>() => (
            format!("controllers read {} as \"delete\"", Quoted(value)),
            format!(" and {deletion}: \"retain\""),
        ),
        _ => (format!("the {kind} controller ignores \"observe\""), format!(" and {deletion}: \"retain\"")),
    };
    let text = format!(
        "{why}, and {action} the Coder object of {}. To keep it, first set {detach}: \"true\"{also}; to let it go, \
         set {deletion}: \"delete\"",
        Quoted(&object.name)
    );
    Code::WouldDelete.at(deletion, text)
}

/// Whether the controller, handed an existing target, would delete it and make another.
pub fn replaces_on_adoption(object: &Object) -> bool {
    object.kind.target_type.is_some_and(|it| it.descriptor().has_one_time_secret)
        && !object.kind.honors(Honor::Adopt)
}

/// Why [`replaces_on_adoption`] matters and how to consent to it.
pub const KEY_IS_REPLACED: &str = "Coder never shows a key's secret again, so this controller would delete the key \
    and create another, cutting off whatever uses it; to accept that, write coder.com/deletion-policy: \"delete\" \
    on the object";

/// The finding for an adoption that would replace its target without the object's consent.
pub fn replacement(object: &Object) -> Option<Finding> {
    (replaces_on_adoption(object) && object.manages() && !object.annotations.says_delete())
        .then(|| Code::WouldDelete.at(Key::Adopt, KEY_IS_REPLACED))
}

/// What taking over a target through this write means for the target.
pub fn check_adoption(write: Write<'_>, verdict: &mut Verdict) {
    let new = write.new;
    // Undoing a detach hands the controller nothing that it does not have.
    let already_has_it = write.old.is_some_and(|old| old.is_detached() && old.recorded_id.is_some());
    if !new.manages() {
        return;
    }
    if !new.kind.honors(Honor::Adopt) && !already_has_it {
        if let Some(finding) = replacement(new) {
            return verdict.add(finding);
        }
        let kind = &new.kind.name;
        verdict.warnings.push(format!(
            "the {kind} controller ignores {}: it may refuse or rewrite the target",
            Key::Adopt
        ));
    }
    if write.changes(Key::Adopt)
        && new.annotations.source::<Reconcile>().is_none_or(|source| source.is_inherited())
    {
        verdict.warnings.push(format!(
            "the controller will write to the adopted target; to only read it, set {}: observe",
            Key::Reconcile
        ));
    }
}
