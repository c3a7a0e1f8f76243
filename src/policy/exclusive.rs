//! One owner: the Exclusive check, and the ownership record that makes it hold between concurrent writes.

use std::sync::Arc;

use super::{Checked, Evaluator, Freshness, Tenancy, Write};
use crate::model::{
    Answer, Code, Declared, Holder, Key, Object, Ownership, Phase, Quoted, Scope, TargetId, TargetType,
};

/// What an object lays claim to in one deployment.
pub struct Stake<'a> {
    pub deployment: &'a str,
    pub target_type: TargetType,
    pub id: Option<TargetId>,
    pub name: Option<(&'a Declared, &'a Scope)>,
}

impl Evaluator<'_> {
    /// Gives the record to write so that the object owns the target, or `None` if it does already.
    pub(super) async fn exclusive(
        self,
        write: Write<'_>,
        ownership: Ownership,
        name: Option<(&Declared, &Scope)>,
    ) -> Checked<Option<Ownership>> {
        let (new, target) = (write.new, &ownership.spec.target);
        let taken = |holder: &Holder| {
            let (target_type, id, holder) = (target.target_type, target.id, name_for(new, holder));
            let text = format!(
                "{target_type} {id} belongs to {holder}; detach or delete that one first, or write {}: \"observe\"",
                Key::Reconcile
            );
            Code::AlreadyOwned.at(Key::Adopt, text)
        };
        let current = match self.cluster.ownership(&ownership.name()).await? {
            Some(current) => Some((self.phase(&current).await?, current)),
            None => None,
        };
        if let Some((phase, current)) = &current
            && *phase != Phase::Released
            && !current.spec.holder.has_name_of(new)
        {
            return Err(taken(&current.spec.holder).into());
        }
        let stake = Stake {
            deployment: &target.deployment,
            target_type: target.target_type,
            id: Some(target.id),
            name,
        };
        if let Some(rival) = self.rival(new, &stake).await? {
            return Err(taken(&Holder::of(&rival)).into());
        }
        Ok(match current {
            // Held under this name: by this object, or by the one that will make this create fail.
            Some((Phase::Held, _)) => None,
            current => Some(ownership.claiming(
                current.map(|(phase, it)| (it, phase)),
                write.old.is_none(),
                self.now,
            )),
        })
    }

    async fn phase(self, ownership: &Ownership) -> Answer<Phase> {
        let holder = &ownership.spec.holder;
        if ownership.is_released() {
            return Ok(Phase::Released);
        }
        // A kind that is no longer configured cannot be read, and its object may well be there.
        let Some(kind) = self.config.kind_by_name(&holder.group, &holder.kind) else {
            return Ok(Phase::Held);
        };
        let stored = self.cluster.object(kind, &holder.namespace, &holder.name, Freshness::Fresh).await?;
        Ok(ownership.phase(stored.as_deref(), self.cluster.was_deleted(&holder.uid)))
    }

    /// Another managing object that has recorded the stake's ID or declares its name.
    pub(super) async fn rival(self, object: &Object, stake: &Stake<'_>) -> Answer<Option<Arc<Object>>> {
        let is_rival = |other: &Object| {
            let has_id = stake.id.is_some() && other.managed_id() == stake.id;
            let has_name = || {
                let theirs = other.declared();
                stake
                    .name
                    .zip(theirs)
                    .is_some_and(|((ours, scope), theirs)| ours.collides_with(&theirs, scope))
            };
            other.manages()
                && !other.has_same_key(object)
                && (has_id || has_name())
                && Tenancy::of(self.config, other)
                    .is_some_and(|tenancy| tenancy.deployment == stake.deployment)
        };
        let name = stake.name.map_or("", |(declared, _)| &declared.name);
        for cached in self.cluster.claimants(stake.target_type, stake.id, name).await? {
            if is_rival(&cached) {
                // It may have been deleted or detached a moment ago.
                let stored =
                    self.cluster.object(&cached.kind, &cached.namespace, &cached.name, Freshness::Fresh);
                if let Some(rival) = stored.await?.filter(|stored| is_rival(stored)) {
                    return Ok(Some(rival));
                }
            }
        }
        Ok(None)
    }
}

/// How to speak of `other` to the author of `object`, who may not see other namespaces.
pub fn name_for(object: &Object, other: &Holder) -> String {
    if other.namespace == object.namespace {
        format!("{} {}", other.kind, Quoted(&other.name))
    } else {
        "an object in another namespace".to_owned()
    }
}
