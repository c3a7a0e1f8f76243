//! Ways to reach another team's target without asking to adopt it.

use crate::prelude::*;

#[test]
fn a_proxy_that_is_named_after_anothers_id_gets_no_token() {
    for world in [&*OPERATOR_WORLD, &*WARN_WORLD] {
        let ([mut ours, mut theirs], name) =
            ([(); 2].map(|()| Site::new(world, Generation::February, &[])), unique("proxy"));
        ours.run(&proxy(&name, &world.coder.url));
        let (id, before) =
            (world.coder.find("workspace-proxy", &name).unwrap(), coder_items_named(&world.coder, &name));
        let spellings = [
            id.clone(),
            id.to_uppercase(),
            id.replace('-', ""),
            format!("{{{id}}}"),
            format!("x{id}x"),
            format!("URN:uuid:{id}"),
        ];
        for spelling in spellings {
            let newcomer = proxy("new", &world.coder.url).set("spec/bootstrap/proxyName", spelling);
            theirs.team.by(EDITOR).create(&newcomer).refused("invalid-value").says("as an ID");
        }
        theirs.team.create(&proxy(&id, &world.coder.url)).refused("invalid-value");
        theirs.team.create(&on_control_plane(PROVIDER, &id)).refused("invalid-value");
        theirs.operator.settle();
        assert_eq!(coder_items_named(&world.coder, &name), before);
    }
}

#[test]
fn warn_mode_gives_away_no_target_that_an_object_or_a_released_ownership_retains() {
    let world = &*WARN_WORLD;
    let [mut ours, mut theirs] = [LOCKED, &[]].map(|it| Site::new(world, Generation::February, it));
    let [name, own, lax] = ["key", "own", "lax"].map(unique);
    let id = ours.provision(&provisioner(&name));
    world.await_condition(("provisioner-key", &id), "Bound", "True");
    theirs.provision(&provisioner(&own).with(DELETION, "delete"));
    let (editor, outsider) = (theirs.team.by(EDITOR), world.namespace("team-b", &[]));
    let try_every_way = || {
        editor.create(&provisioner(&name)).refused("exists");
        editor
            .create(&provisioner(&name).with(ADOPT, &id).with(DELETION, "delete"))
            .refused("adopt-forbidden");
        let malformed = provisioner(&name).with(ADOPT, "true").with(DELETION, "delete");
        assert!(["invalid-value", "would-delete"].contains(&theirs.team.create(&malformed).codes()[0]));
        editor.set_status(KEY, &own, json!({ "provisionerKeyName": name })).refused("status-forbidden");
        editor.set_status(KEY, &own, json!({ "pendingKeys": [{ "keyID": id }] })).refused("status-forbidden");
        outsider.create(&provisioner(&name)).refused("tenant");
    };
    try_every_way();
    ours.team.annotate(KEY, &name, DETACH, "true").ok();
    ours.team.delete(KEY, &name).ok();
    editor.create(&provisioner(&name)).refused("exists");
    world.await_condition(("provisioner-key", &id), "Bound", "False");
    try_every_way();
    editor.patch(KEY, &own, json!({}).set("spec/key/name", name.as_str())).refused("exists");
    theirs.operator.settle();
    assert!(world.coder.has(&id));

    // Outside its tenant, only a name that is free gets a warning.
    world.coder.add("provisioner-key", &lax, "acme");
    let outsider = Site::at(outsider, &world.coder, Generation::February).team;
    outsider.create(&provisioner(&lax)).refused("tenant");
    outsider.create(&provisioner(&unique("free"))).ok().says("[tenant]");
}

#[test]
fn warn_mode_hands_over_no_target_that_a_later_write_could_delete() {
    let (team, (name, id)) = (WARN_WORLD.namespace("team-b", &[]), existing_template(&WARN_WORLD));
    let foreign = adopter("a", &name, &id);
    team.create(&foreign).refused("tenant");
    team.dry_run(&foreign.with(RECONCILE, "observe")).ok().says("[tenant]");

    let team = WARN_WORLD.namespace("team-a", &[]);
    team.create(&template(&unique("own")).set("metadata/name", "own")).ok();
    team.set_status("Template", "own", json!({ "id": id })).refused("identity");
}
