//! A controller that does what docs/controllers.md says is never worse off than one that ignores the annotations.

use crate::keeping::{Kept, locked_site};
use crate::prelude::*;
use crate::support::operator::Environment;

fn kept_key() -> (Site, Kept<'static>) {
    let mut site = Site::new(&HONORING_WORLD, Generation::HONORING, RETAINING);
    let kept = Kept::key(&HONORING_WORLD, &mut site);
    (site, kept)
}

fn by_hand(name: &str, key: &str) -> Value {
    json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": name }, "stringData": { key: "by hand" } })
}

fn tagged(manifest: &Value, size: &str) -> Value {
    manifest.clone().set("spec/tags/size", size)
}

#[test]
fn a_secret_that_its_object_does_not_own_is_kept_and_guarded() {
    let (site, kept) = kept_key();
    let disowned = kept.admin.get("Secret", &kept.secret).set("metadata/ownerReferences", Value::Null);
    site.team.by(CONTROLLER).update(&disowned).unwrap();
    eventually("it is kept again", || !kept.keepers().is_empty());
    let deleted = kept.admin.delete("Secret", &kept.secret);
    kept.assert_works();
    deleted.refused("would-delete");
}

#[test]
fn only_a_controller_says_which_secret_is_to_be_kept() {
    let mut site = locked_site(&HONORING_WORLD, Generation::HONORING);
    let [key, proxy] = Kept::both(&HONORING_WORLD, &mut site);
    for (kept, field) in [(key, "secretRef"), (proxy, "proxyTokenSecretRef")] {
        for (user, name) in [(EDITOR, json!("database")), (ADOPTER, json!("database")), (EDITOR, Value::Null)]
        {
            let status = if name.is_null() { name } else { json!({ "name": name }) };
            site.team
                .by(user)
                .set_status(&kept.kind, &kept.name, json!({ field: status }))
                .refused("status-forbidden");
        }
    }
}

#[test]
fn a_locked_namespace_keeps_its_credentials_and_no_declaration_turns_that_off() {
    let mut site = locked_site(&HONORING_WORLD, Generation::HONORING);
    let kept = Kept::key(&HONORING_WORLD, &mut site);
    let deleted = kept.admin.kubectl(&format!("delete namespace {} --wait=false", site.team.namespace));
    kept.assert_works();
    deleted.refused("would-delete").says(&kept.secret);

    let kinds = Generation::HONORING.declaration().set("coderprovisioners.coder.com/secret", Value::Null);
    let config = HONORING_WORLD.plane.folder.write("no-secret.json", json!({ "kinds": kinds }).to_string());
    let checked = HONORING_WORLD.cli(&format!("check --config {} examples/manifests", config.display()));
    checked.exits(2).says("coderprovisioners.coder.com.secret");
}

#[test]
fn a_tag_is_changed_with_consent_and_the_new_key_comes_back_after_a_delete() {
    let (mut site, mut kept) = kept_key();
    kept.manifest = tagged(&kept.manifest, "large");
    site.team.apply(&kept.manifest).refused("would-delete");
    site.team.apply(kept.manifest.clone().with(ALLOW_LOSS, "larger builds")).ok().says("this replaces");
    let next = kept.assert_replaced(&mut site);
    site.team.delete(KEY, &next.name).ok();
    site.operator.settle();
    next.await_gone();
    site.team.apply(&next.manifest).ok().says("this resumes");
    next.assert_resumed(&mut site);
}

#[test]
fn a_key_is_adopted_with_its_secret_and_without_it_only_with_consent() {
    let (world, name) = (&*HONORING_WORLD, unique("key"));
    let (mut site, id) =
        (Site::new(world, Generation::HONORING, &[]), world.coder.add("provisioner-key", &name, "acme"));
    let adopter = provisioner(&name).with(ADOPT, &id);
    let without_secret = site.team.apply(&adopter);
    site.operator.settle();
    assert!(world.coder.has(&id), "the key was replaced");
    without_secret.refused("would-delete");
    site.team.dry_run(&adopter.clone().with(ALLOW_LOSS, "nobody has it")).ok().says("this replaces");

    let secret = |key: &str| by_hand(&format!("{name}-provisioner-key"), key);
    site.team.by_admin().apply(secret("another")).ok();
    site.team.apply(&adopter).refused("would-delete");
    site.team.by_admin().apply(secret("key")).ok();
    site.team.apply(&adopter).ok();
    eventually("it is recorded", || {
        site.operator.settle();
        recorded_id(&site.team.get(KEY, &name)) == id
    });
    let kept = Kept::of(world, &site.team, adopter);
    kept.await_keeping();
    site.team.delete(KEY, &name).ok();
    site.operator.settle();
    kept.await_gone();
    kept.assert_works();
    assert_eq!(kept.id, id);
}

#[test]
fn an_observer_may_be_edited_and_going_back_to_manage_is_checked() {
    let (mut site, kept) = kept_key();
    let edits = [
        ("spec/tags/size", "large"),
        ("spec/key/name", &unique("other")),
        ("spec/key/secretName", "other"),
        ("spec/key/secretKey", "other"),
    ];
    for (field, value) in edits {
        let edited = kept.manifest.clone().set(field, value);
        site.run(&kept.manifest.clone().with(RECONCILE, "observe"));
        site.run(&edited.clone().with(RECONCILE, "observe"));
        let managed = site.team.apply(&edited);
        site.operator.settle();
        kept.assert_works();
        managed.refused("would-delete");
        site.run(&kept.manifest);
        kept.assert_works();
    }
    let edited = tagged(&kept.manifest, "large");
    site.run(&edited.clone().with(RECONCILE, "observe"));
    site.team.apply(edited.with(ALLOW_LOSS, "larger builds")).ok().says("this replaces");
    kept.assert_replaced(&mut site);
}

#[test]
fn an_observer_has_its_id_again_when_its_delete_is_undone() {
    let mut site = Site::new(&HONORING_WORLD, Generation::HONORING, &[]);
    let manifest = provisioner(&unique("key"));
    site.run(&manifest);
    let (kept, observer) = (
        Kept::of(&HONORING_WORLD, &site.team, manifest.clone()),
        manifest.clone().with(RECONCILE, "observe"),
    );
    site.run(&observer);
    kept.await_keeping();
    kept.admin
        .kubectl(&format!("delete namespace {} --dry-run=server", site.team.namespace))
        .refused("would-delete");
    site.team.delete(KEY, &kept.name).ok();
    site.operator.settle();
    kept.await_gone();
    site.team.by(EDITOR).apply(tagged(&observer, "large")).ok().says("this resumes");
    kept.await_release();
    assert_eq!(recorded_id(&kept.stored()), kept.id);
    site.team.by(EDITOR).apply(manifest.with(DELETION, "retain")).ok();
    kept.assert_resumed(&mut site);
}

#[test]
fn an_ownership_from_before_the_label_gets_it() {
    let (_site, kept) = kept_key();
    let label = || kept.ownership()["metadata"]["labels"]["lifecycle.coder.com/holder-uid"].take();
    assert_eq!(label(), kept.stored()["metadata"]["uid"]);
    kept.admin
        .by(crate::keeping::WEBHOOK)
        .update(&kept.ownership().set("metadata/labels", Value::Null))
        .unwrap();
    eventually("it has the label again", || label() == kept.stored()["metadata"]["uid"]);
}

#[test]
fn another_value_does_not_take_the_place_of_a_kept_credential() {
    let (mut site, kept) = kept_key();
    site.team.delete(KEY, &kept.name).ok();
    site.operator.settle();
    kept.await_gone();
    kept.admin.apply(by_hand("heir-provisioner-key", "key")).ok();
    let heir = provisioner("heir").set("spec/key/name", kept.name.as_str()).with(ADOPT, &kept.id);
    site.team.dry_run(&heir).refused("would-delete");
    kept.admin
        .patch(
            "Secret",
            "heir-provisioner-key",
            json!({ "data": kept.admin.get("Secret", &kept.secret)["data"] }),
        )
        .ok();
    site.team.dry_run(&heir).ok();
}

#[test]
fn an_adoption_that_is_not_recorded_yet_keeps_its_credential() {
    let (world, name) = (&*HONORING_WORLD, unique("key"));
    let Site { team, .. } = Site::new(world, Generation::HONORING, &[]);
    team.apply(provisioner(&name)).ok();
    let (id, secret) = (world.coder.add("provisioner-key", &name, "acme"), format!("{name}-provisioner-key"));
    let adopter = provisioner(&name).with(ADOPT, &id);
    team.apply(tagged(&adopter, "large")).refused("would-delete");
    team.by_admin().apply(by_hand(&secret, "key")).ok();
    team.apply(&adopter).ok();
    team.apply(adopter.set("spec/key/secretName", "another")).refused("would-delete");
    eventually("its Secret is kept", || team.get("Secret", &secret).to_string().contains("CoderOwnership"));
    team.by_admin().delete("Secret", &secret).refused("would-delete");
}

#[test]
fn an_observer_that_was_edited_and_deleted_comes_back_with_its_first_manifest() {
    for field in ["spec/key/name", "spec/key/secretKey"] {
        let (mut site, kept) = kept_key();
        let observer = kept.manifest.clone().with(RECONCILE, "observe");
        site.run(&observer.clone().set(field, unique("other")));
        site.team.delete(KEY, &kept.name).ok();
        site.operator.settle();
        kept.await_gone();
        site.team.apply(&observer).ok().says("this resumes");
        kept.await_release();
        site.team.apply(&kept.manifest).ok();
        kept.assert_resumed(&mut site);
    }
}

#[test]
fn observers_and_twins_from_before_the_installation_lose_nothing() {
    let kinds = json!({
        "coderprovisioners.coder.com": { "honors": ["retain", "observe"] },
        "coderworkspaceproxies.coder.com": { "honors": ["observe"] },
    });
    let world = &World::prepare(json!({ "config": null }));
    world.values.lock()["config"] = json!({ "kinds": kinds });
    install_operator_crds(world);
    let mut site = Site::new(world, Generation::Honoring(&["retain", "observe"]), &[]);
    let [observer, twin] = ["observer", "twin"].map(|name| provisioner(name).with(DELETION, "retain"));
    site.run(&observer);
    site.run(&observer.clone().with(RECONCILE, "observe"));
    site.run(&twin);
    site.run(&provisioner("lax").set("spec/key/name", "twin"));
    world.install();
    world.add_replicas(1);
    world.wait_until_enforced();

    site.team.delete(KEY, "twin").refused("would-delete").says("lax");
    site.team.annotate(KEY, "twin", RECONCILE, "observe").refused("would-delete").says("lax");

    let kept = Kept::of(world, &site.team, observer);
    kept.await_keeping();
    site.team.annotate(KEY, "observer", DETACH, "true").ok();
    site.team.kubectl(&format!("annotate {KEY} observer {DETACH}- {RECONCILE}-")).ok();
    kept.assert_resumed(&mut site);

    let proxy = Kept::run(world, &mut site, proxy("edge", &world.coder.url).with(DELETION, "retain"));
    let observer = proxy.manifest.clone().with(RECONCILE, "observe");
    site.team.apply(&observer).ok();
    site.team.apply(observer.set("spec/bootstrap/proxyName", "other")).refused("would-delete");
    site.team.apply(&proxy.manifest).ok();
    proxy.assert_works();
}
