//! A retained object's Secret is guarded whatever it has lost, and for as long as Coder has the target.

use super::*;

fn disown(kept: &Kept<'_>) {
    let secret = kept.admin.get("Secret", &kept.secret).set("metadata/ownerReferences", Value::Null);
    let path = format!("{}/{}", kept.admin.path("Secret"), kept.secret);
    kept.admin.by(CONTROLLER).call(reqwest::Method::PUT, &path, Some(&secret)).ok();
}

#[track_caller]
fn assert_guarded_again(kept: &Kept<'_>) {
    eventually("it is kept again", || !kept.keepers().is_empty());
    kept.await_keeping();
    kept.admin.delete("Secret", &kept.secret).refused("would-delete");
    kept.assert_works();
}

#[test]
fn a_secret_that_is_replaced_with_the_same_value_is_guarded_again() {
    let world = &*PLAIN_WORLD;
    for kept in Kept::both(world, &mut locked_site(world, Generation::February)) {
        let data = kept.admin.get("Secret", &kept.secret)["data"].take();
        let plain = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": kept.secret }, "data": data });
        kept.admin.kubectl_with("replace", plain.clone().with(ALLOW_LOSS, "it is sealed now")).ok();
        kept.admin.annotate("Secret", &kept.secret, ALLOW_LOSS, Value::Null).ok();
        assert_guarded_again(&kept);

        kept.admin.annotate("Secret", &kept.secret, ALLOW_LOSS, "it is made anew").ok();
        kept.admin.kubectl_with("replace --force", plain).ok();
        assert_guarded_again(&kept);
        disown(&kept);
        assert_guarded_again(&kept);
    }
}

#[test]
fn a_live_object_whose_ownership_is_deleted_gets_another() {
    let world = &*PLAIN_WORLD;
    for kept in Kept::both(world, &mut locked_site(world, Generation::February)) {
        // The second time, the ownership is the Secret's only owner.
        for _ in 0..2 {
            let before = kept.ownership();
            crate::ways_out::ownerships::delete_with_consent(
                &kept.admin,
                before.text("metadata/name"),
                "background",
            );
            assert_guarded_again(&kept);
            assert_ne!(kept.ownership()["metadata"]["uid"], before["metadata"]["uid"]);
            disown(&kept);
            assert_guarded_again(&kept);
        }
    }
}

#[test]
fn a_secret_that_has_lost_its_owner_is_kept_once_its_proxy_retains() {
    let world = &*PLAIN_WORLD;
    let (mut site, manifest) =
        (Site::new(world, Generation::February, &[]), proxy(&unique("proxy"), &world.coder.url));
    site.run(&manifest);
    let kept = Kept::of(world, &site.team, manifest);
    disown(&kept);
    site.team.annotate(PROXY, &kept.name, DELETION, "retain").ok();
    assert_guarded_again(&kept);
}

#[test]
fn audit_and_doctor_report_a_retained_secret_that_cannot_be_guarded_until_that_is_mended() {
    let world = &plain_world(1);
    let mut site = Site::new(world, Generation::February, &[]);
    site.run(&provisioner("key"));
    let kept = Kept::of(world, &site.team, provisioner("key"));
    let tool =
        kept.admin.create(&json!({ "kind": "ConfigMap", "metadata": { "name": "sealer" } })).ok().json();
    let mut sealed = json!({}).owned_by(&[&tool]);
    sealed["metadata"]["ownerReferences"][0]["controller"] = true.into();
    kept.admin.patch("Secret", &kept.secret, sealed).ok();
    site.team.annotate(KEY, "key", DELETION, "retain").ok();

    await_finding(world, &site.team, "stuck", "remove that owner reference");
    world.cli("doctor").exits(1).says("FAIL  secrets").says("sealer");
    let alerting = || world.replicas.lock()[0].metric("findings", &["stuck"]);
    eventually("the alert's metric counts it", || alerting() == 1.0);
    disown(&kept);
    assert_guarded_again(&kept);
    world.cli("audit").ok();
    eventually("the alert ends", || alerting() == 0.0);
}

#[test]
fn a_key_that_coder_misses_for_a_moment_stays_guarded_and_resumes() {
    let world = &*PLAIN_WORLD;
    let mut site = locked_site(world, Generation::February);
    let kept = Kept::key(world, &mut site);
    world.coder.change(&kept.id, |key| key.deleted = true);
    site.team.delete(KEY, &kept.name).ok();
    eventually("it is missed", || kept.ownership()["status"]["missingSince"].is_string());
    world.coder.change(&kept.id, |key| key.deleted = false);

    kept.admin.delete("Secret", &kept.secret).refused("would-delete");
    kept.admin.delete("Namespace", &site.team.namespace).refused("would-delete");
    site.team.apply(&kept.manifest).ok().says("this resumes");
    kept.assert_resumed(&mut site);
}

#[test]
fn a_name_that_has_been_freed_in_coder_can_be_used_at_once() {
    under_each_generation(|world, generation| {
        let (mut site, coder) = site_with_own_coder(world, generation);
        let id = site.provision(&provisioner("key"));
        site.team.delete(KEY, "key").ok();
        let lookups = coder.calls("GET", "provisionerkeys");
        eventually("the leader has found it there", || coder.calls("GET", "provisionerkeys") > lookups);

        coder.change(&id, |key| key.deleted = true);
        site.team
            .create(&provisioner("key"))
            .refused("not-found")
            .says("delete the Secret \"key-provisioner-key\"");
        site.team.by_admin().delete("Secret", "key-provisioner-key").ok();
        let next = site.provision(&provisioner("key"));
        assert!(next != id && coder.has(&next));
    });
}

#[test]
fn a_secret_is_guarded_as_soon_as_its_namespace_says_retain() {
    let world = &*PLAIN_WORLD;
    let mut site = Site::new(world, Generation::February, &[]);
    let manifest = provisioner(&unique("key"));
    site.run(&manifest);
    let kept = Kept::of(world, &site.team, manifest);
    kept.admin.annotate("Namespace", &site.team.namespace, DELETION, "retain").ok();
    kept.admin.delete("Secret", &kept.secret).refused("would-delete");
    assert_guarded_again(&kept);
}
