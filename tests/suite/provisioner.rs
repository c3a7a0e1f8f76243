//! A retained key, under an operator that runs all the time and adds its finalizer back at once.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::prelude::*;
use crate::support::manager::Running;

fn running_site(world: &World) -> (Api, Running) {
    let Site { team, operator } = Site::new(world, Generation::February, &[(DELETION, "retain")]);
    (team, operator.start(Duration::from_secs(2)))
}

/// Gives the key's ID.
fn provisioned(team: &Api, manifest: &Value) -> String {
    team.apply(manifest).ok();
    let id = || {
        team.get("CoderProvisioner", manifest.text("metadata/name"))
            .text("status/provisionerKeyID")
            .to_owned()
    };
    eventually("the key is made", || !id().is_empty());
    id()
}

fn a_retained_key_survives(world: &World) {
    let ((team, operator), name) = (running_site(world), unique("key"));
    let reconciles = &operator.reconciles;
    let manifest = provisioner(&name);
    let id = provisioned(&team, &manifest);

    team.kubectl_with("apply --force", manifest.clone().set("spec/key/name", "other"))
        .refused("would-delete");
    world.admin.kubectl(&format!("delete namespace {}", team.namespace)).refused("would-delete").says(&name);
    world.admin.kubectl("delete crd coderprovisioners.coder.com").refused("would-delete");
    // The schema refuses this with 422, and on that `apply --force` deletes the object and creates it as it was.
    team.kubectl_with("apply --force --validate=false", manifest.clone().set("spec/organizationName", 7))
        .exits(1);
    assert_eq!(provisioned(&team, &manifest), id);
    eventually("its controller has it back", || {
        team.get(KEY, &name).text("metadata/finalizers/0") == KEY_CLEANUP
    });
    world.cli("doctor").ok().says("pass  uninstall");
    world.cli("doctor --uninstall").exits(1).says("FAIL  uninstall").says(&name);

    team.kubectl(&format!("annotate coderprovisioner {name} {DETACH}=true")).ok();
    let (detached, before) = (team.get("CoderProvisioner", &name), reconciles.load(SeqCst));
    let refusals = || world.replicas.lock()[0].metric("decisions_total", &["code=\"detached\""]) as usize;
    eventually("the controller has tried twice", || refusals() >= 2);
    // That is routine, so it makes no noise.
    assert!(world.replicas.lock()[0].logged("decision").iter().all(|it| it["codes"] != "detached"));
    assert_eq!(
        team.get("CoderProvisioner", &name),
        detached,
        "a write got through, which would wake the controller again"
    );
    assert!(reconciles.load(SeqCst) - before < 10, "the controller loops");

    // Its finalizer holds the control plane until the keys are dealt with, or the operator would leak them.
    team.patch("CoderControlPlane", "coder", json!({ "metadata": { "finalizers": [CLEANUP] } })).ok();
    let doomed = provisioned(&team, &provisioner(&unique("doomed")).with(DELETION, "delete"));
    world.admin.annotate("Namespace", &team.namespace, ALLOW_LOSS, "the team has left").ok();
    world
        .admin
        .kubectl(&format!("delete namespace {} --wait=false", team.namespace))
        .ok()
        .says("Warning: this may delete 1 Coder object");
    eventually("the keys are dealt with", || {
        team.kubectl("get coderprovisioners").err.contains("No resources")
    });
    team.patch("CoderControlPlane", "coder", json!({ "metadata": { "finalizers": null } })).ok();
    eventually("the namespace is gone", || world.admin.get("Namespace", &team.namespace).is_null());
    assert!(world.coder.has(&id) && !world.coder.has(&doomed));
    world.await_condition(("provisioner-key", &id), "Bound", "False");
}

#[test]
fn a_retained_key_survives_every_delete_in_both_modes() {
    let world = &World::start(json!({}), 1);
    world.admin.create(&crd("CoderControlPlane")).ok();
    a_retained_key_survives(world);

    world.upgrade(json!({ "config": { "mode": "warn" } }));
    world.roll();
    world.admin.dry_run(&template("a").with(DELETION, "Retain")).ok().says("[invalid-value]");
    a_retained_key_survives(world);
}
