//! Objects that come back: by a revert, a move or a restore.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::*;
use crate::no_values::HELD;
use crate::restore::{replacement, restore, restore_as_velero};

#[test]
fn held_keys_cost_no_calls_until_their_control_plane_is_back() {
    let world = &plain_world(2);
    let mut site = locked_site(world, Generation::February);
    let manifests: Vec<Value> = (0..30).map(|_| provisioner(&unique("key"))).collect();
    manifests.iter().for_each(|manifest| _ = site.team.create(manifest).ok());
    site.operator.settle();
    let keys: Vec<Kept<'_>> =
        manifests.into_iter().map(|manifest| Kept::of(world, &site.team, manifest)).collect();
    site.team.kubectl(&format!("delete {KEY},CoderControlPlane --all")).ok();
    keys.iter().for_each(|key| _ = site.team.create(&key.manifest).ok());
    keys.iter().for_each(|key| await_event(&site.team, &[&key.id, "is not resumed yet"]));

    eventually("two replicas make fewer than 10 calls a second", || {
        let before = world.api_calls();
        std::thread::sleep(Duration::from_secs(4));
        world.api_calls() - before < 40.0
    });
    add_control_plane(&site.team, &world.coder);
    keys.iter().for_each(Kept::await_release);
    site.operator.settle();
    keys.iter().for_each(Kept::assert_works);
}

#[test]
fn a_manifest_that_has_the_mark_of_a_hold_resumes() {
    let world = &*PLAIN_WORLD;
    let mut site = locked_site(world, Generation::Today);
    let kept = Kept::key(world, &mut site);
    for mark in ["true", "waiting"] {
        site.team.delete(KEY, &kept.name).ok();
        kept.await_gone();
        site.team.create(&kept.manifest.clone().with(HELD, mark)).ok();
        kept.assert_resumed(&mut site);
    }
}

#[test]
fn a_move_outlasts_other_writes_to_its_secret() {
    let world = &*PLAIN_WORLD;
    let mut site = Site::new(world, Generation::February, RETAINING);
    let (kept, has_moved) = (Kept::key(world, &mut site), AtomicBool::new(false));
    let run = std::thread::scope(|scope| {
        scope.spawn(|| {
            // Each of the move's own changes to the Secret is followed at once by another.
            let mut seen = Value::Null;
            while !has_moved.load(SeqCst) {
                let owners = kept.admin.get("Secret", &kept.secret)["metadata"]["ownerReferences"].take();
                let is_new = std::mem::replace(&mut seen, owners.clone()) != owners;
                for _ in (0..12).filter(|_| is_new) {
                    kept.admin.annotate("Secret", &kept.secret, "example.com/seen", unique("at")).ok();
                }
                std::thread::sleep(Duration::from_millis(5));
            }
        });
        let run = world
            .cli(&format!("move coderprovisioner/{} -n {} --to-name moved", kept.name, site.team.namespace));
        has_moved.store(true, SeqCst);
        run
    });
    run.ok();
    site.operator.settle();
    kept.assert_works();
}

#[test]
fn a_provider_is_applied_again_if_its_spec_has_changed_or_its_secret_went_first() {
    let (world, name) = (&*PLAIN_WORLD, unique("provider"));
    let mut site = locked_site(world, Generation::Today);
    let admin = site.team.by_admin();
    let secret = json!({ "kind": "Secret", "metadata": { "name": "api-key", "labels": { "coder.com/credential": "true" } } })
        .set("data/key", "eA==")
        .with("coder.com/credential-destinations", "https://ai.example.com");
    let provider = on_control_plane(PROVIDER, &name)
        .set("spec/apiKeySecretRef", json!({ "name": "api-key", "key": "key" }))
        .set("spec/baseURL", "https://ai.example.com");
    admin.create(&secret).ok();
    let id = recorded_id(&site.run(&provider)).to_owned();
    let is_enabled =
        || world.coder.state().items.iter().any(|item| item.id == id && item.extra["enabled"] == true);
    let revert = |site: &mut Site, manifest: &Value| {
        site.team.kubectl(&format!("delete {PROVIDER} {name}")).ok();
        let _ = admin.create(&secret);
        site.team.create(manifest).ok();
        eventually("it is released", || site.team.get(PROVIDER, &name).annotation(DETACH) == "-");
        site.operator.settle();
    };

    admin.delete("Secret", "api-key").ok();
    site.operator.settle();
    assert!(!is_enabled());
    revert(&mut site, &provider);
    assert!(is_enabled());

    world.coder.change(&id, |item| item.extra["enabled"] = false.into());
    revert(&mut site, &provider);
    assert!(!is_enabled(), "what an administrator did in Coder was undone");
    revert(&mut site, &provider.set("spec/displayName", "Ours"));
    assert!(is_enabled());
}

#[test]
fn a_kept_secret_without_an_object_comes_back_through_velero() {
    let old = &*OPERATOR_WORLD;
    let (mut site, new) = (locked_site(old, Generation::Today), replacement(old));
    let kept = Kept::key(old, &mut site);
    site.team.delete(KEY, &kept.name).ok();
    kept.await_gone();
    let items = [kept.admin.get("Secret", &kept.secret), kept.ownership()];

    let team = new.admin.within(&site.team.namespace);
    team.create(&namespace(&team.namespace, LOCKED)).ok();
    items.iter().for_each(|item| restore_as_velero(&team, item));
    restore(&new, &json!(items).to_string()).ok().says(": restored");
    team.delete("Secret", &kept.secret).refused("would-delete");
    let mut site = Site::at(team.clone(), &old.coder, Generation::Today);
    team.apply(&kept.manifest).ok().says("this resumes");
    eventually("it is released", || team.get(KEY, &kept.name).annotation(DETACH) == "-");
    assert_eq!(recorded_id(&site.run(&kept.manifest)), kept.id);
    assert_eq!(team.get("Secret", &kept.secret)["data"], items[0]["data"]);
    kept.assert_works();
}
