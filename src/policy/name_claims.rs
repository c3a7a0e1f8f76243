//! Of simultaneous writes that take one name, one is admitted. A check that finds a name free asks for a claim on it, and
//! `admission` stores that before it answers. If another claim is stored already, [`check_rival`] decides between the two.

use super::{Checked, Facts, Freshness, Verdict, Write};
use crate::model::{Code, Declared, NameClaim, Object, Quoted, Reference, base_url};

/// A claim that a write needs.
#[derive(Debug)]
pub struct WantedName {
    pub claim: NameClaim,
    /// The name, if it is a Secret's. Otherwise it is that of the written object's target.
    secret: Option<String>,
}

pub async fn claim_target_name(
    facts: Facts<'_>,
    write: Write<'_>,
    deployment: &str,
    declared: &Declared,
) -> Verdict {
    // Until its Coder is up, an object is held. Its name is checked again before the hold is lifted.
    let scope = facts.coder.scope(deployment, declared).await.unwrap_or_default();
    let resolved = if declared.target_type.has_owner() { scope.owner } else { scope.organization };
    let spelt = || declared.unique_within().map(Reference::text).unwrap_or_default().to_ascii_lowercase();
    let within = resolved.map_or_else(spelt, |principal| principal.id.to_string());
    let name = declared.target_type.unique_name(&declared.name);
    // Controllers call a URL as it is written, whichever control plane claims it.
    let url = base_url(&write.new.identity.url).ok();
    let coders = [deployment].into_iter().chain(url.as_ref().map(|url| url.as_str()));
    let names = coders
        .map(|coder| wanted(facts, write, &[declared.target_type.as_str(), coder, &within, &name], None));
    Verdict { names: names.collect(), ..Verdict::default() }
}

pub fn claim_secret_name(facts: Facts<'_>, write: Write<'_>, secret: &str) -> Verdict {
    let name = wanted(facts, write, &["secret", &write.new.namespace, secret], Some(secret));
    Verdict { names: vec![name], ..Verdict::default() }
}

fn wanted(facts: Facts<'_>, write: Write<'_>, name: &[&str], secret: Option<&str>) -> WantedName {
    let claim = NameClaim::new(name, write.new, write.old.is_none(), facts.now);
    WantedName { claim, secret: secret.map(str::to_owned) }
}

/// Passes if the claim that is stored may be replaced: it is this object's own, it has expired, or its claimant has let go.
pub async fn check_rival(facts: Facts<'_>, new: &Object, wanted: &WantedName, rival: &NameClaim) -> Checked {
    let claimant = &rival.claimant;
    if claimant.has_name_of(new) || rival.is_expired(facts.now) {
        return Ok(());
    }
    let stored = match facts.config.kind_by_name(&claimant.group, &claimant.kind) {
        Some(kind) => {
            facts.cluster.object(kind, &claimant.namespace, &claimant.name, Freshness::Fresh).await?
        }
        None => None,
    };
    let has_let_go = match stored {
        // An update that has not landed yet looks the same as one that has been undone.
        Some(stored) => stored.uid == claimant.uid && rival.creating && !wanted.may_be_had_by(&stored, new),
        None => facts.cluster.was_deleted(&claimant.uid),
    };
    if has_let_go {
        return Ok(());
    }
    let (code, what) = match &wanted.secret {
        Some(secret) => (Code::WouldDelete, format!("the Secret {}", Quoted(secret))),
        None => (Code::Exists, new.describe_target()),
    };
    let other = new.name_for_author(&claimant.kind, &claimant.namespace, &claimant.name);
    let text = format!(
        "{what} has just been claimed by {other}; choose another name, or try again in two minutes if that write has failed"
    );
    Err(code.because(text).into())
}

impl WantedName {
    fn may_be_had_by(&self, other: &Object, new: &Object) -> bool {
        let has_name = |view: &Object| view.identity.name.eq_ignore_ascii_case(&new.identity.name);
        match &self.secret {
            Some(secret) => other.has_secret_name(secret),
            None => {
                other.holds_target()
                    && (has_name(other) || other.as_recorded().as_ref().is_some_and(has_name))
            }
        }
    }
}
