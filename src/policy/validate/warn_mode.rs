//! The one place that decides which findings warn mode turns into warnings. Any other finding refuses the request in every mode.

use crate::config::Mode;
use crate::model::{
    Answer, ControlPlane, Holder, Identity, Left, Mirror, Object, Ownership, Reference, TargetId, Unavailable,
};
use crate::policy::tenancy::{self, Lookup};
use crate::policy::twins::{self, By};
use crate::policy::{Facts, Freshness, Verdict, Write};

/// What warn mode does with the findings of one check.
#[derive(Clone, Copy)]
pub enum Firmness<'a> {
    /// It refuses the request, even if the check only got no answer.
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
    aims.retain(|aim| {
        !had.iter().any(|earlier| (earlier.id(), &earlier.identity) == (aim.id(), &aim.identity))
    });
    if aims.is_empty() || new.observes() {
        return Ok(false);
    }
    for aim in &aims {
        let is_harmful = match aim.id() {
            // Without a type, nothing could check the ID again when the object is deleted.
            Some(_) => {
                let may_destroy = !new.means_to_keep()
                    || new.kind.replaces_what_it_finds()
                    || new.kind.target_type.is_none();
                may_destroy || twins::twin(facts, aim, By::Id, |_| true).await?.is_some()
            }
            None if new.kind.replaces_what_it_finds() => may_be_taken(facts, aim).await?,
            None => twins::twin(facts, aim, By::Name, Object::means_to_keep).await?.is_some(),
        };
        if is_harmful {
            return Ok(true);
        }
    }
    let deployment = tenancy::deployment(facts, new, Freshness::Fresh).await?;
    let retains_an_aim = |ownership: &Ownership| {
        let theirs = &ownership.spec.target.deployment;
        ownership.spec.holder.uid != new.uid
            && deployment.as_ref().is_none_or(|ours| may_be_one_coder(ours, theirs))
            && aims.iter().any(|aim| is_for(ownership, aim))
            && is_left_retained(facts, ownership)
    };
    Ok(!facts.cluster.ownerships(&retains_an_aim).await?.is_empty())
}

/// The command line never asks Coder, and lists that check as not run.
async fn may_be_taken(facts: Facts<'_>, aim: &Object) -> Answer<bool> {
    let Some(lookup) = Lookup::of(facts, aim).await? else { return Ok(aim.declared().is_some()) };
    let is_in_coder = match lookup.by_name().await {
        Err(Unavailable::Offline(_)) => false,
        answer => answer?.is_some(),
    };
    Ok(is_in_coder || twins::twin(facts, aim, By::Name, |_| true).await?.is_some())
}

/// The leader releases an ownership only some time after its holder has let go.
fn is_left_retained(facts: Facts<'_>, ownership: &Ownership) -> bool {
    let Holder { namespace, uid, .. } = &ownership.spec.holder;
    let objects = facts.cluster.cached_objects(namespace);
    let is_in_use = objects.iter().any(|holder| holder.uid == *uid && holder.holds_target());
    ownership.retains_target()
        || !(ownership.is_released() || is_in_use || facts.cluster.departure(uid) == Some(Left::Leaked))
}

/// A configured deployment may be a control plane's Coder, whose ownerships were written before it was configured.
fn may_be_one_coder(a: &str, b: &str) -> bool {
    a == b || ControlPlane::of_deployment(a).is_some() != ControlPlane::of_deployment(b).is_some()
}

/// The targets that a controller could reach for an object: the one that it declares, the one that its status names,
/// and any whose ID is in `adopt` or in status. Each is a copy of the object that has only that name or that ID.
fn aims(object: &Object) -> Vec<Object> {
    let Identity { name, organization, owner, .. } = &object.identity;
    let recorded = |property, declared: &str| object.mirrored(property).next().unwrap_or(declared).into();
    let in_status = Identity {
        name: recorded(Mirror::Name, name),
        organization: recorded(Mirror::Organization, organization),
        owner: recorded(Mirror::Owner, owner),
        ..object.identity.clone()
    };
    let bare = Object {
        recorded_id: None,
        resumes: None,
        annotations: Default::default(),
        recorded: Vec::new(),
        ..object.clone()
    };
    let names = [object.identity.clone(), in_status].map(|identity| Object { identity, ..bare.clone() });
    let in_lists =
        object.recorded.iter().flatten().flat_map(|json| json.split('"').filter_map(TargetId::parse));
    let ids = in_lists.chain(object.id()).chain(object.annotations.adopt());
    ids.map(|id| Object { recorded_id: Some(id.to_string().into()), ..bare.clone() }).chain(names).collect()
}

/// An ownership whose organization is spelt in another way may be for the same target, so it counts.
fn is_for(ownership: &Ownership, aim: &Object) -> bool {
    let target = &ownership.spec.target;
    let has_its_name = aim.declared().is_some_and(|declared| {
        let organizations =
            declared.organization.zip(target.organization.as_deref().map(Reference::organization));
        target.target_type.unique_name(&declared.name) == target.target_type.unique_name(&target.name)
            && organizations.is_none_or(|(ours, theirs)| ours.same_as(&theirs) != Some(false))
    });
    aim.kind.target_type == Some(target.target_type) && aim.id().map_or(has_its_name, |id| id == target.id)
}
