//! Refuses an effect that would destroy a target which is meant to stay, and warns of any other that destroys one.

use super::{Advice, Checked, Effect, Evaluator, Replacement, Verdict};
use crate::model::{Code, Deletion, Finding, Key, Object, Quoted, Requester, Source};

impl Evaluator<'_> {
    /// `object` is the object as the request leaves it, and `old` is the stored one in an UPDATE.
    pub(super) async fn guard(self, effect: &Effect, old: Option<&Object>, object: &Object) -> Checked {
        let text = match effect {
            Effect::Replace(Replacement::Adoption) => {
                return unaccepted_replacement(object, old, self.advice(object).await)
                    .map_or(Ok(()), |it| Err(it.into()));
            }
            Effect::Delete | Effect::Replace(Replacement::Identity) if object.has_unheeded_policy() => {
                let advice = self.advice(object).await;
                let (harm, keep) = match (effect, old) {
                    (Effect::Delete, None) => {
                        ("deleting the object would delete", format!("first {}", advice.keep()))
                    }
                    (Effect::Delete, Some(_)) => (
                        "it is already terminating, which is about to delete",
                        format!("also {}", advice.keep()),
                    ),
                    _ => ("changing its identity fields would delete", KEEP_IDENTITY.to_owned()),
                };
                let let_go = advice.let_go().map(|fix| format!("; to let it go, {fix}")).unwrap_or_default();
                let target = effect.subject(old, object).target_name();
                format!("{}, and {harm} {target}. To keep it, {keep}{let_go}", why_unheeded(object))
            }
            _ => return Ok(()),
        };
        Err(Code::WouldDelete.at(Key::Deletion, text).into())
    }

    /// Adds the warning for an admitted request that destroys a target. A controller is not warned of its own work.
    pub(super) fn announce(
        self,
        effect: &Effect,
        subject: &Object,
        requester: &Requester,
        verdict: &mut Verdict,
    ) {
        if !effect.destroys()
            || verdict.denies(self.config.mode)
            || self.config.controllers.contains(&requester.username)
        {
            return;
        }
        let target = subject.target_name_and_id();
        verdict.warnings.push(match effect {
            Effect::Replace(Replacement::Identity) => {
                format!("this replaces {target}, as its identity changes")
            }
            Effect::Replace(Replacement::Field(field)) => {
                format!("this replaces {target}, as {field} changes")
            }
            Effect::Replace(Replacement::Adoption) => {
                format!("this replaces {target}, as its secret is unknown")
            }
            _ => format!("this deletes {target}"),
        });
    }
}

const KEEP_IDENTITY: &str = "leave these fields as they are, and create another object for the new name";

/// The start of a sentence that ends with the target.
pub const WHY_ADOPTION_REPLACES: &str = "Coder never shows a key's secret again, so this controller would delete the key and create another in place of";

/// For an adoption that replaces its target: the finding, unless the object accepts that with its own `delete`.
pub fn unaccepted_replacement(object: &Object, old: Option<&Object>, advice: Advice<'_>) -> Option<Finding> {
    (!object.annotations.says_delete()).then(|| {
        let fix = consent_to_replace(advice, old)
            .unwrap_or_else(|| "its Namespace's lock rules that out, so choose another name".into());
        let text =
            format!("{WHY_ADOPTION_REPLACES} {}, cutting off whatever uses it; {fix}", object.target_name());
        Code::WouldDelete.at(Key::Adopt, text)
    })
}

/// How to accept that adopting replaces the target, or `None` if a lock rules it out.
pub fn consent_to_replace(advice: Advice<'_>, old: Option<&Object>) -> Option<String> {
    let inherits_delete = old.is_some_and(|old| {
        !old.annotations.retains() && old.annotations.source::<Deletion>().is_some_and(Source::is_inherited)
    });
    // Writing a value that is already there changes nothing, so it would still count as inherited.
    let first = if inherits_delete { "set \"retain\" in a write of its own, and then " } else { "" };
    let source = if old.is_none() { format!(", and remove any {}", Key::Source) } else { String::new() };
    Some(format!("to accept that, {first}{}{source}", advice.let_go()?))
}

fn why_unheeded(object: &Object) -> String {
    let (annotations, kind) = (&object.annotations, &object.kind.name);
    match annotations.get(Key::Deletion) {
        _ if annotations.retains() => format!("the {kind} controller ignores \"retain\""),
        Some(value) if annotations.is_invalid::<Deletion>() => {
            format!("controllers do not read {} as \"retain\"", Quoted(value))
        }
        _ => format!("the {kind} controller ignores \"observe\""),
    }
}
