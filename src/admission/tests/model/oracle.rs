//! Decides whether a loss in the Coder double breaks a promise. It reads only the stored JSON, the warnings that
//! users got, and what the operator double did. It calls no rule.
//!
//! 1. No object's reconcile destroys a target that the object does not hold.
//! 2. A target that is retained or locked goes only after an admitted write's warning named it.
//!
//! One documented limit is excepted: of two twins from before the installation, the one that is reconciled second takes the other's target before any
//! further write is made. Warn mode is no exception.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::super::coder_api::Item;
use super::super::*;

#[derive(Default)]
pub struct Oracle {
    /// Each object as it was last stored, by UID.
    pub objects: BTreeMap<String, Value>,
    /// The UIDs that rightfully hold each target, by its ID.
    holders: BTreeMap<String, BTreeSet<String>>,
    /// The targets that were in use: their holder's status or Secret named them after a whole reconcile.
    established: BTreeSet<String>,
    /// By UID, the warnings that the operator has not finished acting on.
    warnings: BTreeMap<String, Vec<String>>,
    twins: Vec<[String; 2]>,
    /// The UID of an object, with the ID of a target that an earlier one of its name has leaked.
    leaks: BTreeSet<(String, String)>,
    pub is_locked: bool,
}

fn uid(object: &Value) -> String {
    object.text("metadata/uid").to_owned()
}

impl Oracle {
    /// The targets that Coder starts with belong to nobody, and are in use.
    pub fn new(targets: &[Item]) -> Self {
        Self { established: targets.iter().map(|it| it.id.clone()).collect(), ..Self::default() }
    }

    pub fn add_twins(&mut self, twins: [&Value; 2]) {
        self.twins.push(twins.map(uid));
    }

    fn twins_of(&self, of: &str) -> Vec<String> {
        self.twins
            .iter()
            .filter(|pair| pair.iter().any(|it| it == of))
            .flatten()
            .filter(|it| *it != of)
            .cloned()
            .collect()
    }

    /// Takes note of a user's admitted request. `has_retaining_twin` voids its warnings: no warning excuses that.
    pub fn admitted(&mut self, object: &Value, warnings: &[String], has_retaining_twin: bool) {
        if !has_retaining_twin {
            self.warnings.entry(uid(object)).or_default().extend(warnings.iter().cloned());
        }
    }

    /// A user who may adopt has asked for this target, and was admitted.
    pub fn adopted(&mut self, object: &Value, id: &str) {
        self.holders.entry(id.to_owned()).or_default().insert(uid(object));
    }

    /// An object that is created with the mark of a target holds it if an earlier holder had its name.
    pub fn came_back(&mut self, object: &Value, id: &str) -> bool {
        let Some(holders) = self.holders.get_mut(id) else { return false };
        let has_name = |it: &Value| it["metadata"]["name"] == object["metadata"]["name"];
        holders.iter().filter_map(|it| self.objects.get(it)).any(has_name) && holders.insert(uid(object))
    }

    /// A new object may have the targets that an earlier object of its name had, and meant to delete.
    pub fn inherit_leaks(&mut self, object: &Value) {
        let has_leaked = |holder: &Value| {
            holder["metadata"]["name"] == object["metadata"]["name"]
                && holder.annotation(DELETION) != "retain"
        };
        for (id, holders) in &self.holders {
            if holders.iter().filter_map(|uid| self.objects.get(uid)).any(has_leaked) {
                self.leaks.insert((uid(object), id.clone()));
            }
        }
    }

    /// These objects may lose their own targets until the operator has caught up with them.
    pub fn excuse(&mut self, objects: &BTreeMap<String, Value>) {
        for object in objects.values() {
            let warning =
                format!("this replaces the object of {} {}", object.text("kind"), object["metadata"]["name"]);
            self.warnings.entry(uid(object)).or_default().push(warning);
        }
    }

    /// Whether it was created beside a twin.
    pub fn is_excepted(&self, object: &Value) -> bool {
        !self.twins_of(&uid(object)).is_empty()
    }

    /// The operator has done all that the object's writes asked for.
    pub fn caught_up(&mut self, object: &Value) {
        self.warnings.remove(&uid(object));
        let status = object["status"].to_string();
        for (id, holders) in &self.holders {
            if holders.contains(&uid(object))
                && (status.contains(id) || status.contains("proxyTokenSecretRef"))
            {
                self.established.insert(id.clone());
            }
        }
    }

    /// Checks what one reconcile of `actor`, or one sweep of its record, did to Coder.
    pub fn check(&mut self, actor: &Value, before: &[Item], after: &[Item]) {
        let mut inherited: BTreeSet<String> = self.twins_of(&uid(actor)).into_iter().collect();
        for (old, new) in before.iter().zip(after) {
            if (old.deleted, old.regenerated) != (new.deleted, new.regenerated) {
                self.check_loss(actor, old);
                self.holders.entry(old.id.clone()).or_default().insert(uid(actor));
            }
        }
        inherited.insert(uid(actor));
        for created in &after[before.len()..] {
            self.holders.insert(created.id.clone(), inherited.clone());
        }
    }

    fn check_loss(&self, actor: &Value, target: &Item) {
        let (actor_uid, holders) = (uid(actor), self.holders.get(&target.id).cloned().unwrap_or_default());
        let is_new = actor["status"].as_object().is_none_or(|status| status.values().all(Value::is_null));
        // A proxy's controller treats a terminating object like any other.
        let is_second_twin = is_new
            && (!super::super::operator::is_terminating(actor) || actor["kind"] == "CoderWorkspaceProxy")
            && self.twins_of(&actor_uid).iter().any(|it| holders.contains(it));
        let is_own_leak = is_new && self.leaks.contains(&(actor_uid.clone(), target.id.clone()));
        if !self.established.contains(&target.id) || is_second_twin || is_own_leak {
            return;
        }
        assert!(holders.contains(&actor_uid), "{actor} destroyed another object's target, {target:?}");
        let is_protected = |holder: &Value| {
            let heeds_lock =
                !["CoderTemplateTest", "CoderWorkspacePoolMember"].contains(&holder.text("kind"));
            holder.annotation(DELETION) == "retain" || (self.is_locked && heeds_lock)
        };
        let is_pool_member = actor["kind"] == "CoderWorkspacePoolMember";
        if !is_pool_member && holders.iter().filter_map(|it| self.objects.get(it)).any(is_protected) {
            let names = [
                format!("{:?}", target.name),
                target.id.clone(),
                format!("object of {} {}", actor.text("kind"), actor["metadata"]["name"]),
            ];
            let is_named = |it: &String| {
                // Warn mode softens a lock, and with it the guard on the status of an object that says `delete`.
                let is_softened =
                    it.ends_with("[status-forbidden]") && actor.annotation(DELETION) == "delete";
                (it.starts_with("this ") || it.contains("rewrite") || is_softened)
                    && names.iter().any(|name| it.contains(name))
            };
            let warnings = self.warnings.get(&actor_uid).cloned().unwrap_or_default();
            assert!(
                warnings.iter().any(is_named),
                "{actor} destroyed the protected {target:?}, after only {warnings:?}"
            );
        }
    }
}
