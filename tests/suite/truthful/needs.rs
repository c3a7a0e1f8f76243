//! An object stays held until its controller has all that it needs, and the advice for that works.

use super::*;

#[test]
fn a_secret_without_a_value_fails_both_backup_and_restore() {
    let world = &*OPERATOR_WORLD;
    let (mut site, kept) = running(world, Generation::February, provisioner(&unique("key")));
    let good = backup(world, &site.team);
    kept.admin.patch("Secret", &kept.secret, json!({ "data": { "key": "" } }).with(ALLOW_LOSS, "test")).ok();
    let bad =
        world.cli(&format!("backup -n {}", site.team.namespace)).exits(1).says("has no value").out.clone();
    crate::waits::outlast_last_edit(&site.team, KEY, &kept.name);
    empty(&site.team);
    assert_stays_held(world, &mut site, &kept.name, &bad, "has no value");
    restore(world, &good).ok();
    kept.assert_resumed(&mut site);
}

#[test]
fn a_secret_that_another_tool_controls_has_to_be_given_up_first() {
    let world = &*OPERATOR_WORLD;
    let (mut site, kept, backup) = lost_key(world, Generation::Today);
    let tool =
        kept.admin.create(&json!({ "kind": "ConfigMap", "metadata": { "name": "sealed" } })).ok().json();
    let mut secret = documents(&backup).pop().unwrap().owned_by(&[&tool]);
    secret["metadata"]["ownerReferences"][0]["controller"] = true.into();
    kept.admin.create(&secret).ok();
    assert_stays_held(world, &mut site, &kept.name, &backup, "remove that owner reference");
    kept.admin.patch("Secret", &kept.secret, json!({}).set("metadata/ownerReferences", Value::Null)).ok();
    restore(world, &backup).ok();
    kept.assert_resumed(&mut site);
}

#[test]
fn a_backup_that_is_older_than_a_rotation_is_reported_by_the_dry_run_and_by_audit() {
    let world = &*OPERATOR_WORLD;
    let (mut site, first) = running(world, Generation::February, provisioner(&unique("key")));
    let (old, manifest) = (
        backup(world, &site.team),
        first.manifest.clone().set("spec/tags/size", "large").with(ALLOW_LOSS, "larger"),
    );
    site.run(&manifest);
    let (second, new) = (Kept::of(world, &site.team, manifest), backup(world, &site.team));
    empty(&site.team);
    assert_stays_held(world, &mut site, &first.name, &old, "use a newer one");
    world.cli(&format!("audit -n {}", site.team.namespace)).exits(1).says("stuck").says("has left it held");
    restore(world, &new).exits(1).says("delete it");
    site.team.kubectl(&format!("delete {KEY} {}", first.name)).ok();
    restore(world, &new).ok();
    second.assert_resumed(&mut site);
}

#[test]
fn restore_says_what_it_cannot_know_of_a_proxy_and_refuses_one_that_has_gone() {
    let world = &*OPERATOR_WORLD;
    let (mut site, kept) = running(world, Generation::February, proxy(&unique("proxy"), &world.coder.url));
    let backup = backup(world, &site.team);
    empty(&site.team);
    world.coder.change(&kept.id, |it| it.deleted = true);
    assert_stays_held(world, &mut site, &kept.name, &backup, "Coder has no workspace-proxy");
    world.coder.change(&kept.id, |it| it.deleted = false);
    restore(world, &backup).ok().says("unless it has been generated anew since the backup");
    kept.assert_resumed(&mut site);
}

#[test]
fn warn_mode_refuses_the_writes_of_restore_and_move_as_enforce_mode_does() {
    let world = &*WARN_WORLD;
    let (mut site, kept) =
        running(world, Generation::February, provisioner(&unique("key")).with(DELETION, "delete"));
    let (good, namespace) = (backup(world, &site.team), site.team.namespace.clone());
    let foreign = Site::at(world.namespace("team-b", &[]), &world.coder, Generation::February).team.namespace;
    world
        .cli(&format!("move {KEY}/{} -n {namespace} --to-namespace {foreign}", kept.name))
        .exits(2)
        .says("[tenant]");

    let mut other = Site::new(world, Generation::February, &[]);
    let copy = good.replace(&namespace, &other.team.namespace);
    for (change, code) in [
        (Value::Null, "[exists]"),
        (json!({ "provisionerKeyID": NOBODYS_ID }), "[not-found]"),
        (json!({}), "[already-owned]"),
    ] {
        let input = edited(&copy, KEY, |mut it| {
            json_patch::merge(&mut it, &json!({ "status": change }));
            it
        });
        assert_stays_held(world, &mut other, &kept.name, &input, code);
    }
    kept.assert_resumed(&mut site);
}

#[test]
fn a_key_waits_for_its_control_plane_and_then_gets_its_url() {
    let world = &*OPERATOR_WORLD;
    let (mut site, kept, backup) = lost_key(world, Generation::February);
    site.team.delete("CoderControlPlane", "coder").ok();
    assert_stays_held(world, &mut site, &kept.name, &backup, "has no URL yet");
    add_control_plane(&site.team, &world.coder);
    site.team
        .by(CONTROLLER)
        .set_status("CoderControlPlane", "coder", json!({ "url": format!("{}/", world.coder.url) }))
        .ok();
    site.operator.settle();
    restore(world, &backup).ok();
    kept.assert_resumed(&mut site);
}

#[test]
fn a_spec_that_was_edited_while_it_was_detached_is_not_moved() {
    let world = &*OPERATOR_WORLD;
    let (mut site, mut kept) = running(world, Generation::February, provisioner(&unique("key")));
    let mut other = Site::new(world, Generation::February, RETAINING);
    let words = format!(
        "move {KEY}/{} -n {} --to-namespace {}",
        kept.name, site.team.namespace, other.team.namespace
    );
    site.team.annotate(KEY, &kept.name, DETACH, "true").ok();
    for (field, value) in
        [("spec/tags/size", "large"), ("spec/key/secretName", "other"), ("spec/key/secretKey", "other")]
    {
        site.team.patch(KEY, &kept.name, json!({}).set(field, value).with(ALLOW_LOSS, &unique("there"))).ok();
        world.cli(&words).exits(2).says("nothing was changed").says("would replace");
        site.team
            .patch(KEY, &kept.name, json!({}).set(field, Value::Null).with(ALLOW_LOSS, &unique("back")))
            .ok();
    }
    world.cli(&words).ok();
    site.operator.settle();
    kept.admin = other.team.by_admin();
    kept.assert_resumed(&mut other);
}

#[test]
fn a_target_that_was_disabled_in_coder_stays_disabled_and_no_other_is_disabled() {
    let (world, name) = (&*OPERATOR_WORLD, unique("remote"));
    let mut site = Site::new(world, Generation::Today, RETAINING);
    let admin = site.team.by_admin();
    let secret = json!({ "kind": "Secret", "metadata": { "name": "api-key" }, "data": { "key": "eA==" } });
    let opt_in = |value: &str| {
        let patch = json!({ "metadata": { "labels": { "coder.com/credential": "true" } } });
        admin.patch("Secret", "api-key", patch.with("coder.com/credential-destinations", value)).ok().clone()
    };
    admin.create(&secret).ok();
    opt_in("https://ai.example.com").ok();
    let provider = on_control_plane(PROVIDER, &name)
        .set("spec/apiKeySecretRef", json!({ "name": "api-key", "key": "key" }));
    let manifests = [provider.set("spec/baseURL", "https://ai.example.com"), mcp_server(&name)];
    // The second write of each makes its generation differ from that of a new object.
    let ids = manifests.map(|it| {
        site.run(&it);
        recorded_id(&site.run(&it.set("spec/displayName", "Ours"))).to_owned()
    });
    let enabled = || {
        ids.each_ref()
            .map(|id| world.coder.state().items.iter().any(|it| it.id == *id && it.extra["enabled"] == true))
    };
    world.coder.change(&ids[0], |it| it.extra["enabled"] = false.into());
    let backup = backup(world, &site.team);
    site.team.kubectl(&format!("delete {PROVIDER},CoderMCPServer --all")).ok();

    opt_in("https://elsewhere.example.com").ok();
    let set_opt_in =
        |value: Value| admin.patch("CoderControlPlane", "coder", json!({}).set("spec/mcpServers", value));
    set_opt_in(Value::Null).ok();
    for run in [dry_run(world, &backup), restore(world, &backup)] {
        run.exits(1).says("2 problems").says("coder.com/credential-destinations").says("spec.mcpServers");
    }
    site.operator.settle();
    assert_eq!(enabled(), [false, true]);
    opt_in("https://ai.example.com").ok();
    set_opt_in(json!({ "organizations": ["acme"] })).ok();
    restore(world, &backup).ok();
    site.operator.settle();
    assert_eq!(enabled(), [false, true]);
}

/// This is the order that docs/restoring.md gives for the same cluster.
#[test]
fn restoring_before_the_control_plane_returns_keeps_the_sweeper_away() {
    let (world, name) = (&*OPERATOR_WORLD, unique("server"));
    let mut site = Site::new(world, Generation::Today, &[]);
    let id = recorded_id(&site.run(&mcp_server(&name))).to_owned();
    let backup = backup(world, &site.team);
    site.team.kubectl(&format!("delete CoderControlPlane/coder CoderMCPServer/{name} --wait=false")).ok();
    site.operator.settle();
    restore(world, &backup).exits(1).says("left held");
    add_control_plane(&site.team, &world.coder);
    site.operator.settle();
    restore(world, &backup).ok();
    site.operator.settle();
    assert!(world.coder.has(&id) && recorded_id(&site.team.get("CoderMCPServer", &name)) == id);
}

#[test]
fn a_proxy_whose_destination_is_deleted_in_the_middle_of_its_move_can_be_brought_back() {
    let world = &*OPERATOR_WORLD;
    let (mut site, kept) = running(world, Generation::February, proxy(&unique("proxy"), &world.coder.url));
    let other = Site::new(world, Generation::February, RETAINING).team;
    let words = |to: &Api| {
        format!("move {PROXY}/{} -n {} --to-namespace {}", kept.name, site.team.namespace, to.namespace)
    };
    // The first write there is the journal, and the second the Secret, which follows the old object's DELETE.
    let interrupter = crate::support::interrupter::Interrupter::watch(&[&other]);
    assert!(interrupter.kill_at(2, world, world.cli_command().args(words(&other).split(' '))));
    assert!(kept.stored().is_null());
    world.admin.kubectl(&format!("delete namespace {}", other.namespace)).ok();
    world.cli(&words(&other)).exits(2).says(&format!("--to-namespace {}", site.team.namespace));
    world.cli(&words(&site.team)).ok();
    kept.assert_resumed(&mut site);
}
