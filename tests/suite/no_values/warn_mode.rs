//! Warn mode admits a mistake, but no loss.

use super::*;

#[test]
fn warn_mode_replaces_no_credential_that_coder_has() {
    let world = &World::prepare(json!({ "config": null }));
    world.values.lock()["config"] = json!({ "mode": "warn" });
    install_operator_crds(world);
    world.install();
    world.add_replicas(1);
    world.wait_until_enforced();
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
