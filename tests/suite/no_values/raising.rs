//! A Namespace's `retain` reaches the objects that are already there.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::*;
use crate::keeping::WEBHOOK;
use crate::support::hook::Hook;

/// A key and a proxy in a namespace that has no annotation.
fn unprotected(world: &'static World, generation: Generation) -> (Site, [Kept<'static>; 2]) {
    let mut site = Site::new(world, generation, &[]);
    site.team = site.team.by(EDITOR);
    let both = [provisioner(&unique("key")), proxy(&unique("proxy"), &world.coder.url)].map(|manifest| {
        site.run(&manifest);
        Kept::of(world, &site.team, manifest)
    });
    (site, both)
}

fn set_default(team: &Api, policy: &str) {
    team.by_admin().annotate("Namespace", &team.namespace, DELETION, policy).ok();
}

#[test]
fn a_delete_straight_after_the_annotation_keeps_the_target_and_can_be_undone() {
    under_each_generation(|world, generation| {
        let (mut site, both) = unprotected(world, generation);
        set_default(&site.team, "retain");
        for kept in &both {
            site.team.delete(&kept.kind, &kept.name).ok();
        }
        site.operator.settle();
        for kept in &both {
            kept.await_gone();
            kept.assert_works();
            site.team.apply(&kept.manifest).ok().says("this resumes");
            kept.assert_resumed(&mut site);
        }
    });
}

#[test]
fn an_object_counts_as_retained_before_it_has_been_raised() {
    under_each_generation(|world, generation| {
        let (mut site, [key, proxy]) = unprotected(world, generation);
        let (team, is_hindered) = (site.team.clone(), Arc::new(AtomicBool::new(true)));
        let hinders = Arc::clone(&is_hindered);
        let hook = Hook::start(move |request| {
            let is_refused = request["userInfo"]["username"] == WEBHOOK && hinders.load(Ordering::SeqCst);
            json!({ "allowed": !is_refused, "warnings": ["hindered"] })
        });
        let registration =
            hook.registration("ValidatingWebhookConfiguration", &unique("hinder"), "UPDATE", &team.namespace);
        world.admin.create(&registration).ok();
        eventually("raising is hindered", || team.patch(KEY, &key.name, json!({})).err.contains("hindered"));

        set_default(&team, "retain");
        team.apply(key.manifest.clone().set("spec/tags/size", "large")).refused("would-delete");
        team.delete(KEY, &key.name).refused("unavailable").says("raise its deletion policy");
        team.delete(PROXY, &proxy.name).refused("unavailable");
        world.admin.delete("Namespace", &team.namespace).refused("would-delete").says("2 kept Secrets");
        let moved = json!({}).set("spec/service/port", 8080);
        team.patch(CONTROL_PLANE, "coder", moved).refused("would-delete");
        site.operator.settle();
        assert_eq!(key.stored().annotation(DELETION), "delete");

        is_hindered.store(false, Ordering::SeqCst);
        for kept in [key, proxy] {
            eventually("it is raised", || kept.stored().stamps() == "retain/namespace manage/default");
            kept.await_keeping();
            kept.assert_works();
        }
        world.admin.delete("ValidatingWebhookConfiguration", registration.text("metadata/name")).ok();
    });
}

#[test]
fn the_annotation_may_come_before_the_installation() {
    let world = &World::prepare(json!({ "config": null }));
    install_operator_crds(world);
    let mut site = Site::new(world, Generation::February, &[]);
    let manifest = provisioner(&unique("key"));
    site.run(&manifest);
    set_default(&site.team, "retain");
    let key = Kept::of(world, &site.team, manifest);
    world.install();
    world.add_replicas(1);
    eventually("it is raised", || key.stored().stamps() == "retain/namespace -/default");
    key.await_keeping();
    site.team.delete(KEY, &key.name).ok();
    site.operator.settle();
    key.await_gone();
    key.assert_works();

    // Without the mutator nothing can be raised, and the denial says so.
    world.wait_until_enforced();
    let (mut site, name) = (Site::new(world, Generation::February, &[]), unique("key"));
    let id = site.provision(&provisioner(&name));
    world.admin.delete("MutatingWebhookConfiguration", NAME).ok();
    eventually("the mutator is not called", || {
        site.team.dry_run(&provisioner("a")).ok().json().stamps() == "-/- -/-"
    });
    set_default(&site.team, "retain");
    site.team.delete(KEY, &name).refused("unavailable").says("the mutating webhook has not raised");
    site.operator.settle();
    assert!(world.coder.has(&id));
}

#[test]
fn an_own_value_is_left_alone_and_nothing_is_lowered() {
    let world = &*PLAIN_WORLD;
    let (site, [key, _]) = unprotected(world, Generation::Today);
    let (team, apply) = (&site.team, "apply --server-side");
    let [own, later] = [(); 2].map(|()| provisioner(&unique("key")));
    let stamps = |manifest: &Value| team.get(KEY, manifest.text("metadata/name")).stamps();
    team.apply(own.clone().with(DELETION, "delete")).ok();
    // This manifest comes to say what its object has inherited, which changes no value.
    team.kubectl_with(apply, &later).ok();
    team.kubectl_with(apply, later.clone().with(DELETION, "delete")).ok();

    set_default(team, "retain");
    eventually("the inherited value is raised", || key.stored().annotation(DELETION) == "retain");
    eventually("the other is the object's own", || stamps(&later) == "delete/object manage/default");
    assert_eq!(stamps(&own), "delete/object manage/default");

    set_default(team, "delete");
    team.apply(&key.manifest).ok();
    assert_eq!(stamps(&key.manifest), "retain/namespace manage/default");
    // The raised value has no field manager to conflict with.
    team.kubectl_with(apply, key.manifest.clone().with(DELETION, "delete")).ok();
    assert_eq!(stamps(&key.manifest), "delete/object manage/default");
}

#[test]
fn a_dependent_follows_its_owner() {
    let world = &*PLAIN_WORLD;
    let mut site = Site::new(world, Generation::Today, &[]);
    let mut pair = |owner: Value| {
        let owner = site.run(&owner);
        let dependent = site.run(&mcp_server(&unique("dependent")).owned_by(&[&owner]));
        [owner, dependent]
    };
    let raised = pair(mcp_server(&unique("owner")));
    let [owner, dependent] = pair(mcp_server(&unique("owner")).with(DELETION, "delete"));
    let team = site.team.clone();
    let stored = |it: &Value| team.get(it.text("kind"), it.text("metadata/name"));

    set_default(&team, "retain");
    eventually("both are raised", || raised.iter().all(|it| stored(it).annotation(DELETION) == "retain"));
    team.delete(owner.text("kind"), owner.text("metadata/name")).ok();
    eventually("the garbage collector has deleted the dependent", || {
        site.operator.settle();
        stored(&dependent).is_null()
    });
    assert!(!world.coder.has(recorded_id(&dependent)));
}
