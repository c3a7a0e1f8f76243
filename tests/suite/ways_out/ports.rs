//! A key follows its control plane to another URL.

use super::*;

#[test]
fn keys_and_proxies_that_are_deleted_and_applied_again_follow_their_control_plane() {
    under_each_generation(|world, generation| {
        let mut site = locked_site(world, generation);
        let ([key, proxy], port) = (Kept::both(world, &mut site), Port::to(&world.coder));
        let denial = site.team.patch(CONTROL_PLANE, "coder", port.edit());
        let text = &denial.refused("would-delete").err;
        assert!(text.find("apply them again").unwrap() < text.find(ALLOW_LOSS).unwrap(), "{text}");

        prune(&key);
        prune(&proxy);
        site.team.patch(CONTROL_PLANE, "coder", port.edit()).ok();
        port.publish(&site.team).ok();
        site.team.apply(&key.manifest).ok().says("this resumes");
        site.team.apply(proxy.manifest.clone().set("spec/bootstrap/coderURL", port.url())).ok();
        key.assert_resumed(&mut site);
        proxy.assert_resumed(&mut site);
        assert_eq!(key.stored().text("status/controlPlaneURL"), port.url());
    });
}

#[test]
fn a_rollback_to_an_old_reason_resumes_under_the_new_url() {
    let world = &*PLAIN_WORLD;
    let mut site = locked_site(world, Generation::February);
    let old_revision = provisioner(&unique("key")).with(ALLOW_LOSS, "last year");
    let (kept, port) = (Kept::run(world, &mut site, old_revision), Port::to(&world.coder));
    site.team.annotate(KEY, &kept.name, ALLOW_LOSS, Value::Null).ok();
    prune(&kept);
    port.publish(&site.team).ok();
    site.team.apply(&kept.manifest).ok().says("this resumes");
    kept.assert_resumed(&mut site);
}

#[test]
fn a_key_stays_held_while_the_coder_at_the_new_url_is_another() {
    let world = &*PLAIN_WORLD;
    let mut site = locked_site(world, Generation::February);
    let (kept, other) = (Kept::key(world, &mut site), Coder::start());
    prune(&kept);
    site.team.delete(CONTROL_PLANE, "coder").ok();
    site.team.apply(&kept.manifest).ok().says("it is held");
    add_control_plane(&site.team, &other);
    await_event(&site.team, &["is not resumed yet", "does not have"]);
    site.operator.settle();
    assert!(other.find("provisioner-key", &kept.name).is_none());
    Port::to(&world.coder).publish(&site.team).ok();
    bring_up_control_plane(&site.team, &world.coder);
    kept.assert_resumed(&mut site);
}

#[test]
fn a_key_waits_for_a_url_that_its_control_plane_is_yet_to_publish() {
    let world = &*OPERATOR_WORLD;
    let mut site = locked_site(world, Generation::February);
    let kept = Kept::key(world, &mut site);
    prune(&kept);
    let behind = json!({ "url": format!("http://coder.{}.svc.cluster.local:80", site.team.namespace) });
    site.team.by(CONTROLLER).set_status(CONTROL_PLANE, "coder", behind).ok();
    site.team.patch(CONTROL_PLANE, "coder", json!({}).set("spec/service/port", 8080)).ok();
    site.team.apply(&kept.manifest).ok();
    await_event(&site.team, &["is not resumed yet", "has yet to publish"]);
    bring_up_control_plane(&site.team, &world.coder);
    kept.assert_resumed(&mut site);
}
