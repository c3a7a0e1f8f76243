//! The one place that decides which findings warn mode turns into warnings. Any other finding refuses the request in every mode.

use crate::config::Mode;
use crate::model::{
    Answer, ControlPlane, Holder, Identity, Left, Mirror, Object, Ownership, Reference, TargetId, Unavailable,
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
    let deployment = tenancy::deployment(facts, new, Freshness::Fresh).await?;
    for aim in &aims {
        let may_destroy = match aim {
            // Without a type, nothing could check the ID again when the object is deleted.
            Aim::Id(_) => {
                !new.means_to_keep() || new.kind.replaces_what_it_finds() || new.kind.target_type.is_none()
            }
            Aim::Name(_) => new.kind.replaces_what_it_finds(),
        };
        let (by, stand_in) = aim.as_object(new);
        let is_harmed = |twin: &Object| may_destroy || by == By::Id || twin.means_to_keep();
        if twins::twin(facts, &stand_in, by, is_harmed).await?.is_some()
            || (may_destroy && may_exist(facts, deployment.as_deref(), aim, &stand_in).await?)
        {
            return Ok(true);
        }
    }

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
            && aims.iter().any(|aim| aim.is_for(new, ownership))
            && is_left_retained(ownership)
    };
    Ok(!facts.cluster.ownerships(&retains_an_aim).await?.is_empty())
}

/// A configured deployment may be a control plane's Coder, whose ownerships were written before it was configured.
fn may_be_one_coder(a: &str, b: &str) -> bool {
    a == b || ControlPlane::of_deployment(a).is_some() != ControlPlane::of_deployment(b).is_some()
}

/// Whether Coder may have a target there. The command line never asks Coder, and lists that check as not run.
async fn may_exist(facts: Facts<'_>, deployment: Option<&str>, aim: &Aim, stand_in: &Object) -> Answer<bool> {
    let (Aim::Name(_), Some(deployment)) = (aim, deployment) else { return Ok(true) };
    let Some(declared) = stand_in.declared() else { return Ok(false) };
    match facts.coder.target_by_name(deployment, &declared).await {
        Err(Unavailable::Offline(_)) => Ok(false),
        answer => Ok(answer?.is_some()),
    }
}

/// One way by which a controller can reach a target.
#[derive(PartialEq)]
enum Aim {
    Id(TargetId),
    Name(Identity),
}

/// The name that an object declares, the name in its status, and any ID that is in `adopt` or in status.
fn aims(object: &Object) -> Vec<Aim> {
    let Identity { name, organization, owner, .. } = &object.identity;
    let recorded = |property, declared: &str| object.mirrored(property).next().unwrap_or(declared).into();
    let in_status = Identity {
        name: recorded(Mirror::Name, name),
        organization: recorded(Mirror::Organization, organization),
        owner: recorded(Mirror::Owner, owner),
        ..object.identity.clone()
    };
    let in_lists =
        object.recorded.iter().flatten().flat_map(|json| json.split('"').filter_map(TargetId::parse));
    let ids = in_lists.chain(object.id()).chain(object.annotations.adopt()).map(Aim::Id);
    let names = [object.identity.clone(), in_status].map(Aim::Name);
    ids.chain(names.into_iter().filter(|_| object.kind.target_type.is_some())).collect()
}

impl Aim {
    /// A copy of the object that stands for only this aim, and how to compare it with others.
    fn as_object(&self, object: &Object) -> (By, Object) {
        let blank = Object {
            recorded_id: None,
            annotations: Default::default(),
            recorded: Vec::new(),
            ..object.clone()
        };
        match self {
            Self::Id(id) => (By::Id, Object { recorded_id: Some(id.to_string().into()), ..blank }),
            Self::Name(identity) => (By::Name, Object { identity: identity.clone(), ..blank }),
        }
    }

    /// An ownership whose organization is spelt in another way may be for the same target, so it counts.
    fn is_for(&self, object: &Object, ownership: &Ownership) -> bool {
        let target = &ownership.spec.target;
        let may_be_in = |organization: &str| {
            let (ours, theirs) = (Reference::organization(organization), target.organization.as_deref());
            theirs.is_none_or(|theirs| ours.same_as(&Reference::organization(theirs)) != Some(false))
        };
        object.kind.target_type == Some(target.target_type)
            && match self {
                Self::Id(id) => *id == target.id,
                Self::Name(Identity { name, organization, .. }) => {
                    target.target_type.unique_name(name) == target.target_type.unique_name(&target.name)
                        && may_be_in(organization)
                }
            }
    }
}
