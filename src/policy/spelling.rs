//! Whether an annotation's value is allowed, and if not, what to write.

use strsim::osa_distance;

use crate::model::{Deletion, Key, Locks, Policy, Reconcile, TargetId};

/// `None` if `value` is fine, else the advice that follows "is not allowed; ".
pub fn advice(key: Key, value: &str) -> Option<String> {
    let word = || value.trim().chars().take(64).collect::<String>().to_lowercase().replace(['_', ' '], "-");
    match key {
        Key::Deletion if Deletion::parse(value).is_none() => Some(match word().as_str() {
            "observe" => format!("that is a value of {}; here, write \"retain\"", Key::Reconcile),
            "orphan" | "abandon" | "keep" | "preserve" | "detach" | "detach-on-delete" | "skip"
            | "read-only" | "readonly" => did_you_mean("retain"),
            word => closest::<Deletion>(word),
        }),
        Key::Reconcile if Reconcile::parse(value).is_none() => Some(match word().as_str() {
            "skip" | "read-only" | "readonly" | "observe-only" | "observeonly" | "pause" | "paused" => {
                did_you_mean("observe")
            }
            "orphan" | "abandon" | "keep" | "retain" | "detach-on-delete" => {
                format!("write \"manage\", and {}: \"retain\" to keep the Coder object", Key::Deletion)
            }
            word => closest::<Reconcile>(word),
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
        Key::Detach if value != "true" => Some("write \"true\", or remove the annotation".into()),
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

fn closest<P: Policy>(word: &str) -> String {
    let (lax, safe) = (P::LAX.as_str(), P::SAFE.as_str());
    if osa_distance(word, safe) <= 2 {
        did_you_mean(safe)
    } else if osa_distance(word, lax) <= 1 {
        // Stricter, since "nodelete" is two edits from "delete".
        did_you_mean(lax)
    } else {
        format!("write {lax:?} or {safe:?}")
    }
}

fn did_you_mean(value: &str) -> String {
    format!("did you mean {value:?}?")
}
