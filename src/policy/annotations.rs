//! Keys, values and conflicts: everything that the annotations alone decide.

use super::{Verdict, spelling};
use crate::model::{
    Carrier, Code, Deletion, Finding, Key, Marks, Place, Quoted, Reconcile, Source, Stray, StrayKey,
};

pub fn validate_namespace(old: Option<&Marks>, new: &Marks) -> Verdict {
    let mut verdict = Verdict::default();
    judge(Carrier::Namespace, old, new, &mut verdict);
    verdict
}

/// Refuses the faults that this write brings, and only warns of those that it leaves as they were.
pub fn judge(carrier: Carrier, old: Option<&Marks>, new: &Marks, verdict: &mut Verdict) {
    let found = faults(carrier, new);
    let before = old.filter(|_| !found.is_empty()).map(|old| faults(carrier, old)).unwrap_or_default();
    for fault in found {
        let value = |marks| value_at(marks, &fault.place);
        if before.contains(&fault) && old.map(value) == Some(value(new)) {
            verdict.warnings.push(format!("already invalid: {fault}"));
        } else {
            verdict.add(fault);
        }
    }
    if carrier == Carrier::Object {
        if old.is_none() && new.is_detached() {
            let why = "only an existing object has a target to give up; remove it from the manifest";
            verdict.add(Code::Conflict.at(Key::Detach, why));
        }
        let is_new = |stray: &&StrayKey| old.is_none_or(|old| !old.strays().contains(stray));
        for foreign in new.strays().iter().filter(|stray| stray.meaning == Stray::Foreign).filter(is_new) {
            let key = Quoted(&foreign.key);
            verdict
                .warnings
                .push(format!("{key} is another tool's key; Coder controllers read {}", Key::Deletion));
        }
    }
}

/// Everything that is wrong with these annotations and labels as they stand.
pub fn faults(carrier: Carrier, marks: &Marks) -> Vec<Finding> {
    let mut faults = Vec::new();
    for key in Key::ALL {
        let Some(value) = marks.get(key) else { continue };
        if !carrier.takes(key) {
            let text = format!("{key}: {}", wrong_carrier(carrier));
            faults.push(Finding {
                code: Code::InvalidKey,
                text,
                place: Place::AnnotationKey(key.to_string()),
            });
        } else if let Some(advice) = spelling::advice(key, value) {
            faults
                .push(Code::InvalidValue.at(key, format_args!("{} is not allowed; {advice}", Quoted(value))));
        }
    }
    faults.extend(marks.strays().iter().filter_map(|stray| near_miss(carrier, stray)));
    conflicts(carrier, marks, &mut faults);
    faults
}

fn wrong_carrier(carrier: Carrier) -> &'static str {
    match carrier {
        Carrier::Object => "it has no effect on an object; set it on the Namespace",
        Carrier::Namespace => "it has no effect on a Namespace; set it on the object",
    }
}

fn near_miss(carrier: Carrier, stray: &StrayKey) -> Option<Finding> {
    let Stray::NearMiss(meant) = stray.meaning else { return None };
    let key = Quoted(&stray.key);
    let (mut text, place) = if stray.is_label {
        let text = format!("{key} is set as a label, where nothing reads it; write the annotation {meant}");
        (text, Place::LabelKey(stray.key.clone()))
    } else {
        let text = format!("{key} is not a lifecycle annotation; did you mean \"{meant}\"?");
        (text, Place::AnnotationKey(stray.key.clone()))
    };
    if !carrier.takes(meant) {
        text = format!("{text} ({})", wrong_carrier(carrier));
    }
    Some(Finding { code: Code::InvalidKey, text, place })
}

fn conflicts(carrier: Carrier, marks: &Marks, faults: &mut Vec<Finding>) {
    if marks.observes() && marks.policy() == Some(Deletion::Delete) {
        let inherited = marks.source::<Reconcile>().filter(|it| it.is_inherited()).map(Source::as_str);
        let from = inherited.map(|source| format!(" (from the {source})")).unwrap_or_default();
        let text = format!(
            "\"delete\" conflicts with {}: \"observe\"{from}, which never deletes; write \"retain\", or \"manage\" there",
            Key::Reconcile
        );
        faults.push(Code::Conflict.at(Key::Deletion, text));
    }
    match carrier {
        Carrier::Object if marks.is_detached() && !marks.retains() => {
            let text =
                format!("detaching keeps the Coder object, so it needs {}: \"retain\" too", Key::Deletion);
            faults.push(Code::Conflict.at(Key::Detach, text));
        }
        Carrier::Object => {}
        Carrier::Namespace => {
            for unset in marks.locks().unwrap_or_default().keys().iter().filter(|key| !marks.has(**key)) {
                let text = format!("this Namespace does not set {unset}; set it, or take it out of the lock");
                faults.push(Code::Conflict.at(Key::Locks, text));
            }
        }
    }
}

fn value_at<'a>(marks: &'a Marks, place: &Place) -> Option<&'a str> {
    let stray = |key: &str, is_label: bool| {
        marks.strays().iter().find(|it| it.key == key && it.is_label == is_label).map(|it| it.value.as_str())
    };
    match place {
        Place::Object => None,
        Place::Value(key) => marks.get(*key),
        Place::AnnotationKey(key) => {
            Key::exact(key).map_or_else(|| stray(key, false), |ours| marks.get(ours))
        }
        Place::LabelKey(key) => stray(key, true),
    }
}
