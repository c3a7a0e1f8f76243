//! To edit something, give a new reason in the same write. To delete something, have a reason on it.

use super::*;

#[test]
fn a_reason_that_an_object_has_had_is_not_new_after_a_rollback_or_a_new_create() {
    under_each_generation(|world, generation| {
        let mut site = locked_site(world, generation);
        let mut kept = Kept::key(world, &mut site);
        let manifest = kept.manifest.clone();
        let revision =
            |size: &str, reason| manifest.clone().set("spec/tags/size", size).with(ALLOW_LOSS, reason);
        for (size, reason) in [("small", "first"), ("large", "second")] {
            site.team.apply(revision(size, reason)).ok().says("this replaces");
            kept = kept.assert_replaced(&mut site);
        }
        let rollback = site.team.apply(revision("small", "first"));
        assert_short(rollback.refused("would-delete").says("\"first\" has been used before"));
        prune(&kept);
        site.team.apply(revision("small", "first")).refused("would-delete").says("has been used before");
        kept.assert_works();

        site.team.apply(revision("small", "third")).ok().says("this replaces");
        kept.await_release();
        kept.assert_replaced(&mut site);
    });
}

#[test]
fn a_reason_from_an_earlier_write_is_named_as_such() {
    let world = &*PLAIN_WORLD;
    let mut site = locked_site(world, Generation::February);
    let kept = Kept::key(world, &mut site);
    let retag = json!({}).set("spec/tags/size", "large");
    let without_reason = site.team.patch(KEY, &kept.name, retag.clone());
    assert_short(without_reason.refused("would-delete").never_says("before"));
    site.team.annotate(KEY, &kept.name, ALLOW_LOSS, "larger machines").ok();
    site.team
        .patch(KEY, &kept.name, retag.clone())
        .refused("would-delete")
        .says("\"larger machines\" has been used before")
        .says("in the same write");
    kept.assert_works();
    site.team.patch(KEY, &kept.name, retag.with(ALLOW_LOSS, "larger machines, really")).ok();
    kept.assert_replaced(&mut site);
}

#[test]
fn a_write_that_is_not_stored_uses_up_no_reason() {
    let world = &*PLAIN_WORLD;
    let mut site = locked_site(world, Generation::February);
    let kept = Kept::key(world, &mut site);
    let retag = json!({}).set("spec/tags/size", "large").with(ALLOW_LOSS, "larger machines");
    site.team.patch(KEY, &format!("{}?dryRun=All", kept.name), retag.clone()).ok();
    site.team.patch(KEY, &kept.name, retag.clone().with(DELETION, "Retain")).refused("invalid-value");
    site.team.patch(KEY, &kept.name, retag).ok();
    kept.assert_replaced(&mut site);
}

#[test]
fn a_control_planes_reason_covers_the_url_that_follows_and_no_later_one() {
    let world = &*PLAIN_WORLD;
    let mut site = locked_site(world, Generation::February);
    let (kept, team) = (Kept::key(world, &mut site), site.team.clone());
    let [first, second] = [(); 2].map(|()| Port::to(&world.coder));
    team.patch(CONTROL_PLANE, "coder", first.edit().with(ALLOW_LOSS, "a new port")).ok();
    first.publish(&team).ok();
    let kept = kept.assert_replaced(&mut site);

    second.publish(&team).refused("would-delete");
    team.annotate(CONTROL_PLANE, "coder", ALLOW_LOSS, Value::Null).ok();
    team.patch(CONTROL_PLANE, "coder", second.edit().with(ALLOW_LOSS, "a new port"))
        .refused("would-delete")
        .says("has been used before");
    site.operator.settle();
    kept.assert_works();
}

#[test]
fn a_reason_that_admitted_nothing_does_not_release_a_held_object() {
    let world = &*PLAIN_WORLD;
    let mut site = locked_site(world, Generation::February);
    let kept = Kept::key(world, &mut site);
    prune(&kept);
    site.team.delete(CONTROL_PLANE, "coder").ok();
    site.team.apply(kept.manifest.clone().with(ALLOW_LOSS, "something else")).ok().says("it is held");
    let tool = json!({ "apiVersion": "v1", "kind": "Namespace", "name": "default", "controller": true,
        "uid": kept.admin.get("Namespace", "default")["metadata"]["uid"] });
    let set_owners = |change: &dyn Fn(&mut Vec<Value>)| {
        eventually("the owners are set", || {
            let mut secret = kept.admin.get("Secret", &kept.secret);
            change(secret["metadata"]["ownerReferences"].as_array_mut().unwrap());
            kept.admin.patch("Secret", &kept.secret, secret).is_ok()
        });
    };
    set_owners(&|owners| owners.push(tool.clone()));
    add_control_plane(&site.team, &world.coder);
    await_event(&site.team, &["is not resumed yet", "is controlled by"]);
    set_owners(&|owners| owners.retain(|owner| *owner != tool));
    kept.assert_resumed(&mut site);
}

#[test]
fn a_held_object_whose_spec_had_drifted_can_be_changed_back() {
    let world = &*PLAIN_WORLD;
    let mut site = locked_site(world, Generation::February);
    let kept = Kept::key(world, &mut site);
    let retagged = kept.manifest.clone().set("spec/tags/size", "large").with(ALLOW_LOSS, "a mistake");
    site.team.apply(&retagged).ok();
    eventually("its DELETE has waited for the controller", || site.team.delete(KEY, &kept.name).is_ok());
    eventually("it has gone", || kept.stored().is_null());
    site.team.apply(&retagged).ok();
    await_event(&site.team, &["is not resumed yet", "change the spec back"]);
    site.team.apply(&kept.manifest).ok().never_says("this replaces");
    kept.assert_resumed(&mut site);
}

#[test]
fn taking_protection_away_gets_a_warning_and_an_event() {
    let world = &*PLAIN_WORLD;
    let mut site = Site::new(world, Generation::February, RETAINING);
    let (kept, port) = (Kept::key(world, &mut site), Port::to(&world.coder));
    site.team.annotate(KEY, &kept.name, DELETION, "delete").ok().says("is no longer retained");
    await_event(&site.team, &["no longer retain", &kept.id]);
    site.team.patch(CONTROL_PLANE, "coder", port.edit()).ok().says("this replaces").says(&kept.name);
    await_event(&site.team, &["this replaces", &kept.name]);
    port.publish(&site.team).ok();
    site.operator.settle();
    assert!(!world.coder.has(&kept.id));
}

#[test]
fn a_control_planes_reason_does_not_cover_a_later_edit_that_needed_none() {
    let world = &*PLAIN_WORLD;
    let mut site = Site::new(world, Generation::February, RETAINING);
    let (kept, team) = (Kept::key(world, &mut site), site.team.clone());
    let [first, second] = [(); 2].map(|()| Port::to(&world.coder));
    team.patch(CONTROL_PLANE, "coder", first.edit().with(ALLOW_LOSS, "a new port")).ok();
    first.publish(&team).ok();
    let kept = kept.assert_replaced(&mut site);
    team.annotate(KEY, &kept.name, DELETION, "delete").ok();
    team.patch(CONTROL_PLANE, "coder", second.edit()).ok();
    team.annotate(KEY, &kept.name, DELETION, "retain").ok();
    second.publish(&team).refused("would-delete");
}
