//! Follows each fix that a denial offers, on the object that got the denial.

use serde_json::{Value, json};

use super::*;
use crate::model::TargetType;

type Change = fn(Value) -> Value;

/// The ID of the first target that is added to the fake Coder.
const ID: &str = "00000000-0000-0000-0000-0000abcd0001";
const PAUSED: &[(&str, &str)] = &[(RECONCILE, "observe"), (LOCKS, "reconcile-policy")];

enum Request {
    Create(Value),
    /// An edit of this stored object.
    Edit(Value, Change),
    Delete(Value),
}

/// The words of one fix, and what following it does to the object.
enum Fix {
    /// It changes the refused write.
    Instead(&'static str, Change),
    /// It is a write of its own, after which the refused request is sent again.
    First(&'static str, Change),
    /// The message must not have these words, because the change would be refused.
    Never(&'static str, Change),
}
use Fix::{First, Instead, Never};
use Request::{Create, Delete, Edit};

struct Case(&'static str, fn(&mut Sim), Request, Vec<Fix>);

const DELETE: Change = |it| it.with(DELETION, "delete");
const RETAIN: Change = |it| it.with(DELETION, "retain");
const MANAGE: Change = |it| it.with(RECONCILE, "manage");
const OBSERVE: Change = |it| it.with(RECONCILE, "observe");
const DETACHING: Change = |it| it.with(DETACH, "true");
const CONSENT: Change = |it| it.with(ALLOW_LOSS, "there is no backup");
const RENAME: Change = |it| it.set("spec/key/name", "other");

fn plain(_: &mut Sim) {}

fn locked(sim: &mut Sim) {
    sim.in_namespace(LOCKED);
}

fn paused(sim: &mut Sim) {
    sim.in_namespace(PAUSED);
}

fn key_exists(sim: &mut Sim) {
    sim.coder.add(TargetType::ProvisionerKey, "a", "acme");
}

fn key_exists_under_a_lock(sim: &mut Sim) {
    key_exists(sim);
    locked(sim);
}

#[rustfmt::skip]
fn spelling_cases() -> Vec<Case> {
    let (tpl, key) = (|| template("a"), || provisioner("a"));
    vec![
        Case("invalid-value", plain, Create(tpl().with(DELETION, "Delete")), vec![Instead("mean \"delete\"", DELETE)]),
        Case("invalid-value", plain, Create(tpl().with(DELETION, "")),
            vec![Instead("write \"delete\"", DELETE), Instead("or \"retain\"", RETAIN)]),
        Case("invalid-value", locked, Create(tpl().with(DELETION, "Delete")),
            vec![Never("\"delete\"", DELETE), Instead("write \"retain\", because its Namespace locks", RETAIN)]),
        Case("invalid-value", plain, Create(OBSERVE(tpl()).with(DELETION, "")),
            vec![Never("\"delete\"", DELETE), Instead("write \"retain\"", RETAIN)]),
        Case("invalid-value", plain, Create(tpl().with(RECONCILE, "skip")), vec![Instead("mean \"observe\"", OBSERVE)]),
        Case("invalid-value", plain, Create(DELETE(tpl()).with(RECONCILE, "skip")),
            vec![Instead("\"observe\" together with coder.com/deletion-policy: \"retain\"", |it| RETAIN(OBSERVE(it)))]),
        Case("invalid-value", plain, Create(key().with(RECONCILE, "skip")),
            vec![Never("observe", OBSERVE), Instead("write \"manage\", because nothing can keep", MANAGE)]),
        Case("invalid-value", paused, Create(tpl().with(RECONCILE, "Manage")),
            vec![Never("\"manage\"", MANAGE), Instead("write \"observe\"", OBSERVE)]),
        Case("invalid-value", plain, Edit(key(), |it| it.with(DETACH, "yes")),
            vec![Instead("write \"true\"", |it| RETAIN(DETACHING(it))), Instead("remove", |it| it.without(DETACH))]),
        Case("invalid-key", plain, Create(tpl().with("coder.io/deletion-policy", "retain")),
            vec![Instead(DELETION, |it| RETAIN(it.without("coder.io/deletion-policy")))]),
    ]
}

#[rustfmt::skip]
fn policy_cases() -> Vec<Case> {
    let (tpl, key) = (|| template("a"), || provisioner("a"));
    vec![
        Case("conflict", plain, Create(OBSERVE(DELETE(tpl()))),
            vec![Instead("write \"retain\"", RETAIN), Instead("\"manage\"", MANAGE)]),
        Case("conflict", paused, Create(DELETE(tpl())), vec![Instead("write \"retain\"", RETAIN), Never("\"manage\"", MANAGE)]),
        Case("conflict", plain, Create(OBSERVE(DELETE(key()))), vec![Never("\"retain\"", RETAIN), Instead("\"manage\"", MANAGE)]),
        Case("conflict", plain, Edit(key(), DETACHING), vec![Instead("\"retain\" too", RETAIN)]),
        Case("locked", locked, Create(DELETE(tpl())), vec![Instead("write \"retain\"", RETAIN)]),
        Case("locked", paused, Create(MANAGE(tpl())), vec![Instead("write \"observe\"", OBSERVE)]),
        Case("locked", paused, Create(MANAGE(key())), vec![Never("write \"observe\"", OBSERVE)]),
        Case("unsupported", plain, Create(OBSERVE(key())), vec![Instead("write \"manage\"", MANAGE)]),
        Case("unsupported", paused, Create(key()), vec![Never("\"manage\"", MANAGE)]),
        Case("detached", key_exists, Edit(DETACHING(RETAIN(key())).set("status/provisionerKeyID", ID),
            |it| it.set("metadata/finalizers", json!([KEY_CLEANUP]))),
            vec![First("remove this annotation", |it| it.without(DETACH))]),
    ]
}

#[rustfmt::skip]
fn loss_cases() -> Vec<Case> {
    let (live, kept) = (|| finalized_provisioner("a"), || RETAIN(finalized_provisioner("a")));
    vec![
        Case("would-delete", plain, Delete(kept().set("metadata/namespace", "uncovered").set("status/secretRef/name", "a")),
            vec![First(ALLOW_LOSS, CONSENT)]),
        Case("would-delete", plain, Edit(kept().set("status/provisionerKeyID", ID), |it| it.set("spec/tags/a", "b")),
            vec![Instead(ALLOW_LOSS, CONSENT)]),
        Case("would-delete", plain, Delete(OBSERVE(DELETE(live()))), vec![
            First("first set coder.com/deletion-policy: \"retain\"", RETAIN)]),
        Case("would-delete", plain, Delete(template("a").with(DELETION, "Retain").set("metadata/finalizers", json!([CLEANUP]))),
            vec![First("first set coder.com/deletion-policy: \"retain\"", RETAIN)]),
        Case("would-delete", plain, Edit(kept(), RENAME),
            vec![Instead("leave this object", |it| it.set("spec/key", Value::Null))]),
        Case("would-delete", locked, Edit(kept(), RENAME), vec![Never("\"delete\"", DELETE)]),
        Case("would-delete", plain, Edit(live().set("metadata/deletionTimestamp", "2026-01-01T00:00:00Z"), RETAIN),
            vec![Instead("also set coder.com/detach", DETACHING)]),
        Case("would-delete", key_exists, Create(provisioner("a").with(ADOPT, ID)), vec![Instead(ALLOW_LOSS, CONSENT)]),
        Case("would-delete", key_exists, Create(DELETE(provisioner("a")).with(ADOPT, ID).with(SOURCE, "deletion-policy=default")),
            vec![Instead(ALLOW_LOSS, CONSENT)]),
        Case("would-delete", key_exists_under_a_lock, Create(provisioner("a").with(ADOPT, ID)),
            vec![Never("\"delete\"", DELETE), Instead(ALLOW_LOSS, CONSENT)]),
        Case("identity", |sim| { sim.coder.add(TargetType::ProvisionerKey, "renamed", "acme"); }, Delete(DELETE(live()).with(ADOPT, ID)),
            vec![First("first set coder.com/deletion-policy: \"retain\"", RETAIN)]),
    ]
}

#[rustfmt::skip]
fn adoption_cases() -> Vec<Case> {
    let adopt: Change = |it| it.with(ADOPT, ID);
    let template_exists: fn(&mut Sim) = |sim| drop(sim.coder.template("a"));
    let recorded = || template("b").set("status/id", NOBODYS_ID);
    vec![
        Case("exists", template_exists, Create(template("a")),
            vec![Instead(ID, adopt), Instead("another name", |it| it.set("spec/name", "other"))]),
        Case("exists", template_exists, Edit(recorded(), |it| it.set("spec/name", "a")), vec![Never(ADOPT, adopt)]),
        Case("exists", key_exists, Create(provisioner("a")), vec![Instead(ALLOW_LOSS, |it| CONSENT(it.with(ADOPT, ID)))]),
        Case("exists", key_exists_under_a_lock, Create(provisioner("a")),
            vec![Instead(ALLOW_LOSS, |it| CONSENT(it.with(ADOPT, ID))), Instead("another name", RENAME)]),
        Case("exists", |sim| drop(sim.coder.add(TargetType::WorkspaceProxy, "A", "")), Create(proxy("a", "https://coder.example.com")),
            vec![Never(ADOPT, adopt)]),
        Case("identity", template_exists, Edit(recorded().set("spec/name", "a"), adopt),
            vec![Instead("remove this annotation", |it| it.without(ADOPT)), First("clear that ID", |it| it.set("status/id", Value::Null))]),
        Case("already-owned", |sim| { sim.coder.template("a"); sim.create(adopter("first", "a", ID)).ok(); },
            Create(adopt(template("a"))), vec![Instead("\"observe\"", OBSERVE)]),
        Case("already-owned", |sim| { key_exists(sim); sim.preexisting(provisioner("first").set("spec/key/name", "a")); },
            Create(DELETE(adopt(provisioner("a")))), 
            vec![Never("observe", |it| RETAIN(OBSERVE(it))), Instead("another name", |it| RENAME(it.without(ADOPT)))]),
    ]
}

impl Case {
    /// Sets the scene, applies `first` in a write of its own, and sends the request changed by `instead`.
    fn run(&self, first: Option<Change>, instead: Change) -> Outcome {
        let Self(_, prepare, request, _) = self;
        let sim = &mut Sim::deployment_wide(json!({}));
        prepare(sim);
        let (Create(object) | Edit(object, _) | Delete(object)) = request;
        let name = object.text("metadata/name");
        if !matches!(request, Create(_)) {
            sim.preexisting(object.clone());
        }
        if let Some(outcome) = first.map(|first| sim.edit(name, first)).filter(|it| !it.codes.is_empty()) {
            return outcome;
        }
        match request {
            Create(object) => sim.create(instead(object.clone())),
            Edit(_, edit) => sim.edit(name, |it| instead(edit(it))),
            Delete(_) => sim.delete(name),
        }
    }
}

#[test]
fn every_fix_that_is_offered_is_admitted_and_those_left_out_would_not_be() {
    for case in [spelling_cases(), policy_cases(), loss_cases(), adoption_cases()].iter().flatten() {
        let Case(code, _, request, fixes) = case;
        let denial = case.run(None, |it| it);
        assert_eq!(denial.codes.first(), Some(code), "{denial:?}");
        for fix in fixes {
            let (words, followed) = match *fix {
                First(words, change) => (words, case.run(Some(change), |it| it)),
                Never(words, change) if matches!(request, Delete(_)) => {
                    (words, case.run(Some(change), |it| it))
                }
                Instead(words, change) | Never(words, change) => (words, case.run(None, change)),
            };
            let is_offered = !matches!(fix, Never(..));
            assert_eq!(
                (denial.message.contains(words), followed.codes.is_empty()),
                (is_offered, is_offered),
                "{words:?} in {:?}, and then {:?}",
                denial.message,
                followed.message
            );
        }
    }
}

#[test]
fn the_fix_for_a_namespace_or_a_rival_is_made_on_the_object_that_it_names() {
    let sim = &mut Sim::new();
    locked(sim);
    sim.preexisting(DELETE(finalized_provisioner("lax")));
    let delete_namespace = |sim: &mut Sim| sim.send(Some(namespace("team-a", LOCKED)), None);
    delete_namespace(sim).refused("locked").says("\"lax\"").says("\"retain\"").never_says("\"delete\"");
    sim.edit("lax", RETAIN).ok();
    delete_namespace(sim).ok();

    let sim = &mut Sim::new();
    sim.coder.template("a");
    sim.create(DELETE(adopter("first", "a", ID))).ok();
    sim.create(adopter("second", "a", ID))
        .refused("already-owned")
        .says("retain and detach")
        .never_says("delete");
    sim.edit("first", |it| RETAIN(DETACHING(it))).ok();
    sim.create(adopter("second", "a", ID)).ok();
}

#[test]
fn an_inherited_delete_has_to_become_the_objects_own_before_a_key_is_replaced() {
    let sim = &mut Sim::new();
    sim.create(provisioner("a")).ok();
    key_exists(sim);
    sim.edit("a", |it| it.with(ADOPT, ID)).refused("would-delete").says(ALLOW_LOSS);
    sim.edit("a", |it| DELETE(it.with(ADOPT, ID))).refused("would-delete");
    sim.edit("a", RETAIN).ok();
    sim.edit("a", |it| DELETE(it.with(ADOPT, ID))).warned("this replaces");
}
