//! A silent network, a restart of the API server, a hanging Coder, and records that the webhook cannot use.

use std::time::Duration;

use crate::prelude::*;
use crate::support::coder::{Coder, Fault};
use crate::support::replica::Replica;
use crate::support::service::Service;

#[test]
fn a_replica_whose_connections_go_silent_turns_unready_admits_no_duplicate_and_recovers() {
    let world = &World::prepare(json!({}));
    world.install();
    let network = Service::start();
    network.add(world.plane.address());
    let mut command = world.replica_command();
    let direct = command.get_envs().find_map(|(_, path)| path).unwrap();
    let routed = std::fs::read_to_string(direct)
        .unwrap()
        .replace(&world.plane.address().to_string(), &format!("127.0.0.1:{}", network.port));
    command.env("KUBECONFIG", world.plane.folder.write("routed-kubeconfig", routed));
    let cut_off = Replica::spawn(&mut command, &world.plane.folder);
    cut_off.wait_until_ready();
    world.add_replicas(1);
    let team = world.namespace("team-a", &[]);
    eventually("the webhook is called", || {
        team.dry_run(&template("a").with(DELETION, "x")).codes() == ["invalid-value"]
    });

    network.silence(true);
    team.create(&template("first").set("spec/name", "python")).ok();
    // The API server's open connections outlive the endpoint, so the replica is still called once it is unready.
    let _healthy = world.take_replica(0);
    world.service.add(cut_off.address);
    world.service.cut_connections();
    within(Duration::from_secs(30), "the replica is unready", || {
        cut_off.admin_page("/readyz").1.contains("stopped answering")
    });
    let duplicate =
        template("second").set("spec/name", "python").with(DELETION, "retain").with(RECONCILE, "manage");
    team.create(&duplicate).refused("unavailable");

    // The old connections stay silent, and only new ones get through.
    network.silence(false);
    cut_off.wait_until_ready();
    eventually("it knows the first object", || {
        let run = team.create(&duplicate);
        assert!(!run.is_ok(), "the duplicate was admitted");
        run.codes() == ["exists"]
    });
}

#[test]
fn no_create_is_refused_once_a_restarted_api_server_is_ready() {
    let world = &World::prepare(json!({}));
    let team = world.namespace("team-a", &[]);
    at_once(4, |worker| {
        (0..quick_or_soak(25, 1500))
            .for_each(|n| _ = team.create(&template(&format!("old-{worker}-{n}"))).ok())
    });
    world.install();
    world.add_replicas(2);
    world.wait_until_enforced();

    world.plane.restart_server();
    at_once(4, |_| (0..25).for_each(|_| _ = team.create(&template(&unique("new"))).ok()));
    team.create(&template("twin").set("spec/name", "old-0-0")).refused("exists");
}

#[test]
fn a_record_that_the_webhook_cannot_use_keeps_its_target_and_stops_nothing_else() {
    let world = &World::start(json!({}), 1);
    let team = world.namespace("team-a", &[]);
    let faults = [
        (json!({ "spec": { "target": { "id": "no-uuid" } } }), "cannot be decoded"),
        (json!({ "spec": { "holder": { "kind": "Retired" } } }), "no longer configured"),
    ];
    let stuck = faults.map(|(damage, cause)| {
        let ((name, id), holder) = (existing_template(world), unique("holder"));
        team.create(&adopter(&holder, &name, &id)).ok();
        world.await_condition(("template", &id), "Bound", "True");
        world.admin.patch("CoderOwnership", &format!("prod.template.{id}"), damage).ok();
        (name, id, holder, cause)
    });
    // A new leader has to list the damaged record.
    world.roll();
    let (name, id) = existing_template(world);
    team.create(&adopter("sound", &name, &id)).ok();
    world.await_condition(("template", &id), "Bound", "True");
    world.cli("doctor").exits(1).says("FAIL  ownerships").says(&stuck[0].1);
    world.cli("backup").exits(1).says(&stuck[0].1).says("cannot be decoded");

    for (name, id, holder, cause) in &stuck {
        let (free, successor) =
            (format!("delete coderownership prod.template.{id}"), adopter(&unique("successor"), name, id));
        world.cli("audit").exits(1).says(cause).says(&free);
        team.delete("Template", holder).ok();
        team.create(&successor).refused("already-owned").says(cause).says(&format!("`kubectl {free}`"));
        world.admin.kubectl(&free).ok();
        team.create(&successor).ok();
    }
    world.cli("doctor").ok();
}

#[test]
fn a_hanging_deployment_unverifies_nothing_in_another() {
    let (world, hanging) =
        (&World::prepare(json!({ "config": { "adoptionTolerance": "12s" } })), Coder::start());
    let mut values = world.values.lock();
    values["config"]["deployments"]["slow"] =
        values["config"]["deployments"]["prod"].clone().set("url", hanging.url.as_str());
    values["config"]["tenants"][1] =
        json!({ "namespaces": ["slow-*"], "deployment": "slow", "organizations": ["acme"] });
    drop(values);
    world.install();
    world.add_replicas(1);
    world.wait_until_enforced();
    let (slow, (name, id)) = (world.namespace("slow", &[]), existing_template(world));
    for name in (0..24).map(|n| format!("slow-{n}")) {
        slow.create(&adopter(&name, &name, &hanging.add("template", &name, "acme"))).ok();
    }
    world.namespace("team-a", &[]).create(&adopter(&name, &name, &id)).ok();
    let healthy = world.await_condition(("template", &id), "Bound", "True");

    hanging.state().fault = Some(Fault::Hang);
    eventually("the hanging deployment's adoptions have lapsed", || {
        world.replicas.lock()[0].metric("unverified_ownerships", &[]) >= 24.0
    });
    let checks = world.coder.calls("GET", &id);
    eventually("another tolerance has passed", || world.coder.calls("GET", &id) >= checks + 3);
    assert_eq!(world.ownership("template", &id), healthy);
}
