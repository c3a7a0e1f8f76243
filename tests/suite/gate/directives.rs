//! The deployers' own annotations.

use super::*;

const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";
const KEEP: (&str, &str) = ("helm.sh/resource-policy", "keep");

#[test]
fn an_object_that_a_deployer_deletes_to_apply_it_fails_the_gate_and_check_warns_of_it() {
    for manifest in [provisioner("ci"), aggregated::manifest("CoderTemplate", "acme.docker")] {
        let base = commit("a.yaml", &manifest);
        for (key, value, outcome) in [
            ("helm.sh/hook", "post-install", "1 to delete"),
            ("argocd.argoproj.io/hook", "PreSync", "1 to delete"),
            (SYNC_OPTIONS, "Force=true, Replace=true", "1 to replace"),
        ] {
            let marked = manifest.clone().with(key, value);
            let next = commit("a.yaml", &marked);
            base.gate(&next).exits(1).says(outcome).says(key);
            next.gate(&commit("a.yaml", marked.clone().set("metadata/labels/a", "b")))
                .exits(1)
                .says("1 to replace");
            next.gate(&next.with("other.yaml", "a: b")).exits(1).says("1 to replace");
            next.gate(&next).ok().says(key);
            Run::of(Command::new(built(NAME)).args(["check", "-"]), marked.to_string().as_bytes())
                .ok()
                .says(key);
        }
        for (key, value) in [
            (SYNC_OPTIONS, "Replace=true"),
            ("argocd.argoproj.io/hook", "Skip"),
            ("argocd.argoproj.io/sync-wave", "1"),
        ] {
            base.assert_passes(&commit("a.yaml", manifest.clone().with(key, value)));
        }
    }
    for (key, value) in [("kustomize.toolkit.fluxcd.io/force", "enabled"), (SYNC_OPTIONS, "Force=true")] {
        let forced = provisioner("ci").with(key, value);
        let base = commit("a.yaml", &forced);
        base.assert_passes(&commit("a.yaml", forced.clone().set("metadata/labels/a", "b")));
        base.gate(&commit("a.yaml", forced.set("spec/replicas", 2))).exits(1).says("Blind spot").says(key);
    }
    let base = commit("a.yaml", provisioner("ci")).with("team.yaml", namespace("team-a", &[]));
    base.gate(&base.with("team.yaml", namespace("team-a", &[("helm.sh/hook", "pre-install")])))
        .exits(1)
        .says("1 to delete");
}

#[test]
fn an_object_that_its_deployer_never_prunes_stays() {
    let none = commit("other.yaml", "a: b");
    let flux = [
        ("kustomize.toolkit.fluxcd.io/prune", "Disabled"),
        ("kustomize.toolkit.fluxcd.io/reconcile", "Disabled"),
        ("kustomize.toolkit.fluxcd.io/ssa", "Ignore"),
    ];
    for (key, value) in [
        KEEP,
        (SYNC_OPTIONS, "Delete=false,Prune=false"),
        flux[0],
        flux[1],
        flux[2],
        ("helm.sh/hook", "pre-install"),
    ] {
        none.with("a.yaml", provisioner("ci").with(key, value))
            .gate(&none)
            .ok()
            .says("1 with no effect")
            .says(key);
        let key_file = none.with("a.yaml", provisioner("ci"));
        key_file.with("team.yaml", namespace("team-a", &[(key, value)])).assert_passes(&key_file);
    }
    none.with("a.yaml", provisioner("ci").set("metadata/labels", json!({ flux[0].0: flux[0].1 })))
        .assert_passes(&none);
    for value in ["Delete=false", "Prune=confirm"] {
        none.with("a.yaml", provisioner("ci").with(SYNC_OPTIONS, value))
            .gate(&none)
            .exits(1)
            .says("1 to delete");
    }
    let kept = provisioner("ci").with(KEEP.0, KEEP.1);
    none.with("a.yaml", &kept)
        .with("team.yaml", namespace("team-a", &[]))
        .gate(&none)
        .exits(1)
        .says("1 to delete");
    let under_argo = kept.with("argocd.argoproj.io/tracking-id", "keys:coder.com/CoderProvisioner:team-a/ci");
    none.with("a.yaml", under_argo).gate(&none).exits(1).says("1 to delete");
}

#[test]
fn real_helm_does_what_both_plans_say_and_a_selector_leaves_out_another_release() {
    let (world, folder, prefix) = (&*WORLD, Folder::new(), unique("helm"));
    let mut site = Site::new(world, Generation::Today, &[]);
    let key = |name: &str| provisioner(&format!("{prefix}-{name}")).set("metadata/labels/release", "keys");
    site.provision(&key("foreign").set("metadata/labels/release", "other"));
    folder.write("keys/Chart.yaml", "{apiVersion: v2, name: keys, version: 1.0.0}");
    let text = |manifests: &[Value]| manifests.iter().map(|it| format!("---\n{it}\n")).collect::<String>();
    let base = text(&[key("hooked"), key("kept").with(KEEP.0, KEEP.1), key("pruned")]);
    let head = text(&[key("hooked").with("helm.sh/hook", "post-install")]);
    let namespace = site.team.namespace.clone();
    let mut deploy = |manifests: &str| {
        folder.write("keys/templates/all.yaml", manifests);
        world
            .plane
            .helm_in(
                &namespace,
                "helm",
                &["upgrade", "--install", "keys", folder.join("keys").to_str().unwrap()],
            )
            .ok();
        site.operator.settle();
    };
    deploy(&base);
    let (base_file, head_file) = (folder.write("base.yaml", &base), folder.write("head.yaml", &head));
    let plan = |more: &str| world.cli(&format!("plan {} -n {namespace} -o json {more}", head_file.display()));
    let effects = |plan: Run| {
        Vec::from_iter(plan.json()["changes"].as_array().unwrap().iter().map(|it| it["effect"].clone()))
    };
    assert_eq!(effects(plan(&format!("--base {}", base_file.display()))), ["delete", "none", "delete"]);
    assert_eq!(effects(plan("--prune -l release=keys")), ["delete", "none", "delete"]);
    plan("--prune").says("foreign");
    plan("--prune -l =(").exits(2).says("expected");

    deploy(&head);
    let is_there = |name| world.coder.find("provisioner-key", &format!("{prefix}-{name}")).is_some();
    assert_eq!(["foreign", "hooked", "kept", "pruned"].map(is_there), [true, false, true, false]);
}
