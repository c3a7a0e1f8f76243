//! One reconcile of an object, and what the caches can tell about it without a call to the API server.

use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;

use super::{Cluster, GuardedSecret, Live};
use crate::config::Config;
use crate::model::{Answer, ControlPlane, Object, ObjectKey, Ownership};
use crate::policy::steps::Occasion;
use crate::policy::tenancy::Tenancy;
use crate::policy::{ClusterFacts, Facts, Freshness, precedence};

/// How often a claim on a target is looked at. One whose write never lands causes no change that a watch could see.
const CLAIM_RECHECK: Duration = Duration::from_secs(5);

impl Live<'_> {
    /// Binds, releases or undoes each ownership that names the object, and then takes the steps that are due for the object
    /// itself. Returns how long to wait for the next, if any.
    pub async fn reconcile(&self, facts: Facts<'_>, key: &ObjectKey) -> Answer<Option<Duration>> {
        let Some(like) = named(facts.config, key) else { return Ok(None) };
        // These are older than the read of the object, so a write that is based on both conflicts with any newer claim.
        let ownerships = self.ownerships_of(&like).await?;
        let stored = self.read_object(&like).await?.map(|(object, ..)| object);
        let mut recheck = None;
        for ownership in ownerships {
            match self.cluster.settled(&ownership, stored.as_ref()) {
                Some(next) if next == *ownership => {
                    recheck = recheck.or(next.status.claim.map(|_| CLAIM_RECHECK))
                }
                Some(next) => _ = self.put_ownership(&next).await?,
                None => _ = self.remove_ownership(&ownership).await?,
            }
        }
        let Some(object) = stored else { return Ok(recheck) };
        Ok(self.take_steps(facts, &object, self.cluster.occasion(&object)).await?.or(recheck))
    }
}

impl Cluster {
    pub fn occasion(&self, object: &Object) -> Occasion {
        Occasion::Stored { namespace_is_terminating: self.live().is_terminating(&object.namespace) }
    }

    pub fn is_leaving(&self, object: &Object) -> bool {
        object.terminating || self.live().is_terminating(&object.namespace)
    }

    /// Whether the object's deployment is a control plane that is not up. The watch on control planes says when that ends.
    pub fn awaits_control_plane(&self, config: &Config, object: &Object) -> bool {
        let deployment = self.deployment(config, object).unwrap_or_default();
        ControlPlane::of_deployment(&deployment).is_some_and(|(namespace, name)| {
            !self.cache.control_plane(namespace, name).is_some_and(|plane| plane.is_up())
        })
    }

    /// Whether the caches show that a reconcile would write nothing. In doubt it says no.
    pub fn is_settled(&self, config: &Config, key: &ObjectKey) -> bool {
        let Some(like) = named(config, key) else { return true };
        let (object, ownerships) = (self.cache.object(key), self.ownership_cache.of_holder(&like));
        let is_in_order = |ownership: &Ownership| {
            ownership.status.claim.is_none()
                && self.settled(ownership, object.as_deref()).as_ref() == Some(ownership)
        };
        if !ownerships.iter().all(|ownership| is_in_order(ownership)) {
            return false;
        }
        let Some(object) = object.filter(|object| !object.terminating) else { return true };
        let live = self.live();
        let raise = precedence::due_retain(Facts::without_coder(config, &live), &object, Freshness::Cached);
        if object.is_held_by_webhook() || raise.now_or_never() != Some(None) {
            return false;
        }
        if object.is_detached() || object.declared().is_none() {
            return true;
        }
        let deployment = self.deployment(config, &object);
        match Vec::from_iter(ownerships.iter().filter(|ownership| ownership.is_bound_to(&object)))[..] {
            [] if object.observes() && object.recorded_secret.is_none() => true,
            [] if object.kind.id.is_some() => object.recorded_id.is_none() || deployment.is_none(),
            [] => object.recorded_secret.is_none(),
            [ownership] => {
                let may_have_another_target =
                    object.kind.id.is_none() && ownership.status.missing_since.is_some();
                let recorded = &ownership.spec.target.deployment;
                // The caches cannot tell which control plane a URL leads to.
                deployment.map_or(ControlPlane::of_deployment(recorded).is_some(), |name| name == *recorded)
                    && !may_have_another_target
                    && self.keeps_what_it_should(config, &object, ownership)
            }
            _ => false,
        }
    }

    fn keeps_what_it_should(&self, config: &Config, object: &Object, ownership: &Ownership) -> bool {
        let Some(name) =
            object.recorded_secret.as_deref().filter(|_| config.may_read_secrets_in(&object.namespace))
        else {
            return !object.adopts_secret() || ownership.status.kept_secret.is_some();
        };
        let seen = self.cache.guarded_secret(&object.namespace, name);
        let Some(kept) = &ownership.status.kept_secret else {
            return !object.retains() && !seen.flatten().is_some_and(GuardedSecret::is_kept);
        };

        object.retains()
            && (&kept.namespace, &*kept.name) == (&object.namespace, name)
            && seen.is_none_or(|seen| seen == Some(GuardedSecret::new(&kept.uid, [&ownership.reference()])))
    }

    fn settled(&self, ownership: &Ownership, holder: Option<&Object>) -> Option<Ownership> {
        let was_deleted =
            ownership.status.claim.is_some() && self.cache.was_deleted(&ownership.spec.holder.uid);
        ownership.clone().settled(holder, was_deleted, Timestamp::now())
    }

    fn deployment(&self, config: &Config, object: &Object) -> Option<String> {
        Some(Tenancy::of(config, object, &self.cache.labels(&object.namespace))?.deployment)
    }
}

/// An object that has nothing but the key's kind, namespace and name.
fn named(config: &Config, key: &ObjectKey) -> Option<Object> {
    let kind = config.kinds.iter().find(|kind| kind.resource == key.resource)?;
    Some(Object { name: key.name.clone(), ..Object::blank(kind.clone(), &key.namespace) })
}
