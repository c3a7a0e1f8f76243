//! What warn mode does with a finding. Each check's line in a list gives its [`Firmness`], and [`soften`] applies that. A finding
//! that has not been softened refuses the request in every mode.

use crate::config::Mode;
use crate::model::{
    Answer, ControlPlane, Holder, Identity, Left, Object, Ownership, Reference, TargetId, Unavailable,
};
use crate::policy::tenancy::{self, Lookup};
use crate::policy::twins::{self, By};
use crate::policy::{Facts, Freshness, Verdict, Write};

/// What warn mode does with the findings of one check.
#[derive(Clone, Copy)]
pub enum Firmness<'a> {
    /// It softens none, so they refuse the request even if the check only got no answer. A list inside it may have softened its own.
    Firm,
    /// It warns. This is for a mistake that can cost no target but the object's own, and none that is retained.
    Soft,
    /// It warns unless this write could harm somebody else's target. This is for the checks that keep it away from those.
    SoftIfHarmless(Write<'a>),
}

pub async fn soften(facts: Facts<'_>, firmness: Firmness<'_>, verdict: Verdict) -> Verdict {
    if facts.mode == Mode::Enforce || verdict.findings.is_empty() {
        return verdict;
    }
    let is_soft = match firmness {
        Firmness::Firm => false,
        Firmness::Soft => true,
        Firmness::SoftIfHarmless(write) => may_harm(facts, write).await == Ok(false),
    };
    if is_soft { softened(verdict) } else { verdict }
}

pub fn softened(mut verdict: Verdict) -> Verdict {
    verdict.findings.iter_mut().for_each(|finding| finding.is_soft = true);
    verdict
}

/// Whether the write could hand a retained target to another object, or destroy one that is not its object's.
async fn may_harm(facts: Facts<'_>, write @ Write { old, new, .. }: Write<'_>) -> Answer<bool> {
    // A write that only goes on with what the object had before harms nothing more.
    let had = old.filter(|_| !write.starts_to_manage()).map(aims).unwrap_or_default();
    let mut aims = aims(new);
    aims.retain(|aim| !had.contains(aim));
    if aims.is_empty() || new.observes() {
        return Ok(false);
    }
    for aim in &aims {
        // Once an object has an ID, later writes that break no rule can delete that target.
        let Aim::Name(identity) = aim else { return Ok(true) };
        let named = Object { identity: identity.clone(), recorded: Vec::new(), ..new.clone() };
        let replaces = new.kind.replaces_what_it_finds();
        if twins::twin(facts, &named, By::Name, |twin| replaces || twin.means_to_keep()).await?.is_some()
            || is_left_retained(facts, &named).await?
            || (replaces && may_be_in_coder(facts, &named).await?)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// One way by which a controller can reach a target.
#[derive(PartialEq)]
enum Aim {
    Id(TargetId),
    Name(Identity),
}

/// Any ID that is in `adopt` or in status, the name that the object declares, and the name in its status.
fn aims(object: &Object) -> Vec<Aim> {
    let in_status = object.as_recorded().map(|recorded| recorded.identity);
    let in_lists =
        object.recorded.iter().flatten().flat_map(|json| json.split('"').filter_map(TargetId::parse));
    let ids = in_lists.chain(object.id()).chain(object.annotations.adopt());
    ids.map(Aim::Id).chain([object.identity.clone()].into_iter().chain(in_status).map(Aim::Name)).collect()
}

/// Whether the Coder that its controller calls may have the object's name.
async fn may_be_in_coder(facts: Facts<'_>, object: &Object) -> Answer<bool> {
    let Some(lookup) = Lookup::of(facts, object).await? else { return Ok(object.declared().is_some()) };
    if tenancy::check_control_plane(facts, object, &lookup.tenancy.deployment).await.is_err() {
        return Ok(true);
    }
    match lookup.by_name().await {
        // The command line never asks Coder, and lists that check as not run.
        Err(Unavailable::Offline(_)) => Ok(false),
        answer => Ok(answer?.is_some()),
    }
}

/// Whether another object has left a target of this name retained.
async fn is_left_retained(facts: Facts<'_>, object: &Object) -> Answer<bool> {
    let Some(declared) = object.declared() else { return Ok(false) };
    let deployment = tenancy::deployment(facts, object, Freshness::Fresh).await?;
    // A configured deployment may be a control plane's Coder, and an organization may be spelt in another way.
    let is_control_plane = |deployment: &str| ControlPlane::of_deployment(deployment).is_some();
    let may_be_its = |ownership: &Ownership| {
        let (target, of) = (&ownership.spec.target, declared.target_type);
        let organization = target.organization.as_deref().map(Reference::organization);
        (target.target_type, of.unique_name(&target.name)) == (of, of.unique_name(&declared.name))
            && organization
                .zip(declared.organization.as_ref())
                .is_none_or(|(theirs, ours)| ours.same_as(&theirs) != Some(false))
            && deployment.as_ref().is_none_or(|ours| {
                *ours == target.deployment || is_control_plane(ours) != is_control_plane(&target.deployment)
            })
    };
    Ok(facts.cluster.ownerships(&may_be_its).await?.iter().any(|ownership| {
        let Holder { namespace, uid, .. } = &ownership.spec.holder;
        // The leader releases an ownership only some time after its holder has let go.
        let objects = facts.cluster.cached_objects(namespace);
        let is_in_use = objects.iter().any(|holder| holder.uid == *uid && holder.holds_target());
        let has_just_left = !(ownership.is_released() || is_in_use) && ownership.left() == Left::Retained;
        *uid != object.uid && (ownership.retains_target() || has_just_left)
    }))
}
