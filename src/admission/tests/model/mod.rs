//! The model test. It plays seeded random histories of users' writes against the rules and the operator double. [`oracle`]
//! looks at every loss in Coder, and [`promises`] at who manages what. [`credentials`] checks
//! that a retained credential keeps working. `make model` plays many more histories.

mod credentials;
mod deletions;
mod histories;
mod honest;
mod honors;
mod moves;
mod oracle;
mod promises;
mod rivals;
mod stage;

use std::collections::{BTreeMap, BTreeSet};

use histories::{Action, Edit, History, ID_OF_A, Pace, Step};
use jiff::Timestamp;
use oracle::Oracle;
use proptest::prelude::*;
use serde_json::{Value, json};
use stage::{CODER_URL, Stage};

use super::operator::{Environment, Generation, Operator, cleanup_record_name, is_terminating};
use super::properties::seeded;
use super::*;

struct Model<'a> {
    history: &'a History,
    stage: Stage,
    oracle: Oracle,
    /// By name, the copies that the operator has read and not yet reconciled, and when it read them.
    paused: BTreeMap<String, (Value, Timestamp)>,
    /// The UIDs and IDs of the objects that have managed a target.
    rightful: BTreeSet<(String, String)>,
    has_stuck_records: bool,
    /// By its target's ID, each credential that has to keep working.
    credentials: BTreeMap<String, credentials::Credential>,
}

impl<'a> Model<'a> {
    fn new(history: &'a History) -> Self {
        let stage = Stage::new(history);
        let oracle = Oracle::new(&stage.coder.items);
        Self {
            history,
            stage,
            oracle,
            paused: BTreeMap::new(),
            rightful: BTreeSet::new(),
            has_stuck_records: false,
            credentials: BTreeMap::new(),
        }
    }

    fn names(&self) -> Vec<String> {
        self.stage.sim.stored.keys().cloned().collect()
    }

    fn play(&mut self, Step { object: name, user, action, is_lost, pace }: &Step) {
        self.stage.refresh();
        let (stored, may_create) =
            (self.stage.sim.stored.get(*name).cloned(), !self.stage.is_namespace_terminating());
        if let Some(object) = stored.clone().filter(|_| *pace == Pace::Pauses) {
            self.paused.entry((*name).to_owned()).or_insert((object, self.stage.sim.now));
        }
        self.stage.sim.user = user;
        self.stage.sim.loses_writes = *is_lost && matches!(action, Action::Create { .. } | Action::Edit(_));
        match (action, stored) {
            (Action::SetNamespace(annotations), _) if may_create => {
                self.stage.sim.in_namespace(annotations);
                self.oracle.is_locked = *annotations == LOCKED;
            }
            (Action::Create { name: target, policy, adopts }, _) if may_create => {
                let manifest =
                    policy.iter().fold(self.manifest(name, target), |it, (key, value)| it.with(key, value));
                self.send(None, if *adopts { self.edited(manifest, &Edit::Adopt(target)) } else { manifest });
            }
            // They are reviewed as dry runs, which an outage would let through.
            (Action::CreateTwins { name: target, policies }, None)
                if may_create && !self.stage.sim.coder.is_down =>
            {
                self.create_twins(name, target, *policies)
            }
            (Action::Race { name: target, policies }, None) if may_create => {
                self.race(name, target, *policies)
            }
            (Action::FailedRename(target), Some(old)) if may_create => self.fail_rename(&old, target),
            (Action::LoseReference(is_ownership), Some(object)) => {
                self.lose_reference(&object, *is_ownership)
            }
            (Action::Edit(edits), Some(old)) => {
                let new = edits.iter().fold(old.clone(), |object, edit| self.edited(object, edit));
                self.send(Some(old), new);
            }
            (Action::ApplyDumpTwice, stored) if may_create => self.apply_dump_twice(name, stored),
            (Action::Delete(propagation), Some(_)) => drop(self.delete(name, propagation, *is_lost)),
            (Action::DetachAndDelete, Some(old)) => {
                self.send(Some(old.clone()), self.edited(old, &Edit::Detach));
                self.delete(name, "Background", false);
            }
            (Action::DeleteNamespace(consents), _) => self.delete_namespace(*consents),
            (Action::ComeBack(propagation, edits), Some(old)) if may_create => {
                self.come_back(&old, propagation, edits)
            }
            (Action::TakeOver { from, policy, follows_failed_delete }, None) if may_create => {
                if *follows_failed_delete {
                    self.delete(from, "Background", true);
                }
                self.stage.sim.user = user;
                self.take_over(name, from, policy);
            }
            (Action::Tamper(how, consents), Some(object)) => self.tamper(&object, *how, *consents),
            (Action::Move(steps), None) if may_create => self.play_move(name, steps),
            (Action::RemoveCleanupRecord, Some(object)) => {
                self.stage.others.remove(&("ConfigMap".into(), cleanup_record_name(&object)));
            }
            (Action::OperatorActs(calls), _) => {
                self.stage.calls_left = calls.unwrap_or(usize::MAX);
                self.reconcile(name);
                self.stage.calls_left = usize::MAX;
            }
            (Action::ToggleOutage, _) => self.stage.sim.coder.is_down ^= true,
            (Action::ToggleStuckRecords, _) => self.has_stuck_records ^= true,
            (Action::SecondsPass(seconds), _) => self.pass_time(*seconds),
            _ => {}
        }
        self.stage.sim.loses_writes = false;
        if *pace == Pace::Settles {
            self.settle();
        }
        if self.history.mode == "enforce" {
            self.assert_one_manager_each();
        }
        self.assert_credentials_work();
    }

    fn take_over(&mut self, name: &str, from: &str, policy: &str) {
        let Some(other) = self.stage.sim.stored.get(from) else { return };
        let copy = object(self.history.kind, name, other["spec"].clone());
        let id = Some(recorded_id(other)).filter(|it| !it.is_empty()).unwrap_or(NOBODYS_ID);
        self.send(None, copy.with(DELETION, policy).with(ADOPT, id));
    }

    fn manifest(&self, name: &str, target: &'static str) -> Value {
        let object = match self.history.kind {
            "Template" => template(name),
            "CoderProvisioner" => provisioner(name),
            "CoderWorkspaceProxy" => proxy(name, CODER_URL),
            "CoderMCPServer" => mcp_server(name).set("spec/slug", target),
            kind => on_control_plane(kind, name).set("spec/replicas", 1),
        };
        self.edited(object, &Edit::Rename(target))
    }

    /// Where the target's name is, for the kinds whose CRD lets it change.
    fn name_field(&self) -> Option<&'static str> {
        match self.history.kind {
            "Template" => Some("spec/name"),
            "CoderProvisioner" => Some("spec/key/name"),
            "CoderWorkspaceProxy" => Some("spec/bootstrap/proxyName"),
            _ => None,
        }
    }

    fn edited(&self, object: Value, edit: &Edit) -> Value {
        let target_type =
            self.stage.sim.config.kinds.iter().find(|it| it.name == self.history.kind).unwrap().target_type;
        let target =
            |name: &str| self.stage.coder.live(target_type?.as_str()).filter(|it| it.name == name).last();
        let id = |name| target(name).map_or(NOBODYS_ID, |it| &it.id);
        match *edit {
            Edit::Annotate(key, Some(value)) => object.with(key, value),
            Edit::Annotate(key, None) => object.without(key),
            Edit::Detach => object.with(DELETION, "retain").with(DETACH, "true"),
            Edit::Adopt(name) => object.with(ADOPT, id(name)),
            Edit::Rename(name) => {
                let name = if name == ID_OF_A { id("a") } else { name };
                self.name_field().iter().fold(object, |object, field| object.set(field, name))
            }
            Edit::Organization(name) => object.set("spec/organizationName", name),
            Edit::Retag(n) => object.set("spec/tags/size", n.to_string()).set("spec/replicas", n),
            Edit::NameSecret(name) if self.history.kind == "CoderProvisioner" => {
                object.set("spec/key/secretName", name)
            }
            Edit::NameSecret(name) => object.set("spec/bootstrap/generatedTokenSecretName", name),
            Edit::Replace => {
                object.set("metadata/annotations", Value::Null).set("metadata/finalizers", Value::Null)
            }
            Edit::ForgeStatus(_, name) if self.history.kind == "Template" => {
                object.set("status/id", id(name))
            }
            Edit::ClearId if self.history.kind == "Template" => object.set("status/id", Value::Null),
            Edit::ForgeStatus(_, _) | Edit::ClearId if self.history.kind != "CoderProvisioner" => object,
            Edit::ClearId => object.set("status/provisionerKeyID", Value::Null),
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

    /// Sends a user's CREATE or UPDATE, and returns whether it was stored.
    fn send(&mut self, old: Option<Value>, new: Value) -> bool {
        self.stage.refresh();
        let sim = &mut self.stage.sim;
        let is_duplicate = old.is_none() && sim.stored.contains_key(new.text("metadata/name"));
        let outcome = if old.is_none() { sim.create(new) } else { sim.send(old.clone(), Some(new)) };
        if !outcome.codes.is_empty() || sim.loses_writes || is_duplicate {
            return false;
        }
        let (old, object) = (old.as_ref(), &outcome.object);
        let is_new_twin =
            old.is_none() && object.annotation(DETACH) == "-" && self.has_retaining_twin(object);
        assert!(!is_new_twin, "a create got the name of a retained key: {object}");
        if old.is_none() {
            self.oracle.inherit_leaks(object);
        }
        let came_back = old.is_none() && self.oracle.came_back(object, object.annotation(RESUMING));
        if self.history.mode == "enforce" && !came_back {
            self.assert_checked(old, object);
        }
        for id in [object.annotation(ADOPT), recorded_id(object)] {
            if self.stage.sim.user == ADOPTER && old.is_none_or(|old| !old.to_string().contains(id)) {
                self.oracle.adopted(object, id);
            }
        }
        self.note_consent(old, object);
        self.admitted(old, object, &outcome.warnings);
        self.forget_unreachable_reconciles();
        true
    }

    fn admitted(&mut self, old: Option<&Value>, object: &Value, warnings: &[String]) {
        let has_retaining_twin = old.into_iter().chain([object]).any(|it| self.has_retaining_twin(it));
        self.oracle.admitted(object, warnings, has_retaining_twin);
        self.oracle.objects.insert(object.text("metadata/uid").to_owned(), object.clone());
    }

    /// A reconcile that is still under way when its object has gone is beyond the reach of admission, except where
    /// the webhook promises a grace.
    fn forget_unreachable_reconciles(&mut self) {
        let has_grace = |last: &Value| {
            !["CoderWorkspaceProxy", "CoderTemplateTest", "Template"].contains(&self.history.kind)
                && (last.annotation(DELETION) == "retain" && !is_terminating(last))
        };
        let is_stored = |it: &Value| {
            self.stage.sim.stored.values().any(|other| other["metadata"]["uid"] == it["metadata"]["uid"])
        };
        let is_kept = |it: &Value| self.credentials.values().any(|kept| kept.is_of(it));
        self.paused.retain(|_, (it, _)| {
            is_stored(it)
                || is_kept(it)
                || self.oracle.objects.get(it.text("metadata/uid")).is_some_and(has_grace)
        });
    }

    fn has_retaining_twin(&self, object: &Value) -> bool {
        let target = |it: &Value| {
            Some((it.text(self.name_field()?).to_owned(), it["spec"]["organizationName"].clone()))
        };
        self.stage.sim.stored.values().any(|other| {
            other["metadata"]["uid"] != object["metadata"]["uid"]
                && object["kind"] == "CoderProvisioner"
                                && target(other) == target(object)
                // An observer is no twin.
                && [other, object].iter().all(|either| either.annotation(RECONCILE) != "observe")
                && (other.annotation(DELETION), other.annotation(DETACH)) == ("retain", "-")
        })
    }

    fn apply_dump_twice(&mut self, name: &str, stored: Option<Value>) {
        let dump = |object: Value| {
            object.with(DELETION, "delete").with(SOURCE, "deletion-policy=namespace,reconcile-policy=default")
        };
        let applied = dump(json!({})).to_string();
        let was_retained = stored.as_ref().is_some_and(|it| it.annotation(DELETION) == "retain");
        let policies = [(); 2].map(|()| {
            let old = self.stage.sim.stored.get(name).cloned();
            let new = dump(old.clone().unwrap_or_else(|| self.manifest(name, "a")));
            self.send(old, new.with("kubectl.kubernetes.io/last-applied-configuration", &applied));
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

    /// Runs a controller on behalf of `actor`, and returns whether it succeeded.
    fn operate(&mut self, actor: &Value, work: impl FnOnce(&mut Operator<'_>) -> Option<()>) -> bool {
        self.stage.refresh();
        let before = self.stage.coder.items.clone();
        let outcome = match self.history.kind {
            "Template" => self.stage.reconcile_template(actor.clone()),
            _ => work(&mut Operator { generation: self.history.generation, environment: &mut self.stage }),
        };
        self.oracle.check(actor, &before, &self.stage.coder.items);
        outcome.is_some()
    }

    /// Returns whether the object changed.
    fn reconcile(&mut self, name: &str) -> bool {
        let current = self.stage.sim.stored.get(name).cloned().unwrap_or_default();
        let object = self.paused.remove(name).map_or_else(|| current.clone(), |(paused, _)| paused);
        if object.is_null() {
            return false;
        }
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
            let names = BTreeSet::from_iter(self.names().into_iter().chain(self.paused.keys().cloned()));
            if names.iter().filter(|name| self.reconcile(name)).count() == 0 {
                break;
            }
        }
        self.work_in_background();
        self.note_credentials();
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
    std::env::var("MODEL_SEQUENCES").map_or(1200, |text| text.parse().expect("MODEL_SEQUENCES is a number"))
}

proptest! {
    #![proptest_config(seeded(sequences()))]

    #[test]
    fn no_history_loses_a_target_or_takes_one_over(history in histories::history()) {
        let mut model = played(&history);
        model.settle();
        model.assert_credentials_work();
        if history.mode == "enforce" {
            model.assert_pools_are_trimmed();
            if ["Template", "CoderProvisioner"].contains(&history.kind) {
                model.administrator_deletes_everything();
            }
        }
    }
}

/// One history that only a long run of the model would come across. Every write lands, and the controller then catches up.
fn scripted(kind: &'static str, generation: Generation, actions: Vec<(&'static str, Action)>) -> History {
    let step = |(object, action)| Step { object, user: ADOPTER, action, is_lost: false, pace: Pace::Settles };
    let steps = actions.into_iter().map(step).collect();
    History { kind, generation, mode: "enforce", allows_retain: false, steps }
}

/// Each step asserts that nothing was lost.
fn played(history: &History) -> Model<'_> {
    let mut model = Model::new(history);
    history.steps.iter().for_each(|step| model.play(step));
    model
}

fn play(kind: &'static str, generation: Generation, actions: Vec<(&'static str, Action)>) {
    let history = scripted(kind, generation, actions);
    assert!(!played(&history).credentials.is_empty(), "no credential was at stake");
}

const CREATE_RETAINED: Action =
    Action::Create { name: "a", policy: Some((DELETION, "retain")), adopts: false };

#[test]
fn a_namespace_needs_consent_while_a_resumed_proxy_has_no_status_yet() {
    let resume = Action::ComeBack("Background", vec![Edit::Adopt("a")]);
    let actions = vec![("a", CREATE_RETAINED), ("a", resume), ("a", Action::DeleteNamespace(false))];
    play("CoderWorkspaceProxy", Generation::Today, actions);
}

#[test]
fn the_copy_of_an_unfinished_move_does_not_overwrite_the_secret_with_another_key() {
    let unfinished = Action::Move(histories::Move { from: "a", skipped: None, forgery: None });
    let redirect = Action::Edit(vec![Edit::Replace, Edit::Organization("")]);
    play(
        "CoderProvisioner",
        Generation::February,
        vec![("a", CREATE_RETAINED), ("b", unfinished), ("b", redirect)],
    );
}

#[test]
fn a_delete_that_did_not_go_through_makes_no_leak_of_a_key_that_is_retained_later() {
    let create = || Action::Create { name: "a", policy: None, adopts: false };
    let actions = [
        create(),
        Action::Delete("Background"),
        Action::Edit(vec![Edit::ClearId]),
        Action::DetachAndDelete,
        create(),
    ];
    let mut history =
        scripted("CoderProvisioner", Generation::February, actions.map(|action| ("c", action)).into());
    history.steps[1].is_lost = true;
    let model = played(&history);
    assert!(model.stage.sim.stored.is_empty(), "the second create was admitted");
}

#[test]
fn warn_mode_lets_nobody_drift_the_status_of_a_twin_whose_key_is_retained() {
    let twins = Action::CreateTwins { name: "a", policies: ["retain", "delete"] };
    let actions = [("b", twins), ("a", Action::Edit(vec![Edit::ForgeStatus(2, "a")]))];
    let history =
        History { mode: "warn", ..scripted("CoderProvisioner", Generation::February, actions.into()) };
    let model = played(&history);
    assert_ne!(model.stage.sim.stored["a"]["status"]["tagsHash"], "a");
}

#[test]
fn the_ownership_of_a_key_that_went_with_its_secret_goes_at_the_first_check() {
    use futures::FutureExt;

    use crate::model::Verification::Missing;

    let actions = vec![("a", CREATE_RETAINED), ("a", Action::Delete("Background"))];
    let history = scripted("CoderProvisioner", Generation::Today, actions);
    let mut model = played(&history);
    let stays = |stage: &mut Stage| {
        stage.refresh();
        let ownership = stage.sim.cluster.ownerships.values().next().unwrap();
        let checked = crate::policy::tenancy::after_check(stage.sim.facts(), ownership, Ok(Missing));
        checked.now_or_never().unwrap().unwrap().is_some()
    };
    assert!(stays(&mut model.stage));
    model.stage.others.retain(|(kind, _), _| kind != "Secret");
    assert!(!stays(&mut model.stage));
}
