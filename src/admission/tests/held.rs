//! Holding an object with `detach` on CREATE, and an adopter's write of its status.

use serde_json::{Value, json};

use super::*;
use crate::coder::fake::ACME_ID;
use crate::model::{AUTO_DETACHED, TargetType};
use crate::policy::audit;

/// A held provisioner `ci`, and the status that it had before.
fn held(sim: &mut Sim) -> Value {
    let id = sim.coder.add(TargetType::ProvisionerKey, "ci", "acme");
    sim.create(provisioner("ci").with(DETACH, "true")).ok();
    json!({
        "provisionerKeyID": id, "provisionerKeyName": "ci", "organizationName": "acme", "organizationID": ACME_ID,
        "tagsHash": "abc", "controlPlaneRefName": "coder", "controlPlaneURL": "https://coder.example.com",
    })
}

#[test]
fn a_held_object_may_say_delete_has_no_finalizer_and_takes_no_name_yet() {
    let sim = &mut Sim::new();
    sim.coder.add(TargetType::ProvisionerKey, "ci", "acme");
    let stored = sim.create(finalized_provisioner("ci").with(DELETION, "delete").with(DETACH, "true")).ok();
    assert_eq!(stored["metadata"]["finalizers"], json!([]));
    sim.by(CONTROLLER)
        .edit("ci", |it| it.set("metadata/finalizers", json!([KEY_CLEANUP])))
        .refused("detached");
    sim.by(ADOPTER).edit("ci", |it| it.without(DETACH)).refused("exists");
    sim.create(provisioner("far").set("spec/organizationName", "globex").with(DETACH, "true"))
        .refused("tenant");
    sim.delete("ci").ok();
}

#[test]
fn an_adopter_restores_a_status_and_releases_the_object_under_a_lock() {
    let sim = &mut Sim::new();
    let status = held(sim.in_namespace(LOCKED));
    sim.by(EDITOR).edit("ci", |it| it.set("status", status.clone())).refused("adopt-forbidden");
    sim.by(ADOPTER).edit("ci", |it| it.set("status", status.clone())).ok();
    let released = sim.edit("ci", |it| it.without(DETACH));
    assert_ne!(released.effect, "replace");
    let uid = released.warned("this resumes")["metadata"]["uid"].clone();
    assert_eq!(sim.ownership(status.text("provisionerKeyID")).unwrap().spec.holder.uid, uid);
}

#[test]
fn a_status_that_names_another_key_organization_or_url_is_refused() {
    let sim = &mut Sim::new();
    let status = held(sim);
    let others = [("other", "acme"), ("ci", "globex")]
        .map(|(name, of)| sim.coder.add(TargetType::ProvisionerKey, name, of));
    for (field, value) in [
        ("provisionerKeyName", "other"),
        ("organizationName", "globex"),
        ("organizationID", NOBODYS_ID),
        ("controlPlaneURL", "https://coder.example.org"),
        ("controlPlaneUID", "anything"),
    ] {
        sim.edit("ci", |it| it.set("status", status.clone().set(field, value)))
            .refused("status-forbidden")
            .says(field);
    }
    for (id, code) in [(&*others[0], "identity"), (&others[1], "not-found"), (NOBODYS_ID, "not-found")] {
        sim.edit("ci", |it| it.set("status", status.clone().set("provisionerKeyID", id))).refused(code);
    }
    sim.edit("ci", |it| it.set("status", status.clone().set("provisionerKeyID", Value::Null)))
        .refused("status-forbidden");
    // A second write must agree with the target too.
    sim.edit("ci", |it| it.set("status", status.clone())).ok();
    sim.edit("ci", |it| it.set("status/provisionerKeyName", "other")).refused("status-forbidden");
}

#[test]
fn a_key_that_another_object_still_manages_cannot_be_restored() {
    let sim = &mut Sim::new();
    let status = held(sim);
    sim.preexisting(finalized_provisioner("old").set("spec/key/name", "ci").set("status", status.clone()));
    sim.edit("ci", |it| it.set("status", status.clone())).refused("already-owned");
}

#[test]
fn the_webhook_admits_only_the_deletes_that_a_detach_makes_safe() {
    let sim = &mut Sim::new();
    sim.dry_run = true;
    let key = |name: &str| finalized_provisioner(name).set("status/provisionerKeyID", NOBODYS_ID);
    sim.preexisting(key("retained").with(DELETION, "retain"));
    sim.preexisting(key("misspelt").with(DELETION, "Retain"));
    sim.preexisting(key("twin").with(DELETION, "retain"));
    sim.preexisting(key("lax-twin").set("spec/key/name", "twin"));
    let outcome = sim.delete("retained");
    assert_eq!(outcome.effect, "keep");
    outcome.ok();
    for name in ["misspelt", "twin", "lax-twin"] {
        sim.delete(name).refused("would-delete");
    }
}

#[test]
fn the_webhook_can_undo_its_detach_of_an_object_outside_every_tenant_but_nobody_can_pose_as_it() {
    let sim = &mut Sim::new();
    let marked = |it: Value| it.with(DETACH, "true").with(AUTO_DETACHED, KEY_CLEANUP);
    let key = |name| {
        finalized_provisioner(name).with(DELETION, "retain").set("status/provisionerKeyID", NOBODYS_ID)
    };
    sim.preexisting(key("old").set("metadata/namespace", "uncovered"));
    sim.by(EDITOR).edit("old", marked).refused("adopt-forbidden");
    sim.by(ADOPTER).edit("old", marked).ok();
    sim.edit("old", |it| it.without(DETACH).without(AUTO_DETACHED)).ok();
    sim.edit("old", |it| it.with(DETACH, "true")).ok();
    sim.edit("old", marked).refused("invalid-key");
    sim.create(marked(provisioner("new"))).refused("invalid-key");
}

#[test]
fn audit_reports_an_object_that_is_held_or_being_deleted_for_too_long() {
    use futures::FutureExt;

    let sim = &mut Sim::new();
    let (now, held) =
        (sim.now.to_string(), |name| provisioner(name).with(DELETION, "retain").with(DETACH, "true"));
    let with_id = |name| held(name).set("status/provisionerKeyID", NOBODYS_ID);
    let objects = [
        held("held"),
        with_id("resuming").with(RESUMING, NOBODYS_ID),
        with_id("undone")
            .with("lifecycle.coder.com/auto-detached", "")
            .with("lifecycle.coder.com/detached-at", &now),
        with_id("lingers")
            .set("metadata/deletionTimestamp", &*now)
            .set("metadata/finalizers", vec!["lifecycle.coder.com/linger"]),
        with_id("detached"),
        provisioner("without-a-key"),
    ];
    objects.into_iter().for_each(|it| _ = sim.preexisting(it.set("metadata/creationTimestamp", &*now)));
    let stuck = |sim: &Sim| {
        let findings =
            |name: &str| audit::audit(sim.facts(), sim.object(name).unwrap()).now_or_never().unwrap();
        Vec::from_iter(
            sim.stored
                .keys()
                .filter(|name| findings(name).iter().any(|it| it.code.as_str() == "stuck"))
                .cloned(),
        )
    };
    assert_eq!(stuck(sim), [""; 0]);
    sim.two_minutes_pass();
    sim.two_minutes_pass();
    assert_eq!(stuck(sim), ["held", "lingers", "resuming", "undone", "without-a-key"]);
}

#[test]
fn an_object_that_is_detached_before_the_leader_has_seen_its_id_lets_go_at_once() {
    let sim = &mut Sim::new();
    sim.create(template("first").with(DELETION, "retain")).ok();
    let id = sim.coder.add(TargetType::Template, "first", "acme");
    sim.loses_writes = true;
    let recorded = sim.record("first", "id", &*id).ok();
    sim.loses_writes = false;
    sim.store(&recorded);
    sim.by(ADOPTER).edit("first", |object| object.with(DETACH, "true")).ok();
    sim.create(adopter("second", "first", &id)).ok();
}
