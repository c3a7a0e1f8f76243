//! Deletions that meet something else: a failure, a slow controller, a deployer, another webhook or a person.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::detaching::{assert_kept, refuse_deletes};
use crate::keeping::Kept;
use crate::prelude::*;
use crate::support::hook::Hook;
use crate::support::operator::{Environment, Operator};

const TEST: &str = "CoderTemplateTest";
pub const LINGER: &str = "lifecycle.coder.com/linger";
pub const AUTO_DETACHED: &str = "lifecycle.coder.com/auto-detached";

#[test]
fn a_cleanup_record_that_cannot_be_removed_refuses_every_review_of_the_delete() {
    let world = &*OPERATOR_WORLD;
    let (mut site, name) = (Site::new(world, Generation::Today, RETAINING), unique("provider"));
    let provider = site.run(&on_control_plane(PROVIDER, &name));
    site.team.annotate(PROVIDER, &name, DETACH, "true").ok();
    let (records, record) = (world.admin.within(OPERATOR_NAMESPACE), cleanup_record_name(&provider));
    let hook = Hook::start(|_| json!({ "allowed": false, "status": { "message": "it stays" } }));
    let veto = unique("veto");
    let mut registration =
        hook.registration("ValidatingWebhookConfiguration", &veto, "DELETE", OPERATOR_NAMESPACE);
    registration["webhooks"][0]["rules"][0]["apiGroups"] = json!([""]);
    registration["webhooks"][0]["matchConditions"] =
        json!([{ "name": "one", "expression": format!("request.name == {record:?}") }]);
    let is_vetoed = || !records.delete("ConfigMap", &format!("{record}?dryRun=All")).is_ok();
    register(&site.team, &registration, is_vetoed);

    for _ in 0..2 {
        site.team.delete(PROVIDER, &name).refused("unavailable").says("it stays");
    }
    site.operator.settle();
    assert!(world.coder.has(recorded_id(&provider)));

    world.admin.delete("ValidatingWebhookConfiguration", &veto).ok();
    eventually("the veto has ended", || !is_vetoed());
    site.team.kubectl(&format!("delete {PROVIDER} {name}")).ok();
    site.operator.settle();
    assert_kept(world, &provider);
}

#[test]
fn a_failed_delete_gives_nothing_up_until_a_person_sets_detach() {
    let world = &*OPERATOR_WORLD;
    let [mut ours, mut theirs] = [RETAINING, &[]].map(|it| Site::new(world, Generation::February, it));
    let name = unique("key");
    let id = ours.provision(&provisioner(&name));
    let _veto = refuse_deletes(&ours.team, &name);
    ours.team.delete(KEY, &name).says("not today");
    let taker = provisioner(&name).with(ADOPT, &id).with(DELETION, "delete");
    theirs.team.create(&taker).refused("already-owned");
    // A deployer that applies its unchanged manifest has not asked for the detach.
    for _ in 0..2 {
        ours.team.kubectl_with("apply --server-side --field-manager=deployer", provisioner(&name)).ok();
    }
    for _ in 0..2 {
        ours.team.patch(KEY, &name, json!({}).set("metadata/labels/team", "a")).ok();
    }
    theirs.team.create(&taker).refused("already-owned");
    theirs.operator.settle();
    assert!(world.coder.has(&id));

    ours.team.kubectl(&format!("annotate --overwrite {KEY} {name} {DETACH}=true")).ok();
    let stored = ours.team.get(KEY, &name);
    assert_eq!([stored.annotation(DETACH), stored.annotation(AUTO_DETACHED)], ["true", "-"]);
    world.await_condition(("provisioner-key", &id), "Bound", "False");
    theirs.team.dry_run(&taker.with(ALLOW_LOSS, "we take it over")).ok();
}

#[test]
fn a_reconcile_that_began_before_a_detach_by_hand_still_finds_the_secret() {
    let world = &*OPERATOR_WORLD;
    let (mut site, name) = (Site::new(world, Generation::February, RETAINING), unique("key"));
    let read_before = site.run(&provisioner(&name));
    let (team, secret) = (&site.team, read_before.text("status/secretRef/name"));
    team.annotate(KEY, &name, DETACH, "true").ok();
    std::thread::scope(|scope| {
        let deletion = scope.spawn(|| team.delete(KEY, &name));
        // Coder takes this long to answer the reconcile's first call.
        let answered = Instant::now() + Duration::from_secs(2);
        eventually("the reconcile goes on", || {
            Instant::now() > answered || team.get("Secret", secret).is_null()
        });
        let environment = &mut team.by(CONTROLLER);
        Operator { generation: Generation::February, environment }.reconcile(read_before.clone());
        deletion.join().unwrap().ok();
    });
    eventually("it has gone", || team.get(KEY, &name).is_null());
    assert_kept(world, &read_before);
}

#[test]
fn a_template_test_never_lingers_and_is_refused_while_a_finalizer_would_keep_it() {
    let world = &*OPERATOR_WORLD;
    let mut site = Site::new(world, Generation::Today, &[]);
    let manifest = on_control_plane(TEST, "test").with(DELETION, "retain");
    let workspace = site.run(&manifest).text("status/workspaceID").to_owned();
    let Site { team, mut operator } = site;
    team.delete(TEST, "test").refused("would-delete").says("once it has no finalizer");
    team.annotate(TEST, "test", DETACH, "true").ok();
    for policy in ["Foreground", "Orphan"] {
        team.delete(TEST, &format!("test?propagationPolicy={policy}")).refused("would-delete");
    }
    let set_finalizers = |all: Value| team.patch(TEST, "test", json!({}).set("metadata/finalizers", all));
    set_finalizers(json!(["example.com/another"])).ok();
    team.delete(TEST, "test").refused("would-delete");
    set_finalizers(json!([])).ok();
    team.delete(TEST, "test").ok();
    assert_eq!(team.get(TEST, "test"), Value::Null);
    operator.settle();
    assert!(world.coder.has(&workspace));
}

#[test]
fn no_deployer_reports_success_onto_an_object_that_lingers() {
    let world = &*OPERATOR_WORLD;
    let (mut site, name) = (Site::new(world, Generation::Today, RETAINING), unique("provider"));
    let (team, folder, chart) = (site.team.by_admin(), &world.plane.folder, unique("chart"));
    folder.write(&format!("{chart}/Chart.yaml"), "{apiVersion: v2, name: ci, version: 1.0.0}");
    folder.write(&format!("{chart}/templates/provider.yaml"), on_control_plane(PROVIDER, &name).to_string());
    let chart = folder.join(&chart).display().to_string();
    let helm = |words: &[&str]| world.plane.helm_in(&team.namespace, "helm", words);
    helm(&["install", "ci", &chart]).ok();
    site.operator.settle();
    // A time in the future keeps it lingering however slow this machine is.
    let set_time = |time: Value| team.annotate(PROVIDER, &name, "lifecycle.coder.com/record-removed", time);
    set_time(json!(jiff::Timestamp::now() + Duration::from_secs(600))).ok();
    helm(&["uninstall", "ci"]).ok();

    helm(&["install", "ci", &chart]).exits(1).says("will be gone in a few seconds").says("[unavailable]");
    for command in ["apply", "apply --server-side", "replace"] {
        let run = team.kubectl_with(command, on_control_plane(PROVIDER, &name));
        run.exits(1).says("will be gone in a few seconds").says("[unavailable]");
    }
    set_time(Value::Null).ok();
    eventually("it has gone", || team.get(PROVIDER, &name).is_null());
}

#[test]
fn a_key_that_is_rescued_while_it_terminates_is_retained_and_no_leak() {
    let (mut site, name) = (Site::new(&WORLD, Generation::February, &[]), unique("key"));
    let id = site.provision(&provisioner(&name));
    WORLD.await_condition(("provisioner-key", &id), "Bound", "True");
    site.team.delete(KEY, &name).ok();
    site.team.kubectl(&format!("annotate --overwrite {KEY} {name} {DELETION}=retain {DETACH}=true")).ok();
    assert_eq!(site.team.get(KEY, &name), Value::Null);
    let ownership = WORLD.await_condition(("provisioner-key", &id), "Bound", "False");
    assert_eq!(ownership["status"]["left"], "Retained");
    site.team.create(&provisioner(&name)).refused("exists");
    site.operator.settle();
    assert!(WORLD.coder.has(&id));
}

#[test]
fn a_key_is_not_detached_in_the_middle_of_its_replacement() {
    let world = &*OPERATOR_WORLD;
    let (mut site, name) = (Site::new(world, Generation::Today, RETAINING), unique("key"));
    let old = site.run(&provisioner(&name));
    // This is where today's controller stands between making the new key and writing it into the Secret.
    Kept::of(world, &site.team, provisioner(&name)).await_keeping();
    world.coder.change(recorded_id(&old), |key| key.deleted = true);
    let secret = site.team.get("Secret", old.text("status/secretRef/name"));
    site.team.by(CONTROLLER).update(&secret.set("data", Value::Null)).unwrap();
    let new = world.coder.add("provisioner-key", &name, "acme");
    let entry = json!({ "coderURL": world.coder.url, "organizationID": old["status"]["organizationID"], "keyID": new });
    site.team.by(CONTROLLER).set_status(KEY, &name, json!({ "pendingKeys": [entry] })).ok();

    site.team.annotate(KEY, &name, DETACH, "true").refused("unavailable").says("/status/pendingKeys");
    site.team.delete(KEY, &name).refused("unavailable").says("/status/pendingKeys");
    world.admin.annotate("Namespace", &site.team.namespace, ALLOW_LOSS, "the team has left").ok();
    world.admin.delete("Namespace", &site.team.namespace).refused("unavailable").says("/status/pendingKeys");
    site.operator.settle();
    let finished = site.team.get(KEY, &name);
    site.team.delete(KEY, &name).ok();
    site.operator.settle();
    assert_kept(world, &finished);
}

#[test]
fn another_mutator_that_marks_every_update_does_not_block_a_detach() {
    let world = &*OPERATOR_WORLD;
    let (mut site, name) = (Site::new(world, Generation::Today, RETAINING), unique("key"));
    let (key, team) = (site.run(&provisioner(&name)), &site.team);
    let hook = Hook::start(|request| {
        let user = request.text("userInfo/username");
        let patch = json!([
            { "op": "add", "path": "/metadata/annotations/example.com~1modified-by", "value": user },
            { "op": "add", "path": "/metadata/labels", "value": { "modified": request["uid"] } },
        ]);
        json!({ "allowed": true, "patchType": "JSONPatch", "patch": k8s_openapi::ByteString(patch.to_string().into()) })
    });
    let registration =
        hook.registration("MutatingWebhookConfiguration", &unique("audit"), "UPDATE", &team.namespace);
    register(team, &registration, || team.annotate(KEY, &name, "note", "x").out.contains("modified-by"));
    team.kubectl(&format!("delete {KEY} {name}")).ok();
    site.operator.settle();
    assert_kept(world, &key);
}

#[test]
fn a_namespace_whose_keys_cannot_be_detached_is_not_deleted() {
    let world = &*OPERATOR_WORLD;
    let (mut site, name) = (Site::new(world, Generation::February, RETAINING), unique("key"));
    let (id, team) = (site.provision(&provisioner(&name)), &site.team);
    let hook = Hook::start(|_| json!({ "allowed": false, "status": { "message": "it lacks a label" } }));
    let registration =
        hook.registration("ValidatingWebhookConfiguration", &unique("labels"), "UPDATE", &team.namespace);
    register(team, &registration, || !team.annotate(KEY, &name, "note", unique("x")).is_ok());
    world.admin.annotate("Namespace", &team.namespace, ALLOW_LOSS, "the team has left").ok();
    // A busy machine can use up the time that the review has for its dry runs.
    let delete = || world.admin.delete("Namespace", &format!("{}?dryRun=All", team.namespace));
    eventually("the DELETE is refused", || delete().err.contains("it lacks a label"));
    assert!(world.coder.has(&id));
}

#[test]
fn slow_writes_neither_shorten_the_grace_nor_keep_a_record_in_place() {
    let world = &*OPERATOR_WORLD;
    let (mut site, name) = (Site::new(world, Generation::Today, RETAINING), unique("slow"));
    let [key, provider] = [provisioner(&name), on_control_plane(PROVIDER, &name)].map(|it| site.run(&it));
    let (team, landed) = (&site.team, Arc::new(parking_lot::Mutex::new(None)));
    let hook = Hook::start({
        let landed = Arc::clone(&landed);
        move |request| {
            if request["object"].annotation(DETACH) == "true" {
                std::thread::sleep(Duration::from_millis(1500));
                landed.lock().get_or_insert_with(Instant::now);
            }
            json!({ "allowed": true, "warnings": ["slow"] })
        }
    });
    let registration =
        hook.registration("ValidatingWebhookConfiguration", &unique("slow"), "UPDATE", &team.namespace);
    register(team, &registration, || {
        team.kubectl(&format!("label {KEY} {name} --overwrite a=b")).err.contains("slow")
    });
    team.kubectl(&format!("delete {PROVIDER} {name}")).ok();
    assert!(landed.lock().unwrap().elapsed() >= Duration::from_secs(3));
    team.delete(KEY, &format!("{name}?propagationPolicy=Foreground")).ok();
    site.operator.settle();
    [key, provider].iter().for_each(|it| assert_kept(world, it));
}
