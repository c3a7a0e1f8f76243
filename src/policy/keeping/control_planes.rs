//! The guard on a CoderControlPlane. A controller replaces every key whose control plane has another URL
//! than the one that it recorded, and today's does the same for another UID.

use std::sync::Arc;

use super::consent::{IN_THIS_WRITE, refusal};
use crate::model::{Answer, ControlPlane, Mirror, Object, count, first_few};
use crate::policy::{Checked, Effect, Facts, Replacement, Verdict, precedence};

/// A CREATE has no `old`, and a DELETE no `new`.
pub async fn validate_control_plane(
    facts: Facts<'_>,
    (namespace, name): (&str, &str),
    old: Option<&ControlPlane>,
    new: Option<&ControlPlane>,
) -> Checked<Verdict> {
    let mut objects = match retained_under(facts, namespace, name).await {
        // A DELETE only ever gets a warning.
        Err(_) if new.is_none() => Vec::new(),
        answer => answer?,
    };
    let host = format!("://{name}.{namespace}.svc.cluster.local:");
    let is_status_write = old.zip(new).is_some_and(|(old, new)| old.url != new.url);
    objects.retain(|object| {
        let (recorded, Some(new)) = (object.mirrored(Mirror::Url).next(), new) else { return true };
        if is_status_write {
            return !new.url.is_empty() && recorded.is_some_and(|url| url != new.url);
        }
        let will_differ = recorded != Some(&format!("{}{host}{}", new.endpoint.0, new.endpoint.1));
        match old {
            Some(old) => old.endpoint != new.endpoint && will_differ,
            None => {
                object.control_plane_uid().is_some()
                    || (will_differ && recorded.is_some_and(|url| url.contains(&host)))
            }
        }
    });
    if objects.is_empty() {
        return Ok(Verdict::default());
    }
    let names: Vec<String> = objects.iter().map(|object| object.describe_target()).collect();
    let targets = format!("{} ({})", count(names.len(), "retained target"), first_few(&names));
    let way_round = "delete those objects, create the control plane at the same URL, and create them again";
    let Some(new) = new else {
        let text =
            format!("a new control plane of this name may replace {targets}; to keep them, {way_round}");
        return Ok(Verdict::warning([text]).and(Effect::Keep));
    };
    // The controller's write of the URL follows the write that consented, and cannot bring consent of its own.
    let mut consent =
        new.annotations.fresh_consent(old.filter(|_| !is_status_write).map(|old| &old.annotations));
    if old.is_none() && consent.is_some() && has_seen_consent(facts, &objects, consent).await? {
        consent = None;
    }
    let mut finding = refusal(
        &format!("with another URL or UID here, the controller would replace the credential of {targets}"),
        if is_status_write { "on the control plane first, to your reason" } else { IN_THIS_WRITE },
    );
    finding.text.extend(old.is_none().then(|| format!(". To keep them instead, {way_round}")));
    if is_status_write && consent.is_some() {
        return Ok(Verdict::default());
    }
    let verdict = Verdict::if_consented(consent, Some(format!("this replaces {targets}")), finding);
    Ok(verdict.and(Effect::Replace(Replacement::ControlPlane)))
}

/// Whether an earlier control plane of theirs had this consent too.
async fn has_seen_consent(facts: Facts<'_>, objects: &[Arc<Object>], consent: Option<&str>) -> Answer<bool> {
    for object in objects {
        let ownerships = facts.cluster.ownerships_of(object).await?;
        let mut kept = ownerships.iter().filter_map(|ownership| ownership.status.kept_secret.as_ref());
        if kept.any(|secret| secret.control_plane_consent.as_deref() == consent) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The retained objects whose controller compares this control plane with what it recorded. A held one is safe.
async fn retained_under(facts: Facts<'_>, namespace: &str, name: &str) -> Answer<Vec<Arc<Object>>> {
    let mut objects = Vec::new();
    for kind in &facts.config.kinds {
        if kind.mirrors.values().any(|mirror| *mirror == Mirror::Url) {
            objects.extend(facts.cluster.objects(kind, Some(namespace)).await?);
        }
    }
    objects.retain(|object| {
        object.owns_target()
            && !object.terminating
            && &*object.identity.control_plane == name
            && object.has_recorded_target()
    });
    Ok(precedence::all_as_raised(facts, objects)
        .await
        .into_iter()
        .filter(|object| object.retains())
        .collect())
}
