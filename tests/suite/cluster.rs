//! The release build as pods on a real kubelet. `make test-cluster` gives each test a node of its own.

use std::path::Path;
use std::process::Command;

use crate::keeping::Kept;
use crate::prelude::*;
use crate::support::built;
use crate::support::coder::WEBHOOK_TOKEN;
use crate::support::guide::{IMAGE, Reader};
use crate::support::node::Node;
use crate::traffic::{assert_no_write_fails, failed_writes, unhurried};

const LAST_RELEASE: &str = "0.3.0";

/// What a Markdown file has under a heading of the second level.
fn section(file: &Path, heading: &str) -> String {
    let text = std::fs::read_to_string(file).unwrap();
    text.split("\n## ").find(|it| it.starts_with(heading)).unwrap().to_owned()
}

/// The namespace of the README, for a user who may only edit it.
fn team_a(world: &World, annotations: &[(&str, &str)]) -> Site {
    world.admin.create(&namespace("team-a", annotations)).ok();
    Site::at(world.admin.within("team-a").by(EDITOR), &world.coder, Generation::Today)
}

fn start() -> (World, Node) {
    let world = World::prepare(json!({ "config": null }));
    install_operator_crds(&world);
    let node = Node::start(&world.plane);
    node.load(&format!("{IMAGE}:{}", env!("CARGO_PKG_VERSION")), &built(NAME));
    (world, node)
}

fn pods(world: &World) -> Vec<Value> {
    serde_json::from_value(world.admin.kubectl("get pods -o json").json()["items"].take()).unwrap()
}

/// Waits until the old pods have gone too, so that their last moments count.
fn await_rollout(world: &World) {
    world.admin.kubectl(&format!("rollout status deployment/{NAME} --timeout=120s")).ok();
    eventually("two pods are left, and both are ready", || {
        let pods = pods(world);
        let serves =
            |it: &Value| condition(it, "Ready") == "True" && it["metadata"]["deletionTimestamp"].is_null();
        pods.len() == 2 && pods.iter().all(serves)
    });
}

fn delete_and_undo(kept: &Kept<'_>, site: &mut Site) {
    site.team.kubectl_with("delete", &kept.manifest).ok();
    site.operator.settle();
    kept.await_gone();
    kept.assert_works();
    site.team.apply(&kept.manifest).ok();
    kept.assert_resumed(site);
}

#[test]
#[ignore = "`make test-cluster` runs it"]
fn the_readmes_installation_serves_through_restarts_and_keeps_a_key_past_its_uninstall() {
    let (world, node) = &start();
    let (reader, mut site) = (Reader::new(world), team_a(world, &[]));
    site.run(&provisioner("key"));
    let kept = Kept::of(world, &site.team, provisioner("key"));
    let commands = reader.follow_text(&section(&project("README.md"), "Install it"), |_| {});
    let [install, _annotate] = &commands[..] else { panic!("the README has other commands: {commands:?}") };
    delete_and_undo(&kept, &mut site);
    site.team.apply(provisioner("typo").with(DELETION, "Retain")).exits(1).says("[invalid-value]");
    eventually("it is healthy", || world.cli("doctor").is_ok());

    let delete_a_pod = || world.admin.delete("Pod", pods(world)[0].text("metadata/name"));
    assert_no_write_fails(world, || {
        world.admin.kubectl(&format!("rollout restart deployment/{NAME}")).ok();
        await_rollout(world);
        delete_a_pod().ok();
        await_rollout(world);
    });
    // A killed pod cannot finish its reviews, and is called until the Service has dropped it. Those writes fail closed.
    let failures = failed_writes(world, unhurried(), || {
        node.kill(pods(world)[0].text("status/containerStatuses/0/containerID"));
        eventually("it is restarted", || {
            pods(world)[0]["status"]["containerStatuses"][0]["restartCount"] == 1
        });
        await_rollout(world);
    });
    println!("{} writes failed when a pod was killed", failures.len());
    let is_harmless = |it: &String| it.contains("failed calling webhook") || it.ends_with("not found");
    assert!(failures.iter().all(is_harmless), "{failures:?}");
    assert_no_write_fails(world, || delete_and_undo(&kept, &mut site));

    let assert_nothing_blocks = || {
        let left = "get mutatingwebhookconfigurations,validatingwebhookconfigurations,flowschemas -o name";
        world.admin.kubectl(left).ok().never_says(NAME);
        eventually("writes pass", || site.team.dry_run(&provisioner("free").with(DELETION, "typo")).is_ok());
        eventually("the pods have gone", || pods(world).is_empty());
    };
    world.plane.helm("helm", &["uninstall", NAME]).ok();
    assert_nothing_blocks();
    site.team.delete(KEY, &kept.name).exits(403).says("[would-delete]");

    let run = |command: &str| reader.follow_text(&format!("```console\n$ {command}\n```"), |_| {});
    run(&format!(
        "{install} --set image.tag=absent,image.pullPolicy=Never --timeout 10s\n...has been uninstalled"
    ));
    assert_nothing_blocks();

    let elsewhere = install.replace("-n coder-lifecycle", "-n elsewhere --set fullnameOverride=guard");
    run(&elsewhere);
    eventually("it is healthy", || world.cli("doctor --release guard --release-namespace elsewhere").is_ok());
    // Helm replaces the earlier release's policy last, and the API server loads policies once a second.
    eventually("the new policy counts", || {
        site.team.kubectl_with("delete --dry-run=server", &kept.manifest).is_ok()
    });
    delete_and_undo(&kept, &mut site);
}

/// Runs the commands that installed the last release, with its chart and its image.
fn install_last_release(world: &World, node: &Node, text: &str) {
    node.load(&format!("{IMAGE}:{LAST_RELEASE}"), &project("released/coder-lifecycle"));
    let reader = Reader::new(world);
    reader.folder.write("token", format!("{WEBHOOK_TOKEN}\n"));
    let chart = project("released/charts/coder-lifecycle").display().to_string();
    // Its `doctor` is run below, since the reader has this version's.
    let text = text.replace("charts/coder-lifecycle", &chart).replace("$ coder-lifecycle doctor\n", "");
    reader.follow_text(&text, |_| {});
    await_last_release(world);
}

fn await_last_release(world: &World) {
    await_rollout(world);
    assert!(pods(world).iter().all(|it| it.text("spec/containers/0/image").ends_with(LAST_RELEASE)));
    let mut doctor = Command::new(project("released/coder-lifecycle"));
    doctor.env("KUBECONFIG", &world.admin.kubeconfig).arg("doctor");
    eventually("the Service leads to the pods", || Run::of(&mut doctor, b"").out.contains("pass  lease"));
}

fn upgrade_by_the_changelog(world: &World) {
    let steps = section(&project("CHANGELOG.md"), env!("CARGO_PKG_VERSION"));
    let commands = Reader::new(world).follow_text(&steps, |_| {});
    assert!(commands.iter().any(|it| it.starts_with("helm upgrade")));
    await_rollout(world);
    assert!(
        pods(world).iter().all(|it| it.text("spec/containers/0/image").ends_with(env!("CARGO_PKG_VERSION")))
    );
}

#[test]
#[ignore = "`make test-cluster` runs it"]
fn the_last_readmes_installation_is_upgraded_and_rolled_back_under_load_and_resumes_its_key() {
    let (world, node) = &start();
    let install = section(&project("released/README.md"), "Install it")
        .replace("https://coder.example.com", &world.coder.url)
        .replace("[team-a]", "[team-a, team-a-*]");
    install_last_release(world, node, &install);
    // This tells `Kept` that the ownerships are those of the deployment "prod".
    world.values.lock()["config"]["tenants"] = json!([]);
    let mut site = team_a(world, LOCKED);
    let all = ["key", "pruned", "pruned-later"].map(|name| Kept::run(world, &mut site, provisioner(name)));
    let [key, pruned, pruned_later] = &all;
    site.team.delete(KEY, &pruned.name).ok();
    pruned.await_gone();

    assert_no_write_fails(world, || {
        upgrade_by_the_changelog(world);
        site.team.apply(&pruned.manifest).ok().says("this resumes");
        pruned.assert_resumed(&mut site);
        delete_and_undo(key, &mut site);
        site.team.delete(KEY, &pruned_later.name).ok();
        pruned_later.await_gone();
        world.plane.helm("helm", &["rollback", NAME, "1"]).ok();
        await_last_release(world);
    });
    site.operator.settle();
    all.iter().for_each(Kept::assert_works);

    // The pods start without their token, and take it up when it arrives.
    world.admin.delete("Secret", "coder-prod").ok();
    let first_steps = section(&project("CHANGELOG.md"), env!("CARGO_PKG_VERSION"));
    Reader::new(world).follow_text(&first_steps.replace("$ coder-lifecycle doctor\n", ""), |_| {});
    await_rollout(world);
    site.team.apply(&pruned_later.manifest).refused("unavailable");
    world
        .admin
        .kubectl(&format!("create secret generic coder-prod --from-literal=token={WEBHOOK_TOKEN}"))
        .ok();
    // Creates cannot show this, because the API server may send them all over its open connection to one pod.
    eventually("both pods have the token", || {
        pods(world).iter().all(|it| node.has_projected(it.text("metadata/uid"), "tokens/prod/token"))
    });
    site.team.apply(&pruned_later.manifest).ok();
    pruned_later.assert_resumed(&mut site);
    all.iter().for_each(Kept::assert_works);
}

#[test]
#[ignore = "`make test-cluster` runs it"]
fn the_last_release_with_no_values_is_upgraded_under_load_and_keeps_its_keys_afterwards() {
    let (world, node) = &start();
    let install = format!(
        "helm install {NAME} charts/coder-lifecycle -n {NAME} --create-namespace --atomic --set image.repository={IMAGE}"
    );
    install_last_release(world, node, &format!("```console\n$ {install}\n```"));
    let mut site = team_a(world, &[]);
    let older = provisioner("older");
    site.run(&older);
    world.admin.annotate("Namespace", "team-a", DELETION, "retain").ok();
    let all = [older, provisioner("key"), proxy("proxy", &world.coder.url)].map(|manifest| {
        site.run(&manifest);
        Kept::of(world, &site.team, manifest)
    });
    assert_eq!(all.each_ref().map(|it| it.stored().annotation(DELETION) == "retain"), [false, true, true]);

    assert_no_write_fails(world, || {
        upgrade_by_the_changelog(world);
        for kept in &all {
            kept.await_keeping();
            kept.admin.kubectl(&format!("delete secret {}", kept.secret)).refused("would-delete");
            delete_and_undo(kept, &mut site);
        }
    });
    site.team.apply(all[1].manifest.clone().set("spec/tags/size", "large")).refused("would-delete");
    site.operator.settle();
    all.iter().for_each(Kept::assert_works);
}
