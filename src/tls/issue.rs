//! Makes certificates and reads their dates.

use std::ops::Range;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use time::OffsetDateTime;

use super::Pair;

/// Certificates start this much in the past, for an API server whose clock is behind.
const BACKDATING: Duration = Duration::from_secs(3600);

fn parameters(
    name: &str,
    hosts: &[String],
    now: Timestamp,
    lifetime: Duration,
) -> anyhow::Result<CertificateParams> {
    let mut parameters = CertificateParams::new(hosts)?;
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.not_before = OffsetDateTime::from_unix_timestamp(now.checked_sub(BACKDATING)?.as_second())?;
    parameters.not_after = OffsetDateTime::from_unix_timestamp(now.checked_add(lifetime)?.as_second())?;
    Ok(parameters)
}

pub fn authority(now: Timestamp, lifetime: Duration) -> anyhow::Result<Pair> {
    // The name is unique because two CAs are trusted during a rotation, and some clients confuse CAs of the same name.
    let name = format!("coder-lifecycle CA {}", uuid::Uuid::new_v4().simple());
    let mut parameters = parameters(&name, &[], now, lifetime)?;
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let key = KeyPair::generate()?;
    Ok(Pair { certificate: parameters.self_signed(&key)?.pem(), key: key.serialize_pem() })
}

/// Issues a serving certificate for `hosts`, signed by `authority`.
pub fn leaf(authority: &Pair, hosts: &[String], now: Timestamp, lifetime: Duration) -> anyhow::Result<Pair> {
    let mut parameters = parameters("coder-lifecycle", hosts, now, lifetime)?;
    parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    parameters.use_authority_key_identifier_extension = true;
    let issuer = Issuer::from_ca_cert_pem(&authority.certificate, KeyPair::from_pem(&authority.key)?)?;
    let key = KeyPair::generate()?;
    Ok(Pair { certificate: parameters.signed_by(&key, &issuer)?.pem(), key: key.serialize_pem() })
}

/// The dates of the first certificate in `pem`.
pub fn validity(pem: &str) -> anyhow::Result<Range<Timestamp>> {
    let (_, block) =
        x509_parser::pem::parse_x509_pem(pem.as_bytes()).ok().context("the certificate is not in PEM")?;
    let dates = block.parse_x509().ok().context("the certificate is unreadable")?.validity().clone();
    Ok(Timestamp::from_second(dates.not_before.timestamp())?
        ..Timestamp::from_second(dates.not_after.timestamp())?)
}

/// Whether a certificate needs renewal: two thirds of its life have passed, or it is unreadable or not yet valid. This
/// uses the wall clock, because a monotonic clock stops while a node is suspended.
pub fn is_due(pem: &str, now: Timestamp) -> bool {
    validity(pem).map_or(true, |Range { start, end }| {
        let issued = start.as_second() + BACKDATING.as_secs().cast_signed();
        now < start || now.as_second() >= issued + (end.as_second() - issued) * 2 / 3
    })
}

/// Checks that the certificate is readable and that the key belongs to it.
pub fn check_authority(pair: &Pair) -> anyhow::Result<()> {
    validity(&pair.certificate)?;
    pair.certified_key().map(drop)
}
