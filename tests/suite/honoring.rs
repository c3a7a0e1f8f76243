//! A controller that does what docs/controllers.md says is never worse off than one that ignores the annotations.

use crate::keeping::{Kept, locked_site};
use crate::prelude::*;
use crate::support::operator::Environment;

fn kept_key() -> (Site, Kept<'static>) {
    let mut site = Site::new(&HONORING_WORLD, Generation::HONORING, RETAINING);
    let kept = Kept::key(&HONORING_WORLD, &mut site);
    (site, kept)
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

    let secret = |key: &str| {
        let metadata = json!({ "name": format!("{name}-provisioner-key") });
        json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": { key: "by hand" } })
    };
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
