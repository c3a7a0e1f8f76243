//! Two objects that want one name.

use serde_json::Value;

use super::super::*;
use super::Model;
use super::histories::{Edit, OBJECTS};

impl Model<'_> {
    fn unused_name(&self, besides: &str) -> Option<&'static str> {
        OBJECTS.into_iter().find(|name| *name != besides && !self.stage.sim.stored.contains_key(*name))
    }

    /// Has two creates reviewed, and only then stores those that were admitted. Returns both objects.
    fn create_both(&mut self, name: &str, target: &'static str, policies: [&str; 2]) -> Option<[Value; 2]> {
        let names = [name, self.unused_name(name)?];
        let manifests = [0, 1].map(|n| self.manifest(names[n], target).with(DELETION, policies[n]));
        let outcomes = manifests.map(|manifest| self.stage.sim.create(manifest));
        // An object that comes back has a history of its own.
        outcomes.iter().all(|outcome| outcome.object.annotation(RESUMING) == "-").then_some(())?;
        for Outcome { object, warnings, .. } in outcomes.iter().filter(|outcome| outcome.codes.is_empty()) {
            self.stage.sim.store(object);
            self.oracle.inherit_leaks(object);
            self.oracle.admitted(object, warnings, false);
            self.oracle.objects.insert(object.text("metadata/uid").to_owned(), object.clone());
        }
        Some(outcomes.map(|outcome| outcome.object))
    }

    /// Dry runs claim nothing, so both pass.
    pub(super) fn create_twins(&mut self, name: &str, target: &'static str, policies: [&str; 2]) {
        self.stage.sim.dry_run = true;
        let twins = self.create_both(name, target, policies);
        self.stage.sim.dry_run = false;
        if let Some(twins) = twins.filter(|_| self.name_field().is_some()) {
            self.oracle.add_twins(twins.each_ref());
        }
    }

    pub(super) fn race(&mut self, name: &str, target: &'static str, policies: [&str; 2]) {
        self.stage.sim.loses_writes = true;
        self.create_both(name, target, policies);
    }

    pub(super) fn fail_rename(&mut self, old: &Value, target: &'static str) {
        let name = old.text("metadata/name");
        let (Some(field), Some(other)) = (self.name_field(), self.unused_name(name)) else { return };
        if !self.send(Some(old.clone()), self.edited(old.clone(), &Edit::Rename(target))) {
            return;
        }
        self.stage.fails_creates = true;
        self.reconcile(name);
        self.stage.fails_creates = false;
        // By then the claim on the old name has expired.
        self.pass_time(80);
        self.send(None, self.manifest(other, target).set(field, old.text(field)).with(DELETION, "retain"));
        // The controller adds its finalizer, makes the key, and finds nothing left to do.
        (0..3).for_each(|_| _ = self.reconcile(other));
    }
}
