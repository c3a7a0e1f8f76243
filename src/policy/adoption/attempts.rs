//! Never twice: the rules on create attempts, and on the ID that ends one.

use super::exclusive;
use crate::model::{Code, Finding, Honor, Key};
use crate::policy::tenancy::Lookup;
use crate::policy::twins::By;
use crate::policy::{Checked, Facts, Failure, Verdict, Write};

pub fn check_attempt(write: Write<'_>) -> Option<Finding> {
    // An attempt that is written together with an ID tells of a create that has happened, and starts none.
    let new = (write.starts_attempt() && !write.records_id()).then_some(write.new)?;
    if new.annotations.observes() {
        let text = "no create may start under \"observe\"; write \"manage\" to allow one";
        return Some(Code::Conflict.at(Key::Reconcile, text));
    }
    let text = "no create may start while the adoption is not recorded; record the adopted ID in status";
    (new.has_pending_adoption() && new.kind.honors(Honor::Adopt)).then(|| Code::Conflict.at(Key::Adopt, text))
}

/// While a create may have happened, another, or a move away from its name, needs that name to be free.
pub async fn check_ambiguous_create(facts: Facts<'_>, write: Write<'_>) -> Checked {
    let moves_on = !write.records_id() && (write.starts_attempt() || write.changes_identity());
    let Some(old) = write.old.filter(|old| old.is_ambiguous() && moves_on) else { return Ok(()) };
    let Some(lookup) = Lookup::of(facts, old).await? else { return Ok(()) };
    let Some(target) = lookup.by_name().await? else { return Ok(()) };
    let remedy = match &old.kind.id {
        Some(field) if lookup.covers(&target) => format!("record its ID, {}, at {field}", target.id),
        _ => "it is outside this namespace's tenant, so have an administrator clear the attempt".to_owned(),
    };
    let text = format!("an earlier create may have succeeded, since Coder has {}; {remedy}", lookup.declared);
    Err(Code::AmbiguousCreate.because(text).into())
}

/// A controller's write of the ID. No outage blocks it, because a lost ID is what creates twice.
pub async fn check_recorded_id(facts: Facts<'_>, write: Write<'_>) -> Verdict {
    let new = write.new;
    let is_first = write.old.is_none_or(|old| old.recorded_id.is_none());
    if let Some(adopted) = new.annotations.adopt()
        && is_first
        && new.kind.honors(Honor::Adopt)
        && new.id() != Some(adopted)
    {
        let text = format!("the object adopts {adopted}, so that is the ID to record");
        return Code::Identity.at(Key::Adopt, text).into();
    }
    if !new.manages() {
        return Verdict::default();
    }
    match exclusive::claim_recorded(facts, write, &[By::Id]).await {
        Ok(verdict) => Verdict { names: Vec::new(), ..verdict.with_optional_ownership() },
        Err(Failure::Denied(finding)) => finding.into(),
        Err(Failure::Unknown(_)) => Verdict::default(),
    }
}
