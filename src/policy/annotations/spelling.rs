//! Whether an annotation's value is allowed, and if not, what to write.

use strsim::osa_distance;

use crate::model::{Deletion, Key, Locks, Policy, Reconcile, TargetId};
use crate::policy::Advice;

/// Returns `None` if `value` is allowed, and otherwise the fix that follows "is not allowed; " in the message.
pub fn correction(key: Key, value: &str, advice: Advice<'_>) -> Option<String> {
    let word = || value.trim().chars().take(64).collect::<String>().to_lowercase().replace(['_', ' '], "-");
    match key {
        Key::Deletion if Deletion::parse(value).is_none() => Some(match word().as_str() {
            "observe" => {
                format!("that is a value of {}; {}", Key::Reconcile, suggest(Some(Deletion::Retain), advice))
            }
            "orphan" | "abandon" | "keep" | "preserve" | "detach" | "detach-on-delete" | "skip"
            | "read-only" | "readonly" => suggest(Some(Deletion::Retain), advice),
            word => suggest(closest::<Deletion>(word), advice),
        }),
        Key::Reconcile if Reconcile::parse(value).is_none() => Some(match word().as_str() {
            "skip" | "read-only" | "readonly" | "observe-only" | "observeonly" | "pause" | "paused" => {
                suggest(Some(Reconcile::Observe), advice)
            }
            "orphan" | "abandon" | "keep" | "retain" | "detach-on-delete"
                if advice.offer(Reconcile::Manage).and(advice.offer(Deletion::Retain)).is_some() =>
            {
                format!("write \"manage\", and {}: \"retain\" to keep the Coder object", Key::Deletion)
            }
            word => suggest(closest::<Reconcile>(word), advice),
        }),
        Key::Adopt if TargetId::parse(value).is_none() => {
            Some(match TargetId::parse_any_form(value.trim()) {
                Some(id) => did_you_mean(&id.to_string()),
                None => {
                    "write the Coder object's hyphenated UUID, which `coder-lifecycle adopt` finds by name"
                        .into()
                }
            })
        }
        Key::Detach if value != "true" => {
            Some(format!("write \"true\" beside {}: \"retain\", or remove the annotation", Key::Deletion))
        }
        Key::AllowLoss if value.trim().is_empty() => Some(
            "write your reason in words, such as \"rotating the key after a leak\", or remove the annotation"
                .into(),
        ),
        Key::Locks if Locks::parse(value).is_none() => {
            Some(match (word().contains("delet"), word().contains("reconcil")) {
                (true, true) => did_you_mean("deletion-policy,reconcile-policy"),
                (true, false) => did_you_mean("deletion-policy"),
                (false, true) => did_you_mean("reconcile-policy"),
                (false, false) => {
                    "write \"deletion-policy\", \"reconcile-policy\", or both with a comma".into()
                }
            })
        }
        _ => None,
    }
}

fn closest<P: Policy>(word: &str) -> Option<P> {
    // The lax value has to be closer, because "nodelete" is two edits from "delete".
    [(P::SAFE, 2), (P::LAX, 1)]
        .into_iter()
        .find(|(value, edits)| osa_distance(word, value.as_str()) <= *edits)
        .map(|candidate| candidate.0)
}

/// Suggests the value that was probably meant, or else whichever values would be admitted.
fn suggest<P: Policy>(meant: Option<P>, advice: Advice<'_>) -> String {
    if let Some(value) = meant.and_then(|meant| advice.offer(meant)) {
        return format!("did you mean {value}?");
    }
    let why = [P::LAX, P::SAFE].into_iter().find_map(|value| advice.obstacle(value)).unwrap_or_default();
    match (advice.offer(P::LAX), advice.offer(P::SAFE)) {
        (Some(lax), Some(safe)) => format!("write {lax} or {safe}"),
        (Some(only), None) | (None, Some(only)) => format!("write {only}, because {why}"),
        (None, None) => format!("no value would be admitted, because {why}"),
    }
}

fn did_you_mean(value: &str) -> String {
    format!("did you mean {value:?}?")
}
