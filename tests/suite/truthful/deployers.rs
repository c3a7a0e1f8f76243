//! After `restore` or `move`, a deployer carries on as before.

use super::*;

#[test]
fn a_server_side_apply_can_change_and_remove_the_fields_that_it_had() {
    let world = &*OPERATOR_WORLD;
    // kubectl's dumps have no field managers, so the object's marks have to say who deployed it.
    for has_managers in [true, false] {
        let (mut site, name) = (Site::new(world, Generation::Today, RETAINING), unique("key"));
        let manifest =
            provisioner(&name).set("metadata/labels", json!({ "kustomize.toolkit.fluxcd.io/name": "keys" }));
        let team = site.team.clone();
        let apply = |manifest: Value| {
            team.kubectl_with("apply --server-side --field-manager=kustomize-controller", manifest)
        };
        apply(manifest.clone().set("spec/replicas", 1).set("spec/image", "old")).ok();
        site.operator.settle();
        let (kept, backup) = (Kept::of(world, &team, manifest.clone()), backup(world, &team));
        empty(&team);
        restore(
            world,
            &edited(&backup, KEY, |it| {
                if has_managers { it } else { it.set("metadata/managedFields", Value::Null) }
            }),
        )
        .ok();
        apply(manifest.set("spec/replicas", 2)).ok();
        assert_eq!(
            [&kept.stored()["spec"]["replicas"], &kept.stored()["spec"]["image"]],
            [&json!(2), &Value::Null]
        );
        assert_eq!(kept.stored().annotation(DELETION), "retain");
        kept.assert_resumed(&mut site);
    }
}

#[test]
fn helm_takes_a_moved_object_into_its_release_and_argo_cds_mark_stays_behind() {
    let (world, name) = (&*OPERATOR_WORLD, unique("key"));
    let [mut old, mut new] = [(); 2].map(|()| Site::new(world, Generation::Today, RETAINING));
    let (folder, chart) = (&world.plane.folder, unique("chart"));
    folder.write(&format!("{chart}/Chart.yaml"), "{apiVersion: v2, name: ci, version: 1.0.0}");
    let manifest = provisioner(&name).set("spec/image", "{{ .Values.image }}");
    folder.write(&format!("{chart}/templates/key.yaml"), manifest.to_string());
    let chart = folder.join(&chart).display().to_string();
    let deploy = |site: &Site, image: &str| {
        world.plane.helm_in(
            &site.team.namespace,
            "helm",
            &["upgrade", "--install", "ci", &chart, "--set", image],
        )
    };
    deploy(&old, "image=first").ok();
    old.operator.settle();
    let (mut kept, tracking) = (Kept::of(world, &old.team, manifest), "argocd.argoproj.io/tracking-id");
    old.team.annotate(KEY, &name, tracking, "old:coder.com/CoderProvisioner").ok();

    world
        .cli(&format!("move {KEY}/{name} -n {} --to-namespace {}", old.team.namespace, new.team.namespace))
        .ok();
    kept.admin = new.team.by_admin();
    assert_eq!(kept.stored().annotation(tracking), "-");
    deploy(&new, "image=second").ok();
    assert_eq!(kept.stored()["spec"]["image"], "second");
    kept.assert_resumed(&mut new);
}
