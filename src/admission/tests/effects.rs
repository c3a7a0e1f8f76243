//! The effect of each sort of request, and the warnings that come with it.

use serde_json::{Value, json};

use super::*;
use crate::model::TargetType;

type Request = fn(&mut Sim, &str) -> Outcome;

/// A cluster with the provisioner `key`, the template `tpl` and the proxy `edge`. It returns the key's ID too.
fn running() -> (Sim, String) {
    let mut sim = Sim::deployment_wide(json!({}));
    for object in [finalized_provisioner("key"), template("tpl"), proxy("edge", "https://coder.example.com")]
    {
        sim.create(object).ok();
    }
    let id = sim.coder.add(TargetType::ProvisionerKey, "key", "acme");
    sim.record("key", "provisionerKeyID", id.as_str()).ok();
    (sim, id)
}

fn retag(object: Value) -> Value {
    object.set("spec/tags/size", "large")
}

fn consent_to_retag(object: Value) -> Value {
    retag(object).with(ALLOW_LOSS, "it needs more room")
}

fn detach(object: Value) -> Value {
    object.with(DELETION, "retain").with(DETACH, "true")
}

fn after(sim: &mut Sim, name: &str, change: fn(Value) -> Value) -> Sim {
    sim.edit(name, change).ok();
    std::mem::replace(sim, Sim::new())
}

#[test]
fn every_request_has_one_effect_and_only_a_destructive_one_is_announced() {
    let cases: [(&str, Request); _] = [
        ("create", |sim, _| sim.create(provisioner("new"))),
        ("create", |sim, _| sim.edit("edge", |it| it.set("spec/bootstrap/proxyName", "other"))),
        ("none", |sim, _| sim.create(template("new").with(RECONCILE, "observe"))),
        ("none", |sim, _| sim.create(proxy("manual", ""))),
        ("none", |sim, _| sim.create(finalized_provisioner("key"))),
        ("none", |sim, _| sim.edit("key", |it| it.set("spec/replicas", 3))),
        ("none", |sim, _| sim.edit("key", |it| it.set("spec/tags", json!({})))),
        ("none", |sim, _| sim.record("key", "provisionerKeyID", NOBODYS_ID)),
        ("none", |sim, _| after(sim, "key", detach).delete("key")),
        ("none", |sim, _| after(sim, "tpl", |it| it.with(RECONCILE, "observe")).delete("tpl")),
        ("adopt", |sim, _| {
            let id = sim.coder.template("new");
            sim.create(template("new").with(ADOPT, &id))
        }),
        ("adopt", |sim, id| sim.edit("key", |it| it.with(ADOPT, id))),
        ("adopt", |sim, _| after(sim, "key", detach).edit("key", |it| it.without(DETACH))),
        ("replace", |sim, _| sim.edit("key", retag)),
        ("replace", |sim, _| sim.edit("key", |it| it.set("spec/key/secretName", "other"))),
        ("replace", |sim, _| sim.edit("key", |it| it.set("spec/key/name", "other"))),
        ("replace", |sim, _| {
            after(sim, "key", |it| it.with(DELETION, "retain")).edit("key", consent_to_retag)
        }),
        ("replace", |sim, _| after(sim, "key", detach).edit("key", consent_to_retag)),
        ("replace", |sim, id| {
            after(sim, "key", detach).create(
                provisioner("new")
                    .set("spec/key/name", "key")
                    .with(ADOPT, id)
                    .with(ALLOW_LOSS, "it takes over"),
            )
        }),
        ("delete", |sim, _| sim.delete("key")),
        ("keep", |sim, _| sim.edit("key", detach)),
        ("keep", |sim, _| sim.delete("edge")),
        ("keep", |sim, _| after(sim, "tpl", |it| it.with(DELETION, "retain")).delete("tpl")),
    ];
    for (row, (effect, request)) in cases.into_iter().enumerate() {
        let (mut sim, id) = running();
        let outcome = request(&mut sim, &id);
        let announced: Vec<_> = outcome
            .warnings
            .iter()
            .filter(|it| it.starts_with("this deletes") || it.starts_with("this replaces"))
            .collect();
        assert_eq!((outcome.effect, &outcome.codes), (effect, &vec![]), "row {row}: {outcome:?}");
        if let "delete" | "replace" = effect {
            let start = format!("this {effect}s provisioner-key \"key\" in organization \"acme\" (ID {id})");
            assert!(matches!(announced[..], [it] if it.starts_with(&start)), "row {row}: {announced:?}");
        } else {
            assert!(announced.is_empty(), "row {row}: {announced:?}");
        }
    }
}

#[test]
fn a_dry_run_is_warned_but_a_controller_or_a_refused_request_is_not() {
    let (mut sim, _) = running();
    sim.dry_run = true;
    sim.delete("key").warned("this deletes");
    sim.edit("key", retag).warned("as /spec/tags changes");
    assert_eq!(sim.by(CONTROLLER).delete("key").warnings, [""; 0]);
    let refused = sim.by(EDITOR).edit("key", |it| retag(it).with(RECONCILE, "Manage"));
    assert_eq!((refused.refused("invalid-value").effect, refused.warnings.len()), ("replace", 0));
}

#[test]
fn deleting_a_namespace_names_the_targets_that_go() {
    let (mut sim, _) = running();
    sim.send(Some(namespace("team-a", &[])), None)
        .warned("2 Coder objects: provisioner-key \"key\" in organization \"acme\", template \"tpl\"");
}

#[test]
fn the_warning_names_the_key_that_a_rename_adopts_and_the_one_that_a_deletion_under_way_now_takes() {
    let sim = &mut Sim::new();
    let id = sim.coder.add(TargetType::ProvisionerKey, "live", "acme");
    sim.create(finalized_provisioner("a").with(DELETION, "delete")).ok();
    sim.edit("a", |it| it.set("spec/key/name", "live").with(ADOPT, &id))
        .warned("replaces provisioner-key \"live\"");

    let metadata =
        json!({ "name": "b", "finalizers": [CLEANUP], "deletionTimestamp": "2026-01-01T00:00:00Z" });
    sim.preexisting(template("b").set("metadata", metadata).with(DELETION, "retain"));
    sim.edit("b", |it| it.with(DELETION, "delete")).warned("this deletes template \"b\"");
}
