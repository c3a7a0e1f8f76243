//! Retained keys under real Argo CD. Each test ends by looking at Coder and at the Secret.

use std::process::Command;
use std::sync::LazyLock;

use crate::keeping::{Kept, locked_site};
use crate::prelude::*;
use crate::support::argo_cd::{ArgoCd, Repository};
use crate::support::manager::Manager;

static ARGO: LazyLock<ArgoCd> = LazyLock::new(|| ArgoCd::start(&OPERATOR_WORLD.plane));

const WAVE: &str = "argocd.argoproj.io/sync-wave";

/// A team whose Application has deployed a key and a proxy from the folder `keys`.
struct Team {
    site: Site,
    git: Repository,
    application: String,
    all: [Kept<'static>; 2],
}

impl Team {
    fn new() -> Self {
        let (world, git, application) = (&*OPERATOR_WORLD, Repository::new(), unique("keys"));
        let mut site = locked_site(world, Generation::Today);
        let manifests = [provisioner(&unique("key")), proxy(&unique("proxy"), &world.coder.url)];
        git.commit("keys", &manifests.each_ref());
        ARGO.admin.create(&git.application(&application, "keys", &site.team.namespace)).ok();
        ARGO.sync(&application, &git).ok();
        ARGO.await_health(&application, "Progressing");
        site.operator.settle();
        let all = manifests.map(|it| Kept::of(world, &site.team, it));
        all.iter().for_each(Kept::await_keeping);
        ARGO.await_health(&application, "Healthy");
        Self { site, git, application, all }
    }

    fn manifests(&self) -> [&Value; 2] {
        self.all.each_ref().map(|it| &it.manifest)
    }

    fn sync(&self) -> Run {
        ARGO.sync(&self.application, &self.git)
    }

    fn deploy(&self, manifests: &[&Value]) -> Run {
        self.git.commit("keys", manifests);
        self.sync()
    }

    fn assert_gone_and_kept(&mut self) {
        self.site.operator.settle();
        self.all.iter().for_each(Kept::await_gone);
        self.all.iter().for_each(Kept::assert_works);
    }

    fn assert_resumed_with_no_drift(&mut self) {
        self.all.iter().for_each(|it| it.assert_resumed(&mut self.site));
        ARGO.await_health(&self.application, "Healthy");
    }
}

#[test]
#[ignore = "`make test-gitops` runs it"]
fn a_prune_is_undone_by_git_revert() {
    let mut team = Team::new();
    team.deploy(&[]).ok();
    team.assert_gone_and_kept();
    team.git.git("revert --no-edit HEAD");
    team.sync().ok();
    team.assert_resumed_with_no_drift();
}

#[test]
#[ignore = "`make test-gitops` runs it"]
fn a_cascade_is_undone_by_creating_the_application_again() {
    let mut team = Team::new();
    ARGO.cascade(&team.application);
    team.assert_gone_and_kept();
    ARGO.admin.create(&team.git.application(&team.application, "keys", &team.site.team.namespace)).ok();
    team.sync().ok();
    team.assert_resumed_with_no_drift();
}

#[test]
#[ignore = "`make test-gitops` runs it"]
fn a_manifest_moves_between_applications_whichever_syncs_first() {
    let (mut team, other) = (Team::new(), unique("other"));
    ARGO.admin.create(&team.git.application(&other, "other", &team.site.team.namespace)).ok();
    team.git.commit("other", &team.manifests());
    team.deploy(&[]).ok();
    team.assert_gone_and_kept();
    ARGO.sync(&other, &team.git).ok();
    team.assert_resumed_with_no_drift();
    ARGO.await_health(&other, "Healthy");

    let uid = team.all[0].stored()["metadata"]["uid"].take();
    team.git.commit("other", &[]);
    team.deploy(&team.manifests()).ok();
    ARGO.await_health(&other, "Healthy");
    ARGO.sync(&other, &team.git).ok();
    assert_eq!(team.all[0].stored()["metadata"]["uid"], uid);
    team.assert_resumed_with_no_drift();
}

#[test]
#[ignore = "`make test-gitops` runs it"]
fn replace_and_force_create_the_objects_anew_at_each_sync_with_the_same_credentials() {
    let mut team = Team::new();
    let forced = team
        .manifests()
        .map(|it| it.clone().with("argocd.argoproj.io/sync-options", "Replace=true,Force=true"));
    for _ in 0..2 {
        let before = team.all.each_ref().map(|it| it.stored()["metadata"]["uid"].take());
        team.deploy(&forced.each_ref()).ok();
        assert!(team.all.iter().all(|it| !before.contains(&it.stored()["metadata"]["uid"])));
        team.assert_resumed_with_no_drift();
    }
}

#[test]
#[ignore = "`make test-gitops` runs it"]
fn a_rotation_is_refused_where_the_user_sees_it_and_consent_in_git_counts_once() {
    let mut team = Team::new();
    let [key, proxy] = team.manifests().map(Value::clone);
    let large = key.set("spec/tags/size", "large");
    team.deploy(&[&large, &proxy]).exits(1).says("[would-delete]").says(ALLOW_LOSS);
    team.site.operator.settle();
    team.all[0].assert_works();

    let consenting = large.with(ALLOW_LOSS, "builds need large machines");
    team.deploy(&[&consenting, &proxy]).ok();
    team.all[0] = team.all[0].assert_replaced(&mut team.site);
    team.deploy(&[&consenting.clone().set("spec/tags/size", "huge"), &proxy]).exits(1).says("[would-delete]");
    team.deploy(&[&consenting, &proxy]).ok();
    team.assert_resumed_with_no_drift();
}

#[test]
#[ignore = "`make test-gitops` runs it"]
fn after_move_the_old_application_lets_go_of_the_key_and_the_new_one_takes_it() {
    let (mut team, mut site, other) =
        (Team::new(), locked_site(&OPERATOR_WORLD, Generation::Today), unique("other"));
    let (from, to) = (team.site.team.namespace.clone(), site.team.namespace.clone());
    OPERATOR_WORLD.cli(&format!("move {KEY}/{} -n {from} --to-namespace {to}", team.all[0].name)).ok();
    team.all[0].admin = site.team.by_admin();
    let ([key, proxy], uid) = (team.manifests(), team.all[0].stored()["metadata"]["uid"].take());
    // The manifest is still in the old folder, and must not bring a second object for the key.
    team.sync().exits(1).says("[exists]");

    team.git.commit("other", &[key]);
    team.deploy(&[proxy]).ok();
    ARGO.admin.create(&team.git.application(&other, "other", &to)).ok();
    ARGO.sync(&other, &team.git).ok();
    ARGO.cascade(&team.application);
    ARGO.await_health(&other, "Healthy");
    team.site.operator.settle();
    assert_eq!(team.all[0].stored()["metadata"]["uid"], uid);
    team.all[0].assert_resumed(&mut site);
}

#[test]
#[ignore = "`make test-gitops` runs it"]
fn a_held_object_is_progressing_and_the_next_wave_waits_for_it() {
    let mut team = Team::new();
    team.deploy(&[]).ok();
    team.assert_gone_and_kept();
    let admin = team.site.team.by_admin();
    admin.delete("CoderControlPlane", "coder").ok();
    let later =
        json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "later" } }).with(WAVE, "1");
    let [key, proxy] = team.manifests();
    team.git.commit("keys", &[key, proxy, &later]);
    ARGO.start_sync(&team.application, &team.git);
    eventually("the sync waits for the key alone, and shows why", || {
        team.site.operator.settle();
        let status = ARGO.status(&team.application);
        let waits_for = format!("waiting for healthy state of coder.com/{KEY}/{}", team.all[0].name);
        status.text("operationState/message") == waits_for
            && status["resources"].to_string().contains("It is held")
    });
    assert!(admin.get("ConfigMap", "later").is_null());

    add_control_plane(&admin, &OPERATOR_WORLD.coder);
    ARGO.await_sync(&team.application).ok();
    assert!(!admin.get("ConfigMap", "later").is_null());
    team.assert_resumed_with_no_drift();
}

#[test]
#[ignore = "`make test-gitops` runs it"]
fn an_app_of_apps_deploys_the_webhook_before_the_keys_and_its_deletion_is_undone() {
    let world = &World::prepare(json!({}));
    install_operator_crds(world);
    let (argo, git) = (ArgoCd::start(&world.plane), Repository::new());
    let mut site = locked_site(world, Generation::Today);
    world.admin.create(&namespace(NAME, &[])).ok();
    // The replicas are processes on loopback, so this copy of the chart has a Service that leads there.
    Run::of(Command::new("cp").arg("-R").arg(&world.helm.1).arg(git.0.join("chart")), b"").ok();
    let service = json!({ "apiVersion": "v1", "kind": "Service", "metadata": { "name": NAME } })
        .set("spec", json!({ "type": "ExternalName", "externalName": "localhost" }));
    git.0.write("chart/templates/service.yaml", service.to_string());
    let manifest = provisioner("key");
    git.commit("keys", &[&manifest]);
    let automated = |application: Value| application.set("spec/syncPolicy/automated/prune", true);
    let webhook = git
        .application(NAME, "chart", NAME)
        .set("spec/source/helm/valuesObject", world.values.lock().clone());
    let keys = git.application("keys", "keys", &site.team.namespace).with(WAVE, "1");
    git.commit("root", &[&automated(webhook), &automated(keys)]);

    let deploy = || {
        argo.admin.create(&git.application("root", "root", "argocd")).ok();
        argo.start_sync("root", &git);
        eventually("the chart is applied", || argo.status(NAME)["operationState"]["phase"] == "Succeeded");
        world.plane.start_manager();
        world.add_replicas(1);
        world.wait_until_enforced();
        assert!(argo.admin.get("Application", "keys").is_null(), "the keys did not wait for the webhook");
        world.report_ready();
        eventually("the key is deployed", || argo.status("keys")["operationState"]["phase"] == "Succeeded");
        argo.await_health(NAME, "Healthy");
    };
    deploy();
    site.operator.settle();
    let kept = Kept::of(world, &site.team, manifest);
    argo.await_sync("root").ok();

    argo.cascade("root");
    world.stop_replicas();
    assert!(world.admin.get("ValidatingWebhookConfiguration", NAME).is_null());
    site.operator.settle();
    kept.await_gone();
    kept.assert_works();

    deploy();
    kept.assert_resumed(&mut site);
    argo.await_sync("root").ok();
}

#[test]
#[ignore = "`make test-gitops` runs it"]
fn a_first_sync_with_no_values_succeeds_before_coder_is_up() {
    let world = &plain_world(1);
    let (argo, git, team) = (ArgoCd::start(&world.plane), Repository::new(), world.admin.within("coder"));
    let taken = world.coder.add("provisioner-key", "taken", "acme");
    let wanted = [namespace("coder", RETAINING), control_plane(), provisioner("key")];
    git.commit("coder", &[&wanted[0], &wanted[1], &wanted[2], &provisioner("taken")]);
    argo.admin.create(&git.application("coder", "coder", "coder")).ok();
    argo.sync("coder", &git).ok();
    argo.await_health("coder", "Progressing");

    let mut site = Site { operator: Manager::new(Generation::February, &[&team]), team: team.clone() };
    bring_up_control_plane(&team, &world.coder);
    argo.await_health("coder", "Degraded");
    git.commit("coder", &wanted.each_ref());
    argo.sync("coder", &git).ok();
    eventually("the key is released", || team.get(KEY, "key").annotation(DETACH) == "-");
    site.operator.settle();
    argo.await_health("coder", "Healthy");
    Kept::of(world, &team, provisioner("key")).await_keeping();
    assert!(world.coder.has(&taken));
}
