//! Ways in which a careless operator could be made to lose a Coder object. Each test makes the attempt, lets the
//! operator double act, and looks at the Coder double before it looks at the refusal.

use base64::Engine;

use crate::prelude::*;
use crate::support::hook::Hook;

/// Lets the operator act, and asserts that the target is still there.
#[track_caller]
fn survives(site: &mut Site, world: &World, id: &str) {
    site.operator.settle();
    assert!(world.coder.has(id), "the target was lost");
}

#[test]
fn a_retained_key_is_not_renamed_after_a_replace_has_dropped_its_finalizer() {
    for (world, generation) in generations(&WORLD) {
        let (site, name) = (&mut Site::new(world, generation, RETAINING), unique("key"));
        let id = site.provision(&provisioner(&name));
        site.team.kubectl_with("replace", provisioner(&name)).ok();
        let renamed = site.team.patch(KEY, &name, json!({ "spec": { "key": { "name": unique("other") } } }));
        survives(site, world, &id);
        renamed.refused("would-delete");
    }
}

#[test]
fn in_warn_mode_a_key_is_not_renamed_while_it_is_detached() {
    for generation in Generation::BOTH {
        let (site, name) = (&mut Site::new(&WARN_WORLD, generation, &[]), unique("key"));
        let id = site.provision(&provisioner(&name));
        let renamed =
            site.team.apply(provisioner(&name).with(DETACH, "true").set("spec/key/name", unique("other")));
        site.team.annotate(KEY, &name, DETACH, Value::Null).ok();
        survives(site, &WARN_WORLD, &id);
        renamed.refused("would-delete");
    }
}

#[test]
fn a_name_that_is_not_plain_reaches_no_other_key_in_this_tenant_or_another() {
    let (site, name) = (&mut Site::new(&WORLD, Generation::February, RETAINING), unique("ci"));
    let id = site.provision(&provisioner(&name));
    for (tenant, organization, trick) in [
        ("team-a", "acme", format!("{name}#2")),
        ("team-b", "globex", format!("../../acme/provisionerkeys/{name}")),
    ] {
        let other =
            &mut Site::at(WORLD.namespace(tenant, &[]).by(EDITOR), &WORLD.coder, Generation::February);
        let created = other.team.create(
            &provisioner("trick").set("spec/key/name", trick).set("spec/organizationName", organization),
        );
        other.operator.settle();
        let _ = other.team.delete(KEY, "trick");
        survives(other, &WORLD, &id);
        created.refused("invalid-value");
    }
}

#[test]
fn a_stored_object_whose_name_is_not_plain_must_be_detached_before_it_goes() {
    let world = &World::prepare(json!({ "config": { "mode": "warn" } }));
    install_operator_crds(world);
    let (site, name) = (&mut Site::new(world, Generation::February, &[]), unique("ci"));
    let id = site.provision(&provisioner(&name));
    let trick = provisioner("trick").set("spec/key/name", format!("{name}#2")).with(DELETION, "delete");
    site.provision(&trick);
    world.install();
    world.add_replicas(1);
    eventually("the webhook is called", || {
        !site.team.dry_run(&provisioner(&name).set("spec/key/name", "#")).codes().is_empty()
    });
    let attempts = [
        site.team.apply(trick.clone().set("spec/key/name", unique("plain"))),
        site.team.apply(trick.set("spec/tags/size", "large")),
        site.team.delete(KEY, "trick"),
    ];
    survives(site, world, &id);
    attempts.iter().for_each(|attempt| _ = attempt.refused("would-delete"));
    site.team.kubectl(&format!("annotate {KEY} trick --overwrite {DELETION}=retain {DETACH}=true")).ok();
    site.team.delete(KEY, "trick").ok();
    survives(site, world, &id);
}

#[test]
fn deleting_one_twin_does_not_take_the_key_that_the_other_retains() {
    // Twins can only be older than the webhook.
    let world = &World::prepare(json!({}));
    install_operator_crds(world);
    let (site, name) = (&mut Site::new(world, Generation::February, &[]), unique("twin"));
    for (n, policy) in ["retain", "delete"].into_iter().enumerate() {
        site.run(
            &provisioner(&format!("{name}-{n}")).set("spec/key/name", name.as_str()).with(DELETION, policy),
        );
    }
    world.install();
    world.add_replicas(1);
    world.wait_until_enforced();
    let (id, lax) = (world.coder.find("provisioner-key", &name).unwrap(), format!("{name}-1"));
    let attempts = [
        site.team.patch(KEY, &lax, json!({ "spec": { "tags": { "a": "b" } } })),
        site.team.delete(KEY, &lax),
    ];
    survives(site, world, &id);
    attempts.iter().for_each(|attempt| _ = attempt.refused("would-delete").says(&format!("{name}-0")));
}

#[test]
fn a_lock_covers_the_objects_that_were_there_before_it() {
    for (world, generation) in generations(&WORLD) {
        let (site, name) = (&mut Site::new(world, generation, &[]), unique("key"));
        let (id, space) =
            (site.provision(&provisioner(&name).with(DELETION, "delete")), site.team.namespace.clone());
        let locked = world
            .admin
            .kubectl(&format!("annotate namespace {space} {DELETION}=retain {LOCKS}=deletion-policy"));
        let attempts = [
            site.team.patch(KEY, &name, json!({ "spec": { "key": { "name": unique("other") } } })),
            site.team.delete(KEY, &name),
            site.team.call(reqwest::Method::DELETE, &site.team.path(KEY), None),
            world.admin.kubectl(&format!("delete namespace {space} --dry-run=server")),
        ];
        survives(site, world, &id);
        attempts.iter().for_each(|attempt| _ = attempt.refused("locked"));
        locked.ok().says("Warning: 1 object below this lock");
        world
            .admin
            .kubectl(&format!("annotate namespace {space} {DELETION}- {LOCKS}-"))
            .ok()
            .says("no longer locked")
            .says("no longer get");
        site.team.delete(KEY, &name).ok().says("this deletes");
    }
}

#[test]
fn applying_a_dump_again_never_lowers_its_policy() {
    for verbs in [["apply"; 2], ["apply --server-side"; 2], ["create", "apply"], ["create", "replace"]] {
        let (site, name) = (&mut Site::new(&WORLD, Generation::February, RETAINING), unique("key"));
        let dump = provisioner(&name)
            .with(DELETION, "delete")
            .with(RECONCILE, "manage")
            .with(SOURCE, "deletion-policy=namespace,reconcile-policy=default");
        site.team.kubectl_with(verbs[0], &dump).ok();
        site.operator.settle();
        let id = WORLD.coder.find("provisioner-key", &name).unwrap();
        let again = site.team.kubectl_with(verbs[1], &dump);
        site.operator.settle();
        let deleted = site.team.delete(KEY, &format!("{name}?dryRun=All"));
        survives(site, &WORLD, &id);
        again.ok().says("stays \"retain\"");
        deleted.ok().says("stays, and so does its Secret");
        site.team.kubectl(&format!("annotate {KEY} {name} --overwrite {DELETION}=delete")).ok();
        assert_eq!(site.team.get(KEY, &name).stamps(), "delete/object manage/default", "{verbs:?}");
    }
}

#[test]
fn a_detached_proxy_cannot_take_one_that_another_object_has() {
    let lab = lab();
    let (site, victim) = (&mut Site::at(lab.team.clone(), lab.coder, Generation::February), unique("edge"));
    site.run(&proxy(&victim, &lab.coder.url));
    let (id, name) = (lab.coder.find("workspace-proxy", &victim).unwrap(), unique("proxy"));
    let detached = proxy(&name, &lab.coder.url).with(DELETION, "retain");
    site.team.apply(&detached).ok();
    site.team.apply(detached.clone().with(DETACH, "true")).ok();
    let adopted = site
        .team
        .apply(detached.with(DETACH, "true").with(ADOPT, &id).set("spec/bootstrap/proxyName", victim));
    site.operator.settle();
    lab.coder.change(&id, |proxy| assert_eq!(proxy.regenerated, 0, "its token was regenerated"));
    adopted.refused("already-owned");
}

#[test]
fn only_the_controller_writes_a_status_field_that_makes_it_replace_or_delete_a_key() {
    let (site, name) = (&mut Site::new(&WORLD, Generation::Today, RETAINING), unique("key"));
    let id = site.provision(&provisioner(&name));
    let pending = |key: &str| json!({ "coderURL": WORLD.coder.url, "organizationID": "acme", "keyID": key });
    let forgeries = ["tagsHash", "controlPlaneRefName", "controlPlaneUID", "organizationID"]
        .map(|field| json!({ field: "forged" }));
    for status in forgeries.into_iter().chain([json!({ "pendingKeys": [pending(&id)] })]) {
        let written = site.team.set_status(KEY, &name, status);
        survives(site, &WORLD, &id);
        written.refused("status-forbidden");
    }

    let set_pending = |user, entries: &[Value]| {
        site.team.by(user).set_status(KEY, &name, json!({ "pendingKeys": entries }))
    };
    set_pending(CONTROLLER, &[pending("1"), pending("2")]).ok();
    set_pending(ADOPTER, &[pending(&id)]).refused("status-forbidden");
    set_pending(EDITOR, &[pending("2")]).refused("adopt-forbidden");
    set_pending(ADOPTER, &[pending("2")]).ok();
    set_pending(ADOPTER, &[]).ok();
}

#[test]
fn a_name_is_not_checked_in_another_coder_than_the_control_planes() {
    let name = unique("key");
    let id = WORLD.coder.add("provisioner-key", &name, "acme");
    let lab = lab();
    let site = &mut Site::at(lab.team.clone(), &WORLD.coder, Generation::February);
    let created = site.team.apply(provisioner(&name));
    survives(site, &WORLD, &id);
    created.refused("tenant").says("wrong Coder");

    site.team
        .by(CONTROLLER)
        .set_status("CoderControlPlane", "coder", json!({ "url": "http://coder.unknown.svc:80" }))
        .ok();
    site.team.apply(provisioner(&name)).ok().says("Warning").says("deployments.lab.aliases");
    WORLD.cli(&format!("audit -n {}", site.team.namespace)).exits(1).says("deployments.lab.aliases");
    eventually("LifecycleStatus has it", || {
        site.team.get("LifecycleStatus", "default").to_string().contains("aliases")
    });
}

#[test]
fn a_later_mutator_may_add_the_policy_where_defaults_are_not_stamped() {
    let (world, name) = (&*crate::crds::ODD_WORLD, unique("key"));
    let team = world.namespace("team-a", &[]);
    let later = Hook::start(|request| {
        let mut value = request["object"]["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
        value.entry(DELETION).or_insert("retain".into());
        let patch = json!([{ "op": "add", "path": "/metadata/annotations", "value": value }]).to_string();
        json!({ "allowed": true, "patchType": "JSONPatch", "patch": base64::engine::general_purpose::STANDARD.encode(patch) })
    });
    world
        .admin
        .create(&later.registration("MutatingWebhookConfiguration", "later", "CREATE", &team.namespace))
        .ok();
    eventually("the later mutator's value is stored", || {
        team.dry_run(&provisioner(&name)).json().annotation(DELETION) == "retain"
    });
    assert_eq!(team.create(&provisioner(&name)).ok().json().stamps(), "retain/object -/default");
}

#[test]
fn the_sweeper_gets_no_target_that_was_meant_to_stay() {
    let lab = lab();
    let kinds = [
        (on_control_plane("CoderAIProvider", &unique("provider")), "status/providerID"),
        (mcp_server(&unique("server")), "status/configID"),
        (on_control_plane("CoderAIGatewayKey", "gateway"), "status/currentKey/id"),
    ];
    let site = &mut Site::at(lab.team.clone(), lab.coder, Generation::Today);
    for (manifest, id) in kinds {
        let stored = site.run(&manifest.with(DELETION, "retain"));
        let (kind, name, id) = (stored.text("kind"), stored.text("metadata/name"), stored.text(id));
        site.team.annotate(kind, name, DETACH, "true").ok();
        // The API server deletes a CRD's objects without a review, in which the record could be removed.
        let command = format!(
            "-n {OPERATOR_NAMESPACE} delete configmap {} --ignore-not-found",
            cleanup_record_name(&stored)
        );
        let crd = WORLD.admin.kubectl(&format!("delete crd {}.coder.com --dry-run=server", plural(kind)));
        crd.refused("would-delete").says(&command);
        site.team.kubectl(&format!("delete {kind} {name}")).ok();
        site.operator.settle();
        assert!(lab.coder.has(id), "the sweeper deleted the {kind}'s target");
    }
}

#[test]
fn a_template_test_is_retained_only_where_its_control_plane_allows_it() {
    let site = &mut Site::new(&WORLD, Generation::Today, &[]);
    let test = on_control_plane("CoderTemplateTest", "test").with(DELETION, "retain");
    let created = site.team.apply(&test);
    let id = site.run(&test).text("status/workspaceID").to_owned();
    let deleted = site.team.delete("CoderTemplateTest", "test");
    survives(site, &WORLD, &id);
    created.ok().says("Warning").says("allowRetain");
    deleted.refused("would-delete").says("allowRetain");

    site.team
        .patch("CoderControlPlane", "coder", json!({ "spec": { "templateTests": { "allowRetain": true } } }))
        .ok();
    site.team.delete("CoderTemplateTest", "test").ok();
    survives(site, &WORLD, &id);
    assert!(site.team.get("CoderTemplateTest", "test").is_null());
}
