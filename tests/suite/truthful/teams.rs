//! A team member's own rights, and what `audit` and `doctor` say.

use super::*;

#[test]
fn a_team_member_backs_up_audits_and_renames_with_their_own_rights() {
    let (world, user) = (&*OPERATOR_WORLD, unique("member"));
    let (mut site, mut kept) = running(world, Generation::Today, provisioner(&unique("key")));
    let bind = |role: &str| {
        kept.admin.kubectl(&format!("create rolebinding {role} --clusterrole={role} --user={user}"))
    };
    for role in ["edit", "edit-governed"] {
        bind(role).ok();
    }
    let run = |words: &str| {
        let mut command = world.cli_command();
        command.env("KUBECONFIG", world.plane.kubeconfig_of(&user));
        Run::of(command.args(words.split(' ')).args(["-n", &site.team.namespace]), b"")
    };
    eventually("it has a LifecycleStatus", || !site.team.get("LifecycleStatus", "default").is_null());
    run("backup")
        .ok()
        .says("1 governed object and 1 Secret")
        .says("lacks any retained target that has no object");
    run("audit").ok().says("0 retained targets");
    assert_eq!(run("audit -o json").json()["retainedIsUnknown"], false);
    let rename = format!("move {KEY}/{} --to-name renamed", kept.name);
    run(&rename).exits(2).says("you need the verb \"adopt\" on coderprovisioners in namespace");
    bind("coder-lifecycle-adopter").ok();
    run(&rename).ok();
    site.operator.settle();
    kept.assert_works();
    kept.name = "renamed".into();
    assert_eq!(recorded_id(&kept.stored()), kept.id);
}

#[test]
fn audit_says_since_when_a_target_is_retained_and_who_deleted_its_holder_even_of_a_deleted_namespace() {
    let world = &*OPERATOR_WORLD;
    let (site, kept) = running(world, Generation::February, provisioner(&unique("key")));
    world.await_condition(("provisioner-key", &kept.id), "Bound", "True");
    site.team.by(EDITOR).kubectl(&format!("delete {KEY} {}", kept.name)).ok();
    let released = world.await_condition(("provisioner-key", &kept.id), "Bound", "False");
    world.admin.annotate("Namespace", &site.team.namespace, ALLOW_LOSS, "the team has left").ok();
    world.admin.kubectl(&format!("delete namespace {}", site.team.namespace)).ok();
    let report = world.cli(&format!("audit -o json -n {}", site.team.namespace)).ok().json();
    let row =
        ["target/id", "target/organization", "deletedBy", "since"].map(|it| report["retained"][0].text(it));
    assert_eq!(row, [&kept.id, "acme", EDITOR, released.text("status/conditions/0/lastTransitionTime")]);
    assert!(world.coder.has(&kept.id));
}

#[test]
fn a_proxy_that_is_in_use_is_not_listed_as_retained() {
    let (world, name) = (&*OPERATOR_WORLD, unique("proxy"));
    let (mut site, id) =
        (Site::new(world, Generation::February, RETAINING), world.coder.add("workspace-proxy", &name, ""));
    let manifest = proxy(&name, &world.coder.url);
    site.run(&manifest.clone().with(ADOPT, &id).with(ALLOW_LOSS, "there is no backup"));
    let kept = Kept::of(world, &site.team, manifest);
    let record = world.await_condition(("workspace-proxy", &id), "Bound", "True");
    site.run(&kept.manifest);
    // The last version released the ownership at this point.
    let released = json!([{ "type": "Bound", "status": "False", "reason": "Released", "lastTransitionTime": "2026-01-01T00:00:00Z" }]);
    world
        .admin
        .patch("CoderOwnership", record.text("metadata/name"), json!({}).set("status/conditions", released))
        .ok();
    world.cli(&format!("audit -n {}", site.team.namespace)).ok().says("0 retained targets");
    kept.assert_works();
}

#[test]
fn doctor_warns_of_warn_mode() {
    WARN_WORLD.cli("doctor").says("warn  mode: it is warn");
}
