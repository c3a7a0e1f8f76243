//! Plays seeded random histories of users' writes against the rules and the operator double, and has [`oracle`]
//! look at every loss in Coder. `make model` plays many more of them.

mod moves;
mod oracle;
mod stage;
mod steps;

use std::collections::BTreeMap;

use oracle::Oracle;
use proptest::prelude::*;
use serde_json::{Value, json};
use stage::{CODER_URL, Stage};
use steps::{Action, Edit, History, OBJECTS, Step};

use super::operator::{Environment, Operator, cleanup_record_name, is_terminating};
use super::properties::seeded;
use super::*;

struct Model<'a> {
    history: &'a History,
    stage: Stage,
    oracle: Oracle,
    /// The copies that the operator has read and not yet reconciled, by name.
    stale: BTreeMap<String, Value>,
}

impl Model<'_> {
    fn play(&mut self, Step { object: name, user, action, settles }: &Step) {
        self.stage.refresh();
        self.stage.sim.user = user;
        match (action, self.stage.sim.stored.get(*name).cloned()) {
            (Action::SetNamespace(annotations), _) => {
                self.stage.sim.in_namespace(annotations);
                self.oracle.is_locked = *annotations == LOCKED;
            }
            (Action::Create { name: target, policy, adopts }, None) => {
                let manifest = self.manifest(name, target, *policy);
                self.send(
                    None,
                    Some(if *adopts { self.edited(manifest, &Edit::Adopt(target)) } else { manifest }),
                );
            }
            (Action::CreateTwins { name: target, policies }, None) => {
                self.create_twins(name, target, *policies)
            }
            (Action::Edit(edits), Some(old)) => {
                let new = edits.iter().fold(old.clone(), |object, edit| self.edited(object, edit));
                self.send(Some(old), Some(new));
            }
            (Action::ApplyDumpTwice, stored) => self.apply_dump_twice(name, stored),
            (Action::Delete, Some(old)) => drop(self.send(Some(old), None)),
            (Action::Move(steps), None) => self.play_move(name, steps),
            (Action::RemoveCleanupRecord, Some(object)) => {
                self.stage.others.remove(&("ConfigMap".into(), cleanup_record_name(&object)));
            }
            (Action::OperatorReads, Some(object)) => drop(self.stale.insert((*name).to_owned(), object)),
            (Action::OperatorActs, Some(_)) => drop(self.reconcile(name)),
            _ => {}
        }
        if *settles {
            self.settle();
        }
    }

    fn manifest(&self, name: &str, target: &'static str, policy: Option<&str>) -> Value {
        let object = match self.history.kind {
            "CoderProvisioner" => provisioner(name),
            "CoderWorkspaceProxy" => proxy(name, CODER_URL),
            "CoderMCPServer" => mcp_server(name).set("spec/slug", target),
            kind => on_control_plane(kind, name).set("spec/replicas", 1),
        };
        policy
            .iter()
            .fold(self.edited(object, &Edit::Rename(target)), |object, policy| object.with(DELETION, policy))
    }

    /// Where the target's name is, for the kinds whose CRD lets it change.
    fn name_field(&self) -> Option<&'static str> {
        match self.history.kind {
            "CoderProvisioner" => Some("spec/key/name"),
            "CoderWorkspaceProxy" => Some("spec/bootstrap/proxyName"),
            _ => None,
        }
    }

    fn edited(&self, object: Value, edit: &Edit) -> Value {
        let target = |name: &str| self.stage.coder.items.iter().rfind(|it| it.name == name && !it.deleted);
        let id = |name| target(name).map_or(NOBODYS_ID, |it| &it.id);
        match *edit {
            Edit::Annotate(key, Some(value)) => object.with(key, value),
            Edit::Annotate(key, None) => object.without(key),
            Edit::Detach => object.with(DELETION, "retain").with(DETACH, "true"),
            Edit::Adopt(name) => object.with(ADOPT, id(name)),
            Edit::Rename(name) => {
                self.name_field().iter().fold(object, |object, field| object.set(field, name))
            }
            Edit::Organization(name) => object.set("spec/organizationName", name),
            Edit::Retag(n) => object.set("spec/tags/size", n.to_string()).set("spec/replicas", n),
            Edit::Replace => {
                object.set("metadata/annotations", Value::Null).set("metadata/finalizers", Value::Null)
            }
            Edit::ForgeStatus(_, _) if self.history.kind != "CoderProvisioner" => object,
            Edit::ForgeStatus(0, name) => object.set("status/provisionerKeyID", id(name)),
            Edit::ForgeStatus(1, name) => object.set("status/provisionerKeyName", name),
            Edit::ForgeStatus(2, name) => object.set("status/tagsHash", name),
            Edit::ForgeStatus(3, _) => object.set("status/organizationName", "globex"),
            Edit::ForgeStatus(4, _) => object.set("status/controlPlaneURL", "https://coder.example.org"),
            Edit::ForgeStatus(_, name) => {
                let entry = json!({ "coderURL": CODER_URL, "organizationID": "acme", "keyID": id(name) });
                object.set("status/pendingKeys", vec![entry])
            }
        }
    }

    /// Returns whether the request was admitted.
    fn send(&mut self, old: Option<Value>, new: Option<Value>) -> bool {
        let sim = &mut self.stage.sim;
        let outcome = match (old.clone(), new) {
            (None, Some(new)) => sim.create(new),
            (old, new) => sim.send(old, new),
        };
        if !outcome.codes.is_empty() {
            return false;
        }
        let object = if outcome.object.is_null() { old.clone().unwrap() } else { outcome.object };
        let has_retaining_twin =
            [Some(&object), old.as_ref()].into_iter().flatten().any(|it| self.has_retaining_twin(it));
        self.oracle.admitted(&object, &outcome.warnings, has_retaining_twin);
        if self.stage.sim.user == ADOPTER {
            for id in [object.annotation(ADOPT), recorded_id(&object)] {
                if old.as_ref().is_none_or(|old| !old.to_string().contains(id)) {
                    self.oracle.adopted(&object, id);
                }
            }
        }
        self.oracle.objects.insert(object.text("metadata/uid").to_owned(), object);
        // A reconcile that is still under way when its object has gone is beyond the reach of admission.
        let stored = &self.stage.sim.stored;
        self.stale.retain(|name, _| stored.contains_key(name));
        true
    }

    fn has_retaining_twin(&self, object: &Value) -> bool {
        let target = |it: &Value| {
            Some((it.text(self.name_field()?).to_owned(), it["spec"]["organizationName"].clone()))
        };
        self.stage.sim.stored.values().any(|other| {
            other["metadata"]["uid"] != object["metadata"]["uid"]
                && object["kind"] == "CoderProvisioner"
                && target(other) == target(object)
                && (other.annotation(DELETION), other.annotation(DETACH)) == ("retain", "-")
        })
    }

    fn create_twins(&mut self, name: &str, target: &'static str, policies: [&str; 2]) {
        let Some(other) =
            OBJECTS.into_iter().find(|it| *it != name && !self.stage.sim.stored.contains_key(*it))
        else {
            return;
        };
        self.stage.sim.dry_run = true;
        let manifests =
            [self.manifest(name, target, Some(policies[0])), self.manifest(other, target, Some(policies[1]))];
        let outcomes = manifests.map(|manifest| self.stage.sim.create(manifest));
        self.stage.sim.dry_run = false;
        for Outcome { object, warnings, .. } in outcomes.iter().filter(|it| it.codes.is_empty()) {
            self.stage.sim.store(object);
            self.oracle.admitted(object, warnings, false);
            self.oracle.objects.insert(object.text("metadata/uid").to_owned(), object.clone());
        }
        if self.name_field().is_some() {
            self.oracle.add_twins([&outcomes[0].object, &outcomes[1].object]);
        }
    }

    fn apply_dump_twice(&mut self, name: &str, stored: Option<Value>) {
        let dump = |object: Value| {
            object.with(DELETION, "delete").with(SOURCE, "deletion-policy=namespace,reconcile-policy=default")
        };
        let applied = dump(json!({})).to_string();
        let was_retained = stored.as_ref().is_some_and(|it| it.annotation(DELETION) == "retain");
        let policies = [(); 2].map(|()| {
            let old = self.stage.sim.stored.get(name).cloned();
            let new = dump(old.clone().unwrap_or_else(|| self.manifest(name, "a", None)));
            self.send(old, Some(new.with("kubectl.kubernetes.io/last-applied-configuration", &applied)));
            self.stage.sim.stored.get(name).map(|it| it.annotation(DELETION) == "retain")
        });
        assert!(
            policies[0] == policies[1] && !(was_retained && policies[0] == Some(false)),
            "applying a dump lowered a policy"
        );
        // The next writer is another field manager, which this API server does not track.
        if let Some(stored) = self.stage.sim.stored.get(name).cloned() {
            self.stage.sim.store(&stored.without("kubectl.kubernetes.io/last-applied-configuration"));
        }
    }

    /// Runs the operator on behalf of `actor`, and returns whether it succeeded.
    fn operate(&mut self, actor: &Value, work: impl FnOnce(&mut Operator<'_>) -> Option<()>) -> bool {
        self.stage.refresh();
        let before = self.stage.coder.items.clone();
        let outcome =
            work(&mut Operator { generation: self.history.generation, environment: &mut self.stage });
        self.oracle.check(actor, &before, &self.stage.coder.items);
        outcome.is_some()
    }

    /// Returns whether the object changed.
    fn reconcile(&mut self, name: &str) -> bool {
        let Some(current) = self.stage.sim.stored.get(name).cloned() else { return false };
        let object = self.stale.remove(name).unwrap_or_else(|| current.clone());
        let has_succeeded = self.operate(&object, |operator| operator.reconcile(object.clone()));
        let after = self.stage.sim.stored.get(name).cloned();
        let is_done = has_succeeded
            && object == current
            && !is_terminating(&object)
            && after
                .as_ref()
                .is_some_and(|it| it["metadata"]["finalizers"] == current["metadata"]["finalizers"]);
        if let Some(after) = after.as_ref().filter(|_| is_done) {
            self.oracle.caught_up(after);
        }
        object != current || after.as_ref() != Some(&current)
    }

    fn settle(&mut self) {
        for _ in 0..3 {
            let names: Vec<String> = self.stage.sim.stored.keys().cloned().collect();
            if names.iter().filter(|name| self.reconcile(name)).count() == 0 {
                break;
            }
        }
        for record in self.stage.list("ConfigMap", "") {
            let actor = self.oracle.objects[record.text("data/uid")].clone();
            self.operate(&actor, |operator| operator.sweep(&record));
        }
    }

    /// A pool must always be able to delete its members.
    fn assert_pools_are_trimmed(&mut self) {
        let wanted: u64 = self
            .stage
            .list("CoderWorkspacePool", "")
            .iter()
            .filter_map(|it| it["spec"]["replicas"].as_u64())
            .sum();
        let pools: Vec<Value> = self.stage.list("CoderWorkspacePool", "");
        let members = self.stage.list("CoderWorkspacePoolMember", "");
        let is_kept = |it: &&Value| {
            pools.iter().any(|pool| operator::is_controlled_by(it, pool)) && !is_terminating(it)
        };
        assert!(
            members.iter().filter(is_kept).count() as u64 <= wanted,
            "a pool could not delete a member: {members:#?}"
        );
    }
}

fn sequences() -> u32 {
    std::env::var("MODEL_SEQUENCES").map_or(500, |text| text.parse().expect("MODEL_SEQUENCES is a number"))
}

proptest! {
    #![proptest_config(seeded(sequences()))]

    #[test]
    fn no_history_loses_a_target_under_the_operator(history in steps::history()) {
        let stage = Stage::new(history.mode, history.allows_retain);
        let mut model = Model { history: &history, stage, oracle: Oracle::default(), stale: BTreeMap::new() };
        history.steps.iter().for_each(|step| model.play(step));
        model.settle();
        if history.mode == "enforce" {
            model.assert_pools_are_trimmed();
        }
    }
}
