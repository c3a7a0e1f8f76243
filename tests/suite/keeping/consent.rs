//! The other ways to lose a credential. Each is refused, and then the refusal's advice is followed.

use super::*;

const CONTROL_PLANE: &str = "CoderControlPlane";

#[test]
fn a_rotation_needs_a_reason_that_the_object_does_not_have_yet() {
    under_each_generation(|world, generation| {
        let mut site = locked_site(world, generation);
        let [key, proxy] = Kept::both(world, &mut site);
        let tagged = |size: &str| key.manifest.clone().set("spec/tags/size", size);
        let renamed = [(&key, "spec/key/secretName"), (&proxy, "spec/bootstrap/generatedTokenSecretName")]
            .map(|(it, field)| it.manifest.clone().set(field, unique("other")));
        for manifest in renamed.iter().chain([&tagged("small")]) {
            site.team.apply(manifest).refused("would-delete").says(ALLOW_LOSS);
        }
        site.team
            .apply(key.manifest.clone().with(ALLOW_LOSS, " "))
            .refused("invalid-value")
            .says("write your reason");
        site.operator.settle();
        key.assert_works();

        site.team.apply(tagged("small").with(ALLOW_LOSS, "a new pool")).ok().says("this replaces");
        let second = key.assert_replaced(&mut site);
        await_event(&site.team, &["a new pool", "replaces", &key.id]);
        await_event(&site.team, &[&key.id, &second.id]);
        let is_logged =
            |it: &crate::support::replica::Replica| it.process.log().contains(r#""allow_loss":"a new pool""#);
        assert!(world.replicas.lock().iter().any(is_logged));
        site.team.apply(tagged("large").with(ALLOW_LOSS, "a new pool")).refused("would-delete");
        site.operator.settle();
        second.assert_works();

        site.team.apply(renamed[1].clone().with(ALLOW_LOSS, "a new name")).ok().says("this replaces");
        proxy.assert_replaced(&mut site);
    });
}

#[test]
fn a_kept_secret_is_changed_or_deleted_only_with_consent() {
    under_each_generation(|world, generation| {
        let mut site = locked_site(world, generation);
        for kept in Kept::both(world, &mut site) {
            let (admin, secret) = (&kept.admin, &kept.secret);
            let value =
                admin.get("Secret", secret)["data"].as_object().unwrap().values().next().unwrap().clone();
            let changes = [json!({ "data": null }), json!({}).set("metadata/ownerReferences", Value::Null)];
            for change in changes {
                admin
                    .patch("Secret", secret, change.clone())
                    .refused("would-delete")
                    .says("in the same write");
                admin
                    .patch("Secret", &format!("{secret}?dryRun=All"), change.with(ALLOW_LOSS, "a test"))
                    .ok();
            }
            admin.patch("Secret", secret, json!({}).set("metadata/labels/app", "ci")).ok();
            admin.kubectl(&format!("delete secret {secret}")).refused("would-delete").says(&kept.id);
            site.operator.settle();
            kept.assert_works();

            admin.annotate("Secret", secret, ALLOW_LOSS, "it has leaked").ok();
            world.cli(&format!("audit -n {}", admin.namespace)).says("it has leaked").says(secret);
            admin.kubectl(&format!("delete secret {secret}")).ok().says("this loses the credential");
            await_event(admin, &["it has leaked", &kept.id]);
            let value = value.as_str().unwrap();
            assert!(world.replicas.lock().iter().all(|it| !it.process.log().contains(value)));
            assert!(!kept.ownership().to_string().contains(value));
            // A proxy's new Secret is noticed only after half a minute.
            if kept.kind == KEY || is_soak() {
                kept.assert_replaced(&mut site);
            }
            site.operator.settle();
            let next = Kept::of(world, admin, kept.manifest.clone());
            site.team.delete(&next.kind, &next.name).ok();
            next.await_gone();
            next.assert_works();
        }
    });
}

#[test]
fn the_secret_goes_with_an_object_that_says_delete() {
    let world = &*OPERATOR_WORLD;
    let mut site = Site::new(world, Generation::Today, RETAINING);
    for kept in Kept::both(world, &mut site) {
        site.team.annotate(&kept.kind, &kept.name, DELETION, "delete").ok();
        eventually("the reference has gone", || kept.keepers().is_empty());
        site.team.delete(&kept.kind, &kept.name).ok();
        site.operator.settle();
        eventually("the Secret has gone", || kept.admin.get("Secret", &kept.secret).is_null());
        assert_eq!(world.coder.has(&kept.id), kept.kind == PROXY);
    }
}

#[test]
fn a_control_plane_gets_another_url_or_uid_only_with_consent() {
    under_each_generation(|world, generation| {
        let mut site = locked_site(world, generation);
        let kept = Kept::key(world, &mut site);
        let (team, new_url) = (site.team.clone(), json!({ "url": format!("{}/", world.coder.url) }));
        let port = json!({}).set("spec/service/port", 8080);
        for change in [port.clone(), json!({}).set("spec/tls/secretNames", json!(["tls"]))] {
            team.patch(CONTROL_PLANE, "coder", change).refused("would-delete").says(&kept.name);
        }
        team.by(CONTROLLER).set_status(CONTROL_PLANE, "coder", new_url.clone()).refused("would-delete");
        team.patch(CONTROL_PLANE, "coder", json!({}).set("spec/replicas", 2)).ok();

        team.delete(CONTROL_PLANE, "coder").ok();
        await_event(&team, &["a new control plane of this name may replace"]);
        if generation != Generation::February {
            team.create(&object(CONTROL_PLANE, "coder", json!({})))
                .refused("would-delete")
                .says("apply them again");
            team.delete(KEY, &kept.name).ok();
        }
        add_control_plane(&team, &world.coder);
        team.apply(&kept.manifest).ok();
        kept.assert_resumed(&mut site);

        team.patch(CONTROL_PLANE, "coder", port.with(ALLOW_LOSS, "a new port"))
            .ok()
            .says("this replaces 1 target");
        team.by(CONTROLLER).set_status(CONTROL_PLANE, "coder", new_url).ok();
        // The double joins the URL and its paths as they are, so it is given one that it can call.
        team.by(CONTROLLER)
            .set_status(CONTROL_PLANE, "coder", json!({ "url": format!("{}/.", world.coder.url) }))
            .ok();
        kept.assert_replaced(&mut site);
    });
}

#[test]
fn a_namespace_with_a_kept_secret_goes_only_with_consent_and_then_by_itself() {
    under_each_generation(|world, generation| {
        let mut site = locked_site(world, generation);
        let ([key, proxy], namespace) = (Kept::both(world, &mut site), site.team.namespace.clone());
        let delete = || world.admin.kubectl(&format!("delete namespace {namespace} --timeout=100s"));
        delete().refused("would-delete").says("2 kept Secrets");
        site.team.delete(PROXY, &proxy.name).ok();
        proxy.await_gone();
        delete().refused("would-delete").says(&proxy.secret);
        [&key, &proxy].iter().for_each(|it| it.assert_works());

        world.admin.annotate("Namespace", &namespace, ALLOW_LOSS, "the team has left").ok();
        world.cli(&format!("audit -n {namespace}")).says("the team has left");
        delete().ok().says("this loses the credential");
        site.operator.settle();
        assert!(world.coder.has(&key.id) && world.coder.has(&proxy.id));

        world.admin.create(&crate::support::objects::namespace(&namespace, LOCKED)).ok();
        site.team.create(&key.manifest).refused("exists").says("went with its Namespace");
    });
}

#[test]
fn with_no_backup_an_adoption_that_consents_gets_a_new_key_under_a_lock() {
    under_each_generation(|world, generation| {
        let (mut site, name) = (Site::new(world, generation, LOCKED), unique("key"));
        let id = world.coder.add("provisioner-key", &name, "acme");
        site.team.create(&provisioner(&name)).refused("exists").says(&id).says(ALLOW_LOSS);
        let adopting = provisioner(&name).with(ADOPT, &id);
        site.team.create(&adopting).refused("would-delete").says(ALLOW_LOSS).says("coder-lifecycle restore");
        site.team
            .by(EDITOR)
            .create(&adopting.clone().with(ALLOW_LOSS, "no backup"))
            .refused("adopt-forbidden");

        let file = world.plane.folder.write(&format!("{name}.json"), provisioner(&name).to_string());
        let adopt = format!("adopt {} --allow-loss lost", file.display());
        site.team.apply(&world.cli(&adopt).ok().out).ok().says("this replaces").says("delete it in Coder");
        site.operator.settle();
        if generation != Generation::February {
            world.coder.change(&id, |it| it.deleted = true);
            site.operator.settle();
        }
        let stored = site.team.get(KEY, &name);
        assert!(!world.coder.has(&id) && world.coder.has(recorded_id(&stored)));
        assert_eq!(stored.annotation(DELETION), "retain");
        assert!(site.team.get("Secret", stored.text("status/secretRef/name"))["data"].is_object());
    });
}

#[test]
fn plan_and_explain_know_the_same_effects() {
    let world = &*OPERATOR_WORLD;
    let mut site = locked_site(world, Generation::Today);
    let (kept, namespace) = (Kept::key(world, &mut site), site.team.namespace.clone());
    let effect = |manifest: &Value| {
        let file = world.plane.folder.write(&unique("plan.json"), manifest.to_string());
        let plan = world.cli(&format!("plan -n {namespace} -o json {}", file.display())).json();
        let change = &plan["changes"][0];
        if change["refused"] == true { "refused" } else { change.text("effect") }.to_owned()
    };
    let retagged = kept.manifest.clone().set("spec/tags/size", "large");
    assert_eq!([effect(&retagged), effect(&retagged.with(ALLOW_LOSS, "a new pool"))], ["refused", "replace"]);
    world.cli(&format!("explain {KEY}/{} -n {namespace}", kept.name)).ok().says(&kept.secret);
    site.team.delete(KEY, &kept.name).ok();
    assert_eq!(effect(&kept.manifest), "adopt");
    kept.assert_works();
}

#[test]
fn a_control_plane_that_is_created_anew_gets_past_neither_old_consent_nor_a_detach() {
    let world = &*OPERATOR_WORLD;
    let mut site = Site::new(world, Generation::Today, LOCKED);
    site.team.annotate(CONTROL_PLANE, "coder", ALLOW_LOSS, "last year's port").ok();
    let kept = Kept::key(world, &mut site);
    site.team.delete(CONTROL_PLANE, "coder").ok();
    let saying = |reason| object(CONTROL_PLANE, "coder", json!({})).with(ALLOW_LOSS, reason);
    site.team.create(&saying("last year's port")).refused("would-delete");
    site.team.dry_run(&saying("a new database")).ok().says("this replaces");

    site.team.annotate(KEY, &kept.name, DETACH, "true").ok();
    add_control_plane(&site.team, &world.coder);
    site.team.annotate(KEY, &kept.name, DETACH, Value::Null).refused("would-delete");
    site.team.kubectl_with("replace --force", &kept.manifest).ok();
    kept.assert_resumed(&mut site);
}

#[test]
fn a_retained_proxy_keeps_its_name_and_its_crd() {
    let world = &*OPERATOR_WORLD;
    let mut site = locked_site(world, Generation::February);
    let kept = Kept::run(world, &mut site, proxy(&unique("proxy"), &world.coder.url));
    let renamed = kept.manifest.clone().set("spec/bootstrap/proxyName", unique("other"));
    site.team.apply(renamed).refused("would-delete").says("create another object");
    let delete_crd = world.admin.kubectl("delete crd coderworkspaceproxies.coder.com --dry-run=server");
    delete_crd.refused("would-delete").says("could not be resumed");
    kept.assert_works();
}
