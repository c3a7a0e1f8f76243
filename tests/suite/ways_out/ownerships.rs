//! A kept Secret goes with its ownership, so deleting that needs consent.

use super::*;

/// A key whose object has been deleted, and the name of its ownership.
fn pruned<'a>(world: &'a World, site: &mut Site) -> (Kept<'a>, String) {
    let kept = Kept::key(world, site);
    let name = prune(&kept);
    (kept, name)
}

/// The webhook drops the consent if it writes the ownership in between.
pub fn delete_with_consent(admin: &Api, name: &str, cascade: &str) {
    eventually("the ownership is deleted", || {
        let _ = admin.annotate(OWNERSHIP, name, ALLOW_LOSS, "nothing uses it");
        admin.kubectl(&format!("delete {OWNERSHIP} {name} --cascade={cascade} --ignore-not-found")).is_ok()
    });
}

#[test]
fn an_ownership_that_keeps_a_secret_goes_only_with_consent_whatever_the_cascade() {
    let world = &*PLAIN_WORLD;
    let mut site = locked_site(world, Generation::February);
    for cascade in ["background", "foreground", "orphan"] {
        let (kept, name) = pruned(world, &mut site);
        let delete =
            kept.admin.kubectl(&format!("delete {OWNERSHIP} {name} --cascade={cascade} --wait=false"));
        delete.refused("would-delete").says(&kept.id).says(ALLOW_LOSS);
        kept.assert_works();

        delete_with_consent(&kept.admin, &name, cascade);
        if cascade == "orphan" {
            site.team.create(&kept.manifest).refused("exists");
            kept.assert_works();
        } else {
            eventually("its Secret has gone", || kept.admin.get("Secret", &kept.secret).is_null());
        }
        assert!(world.coder.has(&kept.id));
    }
}

#[test]
fn an_ownership_whose_key_has_gone_from_coder_needs_no_consent() {
    let world = &*PLAIN_WORLD;
    let (kept, name) = pruned(world, &mut locked_site(world, Generation::February));
    eventually("the leader has found the key", || {
        kept.ownership()["spec"]["target"]["deploymentID"].is_string()
    });
    world.coder.change(&kept.id, |key| key.deleted = true);
    kept.admin.delete(OWNERSHIP, &name).ok();
    eventually("its Secret has gone", || kept.admin.get("Secret", &kept.secret).is_null());
}

#[test]
fn the_ownerships_crd_stays_while_only_an_ownership_keeps_a_secret() {
    let world = &plain_world(1);
    let mut site = locked_site(world, Generation::February);
    let delete_crd =
        || world.admin.kubectl("delete crd coderownerships.lifecycle.coder.com --dry-run=server");
    let (kept, _) = pruned(world, &mut site);
    delete_crd().refused("would-delete").says(&kept.secret);
    site.team.by_admin().delete("CoderControlPlane", "coder").ok();
    site.team.apply(&kept.manifest).ok().says("it is held");
    await_event(&site.team, &["is not resumed yet"]);
    delete_crd().refused("would-delete").says(&kept.secret);
    add_control_plane(&site.team, &world.coder);
    kept.assert_resumed(&mut site);
    eventually("it may be deleted", || delete_crd().is_ok());
}

#[test]
fn an_adopters_own_delete_is_no_consent_to_losing_what_another_object_retained() {
    let world = &*OPERATOR_WORLD;
    let (mut site, mut other) =
        (locked_site(world, Generation::February), Site::new(world, Generation::February, &[]));
    let (kept, _) = pruned(world, &mut site);
    let adopter = kept.manifest.clone().with(ADOPT, &kept.id).with(DELETION, "delete");
    let attempt = other.team.create(&adopter);
    other.operator.settle();
    kept.assert_works();
    attempt.refused("would-delete").says(ALLOW_LOSS);
    let id = other.provision(&adopter.with(ALLOW_LOSS, "we take it over"));
    assert!(id != kept.id && world.coder.has(&id));
}

#[test]
fn that_holds_for_a_proxy_and_for_another_control_plane_of_the_same_coder() {
    let world = &*PLAIN_WORLD;
    let (mut site, mut other) =
        (locked_site(world, Generation::February), Site::new(world, Generation::February, &[]));
    for kept in Kept::both(world, &mut site) {
        prune(&kept);
        let adopter = kept.manifest.clone().with(ADOPT, &kept.id).with(DELETION, "delete");
        let attempt = other.team.create(&adopter);
        other.operator.settle();
        kept.assert_works();
        attempt.refused("would-delete").says(ALLOW_LOSS);
    }
}
