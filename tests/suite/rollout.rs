//! Restarts and upgrades under steady writes.

use crate::prelude::*;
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
