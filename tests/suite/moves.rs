//! `move`. The operator double runs throughout, and no credential may change.

use std::time::Duration;

use crate::keeping::Kept;
use crate::prelude::*;
use crate::support::interrupter::Interrupter;
use crate::support::manager::Manager;

/// Moves one object back and forth, and kills the command at each of its writes in turn.
fn kill_at_every_write(world: &World, generation: Generation, manifest: &Value, changes_namespace: bool) {
    let (kind, name) = (manifest.text("kind"), manifest.text("metadata/name"));
    let (mut site, other) = (Site::new(world, generation, LOCKED), Site::new(world, generation, LOCKED).team);
    site.run(manifest);
    let teams = [&site.team, &other];
    let state = |team| (credentials(team), coder_items_named(&world.coder, name));
    let before = state(&site.team);
    let mut places =
        [(teams[0], name), if changes_namespace { (teams[1], name) } else { (teams[0], "renamed") }];
    let (_running, interrupter) =
        (Manager::new(generation, &teams).start(Duration::from_secs(1)), Interrupter::watch(&teams));
    let kills = (1..).take_while(|write| {
        let [(from, old), (to, new)] = places;
        let words = format!(
            "move {kind}/{old} -n {} --to-namespace {} --to-name {new}",
            from.namespace, to.namespace
        );
        let was_killed = interrupter.kill_at(*write, world, world.cli_command().args(words.split(' ')));
        Manager::new(generation, &teams).settle();
        world.cli(&words).ok();
        eventually("the old object's grace has ended", || from.get(kind, old).is_null());
        eventually("only the new object's Secret is left", || {
            let list = format!("get secrets -o name --field-selector=metadata.name!={OPERATOR_SECRET}");
            let secrets = teams.map(|it| it.by_admin().kubectl(&list).ok().out.lines().count());
            secrets.iter().sum::<usize>() == usize::from(kind != PROVIDER)
        });
        Manager::new(generation, &teams).settle();
        assert_eq!(state(to), before, "after a kill at write {write}");
        assert_eq!(to.get(kind, new).annotation(DETACH), "-");
        places.reverse();
        was_killed
    });
    assert!(kills.count() >= 6);
}

#[test]
fn a_move_that_is_killed_at_any_write_can_be_run_again() {
    let world = &operator_world(json!({}), 1);
    let (key, proxy) = (|| provisioner(&unique("key")), || proxy(&unique("proxy"), &world.coder.url));
    let cases = [
        (Generation::February, key(), false),
        (Generation::February, proxy(), true),
        (Generation::Today, on_control_plane(PROVIDER, &unique("provider")), true),
        (Generation::February, key(), true),
        (Generation::Today, key(), false),
        (Generation::Today, key(), true),
        (Generation::Today, proxy(), false),
    ];
    at_once(quick_or_soak(3, cases.len()), |n| {
        kill_at_every_write(world, cases[n].0, &cases[n].1, cases[n].2)
    });
}

#[test]
fn a_killed_move_brings_the_token_that_the_proxy_had_last() {
    let world = &*OPERATOR_WORLD;
    let (mut site, name) = (Site::new(world, Generation::February, RETAINING), unique("proxy"));
    let kept = Kept::run(world, &mut site, proxy(&name, &world.coder.url));
    let other = Site::new(world, Generation::February, RETAINING).team;
    let words = format!("move {PROXY}/{name} -n {} --to-namespace {}", site.team.namespace, other.namespace);
    let interrupter = Interrupter::watch(&[&site.team, &other]);
    let kill_at =
        |write| assert!(interrupter.kill_at(write, world, world.cli_command().args(words.split(' '))));
    // Its first writes are the two journals and the detach, which does not stop a proxy's controller.
    kill_at(4);
    let rotated = kept.admin.get("Secret", &kept.secret).set("data/token", "cm90YXRlZA==");
    site.team.by(CONTROLLER).kubectl_with("replace", &rotated).ok();
    (1..).take_while(|_| !kept.stored().is_null()).for_each(kill_at);
    world.cli(&words).ok();
    assert_eq!(other.by_admin().get("Secret", &kept.secret)["data"], rotated["data"]);
}

#[test]
fn a_move_that_could_not_be_finished_changes_nothing() {
    let (mut site, name) = (Site::new(&WORLD, Generation::Today, &[]), unique("key"));
    let before = site.run(&provisioner(&name));
    let (bare, foreign) =
        (team(&[]), Site::at(WORLD.namespace("team-b", &[]), &WORLD.coder, Generation::Today).team);
    let move_to = |words: &str| WORLD.cli(&format!("move {KEY}/{name} -n {} {words}", site.team.namespace));
    move_to("--to-name other --dry-run")
        .ok()
        .says("would be")
        .says(&format!("\n  /spec/key/name: \"{name}\"\n"));
    move_to(&format!("--to-namespace {}", foreign.namespace))
        .exits(2)
        .says("nothing was changed")
        .says("[tenant]");
    move_to(&format!("--to-namespace {}", bare.namespace))
        .exits(2)
        .says("its control plane \"coder\" has no URL yet");
    move_to("--to-name ../a").exits(2).says("not a Kubernetes name");
    let mut as_editor = WORLD.cli_command();
    as_editor.env("KUBECONFIG", WORLD.plane.kubeconfig_of(EDITOR));
    Run::of(
        as_editor.args(["move", &format!("{KEY}/{name}"), "-n", &site.team.namespace, "--to-name", "a"]),
        b"",
    )
    .exits(2)
    .says("forbidden");
    assert_eq!((site.team.get(KEY, &name), site.team.get(KEY, "other")), (before, Value::Null));
}

#[test]
fn a_move_can_be_given_up_at_its_last_step_and_begun_again_with_other_tags() {
    let (mut site, name) = (Site::new(&WORLD, Generation::February, RETAINING), unique("key"));
    let manifest =
        provisioner(&name).set("metadata/labels", json!({ "app.kubernetes.io/instance": "ci", "team": "a" }));
    let id = site.provision(&manifest);
    let words = format!("move {KEY}/{name} -n {} --to-name copy", site.team.namespace);
    // Its writes are the journal, the detach, the copy, its field managers, the status, the Secret's owner, and then the release.
    assert!(Interrupter::watch(&[&site.team]).kill_at(7, &WORLD, WORLD.cli_command().args(words.split(' '))));
    site.team.delete(KEY, "copy").ok();
    site.team.annotate(KEY, &name, DETACH, Value::Null).ok();
    let secret = || site.team.get("Secret", &format!("{name}-provisioner-key"));
    eventually("the garbage collector has been there", || {
        !secret()["metadata"]["ownerReferences"].to_string().contains("copy")
    });
    site.operator.settle();
    assert!(WORLD.coder.has(&id));

    let rotated = site.provision(&manifest.set("spec/tags/size", "large").with(ALLOW_LOSS, "larger"));
    WORLD.cli(&words).ok();
    site.operator.settle();
    assert!(WORLD.coder.has(&rotated));
    // Nothing may prune the copy before its manifest exists.
    let copy = site.team.get(KEY, "copy");
    assert_eq!(copy["metadata"]["labels"], json!({ "team": "a" }));
    assert_eq!(copy.annotation("kubectl.kubernetes.io/last-applied-configuration"), "-");
}

#[test]
fn a_move_can_be_finished_after_the_copys_key_has_rotated() {
    let (mut site, name) = (Site::new(&WORLD, Generation::February, RETAINING), unique("key"));
    site.provision(&provisioner(&name));
    let words = format!("move {KEY}/{name} -n {} --to-name copy", site.team.namespace);
    // The copy is released by then, and the old object is not deleted yet.
    assert!(Interrupter::watch(&[&site.team]).kill_at(9, &WORLD, WORLD.cli_command().args(words.split(' '))));
    site.team.patch(KEY, "copy", json!({}).set("spec/tags/size", "large").with(ALLOW_LOSS, "larger")).ok();
    site.operator.settle();
    WORLD.cli(&words).ok();
    site.operator.settle();
    assert!(site.team.get(KEY, &name).is_null() && WORLD.coder.has(recorded_id(&site.team.get(KEY, "copy"))));
}
