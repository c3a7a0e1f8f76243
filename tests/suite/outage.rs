//! What passes and what fails closed with no replica up, and what an uninstall leaves.

use crate::prelude::*;

#[test]
fn with_no_replica_only_writes_that_concern_coder_are_blocked_and_uninstalling_ends_that() {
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

    team.kubectl("label template plain colour=blue").blocked();
    team.set_status("Template", "plain", json!({ "phase": "Ready" })).blocked();
    finalizers("Template", "plain", &[CLEANUP]).blocked();
    admin.delete("Namespace", space).blocked();

    controller.set_status("Template", "plain", json!({ "phase": "Ready" })).ok();
    let recorded = world.coder.add("template", "plain", "acme");
    controller.set_status("Template", "plain", json!({ "id": recorded, "createAttemptTime": "1" })).ok();
    controller
        .set_status(
            "CoderProvisioner",
            "guarded",
            json!({ "provisionerKeyID": NOBODYS_ID, "provisionerKeyName": "guarded" }),
        )
        .ok();
    for (kind, name) in [("Template", "retained"), (KEY, "bare"), (KEY, "detached"), (KEY, "lax")] {
        team.delete(kind, name).blocked();
    }
    admin.kubectl(&format!("label namespace {space} colour=blue")).ok();
    admin.annotate("Namespace", space, "example.com/note", "x").ok();
    admin.create(&namespace("plain", &[])).ok();
    admin.delete("Namespace", "plain").blocked();
    admin.delete("Namespace", &format!("{NAME}?dryRun=All")).ok();
    admin.delete("CustomResourceDefinition", "unrelateds.example.com").ok();
    let other = team.by_admin();
    other.kubectl("create configmap settings").ok();
    other.kubectl("create secret generic other --from-literal=a=b").ok();
    other.patch("Secret", "other", json!({}).owned_by(&[&other.get("ConfigMap", "settings")])).ok();
    other.patch("Secret", "other", json!({ "data": null })).ok();
    other.delete("Secret", "other").ok();

    // Its own pods start, even if they have to make their CA anew.
    let pod = admin.get("Deployment", NAME)["spec"]["template"].take();
    admin.create(&pod.set("apiVersion", "v1").set("kind", "Pod").set("metadata/name", "own")).ok();
    admin.delete("Secret", &format!("{NAME}-ca")).ok();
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
}
