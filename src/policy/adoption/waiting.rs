//! A first sync creates an object before its control plane is ready, when nobody can tell whether its name is free. The
//! mutator holds such an object, and any replica lifts the hold once the name has been checked.

use super::names;
use crate::model::{Answer, Code, Declared, Finding, HELD, Key, Mutation, Object, Requester, Wait};
use crate::policy::steps::Step;
use crate::policy::{Facts, Freshness, Write, keeping, tenancy};

/// Holds a new object that is about to take a name in a Coder which cannot be asked yet.
pub async fn hold_until_checked(facts: Facts<'_>, new: &Object) -> Mutation {
    let takes_a_name = new.manages() && new.declared().is_some() && !new.annotations.has(Key::Adopt);
    if takes_a_name
        && new.kind.finalizer.is_some()
        && let Ok(Some(deployment)) = tenancy::deployment(facts, new, Freshness::Fresh).await
        && facts.coder.is_starting(&deployment).await
    {
        return held(new, Wait::Unchecked);
    }
    Mutation::default()
}

/// The hold stays until the object would be admitted as a new one, in enforce mode.
pub async fn step_of_waiting(facts: Facts<'_>, held: &Object) -> Answer<Step> {
    let mut new = Object { wait: None, ..held.clone() };
    new.annotations.set(Key::Detach, None);
    let requester = &Requester::default();
    let write = Write { old: None, new: &new, requester, dry_run: false, status_only: false };
    let verdict = names::check_name(facts, write).await.and(keeping::guard_secret_name(facts, write).await);
    let is_taken = verdict.has(Code::Exists);
    if !verdict.has(Code::Unavailable) && is_taken != (held.wait == Some(Wait::NameTaken)) {
        return Ok(Step::Mark(if is_taken { Wait::NameTaken } else { Wait::Unchecked }));
    }
    let refusal = verdict.findings.iter().find(|finding| finding.code != Code::Unavailable);
    if let Some(Finding { text, .. }) = refusal {
        return Ok(Step::Blocked(text.clone()));
    }
    // Every name is free in an organization that is not there, as in a database that is yet to be restored.
    if let Some(declared @ Declared { organization: Some(name), .. }) = &new.declared()
        && let Some(deployment) = tenancy::deployment(facts, &new, Freshness::Fresh).await?
        && facts.coder.scope(&deployment, declared).await?.organization.is_none()
    {
        let why = format!("Coder has no organization {name}; create it, or correct the object");
        return Ok(Step::Blocked(why));
    }
    Ok(verdict.findings.into_iter().next().map_or(Step::Lift, |finding| Step::Blocked(finding.text)))
}

/// For an update of an object that waits. The hold returns on every write, unless that asks to adopt the target which has
/// the name. An adoption has checks of its own.
pub fn keep_holding(new: &Object, wait: Wait) -> Mutation {
    if !new.annotations.has(Key::Adopt) {
        return held(new, wait);
    }
    let marks = [(Key::Detach.as_str(), new.annotations.has_detach()), (HELD, new.wait.is_some())];
    let removed = marks.into_iter().filter_map(|(key, is_there)| is_there.then_some(key)).collect();
    Mutation { removed, ..Mutation::default() }
}

fn held(new: &Object, wait: Wait) -> Mutation {
    let annotations = Vec::from_iter((!new.annotations.has_detach()).then(|| (Key::Detach, "true".into())));
    Mutation { annotations, wait: Some(wait).filter(|_| new.wait != Some(wait)), ..Mutation::default() }
}
