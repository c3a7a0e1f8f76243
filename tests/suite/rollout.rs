//! Restarts and upgrades under steady writes.

use crate::prelude::*;
use crate::support::replica::Replica;
use crate::traffic::assert_no_write_fails;

#[test]
fn no_write_fails_through_a_rolling_restart_or_a_helm_upgrade() {
    let world = &World::start(json!({}), 2);
    let checksum = || {
        world.admin.get("Deployment", NAME)["spec"]["template"]["metadata"]["annotations"]["checksum/config"]
            .clone()
    };
    let before = checksum();
    assert_no_write_fails(world, || {
        world.roll();
        let gadgets = json!({ "gadgets.example.com": { "kind": "Gadget" } });
        world.upgrade(json!({ "config": { "defaults": { "deletionPolicy": "retain" }, "kinds": gadgets } }));
        world.roll();
    });
    assert_ne!(checksum(), before, "a changed configuration must roll the pods");
    let team = world.namespace("team-a", &[]);
    world.admin.create(&crd("Gadget")).ok();
    eventually("the new kind is served", || team.create(&object("Gadget", "a", json!({}))).is_ok());
    assert_eq!(team.get("Gadget", "a").stamps(), "retain/default manage/default");
}

#[test]
fn a_replica_with_new_defaults_raises_an_object_through_one_that_has_the_old() {
    let world = &World::start(json!({}), 1);
    let team = world.namespace("team-a", &[]);
    team.create(&template("old")).ok();
    world.upgrade(json!({ "config": { "defaults": { "deletionPolicy": "retain" } } }));
    // It stays out of the Service, so only the old replica is asked to stamp its write.
    let new = Replica::spawn(&mut world.replica_command(), &world.plane.folder);
    new.wait_until_ready();
    let vacant = json!({ "metadata": { "annotations": null }, "spec": { "holderIdentity": null } });
    eventually("it leads", || {
        world.admin.patch("Lease", NAME, vacant.clone()).ok();
        std::thread::sleep(std::time::Duration::from_secs(3));
        new.metric("leader", &[]) > 0.0
    });
    eventually("it is raised", || team.get("Template", "old").stamps() == "retain/default manage/default");
}
