//! The plan from the manifests, the plan against the cluster, and what then happens in Coder.

use super::*;
use crate::keeping::{Kept, locked_site};

/// The outcomes of the plan from the manifests, and of the one against the cluster. Both leave out `none`.
pub fn both_plans(world: &World, team: &Api, base: &[&Value], head: &[&Value]) -> [Vec<String>; 2] {
    let (folder, space) = (Folder::new(), world.admin.get("Namespace", &team.namespace));
    let space =
        namespace(&team.namespace, &[]).set("metadata/annotations", space["metadata"]["annotations"].clone());
    let [base, head] = [("base.yaml", base), ("head.yaml", head)].map(|(name, manifests)| {
        folder.write(
            name,
            manifests.iter().chain([&&space]).map(|it| format!("---\n{it}\n")).collect::<String>(),
        )
    });
    let values = folder.write("values.json", world.values.lock().to_string());
    [format!("--base {} --config {}", base.display(), values.display()), "--prune".into()].map(|more| {
        let plan = world.cli(&format!("plan {} -n {} -o json {more}", head.display(), team.namespace)).json();
        let outcome = |it: &Value| match it["refused"] == true {
            true => format!("refused {}", it.text("findings/0/code")),
            false => it.text("effect").to_owned(),
        };
        plan["changes"].as_array().unwrap().iter().map(outcome).filter(|it| it != "none").collect()
    })
}

#[test]
fn adding_adopt_and_delete_to_a_key_that_was_refused_replaces_it() {
    let (world, name) = (&*WORLD, unique("taken"));
    let mut site = Site::new(world, Generation::February, &[]);
    let (id, refused) = (world.coder.add("provisioner-key", &name, "acme"), provisioner(&name));
    site.team.apply(&refused).refused("exists");
    let adopting = refused.clone().with(ADOPT, &id).with(DELETION, "delete");
    assert_eq!(both_plans(world, &site.team, &[&refused], &[&adopting]), [["replace"], ["replace"]]);
    assert_eq!(both_plans(world, &site.team, &[], &[&adopting]), [["replace"], ["replace"]]);
    site.run(&adopting);
    assert!(!world.coder.has(&id));
}

#[test]
fn the_manifest_of_an_object_that_was_moved_syncs() {
    let world = &*WORLD;
    let mut site = Site::new(world, Generation::Today, &[]);
    let (old, name) = (unique("old"), unique("new"));
    let before = provisioner(&old).with(DELETION, "retain");
    let id = site.provision(&before);
    world.cli(&format!("move coderprovisioner/{old} -n {} --to-name {name}", site.team.namespace)).ok();
    let after =
        before.clone().set("metadata/name", &*name).set("spec", site.team.get(KEY, &name)["spec"].take());
    assert_eq!(both_plans(world, &site.team, &[&before], &[&after]), [&["keep"][..], &[]]);
    assert_eq!(site.provision(&after), id);

    let elsewhere = |it: &Value| commit("a.yaml", it.clone().set("metadata/namespace", "team-a-prod"));
    commit("a.yaml", &before)
        .gate(&elsewhere(&before))
        .ok()
        .says("`coder-lifecycle move` must have been run");
    commit("a.yaml", &before)
        .gate(&elsewhere(&before.clone().set("spec/tags/a", "b")))
        .exits(1)
        .says("[exists]");
    commit("a.yaml", provisioner("ci"))
        .gate(&elsewhere(&provisioner("ci")))
        .exits(1)
        .says("If so, nothing is lost");
}

#[test]
fn both_plans_know_what_the_webhook_refuses_keeps_and_resumes() {
    let world = &*OPERATOR_WORLD;
    let mut site = locked_site(world, Generation::Today);
    let kept = Kept::key(world, &mut site);
    let (key, plane) = (&kept.manifest, object("CoderControlPlane", "coder", json!({})));
    let (tagged, ported) =
        (key.clone().set("spec/tags/a", "b"), plane.clone().set("spec/service/port", 8080));
    let consenting = |it: &Value| it.clone().with(ALLOW_LOSS, "a new pool");
    let forced = |it: &Value| it.clone().with("argocd.argoproj.io/sync-options", "Replace=true,Force=true");
    for (head, outcome) in [
        (vec![&tagged, &plane], "refused would-delete"),
        (vec![&consenting(&tagged), &plane], "replace"),
        (vec![key, &ported], "refused would-delete"),
        (vec![key, &consenting(&ported)], "replace"),
        (vec![&plane], "keep"),
        (vec![&forced(key), &plane], "adopt"),
        (vec![&forced(&tagged), &plane], "refused would-delete"),
    ] {
        assert_eq!(both_plans(world, &site.team, &[key, &plane], &head), [[outcome], [outcome]], "{head:?}");
    }
    site.team.kubectl_with("replace --force", forced(key)).ok();
    kept.assert_resumed(&mut site);
}
