//! Faults that it recovers from unaided, and those that the Lease must show.

use std::time::{Duration, Instant};

use crate::prelude::*;
use crate::traffic::{assert_no_paced_write_fails, unhurried};
use crate::waits::{age_lease, skip_to_next_heartbeat};

fn renewed(world: &World) -> String {
    world.admin.get("Lease", NAME).text("spec/renewTime").to_owned()
}

fn await_renewal(world: &World) {
    let before = renewed(world);
    eventually("the Lease is renewed", || renewed(world) != before);
}

/// The leader writes twice more, and `renewTime` stands still.
fn assert_not_renewed(world: &World, cause: &str) {
    let has_noticed = || {
        world.replicas.lock()[0]
            .logged("the Lease is not renewed")
            .iter()
            .any(|it| it.text("cause").contains(cause))
    };
    skip_to_next_heartbeat(world);
    eventually("the probe fails", has_noticed);
    let before = renewed(world);
    for _ in 0..2 {
        skip_to_next_heartbeat(world);
        let version = world.admin.get("Lease", NAME)["metadata"]["resourceVersion"].clone();
        eventually("the leader writes its heartbeat", || {
            world.admin.get("Lease", NAME)["metadata"]["resourceVersion"] != version
        });
    }
    assert_eq!(renewed(world), before);
}

#[test]
fn it_recovers_from_a_restarted_api_server_a_killed_leader_and_a_replaced_token() {
    let world = &World::start(json!({}), 2);
    let team = world.namespace("team-a", &[]);
    let adoption_works = || {
        let (name, id) = existing_template(world);
        eventually("an adoption passes", || team.create(&adopter(&name, &name, &id)).is_ok());
        world.await_condition(("template", &id), "Bound", "True");
        team.create(&adopter("rival", &name, &id)).refused("already-owned");
    };

    world.plane.restart_server();
    adoption_works();
    await_renewal(world);

    drop(world.take_replica(world.leader()));
    assert_no_paced_write_fails(world, unhurried(), || {
        skip_to_next_heartbeat(world);
        adoption_works();
        await_renewal(world);
    });

    world.coder.state().webhook_token = "renewed001-0123456789abcdefghijkl".into();
    team.create(&template("a")).refused("unavailable").says("refused the token");
    assert!(world.replicas.lock()[0].metric("coder_requests_total", &["outcome=\"unauthorized\""]) > 0.0);
    world.cli("doctor").exits(1).says("FAIL  token prod");
    world.plane.folder.write("token", "renewed001-0123456789abcdefghijkl\n");
    team.create(&template("a")).ok();
    world.cli("doctor").ok().says("pass  token prod").never_says("FAIL");
    world.coder.state().hidden = vec!["workspace"];
    let report = world.cli("doctor -o json").exits(1).json();
    let failed: Vec<_> =
        report["checks"].as_array().unwrap().iter().filter(|it| it["passed"] == false).collect();
    assert!(
        failed.len() == 1
            && failed[0].text("message").starts_with("workspace: ")
            && failed[0]["fix"].is_string(),
        "{report}"
    );
}

#[test]
fn the_lease_goes_stale_without_a_registration_or_a_service_and_controllers_pause() {
    let world = &World::start(json!({}), 1);
    let team = world.namespace("team-a", &[]);
    await_renewal(world);
    let (began, earlier_writes) = (Instant::now(), world.plane.audit_log().len());
    await_renewal(world);
    await_renewal(world);
    let is_ours = |event: &&Value| event.text("user/username").ends_with(NAME);
    for event in world.plane.audit_log()[earlier_writes..].iter().filter(is_ours) {
        assert!(
            event["objectRef"]["resource"] == "leases" || event.text("requestURI").contains("dryRun"),
            "idle, but {event}"
        );
    }
    assert!(
        began.elapsed() > Duration::from_secs(10)
            && world.admin.get("Lease", NAME)["spec"]["leaseDurationSeconds"] == 60
    );

    let (name, id) = existing_template(world);
    team.create(&adopter("waiting", &name, &id).set("spec/description", "changed")).ok();
    world.admin.patch("Service", NAME, json!({ "spec": { "externalName": "127.0.0.2" } })).ok();
    world.service.cut_connections();
    assert_not_renewed(world, "failed calling webhook");
    world.install();
    await_renewal(world);

    world.admin.delete("MutatingWebhookConfiguration", NAME).ok();
    assert_not_renewed(world, "mutating webhook was not called");
    world.install();
    await_renewal(world);
    world.admin.delete("ValidatingWebhookConfiguration", NAME).ok();
    assert_not_renewed(world, "was admitted");
    age_lease(world, 60);
    eventually("the Lease is stale", || world.cli("doctor").out.contains("FAIL  lease"));
    world.cli("doctor").exits(1).says("FAIL  registration").says("helm upgrade");

    let controller = world.start_template_controller();

    eventually("the controller pauses", || controller.log().contains("Lease is stale"));
    assert_eq!(world.coder.calls("PATCH", &id), 0);
    world.install();
    eventually("the controller resumes", || world.coder.calls("PATCH", &id) > 0);
}
