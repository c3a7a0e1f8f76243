//! What one annotation promises, with nothing configured.

use super::*;

#[test]
fn a_changed_tag_or_a_deleted_secret_is_refused() {
    under_each_generation(|world, generation| {
        let mut site = locked_site(world, generation);
        let [key, proxy] = Kept::both(world, &mut site);
        let tagged = site.team.apply(key.manifest.clone().set("spec/tags/size", "large"));
        let deleted = [&key, &proxy].map(|it| it.admin.kubectl(&format!("delete secret {}", it.secret)));
        site.operator.settle();
        [key, proxy].iter().for_each(Kept::assert_works);
        deleted.iter().chain([&tagged]).for_each(|it| _ = it.refused("would-delete").says(ALLOW_LOSS));
    });
}

#[test]
fn a_delete_is_undone_even_after_a_detach() {
    under_each_generation(|world, generation| {
        let mut site = locked_site(world, generation);
        let ([key, proxy], detached) = (Kept::both(world, &mut site), Kept::key(world, &mut site));
        site.team.annotate(KEY, &detached.name, DETACH, "true").ok();
        for kept in [key, proxy, detached] {
            site.team.kubectl_with("delete", &kept.manifest).ok();
            site.operator.settle();
            kept.await_gone();
            kept.assert_works();
            site.team.apply(&kept.manifest).ok().says("this resumes");
            kept.assert_resumed(&mut site);
        }
    });
}

#[test]
fn a_name_that_coder_has_is_refused_in_any_namespace() {
    under_each_generation(|world, generation| {
        let [mut site, mut other] = [(); 2].map(|()| locked_site(world, generation));
        let ([key, proxy], by_hand) = (Kept::both(world, &mut site), unique("by-hand"));
        let id = world.coder.add("provisioner-key", &by_hand, "acme");
        let creates = [&key.manifest, &proxy.manifest, &provisioner(&by_hand)].map(|it| other.team.apply(it));
        other.operator.settle();
        [key, proxy].iter().for_each(Kept::assert_works);
        assert!(world.coder.has(&id));
        creates.iter().for_each(|it| _ = it.refused("exists"));
    });
}

#[test]
fn an_adoption_passes_its_five_checks() {
    under_each_generation(|world, generation| {
        let (mut site, name) = (Site::new(world, generation, LOCKED), unique("proxy"));
        let (id, other) = (
            world.coder.add("workspace-proxy", &name, ""),
            world.coder.add("workspace-proxy", &unique("other"), ""),
        );
        let adopting =
            |id: &str| proxy(&name, &world.coder.url).with(ADOPT, id).with(ALLOW_LOSS, "there is no backup");
        site.team.by(EDITOR).create(&adopting(&id)).refused("adopt-forbidden");
        site.team.create(&adopting(NOBODYS_ID)).refused("not-found");
        site.team.create(&adopting(&other)).refused("identity");
        let kept = Kept::run(world, &mut site, adopting(&id));
        assert_eq!((&kept.id, kept.ownership().text("spec/origin")), (&id, "Adopted"));
        let rival =
            adopting(&id).set("metadata/name", "rival").set("spec/bootstrap/proxyName", name.as_str());
        site.team.create(&rival).refused("already-owned");
        site.operator.settle();
        kept.assert_works();
    });
}

#[test]
fn an_ai_provider_is_retained_and_resumed() {
    let (world, name) = (&*PLAIN_WORLD, unique("provider"));
    let (mut site, manifest) = (locked_site(world, Generation::Today), on_control_plane(PROVIDER, &name));
    let before = site.run(&manifest);
    site.team.kubectl_with("delete", &manifest).ok();
    site.operator.settle();
    crate::detaching::assert_kept(world, &before);
    site.team.apply(&manifest).ok().says("this resumes");
    eventually("it is released", || site.team.get(PROVIDER, &name).annotation(DETACH) == "-");
    assert_eq!(recorded_id(&site.run(&manifest)), recorded_id(&before));
}

#[test]
fn a_proxy_is_covered_by_any_address_of_a_control_plane_in_its_namespace() {
    let (site, coder) = site_with_own_coder(&PLAIN_WORLD, Generation::Today);
    let (team, namespace) = (&site.team, &site.team.namespace);
    coder.add("workspace-proxy", "taken", "");
    coder.state().access_url = "https://from-a-secret.example.com".into();
    let assert_covered = |url: &str| {
        team.dry_run(&proxy("taken", url)).refused("exists");
        team.dry_run(&proxy("free", url)).ok().never_says("not checked");
    };
    assert_covered(&format!("http://coder.{namespace}.svc.cluster.local:80"));
    assert_covered(&format!("http://coder.{namespace}/"));
    assert_covered("https://from-a-secret.example.com/");
    let variable = json!({ "name": "CODER_ACCESS_URL", "value": "https://in-the-spec.example.com" });
    team.patch(CONTROL_PLANE, "coder", json!({}).set("spec/extraEnv", [variable])).ok();
    assert_covered("https://in-the-spec.example.com");
    team.create(&proxy("free", "http://coder.elsewhere.svc")).refused("tenant");
    // One that does not register itself has no target.
    team.create(&proxy("manual", "")).ok();
}

#[test]
fn a_kind_that_names_no_control_plane_is_stamped_but_not_looked_up() {
    let kinds = |config: Value| json!({ "kinds": { "templates.example.com": config["kinds"]["templates.example.com"] } });
    let world = World::prepare(json!({}));
    let config = kinds(world.values.lock()["config"].take());
    world.values.lock()["config"] = config;
    world.install();
    world.add_replicas(1);
    world.wait_until_enforced();
    let (team, id) = (world.namespace("team", RETAINING), world.coder.add("template", "docker", "acme"));
    assert_eq!(team.dry_run(&template("docker")).ok().json().annotation(DELETION), "retain");
    team.create(&adopter("docker", "docker", &id)).refused("tenant").says(r#""deployments":"#);
}
