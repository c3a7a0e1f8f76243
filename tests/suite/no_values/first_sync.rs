//! Objects that arrive together with their control plane, before its Coder is up.

use super::*;

fn await_hold(team: &Api, name: &str, mark: &str) {
    eventually(&format!("{name} is marked {mark}"), || team.get(KEY, name).annotation(HELD) == mark);
}

#[test]
fn a_namespace_a_control_plane_and_a_key_are_applied_together() {
    let world = &*PLAIN_WORLD;
    let ways = ["apply", "apply --server-side", "helm", "helm3"];
    at_once(ways.len(), |n| {
        let (way, name, team) = (ways[n], unique("key"), world.admin.within(&unique("first")));
        let manifests = [namespace(&team.namespace, RETAINING), control_plane(), provisioner(&name)];
        let documents: String = manifests
            .iter()
            .map(|it| format!("---\n{}\n", it.clone().set("metadata/namespace", team.namespace.as_str())))
            .collect();
        let chart = unique("chart");
        world
            .plane
            .folder
            .write(&format!("{chart}/Chart.yaml"), "{apiVersion: v2, name: coder, version: 1.0.0}");
        world.plane.folder.write(&format!("{chart}/templates/all.yaml"), &documents);
        let path = world.plane.folder.join(&chart).display().to_string();
        let deploy = || match way {
            "helm" | "helm3" => world.plane.helm_in("default", way, &["upgrade", "--install", &chart, &path]),
            _ => team.kubectl_with(way, &documents),
        };
        deploy().ok().says("it is held until its name can be checked");
        let mut site = Site { operator: Manager::new(Generation::BOTH[n % 2], &[&team]), team: team.clone() };
        // The operator has its token before Coder has pods.
        let starting = json!({ "url": world.coder.url, "phase": "Pending", "operatorAccessReady": true });
        team.by(CONTROLLER).set_status(CONTROL_PLANE, "coder", starting).ok();
        deploy().ok();
        site.operator.settle();
        assert_eq!(
            (team.get(KEY, &name).annotation(HELD), world.coder.find("provisioner-key", &name)),
            ("waiting", None)
        );

        bring_up_control_plane(&team, &world.coder);
        await_hold(&team, &name, "-");
        site.operator.settle();
        let kept = Kept::of(world, &team, provisioner(&name));
        kept.await_keeping();
        deploy().ok();
        kept.assert_resumed(&mut site);
    });
}

#[test]
fn a_taken_name_stays_held_until_it_is_changed_or_adopted() {
    under_each_generation(|world, generation| {
        let (mut site, names) = (bare_site(world, generation), [(); 2].map(|()| unique("key")));
        let (team, ids) = (
            site.team.clone(),
            names.each_ref().map(|name| world.coder.add("provisioner-key", name, "acme")),
        );
        names.iter().for_each(|name| _ = team.apply(provisioner(name)).ok());
        team.create(&provisioner("twin").set("spec/key/name", names[0].as_str())).refused("exists");
        add_control_plane(&team, &world.coder);
        names.iter().for_each(|name| await_hold(&team, name, "name-taken"));
        await_event(&team, &["is not released yet", "Coder already has", &names[0]]);
        world
            .cli(&format!("audit -n {}", team.namespace))
            .exits(1)
            .says("it is held, because")
            .says("exists");

        team.kubectl_with("replace", provisioner(&names[0])).ok();
        team.annotate(KEY, &names[1], DETACH, Value::Null).ok();
        site.operator.settle();
        assert!(ids.iter().all(|id| world.coder.has(id)));

        let free = unique("free");
        team.apply(provisioner(&names[0]).set("spec/key/name", free.as_str())).ok();
        await_hold(&team, &names[0], "-");
        let adopting = provisioner(&names[1]).with(ADOPT, &ids[1]);
        team.apply(adopting.clone().with(ALLOW_LOSS, "no backup")).refused("adopt-forbidden");
        team.by(ADOPTER).apply(&adopting).refused("would-delete");
        site.operator.settle();
        assert!(
            ids.iter().all(|id| world.coder.has(id)) && world.coder.find("provisioner-key", &free).is_some()
        );
        team.by(ADOPTER).apply(adopting.with(ALLOW_LOSS, "no backup")).ok().says("this replaces");
        assert_eq!([HELD, DETACH].map(|it| team.get(KEY, &names[1]).annotation(it).to_owned()), ["-", "-"]);
    });
}

#[test]
fn an_object_waits_for_its_organization_and_can_be_deleted_meanwhile() {
    let (world, coder) = (&*PLAIN_WORLD, Coder::start());
    let mut site = bare_site(world, Generation::February);
    let team = site.team.clone();
    for name in ["key", "unwanted"] {
        team.apply(provisioner(name).set("spec/organizationName", "late")).ok();
    }
    team.create(&control_plane()).ok();
    team.create(&proxy("edge", &format!("http://coder.{}.svc", team.namespace)))
        .refused("unavailable")
        .says("is not ready");
    team.by(ADOPTER).create(&provisioner("adopter").with(ADOPT, NOBODYS_ID)).refused("unavailable");
    bring_up_control_plane(&team, &coder);
    await_event(&team, &["Coder has no organization \"late\""]);
    team.kubectl(&format!("delete {KEY} unwanted")).ok();

    coder.add("organization", "late", "");
    await_hold(&team, "key", "-");
    site.operator.settle();
    assert!(
        coder.has(recorded_id(&team.get(KEY, "key"))) && coder.find("provisioner-key", "unwanted").is_none()
    );
}

#[test]
fn a_revert_brings_back_a_control_plane_together_with_its_keys() {
    under_each_generation(|world, generation| {
        let mut site = locked_site(world, generation);
        let ([key, proxy], team) = (Kept::both(world, &mut site), site.team.clone());
        team.kubectl(&format!("delete {CONTROL_PLANE},{KEY},{PROXY} --all")).ok();
        [&key, &proxy].iter().for_each(|it| it.await_gone());
        team.apply(&key.manifest).ok().says("it is held until its target can be checked");
        team.create(&control_plane()).ok();
        team.apply(&proxy.manifest).refused("unavailable");
        site.operator.settle();
        bring_up_control_plane(&team, &world.coder);
        team.apply(&proxy.manifest).ok();
        [key, proxy].iter().for_each(|it| it.assert_resumed(&mut site));
    });
}

#[test]
fn nobody_can_have_the_webhook_release_a_detached_object_by_marking_it() {
    let world = &*PLAIN_WORLD;
    let mut site = locked_site(world, Generation::Today);
    let kept = Kept::key(world, &mut site);
    site.team.annotate(KEY, &kept.name, DETACH, "true").ok();
    site.team.annotate(KEY, &kept.name, HELD, "waiting").refused("invalid-key");
    let copy = kept.manifest.clone().set("metadata/name", "copy").set("spec/key/name", kept.name.as_str());
    site.team.create(&copy.with(DETACH, "true").with(HELD, "waiting")).refused("exists");
    site.operator.settle();
    kept.assert_works();
}

#[test]
fn the_dry_run_of_a_first_sync_passes_with_a_proxy_in_it() {
    let team = bare_site(&PLAIN_WORLD, Generation::Today).team;
    let edge = proxy("edge", &format!("http://coder.{}.svc.cluster.local", team.namespace));
    let all = [control_plane(), provisioner("key"), edge.clone()].map(|it| it.to_string()).concat();
    team.kubectl_with("apply --server-side --dry-run=server", all).ok().says("not checked on this dry run");
    team.create(&edge).refused("tenant");
    team.create(&control_plane()).ok();
    team.create(&edge).refused("unavailable");
    bring_up_control_plane(&team, &PLAIN_WORLD.coder);
    team.dry_run(&proxy("edge", "https://elsewhere.example.com")).refused("tenant");
}
