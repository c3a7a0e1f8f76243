//! A user who may edit only their own namespace tries to direct the webhook's calls, and to reach another's records.

use super::*;
use crate::support::coder::{Fault, OPERATOR_TOKEN};

const OWNER: &str = "owner";

/// Gives a user every right in the team's namespace, and none outside it.
fn owner_of(team: &Api) -> Api {
    team.by_admin()
        .kubectl(&format!("create rolebinding owner --clusterrole=cluster-admin --user={OWNER}"))
        .ok();
    let owner = team.by(OWNER);
    eventually("the binding counts", || owner.kubectl("auth can-i get secrets").is_ok());
    owner
}

#[test]
fn the_webhook_calls_no_address_that_a_user_has_written() {
    let ((site, _coder), bait) = (site_with_own_coder(&PLAIN_WORLD, Generation::Today), Coder::start());
    let owner = owner_of(&site.team);
    owner.create(&proxy("edge", &bait.url)).refused("tenant").says(r#""deployments":"#).says(&bait.url);
    owner.set_status(CONTROL_PLANE, "coder", json!({ "url": bait.url })).refused("status-forbidden");

    let variable = json!({ "name": "CODER_ACCESS_URL", "value": bait.url });
    owner.patch(CONTROL_PLANE, "coder", json!({}).set("spec/extraEnv", [variable])).ok();
    owner.dry_run(&proxy("edge", &bait.url)).ok();

    let second = control_plane()
        .set("metadata/name", "second")
        .set("status", site.team.get(CONTROL_PLANE, "coder")["status"].take());
    assert!(owner.create(&second.set("status/url", bait.url.as_str())).ok().json()["status"].is_null());
    owner.create(&provisioner("key").set("spec/controlPlaneRef/name", "second")).ok().says("it is held");
    owner.create(&provisioner("odd").set("spec/controlPlaneRef/name", "../coder")).refused("tenant");

    owner.kubectl("create service externalname coder --external-name=localhost").ok();
    owner.create(&provisioner("other")).refused("unavailable").says("ExternalName");
    assert!(bait.state().calls.is_empty());
}

#[test]
fn a_token_goes_only_to_its_own_control_plane_and_is_never_shown() {
    let world = &*PLAIN_WORLD;
    let [(mut ours, our_coder), (theirs, their_coder)] =
        [(); 2].map(|()| site_with_own_coder(world, Generation::Today));
    let (owner, token) = (owner_of(&ours.team), unique("our-token"));
    our_coder.state().webhook_token.clone_from(&token);
    owner.patch("Secret", OPERATOR_SECRET, json!({}).set("stringData/token", token.as_str())).ok();
    ours.provision(&provisioner("key"));

    // Another Secret of the namespace is not sent, whether the status is made to name it or it takes the token's place.
    owner.kubectl("create secret generic private --from-literal=token=private").ok();
    let naming = json!({ "operatorTokenSecretRef": { "name": "private" } });
    owner.set_status(CONTROL_PLANE, "coder", naming.clone()).refused("status-forbidden");
    ours.team.by(CONTROLLER).set_status(CONTROL_PLANE, "coder", naming).ok();
    owner.create(&provisioner("second")).refused("unavailable").says("controls no Secret");
    assert!(our_coder.state().calls.iter().all(|call| [&token, OPERATOR_TOKEN].contains(&&*call.token)));

    their_coder.state().fault = Some(Fault::Redirect(our_coder.url.clone()));
    let calls = our_coder.state().calls.len();
    theirs.team.create(&provisioner("key")).refused("unavailable").says("redirect");
    theirs.team.create(&proxy("edge", &our_coder.url)).refused("unavailable");
    assert_eq!(our_coder.state().calls[calls..].iter().filter(|call| call.token != token).count(), 0);
    assert!(their_coder.state().calls.iter().all(|call| call.token != token));

    assert!(world.replicas.lock().iter().all(|replica| !replica.process.log().contains(&token)));
    world.admin.kubectl("get coderownerships,lifecyclestatuses,events -A -o json").ok().never_says(&token);
}

#[test]
fn a_control_plane_that_lies_changes_no_other_namespaces_record() {
    let world = &*PLAIN_WORLD;
    let mut victim = locked_site(world, Generation::February);
    let (live, pruned) = (Kept::key(world, &mut victim), Kept::key(world, &mut victim));
    victim.team.delete(KEY, &pruned.name).ok();
    eventually("it is released", || condition(&pruned.ownership(), "Bound") == "False");
    let before = [&live, &pruned].map(Kept::ownership);

    // Its Coder claims to have both keys, under their IDs.
    let (mut site, liar) = site_with_own_coder(world, Generation::February);
    let owner = owner_of(&site.team);
    for kept in [&live, &pruned] {
        liar.add_with("provisioner-key", &kept.name, "acme", |key| key.id.clone_from(&kept.id));
        owner.create(&kept.manifest.clone().with(ADOPT, &kept.id).with(ALLOW_LOSS, "it is mine")).ok();
    }
    site.operator.settle();
    owner.kubectl(&format!("delete {KEY} --all")).ok();
    owner.delete("CoderOwnership", before[1].text("metadata/name")).exits(403);

    assert_eq!([&live, &pruned].map(Kept::ownership), before);
    victim.team.apply(&pruned.manifest).ok();
    pruned.assert_resumed(&mut victim);
    live.assert_works();
}

#[test]
fn one_name_in_two_control_planes_is_no_conflict_and_one_that_hangs_delays_no_other() {
    let world = &*PLAIN_WORLD;
    let mut all = Generation::BOTH.map(|generation| site_with_own_coder(world, generation));
    let ids = all.each_mut().map(|(site, _)| site.provision(&provisioner("shared")));
    let [(hanging, its_coder), (mut site, coder)] = all;
    its_coder.state().fault = Some(Fault::Hang);
    world.admin.annotate("Namespace", &site.team.namespace, LOCKS, Value::Null).ok();
    site.team.annotate(KEY, "shared", DELETION, "delete").ok();
    site.team.delete(KEY, "shared").ok();
    site.operator.settle();
    assert!(its_coder.has(&ids[0]) && !coder.has(&ids[1]));
    // Today's controller uses no Secret that the earlier object still controls.
    eventually("its Secret has been collected", || {
        site.team.get("Secret", "shared-provisioner-key").is_null()
    });
    site.provision(&provisioner("shared"));
    hanging
        .team
        .create(&provisioner("late"))
        .refused("unavailable")
        .says("under `deployments` and `tenants`");
    assert!(hanging.team.get(KEY, "late").is_null());
}

#[test]
fn a_wrong_list_of_controllers_lets_no_owner_of_a_namespace_choose_the_address() {
    let world = &plain_world(1);
    world.upgrade(json!({ "config": { "controllers": ["system:serviceaccount:coder-system:absent"] } }));
    world.roll();
    let ((site, _coder), bait) = (site_with_own_coder(world, Generation::Today), Coder::start());
    let (owner, namespace) = (owner_of(&site.team), &site.team.namespace);
    owner.set_status(CONTROL_PLANE, "coder", json!({ "url": bait.url })).refused("status-forbidden");
    owner.create(&provisioner("key")).ok();
    // This is what an operator writes whose rights are bound in that namespace alone.
    let service = format!("http://coder.{namespace}.svc.cluster.local:80");
    owner.set_status(CONTROL_PLANE, "coder", json!({ "url": service })).ok();

    // Control planes that are governed have no guard on their status, so the webhook does not trust it.
    let governed = json!({ "codercontrolplanes.coder.com": { "kind": CONTROL_PLANE } });
    world.upgrade(json!({ "config": { "kinds": governed } }));
    world.roll();
    owner.set_status(CONTROL_PLANE, "coder", json!({ "url": bait.url })).ok();
    owner.create(&provisioner("other")).refused("tenant").says("`kinds`");
    assert!(bait.state().calls.is_empty());
}
