//! What passes and what fails closed with no replica up, and what an uninstall leaves.

use crate::prelude::*;

#[test]
fn with_no_replica_only_what_needs_a_guard_is_blocked_and_uninstalling_ends_that() {
    let world = &World::start(json!({}), 1);
    let (team, admin) = (world.namespace("team-a", &[(DELETION, "retain")]), &world.admin);
    let (controller, space) = (team.by(CONTROLLER), team.namespace.as_str());
    let (target, id) = existing_template(world);
    let key = |name| provisioner(name).set("metadata/finalizers", json!([KEY_CLEANUP]));
    let objects =
        [template("plain"), template("retained"), adopter("adopted", &target, &id).with(DELETION, "delete")];
    for object in objects.iter().chain(&[
        key("guarded"),
        key("detached"),
        key("lax").with(DELETION, "delete"),
        provisioner("bare"),
    ]) {
        team.create(object).ok();
    }
    team.annotate("CoderProvisioner", "detached", DETACH, "true").ok();
    admin.create(&crd("Unrelated")).ok();
    world.await_condition(("template", &id), "Bound", "True");
    world.stop_replicas();
    let finalizers = |kind, name, list: &[&str]| {
        controller.patch(kind, name, json!({ "metadata": { "finalizers": list } }))
    };

    team.create(&template("new")).blocked();
    team.kubectl_with("replace", template("retained")).blocked();
    for key in [DELETION, RECONCILE, ADOPT, DETACH, SOURCE] {
        team.annotate("Template", "plain", key, "changed").blocked();
    }
    team.patch("Template", "plain", json!({ "spec": { "name": "other" } })).blocked();
    team.set_status("Template", "plain", json!({ "id": NOBODYS_ID })).blocked();
    team.set_status("CoderProvisioner", "guarded", json!({ "provisionerKeyName": "victim" })).blocked();
    controller.set_status("Template", "plain", json!({ "createAttemptTime": "1" })).blocked();
    finalizers("CoderProvisioner", "detached", &[KEY_CLEANUP]).blocked();
    team.delete("CoderProvisioner", "guarded").blocked();
    team.delete("Template", "adopted").blocked();
    admin.annotate("Namespace", space, DELETION, Value::Null).blocked();
    admin.annotate("Namespace", &format!("{space}/status"), "coder.io/anything", "x").blocked();
    admin.create(&namespace("annotated", &[(DELETION, "retain")])).blocked();
    admin.delete("CustomResourceDefinition", "templates.example.com").blocked();

    team.kubectl("label template plain colour=blue").ok();
    team.annotate("Template", "plain", "coder.com/workspace-id", "unrelated").ok();
    team.set_status("Template", "plain", json!({ "phase": "Ready" })).ok();
    finalizers("Template", "plain", &[CLEANUP]).ok();
    finalizers("Template", "plain", &[]).ok();
    finalizers("CoderProvisioner", "detached", &["example.com/other"]).ok();
    let recorded = world.coder.add("template", "plain", "acme");
    controller.set_status("Template", "plain", json!({ "id": recorded, "createAttemptTime": "1" })).ok();
    controller
        .set_status(
            "CoderProvisioner",
            "guarded",
            json!({ "provisionerKeyID": NOBODYS_ID, "provisionerKeyName": "guarded" }),
        )
        .ok();
    for (kind, name) in [("Template", "retained"), (KEY, "bare"), (KEY, "detached")] {
        team.delete(kind, name).blocked();
    }
    team.delete(KEY, "lax").ok();
    admin.kubectl(&format!("label namespace {space} colour=blue")).ok();
    admin.annotate("Namespace", space, "example.com/note", "x").ok();
    admin.create(&namespace("plain", &[])).ok();
    admin.delete("Namespace", "plain").ok();
    admin.delete("CustomResourceDefinition", "unrelateds.example.com").ok();
    admin.kubectl("create configmap in-its-own-namespace").ok();
    admin.kubectl(&format!("rollout restart deployment {NAME}")).ok();
    world.cli("doctor").exits(1).says("FAIL  enforcement").says("FAIL  token prod");

    world.add_replicas(1);
    assert_eq!(
        world.await_condition(("template", &recorded), "Bound", "True").text("spec/holder/name"),
        "plain"
    );
    world.stop_replicas();

    world.plane.helm("helm", &["uninstall", NAME]).ok();
    admin
        .kubectl("get validatingwebhookconfigurations,mutatingwebhookconfigurations")
        .ok()
        .says("No resources found");
    assert_eq!(
        condition(&world.ownership("template", &id), "Bound"),
        "True",
        "the records did not outlive the chart"
    );
    eventually("writes pass unchecked", || {
        team.create(&template("typo").with(DELETION, "Retain").set("metadata/finalizers", json!([CLEANUP])))
            .is_ok()
    });
    team.create(&template("unstamped")).ok();
    for twin in ["twin-1", "twin-2"] {
        team.create(&template(twin).set("spec/name", "twin")).ok();
    }
    team.create(&adopter("unchecked", "unchecked", NOBODYS_ID)).ok();
    admin.annotate("Namespace", "default", DELETION, "keep").ok();

    // Installing again takes the records over, and the audit finds what slipped in between.
    world.install();
    world.add_replicas(1);
    eventually("the webhook is back", || {
        team.dry_run(&template("a").with(DELETION, "x")).codes() == ["invalid-value"]
    });
    team.create(&adopter("rival", &target, &id)).refused("already-owned");
    admin.within("default").create(&object("Workspace", "a", json!({}))).refused("invalid-namespace");
    eventually("it is raised", || team.get("Template", "unstamped").annotation(DELETION) == "retain");
    let audit = world.cli("audit -A -o json").exits(1).json();
    let found: Vec<_> =
        audit["findings"].as_array().unwrap().iter().map(|it| (it.text("name"), it.text("code"))).collect();
    for expected in [
        ("default", "invalid-value"),
        ("typo", "invalid-value"),
        ("twin-1", "exists"),
        ("unchecked", "unverified"),
    ] {
        assert!(found.contains(&expected), "{expected:?} is not in {found:?}");
    }
    assert!(!found.iter().any(|(name, _)| ["plain", "adopted", "guarded"].contains(name)), "{found:?}");
    world.coder.state().fault = Some(crate::support::coder::Fault::ServerError);
    finalizers("Template", "typo", &[]).ok().says("already invalid");
    world.stop_replicas();
    finalizers("Template", "typo", &[CLEANUP]).ok();
    team.delete("Template", "typo").blocked();
    finalizers("Template", "typo", &[]).ok();
}
