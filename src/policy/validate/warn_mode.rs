//! The one place that decides which findings warn mode turns into warnings. Any other finding refuses the request in every mode.

use crate::config::Mode;
use crate::model::{
    Answer, ControlPlane, Holder, Identity, Left, Mirror, Object, Ownership, Reference, TargetId,
};
use crate::policy::twins::{self, By};
use crate::policy::{Facts, Freshness, Verdict, Write, tenancy};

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
        Firmness::SoftIfHarmless(write) => reaches_retained(facts, write).await == Ok(false),
    };
    if is_soft { softened(verdict) } else { verdict }
}

pub fn softened(mut verdict: Verdict) -> Verdict {
    verdict.findings.iter_mut().for_each(|finding| finding.is_soft = true);
    verdict
}

async fn reaches_retained(facts: Facts<'_>, write: Write<'_>) -> Answer<bool> {
    let Write { old, new, .. } = write;
    // A write that only goes on with what the object had before is left to warn mode.
    let had = old.filter(|_| !write.starts_to_manage()).map(aims).unwrap_or_default();
    let mut aims = aims(new);
    aims.retain(|(by, aim)| {
        !had.iter()
            .any(|(its, earlier)| its == by && (earlier.id(), &earlier.identity) == (aim.id(), &aim.identity))
    });
    if aims.is_empty() || new.observes() {
        return Ok(false);
    }
    for (by, aim) in &aims {
        if twins::twin(facts, aim, *by, Object::means_to_keep).await?.is_some() {
            return Ok(true);
        }
    }
    let deployment = tenancy::deployment(facts, new, Freshness::Fresh).await?;
    // The leader releases an ownership some time after its holder has let go.
    let is_left_retained = |ownership: &Ownership| {
        let Holder { namespace, uid, .. } = &ownership.spec.holder;
        let is_held = facts
            .cluster
            .cached_objects(namespace)
            .iter()
            .any(|holder| holder.uid == *uid && holder.holds_target());
        ownership.retains_target()
            || !(ownership.is_released() || is_held || facts.cluster.departure(uid) == Some(Left::Leaked))
    };
    let retains_an_aim = |ownership: &Ownership| {
        ownership.spec.holder.uid != new.uid
            && deployment
                .as_ref()
                .is_none_or(|ours| may_be_one_coder(ours, &ownership.spec.target.deployment))
            && aims.iter().any(|(by, aim)| is_for(ownership, *by, aim))
            && is_left_retained(ownership)
    };
    Ok(!facts.cluster.ownerships(&retains_an_aim).await?.is_empty())
}

/// A configured deployment may be a control plane's Coder, whose ownerships were written before it was configured.
fn may_be_one_coder(a: &str, b: &str) -> bool {
    a == b || ControlPlane::of_deployment(a).is_some() != ControlPlane::of_deployment(b).is_some()
}

/// The targets that a controller could reach for an object: the one that it declares, the one that its status names,
/// and any whose ID is in `adopt` or in status. Each is given as a copy of the object that stands for only that target.
fn aims(object: &Object) -> Vec<(By, Object)> {
    let Identity { name, organization, owner, .. } = &object.identity;
    let recorded = |property, declared: &str| object.mirrored(property).next().unwrap_or(declared).into();
    let in_status = Identity {
        name: recorded(Mirror::Name, name),
        organization: recorded(Mirror::Organization, organization),
        owner: recorded(Mirror::Owner, owner),
        ..object.identity.clone()
    };
    let blank =
        Object { recorded_id: None, annotations: Default::default(), recorded: Vec::new(), ..object.clone() };
    let names =
        [object.identity.clone(), in_status].map(|identity| (By::Name, Object { identity, ..blank.clone() }));
    let in_lists =
        object.recorded.iter().flatten().flat_map(|json| json.split('"').filter_map(TargetId::parse));
    let ids = in_lists.chain(object.id()).chain(object.annotations.adopt());
    let ids = ids.map(|id| (By::Id, Object { recorded_id: Some(id.to_string().into()), ..blank.clone() }));
    ids.chain(names).filter(|(_, aim)| aim.kind.target_type.is_some()).collect()
}

/// An ownership whose organization is spelt in another way may be for the same target, so it counts.
fn is_for(ownership: &Ownership, by: By, aim: &Object) -> bool {
    let target = &ownership.spec.target;
    let has_its_name = aim.declared().is_some_and(|declared| {
        let organizations =
            declared.organization.zip(target.organization.as_deref().map(Reference::organization));
        target.target_type.unique_name(&declared.name) == target.target_type.unique_name(&target.name)
            && organizations.is_none_or(|(ours, theirs)| ours.same_as(&theirs) != Some(false))
    });
    aim.kind.target_type == Some(target.target_type)
        && if by == By::Id { aim.id() == Some(target.id) } else { has_its_name }
}
