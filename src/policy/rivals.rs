//! Finds rivals. A rival of an object is another managing object with the same target in the same deployment.

use std::sync::Arc;

use super::{Evaluator, Freshness, Tenancy};
use crate::config::Config;
use crate::model::{Answer, Declared, Object, TargetKey, TargetKeys};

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
    /// either object's target destroys the other's.
    pub(super) async fn retaining_twin(self, object: &Object) -> Answer<Option<Arc<Object>>> {
        let Some(declared) = object.declared() else { return Ok(None) };
        let key = TargetKey::of_name(&declared);
        for cached in self.cluster.candidates(declared.target_type, key).await? {
            if cached.has_same_key(object) || !self.may_share_name(object, &declared, &cached).await? {
                continue;
            }
            // The cache may not know yet that it has been retained, detached or deleted.
            let stored =
                self.cluster.object(&cached.kind, &cached.namespace, &cached.name, Freshness::Fresh).await?;
            if let Some(twin) =
                stored.filter(|it| it.identity == cached.identity && it.manages() && it.means_to_keep())
            {
                return Ok(Some(twin));
            }
        }
        Ok(None)
    }

    /// Coder is asked only if the two spell their organization or owner in different ways.
    async fn may_share_name(self, object: &Object, declared: &Declared, other: &Object) -> Answer<bool> {
        let Some(theirs) = other.declared() else { return Ok(false) };
        let is_same_scope = match (declared.unique_within(), theirs.unique_within()) {
            (Some(ours), Some(theirs)) => ours.same_as(theirs),
            _ => Some(true),
        };
        if is_same_scope == Some(false) || !share_a_coder(self.config, object, other) {
            return Ok(false);
        }
        let (None, Some(deployment)) = (is_same_scope, deployment_of(self.config, object)) else {
            return Ok(true);
        };
        let scope = self.coder.scope(deployment, declared).await?;
        Ok(TargetKey::spellings(declared, &scope).contains(&TargetKey::of_name(&theirs)))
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
