//! "The same target", for the webhook, `audit` and LifecycleStatus alike. A twin of an object is another object that
//! holds the same target, by its ID, by the name that it declares or by the name in its status. Controllers delete by name,
//! so each can destroy the other's.

use std::sync::Arc;

use super::{Facts, Freshness, NoCoder, WHICH_CONTROL_PLANE, tenancy};
use crate::config::Deployment;
use crate::model::{
    Answer, ControlPlane, Mirror, Object, TargetId, TargetKey, TargetKeys, Unavailable, base_url,
};

/// How two objects are compared.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum By {
    Id,
    Name,
}

/// Finds a twin that `is_wanted` accepts. An object that may be a twin counts as one.
pub async fn twin(
    facts: Facts<'_>,
    object: &Object,
    by: By,
    is_wanted: impl Fn(&Object) -> bool,
) -> Answer<Option<Arc<Object>>> {
    let mut outcome = Ok(None);
    for cached in candidates(facts, object, by).await? {
        match same_target(facts, object, by, &cached, Freshness::Fresh).await {
            Ok(Some(false)) => continue,
            Ok(_) => {}
            // A twin that is found later is the better reason to refuse.
            Err(cause) => {
                outcome = if is_wanted(&cached) { Err(cause) } else { outcome };
                continue;
            }
        }
        // The cache may not know yet that it has been retained, detached or deleted.
        let stored =
            facts.cluster.object(&cached.kind, &cached.namespace, &cached.name, Freshness::Fresh).await?;
        let is_still_twin = |other: &Arc<Object>| match by {
            By::Id => other.managed_id() == cached.managed_id(),
            By::Name => other.holds_target() && views(other).any(|view| view.identity == cached.identity),
        };
        if let Some(twin) = stored.filter(|other| is_still_twin(other) && is_wanted(other)) {
            return Ok(Some(twin));
        }
    }
    outcome
}

/// Whether the object certainly has a twin among those that the cluster has loaded.
pub async fn has_twin(facts: Facts<'_>, object: &Object, by: By) -> bool {
    for other in candidates(facts, object, by).await.unwrap_or_default() {
        if same_target(facts, object, by, &other, Freshness::Cached).await == Ok(Some(true)) {
            return true;
        }
    }
    false
}

/// The object as it is declared, and as its status has it if that differs.
fn views(object: &Arc<Object>) -> impl Iterator<Item = Arc<Object>> {
    [Arc::clone(object)].into_iter().chain(object.as_recorded().map(Arc::new))
}

/// The other objects that have the same ID, or the same name in an organization that may be the same.
async fn candidates(facts: Facts<'_>, object: &Object, by: By) -> Answer<Vec<Arc<Object>>> {
    let mut candidates = Vec::new();
    let Some(target_type) = object.kind.target_type else { return Ok(candidates) };
    let key = match by {
        By::Id => object.id().map(|id| TargetKey::of_id(target_type, id)),
        By::Name => object.declared().as_ref().map(TargetKey::of_name),
    };
    for keys in key.into_iter().flat_map(TargetKey::possible_aliases) {
        let found = facts.cluster.candidates(target_type, keys.clone()).await?;
        let has_name =
            |view: &Arc<Object>| TargetKeys::of(view).name.is_some_and(|name| keys.contains(&name));
        match by {
            By::Id => candidates.extend(found),
            By::Name => candidates.extend(found.iter().flat_map(views).filter(has_name)),
        }
    }
    candidates.retain(|other| !other.has_same_key(object));
    // A control plane is a deployment for its own namespace alone, and thousands of namespaces may use one name.
    let is_near = |other: &Arc<Object>| other.namespace == object.namespace || has_same_url(object, other);
    if !candidates.iter().all(is_near) && is_under_own_deployment(facts, object).await {
        candidates.retain(is_near);
    }
    Ok(candidates)
}

/// An object that means to keep the same recorded ID under another namespace's control plane, which may share this one's Coder.
/// That is too little to refuse it a name or an ownership, but enough not to destroy the target.
pub async fn keeper_elsewhere(facts: Facts<'_>, object: &Object) -> Answer<Option<Arc<Object>>> {
    let Some((target_type, id)) = object.kind.target_type.zip(object.managed_id()) else {
        return Ok(None);
    };
    let key = TargetKey::of_id(target_type, id);
    let mut others = facts.cluster.candidates(target_type, key..=key).await?.into_iter();
    let keeper = others.find(|other| other.namespace != object.namespace && other.means_to_keep());
    Ok(match keeper {
        Some(keeper) if is_under_own_deployment(facts, object).await => Some(keeper),
        _ => None,
    })
}

/// Whether the object's deployment is a control plane, and not a configured one.
async fn is_under_own_deployment(facts: Facts<'_>, object: &Object) -> bool {
    let deployment = tenancy::deployment(facts, object, Freshness::Fresh).await;
    deployment.is_ok_and(|name| name.is_some_and(|name| ControlPlane::of_deployment(&name).is_some()))
}

/// Whether one of the [`candidates`] has the object's target, or `None` if nobody can tell.
async fn same_target(
    facts: Facts<'_>,
    object: &Object,
    by: By,
    other: &Object,
    freshness: Freshness,
) -> Answer<Option<bool>> {
    let is_beside = object.namespace == other.namespace && has_same_references(object, other);
    if (is_beside || has_same_url(object, other)) && same_scope(object, other) == Some(true) {
        return Ok(Some(true));
    }
    let ours = tenancy::deployment(facts, object, freshness).await?;
    // No request may wait for another namespace's control plane, or use its token.
    let theirs = match tenancy::deployment(Facts { coder: &NoCoder, ..facts }, other, Freshness::Cached).await
    {
        Err(Unavailable::Offline(WHICH_CONTROL_PLANE)) => None,
        answer => answer?,
    };
    let share_a_coder = match (ours.as_deref(), theirs.as_deref()) {
        (Some(ours), Some(theirs)) => ours == theirs,
        (ours, theirs) => {
            by == By::Id || has_same_references(object, other) || {
                let (ours, theirs) =
                    (coders(facts, object, ours).await?, coders(facts, other, theirs).await?);
                ours.iter().any(|coder| theirs.contains(coder))
            }
        }
    };
    if by == By::Id || !share_a_coder {
        return Ok(Some(share_a_coder));
    }
    // Coder is asked last, so that a DELETE depends on it as rarely as possible.
    let answer = same_scope(object, other);
    let (None, Some((deployment, declared))) = (answer, ours.zip(object.declared())) else {
        return Ok(answer);
    };
    let spellings = TargetKey::spellings(&declared, &facts.coder.scope(&deployment, &declared).await?);
    Ok(Some(TargetKeys::of(other).name.is_some_and(|key| spellings.contains(&key))))
}

/// What is known of the Coder that an object's controller calls: its URLs, and the deployments that are there.
async fn coders(facts: Facts<'_>, object: &Object, deployment: Option<&str>) -> Answer<Vec<String>> {
    let declared = Some(&*object.identity.url).filter(|url| !url.is_empty());
    let mut urls: Vec<String> = object.mirrored(Mirror::Url).chain(declared).map(str::to_owned).collect();
    // A control plane's URL follows from its namespace and name, so only a deployment's aliases can link two of them.
    if urls.is_empty() && !facts.config.deployments.is_empty() {
        urls.extend(tenancy::control_plane(facts, object).await?.map(|plane| plane.url));
    }
    let is_there = |configured: &Deployment| urls.iter().any(|url| configured.is_at(url));
    let deployments = facts.config.deployments.iter().filter(|(_, configured)| is_there(configured));
    let names = deployments.map(|(name, _)| name.as_str()).chain(deployment).map(str::to_owned);
    Ok(names.chain(urls.iter().filter_map(|url| Some(base_url(url).ok()?.into()))).collect())
}

/// Controllers call such a URL as it is written, whichever control plane claims it.
fn has_same_url(a: &Object, b: &Object) -> bool {
    base_url(&a.identity.url).is_ok_and(|ours| base_url(&b.identity.url) == Ok(ours))
}

/// Whether both name the same URL, or the same control plane in one namespace, or neither.
fn has_same_references(a: &Object, b: &Object) -> bool {
    let (ours, theirs) = (&a.identity, &b.identity);
    (&ours.url, &ours.control_plane) == (&theirs.url, &theirs.control_plane)
        && (ours.control_plane.is_empty() || a.namespace == b.namespace)
}

/// Whether two objects' names are in the same organization, or of the same owner. `None` if only Coder can tell.
fn same_scope(a: &Object, b: &Object) -> Option<bool> {
    let (ours, theirs) = (a.declared()?, b.declared()?);
    let (Some(our_scope), Some(their_scope)) = (ours.unique_within(), theirs.unique_within()) else {
        return Some(true);
    };
    let property = if ours.target_type.has_owner() { Mirror::Owner } else { Mirror::Organization };
    let recorded_id = |object: &Object| object.mirrored(property).find_map(TargetId::parse);
    our_scope.same_as(their_scope).or_else(|| Some(recorded_id(a)? == recorded_id(b)?))
}
