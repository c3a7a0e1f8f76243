//! `audit` answers "what is not protected?", for a namespace's viewers too.

use super::*;

fn names(report: &Value, section: &str, field: &str) -> Vec<String> {
    report[section].as_array().into_iter().flatten().map(|row| row.text(field).to_owned()).collect()
}

#[test]
fn audit_names_what_is_unprotected_held_or_without_an_object() {
    let world = &*PLAIN_WORLD;
    let mut site = Site::new(world, Generation::February, &[]);
    let retained = |name| provisioner(&unique(name)).with(DELETION, "retain");
    let [safe, pruned] = ["safe", "pruned"].map(|name| Kept::run(world, &mut site, retained(name)));
    let (key, gateway) = (unique("key"), unique("proxy"));
    site.run(&provisioner(&key));
    site.run(&proxy(&gateway, &world.coder.url));
    prune(&pruned);
    site.team.create(&provisioner("early").set("spec/controlPlaneRef/name", "later")).ok();
    site.team.by_admin().kubectl("create rolebinding viewer --clusterrole=view --user=viewer").ok();

    for user in ["", " --as viewer"] {
        let audit = |format| world.cli(&format!("audit -n {} -o {format}{user}", site.team.namespace));
        eventually("the pruned key is listed", || {
            names(&audit("json").json(), "retained", "target/id") == [&*pruned.id]
        });
        let report = audit("json").json();
        assert_eq!(names(&report, "unprotected", "name"), [&*key, &gateway]);
        assert_eq!(names(&report, "held", "name"), ["early"]);
        assert_eq!(
            (&report["onDelete"]["delete"], report.text("retained/0/deletedBy")),
            (&json!(2), "admin")
        );
        audit("text").ok().says(&key).says(&gateway).says("early").says(&pruned.id).never_says(&safe.name);
    }
}

#[test]
fn what_went_with_a_namespace_was_deleted_by_whoever_deleted_that() {
    let world = &*PLAIN_WORLD;
    let mut site = locked_site(world, Generation::February);
    let (_kept, namespace) = (Kept::both(world, &mut site), site.team.namespace.clone());
    world.admin.annotate("Namespace", &namespace, ALLOW_LOSS, "the team has left").ok();
    world
        .admin
        .kubectl(&format!("delete namespace {namespace} --timeout=100s --as=alice --as-group=system:masters"))
        .ok();
    let deleters =
        || names(&world.cli(&format!("audit -n {namespace} -o json")).json(), "retained", "deletedBy");
    eventually("both are listed", || deleters().len() == 2);
    assert_eq!(deleters(), ["alice"; 2]);
}

#[test]
fn a_reason_that_lets_a_delete_lose_the_credential_leaves_its_object_unprotected() {
    let world = &*PLAIN_WORLD;
    let mut site = locked_site(world, Generation::Today);
    let key = on_control_plane("CoderAIGatewayKey", "gateway").set("spec/secretName", "gateway");
    site.run(&key.with(ALLOW_LOSS, "last year's rotation"));
    let report = world.cli(&format!("audit -n {} -o json", site.team.namespace)).json();
    assert_eq!(names(&report, "unprotected", "name"), ["gateway"]);
}
