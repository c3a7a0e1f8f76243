//! The guides' commands, as the docs give them.

use crate::keeping::{Kept, locked_site};
use crate::prelude::*;
use crate::support::coder::WEBHOOK_TOKEN;
use crate::support::guide::Reader;

#[test]
fn two_commands_protect_thirty_keys_in_four_namespaces() {
    let world = &World::prepare(json!({ "config": null }));
    install_operator_crds(world);
    let mut sites = ["team-a", "team-b", "team-c", "team-d"].map(|name| {
        world.admin.create(&namespace(name, &[])).ok();
        Site::at(world.admin.within(name), &world.coder, Generation::Today)
    });
    for n in 0..30 {
        sites[n % 4].team.create(&provisioner(&format!("key-{n}"))).ok();
    }
    sites.iter_mut().for_each(|site| site.operator.settle());
    let (before, reader) = (coder_items(&world.coder), Reader::new(world));
    reader.folder.write("token", format!("{WEBHOOK_TOKEN}\n"));

    let after = |command: &str| {
        if command.contains("create secret") {
            // Helm would otherwise conflict with the test's own change to these.
            let registrations = "mutatingwebhookconfiguration,validatingwebhookconfiguration,service";
            world.admin.kubectl(&format!("delete {registrations} {NAME}")).ok();
        } else if command.starts_with("helm") {
            world.stop_replicas();
            world.run_installed_release();
            world.leader();
            eventually("it is healthy", || world.cli("doctor").is_ok());
        } else if command.contains("locked-policies") {
            for n in 0..30 {
                let (team, name) = (&sites[n % 4].team, format!("key-{n}"));
                Kept::of(world, team, provisioner(&name)).await_keeping();
                team.annotate(KEY, &name, DELETION, "delete").refused("locked");
            }
        }
    };
    let commands = std::thread::scope(|scope| {
        scope.spawn(|| world.report_ready());
        ["protect", "teams"].map(|guide| reader.follow(guide, after)).concat()
    });

    assert!(commands[0].starts_with("helm install") && commands[1].starts_with("kubectl annotate"));
    // The next upgrade has only the values file to go by.
    assert!(std::fs::read_to_string(reader.folder.join("values.yaml")).unwrap().contains("mode: enforce\n"));
    sites[0].team.kubectl("delete coderprovisioners --all").ok();
    sites.iter_mut().for_each(|site| site.operator.settle());
    assert_eq!(coder_items(&world.coder), before);
}

#[test]
fn the_readmes_session_keeps_both_keys() {
    let world = &plain_world(1);
    world.admin.create(&namespace("team-a", &[])).ok();
    let (mut site, reader) =
        (Site::at(world.admin.within("team-a"), &world.coder, Generation::February), Reader::new(world));
    let id = "0b7e3f52-6c1d-4a89-9f35-2d8c41e7a001";
    world.coder.add_with("provisioner-key", "by-hand", "acme", |item| item.id = id.to_owned());
    let readme = std::fs::read_to_string(project("README.md")).unwrap();
    let commands = reader.follow_text(readme.split("\n## ").next().unwrap(), |_| site.operator.settle());
    assert_eq!(commands.len(), 7);
    Kept::of(world, &site.team, provisioner("ci")).assert_resumed(&mut site);
    assert!(world.coder.has(id));
}

#[test]
fn a_backup_is_scheduled_and_restored_and_the_webhook_is_removed_completely() {
    let [old, new] = &[(); 2].map(|()| plain_world(1));
    let [mut before, mut after] = [old, new].map(|world| {
        world.admin.create(&namespace("team-a", LOCKED)).ok();
        Site::at(world.admin.within("team-a"), &old.coder, Generation::Today)
    });
    let kept = ["builder", "pruned"].map(|name| Kept::run(old, &mut before, provisioner(name)));
    before.team.delete(KEY, "pruned").ok();
    let has_no_object = |key: &Kept<'_>| condition(&key.ownership(), "Bound") == "False";
    eventually("it is released", || has_no_object(&kept[1]));

    let guide = std::fs::read_to_string(project("docs/guides/backup.md")).unwrap();
    let (schedule, restore) = guide.split_once("## Restore it").unwrap();
    let [at_old, at_new] = [old, new].map(Reader::new);
    at_old.follow_text(schedule, |_| std::thread::sleep(std::time::Duration::from_millis(300)));
    std::fs::copy(at_old.folder.join("backup.yaml"), at_new.folder.join("backup.yaml")).unwrap();
    at_new.follow_text(restore, |_| after.operator.settle());
    assert_eq!(credentials(&after.team), credentials(&before.team));
    after.team.apply(provisioner("pruned")).ok().says("this resumes");

    at_old.follow("uninstall", |command| {
        if command.starts_with("helm uninstall") {
            old.stop_replicas();
        }
    });
    kept.iter().for_each(Kept::assert_works);
    assert!(kept.iter().all(|key| key.keepers().is_empty()));
    let kinds = "crd,clusterrole,clusterrolebinding,namespace,flowschema,validatingadmissionpolicy,validatingadmissionpolicybinding,\
                 mutatingwebhookconfiguration,validatingwebhookconfiguration";
    old.admin.kubectl(&format!("get {kinds} -o name")).ok().never_says("lifecycle");
}

#[test]
fn a_delete_is_undone_and_a_template_adopted() {
    let world = &operator_world(json!({}), 1);
    world.admin.create(&namespace("team-a", &[])).ok();
    let mut site = Site::at(world.admin.within("team-a"), &world.coder, Generation::Today);
    world.coder.add("template", "python", "acme");
    let reader = Reader::new(world);
    // A reader takes a moment between two commands, in which the controllers and the leader catch up.
    let is_settled = || {
        let ownerships = world.admin.kubectl("get coderownerships -o json").json()["items"].take();
        ownerships.as_array().unwrap().iter().all(|it| {
            let holder = world
                .admin
                .within(it.text("spec/holder/namespace"))
                .get(it.text("spec/holder/kind"), it.text("spec/holder/name"));
            condition(it, "Bound") == if holder.is_null() { "False" } else { "True" }
                && holder["metadata"]["deletionTimestamp"].is_null()
        })
    };
    for guide in ["undo", "adopt"] {
        let commands = reader.follow(guide, |_| {
            site.operator.settle();
            eventually("the ownerships are up to date", is_settled);
        });
        assert!(commands.len() >= 4, "{guide}");
    }

    for name in ["ci", "python"] {
        assert_eq!(
            coder_items_named(&world.coder, name).iter().map(|it| it.2).collect::<Vec<_>>(),
            [false],
            "{name}"
        );
    }
}

#[test]
fn a_pilot_enforces_for_one_team_and_warns_the_others() {
    let world = &plain_world(1);
    for name in ["team-a", "team-b"] {
        world.admin.create(&namespace(name, RETAINING)).ok();
        add_control_plane(&world.admin.within(name), &world.coder);
    }
    let reader = Reader::new(world);
    let commands = reader.follow("pilot", |command| {
        if command.starts_with("helm upgrade") {
            world.stop_replicas();
            world.admin.delete("Lease", NAME).ok();
            world.run_installed_release();
            world.leader();
        }
    });
    assert_eq!(commands.len(), 3);

    for (name, organization, mode) in [("team-a", "acme", "enforce"), ("team-b", "globex", "warn")] {
        let team = world.admin.within(name).by(EDITOR);
        let run = team.dry_run(&provisioner("typo").with(DELETION, "Retain"));
        assert_eq!(run.says("[invalid-value]").is_ok(), mode == "warn");
        team.create(&provisioner("own").set("spec/organizationName", organization)).ok();
        eventually("its mode is published", || {
            team.get("LifecycleStatus", "default")["status"]["mode"] == mode
        });
        team.by_admin().kubectl("create rolebinding viewer --clusterrole=view --user=viewer").ok();
        for user in ["", " --as viewer"] {
            assert_eq!(
                world.cli(&format!("explain coderprovisioner/own -n {name} -o json{user}")).json()["mode"],
                mode
            );
        }
    }
    let lease = world.admin.get("Lease", NAME);
    assert!(lease["spec"]["renewTime"].is_null(), "the Lease follows the top-level mode");
}

#[test]
fn keys_are_rotated_recovered_moved_to_a_port_renamed_and_cleared_out() {
    let world = &plain_world(1);
    world.admin.create(&namespace("team-a", LOCKED)).ok();
    let mut site = Site::at(world.admin.within("team-a"), &world.coder, Generation::Today);
    let mut others = locked_site(world, Generation::Today);
    let bystander = Kept::key(world, &mut others);
    others.team.annotate(KEY, &bystander.name, DETACH, "true").ok();
    let (reader, ci) = (Reader::new(world), Kept::run(world, &mut site, provisioner("ci")));
    let are_deleted =
        |name: &str| coder_items_named(&world.coder, name).iter().map(|it| it.2).collect::<Vec<_>>();

    reader.follow("rotate", |_| {
        site.operator.settle();
        Kept::of(world, &site.team, ci.manifest.clone()).await_keeping();
    });
    assert_eq!(are_deleted("ci"), [true, true, false]);

    world.coder.add("provisioner-key", "nightly", "acme");
    let id = world.coder.add("workspace-proxy", "sydney", "");
    let manifest = proxy("sydney", &world.coder.url).set("metadata/namespace", "team-a");
    reader.folder.write("proxy.yaml", manifest.to_string());
    reader
        .folder
        .write("nightly.yaml", provisioner("nightly").set("metadata/namespace", "team-a").to_string());
    reader.follow("recover", |_| site.operator.settle());
    assert_eq!(are_deleted("nightly"), [true, false]);
    assert_eq!(coder_items_named(&world.coder, "sydney"), [("sydney".into(), id.clone(), false, 1)]);
    [provisioner("nightly"), manifest]
        .into_iter()
        .for_each(|it| Kept::of(world, &site.team, it).await_keeping());

    let manifests = [provisioner("ci").set("spec/tags/size", "large"), provisioner("nightly")]
        .map(|manifest| manifest.set("metadata/namespace", "team-a").to_string());
    reader.folder.write("provisioners.yaml", manifests.join("\n"));
    let (before, port) = (credentials(&site.team), crate::ways_out::Port::to(&world.coder));
    let keys = ["ci", "nightly"].map(|name| Kept::of(world, &site.team, provisioner(name)));
    reader.follow("change-port", |command| {
        if command.contains("patch codercontrolplane") {
            port.publish(&site.team).ok();
        }
    });
    keys.iter().for_each(|key| key.assert_resumed(&mut site));
    assert_eq!(credentials(&site.team), before);

    reader.follow("rename", |_| site.operator.settle());
    keys[0].assert_works();
    assert_eq!(recorded_id(&site.team.get(KEY, "linux")), keys[0].id);

    reader.follow("off-board", |_| site.operator.settle());
    assert_eq!((are_deleted("ci"), are_deleted("nightly")), (vec![true; 3], vec![true; 2]));
    assert!(!world.coder.has(&id));
    world.cli("audit").ok().never_says("team-a/");
    bystander.assert_works();
}
