//! The two rules of consent, which is a reason in `coder.com/allow-loss`. Every guard that a user may overrule asks here.
//!
//! 1. To edit something, give a new reason in the same write.
//! 2. To delete something, have a reason on it.
//!
//! A reason is used up, and so never new again, once it has left its bearer or has arrived on a write that needed none. One
//! that is on its bearer and is not used up has therefore admitted a write, and it covers what follows from that write.

use super::{Facts, Verdict};
use crate::model::{Annotations, Answer, Bearer, Code, Key, Quoted, digest};

pub enum Consent {
    /// It holds the reason.
    Given(String),
    /// It holds the end of a sentence that says how to give it.
    Missing(String),
}

impl Consent {
    /// `before` is what the bearer had before this write, or before it was last deleted.
    pub async fn to_edit(
        facts: Facts<'_>,
        bearer: Bearer<'_>,
        before: Option<&Annotations>,
        after: &Annotations,
    ) -> Answer<Self> {
        let is_new = before.and_then(Annotations::reason) != after.reason()
            && is_in_force(facts, bearer, after).await?;
        Ok(if is_new { Self::if_new(after) } else { Self::lacking_new_reason(after.reason()) })
    }

    /// For an edit whose reason, if it has one, is taken to be new.
    pub fn if_new(annotations: &Annotations) -> Self {
        annotations.reason().map_or(Self::lacking_new_reason(None), |reason| Self::Given(reason.to_owned()))
    }

    /// `stale` is the reason that the write has, if it has one.
    pub fn lacking_new_reason(stale: Option<&str>) -> Self {
        let why = stale.map(|reason| format!(", because {} has been used before", Quoted(reason)));
        Self::Missing(format!(
            "give a new reason in the annotation {} in the same write{}",
            Key::AllowLoss,
            why.unwrap_or_default()
        ))
    }

    /// `place` names what has the annotations, such as "the Secret".
    pub fn to_delete(annotations: &Annotations, place: &str) -> Self {
        match annotations.reason() {
            Some(reason) => Self::Given(reason.to_owned()),
            None => {
                Self::Missing(format!("first give a reason in the annotation {} on {place}", Key::AllowLoss))
            }
        }
    }

    /// Like [`Self::to_delete`], for a loss so great that a reason which was given for a smaller one must not do.
    pub fn to_delete_naming(annotations: &Annotations, place: &str, word: &str) -> Self {
        let has_word = |reason: &str| {
            reason.split(|c: char| !c.is_alphanumeric()).any(|its| its.eq_ignore_ascii_case(word))
        };
        match annotations.reason().filter(|reason| has_word(reason)) {
            Some(reason) => Self::Given(reason.to_owned()),
            None => Self::Missing(format!(
                "first give a reason with the word {word:?} in the annotation {} on {place}",
                Key::AllowLoss
            )),
        }
    }

    pub fn is_given(&self) -> bool {
        matches!(self, Self::Given(_))
    }

    /// Admits a loss with its warning, or refuses it. `harm` says what would be lost, and then any fix that loses nothing.
    pub fn decide(self, harm: &str, warning: Option<String>) -> Verdict {
        match self {
            Self::Given(reason) => Verdict { consent: Some(reason), ..Verdict::warning(warning) },
            Self::Missing(how) => {
                Code::WouldDelete.because(format!("{harm}. To accept the loss, {how}")).into()
            }
        }
    }
}

/// Whether the bearer has a reason that is not used up.
pub async fn is_in_force(facts: Facts<'_>, bearer: Bearer<'_>, annotations: &Annotations) -> Answer<bool> {
    let Some(reason) = annotations.reason() else { return Ok(false) };
    Ok(!facts.cluster.used_reasons(facts.config, bearer).await?.contains(&digest(reason)))
}

/// The digests of the reasons that an admitted request uses up. A CREATE has no `before`, and a DELETE no `after`. A reason
/// that gives consent is not among them, so a write that is not stored after all can be sent again.
pub fn used_up(before: Option<&Annotations>, after: Option<&Annotations>, verdict: &Verdict) -> Vec<String> {
    let [before, after] = [before, after].map(|annotations| annotations.and_then(Annotations::reason));
    if before == after {
        return Vec::new();
    }
    before.into_iter().chain(after.filter(|_| verdict.consent.is_none())).map(digest).collect()
}
