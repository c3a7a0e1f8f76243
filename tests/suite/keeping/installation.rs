//! The rights that keeping takes, an outage, and what is left once the webhook has gone.

use super::*;

#[test]
fn an_outage_touches_only_kept_secrets() {
    let world = own_world(1);
    let mut site = locked_site(&world, Generation::Today);
    let (admin, [key, proxy]) = (site.team.by_admin(), Kept::both(&world, &mut site));

    world.stop_replicas();
    admin.kubectl("create secret generic other --from-literal=a=b").ok();
    admin.patch("Secret", "other", json!({ "data": null })).ok();
    admin.delete("Secret", "other").ok();
    admin.patch("Secret", &key.secret, json!({}).set("metadata/labels/app", "ci")).blocked();
    admin.patch("CoderControlPlane", "coder", json!({}).set("spec/replicas", 2)).ok();
    admin.patch("Secret", &key.secret, json!({ "data": null })).blocked();
    admin.delete("Secret", &key.secret).blocked();
    admin.delete(PROXY, &proxy.name).blocked();
    admin.patch("CoderControlPlane", "coder", json!({}).set("spec/service/port", 8080)).blocked();
    admin.set_status("CoderControlPlane", "coder", json!({ "url": "http://elsewhere" })).blocked();
    site.operator.settle();
    [key, proxy].iter().for_each(Kept::assert_works);
}

#[test]
fn outside_secret_namespaces_retain_is_refused_and_a_retained_object_goes_only_with_consent() {
    let world = &own_world(1);
    let [mut inside, mut outside] = [(); 2].map(|()| Site::new(world, Generation::Today, RETAINING));
    let (kept, [key, proxy]) = (Kept::key(world, &mut inside), Kept::both(world, &mut outside));
    let moved = Kept::key(world, &mut outside);
    world.upgrade(json!({}).set("config/secretNamespaces", [inside.team.namespace.as_str()]));
    world.roll();
    let may_read = |site: &Site| site.team.by(WEBHOOK).kubectl("auth can-i get secrets").is_ok();
    assert!(may_read(&inside) && !may_read(&outside));
    world.cli("doctor").exits(1).says("FAIL  secrets").says("`secretNamespaces`");

    let team = outside.team.clone();
    team.create(&provisioner(&unique("key"))).refused("unsupported").says("`secretNamespaces`");
    let lax = unique("key");
    outside.provision(&provisioner(&lax).with(DELETION, "delete"));
    team.annotate(KEY, &lax, DELETION, "retain").refused("unsupported").says("`secretNamespaces`");
    team.patch(KEY, &key.name, json!({}).set("spec/tags/size", "large")).refused("would-delete");
    team.annotate(KEY, &key.name, DETACH, "true").ok();
    for it in [&key, &proxy] {
        team.delete(&it.kind, &it.name)
            .refused("would-delete")
            .says("not in secretNamespaces")
            .says(ALLOW_LOSS);
        outside.operator.settle();
        it.assert_works();
        team.annotate(&it.kind, &it.name, ALLOW_LOSS, "it is not used any more").ok();
        team.delete(&it.kind, &it.name).ok().says("this loses the credential");
        outside.operator.settle();
        assert!(world.coder.has(&it.id));
    }
    let to = &inside.team.namespace;
    world.cli(&format!("move {KEY}/{} -n {} --to-namespace {to}", moved.name, team.namespace)).ok();
    inside.operator.settle();
    assert_eq!(Kept::of(world, &inside.team, moved.manifest.clone()).id, moved.id);
    kept.assert_works();
}

#[test]
fn a_retained_gateway_key_is_rotated_or_deleted_only_with_consent() {
    let (world, kind) = (&*OPERATOR_WORLD, "CoderAIGatewayKey");
    let mut site = Site::new(world, Generation::Today, RETAINING);
    let stored = site.run(&on_control_plane(kind, "gateway").set("spec/secretName", "gateway"));
    let team = site.team.clone();
    team.patch(kind, "gateway", json!({}).set("spec/rotation/trigger", "now")).refused("would-delete");
    team.delete(kind, "gateway").refused("would-delete").says("its Secret cannot be kept");
    world.admin.delete("Namespace", &team.namespace).refused("would-delete").says(ALLOW_LOSS);
    team.annotate(kind, "gateway", ALLOW_LOSS, "the gateway has been shut down").ok();
    team.kubectl(&format!("delete {kind} gateway")).ok();
    site.operator.settle();
    assert!(world.coder.has(stored.text("status/currentKey/id")));
}

#[test]
fn a_wrong_list_of_controllers_loses_nothing_and_doctor_gives_the_right_one() {
    const STRANGER: &str = "system:serviceaccount:default:stranger";
    let world = &operator_world(json!({}).set("config/controllers", [STRANGER]), 1);
    let mut site = locked_site(world, Generation::Today);
    let (key, name) = (Kept::key(world, &mut site), unique("provider"));
    let provider = site.run(&on_control_plane(PROVIDER, &name));
    world.cli("doctor").exits(1).says(&format!("set config.controllers: [\"{CONTROLLER}\"]"));

    // The real controller still gets its new credential into the Secret at the first try.
    site.team.patch(KEY, &key.name, json!({}).set("spec/tags/size", "large").with(ALLOW_LOSS, "larger")).ok();
    let key = key.assert_replaced(&mut site);
    assert_eq!(coder_items_named(&world.coder, &key.name).len(), 2);
    key.admin.kubectl("create rolebinding edit --clusterrole=edit --user=developer").ok();
    key.admin.by("developer").patch("Secret", &key.secret, json!({ "data": null })).refused("would-delete");

    let mut assert_stays = || {
        site.team.delete(PROVIDER, &name).refused("would-delete").says("`controllers`");
        site.operator.settle();
        assert!(world.coder.has(recorded_id(&provider)));
    };
    assert_stays();
    // The list is right now, but its first entry, such as a backup tool, gives the wrong namespace for the cleanup records.
    world
        .admin
        .kubectl(&format!("create clusterrolebinding backup --clusterrole=cluster-admin --user={STRANGER}"))
        .ok();
    world.upgrade(json!({}).set("config/controllers", [STRANGER, CONTROLLER]));
    world.roll();
    assert_stays();
    // Its cleanup record outlasts a detach, and the DELETE of a CRD is the only review that its objects get.
    key.admin.annotate(PROVIDER, &name, DETACH, "true").ok();
    let delete_crd = "delete crd coderaiproviders.coder.com --dry-run=server";
    world.admin.kubectl(delete_crd).refused("would-delete").says("`controllers`");
    world.cli("doctor").exits(1).says("set config.operatorNamespace");
    world.upgrade(json!({}).set("config/operatorNamespace", OPERATOR_NAMESPACE));
    world.roll();
    site.team.kubectl(&format!("delete {PROVIDER} {name}")).ok();
    site.operator.settle();
    crate::detaching::assert_kept(world, &provider);
}

#[test]
fn a_retained_key_outlives_the_webhooks_rights_and_its_uninstall() {
    let world = own_world(1);
    let mut sites = Generation::BOTH.map(|it| Site::new(&world, it, RETAINING));
    let all = sites.each_mut().map(|site| Kept::key(&world, site));
    let assert_refused = |kept: &Kept<'_>| {
        let delete = |suffix| kept.admin.delete(KEY, &format!("{}{suffix}", kept.name));
        eventually("the policy refuses it", || delete("?dryRun=All").err.contains("has lost its rights"));
        delete("")
            .exits(403)
            .says("[would-delete]")
            .says(&format!("validatingadmissionpolicy {NAME}-retained"));
    };
    // This is the order of breaking glass, and the one in which a deployer may remove the release.
    world.admin.kubectl(&format!("delete clusterrolebinding {NAME}")).ok();
    all.iter().for_each(assert_refused);
    world
        .admin
        .kubectl(&format!("delete validatingwebhookconfiguration,mutatingwebhookconfiguration {NAME}"))
        .ok();
    let explain = format!("explain {KEY}/{} -n {}", all[0].name, all[0].admin.namespace);
    world.cli(&explain).says("registrations are missing");
    world.stop_replicas();
    world.plane.helm("helm", &["uninstall", NAME]).ok();
    all.iter().for_each(assert_refused);
    sites.iter_mut().for_each(|it| it.operator.settle());
    all.iter().for_each(Kept::assert_works);

    // The message's two ways to go on.
    let [kept, given_up] = &all;
    kept.admin.patch(KEY, &kept.name, json!({}).set("metadata/finalizers", Value::Null)).ok();
    given_up.admin.annotate(KEY, &given_up.name, DELETION, "delete").ok();
    all.iter().for_each(|it| _ = it.admin.delete(KEY, &it.name).ok());
    sites.iter_mut().for_each(|it| it.operator.settle());
    kept.await_gone();
    kept.assert_works();
    assert!(!world.coder.has(&given_up.id));
    world
        .admin
        .kubectl(&format!(
            "delete validatingadmissionpolicybinding,validatingadmissionpolicy {NAME}-retained"
        ))
        .ok();
}

#[test]
fn the_webhooks_account_can_change_only_the_owners_of_a_secret_and_the_status_of_a_held_object() {
    let world = &*OPERATOR_WORLD;
    let kept = Kept::key(world, &mut locked_site(world, Generation::Today));
    let webhook = kept.admin.by(WEBHOOK);
    let owner = json!([{ "apiVersion": "v1", "kind": "ConfigMap", "name": "other", "uid": NOBODYS_ID }]);
    for patch in [
        json!({ "data": { "key": "eA==" } }),
        json!({}).with(ALLOW_LOSS, "x"),
        json!({}).set("metadata/labels/app", "x"),
        json!({}).set("metadata/ownerReferences", owner),
    ] {
        webhook.patch("Secret", &kept.secret, patch).exits(403).says("may change nothing in a Secret but");
    }
    webhook
        .set_status(KEY, &kept.name, json!({ "phase": "x" }))
        .exits(403)
        .says("only of an object that it holds");

    kept.assert_works();
}

#[test]
fn a_retained_target_that_goes_missing_is_reported_and_its_secret_stays() {
    let world = operator_world(json!({ "config": { "adoptionTolerance": "10s" } }), 1);
    let mut site = locked_site(&world, Generation::February);
    let kept = Kept::key(&world, &mut site);
    site.team.delete(KEY, &kept.name).ok();
    kept.await_gone();
    world.coder.change(&kept.id, |it| it.deleted = true);
    await_event(&site.team, &["Coder no longer has", &kept.id]);
    let missing = || world.replicas.lock()[0].metric("missing_retained_targets", &[]);
    eventually("it is counted", || missing() > 0.0);
    world.cli("audit").exits(1).says("Its Secret stays for a week");
    site.team.create(&kept.manifest).refused("not-found").says("delete the Secret");

    // Coder's database is restored.
    world.coder.change(&kept.id, |it| it.deleted = false);
    eventually("it is found", || missing() < 1.0 && kept.ownership()["status"]["missingSince"].is_null());
    site.team.create(&kept.manifest).ok();
    kept.assert_resumed(&mut site);
}
