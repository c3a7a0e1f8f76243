//! Objects that were there before the installation or have lost their tenant, and an installation that changes.

use std::sync::LazyLock;

use parking_lot::Mutex;

use crate::deletions::{AUTO_DETACHED, LINGER};
use crate::prelude::*;
use crate::support::coder::Fault;

/// The namespaces `team-a-old` and `team-a-older` are from before the installation. One test at a time has it.
static OLD_WORLD: LazyLock<Mutex<World>> = LazyLock::new(|| {
    let world = World::prepare(json!({}));
    install_operator_crds(&world);
    let mut values = world.values.lock();
    values["config"]["tenants"][0]["deploymentWide"] = true.into();
    let selector = json!({ "matchLabels": { "team": "acme" } });
    let labelled = json!({ "namespaceSelector": selector, "deployment": "prod", "deploymentWide": true });
    values["config"]["tenants"].as_array_mut().unwrap().push(labelled);
    drop(values);
    let [old, older] = ["team-a-old", "team-a-older"].map(|name| {
        world.admin.create(&namespace(name, &[])).ok();
        add_control_plane(&world.admin.within(name), &world.coder);
        world.admin.within(name)
    });
    let acme = world.coder.find("organization", "acme").unwrap();
    old.create(&finalized_provisioner("spelt").with(DELETION, "retain")).ok();
    older.create(&finalized_provisioner("spelt").set("spec/organizationName", acme)).ok();
    for team in [&old, &older] {
        team.create(&proxy("shared", &world.coder.url)).ok();
    }
    store_deletions_under_way(&old);
    world.install();
    world.add_replicas(1);
    world.wait_until_enforced();
    Mutex::new(world)
});

/// Version 0.2.0 stored no time on an object that it had detached.
fn store_deletions_under_way(team: &Api) {
    for name in ["deleted", "refused"] {
        let provider = on_control_plane(PROVIDER, name).with(DELETION, "retain").with(DETACH, "true");
        let provider = provider
            .with(AUTO_DETACHED, "coder.com/ai-provider-cleanup")
            .set("metadata/finalizers", json!([LINGER]));
        let record = json!({ "kind": "ConfigMap", "metadata": { "name": cleanup_record_name(&team.create(&provider).ok().json()) } });
        team.within(OPERATOR_NAMESPACE).create(&record).ok();
    }
    team.delete(PROVIDER, "deleted").ok();
}

#[test]
fn the_deletions_that_the_last_version_left_under_way_are_finished_or_undone() {
    let team = OLD_WORLD.lock().admin.within("team-a-old");
    eventually("one has gone", || team.get(PROVIDER, "deleted").is_null());
    eventually("one is undone", || team.get(PROVIDER, "refused").annotation(DETACH) == "-");
    let undone = team.get(PROVIDER, "refused");
    assert_eq!(undone["metadata"]["finalizers"], json!(["coder.com/ai-provider-cleanup"]));
    assert_eq!(undone["metadata"]["annotations"], json!({ DELETION: "retain" }));
    let records = team.within(OPERATOR_NAMESPACE).kubectl("get configmaps -o name").out;
    let records: Vec<&str> = records.lines().filter(|it| it.contains("ck8s-cleanup-")).collect();
    assert_eq!(records, [format!("configmap/{}", cleanup_record_name(&undone))]);
}

#[test]
fn a_search_for_twins_that_gets_no_answer_refuses_the_delete() {
    let world = OLD_WORLD.lock();
    let team = world.admin.within("team-a-old");
    world.plane.folder.write("token", "another-token");
    let token = std::mem::replace(&mut world.coder.state().webhook_token, "another-token".into());
    world.coder.state().fault = Some(Fault::ServerError);
    let unanswered = team.delete(KEY, "spelt");
    world.coder.state().fault = None;
    world.plane.folder.write("token", &token);
    world.coder.state().webhook_token = token;
    unanswered.refused("unavailable");
    eventually("Coder answers", || team.delete(KEY, "spelt").codes() == ["would-delete"]);
    assert_eq!(team.get(KEY, "spelt").annotation(DETACH), "-");
}

#[test]
fn audit_finds_twins_with_no_tenants_and_in_other_namespaces() {
    let world = OLD_WORLD.lock();
    let no_tenants = world.plane.folder.write("no-tenants.yaml", "mode: enforce");
    let is_reported = |findings: &Value| {
        findings.as_array().into_iter().flatten().any(|it| it["name"] == "shared" && it["code"] == "exists")
    };
    for flags in [format!("--config {}", no_tenants.display()), "-n team-a-old".into()] {
        let report = world.cli(&format!("audit -o json {flags}")).exits(1).json();
        assert!(is_reported(&report["findings"]), "{flags}: {report}");
    }
    let status = || world.admin.within("team-a-older").get("LifecycleStatus", "default");
    eventually("LifecycleStatus agrees", || is_reported(&status()["status"]["findings"]));
}

#[test]
fn a_proxy_whose_namespace_has_lost_its_tenant_cannot_be_adopted() {
    let (world, name) = (OLD_WORLD.lock(), unique("proxy"));
    let team = world.namespace("labelled", RETAINING);
    let relabel = |value: Value| {
        world.admin.patch("Namespace", &team.namespace, json!({}).set("metadata/labels/team", value))
    };
    relabel("acme".into()).ok();
    Site::at(team.clone(), &world.coder, Generation::February).run(&proxy(&name, &world.coder.url));
    relabel(Value::Null).ok();
    eventually("the webhook has seen that", || {
        team.get("LifecycleStatus", "default")["status"]["tenants"] == json!([])
    });

    let (id, before) =
        (world.coder.find("workspace-proxy", &name).unwrap(), coder_items_named(&world.coder, &name));
    let mut theirs = Site::new(&world, Generation::February, &[]);
    theirs.team.create(&proxy(&name, &world.coder.url).with(ADOPT, &id)).refused("already-owned");
    theirs.operator.settle();
    assert_eq!(coder_items_named(&world.coder, &name), before);
}

#[test]
fn a_retained_key_cannot_be_renamed_even_if_its_controller_honours_retain() {
    let (world, name) = (OLD_WORLD.lock(), unique("key"));
    let mut site = Site::new(&world, Generation::February, RETAINING);
    let id = site.provision(&provisioner(&name));
    let honors = |honors: Value| {
        world.upgrade(json!({ "config": { "kinds": { "coderprovisioners.coder.com": honors } } }));
        world.stop_replicas();
        world.add_replicas(1);
        world.wait_until_enforced();
    };
    honors(json!({ "honors": ["retain"] }));
    let renamed = site.team.patch(KEY, &name, json!({}).set("spec/key/name", "another"));
    honors(Value::Null);
    renamed.refused("would-delete").says("cannot rename");
    site.operator.settle();
    assert!(world.coder.has(&id));
}
