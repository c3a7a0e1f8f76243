//! A command that finds something already there says whether that works.

use super::*;
use crate::support::interrupter::Interrupter;

#[test]
fn the_cleanup_record_of_a_later_holder_is_removed_too() {
    let world = &*OPERATOR_WORLD;
    let (mut site, name) = (Site::new(world, Generation::Today, RETAINING), unique("provider"));
    let first = site.run(&on_control_plane(PROVIDER, &name));
    let (backup, records) = (backup(world, &site.team), world.admin.within(OPERATOR_NAMESPACE));
    let record = records.get("ConfigMap", &cleanup_record_name(&first));
    empty(&site.team);
    let later = json!({ "kind": "ConfigMap", "data": record["data"] })
        .set("metadata/name", format!("ck8s-cleanup-{NOBODYS_ID}"))
        .set("metadata/labels", record["metadata"]["labels"].clone())
        .set("data/uid", NOBODYS_ID);
    records.create(&later).ok();
    restore(world, &backup).ok();
    assert_eq!(records.get("ConfigMap", later.text("metadata/name")), Value::Null);
    site.operator.settle();
    assert!(world.coder.has(recorded_id(&first)));
}

#[test]
fn an_object_whose_secret_is_empty_is_not_reported_as_already_there() {
    let world = &*OPERATOR_WORLD;
    let (site, kept) = running(world, Generation::February, provisioner(&unique("key")));
    let backup = backup(world, &site.team);
    kept.admin.patch("Secret", &kept.secret, json!({ "data": { "key": "" } }).with(ALLOW_LOSS, "test")).ok();
    restore(world, &backup).exits(1).says("has no value");
    assert!(world.coder.has(&kept.id));
}

#[test]
fn a_move_keeps_the_old_object_if_the_one_at_its_destination_lacks_the_target() {
    let world = &*OPERATOR_WORLD;
    let (mut site, name) = (Site::new(world, Generation::Today, RETAINING), unique("provider"));
    let manifest = on_control_plane(PROVIDER, &name);
    let (old, other) = (site.run(&manifest), Site::new(world, Generation::Today, RETAINING));
    let (from, to) = (&site.team.namespace, &other.team.namespace);
    let words = format!("move {PROVIDER}/{name} -n {from} --to-namespace {to}");
    // Its journals are written and it is detached by then, and there is no copy yet.
    let interrupter = Interrupter::watch(&[&site.team, &other.team]);
    assert!(interrupter.kill_at(4, world, world.cli_command().args(words.split(' '))));
    other.team.create(&manifest.with(ADOPT, recorded_id(&old)).with(ALLOW_LOSS, "applied too early")).ok();
    world.cli(&words).exits(2).says("does not have the target");
    assert_eq!(recorded_id(&site.team.get(PROVIDER, &name)), recorded_id(&old));
    other.team.kubectl(&format!("delete {PROVIDER} {name}")).ok();
    world.cli(&words).ok();
    assert_eq!(recorded_id(&other.team.get(PROVIDER, &name)), recorded_id(&old));
}

#[test]
fn a_backup_of_an_object_that_restore_has_left_held_is_reported() {
    let world = &*OPERATOR_WORLD;
    let (site, _, good) = lost_key(world, Generation::February);
    restore(world, &edited(&good, "Secret", |_| Value::Null)).exits(1).says("left held");
    world.cli(&format!("backup -n {}", site.team.namespace)).exits(1).says("keep the earlier backup");
}
