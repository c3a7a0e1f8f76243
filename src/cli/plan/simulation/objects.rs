//! The simulated writes to governed objects.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;

use super::Simulation;
use crate::cli::plan::change::Change;
use crate::cli::plan::declaration::Id;
use crate::cli::sources::{CRD, NAMESPACE};
use crate::model::{Applied, Cascade, Code, Finalizer, Key, Object, Ownership, TargetId};
use crate::policy::{Effect, Freshness, Replacement, Verdict, precedence, tenancy, validate};

impl<'a> Simulation<'a> {
    pub(super) async fn assume_stored(&mut self, mut object: Object) {
        self.show(&[&object]);
        precedence::mutate(self.facts(self.mode_in(&object.namespace)), None, &object, Applied::default())
            .await
            .apply(&mut object);
        if !object.is_detached() && object.kind.finalizer.is_some() {
            object.finalizers = vec![Finalizer::Controller];
        }
        if object.kind.id.is_some() {
            let id = object.annotations.adopt().unwrap_or_else(TargetId::placeholder);
            object.recorded_id = Some(id.to_string().into());
        }
        object.recorded_secret = object.wanted_secret().map(Into::into);
        // One that observes without `adopt` was paused, so it still has its ownership.
        if object.observes()
            && !object.annotations.has(Key::Adopt)
            && let Ok(Some(deployment)) =
                tenancy::deployment(self.facts(self.config.mode), &object, Freshness::Cached).await
        {
            let ownership = Ownership::recorded(&object, &deployment, "", Timestamp::now());
            self.cluster.ownerships.extend(ownership.map(|it| (it.name(), it)));
        }
        self.store.put(self.config, &self.cluster, object);
    }

    /// A manifest that goes and a new one for the same target are what is left to do after `move`. Whether that has been
    /// run is not known here, so only a retained target is sure to stay. Returns the new objects of these pairs.
    pub(super) async fn follow_moves(&mut self) -> BTreeSet<&'a Id> {
        let (base, head, mut moved) = (self.base, self.head, BTreeSet::new());
        let leaving = base.objects.iter().filter(|(id, _)| head.copies(id) == 0);
        let mut leaving: HashMap<_, _> =
            leaving.map(|(id, it)| ((&id.kind, it.describe_target()), (id, it))).collect();
        for (id, new) in head.objects.iter().filter(|(id, _)| base.copies(id) == 0) {
            let Some((old_id, old)) = leaving.remove(&(&id.kind, new.describe_target())) else { continue };
            let Some(old) = self.store.get(&old.key()) else { continue };
            if !keeps_credential(&old, new)
                || !self.write(None, new.clone()).await.0.findings.iter().any(|it| it.code == Code::Exists)
            {
                continue;
            }
            let (left, effect) = match old.means_to_keep() {
                true => (Change::new(&Effect::Keep, None, &old), Effect::None),
                false => (self.deletion(&old).await, Effect::Replace(Replacement::Adoption)),
            };
            self.store.remove(&old.key());
            let (change, new) = self.write(None, new.clone()).await;
            let otherwise = if effect.destroys() {
                "If so, nothing is lost, as a plan against the cluster will show"
            } else {
                "Otherwise the target stays with no object, or with the old one, and this create is refused"
            };
            let warning = format!(
                "it has the target of {old_id}, so `coder-lifecycle move` must have been run. {otherwise}"
            );
            self.plan.changes.push(left);
            self.add(change.with_effect(&effect).with_warnings([warning]), new);
            moved.insert(id);
        }
        moved
    }

    /// `applied` is the object's manifest in the base.
    pub(super) async fn apply_manifest(&mut self, id: &Id, applied: Option<&Object>, new: &Object) {
        let both = self.base.declarations.get(id).zip(self.head.declarations.get(id));
        let is_same =
            applied.is_some() && both.is_some_and(|(before, after)| before.has_same_first_copy(after));
        if self.is_doomed(new) || (is_same && self.is_dropped(id)) {
            return;
        }
        let (mut change, stored) = match is_same {
            true => (Change::new(&Effect::None, None, new), None),
            false => {
                let (change, stored) = self.write(applied, new.clone()).await;
                (change, Some(stored))
            }
        };
        if let Some(recreation) = self.recreation(id)
            && let Some(old) = self.store.get(&new.key())
        {
            let deletion = self.deletion(&old).await;
            change = recreation
                .row(
                    self.facts(self.mode_in(&old.namespace)),
                    (&old, stored.as_ref().unwrap_or(&old)),
                    change,
                    deletion,
                )
                .await;
        }
        let change = change.with_warnings(self.directive_warning(id));
        match stored {
            Some(stored) => self.add(change, stored),
            None => self.plan.changes.push(change),
        }
    }

    /// Deletes an object of the base if one of its manifests has gone, or its Namespace or CRD has.
    pub(super) async fn prune(&mut self, id: &Id, object: &Object) {
        let is_doomed = self.is_doomed(object);
        let stored = (is_doomed || self.is_dropped(id)).then(|| self.store.get(&object.key())).flatten();
        let Some(stored) = stored else { return };
        if let Some(why) = self.why_kept(id).filter(|_| !is_doomed) {
            return self.plan.changes.push(Change::new(&Effect::None, None, &stored).with_warnings([why]));
        }
        let (had, has) = (self.base.copies(id), self.head.copies(id));
        let warning = (has > 0 && !is_doomed).then(|| {
            format!("it had {had} manifests and now has {has}, so it is taken to go from one cluster")
        });
        let change = self.deletion(&stored).await.with_warnings(warning);
        if !self.plan.changes.push_mut(change).refused {
            self.store.remove(&object.key());
        }
    }

    fn is_doomed(&self, object: &Object) -> bool {
        self.doomed.contains(&(NAMESPACE, &object.namespace))
            || self.doomed.contains(&(CRD, &object.kind.resource))
    }

    /// The row of a create or an update, and the object that it would store.
    async fn write(&mut self, applied: Option<&Object>, mut new: Object) -> (Change, Object) {
        self.show(&[&new]);
        let old = applied.and_then(|applied| self.store.get(&applied.key()));
        let says = |key| new.annotations.has(key);
        let manifest = Applied {
            sets_deletion_policy: says(Key::Deletion) && !says(Key::Source),
            deletion_is_copied: says(Key::Deletion) && says(Key::Source),
            reconcile_is_copied: says(Key::Reconcile) && says(Key::Source),
            sets_detach: says(Key::Detach),
            raises: None,
        };
        // An apply leaves alone whatever neither manifest has.
        if let (Some(old), Some(applied)) = (&old, applied) {
            for key in Key::ALL.into_iter().filter(|key| !applied.annotations.has(*key)) {
                if !new.annotations.has(key) {
                    new.annotations.set(key, old.annotations.get(key));
                }
            }
            new.finalizers.clone_from(&old.finalizers);
            new.recorded_id.clone_from(&old.recorded_id);
            new.recorded_secret.clone_from(&old.recorded_secret);
        }
        let (old, mode) = (old.as_deref(), self.mode_in(&new.namespace));
        let mut verdict = validate::predict_write(self.facts(mode), old, &mut new, manifest).await;
        // `adopt` is added to a manifest whose create was refused, or whose object has lost its credential.
        if applied.is_some_and(|it| it.annotations.adopt() != new.annotations.adopt())
            && new.annotations.has(Key::Adopt)
            && new.manages()
            && Effect::of_adoption(None, &new).destroys()
            && (!new.retains() || new.annotations.reason().is_some())
        {
            let warning =
                "adopting replaces the credential, unless the stored object has this target already";
            verdict = verdict.and(Verdict::warning([warning.into()])).and(Effect::of_adoption(None, &new));
        }
        let change = Change::new(verdict.effect.as_ref().unwrap_or(&Effect::None), old, &new);
        (self.concluded(change, verdict, mode), new)
    }

    async fn deletion(&mut self, object: &Object) -> Change {
        self.show(&[object]);
        let mode = self.mode_in(&object.namespace);
        let verdict = validate::predict_delete(self.facts(mode), object, Cascade::Background).await;
        self.concluded(
            Change::new(verdict.effect.as_ref().unwrap_or(&Effect::None), None, object),
            verdict,
            mode,
        )
    }

    /// Adds the row of a write, and stores its object if it is admitted.
    fn add(&mut self, change: Change, object: Object) {
        if !self.plan.changes.push_mut(change).refused {
            self.store.put(self.config, &self.cluster, object);
        }
    }
}

/// `move` spells out the name of the Secret, where that came from the object's name.
fn keeps_credential(old: &Object, new: &Object) -> bool {
    let mut fields = old.kind.replaced_by.iter().zip(old.replaced_by.iter().zip(&new.replaced_by));
    old.wanted_secret() == new.wanted_secret()
        && fields.all(|(field, (was, is))| was == is || Some(field) == old.kind.secret_name_field.as_ref())
}
