//! Stores what a verdict asks for before its write is admitted: the claims on its names, and its target's ownership.
//!
//! A claim reserves something for a write that has been admitted, until that write is seen or can no longer land. A claim on a name
//! is a Lease, and a claim on a target is a field of its ownership. The API server accepts either only if nothing has been stored in
//! its place since the rules looked, so it decides between simultaneous writes.

use std::time::Duration;

use crate::cluster::{Live, NameClaims, WriteOutcome};
use crate::model::{Answer, NameClaim, Object, Unavailable};
use crate::policy::name_claims::{WantedName, check_rival};
use crate::policy::{Facts, Verdict, Write, validate};

/// How often a write may lose a race before it is told to try again.
const MAX_ATTEMPTS: usize = 5;
/// A write that has lost a name waits this long for the winner to land, or for the watches to see that a claimant has gone.
const PATIENCE: Duration = Duration::from_millis(400);

/// A write that loses a race is validated again, against what the winner has stored.
pub async fn validate_and_claim(
    facts: Facts<'_>,
    live: &Live<'_>,
    version: &str,
    write: Write<'_>,
) -> Verdict {
    let (mut attempts, mut has_waited) = (0, false);
    loop {
        let mut verdict = validate::write_in(facts, version, write).await;
        if verdict.denies(facts.mode) {
            return verdict;
        }
        for wanted in std::mem::take(&mut verdict.names) {
            if !verdict.denies(facts.mode) {
                verdict = verdict
                    .and(claim_name(facts, NameClaims::of(live, facts.config), write.new, &wanted).await);
            }
        }
        if verdict.denies(facts.mode) {
            if std::mem::replace(&mut has_waited, true) {
                return verdict;
            }
            tokio::time::sleep(PATIENCE).await;
            live.forget();
            continue;
        }
        let Some(wanted) = verdict.ownership.take() else { return verdict };
        attempts += 1;
        let cause = match live.put_ownership(&wanted.ownership).await {
            Ok(WriteOutcome::Written) => return verdict,
            Ok(WriteOutcome::Conflict) if attempts < MAX_ATTEMPTS => continue,
            Ok(WriteOutcome::Conflict) => contested("the target's ownership"),
            Err(cause) => cause,
        };
        verdict.findings.extend(wanted.is_required.then(|| cause.into()));
        return verdict;
    }
}

async fn claim_name(
    facts: Facts<'_>,
    claims: NameClaims<'_>,
    new: &Object,
    wanted: &WantedName,
) -> Answer<Verdict> {
    // Most names are free, so it begins with a create.
    let mut version = None;
    for _ in 0..MAX_ATTEMPTS {
        if claims.put(&NameClaim { version, ..wanted.claim.clone() }).await? == WriteOutcome::Written {
            return Ok(Verdict::default());
        }
        let rival = claims.get(&wanted.claim.key).await?;
        if let Some(rival) = &rival
            && let refused @ Err(_) = check_rival(facts, new, wanted, rival).await
        {
            return Ok(refused.into());
        }
        version = rival.and_then(|rival| rival.version);
    }
    Err(contested("the claim on its name"))
}

fn contested(what: &str) -> Unavailable {
    Unavailable::Failed(format!("other writes keep changing {what}"))
}
