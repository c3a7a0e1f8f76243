//! One owner: the Exclusive check, and the ownership record that makes it hold between concurrent writes.

use std::sync::Arc;

use super::{Checked, Freshness, Judge, Tenancy, Write};
use crate::model::{
    Answer, Code, Declared, Holder, Key, Object, Ownership, Quoted, Scope, Standing, TargetId, TargetType,
};

/// What an object lays claim to in one deployment.
pub struct Stake<'a> {
    pub deployment: &'a str,
    pub of: TargetType,
    pub id: Option<TargetId>,
    pub name: Option<(&'a Declared, &'a Scope)>,
}

impl Judge<'_> {
    /// Gives the record to write so that the object owns the target, or `None` if it does already.
    pub(super) async fn exclusive(
        self,
        write: Write<'_>,
        record: Ownership,
        name: Option<(&Declared, &Scope)>,
    ) -> Checked<Option<Ownership>> {
        let (new, target) = (write.new, &record.spec.target);
        let taken = |holder: &Holder| {
            let (of, id, holder) = (target.target_type, target.id, name_for(new, holder));
            let text = format!(
                "{of} {id} belongs to {holder}; detach or delete that one first, or write {}: \"observe\"",
                Key::Reconcile
            );
            Code::AlreadyOwned.at(Key::Adopt, text)
        };
        let current = match self.cluster.ownership(&record.name()).await? {
            Some(current) => Some((self.standing(&current).await?, current)),
            None => None,
        };
        if let Some((standing, current)) = &current
            && *standing != Standing::Released
            && !current.spec.holder.has_name_of(new)
        {
            return Err(taken(&current.spec.holder).into());
        }
        let stake =
            Stake { deployment: &target.deployment, of: target.target_type, id: Some(target.id), name };
        if let Some(rival) = self.rival(new, &stake).await? {
            return Err(taken(&Holder::of(&rival)).into());
        }
        Ok(match current {
            // Held under this name: by this object, or by the one that will make this create fail.
            Some((Standing::Held, _)) => None,
            current => Some(record.claiming(
                current.map(|(standing, it)| (it, standing)),
                write.old.is_none(),
                self.now,
            )),
        })
    }

    async fn standing(self, record: &Ownership) -> Answer<Standing> {
        let holder = &record.spec.holder;
        if record.is_released() {
            return Ok(Standing::Released);
        }
        // A kind that is no longer configured cannot be read, and its object may well be there.
        let Some(kind) = self.config.kind_by_name(&holder.group, &holder.kind) else {
            return Ok(Standing::Held);
        };
        let stored = self.cluster.object(kind, &holder.namespace, &holder.name, Freshness::Fresh).await?;
        Ok(record.standing(stored.as_deref(), self.cluster.was_deleted(&holder.uid)))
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
                && !other.is_at_same_place(object)
                && (has_id || has_name())
                && Tenancy::of(self.config, other)
                    .is_some_and(|tenancy| tenancy.deployment == stake.deployment)
        };
        let name = stake.name.map_or("", |(declared, _)| &declared.name);
        for cached in self.cluster.claimants(stake.of, stake.id, name).await? {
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
