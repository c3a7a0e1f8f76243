//! A name belongs to one object, from the moment that its write is admitted.

use super::*;
use crate::waits::age_name_claims;

fn named_key(object: &str, key: &str) -> Value {
    provisioner(object).set("spec/key/name", key)
}

#[track_caller]
fn assert_one_is_admitted(runs: &[Run], code: &str) {
    assert_eq!(runs.iter().filter(|run| run.is_ok()).count(), 1);
    runs.iter().filter(|run| !run.is_ok()).for_each(|run| _ = run.refused(code));
}

#[test]
fn of_simultaneous_creates_of_one_name_in_two_namespaces_one_is_admitted() {
    let world = &*OPERATOR_WORLD;
    let mut sites = [(); 2].map(|()| locked_site(world, Generation::February));
    let (teams, acme) =
        (sites.each_ref().map(|site| site.team.clone()), world.coder.find("organization", "acme").unwrap());
    for round in 0..quick_or_soak(4, 20) {
        let name = unique("contested");
        let manifest = |n: usize| match round % 2 {
            0 => named_key(&unique("key"), &name).set("spec/organizationName", ["acme", &acme][n / 2]),
            _ => proxy(&unique("proxy"), &world.coder.url).set("spec/bootstrap/proxyName", name.as_str()),
        };
        assert_one_is_admitted(&at_once(4, |n| teams[n % 2].create(&manifest(n))), "exists");
        sites.iter_mut().for_each(|site| site.operator.settle());
        let [(_, _, false, 0)] = coder_items_named(&world.coder, &name)[..] else {
            panic!("{name} was replaced")
        };
    }
}

#[test]
fn of_simultaneous_renames_or_creates_with_one_secret_one_is_admitted() {
    let mut site = Site::new(&PLAIN_WORLD, Generation::February, &[]);
    let (team, names) = (site.team.clone(), [(); 4].map(|()| unique("key")));
    let sharing = |n: usize| provisioner(&names[n]).set("spec/key/secretName", "shared");
    assert_one_is_admitted(&at_once(4, |n| team.create(&sharing(n))), "would-delete");

    let (names, wanted) = ([(); 4].map(|()| unique("key")), unique("contested"));
    names.iter().for_each(|name| _ = site.provision(&provisioner(name)));
    let rename = json!({}).set("spec/key/name", wanted.as_str());
    assert_one_is_admitted(&at_once(4, |n| team.patch(KEY, &names[n], rename.clone())), "exists");
    site.operator.settle();
    assert_eq!(coder_items_named(&PLAIN_WORLD.coder, &wanted).len(), 1);
}

#[test]
fn a_write_that_never_lands_frees_its_name_and_a_dry_run_takes_none() {
    let mut site = Site::new(&PLAIN_WORLD, Generation::February, &[]);
    let (team, [tried, retried, abandoned]) = (site.team.clone(), [(); 3].map(|()| unique("key")));
    team.dry_run(&named_key("dry", &tried)).ok();
    team.create(&named_key("real", &tried)).ok();

    exhaust_quota(&team, "coderprovisioners.coder.com", &provisioner("sample"));
    for name in [&retried, &abandoned] {
        team.create(&provisioner(name)).exits(403).says("exceeded quota");
    }
    lift_quota(&team, &provisioner("sample"));
    team.create(&provisioner(&retried)).ok();
    team.create(&named_key("later", &abandoned)).refused("exists").says("try again");
    age_name_claims(&team, 75);
    eventually("the name is free", || team.create(&named_key("later", &abandoned)).is_ok());
    site.operator.settle();
    assert!(
        [tried, retried, abandoned].iter().all(|name| coder_items_named(&PLAIN_WORLD.coder, name).len() == 1)
    );
}

#[test]
fn a_name_stays_taken_while_a_failed_rename_has_it_in_status() {
    let (world, name) = (&*OPERATOR_WORLD, unique("key"));
    let (mut renaming, mut other) =
        (Site::new(world, Generation::February, &[]), locked_site(world, Generation::February));
    renaming.provision(&provisioner(&name));
    renaming.operator.before_coder_call(|method| method != "POST");
    renaming.run(&named_key(&name, &unique("renamed")));
    assert_eq!(world.coder.find("provisioner-key", &name), None);
    other.team.create(&provisioner(&name)).refused("exists");

    renaming.operator.before_coder_call(|_| true);
    renaming.operator.settle();
    let kept = Kept::run(world, &mut other, provisioner(&name));
    renaming.operator.settle();
    kept.assert_works();
}

#[test]
fn a_second_object_cannot_have_the_name_of_a_secret_that_is_yet_to_be_made() {
    under_each_generation(|world, generation| {
        let mut site = locked_site(world, generation);
        let [first, second] =
            [(); 2].map(|()| provisioner(&unique("key")).set("spec/key/secretName", "shared"));
        site.team.apply(&first).ok();
        age_name_claims(&site.team, 75);
        site.team.apply(&second).refused("would-delete").says("spec/key/secretName");
        Kept::run(world, &mut site, first).assert_works();
    });
}

#[test]
fn going_back_to_an_earlier_secret_is_refused_until_that_has_been_deleted() {
    under_each_generation(|world, generation| {
        let mut site = locked_site(world, generation);
        for (kept, field) in
            Kept::both(world, &mut site).iter().zip(["key/secretName", "bootstrap/generatedTokenSecretName"])
        {
            let naming = |secret: &str| {
                kept.manifest
                    .clone()
                    .set(&format!("spec/{field}"), secret)
                    .with(ALLOW_LOSS, &unique("reason"))
            };
            site.team.apply(naming(&unique("second"))).ok();
            let second = kept.assert_replaced(&mut site);
            site.team.apply(naming(&kept.secret)).refused("would-delete").says("delete that Secret");
            eventually("no ownership keeps the earlier Secret", || kept.keepers().is_empty());
            eventually("the earlier Secret can be deleted", || {
                kept.admin.delete("Secret", &kept.secret).is_ok()
            });
            site.team.apply(naming(&kept.secret)).ok();
            second.assert_replaced(&mut site);
        }
    });
}

#[test]
fn a_proxy_may_spell_the_address_of_its_coder_in_another_way() {
    let world = &*PLAIN_WORLD;
    let mut site = locked_site(world, Generation::Today);
    let kept = Kept::run(world, &mut site, proxy(&unique("proxy"), &world.coder.url));
    let at = |url: String| kept.manifest.clone().set("spec/bootstrap/coderURL", url);
    site.run(&at(format!("http://coder.{}.svc", site.team.namespace)));
    site.run(&at(format!("{}/", world.coder.url)));
    site.team.delete(PROXY, &kept.name).ok();
    kept.await_gone();
    site.team.apply(&kept.manifest).ok().says("this resumes");
    kept.assert_resumed(&mut site);
}
