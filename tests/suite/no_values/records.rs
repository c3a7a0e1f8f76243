//! What is kept stays kept when a control plane goes, gets a new database, or becomes a configured deployment.

use super::*;
use crate::support::coder::WEBHOOK_TOKEN;

#[test]
fn only_the_database_that_had_a_key_can_say_that_it_has_gone() {
    let world = &World::prepare(json!({ "config": null }));
    install_operator_crds(world);
    world.upgrade(json!({}).set("config/adoptionTolerance", "3s"));
    world.add_replicas(1);
    world.wait_until_enforced();
    let mut site = locked_site(world, Generation::February);
    let (kept, team) = (Kept::key(world, &mut site), site.team.clone());
    team.kubectl(&format!("delete {KEY},{CONTROL_PLANE} --all")).ok();
    kept.await_gone();
    team.apply(&kept.manifest).ok();

    let database = std::mem::replace(&mut world.coder.state().deployment_id, NOBODYS_ID.into());
    world.coder.change(&kept.id, |key| key.deleted = true);
    add_control_plane(&team, &world.coder);
    await_event(&team, &["is not resumed yet", "new database"]);
    team.kubectl(&format!("delete {KEY} {}", kept.name)).ok();
    let log = || world.replicas.lock()[0].process.log().matches("its database may be another").count();
    let before = log();
    eventually("the new database has been asked twice", || log() >= before + 2);
    assert!(kept.ownership()["status"]["missingSince"].is_null());
    kept.admin.delete("Secret", &kept.secret).refused("would-delete");

    world.coder.state().deployment_id = database;
    eventually("the old database's word counts", || kept.ownership()["status"]["missingSince"].is_string());
    world.coder.change(&kept.id, |key| key.deleted = false);
    eventually("it is found again", || kept.ownership()["status"]["missingSince"].is_null());
    team.apply(&kept.manifest).ok();
    kept.assert_resumed(&mut site);
}

#[test]
fn what_was_kept_resumes_after_a_deployment_is_configured_and_after_it_is_removed_again() {
    let world = &plain_world(1);
    let mut site = locked_site(world, Generation::Today);
    let ([live_key, live_proxy], pruned) = (Kept::both(world, &mut site), Kept::both(world, &mut site));
    let tenant = json!({ "namespaces": [site.team.namespace], "deployment": "prod", "organizations": ["acme"], "deploymentWide": true });
    let configured = json!({ "tenants": [{ "namespaces": ["*"] }, tenant] }).set(
        "deployments/prod",
        json!({ "url": world.coder.url, "tokenFile": world.plane.folder.write("token", WEBHOOK_TOKEN) }),
    );
    for config in [configured, Value::Null] {
        for kept in &pruned {
            site.team.delete(&kept.kind, &kept.name).ok();
            kept.await_gone();
        }
        world.upgrade(json!({ "config": config }));
        world.roll();
        for kept in &pruned {
            site.team.apply(&kept.manifest).ok().says("this resumes");
            kept.assert_resumed(&mut site);
        }
        for kept in pruned.iter().chain([&live_key, &live_proxy]) {
            kept.await_keeping();
            kept.assert_works();
        }
        eventually("each target has one ownership", || {
            world.admin.kubectl("get coderownerships -o name").out.lines().count() == 4
        });
    }
    world.cli("audit").ok().says("0 findings, 0 retained targets");
}

#[test]
fn without_the_operators_token_no_name_is_taken_and_the_values_in_the_denial_cover_it() {
    let world = &plain_world(1);
    let mut site = locked_site(world, Generation::February);
    let ([key, edge], team) = (Kept::both(world, &mut site), site.team.clone());
    team.patch(CONTROL_PLANE, "coder", json!({}).set("spec/operatorAccess/disabled", true)).ok();
    world.cli("doctor").exits(1).says("FAIL  control planes").says("operatorAccess");
    team.patch(KEY, &key.name, json!({}).set("spec/replicas", 2)).ok();
    team.delete(PROXY, &edge.name).ok();
    edge.await_gone();

    let new = provisioner(&unique("key"));
    for manifest in [&new, &edge.manifest] {
        let denial = team.create(manifest);
        add_the_values_in(world, denial.says("operatorAccess"), &team);
        team.create(manifest).ok();
        // The next denial is to come from an installation with no values again.
        world.upgrade(json!({ "config": null, "tokens": null }));
        site.operator.settle();
        world.roll();
    }
    assert!(world.coder.has(recorded_id(&team.get(KEY, new.text("metadata/name")))));
    [key, edge].iter().for_each(Kept::assert_works);
}

#[test]
fn two_namespaces_that_reach_one_target_cannot_destroy_it_for_each_other() {
    let (world, generation) = (&*PLAIN_WORLD, Generation::February);
    let (mut old, mut new) =
        (Site::new(world, generation, RETAINING), Site::new(world, generation, RETAINING));
    let [key, edge] = Kept::both(world, &mut old);

    // A copy of the site has a database of its own, but its proxy still names the first one's address.
    let (copy, _its_coder) = site_with_own_coder(world, generation);
    let variable = json!({ "name": "CODER_ACCESS_URL", "value": world.coder.url });
    copy.team.patch(CONTROL_PLANE, "coder", json!({}).set("spec/extraEnv", [variable])).ok();
    copy.team.create(&edge.manifest).refused("exists");

    // The key is restored into another namespace of the same Coder, and then a revert brings the old object back too.
    let dump =
        key.admin.kubectl(&format!("get {KEY}/{} secret/{} -o json", key.name, key.secret)).ok().out.clone();
    old.team.delete(KEY, &key.name).ok();
    key.await_gone();
    let dump = dump.replace(&format!("\"{}\"", old.team.namespace), &format!("\"{}\"", new.team.namespace));
    world.cli(&format!("restore {}", world.plane.folder.write(&unique("dump"), dump).display())).ok();
    new.operator.settle();
    old.team.apply(&key.manifest).ok();
    key.assert_resumed(&mut old);
    old.team.annotate(KEY, &key.name, DELETION, "delete").ok();
    let delete = old.team.delete(KEY, &key.name);
    old.operator.settle();
    assert!(world.coder.has(&key.id));
    delete.refused("would-delete").says("retains");
}

#[test]
fn the_values_for_a_remote_proxy_leave_the_rest_of_its_namespace_with_its_control_plane() {
    let world = &plain_world(1);
    let (mut site, coder) = site_with_own_coder(world, Generation::February);
    let remote = proxy("remote", &world.coder.url);
    let denial = site.team.create(&remote);
    add_the_values_in(world, &denial, &site.team);
    site.team.create(&remote).ok();
    coder.add("provisioner-key", "taken", "acme");
    site.team.create(&provisioner("taken")).refused("exists");
    assert!(coder.has(&site.provision(&provisioner("key"))));
    site.team.create(&proxy("local", &coder.url)).ok();
}

fn add_the_values_in(world: &World, denial: &Run, team: &Api) {
    let values = denial.refused("tenant").err.split_once("values: ").unwrap().1.trim_end_matches(" [tenant]");
    let values: Value = serde_json::from_str(values).unwrap();
    let secret = values["tokens"][&team.namespace].text("secretName");
    let _ =
        world.admin.kubectl(&format!("create secret generic {secret} --from-literal=token={WEBHOOK_TOKEN}"));
    world.upgrade(values);
    world.roll();
}
