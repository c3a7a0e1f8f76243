//! Maps each change that a watch sees to the objects that it may give work for.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::broadcast::Receiver;

use super::{Change, Cluster};
use crate::config::Config;
use crate::model::{Object, ObjectKey, Ownership, TargetKey};

pub struct Changes<'a> {
    cluster: &'a Cluster,
    config: &'a Config,
    objects: Receiver<Change>,
    ownerships: Receiver<Arc<Ownership>>,
}

impl Cluster {
    pub fn changes<'a>(&'a self, config: &'a Config) -> Changes<'a> {
        Changes {
            cluster: self,
            config,
            objects: self.cache.changes(),
            ownerships: self.ownership_cache.changes(),
        }
    }

    /// Every stored object, and every holder that has gone while its ownership has not been released.
    pub fn all_keys(&self, config: &Config) -> impl Iterator<Item = ObjectKey> {
        let unreleased = self.ownership_cache.matching(|ownership| !ownership.is_released());
        let holders = unreleased.iter().filter_map(|ownership| holder(config, ownership));
        let gone: BTreeSet<ObjectKey> = holders.filter(|key| self.cache.object(key).is_none()).collect();
        self.cache.all_objects().into_iter().map(|object| object.key()).chain(gone)
    }
}

impl Changes<'_> {
    /// `None` means that changes were missed. The caller has to look at [`Cluster::all_keys`].
    pub async fn next(&mut self) -> Option<Vec<ObjectKey>> {
        tokio::select! {
            change = self.objects.recv() => change.ok().map(|change| self.affected_by(change)),
            ownership = self.ownerships.recv() => ownership.ok().map(|ownership| self.affected_by_ownership(&ownership)),
        }
    }

    fn affected_by(&self, change: Change) -> Vec<ObjectKey> {
        let those_in = |namespace: &str, is_affected: &dyn Fn(&Object) -> bool| {
            let objects = self.cluster.cache.objects_in(namespace).into_iter();
            objects.filter(|object| is_affected(object)).map(|object| object.key()).collect()
        };
        match change {
            // Its dependents inherit its `retain`.
            Change::Object { old: Some(old), new: Some(owner) } if owner.retains() && !old.retains() => {
                let is_owned =
                    |object: &Object| object.owners.iter().any(|reference| reference.uid == owner.uid);
                those_in(&owner.namespace, &|object| object.uid == owner.uid || is_owned(object))
            }
            Change::Object { old, new } => Vec::from_iter(new.or(old).map(|object| object.key())),
            Change::Namespace(name) => those_in(&name, &|_| true),
            Change::Secret { namespace, name } => those_in(&namespace, &|object| {
                let may_wait_for_it = object.kind.needs.opted_in_secrets && object.is_held_by_webhook();
                may_wait_for_it || object.recorded_secret.as_deref() == Some(&name)
            }),
        }
    }

    /// Its holder, and any other object with the target's ID, which gets the ownership once the holder has let go.
    fn affected_by_ownership(&self, ownership: &Ownership) -> Vec<ObjectKey> {
        let target = TargetKey::of_id(ownership.spec.target.target_type, ownership.spec.target.id);
        let others = self.cluster.cache.candidates(target..=target).into_iter().map(|object| object.key());
        others.chain(holder(self.config, ownership)).collect()
    }
}

fn holder(config: &Config, ownership: &Ownership) -> Option<ObjectKey> {
    let holder = &ownership.spec.holder;
    Some(holder.key(config.kind_by_name(&holder.group, &holder.kind)?))
}
