//! However early an object is deleted, its record says what it left behind.

use super::*;

use crate::waits::outlast_last_edit;

/// Sends a DELETE while the controller waits for Coder to make a credential, and repeats it until it is admitted.
fn delete_during_reconcile(site: &Site, generation: Generation, manifest: &Value) {
    let _running = start_slow_controller(site, generation);
    let (kind, name) = (manifest.text("kind"), manifest.text("metadata/name"));
    eventually("the DELETE is admitted", || {
        let run = site.team.delete(kind, name);
        run.is_ok() || !run.refused("unavailable").err.contains("its controller")
    });
    eventually("it has gone", || site.team.get(kind, name).is_null());
}

#[test]
fn a_delete_waits_for_a_credential_that_is_being_made_or_replaced() {
    under_each_generation(|world, generation| {
        let mut site = locked_site(world, generation);
        let key = provisioner(&unique("key"));
        let rotated = key.clone().set("spec/tags/size", "large").with(ALLOW_LOSS, "larger builds");
        for manifest in [key, rotated, proxy(&unique("proxy"), &world.coder.url)] {
            site.team.apply(&manifest).ok();
            delete_during_reconcile(&site, generation, &manifest);
            let made = coder_items_named(&world.coder, manifest.text("metadata/name"));
            site.team.apply(&manifest).ok().says("this resumes");
            eventually("it is released", || {
                site.team.get(manifest.text("kind"), manifest.text("metadata/name")).annotation(RESUMING)
                    == "-"
            });
            site.operator.settle();
            let kept = Kept::of(world, &site.team, manifest);
            kept.assert_resumed(&mut site);
            assert!(world.coder.has(&kept.id) && coder_items_named(&world.coder, &kept.name) == made);
        }
    });
}

#[test]
fn a_key_whose_secret_cannot_be_stored_can_be_deleted_and_is_recorded_as_leaked() {
    let (world, name) = (&*PLAIN_WORLD, unique("key"));
    let mut site = locked_site(world, Generation::February);
    let sample = json!({ "kind": "Secret", "metadata": { "name": "sample" } });
    exhaust_quota(&site.team, "secrets", &sample);
    site.run(&provisioner(&name));
    let leaked = world.coder.find("provisioner-key", &name).unwrap();
    outlast_last_edit(&site.team, KEY, &name);
    site.team.delete(KEY, &name).ok();
    eventually("it has gone", || site.team.get(KEY, &name).is_null());
    await_finding(world, &site.team, "leaked", &leaked);

    lift_quota(&site.team, &sample);
    Kept::run(world, &mut site, provisioner(&name)).assert_works();
}

#[test]
fn a_proxy_that_said_delete_is_a_leak_and_its_manifest_can_be_applied_again() {
    under_each_generation(|world, generation| {
        let (mut site, name) = (Site::new(world, generation, &[]), unique("proxy"));
        let manifest = proxy(&name, &world.coder.url).with(DELETION, "delete");
        for is_at_once in [true, false] {
            site.run(&manifest);
            site.team.delete(PROXY, &name).ok();
            if !is_at_once {
                await_finding(world, &site.team, "leaked", &name);
            }
        }
        let secret = format!("{name}-proxy-token");
        eventually("its Secret has been collected", || site.team.get("Secret", &secret).is_null());
        site.run(&manifest);
        assert!(site.team.get("Secret", &secret)["data"].is_object());
    });
}

#[test]
fn a_key_that_comes_back_with_delete_and_is_deleted_at_once_goes_from_coder() {
    under_each_generation(|world, generation| {
        let mut site = Site::new(world, generation, &[]);
        let kept = Kept::run(world, &mut site, provisioner(&unique("key")).with(DELETION, "retain"));
        site.team.delete(KEY, &kept.name).ok();
        kept.await_gone();
        site.team.create(&kept.manifest.clone().with(DELETION, "delete")).ok();
        site.team.delete(KEY, &kept.name).refused("unavailable");
        kept.await_release();
        site.team.delete(KEY, &kept.name).refused("unavailable").says("its controller");
        site.operator.settle();
        site.team.delete(KEY, &kept.name).ok();
        site.operator.settle();
        assert!(!world.coder.has(&kept.id));
    });
}

#[test]
fn what_an_object_left_is_known_although_no_replica_saw_it_go() {
    let world = &plain_world(1);
    let mut site = Site::new(world, Generation::February, &[]);
    let kept = Kept::run(world, &mut site, proxy("kept", &world.coder.url).with(DELETION, "retain"));
    site.run(&proxy("leaked", &world.coder.url));
    let stay = |name: &str, finalizers: Value| {
        site.team.patch(PROXY, name, json!({}).set("metadata/finalizers", finalizers))
    };
    for name in ["kept", "leaked"] {
        stay(name, json!([CLEANUP])).ok();
        site.team.delete(PROXY, name).ok();
    }
    world.stop_replicas();
    let registrations = "mutatingwebhookconfiguration,validatingwebhookconfiguration";
    world.admin.kubectl(&format!("delete {registrations} {NAME}")).ok();
    for name in ["kept", "leaked"] {
        eventually("it has gone", || stay(name, Value::Null).is_ok());
    }
    // No leader has released the ownership yet.
    world.cli("backup").ok().says(&kept.secret).says("1 Secret");

    world.install();
    world.add_replicas(1);
    world.wait_until_enforced();
    await_finding(world, &site.team, "leaked", "\"leaked\"");
    assert!(audit(world, &site.team)["retained"].to_string().contains(&kept.id));
    site.team.apply(&kept.manifest).ok().says("this resumes");
    kept.assert_resumed(&mut site);
}
