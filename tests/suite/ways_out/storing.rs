//! A controller revokes the old credential before it stores the new one, so a Secret that it cannot write would lose both.

use super::*;

/// Makes a ConfigMap the Secret's controller, as a tool that seals or syncs Secrets would. Returns the owners that it had.
fn hand_to_another_tool(kept: &Kept<'_>) -> Value {
    let tool = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": unique("sealed") } });
    let tool = kept.admin.create(&tool).ok().json();
    let before = kept.admin.get("Secret", &kept.secret)["metadata"]["ownerReferences"].take();
    let mut owners = before.as_array().unwrap().clone();
    owners.iter_mut().for_each(|owner| owner["controller"] = Value::Null);
    owners
        .push(json!({}).owned_by(&[&tool])["metadata"]["ownerReferences"][0].take().set("controller", true));
    kept.admin.patch("Secret", &kept.secret, json!({}).set("metadata/ownerReferences", owners)).ok();
    before
}

#[test]
fn no_consent_replaces_a_credential_whose_secret_is_immutable() {
    under_each_generation(|world, generation| {
        let mut site = locked_site(world, generation);
        let (kept, port) = (Kept::key(world, &mut site), Port::to(&world.coder));
        kept.admin.patch("Secret", &kept.secret, json!({ "immutable": true })).ok();
        let retag = json!({}).set("spec/tags/size", "large").with(ALLOW_LOSS, "larger machines");
        let attempt = site.team.patch(KEY, &kept.name, retag.clone());
        assert_short(attempt.refused("would-delete").says("is immutable").says("/spec/key/secretName"));
        site.team
            .patch(CONTROL_PLANE, "coder", port.edit().with(ALLOW_LOSS, "a new port"))
            .refused("would-delete")
            .says("is immutable");
        site.operator.settle();
        kept.assert_works();

        site.team.patch(KEY, &kept.name, retag.set("spec/key/secretName", unique("other"))).ok();
        kept.assert_replaced(&mut site);
    });
}

#[test]
fn a_secret_that_another_tool_controls_stops_a_replacement_and_a_delete() {
    let world = &*PLAIN_WORLD;
    let mut site = locked_site(world, Generation::February);
    let kept = Kept::key(world, &mut site);
    let owners = hand_to_another_tool(&kept);
    let retag = json!({}).set("spec/tags/size", "large").with(ALLOW_LOSS, "larger machines");
    site.team.patch(KEY, &kept.name, retag).refused("would-delete").says("is controlled by the ConfigMap");
    site.team.delete(KEY, &kept.name).refused("would-delete").says("emove that owner reference");

    kept.admin.patch("Secret", &kept.secret, json!({}).set("metadata/ownerReferences", owners)).ok();
    prune(&kept);
    site.team.apply(&kept.manifest).ok();
    kept.assert_resumed(&mut site);
}

#[test]
fn no_consent_releases_a_held_object_into_a_secret_that_cannot_be_written() {
    let world = &*PLAIN_WORLD;
    let mut site = locked_site(world, Generation::February);
    let kept = Kept::key(world, &mut site);
    prune(&kept);
    site.team.delete(CONTROL_PLANE, "coder").ok();
    site.team.apply(kept.manifest.clone()).ok();
    site.team.annotate(KEY, &kept.name, ALLOW_LOSS, "just go on").ok();
    let owners = hand_to_another_tool(&kept);
    add_control_plane(&site.team, &world.coder);
    await_event(&site.team, &["is not resumed yet", "could not store a new one"]);
    kept.admin.patch("Secret", &kept.secret, json!({}).set("metadata/ownerReferences", owners)).ok();
    kept.assert_resumed(&mut site);
}
