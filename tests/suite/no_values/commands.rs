//! The command line, where each control plane is its own deployment.

use super::*;
use crate::restore::{empty, restore};

#[test]
fn a_restore_takes_over_the_objects_that_a_deployer_has_created_first() {
    under_each_generation(|world, generation| {
        let mut site = locked_site(world, generation);
        let ([key, proxy], team) = (Kept::both(world, &mut site), site.team.clone());
        let pruned = Kept::key(world, &mut site);
        team.delete(KEY, &pruned.name).ok();
        eventually("it is released", || condition(&pruned.ownership(), "Bound") == "False");
        let backup = world.cli(&format!("backup -n {}", team.namespace)).ok().out.clone();
        empty(&team);
        team.delete(CONTROL_PLANE, "coder").ok();

        team.apply(&key.manifest).ok().says("it is held");
        add_control_plane(&team, &world.coder);
        eventually("its name is taken", || team.get(KEY, &key.name).annotation(HELD) == "name-taken");
        Run::of(world.cli_command().args(["restore", "--dry-run", "-"]), backup.as_bytes()).ok();
        restore(world, &backup).ok();
        team.apply(&pruned.manifest).ok();
        [key, proxy, pruned].iter().for_each(|it| it.assert_resumed(&mut site));
    });
}

#[test]
fn a_key_moves_to_any_control_plane_whose_coder_has_it() {
    under_each_generation(|world, generation| {
        let [mut from, mut to] = [(); 2].map(|()| locked_site(world, generation));
        let (mut kept, (stranger, _coder)) =
            (Kept::key(world, &mut from), site_with_own_coder(world, generation));
        let words = format!("move {KEY}/{} -n {} --to-namespace", kept.name, from.team.namespace);
        world
            .cli(&format!("{words} {}", stranger.team.namespace))
            .exits(2)
            .says("nothing was changed")
            .says("[not-found]");
        world.cli(&format!("{words} {}", to.team.namespace)).ok();
        from.operator.settle();
        eventually("the old copy has gone", || kept.admin.get("Secret", &kept.secret).is_null());
        from.team.create(&kept.manifest).refused("exists");
        kept.admin = to.team.by_admin();
        kept.assert_resumed(&mut to);
        kept.await_keeping();
    });
}

#[test]
fn audit_explain_plan_and_doctor_know_a_control_plane_as_a_deployment() {
    let world = &plain_world(1);
    let mut site = locked_site(world, Generation::Today);
    let ([key, proxy], namespace) = (Kept::both(world, &mut site), site.team.namespace.clone());
    world.cli("doctor").ok().says("the operator's token works for 1 control plane").never_says("warn");
    site.team.by_admin().kubectl("create rolebinding view --clusterrole=view --user=viewer").ok();
    eventually("the status is there", || !site.team.get("LifecycleStatus", "default").is_null());
    for (kept, user) in [(&key, ""), (&proxy, ""), (&key, " --as viewer"), (&proxy, " --as viewer")] {
        let report = world
            .cli(&format!("explain {}/{} -n {namespace} -o json{user}", kept.kind, kept.name))
            .ok()
            .json();
        assert_eq!(
            [report.text("target/deployment"), report.text("onDelete/effect")],
            [&format!("coder.{namespace}"), "keeps"]
        );
    }

    let plan = |manifests: &[Value], more: &str| {
        let file = world.plane.folder.write(
            &unique("plan.yaml"),
            manifests.iter().map(|it| format!("---\n{it}\n")).collect::<String>(),
        );
        world.cli(format!("plan {} -n {namespace} {more}", file.display()).trim_end())
    };
    world.coder.add("provisioner-key", "by-hand", "acme");
    let early = provisioner("early").set("spec/controlPlaneRef/name", "next");
    plan(&[provisioner("by-hand"), provisioner("new"), early], "")
        .exits(1)
        .says("[exists]")
        .says("2 to create");
    plan(&[key.manifest.clone(), proxy.manifest.clone()], "--base /dev/null").ok().says("2 to create");

    site.team.delete(KEY, &key.name).ok();
    eventually("the key is listed", || {
        world.cli("audit -o json").ok().json().text("retained/0/target/id") == key.id
    });
    world.cli("audit").ok().says("0 findings, 1 retained target");
    world.coder.state().webhook_token = "another".into();
    world.cli("doctor").exits(1).says("FAIL  control planes").says("refused the token");
}
