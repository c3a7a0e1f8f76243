//! The CA as its Secret stores it, and the steps of a rotation.
//!
//! ```text
//! steady ── due, or the Secret was deleted ──▶ announcing ── overlap ──▶ retiring ── overlap ──▶ steady
//! ca.*                                         ca.*, next.*              ca.*, previous.crt
//! ```
//!
//! Every certificate in the Secret is published in `caBundle`, but only `ca.*` signs serving certificates (leaves). The
//! overlap is the time set by `--ca-overlap`: a new CA is trusted for that long before it signs, and the old CA stays
//! trusted for that long afterwards.

use std::collections::BTreeMap;

use anyhow::Context;
use jiff::Timestamp;
use k8s_openapi::ByteString;

use super::{Lifetimes, Pair, issue};

#[derive(Clone, PartialEq, Eq)]
pub struct Authority {
    pub signer: Pair,
    /// The CA that will sign next, while it is being announced.
    next: Option<Pair>,
    /// The certificates that no longer sign but are still trusted.
    previous: Option<String>,
    /// When the current step began.
    since: Timestamp,
}

impl Authority {
    /// Creates a new CA that signs at once. `trusted` is the `caBundle` already in the webhook configurations. It stays
    /// trusted for one overlap, because running replicas may still serve certificates that it signed.
    pub fn first(trusted: Option<String>, now: Timestamp, lifetimes: Lifetimes) -> anyhow::Result<Self> {
        let previous = trusted.filter(|bundle| issue::validity(bundle).is_ok());
        Ok(Self { signer: issue::authority(now, lifetimes.ca)?, next: None, previous, since: now })
    }

    /// Starts a rotation by adding the next CA, which is trusted but does not sign yet.
    pub fn announcing(&self, now: Timestamp, lifetimes: Lifetimes) -> anyhow::Result<Self> {
        let next = self.next.clone().map_or_else(|| issue::authority(now, lifetimes.ca), Ok)?;
        Ok(Self { next: Some(next), since: now, ..self.clone() })
    }

    /// Returns the next step of the rotation if it is due. `is_published` says whether the webhook configurations
    /// already hold this value's bundle.
    pub fn advanced(
        &self,
        is_published: bool,
        now: Timestamp,
        lifetimes: Lifetimes,
    ) -> anyhow::Result<Option<Self>> {
        let has_expired = |pair: &Pair| issue::validity(&pair.certificate).map(|dates| dates.end <= now);
        let waited = now >= self.since.saturating_add(lifetimes.overlap)?;
        Ok(match &self.next {
            // Nothing trusts an expired CA, so there is nothing to overlap with.
            _ if has_expired(&self.signer)? => Some(Self::first(None, now, lifetimes)?),
            // The next CA is not known to be in `caBundle`, so the API server may not trust it. Restart the overlap.
            Some(_) if waited && !is_published => Some(Self { since: now, ..self.clone() }),
            Some(next) if waited => Some(Self {
                signer: next.clone(),
                next: None,
                previous: Some(self.signer.certificate.clone()),
                since: now,
            }),
            None if self.previous.is_some() && waited => {
                Some(Self { previous: None, since: now, ..self.clone() })
            }
            None if issue::is_due(&self.signer.certificate, now) => Some(self.announcing(now, lifetimes)?),
            _ => None,
        })
    }

    /// Returns every trusted certificate in PEM, as the value for `caBundle`.
    pub fn bundle(&self) -> String {
        let all = [
            Some(&self.signer.certificate),
            self.next.as_ref().map(|it| &it.certificate),
            self.previous.as_ref(),
        ];
        all.into_iter().flatten().map(|pem| pem.trim_end().to_owned() + "\n").collect()
    }

    pub fn from_data(data: &BTreeMap<String, ByteString>) -> anyhow::Result<Self> {
        let text = |key: &str| data.get(key).map(|bytes| String::from_utf8_lossy(&bytes.0).into_owned());
        let pair = |name: &str| {
            Some(Pair { certificate: text(&format!("{name}.crt"))?, key: text(&format!("{name}.key"))? })
        };
        let authority = Self {
            signer: pair("ca").context("it lacks ca.crt or ca.key")?,
            next: pair("next"),
            previous: text("previous.crt"),
            since: text("since").and_then(|time| time.parse().ok()).unwrap_or_default(),
        };
        std::iter::once(&authority.signer).chain(&authority.next).try_for_each(issue::check_authority)?;
        Ok(authority)
    }

    pub fn to_data(&self) -> BTreeMap<String, ByteString> {
        let entries = [
            ("ca.crt", Some(self.signer.certificate.clone())),
            ("ca.key", Some(self.signer.key.clone())),
            ("next.crt", self.next.as_ref().map(|next| next.certificate.clone())),
            ("next.key", self.next.as_ref().map(|next| next.key.clone())),
            ("previous.crt", self.previous.clone()),
            ("since", Some(self.since.to_string())),
        ];
        entries
            .into_iter()
            .filter_map(|(key, text)| Some((key.to_owned(), ByteString(text?.into_bytes()))))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);
    const LIFETIMES: Lifetimes = Lifetimes { ca: Duration::from_secs(30 * 3600), leaf: HOUR, overlap: HOUR };

    fn at(hours: u32) -> Timestamp {
        Timestamp::constant(1_800_000_000, 0) + HOUR * hours
    }

    fn step(authority: &Authority, is_published: bool, hours: u32) -> Option<Authority> {
        let stored = Authority::from_data(&authority.to_data()).unwrap();
        assert!(stored == *authority);
        stored.advanced(is_published, at(hours), LIFETIMES).unwrap()
    }

    #[test]
    fn a_ca_is_trusted_for_an_overlap_before_and_after_it_signs() {
        let first = Authority::first(None, at(0), LIFETIMES).unwrap();
        assert!(step(&first, true, 19).is_none());
        let announcing = step(&first, true, 20).unwrap();
        assert!(announcing.signer == first.signer && step(&announcing, true, 20).is_none());
        assert!(
            step(&announcing, false, 21).unwrap().signer == first.signer,
            "an unpublished CA must not sign"
        );
        let retiring = step(&announcing, true, 21).unwrap();
        assert!(
            retiring.signer != first.signer && announcing.bundle().contains(&retiring.signer.certificate)
        );
        assert!(retiring.bundle().contains(&first.signer.certificate));
        assert_eq!(step(&retiring, true, 22).unwrap().bundle(), retiring.signer.certificate);
    }

    #[test]
    fn an_expired_ca_is_replaced_at_once() {
        let first = Authority::first(None, at(0), LIFETIMES).unwrap();
        assert!(!step(&first, false, 31).unwrap().bundle().contains(&first.signer.certificate));
    }

    #[test]
    fn a_secret_with_a_foreign_key_is_an_error() {
        let [ours, other] = [0, 1].map(|_| Authority::first(None, at(0), LIFETIMES).unwrap().to_data());
        let mut torn = ours;
        torn.insert("ca.key".into(), other["ca.key"].clone());
        assert!(Authority::from_data(&torn).err().unwrap().to_string().contains("does not belong"));
    }
}
