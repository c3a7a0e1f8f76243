use serde_json::{Value, json};

use super::*;
use crate::model::TargetType;

fn retained_key(name: &str) -> Value {
    provisioner(name).with(DELETION, "retain").set("metadata/finalizers", json!(["other", KEY_CLEANUP]))
}

#[test]
fn observe_needs_a_controller_that_honours_it() {
    let sim = &mut Sim::new();
    sim.create(provisioner("a").with(RECONCILE, "observe"))
        .refused("unsupported")
        .says("kinds.coderprovisioners.coder.com.honors");
    sim.in_namespace(&[(RECONCILE, "observe")])
        .create(provisioner("a"))
        .refused("unsupported")
        .says("from the namespace");
    let honouring = json!({ "kinds": { "coderprovisioners.coder.com": { "honors": ["observe"] } } });
    Sim::configured(honouring).create(provisioner("a").with(RECONCILE, "observe")).ok();
}

#[test]
fn adopting_a_key_replaces_it_so_the_object_must_say_delete() {
    for mode in ["enforce", "warn"] {
        let sim = &mut Sim::configured(json!({ "mode": mode }));
        let id = sim.coder.add(TargetType::ProvisionerKey, "a", "acme");
        sim.create(provisioner("a").with(ADOPT, &id)).refused("would-delete");
        sim.create(provisioner("a").with(ADOPT, &id).with(DELETION, "delete"))
            .warned("may refuse or rewrite");
    }
    let sim = &mut Sim::new();
    sim.coder.add(TargetType::ProvisionerKey, "a", "acme");
    sim.create(provisioner("a")).refused("exists").says("or replace it");
}

#[test]
fn in_warn_mode_an_outage_does_not_let_a_key_be_replaced() {
    let sim = &mut Sim::configured(json!({ "mode": "warn" }));
    let id = sim.coder.add(TargetType::ProvisionerKey, "a", "acme");
    sim.coder.is_down = true;
    sim.create(provisioner("a").with(ADOPT, &id)).refused("unavailable");
    sim.create(provisioner("a")).refused("unavailable");
}

#[test]
fn an_ignored_retain_is_guarded_in_both_modes() {
    for mode in ["enforce", "warn"] {
        let sim = &mut Sim::configured(json!({ "mode": mode }));
        sim.create(retained_key("a")).ok();
        sim.dry_run = true;
        assert_eq!(sim.delete("a").effect, "keep");
        sim.dry_run = false;
        sim.edit("a", |it| it.set("spec/key/name", "b")).refused("would-delete");
        sim.edit("a", |it| it.set("spec/key/name", "b").set("metadata/finalizers", Value::Null))
            .refused("would-delete");
        sim.edit("a", |it| it.with(DELETION, "delete")).ok();
        sim.delete("a").ok();

        sim.preexisting(
            retained_key("going").without(DELETION).set("metadata/deletionTimestamp", "2026-01-01T00:00:00Z"),
        );
        sim.edit("going", |it| it.with(DELETION, "retain")).refused("would-delete");
        sim.edit("going", |it| it.with(DELETION, "retain").with(DETACH, "true")).ok();
    }
}

#[test]
fn a_stored_typo_or_an_ignored_observe_does_not_mean_delete() {
    let sim = &mut Sim::new();
    sim.preexisting(template("typo").with(DELETION, "Retain").set("metadata/finalizers", json!([CLEANUP])));
    sim.preexisting(retained_key("observer").with(DELETION, "delete").with(RECONCILE, "observe"));
    sim.delete("typo").refused("would-delete").says("\"Retain\"");
    sim.delete("observer").refused("would-delete");
}

#[test]
fn detach_strips_the_finalizer_once_and_gives_the_target_up() {
    let sim = &mut Sim::new();
    sim.create(retained_key("a")).ok();
    let id = sim.coder.add(TargetType::ProvisionerKey, "a", "acme");
    sim.record("a", "provisionerKeyID", id.as_str()).ok();
    assert_eq!(
        sim.by(EDITOR).edit("a", |it| it.with(DETACH, "true")).ok()["metadata"]["finalizers"],
        json!(["other"])
    );
    assert!(sim.ownership(&id).unwrap().is_released());
    sim.edit("a", |it| it.set("metadata/finalizers", json!([KEY_CLEANUP]))).refused("detached");
    sim.edit("a", |it| it.without(DETACH)).refused("adopt-forbidden");
    sim.by(ADOPTER).edit("a", |it| it.without(DETACH)).ok();
    assert!(!sim.ownership(&id).unwrap().is_released());

    sim.edit("a", |it| it.with(DETACH, "true")).ok();
    sim.create(provisioner("b").set("spec/key/name", "a").with(ADOPT, &id).with(ALLOW_LOSS, "b takes over"))
        .ok();
    sim.edit("a", |it| it.without(DETACH)).refused("already-owned");
    sim.delete("a").ok();
}

#[test]
fn detach_does_not_let_a_controller_without_a_finalizer_onto_another_name() {
    let tenant = json!({ "namespaces": ["team-a"], "deployment": "prod", "deploymentWide": true });
    let sim = &mut Sim::configured(json!({ "tenants": [tenant] }));
    sim.coder.add(TargetType::WorkspaceProxy, "victim", "");
    sim.create(object(
        "CoderWorkspaceProxy",
        "a",
        json!({ "bootstrap": { "coderURL": "https://coder.example.com" } }),
    ))
    .ok();
    sim.edit("a", |it| it.with(DELETION, "retain").with(DETACH, "true")).ok();
    sim.edit("a", |it| it.set("spec/bootstrap/proxyName", "victim")).refused("exists");
}

#[test]
fn deleting_an_adopted_target_is_checked_again() {
    let sim = &mut Sim::new();
    let id = sim.coder.template("a");
    sim.create(template("a").with(ADOPT, &id).with(DELETION, "delete")).ok();
    sim.dry_run = true;
    sim.delete("a").ok();
    sim.coder.target(&id).name = "renamed".into();
    sim.delete("a").refused("identity").says("\"retain\"");
    sim.coder.target(&id).scope.organization = None;
    sim.delete("a").refused("tenant");
    sim.coder.is_down = true;
    sim.delete("a").refused("unavailable");
    sim.coder = Default::default();
    sim.delete("a").ok();
}

#[test]
fn a_namespace_or_a_crd_is_guarded_by_what_it_holds() {
    let sim = &mut Sim::new();
    let crd = |name: &str| json!({ "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": { "name": name } });
    sim.preexisting(retained_key("kept").set("status/secretRef/name", "kept-key"));
    sim.create(template("doomed")).ok();
    sim.create(template("safe").with(DELETION, "retain")).ok();
    sim.dry_run = true;
    sim.send(Some(namespace("team-a", &[])), None).refused("would-delete").says("\"kept-key\"");
    sim.send(Some(crd("coderprovisioners.coder.com")), None).refused("would-delete");
    sim.send(Some(crd("templates.example.com")), None).warned("1 Coder object");
    sim.send(Some(crd("other.example.com")), None).ok();
    sim.send(Some(namespace("team-b", &[])), None).ok();
}
