//! A backup is whole, and `restore` reads files as they come.

use super::*;
use crate::keeping::locked_site;

#[test]
fn a_backup_that_was_cut_short_is_refused_and_its_parts_together_are_not() {
    let world = &*OPERATOR_WORLD;
    let (mut site, kept, backup) = lost_key(world, Generation::February);
    let cuts: Vec<usize> = backup.match_indices("---\n").map(|(at, _)| at).collect();
    let without_the_middle = format!("{}{}", &backup[..cuts[1]], &backup[cuts[2]..]);
    for cut in [&backup[..cuts[2]], &backup[..backup.len() - 60], &backup[cuts[1]..], &without_the_middle] {
        restore(world, cut).exits(2).says("nothing was changed");
    }
    assert!(kept.stored().is_null());
    let parts =
        [&backup[..cuts[2]], &backup[cuts[2]..]].map(|it| world.plane.folder.write(&unique("part"), it));
    Run::of(world.cli_command().arg("restore").args(parts), b"").ok();
    kept.assert_resumed(&mut site);
}

#[test]
fn a_backup_of_the_last_version_restores_beside_files_that_are_not_ours() {
    let world = &*OPERATOR_WORLD;
    let (mut site, kept, backup) = lost_key(world, Generation::February);
    let folder = crate::support::process::Folder::new();
    let mut old = "# This backup holds credentials. Store it as you would a Secret.\n".to_owned();
    for mut document in documents(&backup) {
        document["metadata"].as_object_mut().unwrap().remove("managedFields");
        old += &format!("---\n{}", serde_saphyr::to_string(&document).unwrap());
    }
    folder.write("backup.yaml", old);
    folder.write(
        "notes.json",
        "{\"apiVersion\":\"v1\",\"kind\":\"ConfigMap\",\"data\":{\"Secret\":\"\u{7f}\"}}",
    );
    folder.write("other.yaml", "kind: Deployment\nkind: [");
    Run::of(world.cli_command().arg("restore").arg(folder.path()), b"").ok();
    kept.assert_resumed(&mut site);
}

#[test]
fn a_file_that_is_one_huge_list_is_refused_under_a_cap_on_memory() {
    let path = WORLD
        .plane
        .folder
        .write(&unique("huge"), format!("kind: Secret # coder.com\nitems: [{}0]", "0,".repeat(12 << 20)));
    for command in ["restore", "check"] {
        let mut shell = std::process::Command::new("sh");
        shell.env("KUBECONFIG", &WORLD.admin.kubeconfig).args(["-c", "ulimit -v 2000000; exec \"$@\"", "sh"]);
        let run = Run::of(shell.arg(crate::support::built(NAME)).arg(command).arg(&path), b"");
        run.exits(if command == "check" { 1 } else { 2 }).says("split it");
    }
}

#[test]
fn a_gateway_keys_secret_is_backed_up_and_restored() {
    let (world, kind) = (&*OPERATOR_WORLD, "CoderAIGatewayKey");
    let mut site = Site::new(world, Generation::Today, RETAINING);
    let key = site.run(&on_control_plane(kind, "gateway").set("spec/secretName", "gateway-key"));
    let (before, backup) = (site.team.get("Secret", "gateway-key")["data"].take(), backup(world, &site.team));
    site.team.annotate(kind, "gateway", ALLOW_LOSS, "it is backed up").ok();
    site.team.kubectl(&format!("delete {kind} gateway")).ok();
    empty(&site.team);
    restore(world, &backup).exits(1).says("left held").says("has no target type");
    site.operator.settle();
    assert!(before.is_object() && site.team.get("Secret", "gateway-key")["data"] == before);
    assert!(world.coder.has(key.text("status/currentKey/id")));
}

#[test]
fn a_key_that_has_no_object_can_be_resumed_in_a_new_cluster() {
    let old = &*OPERATOR_WORLD;
    let mut site = locked_site(old, Generation::Today);
    let mut kept = Kept::key(old, &mut site);
    site.team.delete(KEY, &kept.name).ok();
    old.await_condition(("provisioner-key", &kept.id), "Bound", "False");
    let backup = backup(old, &site.team);

    let values = json!({}).set("config/deployments/prod/url", old.coder.url.as_str());
    let new = operator_world(values, 1);
    dry_run(&new, &backup).ok().says("would be restored");
    restore(&new, &backup).ok().says(&format!("{}: restored", kept.id));
    restore(&new, &backup).ok().says("already there");
    new.cli("audit").ok().says(&kept.id).says("1 retained target");
    let mut site = Site::at(new.admin.within(&site.team.namespace).by(EDITOR), &old.coder, Generation::Today);
    site.team.apply(&kept.manifest).ok().says("this resumes");
    kept.admin = site.team.by_admin();
    kept.assert_resumed(&mut site);
}

#[test]
fn a_backup_that_could_not_list_the_ownerships_is_not_printed() {
    let mut world = World::prepare(json!({}));
    world.plane.is_reused = false;
    world.install();
    world.admin.kubectl("create clusterrolebinding viewer --clusterrole=view --user=viewer").ok();
    let as_viewer = || world.cli("backup --as viewer");
    eventually("the viewer may list the objects", || as_viewer().err.contains("CoderOwnerships"));
    assert_eq!(as_viewer().exits(2).out, "");

    // An APIService with nothing behind it makes the API server answer 503 for the whole group.
    let path = "/apis/apiregistration.k8s.io/v1/apiservices/v1alpha1.lifecycle.coder.com";
    let broken = (world.admin.call(reqwest::Method::GET, path, None).ok().json())
        .set("metadata/labels", Value::Null)
        .set("spec/service", json!({ "namespace": "default", "name": "absent" }));
    world.admin.kubectl_with("replace", broken).ok();
    eventually("the ownerships cannot be listed", || !world.admin.kubectl("get coderownerships").is_ok());
    assert_eq!(world.cli("backup").exits(2).says("could not list CoderOwnerships").out, "");
}
