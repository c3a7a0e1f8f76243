//! Warn mode admits a mistake, but no loss.

use super::*;

fn warning_world() -> World {
    let world = World::prepare(json!({ "config": null }));
    world.values.lock()["config"] = json!({ "mode": "warn" });
    install_operator_crds(&world);
    world.install();
    world.add_replicas(1);
    world.wait_until_enforced();
    world
}

#[test]
fn a_misspelt_policy_that_got_in_loses_no_credential() {
    let world = &warning_world();
    let mut site = Site::new(world, Generation::February, &[]);
    let manifests = [
        provisioner("typo").with(DELETION, "Retain"),
        provisioner("detached").with(DELETION, "Retain"),
        provisioner("labelled").set("metadata/labels", json!({ DELETION: "retain" })),
        proxy("mistyped", &world.coder.url).with(DELETION, "Retain"),
    ];
    let [key, detached, labelled, proxy] = manifests.map(|manifest| {
        site.run(&manifest);
        Kept::of(world, &site.team, manifest)
    });
    site.team.annotate(KEY, &detached.name, DETACH, "true").ok();
    let retag = json!({}).set("spec/tags/size", "large");
    let attempts = [
        site.team.patch(KEY, &key.name, retag.clone()),
        site.team.patch(CONTROL_PLANE, "coder", json!({}).set("spec/service/port", 8443)),
        key.admin.delete("Secret", &key.secret),
        proxy.admin.delete("Secret", &proxy.secret),
        site.team.delete(PROXY, &proxy.name),
        site.team.patch(PROXY, &proxy.name, json!({ "spec": { "bootstrap": null } })),
        site.team.patch(KEY, &labelled.name, retag.clone()),
        site.team.delete(KEY, &labelled.name),
        site.team.delete(KEY, &detached.name),
        world.admin.kubectl("delete crd coderworkspaceproxies.coder.com --dry-run=server"),
    ];
    assert_eq!(attempts.each_ref().map(Run::codes), [["would-delete"]; 10]);
    site.team.set_status(KEY, &key.name, json!({ "tagsHash": "other" })).refused("status-forbidden");
    site.operator.settle();
    [&key, &detached, &labelled, &proxy].into_iter().for_each(Kept::assert_works);

    site.team.patch(KEY, &key.name, retag.with(ALLOW_LOSS, "larger machines")).ok();
    site.operator.settle();
    assert!(!world.coder.has(&key.id));
    site.team.annotate(PROXY, &proxy.name, DELETION, "retain").ok();
    site.team.delete(PROXY, &proxy.name).ok();
    proxy.assert_works();
}

#[test]
fn warn_mode_replaces_no_credential_that_coder_has() {
    let world = &warning_world();

    for generation in Generation::BOTH {
        let (mut site, name) = (Site::new(world, generation, &[]), unique("by-hand"));
        let (editor, own) = (site.team.by(EDITOR), unique("own"));
        let id = world.coder.add("provisioner-key", &name, "acme");
        world.coder.add("workspace-proxy", &name, "");
        site.provision(&provisioner(&own));
        let (before, key) = (coder_items_named(&world.coder, &name), provisioner(&name));
        let attempts = [
            // These two are what a deployer applies in a new cluster.
            (editor.apply(key.clone().with(DELETION, "retain")), "exists"),
            (editor.apply(proxy(&name, &world.coder.url).with(DELETION, "retain")), "exists"),
            (editor.apply(key.clone().with(ADOPT, &id).with(DELETION, "delete")), "adopt-forbidden"),
            (site.team.apply(key.clone().with(ADOPT, NOBODYS_ID).with(DELETION, "delete")), "not-found"),
            (editor.patch(KEY, &own, json!({}).set("spec/key/name", name.as_str())), "exists"),
            (editor.set_status(KEY, &own, json!({ "provisionerKeyName": name })), "status-forbidden"),
        ];
        site.operator.settle();
        assert_eq!(coder_items_named(&world.coder, &name), before);
        attempts.iter().for_each(|(attempt, code)| _ = attempt.refused(code));

        // Its controller stalls on a name that is taken, and so destroys nothing.
        world.coder.add("ai-provider", &name, "");
        editor.dry_run(&on_control_plane(PROVIDER, &name)).ok().says("[exists]");
        editor.create(&provisioner(&unique("typo")).with(DELETION, "Retain")).ok().says("[invalid-value]");
    }

    // Without an answer from Coder, the name may be taken.
    let team = Site::new(world, Generation::February, &[]).team;
    world.coder.state().fault = Some(crate::support::coder::Fault::ServerError);
    team.create(&provisioner("unknown")).refused("unavailable");
}
