//! `backup` and `restore`, and Velero's steps. The operator double runs throughout, and no credential may change.

use std::time::Duration;

use crate::prelude::*;
use crate::support::interrupter::Interrupter;
use crate::support::manager::Manager;
use crate::support::operator::Environment;

const RESYNC: Duration = Duration::from_secs(1);

pub fn restore(world: &World, input: &str) -> Run {
    Run::of(world.cli_command().args(["restore", "-"]), input.as_bytes())
}

/// An empty cluster that uses the same Coder.
pub fn replacement(old: &World) -> World {
    operator_world(json!({}).set("config/deployments/prod/url", old.coder.url.as_str()), 1)
}

#[test]
fn many_provisioners_come_back_in_a_new_cluster_under_locks() {
    let (old, batch) = (operator_world(json!({}), 1), quick_or_soak(1, 10));
    let keys = 20 * batch;
    // Each generation has a namespace, in which half of the objects are older than the lock.
    let mut sites = Generation::BOTH.map(|generation| Site::new(&old, generation, &[]));
    for site in &mut sites {
        let create = || {
            at_once(5, |_| (0..batch).for_each(|_| _ = site.team.create(&provisioner(&unique("key"))).ok()))
        };
        create();
        old.admin.patch("Namespace", &site.team.namespace, namespace(&site.team.namespace, LOCKED)).ok();
        create();
        site.team
            .create(
                &proxy(&unique("proxy"), &old.coder.url)
                    .set("metadata/labels", json!({ "a": "1e3", "b": "no", "c": "010" })),
            )
            .ok();
        site.team.create(&on_control_plane(PROVIDER, &unique("provider"))).ok();
        site.operator.settle();
    }
    let before = (coder_items(&old.coder), sites.each_ref().map(|site| credentials(&site.team)));
    let backup = old.cli("backup");
    backup
        .ok()
        .says(&format!("{} governed objects and {} Secrets", keys + 4, keys + 2))
        .says("holds credentials");

    let new = replacement(&old);
    let teams = sites.each_ref().map(|site| new.admin.within(&site.team.namespace));
    // One Namespace is there first, with its control plane. `restore` makes the other.
    new.admin.create(&namespace(&teams[1].namespace, LOCKED)).ok();
    add_control_plane(&teams[1], &old.coder);
    let operators = || {
        Generation::BOTH.into_iter().zip(&teams).map(|(generation, team)| Manager::new(generation, &[team]))
    };
    let running: Vec<_> = operators().map(|it| it.start(RESYNC * 5)).collect();
    Run::of(new.cli_command().args(["restore", "--dry-run", "-"]), backup.out.as_bytes())
        .exits(1)
        .says("would be restored")
        .says("has no URL yet");
    assert_eq!(credentials(&teams[1]), [] as [Value; 0]);
    restore(&new, &backup.out).exits(1).says(&format!("{} problems", keys / 2));
    add_control_plane(&teams[0], &old.coder);
    let restored = restore(&new, &backup.out);
    restored.ok().says(&format!("{} governed objects, 0 problems", keys + 4));
    drop(running);
    operators().for_each(|mut it| it.settle());

    assert_eq!((coder_items(&old.coder), teams.each_ref().map(credentials)), before);
    for secret in before.1.iter().flatten().filter_map(|it| it["secret"]["key"].as_str()) {
        restored.never_says(secret);
    }
    for team in &teams {
        assert_eq!(new.admin.get("Namespace", &team.namespace).annotation(LOCKS), "deletion-policy");
        let keys = team.kubectl(&format!("get {KEY} -o json")).ok().json();
        let is_managed =
            |it: &Value| it.annotation(DETACH) == "-" && it["metadata"]["finalizers"] == json!([KEY_CLEANUP]);
        assert!(keys["items"].as_array().unwrap().iter().all(is_managed));
    }
    assert_eq!(restore(&new, &backup.out).ok().out.matches("already there").count(), keys + 4);
}

/// A locked namespace with a key, a proxy and an AI provider, and its backup.
fn backed_up(world: &World, generation: Generation) -> (Site, String, String) {
    let (mut site, name) = (Site::new(world, generation, LOCKED), unique("thing"));
    for manifest in [provisioner(&name), proxy(&name, &world.coder.url), on_control_plane(PROVIDER, &name)] {
        site.run(&manifest);
    }
    let backup = world.cli(&format!("backup -n {}", site.team.namespace)).ok().out.clone();
    (site, name, backup)
}

/// Deletes what [`backed_up`] made, and the ownerships that keep its Secrets, as if the cluster had been lost.
pub fn empty(team: &Api) {
    team.kubectl(&format!("delete {KEY},{PROXY},{PROVIDER} --all")).ok();
    let mut admin = team.by_admin();
    eventually("the Secrets are collected", || {
        let ownerships = admin.list("CoderOwnership", "");
        for ownership in ownerships.iter().filter(|it| it.text("spec/holder/namespace") == team.namespace) {
            let _ = admin.annotate(
                "CoderOwnership",
                ownership.text("metadata/name"),
                ALLOW_LOSS,
                "the cluster is lost",
            );
            let _ = Api::delete(&admin, "CoderOwnership", ownership.text("metadata/name"));
        }
        admin.list("Secret", &team.namespace).iter().all(|it| it["metadata"]["name"] == OPERATOR_SECRET)
    });
}

#[test]
fn a_restore_that_is_killed_at_any_write_can_be_run_again() {
    let world = &*OPERATOR_WORLD;
    at_once(quick_or_soak(1, 2), |n| {
        let generation = [Generation::Today, Generation::February][n];
        let (Site { team, operator }, name, backup) = backed_up(world, generation);
        let state = || (credentials(&team), coder_items_named(&world.coder, &name));
        let (before, path) = (state(), world.plane.folder.write(&unique("backup"), &backup));
        let (_running, interrupter) = (operator.start(RESYNC), Interrupter::watch(&[&team]));
        let kills = (1..).take_while(|write| {
            empty(&team);
            let was_killed =
                interrupter.kill_at(*write, world, world.cli_command().arg("restore").arg(&path));
            Manager::new(generation, &[&team]).settle();
            restore(world, &backup).ok();
            Manager::new(generation, &[&team]).settle();
            assert_eq!(state(), before, "after a kill at write {write}");
            was_killed
        });
        assert!(kills.count() >= 10);
    });
}

#[test]
fn an_object_whose_secret_is_missing_is_left_held_and_reported() {
    let world = &*OPERATOR_WORLD;
    let (mut site, name, backup) = backed_up(world, Generation::February);
    let before = coder_items_named(&world.coder, &name);
    let dump = site.team.kubectl(&format!("get {KEY},{PROXY} -o yaml")).ok().out.clone();
    empty(&site.team);
    let restored = restore(world, &dump);
    restored
        .exits(1)
        .says(&format!("left held: its Secret \"{name}-provisioner-key\" is missing"))
        .says("2 problems");
    site.operator.settle();
    assert_eq!(
        (site.team.get(KEY, &name).annotation(DETACH), site.team.get(PROXY, &name)),
        ("true", Value::Null)
    );
    restore(world, &backup).ok();
    site.operator.settle();
    assert_eq!(
        (site.team.get(KEY, &name).annotation(DETACH), coder_items_named(&world.coder, &name)),
        ("-", before)
    );
}

#[test]
fn nothing_is_released_that_its_controller_would_then_harm() {
    let world = &*OPERATOR_WORLD;
    let (mut site, name, backup) = backed_up(world, Generation::Today);
    let (before, proxy) = (coder_items_named(&world.coder, &name), site.team.get(PROXY, &name));
    let provider = site.team.get(PROVIDER, &name).set("spec/apiKeySecretRef/name", "api-key");
    empty(&site.team);
    site.team.create(&provisioner(&name).with(DETACH, "true").set("spec/tags/size", "other")).ok();
    let proxy =
        proxy.set("status", Value::Null).with(ADOPT, &world.coder.find("workspace-proxy", &name).unwrap());
    let restored = restore(world, &format!("{backup}---\n{proxy}\n---\n{provider}"));
    site.operator.settle();
    assert_eq!(coder_items_named(&world.coder, &name), before);
    restored
        .exits(1)
        .says("3 problems")
        .says("its spec differs")
        .says("its status lacks /status/proxyTokenSecretRef/name")
        .says("the Secret \"api-key\"");
}

#[test]
fn a_dump_from_another_tenant_is_refused() {
    let world = &*OPERATOR_WORLD;
    let (site, name, backup) = backed_up(world, Generation::February);
    empty(&site.team);
    let mut other = Site::at(world.namespace("team-b", &[]), &world.coder, Generation::February);
    let (before, dump) =
        (coder_items_named(&world.coder, &name), backup.replace(&site.team.namespace, &other.team.namespace));
    let (as_it_is, disguised) = (restore(world, &dump), restore(world, &dump.replace("acme", "globex")));
    other.operator.settle();
    assert_eq!(coder_items_named(&world.coder, &name), before);
    assert_eq!(as_it_is.exits(1).out.matches("[tenant]").count(), 3, "{}", as_it_is.out);
    disguised.exits(1).says("3 problems").says("[not-found]");
}

#[test]
fn a_kind_whose_controller_honors_adopt_comes_back_too() {
    let world = World::start(json!({}), 1);
    let (_controller, team, name) =
        (world.start_template_controller(), world.namespace("team-a", LOCKED), "docs");
    team.create(&template(name)).ok();
    eventually("it has a template", || {
        world
            .coder
            .find("template", name)
            .is_some_and(|id| team.get("Template", name)["status"].to_string().contains(&id))
    });
    let (before, backup) = (coder_items(&world.coder), world.cli("backup").ok().out.clone());
    team.kubectl("delete template docs").ok();
    restore(&world, &backup).ok();
    eventually("its controller has it again", || {
        team.get("Template", name)["metadata"]["finalizers"] == json!([CLEANUP])
    });
    assert!(
        team.get("Template", name)["status"]
            .to_string()
            .contains(&world.coder.find("template", name).unwrap())
    );
    assert_eq!(coder_items(&world.coder), before);
}

/// What Velero does to each item: it drops the UID, the owners and the status, keeps the finalizers, applies the
/// resource modifier, and then writes the status. It ignores a failure of that write, and never tries again.
pub fn restore_as_velero(team: &Api, item: &Value) {
    let mut manifest = item.clone();
    json_patch::merge(
        &mut manifest,
        &json!({ "status": null, "metadata": { "uid": null, "resourceVersion": null, "ownerReferences": null, "managedFields": null } }),
    );
    if [KEY, PROVIDER].contains(&item.text("kind")) {
        manifest = manifest.with(DETACH, "true");
    }
    if team.create(&manifest).is_ok() && item["status"].is_object() {
        // The recipe leaves a control plane's status to its controller.
        let writer = if item["kind"] == "CoderControlPlane" { &team.by(CONTROLLER) } else { team };
        let _ = writer.set_status(item.text("kind"), item.text("metadata/name"), item["status"].clone());
    }
}

#[test]
fn veleros_steps_and_one_command_bring_everything_back() {
    let old = &*OPERATOR_WORLD;
    let new = replacement(old);
    for generation in Generation::BOTH {
        let (site, name, _) = backed_up(old, generation);
        let (team, folder) = (new.admin.within(&site.team.namespace), unique("velero"));
        let before = (credentials(&site.team), coder_items_named(&old.coder, &name));
        let items = site
            .team
            .by_admin()
            .kubectl(&format!("get secrets,{PROVIDER},CoderControlPlane,{KEY},{PROXY} -o json"))
            .ok()
            .json();
        let record = old
            .admin
            .within(OPERATOR_NAMESPACE)
            .get("ConfigMap", &cleanup_record_name(&site.team.get(PROVIDER, &name)));

        new.admin.create(&namespace(&team.namespace, LOCKED)).ok();
        // The recipe leaves cleanup records out. If one comes back all the same, `restore` must remove it.
        if !record.is_null() {
            restore_as_velero(&new.admin.within(OPERATOR_NAMESPACE), &record);
        }
        let running =
            (generation == Generation::February).then(|| Manager::new(generation, &[&team]).start(RESYNC));
        for item in items["items"].as_array().unwrap() {
            let path = format!(
                "{folder}/resources/{}/namespaces/{}/{}.json",
                plural(item.text("kind")),
                team.namespace,
                item.text("metadata/name")
            );
            new.plane.folder.write(&path, item.to_string());
            restore_as_velero(&team, item);
        }
        new.cli(&format!("restore {}/resources", new.plane.folder.join(&folder).display())).ok();
        drop(running);
        Manager::new(generation, &[&team]).settle();
        assert_eq!((credentials(&team), coder_items_named(&old.coder, &name)), before);
        assert_eq!(team.get(KEY, &name)["metadata"]["finalizers"], json!([KEY_CLEANUP]));
    }
}

#[test]
fn bad_input_changes_nothing_and_never_shows_a_secret() {
    let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "a" }, "data": { "key": "hunter2!" } });
    let name = unique("team-a");
    let input = |rest: &str| format!("{}\n---\n{rest}", namespace(&name, LOCKED));
    restore(&WORLD, &input(&secret.to_string())).exits(2).says("not a valid Secret").never_says("hunter2");
    restore(&WORLD, &input("kind: Secret\ndata: {key: hunter2"))
        .exits(2)
        .says("nothing was changed")
        .never_says("hunter2");
    restore(&WORLD, &input(&provisioner("../a").to_string())).exits(2).says("is not a Kubernetes name");
    restore(&WORLD, "").exits(2).says("no governed object");
    assert_eq!(WORLD.admin.get("Namespace", &name), Value::Null);
}

#[test]
fn an_object_that_is_already_there_gets_its_secret_back_and_another_target_is_reported() {
    let world = &*OPERATOR_WORLD;
    let (mut site, name, backup) = backed_up(world, Generation::Today);
    let before = (credentials(&site.team), coder_items_named(&world.coder, &name));
    site.team.by_admin().kubectl(&format!("annotate secrets --all {ALLOW_LOSS}=test")).ok();
    site.team.by_admin().kubectl(&format!("delete secrets {name}-provisioner-key {name}-proxy-token")).ok();
    // Its first write makes the Secret, and its second makes the object that Secret's owner.
    let path = world.plane.folder.write(&unique("backup"), &backup);
    assert!(Interrupter::watch(&[&site.team]).kill_at(
        2,
        world,
        world.cli_command().arg("restore").arg(path)
    ));
    restore(world, &backup).ok();
    site.operator.settle();
    assert_eq!((credentials(&site.team), coder_items_named(&world.coder, &name)), before);

    let stored = site.team.get(KEY, &name);
    let earlier = stored.set("metadata/uid", NOBODYS_ID).set("status/provisionerKeyID", NOBODYS_ID);
    restore(world, &earlier.to_string()).exits(1).says("has another target than the backup's");
}

#[test]
fn an_adopter_that_came_first_is_reported_while_its_key_can_still_be_saved() {
    let world = &*OPERATOR_WORLD;
    let (mut site, name) = (Site::new(world, Generation::February, RETAINING), unique("key"));
    let id = site.provision(&provisioner(&name));
    let backup = world.cli(&format!("backup -n {}", site.team.namespace)).ok().out.clone();
    empty(&site.team);
    site.team.create(&provisioner(&name).with(ADOPT, &id).with(DELETION, "delete")).ok();
    restore(world, &backup).exits(1).says("retain and detach it");
    site.team.patch(KEY, &name, json!({}).with(DELETION, "retain").with(DETACH, "true")).ok();
    restore(world, &backup).ok();
    site.operator.settle();
    assert_eq!((recorded_id(&site.team.get(KEY, &name)), world.coder.has(&id)), (id.as_str(), true));
}

#[test]
fn a_dry_run_finds_a_missing_secret_before_the_namespace_exists() {
    let (site, name, _) = backed_up(&OPERATOR_WORLD, Generation::February);
    let absent = unique("team-a");
    let key = site.team.get(KEY, &name).set("metadata/namespace", absent.as_str());
    let dump = format!("{}\n---\n{key}", namespace(&absent, &[]));
    Run::of(OPERATOR_WORLD.cli_command().args(["restore", "--dry-run", "-"]), dump.as_bytes())
        .exits(1)
        .says("is missing");
}

#[test]
fn an_object_stays_held_until_its_control_plane_says_which_of_coders_urls_it_has() {
    let alias = "http://coder.elsewhere.svc.cluster.local";
    let values = json!({}).set("config/deployments/prod/aliases", json!([alias]));
    let world = &operator_world(values, 1);
    let (site, name, backup) = backed_up(world, Generation::February);
    let set_url = |team: &Api, url: Value| {
        _ = team.by(CONTROLLER).set_status("CoderControlPlane", "coder", json!({ "url": url })).ok()
    };
    empty(&site.team);
    set_url(&site.team, Value::Null);
    restore(world, &backup).exits(1).says("has no URL yet").says("1 problem");
    assert_eq!(site.team.get(KEY, &name).annotation(DETACH), "true");
    set_url(&site.team, alias.into());
    restore(world, &backup).ok();
    assert_eq!(site.team.get(KEY, &name).text("status/controlPlaneURL"), alias);
}
