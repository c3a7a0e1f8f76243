//! Kinds whose CRD is absent, arrives later and goes, and reads that fail.

use crate::prelude::*;

/// Takes a resource out of the webhook's ClusterRole until the next `helm upgrade`.
fn revoke(world: &World, resource: &str) {
    let mut role = world.admin.kubectl(&format!("get clusterrole {NAME} -o json")).json();
    role["rules"].as_array_mut().unwrap().retain(|rule| rule["resources"][0] != resource);
    world.admin.kubectl_with("replace", role).ok();
}

#[test]
fn a_crd_may_come_and_go_and_a_failed_read_never_means_the_default() {
    let mut world = World::prepare(json!({}));
    // This world also shows that Helm 3 and the packaged chart install and upgrade.
    let folder = world.plane.folder.path().to_str().unwrap();
    world.plane.helm("helm", &["package", &world.helm.1, "--destination", folder]).ok();
    world.helm = ("helm3", format!("{folder}/{NAME}-{}.tgz", env!("CARGO_PKG_VERSION")));
    let world = &world;
    world.install();
    world.add_replicas(1);
    world.wait_until_enforced();
    let team = world.namespace("team-a", &[(DELETION, "retain")]);

    let server = |name| object("CoderMCPServer", name, json!({ "slug": "docs", "organization": "acme" }));
    for _ in 0..2 {
        world.admin.create(&crd("CoderMCPServer")).ok();
        eventually("the kind is served", || team.create(&server("first")).is_ok());
        eventually("its objects are watched", || team.dry_run(&server("second")).codes() == ["exists"]);
        world.admin.kubectl("delete crd codermcpservers.coder.com").ok();
    }

    world.admin.create(&crd("CoderWorkspacePool")).ok();
    eventually("the kind is served", || {
        team.create(&object("CoderWorkspacePool", "pool", json!({ "replicas": 1 }))).is_ok()
    });
    let owner = team.create(&template("owner")).ok().json();
    revoke(world, "namespaces");
    eventually("the Namespace is unreadable", || team.dry_run(&template("a")).codes() == ["unavailable"]);
    team.create(&template("a")).exits(503).says("could not read the Namespace");
    revoke(world, "templates");
    eventually("the owner is unreadable", || {
        team.dry_run(&workspace("a", "alice").owned_by(&[&owner])).err.contains("read a Template")
    });
    world.admin.delete("CustomResourceDefinition", "templates.example.com").refused("unavailable");
    world.cli("doctor").exits(1).says("FAIL  rbac").says("may not get namespaces");

    // A replica whose watches cannot load stays unready, until they can.
    let newcomer = crate::support::replica::Replica::spawn(&mut world.replica_command(), &world.plane.folder);
    eventually("it waits for its watches", || {
        newcomer.admin_page("/readyz") == (503, "waiting for the watches\n".into())
    });
    assert_eq!(
        (newcomer.admin_page("/healthz").0, newcomer.metric("watch_healthy", &["\"namespaces\""])),
        (200, 0.0)
    );
    world.upgrade(json!({ "config": { "controllers": ["misspelt"] } }));
    newcomer.wait_until_ready();

    drop(newcomer);
    world.roll();
    team.by(EDITOR)
        .set_status("Template", "owner", json!({ "id": NOBODYS_ID }))
        .ok()
        .says("nobody in `controllers`");
    assert!(world.replicas.lock()[0].metric("status_unguarded", &["templates.example.com"]) > 0.0);
    world.cli("doctor").exits(1).says("FAIL  controllers").says("templates.example.com");

    world.stop_replicas();
    team.kubectl("scale coderworkspacepool pool --replicas=2").ok();
}
