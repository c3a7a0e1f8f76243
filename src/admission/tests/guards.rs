//! The guards in the cases that the model test and the tests on a real API server do not single out.

use serde_json::{Value, json};

use super::operator::cleanup_record_name;
use super::*;
use crate::coder::fake::ACME_ID;
use crate::model::{ControlPlane, TargetType};

fn recorded_key(name: &str) -> Value {
    provisioner(name).with(DELETION, "retain").set("status/provisionerKeyID", NOBODYS_ID)
}

fn in_both_modes(test: impl Fn(&mut Sim)) {
    ["enforce", "warn"].into_iter().for_each(|mode| test(&mut Sim::deployment_wide(json!({ "mode": mode }))));
}

#[test]
fn anything_recorded_guards_every_identity_field_but_spelling_out_a_default_changes_nothing() {
    in_both_modes(|sim| {
        sim.preexisting(recorded_key("a").set("spec/organizationName", Value::Null));
        sim.preexisting(
            recorded_key("b").with(DETACH, "true").set("status", json!({ "provisionerKeyName": "b" })),
        );
        for (name, field) in ["a", "b"]
            .into_iter()
            .flat_map(|name| ["key/name", "organizationName", "controlPlaneRef/name"].map(|it| (name, it)))
        {
            sim.edit(name, |it| it.set(&format!("spec/{field}"), "coder-2")).refused("would-delete");
        }
        let spelt_out =
            sim.edit("a", |it| it.set("spec/organizationName", "default").set("spec/key/name", "a"));
        assert_eq!((spelt_out.effect, spelt_out.codes.len()), ("none", 0));
    });
}

#[test]
fn a_name_organization_or_owner_must_be_plain_and_coder_is_not_asked() {
    let sim = &mut Sim::new();
    sim.coder.is_down = true;
    for value in ["a/b", "a\\b", "a?b", "a#b", "a%2F", "a\tb", "a\u{85}", ".", ".."] {
        for field in ["name", "organization", "owner"] {
            sim.create(workspace("a", "alice").set(&format!("spec/{field}"), value))
                .refused("invalid-value")
                .says(field);
        }
    }
    sim.coder.is_down = false;
    sim.create(provisioner("a").set("spec/key/name", "v1..2 für ci")).ok();
    sim.preexisting(finalized_provisioner("lagging").set("status/provisionerKeyName", "a#2"));
    sim.delete("lagging").refused("would-delete");
    sim.edit("lagging", |it| it.set("spec/replicas", 2).with(DELETION, "retain").with(DETACH, "true")).ok();
    sim.edit("lagging", |it| it.without(DETACH)).refused("invalid-value");
    sim.delete("lagging").ok();
}

#[test]
fn a_twin_is_found_under_any_spelling_and_without_tenants() {
    let with_twin = |sim: &mut Sim, twin: Value| {
        sim.preexisting(finalized_provisioner("lax").set("spec/key/name", "ci"));
        sim.preexisting(twin.set("spec/key/name", "CI"));
        sim.delete("lax")
    };
    let retaining = || provisioner("other").with(DELETION, "retain");
    in_both_modes(|sim| {
        _ = with_twin(sim, retaining().set("spec/organizationName", ACME_ID)).refused("would-delete")
    });
    with_twin(&mut Sim::new(), retaining().set("metadata/namespace", "team-a-2"))
        .refused("would-delete")
        .never_says("team-a-2");
    let no_tenants = || Sim::configured(json!({ "tenants": [] }));
    with_twin(&mut no_tenants(), retaining()).refused("would-delete");
    with_twin(&mut no_tenants(), retaining().set("metadata/namespace", "elsewhere")).ok();
    for no_twin in [
        retaining().with(DETACH, "true"),
        retaining().set("spec/organizationName", "default"),
        provisioner("other"),
    ] {
        with_twin(&mut Sim::new(), no_twin).warned("this deletes");
    }
}

#[test]
fn a_search_for_twins_that_gets_no_answer_hides_no_refusal() {
    let sim = &mut Sim::configured(json!({ "mode": "warn" }));
    sim.preexisting(finalized_provisioner("kept").with(DELETION, "retain"));
    sim.preexisting(
        finalized_provisioner("lax").set("spec/key/name", "kept").set("spec/organizationName", ACME_ID),
    );
    sim.coder.is_down = true;
    sim.delete("kept").refused("unavailable");
    sim.edit("kept", |it| it.set("spec/key/name", "other")).refused("would-delete").says("ignores");
    sim.delete("lax").refused("unavailable");
}

#[test]
fn a_lock_holds_an_earlier_delete_but_stops_no_rotation_and_no_exempt_kind() {
    let sim = &mut Sim::new();
    sim.preexisting(finalized_provisioner("old").with(DELETION, "delete"));
    sim.preexisting(on_control_plane("CoderTemplateTest", "test"));
    sim.in_namespace(LOCKED);
    sim.delete("old").refused("locked").never_says("\"delete\"");
    sim.edit("old", |it| it.set("spec/tags/a", "b")).warned("this replaces");
    sim.delete("test").ok();
    sim.edit("old", |it| it.with(DELETION, "retain").with(DETACH, "true")).ok();
    sim.delete("old").ok();
}

#[test]
fn a_terminating_object_is_not_detached_while_its_cleanup_record_exists() {
    in_both_modes(|sim| {
        let metadata = json!({ "name": "a", "finalizers": ["coder.com/ai-provider-cleanup"], "deletionTimestamp": "2026-01-01T00:00:00Z" });
        let stored = sim.preexisting(on_control_plane("CoderAIProvider", "a").set("metadata", metadata));
        let detach = |it: Value| it.with(DELETION, "retain").with(DETACH, "true");
        sim.cluster.config_maps = Ok([cleanup_record_name(&stored)].into());
        sim.edit("a", detach).refused("would-delete").says("first remove its cleanup record");
        sim.edit("a", |it| it.with(DELETION, "retain").set("metadata/finalizers", Value::Null))
            .refused("would-delete");
        sim.cluster.config_maps = Err(crate::model::Unavailable::Failed("forbidden".into()));
        assert!(!sim.edit("a", detach).codes.is_empty());
        sim.cluster.config_maps = Ok([].into());
        sim.edit("a", detach).ok();
    });
}

#[test]
fn a_kind_that_cannot_be_retained_inherits_no_retain_and_is_not_held_by_a_stored_one() {
    let sim = &mut Sim::configured(json!({ "defaults": { "deletionPolicy": "retain" } }));
    let member = |name| {
        on_control_plane("CoderWorkspacePoolMember", name)
            .set("metadata/finalizers", json!(["coder.com/workspace-pool-member-cleanup"]))
    };
    let inherited = |name| {
        member(name).with(DELETION, "retain").with(SOURCE, "deletion-policy=owner,reconcile-policy=owner")
    };
    let owner = sim.create(template("owner")).ok();
    for object in
        [member("a").owned_by(&[&owner]), inherited("b"), on_control_plane("CoderTemplateTest", "c")]
    {
        assert!(sim.create(object).ok().stamps().starts_with("delete/default"));
    }
    sim.edit("a", |it| it.with(DELETION, "retain")).refused("unsupported");
    sim.create(member("typo").with(DELETION, "Retain")).refused("invalid-value").says("write \"delete\"");
    sim.preexisting(inherited("stored"));
    sim.delete("stored").warned("this deletes");
    sim.preexisting(member("own").with(DELETION, "retain"));
    assert_eq!(sim.delete("own").effect, "keep");
    sim.edit("a", |it| it.with(DELETION, "retain").with(DETACH, "true")).ok();
    sim.edit("a", |it| it.without(DETACH)).refused("unsupported");
}

#[test]
fn a_template_test_without_a_control_plane_is_not_known_to_be_retained() {
    let sim = &mut Sim::new();
    let test = on_control_plane("CoderTemplateTest", "a").with(DELETION, "retain");
    sim.create(test.set("metadata/finalizers", json!(["coder.com/template-test-cleanup"]))).ok();
    sim.delete("a").refused("would-delete");
    sim.cluster.control_planes.insert(
        ("team-a".into(), "coder".into()),
        ControlPlane { allows_retain: true, ..ControlPlane::default() },
    );
    assert_eq!(sim.delete("a").effect, "keep");
}

#[test]
fn an_observe_that_the_controller_ignores_hides_nothing() {
    let sim = &mut Sim::configured(json!({ "mode": "warn" }));
    let id = sim.coder.add(TargetType::ProvisionerKey, "a", "acme");
    sim.create(provisioner("a").with(RECONCILE, "observe").with(ADOPT, &id)).refused("would-delete");
    sim.create(finalized_provisioner("b").with(RECONCILE, "observe")).ok();
    sim.edit("b", |it| it.set("spec/tags/a", "b")).warned("this replaces");
}

#[test]
fn a_detach_can_be_undone_without_tenants_during_an_outage_and_once_the_target_is_gone() {
    let undo = |it: Value| it.without(DETACH);
    let sim = &mut Sim::configured(json!({ "tenants": [] }));
    sim.preexisting(recorded_key("a").with(DETACH, "true"));
    sim.edit("a", undo).ok();

    let sim = &mut Sim::new();
    sim.create(provisioner("a").with(DELETION, "retain")).ok();
    sim.record("a", "provisionerKeyID", NOBODYS_ID).ok();
    sim.edit("a", |it| it.with(DETACH, "true")).ok();
    sim.coder.is_down = true;
    sim.edit("a", undo).ok();

    let sim = &mut Sim::new();
    sim.preexisting(recorded_key("gone").with(DETACH, "true"));
    sim.preexisting(recorded_key("taken").with(DETACH, "true"));
    sim.coder.add(TargetType::ProvisionerKey, "taken", "acme");
    sim.edit("gone", undo).ok();
    sim.edit("taken", undo).refused("exists");
}

#[test]
fn on_an_object_a_bare_key_is_refused_only_if_it_was_meant_to_be_ours() {
    let labelled = |key: &str, value: &str| {
        Sim::new().create(template("a").set("metadata/labels", json!({ key: value })))
    };
    labelled("retention-policy", "30d").ok();
    labelled("retention-policy", "retain").refused("invalid-key");
    labelled("deletionPolicy", "Orphan").refused("invalid-key");
}

#[test]
fn a_delete_needs_coder_only_for_a_retaining_namesake_whose_organization_is_unknown() {
    let sim = &mut Sim::deployment_wide(json!({}));
    let in_default = |name| provisioner(name).set("spec/key/name", "ci").set("spec/organizationName", "");
    sim.preexisting(provisioner("ci").set("status/organizationID", ACME_ID));
    sim.preexisting(in_default("lax"));
    sim.preexisting(in_default("kept").with(DELETION, "retain").set("status/organizationID", NOBODYS_ID));
    sim.coder.is_down = true;
    sim.delete("ci").warned("this deletes");
}

#[test]
fn letting_go_says_that_a_twin_can_then_delete_the_target() {
    let sim = &mut Sim::new();
    sim.preexisting(finalized_provisioner("ci").with(DELETION, "retain"));
    sim.preexisting(finalized_provisioner("twin").set("spec/key/name", "ci"));
    sim.delete("ci").refused("would-delete").says("\"twin\" declares the same name");
    sim.edit("ci", |it| it.with(DETACH, "true")).warned("\"twin\" declares the same name");
}

#[test]
fn a_rename_that_adopts_names_both_keys() {
    let sim = &mut Sim::new();
    let id = sim.coder.add(TargetType::ProvisionerKey, "new", "acme");
    sim.preexisting(
        finalized_provisioner("old").with(DELETION, "delete").set("status/provisionerKeyName", "old"),
    );
    let outcome = sim.edit("old", |it| it.set("spec/key/name", "new").with(ADOPT, &id));
    for name in ["old", "new"] {
        assert!(
            outcome
                .warnings
                .iter()
                .any(|it| it.starts_with(&format!("this replaces provisioner-key {name:?}"))),
            "{outcome:?}"
        );
    }
}

#[test]
fn twins_that_record_one_url_stay_twins_when_a_namespace_has_no_tenant() {
    let mut sim = Sim::new();
    let key = |name| {
        provisioner(name)
            .set("spec/key/name", "ci")
            .set("status/controlPlaneURL", "https://coder.example.com")
            .set("metadata/finalizers", json!([KEY_CLEANUP]))
    };
    sim.preexisting(key("lax"));
    sim.store(&key("kept").with(DELETION, "retain").set("metadata/namespace", "offboarded"));
    sim.delete("lax").refused("would-delete");
}

#[test]
fn warn_mode_does_not_take_the_wrong_coders_word_that_a_name_is_free() {
    let staging = json!({ "url": "https://staging.example.com", "tokenFile": "/token" });
    let sim = &mut Sim::configured(json!({ "mode": "warn", "deployments": { "staging": staging } }));
    let plane =
        crate::model::ControlPlane { url: "https://staging.example.com".into(), ..Default::default() };
    sim.cluster.control_planes.insert(("team-a".into(), "coder".into()), plane);
    sim.create(provisioner("a")).refused("tenant").says("the wrong Coder");
}
