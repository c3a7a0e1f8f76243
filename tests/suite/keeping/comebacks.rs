//! A delete is undone, and the same object resumes its target.

use super::*;

#[test]
fn a_prune_keeps_the_secret_and_a_revert_resumes_the_target() {
    under_each_generation(|world, generation| {
        let mut site = locked_site(world, generation);
        let all = Kept::both(world, &mut site);
        // Argo CD prunes in the foreground, and moves a manifest to another Application by a prune and a create.
        for (cascade, apply) in
            [("background", "apply"), ("foreground", "apply --server-side --field-manager=argocd")]
        {
            for kept in &all {
                let delete = format!("delete {} {} --cascade={cascade}", kept.kind, kept.name);
                site.team.kubectl(&delete).ok().says("so does its Secret");
                kept.await_gone();
                site.operator.settle();
                kept.assert_works();
                site.team.dry_run(&kept.manifest).ok().says("this resumes");
                site.team.kubectl_with(apply, &kept.manifest).ok().says("this resumes");
                kept.assert_resumed(&mut site);
            }
        }
        await_event(&site.team, &["resumes", &all[0].id]);
    });
}

#[test]
fn a_create_that_follows_the_delete_at_once_resumes_under_a_running_controller() {
    under_each_generation(|world, generation| {
        let mut site = locked_site(world, generation);
        let all = Kept::both(world, &mut site);
        let running =
            crate::support::manager::Manager::new(generation, &[&site.team]).start(std::time::Duration::ZERO);
        for kept in all.iter().cycle().take(4) {
            site.team.kubectl_with("replace --force", &kept.manifest).ok().says("this resumes");
        }
        all.iter().for_each(Kept::await_release);
        drop(running);
        all.iter().for_each(|it| it.assert_resumed(&mut site));
    });
}

#[test]
fn helm_can_roll_back_reinstall_and_retry_a_failed_install() {
    under_each_generation(|world, generation| {
        let (mut site, folder, chart) =
            (locked_site(world, generation), &world.plane.folder, unique("chart"));
        let (program, atomic) = match generation {
            Generation::February => ("helm3", "--atomic"),
            _ => ("helm", "--rollback-on-failure"),
        };
        let manifests = [provisioner(&unique("key")), proxy(&unique("proxy"), &world.coder.url)];
        let documents: String = manifests.iter().map(|it| format!("---\n{it}\n")).collect();
        let hook = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "Not a name" } });
        let hook = hook.with("helm.sh/hook", "post-install");
        folder.write(&format!("{chart}/Chart.yaml"), "{apiVersion: v2, name: ci, version: 1.0.0}");
        for (condition, text) in [("not .Values.off", documents), (".Values.fails", hook.to_string())] {
            let template = format!("{{{{ if {condition} }}}}\n{text}\n{{{{ end }}}}");
            folder.write(&format!("{chart}/templates/{}.yaml", unique("part")), template);
        }
        let (chart, namespace) = (folder.join(&chart).display().to_string(), site.team.namespace.clone());
        let helm = |words: &[&str]| world.plane.helm_in(&namespace, program, words);
        helm(&["install", "ci", &chart]).ok();
        site.operator.settle();
        let all = manifests.map(|it| Kept::of(world, &site.team, it));

        helm(&["upgrade", "ci", &chart, "--set", "off=true"]).ok();
        all.iter().for_each(|it| assert!(it.stored().is_null()));
        helm(&["rollback", "ci"]).ok();
        all.iter().for_each(|it| it.assert_resumed(&mut site));

        helm(&["uninstall", "ci"]).ok();
        helm(&["install", "ci", &chart, atomic, "--set", "fails=true"]).exits(1).says("Not a name");
        all.iter().for_each(|it| assert!(it.stored().is_null()));
        helm(&["install", "ci", &chart]).ok();
        all.iter().for_each(|it| it.assert_resumed(&mut site));
        helm(&["upgrade", "ci", &chart]).ok();
        all.iter().for_each(|it| it.assert_resumed(&mut site));
    });
}

#[test]
fn the_kinds_with_a_cleanup_record_resume_too() {
    let (world, name) = (&*OPERATOR_WORLD, unique("remote"));
    let mut site = locked_site(world, Generation::Today);
    let manifests = [on_control_plane(PROVIDER, &name), mcp_server(&name)];
    let before = manifests.each_ref().map(|it| site.run(it));
    site.team.kubectl(&format!("delete {PROVIDER}/{name} CoderMCPServer/{name}")).ok();
    site.operator.settle();
    for (manifest, before) in manifests.iter().zip(before) {
        site.team.apply(manifest).ok().says("this resumes");
        let stored = || site.team.get(manifest.text("kind"), &name);
        eventually("it is released", || stored().annotation(RESUMING) == "-");
        site.operator.settle();
        assert_eq!(recorded_id(&stored()), recorded_id(&before));
        assert!(world.coder.has(recorded_id(&before)));
    }
    assert_eq!(coder_items_named(&world.coder, &name).len(), 2);
}

#[test]
fn only_the_same_object_resumes() {
    under_each_generation(|world, generation| {
        let [mut site, other] = [(); 2].map(|()| locked_site(world, generation));
        let kept = Kept::key(world, &mut site);
        site.team.delete(KEY, &kept.name).ok();
        world.await_condition(("provisioner-key", &kept.id), "Bound", "False");

        let renamed = provisioner("another").set("spec/key/name", &*kept.name);
        for (team, manifest, fix) in [
            (&site.team, &renamed, "coder-lifecycle move"),
            (&other.team, &kept.manifest, "Choose another name"),
        ] {
            team.create(manifest).refused("exists").says("retained").says(fix);
            let forged = manifest.clone().with(RESUMING, &kept.id).with(DETACH, "true");
            team.create(&forged).refused("invalid-key").says("only the webhook writes");
        }
        let thief = provisioner("another").set("spec/key/secretName", &*kept.secret).with(ALLOW_LOSS, "mine");
        site.team.create(&thief).refused("would-delete").says("choose another name in /spec/key/secretName");
        let held = site.team.dry_run(&kept.manifest.clone().with(DETACH, "true")).ok().json();
        assert_eq!(held.annotation(RESUMING), "-");

        let retagged = kept.manifest.clone().set("spec/tags/size", "large");
        site.team.create(&retagged).refused("would-delete").says(ALLOW_LOSS);
        site.operator.settle();
        kept.assert_works();
        site.team.create(&retagged.with(ALLOW_LOSS, "a new pool")).ok().says("this replaces");
        kept.await_release();
        kept.assert_replaced(&mut site);
    });
}

#[test]
fn the_hold_stays_through_every_write_until_the_control_plane_is_back_at_its_url() {
    under_each_generation(|world, generation| {
        let mut site = locked_site(world, generation);
        let kept = Kept::key(world, &mut site);
        let delete_control_plane = site.team.delete("CoderControlPlane", "coder");
        delete_control_plane.ok().says("a new control plane of this name may replace 1 retained target");
        site.team.delete(KEY, &kept.name).ok();
        site.team.apply(&kept.manifest).ok();
        await_event(&site.team, &["is not resumed yet", "has no URL yet"]);
        site.team.create(&object("CoderControlPlane", "coder", json!({}))).ok();
        let set_url = |url: &str| {
            kept.admin.by(CONTROLLER).set_status("CoderControlPlane", "coder", json!({ "url": url }))
        };
        set_url("http://elsewhere.example.com").ok();
        await_event(&site.team, &["is not resumed yet", "is not its deployment's URL"]);

        site.team.kubectl_with("replace", &kept.manifest).ok();
        site.team.annotate(KEY, &kept.name, DETACH, Value::Null).ok();
        site.operator.settle();
        assert_eq!([DETACH, RESUMING].map(|it| kept.stored().annotation(it).to_owned()), ["true", &kept.id]);
        kept.assert_works();
        set_url(&world.coder.url).ok();
        kept.assert_resumed(&mut site);
    });
}

#[test]
fn coming_back_does_not_get_round_the_right_to_lower_an_adopted_target() {
    let (world, name) = (&*OPERATOR_WORLD, unique("provider"));
    let (mut site, id) =
        (Site::new(world, Generation::Today, RETAINING), world.coder.add("ai-provider", &name, ""));
    let (manifest, editor) = (on_control_plane(PROVIDER, &name), site.team.by(EDITOR));
    site.team.create(&manifest.clone().with(ADOPT, &id).with(DETACH, "true")).ok();
    site.team.set_status(PROVIDER, &name, json!({ "providerID": id, "credential": { "keyID": "a" } })).ok();
    site.team.annotate(PROVIDER, &name, DETACH, Value::Null).ok();
    site.operator.settle();
    editor.kubectl(&format!("delete {PROVIDER} {name}")).ok();
    editor.create(&manifest.clone().with(DELETION, "delete")).refused("adopt-forbidden");
    editor.create(&manifest).ok().says("this resumes");
    eventually("it is released", || editor.get(PROVIDER, &name).annotation(RESUMING) == "-");
    editor.annotate(PROVIDER, &name, DELETION, "delete").refused("adopt-forbidden");
    site.operator.settle();
    assert!(world.coder.has(&id));
}

#[test]
fn a_move_takes_the_kept_secret_along() {
    under_each_generation(|world, generation| {
        let [mut old, mut new] = [(); 2].map(|()| locked_site(world, generation));
        let mut kept = Kept::key(world, &mut old);
        let (from, to) = (&old.team.namespace, &new.team.namespace);
        world.cli(&format!("move {KEY}/{} -n {from} --to-namespace {to}", kept.name)).ok();
        eventually("the old Secret has gone", || kept.admin.get("Secret", &kept.secret).is_null());
        kept.admin = new.team.by_admin();
        kept.assert_resumed(&mut new);
        eventually("the new one is kept", || kept.keepers().len() == 1);
        world.admin.delete("Namespace", &old.team.namespace).ok();
    });
}

#[test]
fn an_object_that_comes_back_without_a_policy_still_retains() {
    let world = &*OPERATOR_WORLD;
    let mut site = Site::new(world, Generation::February, &[]);
    for manifest in [provisioner(&unique("key")), proxy(&unique("proxy"), &world.coder.url)] {
        let kept = Kept::run(world, &mut site, manifest.clone().with(DELETION, "retain"));
        for _ in 0..2 {
            site.team.kubectl_with("replace --force", &manifest).ok();
            kept.assert_resumed(&mut site);
            assert_eq!(kept.stored().annotation(DELETION), "retain");
        }
    }
}
