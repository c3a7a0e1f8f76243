//! The rules that depend on a kind's CRD: its versions and its scope.

use std::sync::Arc;

use super::warn_mode::Firmness::{Firm, Soft};
use super::{deletes, warn_mode, writes};
use crate::model::{Code, Crd, Finding, Kind, Object, Quoted};
use crate::policy::{Delete, Facts, Freshness, Verdict, Write};

/// A replica learns each CRD before it is ready, so a failed read here is of one that was created a moment ago.
async fn crd(facts: Facts<'_>, kind: &Arc<Kind>) -> Option<Arc<Crd>> {
    facts.config.kind_by_resource(&kind.group, &kind.plural)?;
    facts.cluster.crd(kind).await.ok()?
}

/// Whether the API server converts every request to the kind's `version`, for the main webhooks to review.
pub async fn is_converted(facts: Facts<'_>, kind: &Arc<Kind>) -> bool {
    crd(facts, kind).await.zip(kind.version.as_ref()).is_some_and(|(crd, version)| crd.serves(version))
}

/// Validates a write whose objects were sent in `version`.
pub async fn write_in(facts: Facts<'_>, version: &str, write: Write<'_>) -> Verdict {
    let kind = &write.new.kind;
    let Some(crd) = crd(facts, kind).await.filter(|crd| !crd.is_readable_as(kind, version)) else {
        return writes::write(facts, write).await;
    };
    let finding = Code::Unsupported.because(format!(
        "its fields cannot be checked in the version {}; {}have kinds.{}.version set to a served \
         version in the configuration",
        Quoted(version),
        crd.version_to_read(kind).map(|served| format!("use {served}, or ")).unwrap_or_default(),
        kind.resource
    ));
    let is_controller = facts.config.is_controller(&write.requester.username);
    // Such a write may change the identity of a retained target unseen, or take the name of somebody else's.
    let is_at_stake =
        kind.replaces_what_it_finds() || write.old.is_some_and(|old| old.retention().is_unheeded());
    let may_lose = is_at_stake && !write.status_only && !is_controller;
    warn_mode::soften(facts, if may_lose { Firm } else { Soft }, finding.into()).await
}

/// Validates a DELETE whose object was sent in `version`. The garbage collector cannot choose its version, so
/// an unreadable one is not refused: the object is read again instead.
pub async fn delete_in(facts: Facts<'_>, version: &str, request: Delete<'_>) -> Verdict {
    let Object { kind, namespace, name, .. } = request.object;
    let stored = match crd(facts, kind).await.is_none_or(|crd| crd.is_readable_as(kind, version)) {
        true => Ok(None),
        false => facts.cluster.object(kind, namespace, name, Freshness::Fresh).await,
    };
    let object = stored.iter().flatten().next().map_or(request.object, Arc::as_ref);
    deletes::delete(facts, Delete { object, ..request }).await.and(stored.clone().map(drop))
}

/// Tenants are made of namespaces, so no tenant can cover a target of a cluster-scoped kind.
pub async fn check_scope(facts: Facts<'_>, object: &Object) -> Option<Finding> {
    let kind = &object.kind;
    if kind.target_type.is_none() || !object.namespace.is_empty() || crd(facts, kind).await?.namespaced {
        return None;
    }
    Some(Code::Unsupported.because(format!(
        "{} is cluster-scoped, so no tenant can cover its targets; have kinds.{}.type removed from the configuration",
        kind.name, kind.resource
    )))
}
