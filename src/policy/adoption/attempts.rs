//! Never twice: the rules on create attempts, and on the ID that ends one.

use super::exclusive;
use crate::model::{Code, Finding, Honor, Key, Ownership};
use crate::policy::twins::By;
use crate::policy::{Checked, Facts, Failure, Freshness, Verdict, Write, tenancy};

/// An attempt written together with an ID is the record of a create that has happened, not a new one.
fn begins_create(write: Write<'_>) -> bool {
    write.starts_attempt() && !write.records_id()
}

pub fn check_attempt(write: Write<'_>) -> Option<Finding> {
    let new = begins_create(write).then_some(write.new)?;
    if new.annotations.observes() {
        let text = "no create may start under \"observe\"; write \"manage\" to allow one";
        return Some(Code::Conflict.at(Key::Reconcile, text));
    }
    let text = "no create may start while the adoption is not recorded; record the adopted ID in status";
    (new.has_pending_adoption() && new.kind.honors(Honor::Adopt)).then(|| Code::Conflict.at(Key::Adopt, text))
}

/// While a create may have happened, another, or a move away from its name, needs that name to be free.
pub async fn check_ambiguous_create(facts: Facts<'_>, write: Write<'_>) -> Checked {
    let Some(old) = write.old.filter(|old| old.is_ambiguous() && !write.records_id()) else {
        return Ok(());
    };
    if !begins_create(write) && !write.changes_identity() {
        return Ok(());
    }
    let (Some(declared), Some(tenancy)) =
        (old.declared(), tenancy::tenancy(facts, old, Freshness::Fresh).await?)
    else {
        return Ok(());
    };
    let Some(target) = facts.coder.target_by_name(&tenancy.deployment, &declared).await? else {
        return Ok(());
    };
    let remedy = match &old.kind.id {
        Some(field) if tenancy.covers(declared.target_type, &target.scope) => {
            format!("record its ID, {}, at {field}", target.id)
        }
        _ => "it is outside this namespace's tenant, so have an administrator clear the attempt".to_owned(),
    };
    let text = format!("an earlier create may have succeeded, since Coder has {declared}; {remedy}");
    Err(Code::AmbiguousCreate.because(text).into())
}

/// A controller's write of the ID. No outage blocks it, because a lost ID is what creates twice.
pub async fn check_recorded_id(facts: Facts<'_>, write: Write<'_>) -> Verdict {
    match ownership_to_record(facts, write).await {
        Ok(ownership) => Verdict::claiming(ownership, false),
        Err(Failure::Denied(finding)) => finding.into(),
        Err(Failure::Unknown(_)) => Verdict::default(),
    }
}

async fn ownership_to_record(facts: Facts<'_>, write: Write<'_>) -> Checked<Option<Ownership>> {
    let new = write.new;
    let is_first = write.old.is_none_or(|old| old.recorded_id.is_none());
    if let Some(adopted) = new.annotations.adopt()
        && is_first
        && new.kind.honors(Honor::Adopt)
        && new.id() != Some(adopted)
    {
        let text = format!("the object adopts {adopted}, so that is the ID to record");
        return Err(Code::Identity.at(Key::Adopt, text).into());
    }
    let ownership =
        tenancy::tenancy(facts, new, Freshness::Fresh).await?.filter(|_| new.manages()).and_then(|tenancy| {
            Ownership::recorded(new, &tenancy.deployment, &write.requester.username, facts.now)
        });
    match ownership {
        Some(ownership) => exclusive::exclusive(facts, write, ownership, &[By::Id]).await,
        None => Ok(None),
    }
}
