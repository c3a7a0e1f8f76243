//! An edit cannot leave an object with a credential that its record does not know.

use super::*;

#[test]
fn an_edit_waits_until_a_key_that_is_made_for_a_new_secret_has_been_recorded() {
    let world = &*PLAIN_WORLD;
    let mut site = locked_site(world, Generation::February);
    let mut kept = Kept::key(world, &mut site);
    for is_deleted in [true, false] {
        if is_deleted {
            kept.admin.annotate("Secret", &kept.secret, ALLOW_LOSS, "it has leaked").ok();
            kept.admin.delete("Secret", &kept.secret).ok();
        } else {
            site.team
                .apply(kept.manifest.clone().set("spec/key/secretName", "second").with(ALLOW_LOSS, "tidier"))
                .ok();
        }
        let running = start_slow_controller(&site, Generation::February);
        site.team.annotate(KEY, &kept.name, "example.com/note", unique("note")).ok();
        drop(running);
        kept = kept.assert_replaced(&mut site);
        assert_eq!(recorded_id(&kept.stored()), kept.id);
    }
}

#[test]
fn the_revert_of_a_tag_waits_until_the_key_for_that_tag_has_been_recorded() {
    let world = &*PLAIN_WORLD;
    let mut site = locked_site(world, Generation::February);
    let kept = Kept::key(world, &mut site);
    let tag = |size: Value| {
        site.team.patch(
            KEY,
            &kept.name,
            json!({}).set("spec/tags/size", size).with(ALLOW_LOSS, &unique("reason")),
        )
    };
    tag("large".into()).ok();
    let running = start_slow_controller(&site, Generation::February);
    tag(Value::Null).ok();
    drop(running);
    site.operator.settle();
    assert!(world.coder.has(recorded_id(&kept.stored())));
}

#[test]
fn a_secret_stays_guarded_if_its_controller_has_made_another_key_and_not_recorded_it() {
    let world = &*PLAIN_WORLD;
    let mut site = locked_site(world, Generation::February);
    let kept = Kept::key(world, &mut site);
    world.coder.change(&kept.id, |key| key.deleted = true);
    let unrecorded = world.coder.add("provisioner-key", &kept.name, "acme");
    kept.admin.delete("Secret", &kept.secret).refused("would-delete");
    site.team.delete(KEY, &kept.name).ok();
    site.team.create(&kept.manifest).refused("not-found").says(&unrecorded).says("may hold");
}

#[test]
fn a_rename_waits_for_the_first_credential() {
    let world = &*PLAIN_WORLD;
    let (mut site, [key, edge, other]) =
        (Site::new(world, Generation::February, &[]), [(); 3].map(|()| unique("name")));
    site.team.create(&provisioner(&key)).ok();
    let running = start_slow_controller(&site, Generation::February);
    site.team.patch(KEY, &key, json!({}).set("spec/key/name", other.as_str())).ok();
    drop(running);
    site.operator.settle();
    assert!(
        world.coder.find("provisioner-key", &key).is_none()
            && world.coder.find("provisioner-key", &other).is_some()
    );

    site.team.create(&proxy(&edge, &world.coder.url)).ok();
    let running = start_slow_controller(&site, Generation::February);
    let rename = json!({}).set("spec/bootstrap/proxyName", other.as_str());
    site.team.patch(PROXY, &edge, rename.clone()).refused("would-delete").says("generatedTokenSecretName");
    drop(running);
    site.team.patch(PROXY, &edge, rename.set("spec/bootstrap/generatedTokenSecretName", "second")).ok();
    site.operator.settle();
    assert!(world.coder.find("workspace-proxy", &other).is_some());
}

#[test]
fn a_key_that_a_rename_leaves_in_coder_is_a_leak() {
    let world = &*PLAIN_WORLD;
    let (mut site, name) = (Site::new(world, Generation::February, &[]), unique("key"));
    let id = site.provision(&provisioner(&name));
    site.operator.before_coder_call(|method| method != "DELETE");
    site.run(&provisioner(&name).set("spec/key/name", unique("renamed")));
    await_finding(world, &site.team, "leaked", &id);
}

#[test]
fn a_key_cannot_go_back_to_an_entry_of_its_secret_that_has_an_earlier_credential() {
    let world = &*PLAIN_WORLD;
    let mut site = locked_site(world, Generation::February);
    let kept = Kept::key(world, &mut site);
    let under =
        |key: &str| kept.manifest.clone().set("spec/key/secretKey", key).with(ALLOW_LOSS, &unique("reason"));
    site.team.apply(under("second")).ok();
    let second = kept.assert_replaced(&mut site);
    site.team.apply(under("key")).refused("would-delete").says("spec/key/secretKey");
    site.team.annotate(KEY, &kept.name, DETACH, "true").ok();
    site.team.apply(under("key")).refused("would-delete").says("spec/key/secretKey");
    site.team.delete(KEY, &kept.name).ok();
    kept.await_gone();
    site.team.create(&under("key")).refused("would-delete").says("spec/key/secretKey");
    site.team.apply(under("third")).ok();
    second.await_release();
    second.assert_replaced(&mut site);
}

#[test]
fn a_retained_proxy_gives_up_its_target_only_with_consent() {
    let world = &*PLAIN_WORLD;
    let mut site = locked_site(world, Generation::February);
    let kept = Kept::run(world, &mut site, proxy(&unique("proxy"), &world.coder.url));
    let without = json!({}).set("spec/bootstrap", Value::Null);
    site.team.patch(PROXY, &kept.name, without.clone()).refused("would-delete").says(ALLOW_LOSS);
    site.team.patch(PROXY, &kept.name, without.with(ALLOW_LOSS, "we manage its token now")).ok();
    kept.assert_works();
}
