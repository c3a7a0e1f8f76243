//! Whether an object's annotations are valid, agree with each other, and make sense for the object and its kind.

mod detach;
mod honors;
mod spelling;

pub use detach::{check_detach, check_marks, check_stays_detached};
pub use honors::{
    check_retainable, check_secret_in_reach, check_ungoverned, is_secret_out_of_reach, unsupported_observe,
    warn_of_adoption, warn_of_nothing_to_observe,
};

use crate::model::{
    Annotations, Carrier, Code, Deletion, Finding, Key, Lookalike, LookalikeKey, Place, Quoted, Reconcile,
    Source,
};
use crate::policy::{Advice, Facts, Verdict, Write, advice};

/// The keys, values and conflicts that a write brings to an object.
pub async fn check_object(facts: Facts<'_>, Write { old, new, .. }: Write<'_>) -> Verdict {
    let check_with = |advice: Advice<'_>| {
        let starts_to_observe = old.is_none_or(|old| !old.annotations.observes());
        check(Carrier::Object, old.map(|old| &old.annotations), &new.annotations, advice)
            .and(honors::unsupported_observe(new, advice).filter(|_| starts_to_observe))
    };
    // Most writes are in order, so the Namespace's locks are read only when there is a fix to word.
    let verdict = check_with(Advice::unlocked(new));
    if verdict.findings.is_empty() { verdict } else { check_with(advice::advice(facts, new).await) }
}

/// Refuses the mistakes that this write brings, and only warns of those that it leaves as they were.
pub fn check(carrier: Carrier, old: Option<&Annotations>, new: &Annotations, advice: Advice<'_>) -> Verdict {
    let found = findings(carrier, new, advice);
    let before =
        old.filter(|_| !found.is_empty()).map(|old| findings(carrier, old, advice)).unwrap_or_default();
    let (unchanged, brought): (Vec<_>, Vec<_>) = found.into_iter().partition(|finding| {
        let value = |annotations| value_at(annotations, &finding.place);
        before.contains(finding) && old.map(value) == Some(value(new))
    });
    let added = new
        .lookalikes()
        .iter()
        .filter(|lookalike| old.is_none_or(|old| !old.lookalikes().contains(lookalike)));
    let warnings = unchanged.iter().map(|finding| format!("already invalid: {finding}"));
    Verdict::from_iter(brought)
        .and(Verdict::warning(warnings.chain(added.filter_map(|lookalike| warning(carrier, lookalike)))))
}

/// The warning for a key that is not ours, but that its author may expect to have an effect on Coder.
fn warning(carrier: Carrier, LookalikeKey { key, value, meaning, .. }: &LookalikeKey) -> Option<String> {
    match (carrier, *meaning) {
        (Carrier::Object, Lookalike::Foreign) => {
            Some(format!("{} is another tool's key; Coder controllers read {}", Quoted(key), Key::Deletion))
        }
        (Carrier::Namespace, Lookalike::Bare(ours))
            if key == ours.name() && carrier.takes(ours) && is_valid(ours, value) =>
        {
            Some(format!(
                "{} has no effect on Coder objects; for that, write the annotation {ours}",
                Quoted(key)
            ))
        }
        _ => None,
    }
}

fn is_valid(key: Key, value: &str) -> bool {
    spelling::correction(key, value, Advice::for_namespace(&Annotations::default())).is_none()
}

/// Everything that is wrong with these annotations and labels as they stand.
pub fn findings(carrier: Carrier, annotations: &Annotations, advice: Advice<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for key in Key::ALL {
        let Some(value) = annotations.get(key) else { continue };
        if !carrier.takes(key) {
            let text = format!("{key}: {}", wrong_carrier(carrier));
            findings.push(Code::InvalidKey.because(text).about(Place::AnnotationKey(key.to_string())));
        } else if let Some(fix) = spelling::correction(key, value, advice) {
            findings
                .push(Code::InvalidValue.at(key, format_args!("{} is not allowed; {fix}", Quoted(value))));
        }
    }
    findings.extend(annotations.lookalikes().iter().filter_map(|lookalike| near_miss(carrier, lookalike)));
    conflicts(carrier, annotations, advice, &mut findings);
    findings
}

fn wrong_carrier(carrier: Carrier) -> &'static str {
    match carrier {
        Carrier::Object => "it has no effect on an object; set it on the Namespace",
        Carrier::Namespace => "it has no effect on a Namespace; set it on the object",
    }
}

fn near_miss(carrier: Carrier, lookalike: &LookalikeKey) -> Option<Finding> {
    let starts_like =
        |key: Key| lookalike.key.get(..3).is_some_and(|start| start.eq_ignore_ascii_case(&key.name()[..3]));
    let is_ours = |key| starts_like(key) || is_valid(key, &lookalike.value);
    let meant = match lookalike.meaning {
        Lookalike::NearMiss(meant) => meant,
        // Every Namespace in the cluster is reviewed, so there a bare key is never ours to refuse. On a governed
        // object it is, if its first letters or its value show that it is no other tool's `retention-policy`.
        Lookalike::Bare(meant) if carrier == Carrier::Object && is_ours(meant) => meant,
        Lookalike::Bare(_) | Lookalike::Foreign => return None,
    };
    let key = Quoted(&lookalike.key);
    let (mut text, place) = if lookalike.is_label {
        let text = format!("{key} is set as a label, where nothing reads it; write the annotation {meant}");
        (text, Place::LabelKey(lookalike.key.clone()))
    } else {
        let text = format!("{key} is not a lifecycle annotation; did you mean \"{meant}\"?");
        (text, Place::AnnotationKey(lookalike.key.clone()))
    };
    if !carrier.takes(meant) {
        text = format!("{text} ({})", wrong_carrier(carrier));
    }
    Some(Code::InvalidKey.because(text).about(place))
}

fn conflicts(carrier: Carrier, annotations: &Annotations, advice: Advice<'_>, findings: &mut Vec<Finding>) {
    if annotations.observes() && annotations.policy() == Some(Deletion::Delete) {
        let inherited =
            annotations.source::<Reconcile>().filter(|source| source.is_inherited()).map(Source::as_str);
        let from = inherited.map(|source| format!(" (from the {source})")).unwrap_or_default();
        let retain = advice.obstacle(Reconcile::Observe).is_none().then(|| "write \"retain\"".to_owned());
        let manage = advice.offer(Reconcile::Manage).map(|value| format!("set {}: {value}", Key::Reconcile));
        let fixes = Vec::from_iter(retain.into_iter().chain(manage)).join(", or ");
        let fixes = if fixes.is_empty() { fixes } else { format!("; {fixes}") };
        let text = format!(
            "\"delete\" conflicts with {}: \"observe\"{from}, which never deletes{fixes}",
            Key::Reconcile
        );
        findings.push(Code::Conflict.at(Key::Deletion, text));
    }
    if carrier == Carrier::Namespace {
        for unset in
            annotations.locks().unwrap_or_default().keys().iter().filter(|key| !annotations.has(**key))
        {
            let text = format!("this Namespace does not set {unset}; set it, or take it out of the lock");
            findings.push(Code::Conflict.at(Key::Locks, text));
        }
    }
}

fn value_at<'a>(annotations: &'a Annotations, place: &Place) -> Option<&'a str> {
    let lookalike = |key: &str, is_label: bool| {
        let mut all = annotations.lookalikes().iter();
        Some(all.find(|lookalike| lookalike.key == key && lookalike.is_label == is_label)?.value.as_str())
    };
    match place {
        Place::Object | Place::Target(_) => None,
        Place::Value(key) => annotations.get(*key),
        Place::AnnotationKey(key) => {
            Key::exact(key).map_or_else(|| lookalike(key, false), |ours| annotations.get(ours))
        }
        Place::LabelKey(key) => lookalike(key, true),
    }
}
