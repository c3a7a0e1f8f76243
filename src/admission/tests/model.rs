//! Plays seeded random histories against the rules, and holds the product's promises after every step.
//! The oracle reads only the stored JSON and the fake Coder, never a rule.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use super::properties::seeded;
use super::*;
use crate::model::{Target, TargetType};

const OBJECTS: [&str; 4] = ["t0", "t1", "k0", "k1"];
const NAMES: [&str; 4] = ["old", "older", "new", "newer"];

#[derive(Clone, Debug)]
enum Action {
    Create {
        name: &'static str,
        adopts: bool,
        policy: Option<(&'static str, &'static str)>,
    },
    Annotate(&'static str, Option<&'static str>),
    Adopt(&'static str),
    Rename(&'static str),
    Replace,
    /// Somebody other than the controller writes the ID of the target with this name, or clears it.
    ForgeId(Option<&'static str>),
    /// The controller adds its finalizer, and records an adopted ID or creates.
    Reconcile {
        loses_id: bool,
    },
    Delete,
    Outage,
    TimePasses,
}

#[derive(Clone, Debug)]
struct Step {
    object: &'static str,
    user: &'static str,
    action: Action,
    /// A later webhook refuses it.
    is_lost: bool,
}

fn step() -> impl Strategy<Value = Step> {
    let name = || select(&NAMES);
    let policy = || {
        select(&[
            (DELETION, "retain"),
            (DELETION, "delete"),
            (RECONCILE, "observe"),
            (RECONCILE, "manage"),
            (DETACH, "true"),
        ])
    };
    let action = prop_oneof![
        6 => (name(), any::<bool>(), proptest::option::of(policy())).prop_map(|(name, adopts, policy)| Action::Create { name, adopts, policy }),
        5 => policy().prop_map(|(key, value)| Action::Annotate(key, Some(value))),
        3 => select(&[DELETION, RECONCILE, DETACH, ADOPT]).prop_map(|key| Action::Annotate(key, None)),
        2 => name().prop_map(Action::Adopt),
        2 => name().prop_map(Action::Rename),
        1 => Just(Action::Replace),
        2 => proptest::option::of(name()).prop_map(Action::ForgeId),
        5 => prop::bool::weighted(0.2).prop_map(|loses_id| Action::Reconcile { loses_id }),
        2 => Just(Action::Delete),
        1 => Just(Action::Outage),
        1 => Just(Action::TimePasses),
    ];
    (select(&OBJECTS), select(&[ADOPTER, ADOPTER, EDITOR]), action, prop::bool::weighted(0.08))
        .prop_map(|(object, user, action, is_lost)| Step { object, user, action, is_lost })
}

/// Templates have a controller that honours everything. Keys have one that honours nothing.
struct Shape {
    of: TargetType,
    name: &'static str,
    id: &'static str,
    finalizer: &'static str,
}

fn shape(object: &str) -> Shape {
    match object.starts_with('t') {
        true => Shape { of: TargetType::Template, name: "spec/name", id: "id", finalizer: CLEANUP },
        false => Shape {
            of: TargetType::ProvisionerKey,
            name: "spec/key/name",
            id: "provisionerKeyID",
            finalizer: KEY_CLEANUP,
        },
    }
}

struct Model {
    sim: Sim,
    /// The UIDs and IDs for which management is rightful: created by the controller, or adopted past every check.
    rightful: BTreeSet<(String, String)>,
}

impl Model {
    fn new() -> Self {
        let mut sim = Sim::new();
        for of in [TargetType::Template, TargetType::ProvisionerKey] {
            for (name, organization) in [("old", "acme"), ("older", "acme"), ("new", "globex")] {
                sim.coder.add(of, name, organization);
            }
        }
        Self { sim, rightful: BTreeSet::new() }
    }

    /// The tenant's own if it has one.
    fn id_of(&self, of: TargetType, name: &str) -> String {
        let named = self.sim.coder.targets.iter().filter(|(its, target)| *its == of && target.name == name);
        named
            .map(|(_, it)| it)
            .max_by_key(|it| is_acmes(it))
            .map_or(uuid::Uuid::max().to_string(), |it| it.id.to_string())
    }

    /// The ID that a stored object's controller would write to or delete.
    fn managed(&self, name: &str) -> Option<String> {
        let object = self
            .sim
            .stored
            .get(name)
            .filter(|it| it.annotation(RECONCILE) != "observe" && it.annotation(DETACH) != "true")?;
        let recorded = object.text(&format!("status/{}", shape(name).id));
        [recorded, object.annotation(ADOPT)].into_iter().find(|id| !["", "-"].contains(id)).map(str::to_owned)
    }

    fn play(&mut self, Step { object, user, action, is_lost }: &Step) {
        let (shape, before) = (shape(object), self.managed(object));
        (self.sim.user, self.sim.loses_writes) = (user, *is_lost);
        match (action, self.sim.stored.contains_key(*object)) {
            (Action::Outage, _) => self.sim.coder.is_down ^= true,
            (Action::TimePasses, _) => self.sim.two_minutes_pass(),
            (Action::Create { name, adopts, policy }, _) => {
                let new =
                    if shape.of == TargetType::Template { template(object) } else { provisioner(object) };
                let id = self.id_of(shape.of, name);
                let annotations = policy.iter().copied().chain(adopts.then_some((ADOPT, id.as_str())));
                let _ = self.sim.create(
                    annotations.fold(new.set(shape.name, *name), |it, (key, value)| it.with(key, value)),
                );
            }
            (_, false) => {}
            (Action::Reconcile { loses_id }, true) => self.reconcile(object, *loses_id),
            (Action::Delete, true) => self.delete(object),
            (edit, true) => {
                let new = self.edited(object, edit);
                let _ = self.sim.edit(object, |_| new);
            }
        }
        self.hold_promises(object, user, before);
    }

    fn edited(&self, name: &str, action: &Action) -> Value {
        let (object, shape) = (self.sim.stored[name].clone(), shape(name));
        match action {
            Action::Annotate(key, Some(value)) => object.with(key, value),
            Action::Annotate(key, None) => object.without(key),
            Action::Adopt(target) => object.with(ADOPT, &self.id_of(shape.of, target)),
            Action::Rename(target) => object.set(shape.name, *target),
            Action::ForgeId(target) => {
                object.set(&format!("status/{}", shape.id), target.map(|it| self.id_of(shape.of, it)))
            }
            _ => object.set("metadata/annotations", Value::Null).set("metadata/finalizers", Value::Null),
        }
    }

    fn reconcile(&mut self, name: &str, loses_id: bool) {
        let (shape, object) = (shape(name), self.sim.stored[name].clone());
        self.sim.loses_writes = false;
        let is_stopped = !self
            .sim
            .by(CONTROLLER)
            .edit(name, |it| it.set("metadata/finalizers", json!([shape.finalizer])))
            .codes
            .is_empty();
        if is_stopped
            || object.annotation(RECONCILE) == "observe"
            || !object["status"][shape.id].is_null()
            || self.sim.coder.is_down
        {
            return;
        }
        if let Some(adopted) = self.managed(name) {
            return drop(self.sim.record(name, shape.id, adopted));
        }
        let (target, attempt) = (object.text(shape.name), self.sim.writes + self.rightful.len());
        let is_free = !self
            .sim
            .coder
            .targets
            .iter()
            .any(|(of, it)| *of == shape.of && it.name == target && is_acmes(it));
        if is_free && self.sim.record(name, "createAttemptTime", attempt).codes.is_empty() {
            let id = self.sim.coder.add(shape.of, target, "acme");
            self.rightful.insert((object.text("metadata/uid").to_owned(), id.clone()));
            if !loses_id {
                self.sim.record(name, shape.id, id).ok();
            }
        }
    }

    fn delete(&mut self, name: &str) {
        let (shape, object, id) = (shape(name), self.sim.stored[name].clone(), self.managed(name));
        let must_stay = object.annotation(DELETION) == "retain" || object.annotation(RECONCILE) == "observe";
        let _ = self.sim.delete(name);
        let has_finalizer = object["metadata"]["finalizers"] == json!([shape.finalizer]);
        if !self.sim.stored.contains_key(name)
            && has_finalizer
            && (shape.of == TargetType::ProvisionerKey || !must_stay)
        {
            assert!(!must_stay, "an admitted delete removed a retained or observed target: {object}");
            self.sim.coder.targets.retain(|(_, target)| Some(target.id.to_string()) != id);
        }
    }

    fn hold_promises(&mut self, touched: &str, user: &str, before: Option<String>) {
        let managed: Vec<String> = OBJECTS.into_iter().filter_map(|name| self.managed(name)).collect();
        assert_eq!(
            managed.len(),
            managed.iter().collect::<BTreeSet<_>>().len(),
            "a target has two managers: {:#?}",
            self.sim.stored
        );

        let Some(id) = self.managed(touched).filter(|id| Some(id) != before.as_ref()) else { return };
        let object = &self.sim.stored[touched];
        if self.rightful.insert((object.text("metadata/uid").to_owned(), id.clone())) {
            let target = self.sim.coder.targets.iter().map(|(_, it)| it).find(|it| it.id.to_string() == id);
            let passes = [
                user == ADOPTER,
                target.is_some_and(is_acmes),
                target.is_some() && !self.sim.coder.is_down,
                target.is_some_and(|it| it.name == object.text(shape(touched).name)),
                self.sim
                    .ownership(&id)
                    .is_some_and(|it| it.spec.holder.uid == object.text("metadata/uid") && !it.is_released()),
            ];
            assert_eq!(
                passes, [true; 5],
                "managed without requester, tenant, exists, identity and exclusive: {object}"
            );
        }
    }

    /// Even during an outage, and without losing a target.
    fn administrator_deletes_everything(mut self) {
        (self.sim.user, self.sim.loses_writes) = (ADOPTER, false);
        for name in self.sim.stored.keys().cloned().collect::<Vec<_>>() {
            self.sim.edit(&name, |it| it.with(DELETION, "retain").with(DETACH, "true")).ok();
            self.sim.delete(&name).ok();
        }
    }
}

fn is_acmes(target: &Target) -> bool {
    target.scope.organization.as_ref().is_some_and(|it| it.name == "acme")
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn every_history_keeps_the_promises(steps in proptest::collection::vec(step(), 1..80)) {
        let mut model = Model::new();
        steps.iter().for_each(|step| model.play(step));
        model.administrator_deletes_everything();
    }
}
