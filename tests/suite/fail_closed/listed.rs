//! The refusals that take a particular arrangement, and the guards that docs/operations.md lists as failing open.

use reqwest::Method;

use crate::prelude::*;

type Request<'a> = Box<dyn Fn() -> Run + 'a>;

/// A request that is refused with `would-delete`. If it fails open, `listed_as` is its row in docs/operations.md.
struct Row<'a> {
    request: Request<'a>,
    listed_as: Option<&'static str>,
}

fn closed<'a>(request: impl Fn() -> Run + 'a) -> Row<'a> {
    Row { request: Box::new(request), listed_as: None }
}

fn open<'a>(listed_as: &'static str, request: impl Fn() -> Run + 'a) -> Row<'a> {
    Row { request: Box::new(request), listed_as: Some(listed_as) }
}

#[test]
fn every_write_that_is_refused_with_would_delete_fails_closed_or_is_listed_as_failing_open() {
    let labelled =
        json!({ "kind": "Gadget", "type": "group", "name": "/metadata/labels/group", "finalizer": CLEANUP });
    let world = &World::prepare(json!({ "config": { "kinds": { "gadgets.example.com": labelled } } }));
    world.admin.create(&crd("Gadget")).ok();
    install_operator_crds(world);
    // These are stored before the installation, since the webhook would refuse some of them.
    let team = &world.namespace("team-a", &[]).by_admin();
    let finalized = |object: Value| object.set("metadata/finalizers", json!([CLEANUP]));
    for object in [
        finalized_provisioner("retained").with(DELETION, "retain"),
        finalized_provisioner("typo").with(DELETION, "Retain"),
        finalized_provisioner("empty").with(DELETION, ""),
        finalized_provisioner("observer").with(RECONCILE, "observe").with(DELETION, "delete"),
        finalized_provisioner("terminating"),
        provisioner("bare").with(DELETION, "retain"),
        finalized_provisioner("unplain").set("spec/key/name", "a#b"),
        finalized_provisioner("twin").set("spec/key/name", "retained"),
        provisioner("replaced").with(DELETION, "retain"),
        on_control_plane("CoderAIProvider", "leaving")
            .with(DELETION, "retain")
            .set("metadata/finalizers", json!(["coder.com/ai-provider-cleanup"])),
        on_control_plane("CoderTemplateTest", "test")
            .with(DELETION, "retain")
            .set("metadata/finalizers", json!(["coder.com/template-test-cleanup"])),
        finalized(template("typo").with(DELETION, "Retain")),
        finalized(
            object("Gadget", "a", json!({})).with(DELETION, "retain").set("metadata/labels/group", "a"),
        ),
    ] {
        eventually("its kind is served", || team.create(&object).is_ok());
    }
    team.delete(KEY, "terminating").ok();
    team.set_status(KEY, "replaced", json!({ "provisionerKeyID": NOBODYS_ID })).ok();
    team.delete(PROVIDER, "leaving").ok();
    let record = cleanup_record_name(&team.get(PROVIDER, "leaving"));
    team.within(OPERATOR_NAMESPACE).kubectl(&format!("create configmap {record}")).ok();
    let [bare_id, new_id] = ["bare", "new"].map(|name| world.coder.add("provisioner-key", name, "acme"));
    world.install();
    world.add_replicas(1);
    world.wait_until_enforced();

    let delete =
        |kind, name: &str| team.call(Method::DELETE, &format!("{}/{name}?dryRun=All", team.path(kind)), None);
    let patch = |kind, name: &str, patch: Value| team.patch(kind, &format!("{name}?dryRun=All"), patch);
    let annotate = |name, key: &str, value: &str| patch(KEY, name, json!({}).with(key, value));
    let rows = [
        closed(|| delete(KEY, "retained")),
        closed(|| delete(KEY, "typo")),
        closed(|| delete(KEY, "empty")),
        closed(|| delete(KEY, "observer")),
        closed(|| delete("Template", "typo")),
        closed(|| team.call(Method::DELETE, &(team.path("Template") + "?dryRun=All"), None)),
        closed(|| delete("CustomResourceDefinition", "coderprovisioners.coder.com")),
        closed(|| patch(KEY, "retained", json!({ "spec": { "key": { "name": "other" } } }))),
        closed(|| patch(KEY, "retained", json!({ "spec": { "organizationName": "default" } }))),
        closed(|| patch(KEY, "retained", json!({ "spec": { "controlPlaneRef": { "name": "other" } } }))),
        closed(|| patch("Gadget", "a", json!({ "metadata": { "labels": { "group": "b" } } }))),
        closed(|| annotate("terminating", DELETION, "retain")),
        closed(|| annotate("bare", ADOPT, &bare_id)),
        closed(|| patch(KEY, "bare/status", json!({ "status": { "provisionerKeyID": bare_id } }))),
        closed(|| team.dry_run(&provisioner("new").with(ADOPT, &new_id))),
        closed(|| delete(KEY, "unplain")),
        closed(|| patch(PROVIDER, "leaving", json!({ "metadata": { "finalizers": null } }))),
        closed(|| delete("CoderTemplateTest", "test")),
        closed(|| patch(KEY, "replaced", json!({ "spec": { "key": { "name": "other" } } }))),
        closed(|| patch(KEY, "twin", json!({ "spec": { "tags": { "a": "b" } } }))),
        open("that has a retained twin", || delete(KEY, "twin")),
        open("Deleting a Namespace", || delete("Namespace", &team.namespace)),
    ];
    for (n, row) in rows.iter().enumerate() {
        // A webhook that fails open is skipped when the machine is slow, so the request may need repeating.
        eventually(&format!("row {n} is refused"), || (row.request)().codes() == ["would-delete"]);
    }
    world.stop_replicas();
    let manual = std::fs::read_to_string(project("docs/operations.md")).unwrap();
    let (_, guards_that_fail_open) =
        manual.split_once("although the webhook would have refused them").unwrap();
    for (n, Row { request, listed_as }) in rows.iter().enumerate() {
        println!("row {n}");
        match listed_as {
            None => _ = request().blocked(),
            Some(words) => assert!(
                request().is_ok() && guards_that_fail_open.split("\n## ").next().unwrap().contains(words)
            ),
        }
    }
}
