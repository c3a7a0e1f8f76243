//! Finds rivals. A rival of an object is another managing object with the same target in the same deployment.

use std::sync::Arc;

use super::{Evaluator, Freshness, Tenancy};
use crate::config::Config;
use crate::model::{Answer, Declared, Mirror, Object, TargetId, TargetKey, TargetKeys};

/// The deployment in which an object's target keys count.
pub fn deployment_of<'a>(config: &'a Config, object: &Object) -> Option<&'a str> {
    Tenancy::of(config, object).map(|tenancy| tenancy.deployment)
}

/// Whether `other` is a rival of `object` for one of these keys.
pub fn is_rival(config: &Config, object: &Object, keys: &[TargetKey], other: &Object) -> bool {
    // Deployments are compared last, because finding one means matching every tenant entry.
    !other.has_same_key(object)
        && TargetKeys::of(other).iter().any(|key| keys.contains(&key))
        && deployment_of(config, object).is_some_and(|ours| deployment_of(config, other) == Some(ours))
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

/// Whether the controllers of both objects call the same Coder. Where no tenant entry says, that is so for objects
/// which name the same URL, or the same control plane in one namespace.
fn share_a_coder(config: &Config, a: &Object, b: &Object) -> bool {
    if let (Some(ours), Some(theirs)) = (deployment_of(config, a), deployment_of(config, b)) {
        return ours == theirs;
    }
    let (ours, theirs) = (&a.identity, &b.identity);
    ours.url == theirs.url
        && ours.control_plane == theirs.control_plane
        && (ours.control_plane.is_empty() || a.namespace == b.namespace)
}

impl Evaluator<'_> {
    /// A twin is another managing object that declares the same name. Controllers delete by name, so destroying
    /// either object's target destroys the other's. This finds one that does or does not mean to keep the target.
    pub(super) async fn twin(self, object: &Object, that_keeps: bool) -> Answer<Option<Arc<Object>>> {
        let Some(declared) = object.declared() else { return Ok(None) };
        let is_wanted = |other: &Object| other.manages() && other.means_to_keep() == that_keeps;
        for cached in self.cluster.candidates(declared.target_type, TargetKey::of_name(&declared)).await? {
            let is_same_scope = match same_scope(object, &cached) {
                _ if cached.has_same_key(object) => false,
                Some(false) => false,
                Some(true) => share_a_coder(self.config, object, &cached),
                // Coder is asked last, so that a DELETE depends on it as rarely as possible.
                None => {
                    is_wanted(&cached)
                        && share_a_coder(self.config, object, &cached)
                        && self.ask_coder(object, &declared, &cached).await?
                }
            };
            if is_same_scope {
                // The cache may not know yet that it has been retained, detached or deleted.
                let stored = self
                    .cluster
                    .object(&cached.kind, &cached.namespace, &cached.name, Freshness::Fresh)
                    .await?;
                if let Some(twin) = stored.filter(|it| it.identity == cached.identity && is_wanted(it)) {
                    return Ok(Some(twin));
                }
            }
        }
        Ok(None)
    }

    /// Whether two spellings stand for one organization or owner. With no deployment to ask, they may.
    async fn ask_coder(self, object: &Object, declared: &Declared, other: &Object) -> Answer<bool> {
        let Some(deployment) = deployment_of(self.config, object) else { return Ok(true) };
        let spellings = TargetKey::spellings(declared, &self.coder.scope(deployment, declared).await?);
        Ok(TargetKeys::of(other).name.is_some_and(|key| spellings.contains(&key)))
    }

    pub(super) async fn rival(self, object: &Object, keys: &[TargetKey]) -> Answer<Option<Arc<Object>>> {
        let Some(target_type) = object.kind.target_type else { return Ok(None) };
        let is_rival = |other: &Arc<Object>| is_rival(self.config, object, keys, other);
        // The spellings of one name stand together and share an index, so one search covers them all.
        for spellings in keys.chunk_by(|a, b| a.index == b.index) {
            for cached in
                self.cluster.candidates(target_type, spellings[0]).await?.into_iter().filter(is_rival)
            {
                // The cache may not know yet that it was deleted or detached.
                let stored =
                    self.cluster.object(&cached.kind, &cached.namespace, &cached.name, Freshness::Fresh);
                if let Some(rival) = stored.await?.filter(is_rival) {
                    return Ok(Some(rival));
                }
            }
        }
        Ok(None)
    }
}
