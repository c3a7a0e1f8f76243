//! What an outage must not lose, and what it must not block.

use super::*;
use crate::restore::restore;

#[test]
fn with_no_replica_nothing_is_lost_and_a_controller_still_records_its_id() {
    let world = &plain_world(1);
    let mut sites = Generation::BOTH.map(|generation| Site::new(world, generation, &[]));
    let manifests = sites.each_ref().map(|site| {
        let key = finalized_provisioner(&unique("key")).with(DELETION, "retain");
        site.team.apply(&key).ok();
        key
    });
    let mut locked = Site::new(world, Generation::February, &[]);
    let lax = locked.provision(&provisioner("lax").with(DELETION, "delete"));
    let lock = json!({}).with(DELETION, "retain").with(LOCKS, "deletion-policy");
    world.admin.patch("Namespace", &locked.team.namespace, lock).ok();

    world.stop_replicas();
    locked.team.delete(KEY, "lax").blocked();
    locked.operator.settle();
    assert!(world.coder.has(&lax));
    let mut keys = Vec::new();
    for (site, manifest) in sites.iter_mut().zip(manifests) {
        site.operator.settle();
        let key = Kept::of(world, &site.team, manifest);
        assert_eq!((recorded_id(&key.stored()), key.keepers().len()), (&*key.id, 0));
        key.admin.delete("Secret", &key.secret).blocked();
        key.admin.patch("Secret", &key.secret, json!({ "data": null })).blocked();
        key.admin.delete("Namespace", &key.admin.namespace).blocked();
        let labelled = key.admin.get("Secret", &key.secret).set("metadata/labels/app", "ci");
        key.admin.by(CONTROLLER).kubectl_with("replace", labelled).ok();
        keys.push(key);
    }

    // A deployer that has been retrying may reach the first replica before that has kept the Secret.
    refuse_new_ownerships(world);
    world.add_replicas(1);
    for (site, key) in sites.iter_mut().zip(&keys) {
        eventually("it is reviewed", || {
            !key.admin.delete("Secret", &key.secret).err.contains("failed calling")
        });
        site.operator.settle();
        key.assert_works();
        key.admin.delete("Secret", &key.secret).refused("would-delete");
        key.admin.patch("Secret", &key.secret, json!({ "data": null })).refused("would-delete");
        let disown = json!({}).set("metadata/ownerReferences", Value::Null);
        key.admin.patch("Secret", &key.secret, disown).refused("would-delete");
        assert_eq!(key.keepers().len(), 0);
    }
}

/// The webhook then cannot keep any more Secrets.
fn refuse_new_ownerships(world: &World) {
    let rule = json!({ "apiGroups": ["lifecycle.coder.com"], "apiVersions": ["*"], "resources": ["coderownerships"], "operations": ["CREATE"] });
    let policy = json!({ "matchConstraints": { "resourceRules": [rule] }, "validations": [{ "expression": "false" }] });
    let binding = json!({ "policyName": "hinder", "validationActions": ["Deny"] });
    for (kind, spec) in [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)]
    {
        world
            .admin
            .apply(object(kind, "hinder", spec).set("apiVersion", "admissionregistration.k8s.io/v1"))
            .ok();
    }
    let ownership = include_str!("../fixtures/ownership-v1alpha1.yaml");
    eventually("they are refused", || {
        world.admin.kubectl_with("create --dry-run=server", ownership).err.contains("hinder")
    });
}

#[test]
fn a_namespace_that_is_deleted_after_breaking_glass_loses_nothing_and_is_restored() {
    let world = &plain_world(1);
    let mut site = Site::new(world, Generation::February, &[]);
    let all = [provisioner(&unique("key")), proxy(&unique("proxy"), &world.coder.url)]
        .map(|manifest| Kept::run(world, &mut site, manifest.with(DELETION, "retain")));
    let (admin, name) = (&world.admin, site.team.namespace.clone());
    let namespace = || admin.get("Namespace", &name);

    world.stop_replicas();
    admin.kubectl(&format!("delete clusterrolebinding {NAME}")).ok();
    admin.kubectl(&format!("delete mutatingwebhookconfiguration,validatingwebhookconfiguration {NAME}")).ok();
    eventually("writes pass", || site.team.dry_run(&provisioner("any").with(DELETION, "typo")).is_ok());

    // Nothing stamps this key or keeps its Secret. A blank reason is no consent.
    let mut late = Site::new(world, Generation::February, &[(DELETION, "retain"), (ALLOW_LOSS, " ")]);
    let manifest = provisioner(&unique("late"));
    late.run(&manifest);
    let unstamped = Kept::of(world, &late.team, manifest);
    let mut lax = Site::new(world, Generation::February, &[]);
    lax.provision(&provisioner(&unique("lax")));
    [&late, &lax].iter().for_each(|site| _ = admin.delete("Namespace", &site.team.namespace).ok());
    admin.delete("Namespace", &name).ok();
    eventually("a Namespace that retains nothing goes", || {
        lax.operator.settle();
        admin.get("Namespace", &lax.team.namespace).is_null()
    });
    late.operator.settle();
    unstamped.assert_works();
    admin.annotate("Namespace", &late.team.namespace, ALLOW_LOSS, "it was a trial").ok();
    eventually("its contents have been tried", || {
        condition(&namespace(), "NamespaceDeletionContentFailure") == "True"
    });
    site.operator.settle();
    all.iter().for_each(Kept::assert_works);

    let manifest = world.plane.helm("helm", &["get", "manifest", NAME]).ok().out.clone();
    let apply = "apply --server-side --field-manager=helm -l app.kubernetes.io/component=registration";
    admin.kubectl_with(apply, manifest).ok();
    world.install();
    world.add_replicas(1);
    world.wait_until_enforced();
    for kept in &all {
        kept.admin.delete(&kept.kind, &kept.name).refused("would-delete").says("coder-lifecycle backup");
        kept.admin.delete("Secret", &kept.secret).refused("would-delete");
    }
    world.cli("audit").exits(1).says(&format!("coder-lifecycle backup -n {name}")).says(" stuck ");
    world.cli("doctor").exits(1).says("FAIL  namespaces").says(&name);

    eventually("the key is detached", || all[0].stored().annotation(DETACH) == "true");
    let backup = world.cli(&format!("backup -n {name}")).ok().out.clone();
    admin.annotate("Namespace", &name, ALLOW_LOSS, "it is backed up").ok();
    eventually("the Namespace has gone", || namespace().is_null());
    admin.create(&crate::prelude::namespace(&name, &[])).ok();
    let mut site = Site::at(site.team, &world.coder, Generation::February);
    restore(world, &backup).ok();
    all.iter().for_each(|kept| kept.assert_resumed(&mut site));
    world.cli(&format!("audit -n {name}")).ok();
}
