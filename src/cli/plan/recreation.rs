//! What happens when a directive has a deployer delete an object and create it again, in place of updating it.

use super::change::Change;
use crate::model::deployers::{Directive, Meaning};
use crate::model::{Code, Key, Object};
use crate::policy::{Effect, Facts, Replacement, keeping};

#[derive(Clone, Copy)]
pub struct Recreation {
    pub directive: &'static Directive,
    /// The object has only now become a hook. It is pruned, and may never be created again.
    is_pruned: bool,
}

impl Recreation {
    /// Takes the deleting directives of the object as it was and as it will be.
    pub fn of(old: Option<&Directive>, new: Option<&'static Directive>) -> Option<Self> {
        let directive = new.filter(|it| it.meaning != Meaning::Force)?;
        let is_pruned =
            directive.meaning == Meaning::Hook && old.is_none_or(|it| it.meaning != Meaning::Hook);
        Some(Self { directive, is_pruned })
    }

    /// The effect on a target that its object's deletion deletes.
    pub fn loss(self) -> Effect {
        if self.is_pruned { Effect::Delete } else { Effect::Replace(Replacement::Identity) }
    }

    /// Makes one row of those that an update and a DELETE of the object would get.
    pub async fn row(
        self,
        facts: Facts<'_>,
        (old, new): (&Object, &Object),
        update: Change,
        deletion: Change,
    ) -> Change {
        if deletion.refused {
            return deletion;
        }
        let effect = match deletion.effect {
            "delete" | "replace" => self.loss(),
            _ if update.effect == "replace" || !new.manages() || !new.has_target() => return update,
            _ if old.retains() && keeping::can_keep(facts, old).await != Ok(false) => Effect::Resume,
            _ if new.annotations.has(Key::Adopt) => Effect::of_adoption(None, new),
            _ => {
                let text = format!(
                    "{} stays when its object is deleted, so the object cannot be created again",
                    old.describe_target()
                );
                return deletion.refused_for(vec![Code::Exists.because(text)]);
            }
        };
        update.with_effect(&effect)
    }
}
