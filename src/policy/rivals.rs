//! Finds rivals. A rival of an object is another managing object with the same target in the same deployment.

use std::sync::Arc;

use super::{Evaluator, Freshness, Tenancy};
use crate::config::Config;
use crate::model::{Answer, Object, TargetKey, TargetKeys};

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

impl Evaluator<'_> {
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
