//! A folder that something renders is refused, and the plan of the rendered output shows what the change does.

use super::*;
use crate::support::tool;

const WEB: &str = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}}";

fn flux(name: &str, path: &str) -> Value {
    let spec = json!({ "path": path, "prune": true, "interval": "10m", "sourceRef": { "kind": "GitRepository", "name": "repo" } });
    json!({ "apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization", "metadata": { "name": name, "namespace": "flux-system" }, "spec": spec })
}

fn deployer(version: &str, kind: &str, spec: Value) -> Value {
    json!({ "apiVersion": version, "kind": kind, "metadata": { "name": "keys" }, "spec": spec })
}

impl Commit {
    /// The folder gets exit status 2 and the command that renders it.
    #[track_caller]
    fn assert_refused(&self, next: &Self, command: &str) {
        self.gate(next).exits(2).says(&format!("`{command}")).never_says("Plan:");
    }

    /// The output of a renderer that is run at the top of this commit.
    fn rendered(&self, program: &str, arguments: &str) -> String {
        let folder = Folder::new();
        self.0.iter().for_each(|(name, text)| drop(folder.write(name, text)));
        let mut command = Command::new(tool(program));
        Run::of(command.current_dir(folder.path()).args(arguments.split(' ')), b"").ok().out.clone()
    }

    fn gate_rendered(&self, next: &Self, program: &str, arguments: &str) -> Run {
        let [base, head] = [self, next].map(|side| commit("all.yaml", side.rendered(program, arguments)));
        base.gate_in("all.yaml", &head)
    }
}

fn kustomized(key: Value) -> Commit {
    commit("apps/key.yaml", key)
        .with("apps/web.yaml", WEB)
        .with("apps/kustomization.yaml", "resources:\n- key.yaml\n- web.yaml\n")
}

#[test]
fn a_key_that_is_commented_out_of_a_kustomization_goes() {
    for (policy, status, outcome) in [("delete", 1, "1 to delete."), ("retain", 0, "1 to keep.")] {
        let base = kustomized(provisioner("ci").with(DELETION, policy));
        let next = base.edited("apps/kustomization.yaml", "- key", "# - key");
        base.assert_refused(&next, "kubectl kustomize branch/apps`");
        base.gate_rendered(&next, "kubectl", "kustomize apps")
            .exits(status)
            .says(&format!("Plan: {outcome}"));
    }
}

#[test]
fn a_template_that_is_renamed_into_a_helper_goes() {
    let base = commit("keys/Chart.yaml", "{apiVersion: v2, name: keys, version: 1.0.0}")
        .with("keys/templates/web.yaml", WEB)
        .with("keys/templates/ci.yaml", provisioner("ci"));
    let next = base.without("keys/templates/ci.yaml").with("keys/templates/_ci.yaml", provisioner("ci"));
    base.assert_refused(&next, "helm template RELEASE branch/keys");
    base.gate_in("keys/templates", &next).exits(2).says("helm template");
    base.gate_rendered(&next, "helm", "template keys").exits(1).says("1 to delete");
}

#[test]
fn a_key_that_a_nested_sourceignore_or_a_flux_path_drops_goes() {
    let base = commit("clusters/keys.yaml", flux("keys", "./apps"))
        .with("apps/web.yaml", WEB)
        .with("apps/team/key.yaml", provisioner("ci").set("metadata/namespace", "team-a"));
    let next = base.with("apps/team/.sourceignore", "key.yaml");
    let build = "build kustomization keys --path ./apps --kustomization-file";
    base.assert_refused(&next, &format!("flux {build} branch/clusters/keys.yaml --dry-run`"));
    base.gate_rendered(
        &base.without("apps/team/key.yaml"),
        "flux",
        &format!("{build} clusters/keys.yaml --dry-run"),
    )
    .exits(1)
    .says("1 to delete");

    let instance = |path: &str| {
        deployer("fluxcd.controlplane.io/v1", "FluxInstance", json!({ "sync": { "path": path } }))
    };
    let base = commit("apps/key.yaml", provisioner("ci")).with("instance.yaml", instance("apps"));
    base.assert_refused(&base.with("instance.yaml", instance("other")), "kubectl kustomize");
}

#[test]
fn every_other_renderer_is_refused_on_either_side() {
    let plain = commit("apps/key.yaml", provisioner("ci"));
    let selecting = json!({ "generators": [{ "git": {}, "selector": { "matchLabels": { "a": "b" } } }] });
    for (name, content, command) in [
        (
            "set.yaml",
            deployer("argoproj.io/v1alpha1", "ApplicationSet", selecting).to_string(),
            "argocd app manifests",
        ),
        (
            "app.yaml",
            deployer("argoproj.io/v1alpha1", "Application", json!({})).to_string(),
            "argocd app manifests keys",
        ),
        (
            "release.yaml",
            deployer("helm.toolkit.fluxcd.io/v2", "HelmRelease", json!({})).to_string(),
            "helm template keys",
        ),
        ("helmfile.yaml.gotmpl", "releases: {{ .Values.all }}".into(), "helmfile template --file"),
        ("apps/Kustomization", "resources: [".into(), "kubectl kustomize"),
    ] {
        plain.assert_refused(&plain.with(name, &content), command);
        plain.with(name, &content).assert_refused(&plain, command);
    }
    let base = kustomized(provisioner("ci"));
    base.gate_in("apps/kustomization.yaml", &base).exits(2).says("kubectl kustomize");
}

#[test]
fn a_deployer_that_goes_is_the_blind_spot_of_rendered_input() {
    let rendered = |manifests: &[&Value]| {
        commit("all.yaml", String::from_iter(manifests.iter().map(|one| format!("---\n{one}\n"))))
    };
    let (key, web, keys) =
        (provisioner("ci"), serde_saphyr::from_str::<Value>(WEB).unwrap(), flux("keys", "./apps"));
    let base = rendered(&[&key, &keys]);
    base.gate_in("all.yaml", &rendered(&[&key, &keys.clone().set("spec/interval", "5m")])).ok();
    for next in [rendered(&[&key]), rendered(&[&key, &flux("renamed", "./apps")])] {
        base.gate_in("all.yaml", &next).exits(1).says("Blind spot: flux-system/Kustomization/keys goes");
    }
    rendered(&[&web, &keys]).gate_in("all.yaml", &rendered(&[&web])).ok();
}

#[test]
fn an_empty_file_or_pipe_is_an_error_and_nothing_is_said_in_another_way() {
    let folder = Folder::new();
    folder.write("key.yaml", provisioner("ci").to_string());
    folder.write("failed.yaml", "\n");
    std::fs::create_dir(folder.join("empty")).unwrap();
    let plan = |words: &str| {
        let mut command = Command::new(built(NAME));
        Run::of(
            command.current_dir(folder.path()).args(["plan", "--fail-on=delete"]).args(words.split(' ')),
            b"",
        )
    };
    for words in [
        "failed.yaml --base key.yaml",
        "key.yaml --base failed.yaml",
        "- --base key.yaml",
        "/dev/stdin --base key.yaml",
    ] {
        plan(words).exits(2).says("is empty");
    }
    for nothing in ["/dev/null", "empty"] {
        plan(&format!("{nothing} --base key.yaml")).exits(1).says("1 to delete");
        plan(&format!("key.yaml --base {nothing}")).ok().says("1 to create");
    }
    folder.write("huge.yaml", "a: b\n".repeat(1_000_001));
    plan("huge.yaml --base key.yaml").exits(2).says("more than 1000000 lines");
}

#[test]
fn a_manifest_that_kustomize_keeps_local_is_left_out_however_that_is_spelt() {
    let base = kustomized(provisioner("ci"));
    let local = provisioner("ci").with("config.kubernetes.io/local-config", "True").with(DELETION, "Retain");
    assert!(!base.with("apps/key.yaml", &local).rendered("kubectl", "kustomize apps").contains(KEY));
    commit("a.yaml", provisioner("ci")).gate(&commit("a.yaml", &local)).exits(1).says("Plan: 1 to delete.");
    Run::of(Command::new(built(NAME)).args(["check", "-"]), local.to_string().as_bytes())
        .ok()
        .says("0 governed objects");
}

/// The job's own steps, in a repository whose last commit changes a key's tag.
#[test]
fn the_pull_request_job_of_the_guide_fails_the_gate_with_each_renderer() {
    let guide = std::fs::read_to_string(project("docs/guides/gitops.md")).unwrap();
    let workflow = guide
        .split("```yaml\n")
        .find(|block| block.starts_with("# .github"))
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let job = serde_saphyr::from_str::<Value>(workflow).unwrap()["jobs"]["plan"].take();
    let step = job["steps"].as_array().unwrap().iter().find(|step| step["name"] == "Plan").unwrap();
    let rows =
        guide.lines().filter_map(|line| line.strip_prefix("| ")?.split_once(" | `")?.1.strip_suffix("` |"));
    let commands = Vec::from_iter(
        rows.filter(|row| ["kubectl", "helm", "flux"].iter().any(|program| row.starts_with(program))),
    );
    assert!(commands.len() == 3 && commands.contains(&job.text("env/RENDER")), "{commands:?}");

    for command in commands {
        let folder = Folder::new();
        for (side, size) in [("base", "small"), ("head", "large")] {
            let key =
                provisioner("ci").set("metadata/namespace", "team-a").set("spec/tags/size", size).to_string();
            folder.write(&format!("{side}/apps/prod/key.yaml"), &key);
            folder.write(&format!("{side}/apps/prod/kustomization.yaml"), "resources: [key.yaml]");
            folder.write(&format!("{side}/clusters/prod/apps.yaml"), flux("apps", "./apps/prod").to_string());
            folder.write(&format!("{side}/keys/Chart.yaml"), "{apiVersion: v2, name: keys, version: 1.0.0}");
            folder.write(&format!("{side}/keys/templates/key.yaml"), &key);
            folder.write(&format!("{side}/prod.yaml"), "{}");
        }
        let folders =
            [built(NAME), tool("flux")].map(|program| program.parent().unwrap().display().to_string());
        let mut shell = Command::new("bash");
        shell
            .env("PATH", format!("{}:{}", folders.join(":"), std::env::var("PATH").unwrap()))
            .env("RENDER", command);
        Run::of(shell.current_dir(folder.path()).args(["-e", "-c", step.text("run")]), b"").exits(1);
        assert!(
            std::fs::read_to_string(folder.join("plan.md")).unwrap().contains("| **replace** |"),
            "{command}"
        );
    }
    let folder = Folder::new();
    Run::of(
        Command::new(tool("actionlint")).arg("-shellcheck=").arg(folder.write("plan.yaml", workflow)),
        b"",
    )
    .ok();
}
