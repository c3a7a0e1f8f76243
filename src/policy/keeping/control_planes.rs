//! The guard on a CoderControlPlane. A controller replaces every key whose control plane has another URL
//! than the one that it recorded, and today's does the same for another UID.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::storing::guard_storing_with_fix;
use crate::model::{Answer, Bearer, Code, ControlPlane, Mirror, Object, Quoted, count, first_few};
use crate::policy::consent::{self, Consent};
use crate::policy::{Checked, Effect, Facts, Replacement, Verdict, precedence};

const WAY_ROUND: &str = "delete their objects, make this change, and apply them again";

/// A CREATE has no `old`, and a DELETE no `new`.
pub async fn validate_control_plane(
    facts: Facts<'_>,
    bearer: Bearer<'_>,
    old: Option<&ControlPlane>,
    new: Option<&ControlPlane>,
) -> Checked<Verdict> {
    let Some(new) = new else { return Ok(warn_of_deletion(facts, bearer).await) };
    if let Some(old) = old.filter(|old| old.url != new.url) {
        return guard_new_url(facts, bearer, old, new).await;
    }
    let objects = replaced_by_spec(facts, bearer, old, new).await?;
    if objects.is_empty() {
        return Ok(Verdict::default());
    }
    let verdict = Verdict::from(guard_new_spec(facts, bearer, (old, new), &objects).await);
    Ok(verdict.and(Effect::Replace(Replacement::ControlPlane)))
}

async fn warn_of_deletion(facts: Facts<'_>, bearer: Bearer<'_>) -> Verdict {
    let retained = only_retained(&objects_under(facts, bearer).await.unwrap_or_default());
    if retained.is_empty() {
        return Verdict::default();
    }
    let text = format!(
        "a new control plane of this name may replace {}. To keep them, delete their objects before you create it, and \
         apply them again afterwards",
        list(&retained, "retained target")
    );
    Verdict::warning([text]).and(Effect::Keep)
}

/// The objects whose targets are replaced once the control plane has this spec.
pub async fn replaced_by_spec(
    facts: Facts<'_>,
    bearer @ Bearer { namespace, name, .. }: Bearer<'_>,
    old: Option<&ControlPlane>,
    new: &ControlPlane,
) -> Answer<Vec<Arc<Object>>> {
    if old.is_some_and(|old| old.endpoint == new.endpoint) {
        return Ok(Vec::new());
    }
    let (host, mut objects) =
        (format!("://{name}.{namespace}.svc.cluster.local:"), objects_under(facts, bearer).await?);
    let url = format!("{}{host}{}", new.endpoint.0, new.endpoint.1);
    objects.retain(|object| {
        let recorded = object.mirrored(Mirror::Url).next();
        match old {
            Some(_) => recorded != Some(&url),
            None => {
                object.control_plane_uid().is_some()
                    || recorded.is_some_and(|recorded| recorded != url && recorded.contains(&host))
            }
        }
    });
    Ok(objects)
}

/// A CREATE, or an edit of the port or TLS, that replaces the targets of `objects`.
async fn guard_new_spec(
    facts: Facts<'_>,
    bearer: Bearer<'_>,
    (old, new): (Option<&ControlPlane>, &ControlPlane),
    objects: &[Arc<Object>],
) -> Checked<Verdict> {
    let (retained, warning) = (only_retained(objects), format!("this replaces {}", list(objects, "target")));
    let verdict = if retained.is_empty() {
        Verdict::warning([warning])
    } else {
        let change = if old.is_some() { "another port or TLS setting" } else { "a new control plane" };
        let harm = format!(
            "{change} would replace {}. To keep them, {WAY_ROUND}",
            list(&retained, "retained target")
        );
        let before = old.map(|old| &old.annotations);
        let consent = match Consent::to_edit(facts, bearer, before, &new.annotations).await? {
            Consent::Given(reason) if is_noted_by_a_keeper(facts, &retained, &reason).await? => {
                Consent::lacking_new_reason(Some(&reason))
            }
            consent => consent,
        };
        consent.decide(&harm, Some(warning))
    };
    if !verdict.findings.is_empty() {
        return Ok(verdict);
    }
    let fix = Some("Retain and delete its object, make this change, and apply it again");
    let checks = Vec::from_iter(objects.iter().map(|object| guard_storing_with_fix(facts, object, fix)));
    let storing = Verdict::from(stream::iter(checks).buffered(16).try_collect::<()>().await);
    Ok(if storing.findings.is_empty() { verdict.and(storing) } else { storing })
}

/// The controller's write of `status.url`. It can bring no reason of its own, so it has consent only if it follows an edit that had.
async fn guard_new_url(
    facts: Facts<'_>,
    bearer: Bearer<'_>,
    old: &ControlPlane,
    new: &ControlPlane,
) -> Checked<Verdict> {
    let mut retained = only_retained(&objects_under(facts, bearer).await?);
    retained.retain(|object| object.mirrored(Mirror::Url).any(|recorded| recorded != new.url));
    if new.url.is_empty()
        || retained.is_empty()
        || (!old.has_url_of_spec() && consent::is_in_force(facts, bearer, &new.annotations).await?)
    {
        return Ok(Verdict::default());
    }
    let text = format!(
        "another URL would replace {}. To keep them, delete their objects, and apply them again once the control plane has its new URL",
        list(&retained, "retained target")
    );
    Ok(Verdict::from(Code::WouldDelete.because(text)).and(Effect::Replace(Replacement::ControlPlane)))
}

/// Version 0.3.0 stored a control plane's reason in the ownerships of its keys.
async fn is_noted_by_a_keeper(facts: Facts<'_>, objects: &[Arc<Object>], reason: &str) -> Answer<bool> {
    for object in objects {
        let ownerships = facts.cluster.ownerships_of(object).await?;
        let mut kept = ownerships.iter().filter_map(|ownership| ownership.status.kept_secret.as_ref());
        if kept.any(|secret| secret.control_plane_consent.as_deref() == Some(reason)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The objects whose controller compares this control plane with what it recorded. A held one is safe.
async fn objects_under(facts: Facts<'_>, plane: Bearer<'_>) -> Answer<Vec<Arc<Object>>> {
    let mut objects = Vec::new();
    for kind in &facts.config.kinds {
        if kind.mirrors.values().any(|mirror| *mirror == Mirror::Url) {
            objects.extend(facts.cluster.objects(kind, Some(plane.namespace)).await?);
        }
    }
    objects.retain(|object| {
        object.manages_but_for_auto_detach()
            && !object.terminating
            && &*object.identity.control_plane == plane.name
            && object.has_recorded_target()
    });
    Ok(precedence::all_as_raised(facts, objects).await)
}

fn only_retained(objects: &[Arc<Object>]) -> Vec<Arc<Object>> {
    objects.iter().filter(|object| object.means_to_retain()).cloned().collect()
}

/// Such as `2 targets (provisioner-key "ci", provisioner-key "nightly")`.
fn list(objects: &[Arc<Object>], noun: &str) -> String {
    let name = |object: &Arc<Object>| match object.declared() {
        Some(declared) => format!("{} {}", declared.target_type, Quoted(&declared.name)),
        None => object.describe_target(),
    };
    format!("{} ({})", count(objects.len(), noun), first_few(&Vec::from_iter(objects.iter().map(name))))
}
