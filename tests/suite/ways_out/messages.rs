//! A denial offers the fix that loses nothing, and nothing that its reader would be refused.

use std::time::Duration;

use super::*;
use crate::support::hook::Hook;
use crate::support::manager::Manager;

#[test]
fn a_rename_in_git_is_told_about_move_and_never_about_consent() {
    let world = &*PLAIN_WORLD;
    let mut site = locked_site(world, Generation::February);
    let (kept, new_name) = (Kept::key(world, &mut site), unique("renamed"));
    let renamed = provisioner(&new_name).set("spec/key/name", kept.name.as_str());
    let command =
        format!("move coderprovisioner/{} -n {} --to-name {new_name}", kept.name, site.team.namespace);
    let assert_advice = |site: &Site| {
        for (user, asks) in [(EDITOR, true), (ADOPTER, false)] {
            let denial = site.team.by(user).create(&renamed);
            denial.refused("exists").says(&command).never_says(ALLOW_LOSS).never_says(ADOPT);
            assert_eq!(denial.err.contains("somebody who may adopt"), asks);
            assert_short(&denial);
        }
    };
    assert_advice(&site);
    prune(&kept);
    assert_advice(&site);

    site.team.apply(&kept.manifest).ok();
    kept.assert_resumed(&mut site);
    world.cli(&command).ok();
    site.operator.settle();
    kept.assert_works();
    assert_eq!(recorded_id(&site.team.get(KEY, &new_name)), kept.id);
}

#[test]
fn an_adoption_is_offered_only_to_somebody_who_may_adopt() {
    let world = &*PLAIN_WORLD;
    let (site, name) = (locked_site(world, Generation::February), unique("key"));
    let id = world.coder.add("provisioner-key", &name, "acme");
    assert_short(
        site.team.create(&provisioner(&name)).refused("exists").never_says(ADOPT).never_says(ALLOW_LOSS),
    );
    site.team.by(ADOPTER).create(&provisioner(&name)).refused("exists").says(&id);
}

#[test]
fn a_lost_right_or_a_missing_crd_is_named_and_nobody_is_told_to_try_again() {
    let world = &plain_world(1);
    let mut site = locked_site(world, Generation::February);
    let kept = Kept::key(world, &mut site);
    let role = world.admin.kubectl(&format!("get clusterrole {NAME}-secrets -o json")).json();
    let mut rules = role["rules"].as_array().unwrap().clone();
    rules.retain(|rule| rule["resources"] != json!(["secrets"]));
    let set_rules = |rules: &Value| {
        let path = format!("/apis/rbac.authorization.k8s.io/v1/clusterroles/{NAME}-secrets");
        world.admin.call(reqwest::Method::PATCH, &path, Some(&json!({ "rules": rules }))).ok();
    };
    let assert_lasting = |attempt: &dyn Fn() -> Run, cause: &str| {
        eventually("it is refused", || !attempt().is_ok());
        attempt().refused("unavailable").says(cause).says("administrator").never_says("try again");
    };
    let create = || site.team.dry_run(&provisioner(&unique("key")));
    set_rules(&rules.into());
    assert_lasting(&|| site.team.create(&provisioner(&unique("key"))), "RBAC forbids it");
    assert_lasting(&|| site.team.delete(KEY, &kept.name), "RBAC forbids it");
    set_rules(&role["rules"]);
    eventually("it has the right again", || create().err.is_empty());

    let crd = world.admin.get("CustomResourceDefinition", "coderownerships.lifecycle.coder.com");
    world.admin.kubectl("delete crd coderownerships.lifecycle.coder.com").ok();
    let created = site.team.create(&provisioner(&unique("key"))).ok().json();
    assert_eq!(created.annotation(DELETION), "retain");
    assert_lasting(&|| site.team.delete(KEY, &kept.name), "CoderOwnership");
    let metadata = json!({ "name": crd["metadata"]["name"] });
    world.admin.create(&crd.set("metadata", metadata)).ok();
    kept.await_keeping();
    kept.assert_works();
}

#[test]
fn an_organization_can_have_twenty_five_thousand_keys() {
    let (mut site, coder) = site_with_own_coder(&PLAIN_WORLD, Generation::February);
    let sample = coder.state().add("provisioner-key", "sample", "acme").clone();
    let copies = (0..25_000).map(|n| crate::support::coder::Item {
        id: uuid::Uuid::new_v4().to_string(),
        name: format!("a-provisioner-key-for-the-build-pool-{n}"),
        extra: json!({ "tags": { "scope": "organization", "owner": "", "pool": "linux-amd64-large" } }),
        ..sample.clone()
    });
    coder.state().items.extend(copies);
    // A busy machine may need longer than a review for so long a list.
    let key = provisioner("one-more");
    eventually("the name is checked", || site.team.create(&key).never_says("MiB").is_ok());
    assert!(coder.has(&site.provision(&key)));
}

#[test]
fn explain_knows_a_held_object_and_a_proxys_id() {
    let world = &*PLAIN_WORLD;
    let mut site = locked_site(world, Generation::February);
    let [key, proxy] = Kept::both(world, &mut site);
    let explain = |kept: &Kept<'_>| {
        world.cli(&format!("explain {}/{} -n {}", kept.kind, kept.name, kept.admin.namespace))
    };
    explain(&proxy).says(&proxy.id);
    prune(&key);
    site.team.delete(CONTROL_PLANE, "coder").ok();
    site.team.apply(&key.manifest).ok();
    explain(&key).says("it is held").never_says("detach");
}

#[test]
fn a_key_or_a_proxy_that_is_not_retained_can_be_renamed_too() {
    let world = &*PLAIN_WORLD;
    let mut site = Site::new(world, Generation::February, &[]);
    for manifest in [provisioner(&unique("key")), proxy(&unique("proxy"), &world.coder.url)] {
        site.run(&manifest);
        let kept = Kept::of(world, &site.team, manifest);
        let _running = Manager::new(Generation::February, &[&site.team]).start(Duration::MAX);
        // The webhook takes its reference off the Secret as soon as the copy, which says `delete`, has the target.
        let slow = Hook::start(|_| {
            std::thread::sleep(Duration::from_millis(700));
            json!({ "allowed": true, "warnings": ["slowed"] })
        });
        let mut registration = slow.registration(
            "MutatingWebhookConfiguration",
            &unique("slow"),
            "UPDATE",
            &site.team.namespace,
        );
        registration["webhooks"][0]["failurePolicy"] = "Ignore".into();
        registration["webhooks"][0]["rules"] = json!([{ "apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["UPDATE"] }]);
        registration["webhooks"][0]["matchConditions"] =
            json!([{ "name": "admin", "expression": "request.userInfo.username == 'admin'" }]);
        register(&site.team, &registration, || {
            kept.admin.annotate("Secret", &kept.secret, "a", unique("b")).err.contains("slowed")
        });
        world
            .cli(&format!(
                "move {}/{} -n {} --to-name {}",
                kept.kind,
                kept.name,
                site.team.namespace,
                unique("new")
            ))
            .ok();
        site.operator.settle();
        kept.assert_works();
    }
}
