//! The release build as pods on a real kubelet. `make test-cluster` gives each test a node of its own.

use std::process::Command;

use crate::keeping::{Kept, locked_site};
use crate::prelude::*;
use crate::support::built;
use crate::support::coder::WEBHOOK_TOKEN;
use crate::support::guide::{IMAGE, Reader};
use crate::support::node::Node;
use crate::traffic::{assert_no_write_fails, failed_writes, unhurried};

fn start() -> (World, Node) {
    let world = World::prepare(json!({}));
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
    let reader = Reader::new(world);
    reader.folder.write("token", format!("{WEBHOOK_TOKEN}\n"));
    let readme = std::fs::read_to_string(project("README.md")).unwrap();
    let section = readme.split("\n## ").find(|it| it.starts_with("Install it")).unwrap();
    // The tests have other names than the example, and a kind of their own for the steady writes.
    let kinds =
        json!({ "templates.example.com": world.values.lock()["config"]["kinds"]["templates.example.com"] });
    let section = section
        .replace("https://coder.example.com", &world.coder.url)
        .replace("system:serviceaccount:coder-system:coder-k8s", CONTROLLER)
        .replace("[team-a]", "[team-a-*]")
        .replace("\nconfig:\n", &format!("\nconfig:\n  kinds: {kinds}\n"));
    let commands = reader.follow_text(&section, |_| {});
    let install = commands.iter().find(|it| it.starts_with("helm install")).unwrap();
    let mut site = locked_site(world, Generation::Today);
    site.team.apply(provisioner("typo").with(DELETION, "Retain")).exits(1).says("[invalid-value]");
    let kept = Kept::key(world, &mut site);
    delete_and_undo(&kept, &mut site);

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
        eventually("writes pass", || site.team.dry_run(&template("free")).is_ok());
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
    run(
        "kubectl create namespace elsewhere && kubectl -n elsewhere create secret generic coder-prod --from-file=token",
    );
    run(&elsewhere);
    eventually("it is healthy", || world.cli("doctor --release guard --release-namespace elsewhere").is_ok());
    delete_and_undo(&kept, &mut site);
}

#[test]
#[ignore = "`make test-cluster` runs it"]
fn the_last_release_gets_its_token_late_and_is_upgraded_and_rolled_back_under_load() {
    let (world, node) = &start();
    let released = project("released/coder-lifecycle");
    node.load(&format!("{IMAGE}:released"), &released);
    let mut values = json!({ "config": world.values.lock()["config"] })
        .set("config/autoDetach", true)
        .set("config/deployments/prod", json!({ "url": world.coder.url }))
        .set("tokens/prod/secretName", "coder-prod")
        .set("image/repository", IMAGE);
    values["config"]["tenants"][0]["deploymentWide"] = true.into();
    let values = world.plane.folder.write("values.json", values.to_string());
    let helm = |words: &str| {
        world.plane.helm("helm", &words.split(' ').collect::<Vec<_>>()).ok();
        await_rollout(world);
    };
    let [old, new] = ["released/charts", "charts"].map(|it| project(it).join(NAME).display().to_string());
    let install = format!("{NAME} --values {}", values.display());
    helm(&format!("install {install} {old} --create-namespace --set image.tag=released"));
    let mut doctor = Command::new(&released);
    doctor.env("KUBECONFIG", &world.admin.kubeconfig).arg("doctor");
    eventually("the Service leads to the pods", || Run::of(&mut doctor, b"").out.contains("pass  lease"));
    let mut site = locked_site(world, Generation::Today);
    let give_token = |team: &Api| {
        let create = || team.create(&template(&unique("early")));
        eventually("creates wait for the token", || (0..10).all(|_| create().codes() == ["unavailable"]));
        world
            .admin
            .kubectl(&format!("create secret generic coder-prod --from-literal=token={WEBHOOK_TOKEN}"))
            .ok();
        world.coder.state().rate_limit = None;
        // Creates cannot show this, because the API server may send them all over its open connection to one pod.
        eventually("both pods have the token", || {
            pods(world).iter().all(|it| node.has_projected(it.text("metadata/uid"), "tokens/prod/token"))
        });
        eventually("creates pass", || (0..30).all(|_| create().is_ok()));
    };
    give_token(&site.team);
    let manifests = [provisioner("key"), proxy("proxy", &world.coder.url), provisioner("pruned")];
    manifests.iter().for_each(|it| _ = site.run(it));
    let all = manifests.map(|it| Kept::of(world, &site.team, it));
    let [key, _, pruned] = &all;

    assert_no_write_fails(world, || {
        helm(&format!("upgrade {NAME} {new} --reuse-values --set image.tag={}", env!("CARGO_PKG_VERSION")));
        helm(&format!("upgrade {install} {new} --set config.fullRetain=true"));
        all.iter().for_each(Kept::await_keeping);
        delete_and_undo(key, &mut site);
        site.team.delete(KEY, &pruned.name).ok();
        pruned.await_gone();
        helm(&format!("rollback {NAME} 1"));
    });
    assert!(pods(world).iter().all(|it| it.text("spec/containers/0/image").ends_with(":released")));
    eventually("the last release is healthy", || Run::of(&mut doctor, b"").is_ok());
    site.operator.settle();
    all.iter().for_each(Kept::assert_works);

    // This version too starts without its token.
    world.admin.delete("Secret", "coder-prod").ok();
    helm(&format!("upgrade {install} {new} --set config.fullRetain=true"));
    give_token(&site.team);
    site.team.apply(&pruned.manifest).ok();
    pruned.assert_resumed(&mut site);
    all.iter().for_each(Kept::assert_works);
}
