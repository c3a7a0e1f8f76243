//! `coder-lifecycle plan`.

use std::collections::BTreeMap;
use std::process::Command;

use crate::prelude::*;
use crate::support::built;
use crate::support::process::Folder;

fn documents(manifests: impl IntoIterator<Item = Value>) -> String {
    manifests.into_iter().map(|it| format!("---\n{it}\n")).collect()
}

fn plan_offline(base: &str, head: &str, arguments: &[&str]) -> Run {
    let folder = Folder::new();
    let mut command = Command::new(built(NAME));
    command.env("KUBECONFIG", folder.join("absent")).args(["plan", "-", "-n", "team-a", "--base"]);
    command.arg(folder.write("base.yaml", base)).arg("--config").arg(project("examples/config.yaml"));
    Run::of(command.args(arguments), head.as_bytes())
}

/// What the plan says will happen in Coder, by the object's name.
fn predictions(plan: &Run) -> BTreeMap<String, String> {
    let describe = |change: &Value| {
        let outcome = match change.text("effect") {
            _ if change["refused"] == true => format!("refused {}", change.text("findings/0/code")),
            "keep" | "adopt" => "none".to_owned(),
            effect => effect.to_owned(),
        };
        (change.text("object").rsplit('/').next().unwrap().to_owned(), outcome)
    };
    plan.json()["changes"].as_array().unwrap().iter().map(describe).collect()
}

fn effects(plan: &Run) -> Vec<Value> {
    let row = |it: &Value| json!([it["object"], it["effect"], it["target"]]);
    plan.json()["changes"].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn both_plans_agree_with_what_a_real_apply_does_in_coder() {
    let runs = [(Generation::Today, "apply"), (Generation::February, "apply --server-side")];
    let world = &*OPERATOR_WORLD;
    for (generation, apply) in runs {
        let (mut site, folder, prefix) = (Site::new(world, generation, &[]), Folder::new(), unique("plan"));
        let key = |name: &str| provisioner(&format!("{prefix}-{name}"));
        let (retained, tagged) =
            (|name| key(name).with(DELETION, "retain"), |name| key(name).set("spec/tags/size", "large"));
        let renamed = |it: Value, name: &str| it.set("spec/key/name", format!("{prefix}-{name}-2"));
        let changes = [
            (Some(key("same")), Some(key("same")), "none"),
            (Some(key("labelled")), Some(key("labelled").set("metadata/labels/a", "b")), "none"),
            (None, Some(key("new")), "create"),
            (None, Some(key("new-twin").set("spec/key/name", format!("{prefix}-new"))), "refused exists"),
            (None, Some(key("twin").set("spec/key/name", format!("{prefix}-same"))), "refused exists"),
            (None, Some(key("typo").with(DELETION, "Retain")), "refused invalid-value"),
            (None, Some(key("foreign").set("spec/organizationName", "globex")), "refused tenant"),
            (
                Some(retained("tagged")),
                Some(tagged("tagged").with(DELETION, "retain")),
                "refused would-delete",
            ),
            (
                Some(retained("rotated")),
                Some(tagged("rotated").with(DELETION, "retain").with(ALLOW_LOSS, "larger")),
                "replace",
            ),
            (Some(tagged("untagged")), Some(key("untagged")), "replace"),
            (Some(key("lax")), Some(renamed(key("lax"), "lax")), "replace"),
            (Some(retained("safe")), Some(renamed(retained("safe"), "safe")), "refused would-delete"),
            (Some(retained("sly")), Some(renamed(key("sly"), "sly")), "refused would-delete"),
            (
                Some(retained("freed")),
                Some(renamed(key("freed").with(DELETION, "delete"), "freed")),
                "replace",
            ),
            (Some(key("detached")), Some(retained("detached").with(DETACH, "true")), "none"),
            (Some(key("pruned")), None, "delete"),
            (Some(retained("kept")), None, "none"),
        ];
        let name_of = |old: &Option<Value>, new: &Option<Value>| {
            old.as_ref().or(new.as_ref()).unwrap().text("metadata/name").to_owned()
        };
        let base = folder.write("base.yaml", documents(changes.iter().filter_map(|it| it.0.clone())));
        let head = folder.write("head.yaml", documents(changes.iter().filter_map(|it| it.1.clone())));
        site.team.kubectl(&format!("{apply} -f {}", base.display())).ok();
        site.operator.settle();

        let values = folder.write("values.json", world.values.lock().to_string());
        let plan = |more: &str| {
            world.cli(&format!("plan {} -n {} -o json {more}", head.display(), site.team.namespace))
        };
        let before = coder_items(&world.coder);
        let (offline, online) =
            (plan(&format!("--base {} --config {}", base.display(), values.display())), plan("--prune"));
        plan("--fail-on=delete")
            .exits(1)
            .says("hold 2 applied objects that the manifests lack")
            .never_says("pruned");
        let expected: BTreeMap<_, _> =
            changes.iter().map(|(old, new, outcome)| (name_of(old, new), (*outcome).to_owned())).collect();
        assert_eq!(
            (predictions(offline.exits(1)), predictions(online.exits(1))),
            (expected.clone(), expected)
        );
        assert_eq!(effects(&offline), effects(&online));

        for (old, new, outcome) in &changes {
            let (name, recorded) =
                (name_of(old, new), |site: &Site, name| recorded_id(&site.team.get(KEY, name)).to_owned());
            let id = recorded(&site, &name);
            assert!(old.is_none() || before.iter().any(|it| it.1 == id), "the plan changed {name}");
            let run = new
                .as_ref()
                .map_or_else(|| site.team.delete(KEY, &name), |it| site.team.kubectl_with(apply, it));
            site.operator.settle();
            let now = recorded(&site, &name);
            let happened = match (id.is_empty() || world.coder.has(&id), now != id && world.coder.has(&now)) {
                (true, false) if !run.is_ok() => format!("refused {}", run.codes().join(" ")),
                (true, false) => "none".into(),
                (true, true) => "create".into(),
                (false, true) => "replace".into(),
                (false, false) => "delete".into(),
            };
            assert_eq!(happened, *outcome, "{name}");
        }
    }
}

#[test]
fn objects_in_a_namespace_that_does_not_exist_yet_are_planned_too() {
    let name = unique("team-a-planned");
    let input = documents([namespace(&name, LOCKED), template("a"), template("b").with(DELETION, "delete")]);
    let plan = Run::of(WORLD.cli_command().args(["plan", "-", "-o", "json", "-n", &name]), input.as_bytes());
    assert_eq!(
        json!(predictions(plan.exits(1).says("do not exist yet"))),
        json!({ "a": "create", "b": "refused locked" })
    );
    assert!(WORLD.admin.get("Namespace", &name).is_null());
}

#[test]
fn removing_a_namespace_deletes_what_is_still_in_it_and_fail_on_gates_that() {
    let (space, key) = (|annotations| namespace("team-a", annotations), provisioner("ci"));
    let (base, head) = (documents([space(&[]), key.clone()]), documents([key.clone()]));
    insta::assert_snapshot!("text", plan_offline(&base, &head, &[]).ok().out);
    plan_offline(&base, &head, &["--fail-on=replace,delete"]).exits(1);
    plan_offline(&base, &base, &["--fail-on=replace,delete"]).ok().says("Plan: 1 with no effect.");
    plan_offline(&base, &head, &["--fail-on=destroy"]).exits(2).says("replace");
    plan_offline(&documents([space(RETAINING), key]), &head, &[])
        .exits(1)
        .says("Namespace/team-a")
        .says("[would-delete]");
    // A manifest that is merely invalid is not a deletion.
    let unquoted = base.replace(r#""name":"ci""#, r#""name":"ci","annotations":{"coder.com/detach":true}"#);
    plan_offline(&base, &unquoted, &[]).exits(1).says("[invalid-value]").says("Plan: 1 refused.");
    plan_offline(&base, "kind: [", &[]).exits(2).says("<stdin>:1");
    plan_offline("coder.com: [", &base, &[]).ok().says("base.yaml is not valid");
}

#[test]
fn pausing_resuming_and_adopting_have_the_effects_that_the_webhook_gives_them() {
    let paused = |name| template(name).with(RECONCILE, "observe");
    let base = documents([
        template("pauses"),
        paused("resumes"),
        paused("takes").with(ADOPT, NOBODYS_ID),
        template("left").with(DELETION, "retain"),
    ]);
    let head = documents([
        paused("pauses"),
        template("resumes"),
        template("takes").with(ADOPT, NOBODYS_ID),
        adopter("successor", "other", NOBODYS_ID),
    ]);
    let plan = plan_offline(&base, &head, &["-o", "json"]);
    let effects: Vec<Value> = effects(plan.ok()).iter().map(|it| it[1].clone()).collect();
    assert_eq!(effects, ["keep", "none", "none", "adopt", "adopt"]);
}

#[test]
fn users_text_stays_text_in_markdown_and_the_comment_fits() {
    let hostile = "a`|<img src=x>@everyone [x](y)\n```\n# b";
    let base = documents([provisioner("ci"), template("same")]);
    let head =
        documents([template("same"), template("odd").set("spec/name", hostile).with(DELETION, hostile)]);
    insta::assert_snapshot!("markdown", plan_offline(&base, &head, &["-o", "markdown"]).exits(1).out);
    let many = documents((0..2000).map(|n| template(&format!("new-{n}"))));
    let long = plan_offline(&base, &many, &["-o", "markdown"]);
    assert!(
        long.ok()
            .says("2 to delete, 2000 to create")
            .says("`team-a/CoderProvisioner/ci` | **delete**")
            .says("no room for")
            .out
            .len()
            < 65_536
    );
}

#[test]
fn fail_on_does_not_pass_what_the_plan_cannot_see() {
    let folder = Folder::new();
    let plan = |config: Value, base: &[(&str, String)], head: &[(&str, String)]| {
        let [base, head] = [base, head].map(|files| {
            let side = unique("side");
            files.iter().for_each(|(name, text)| drop(folder.write(&format!("{side}/{name}"), text)));
            folder.join(&side)
        });
        let mut command = Command::new(built(NAME));
        command.args(["plan", "-n", "team-a", "--fail-on=delete,replace"]).arg(head).arg("--base").arg(base);
        Run::of(command.arg("--config").arg(folder.write("config.yaml", config.to_string())), b"")
    };
    let config: Value = serde_saphyr::from_str(include_str!("../../examples/config.yaml")).unwrap();
    let key = [("key.yaml", provisioner("ci").with(DELETION, "retain").to_string())];
    plan(config.clone(), &[("key.yaml", "coder.com: [".into())], &key).exits(1).says("is not valid");

    let renamed = [("key.yaml", provisioner("other").set("spec/key/name", "ci").to_string())];
    let (config, lax) = (config.set("mode", "warn"), provisioner("ci").to_string());
    plan(config.clone(), &key, &[key[0].clone(), ("b.yaml", renamed[0].1.clone())])
        .exits(1)
        .says("1 refused")
        .says("[exists]");
    plan(config, &[("key.yaml", lax)], &renamed).exits(1).says("1 refused");
}

#[test]
fn a_base_inside_the_head_is_kept_apart() {
    let folder = Folder::new();
    let plan = |base: &str, head: &str| {
        let mut command = Command::new(built(NAME));
        command.current_dir(folder.path()).args(["plan", "--fail-on=delete,replace", "--base", base, head]);
        Run::of(&mut command, b"")
    };
    folder.write("repository/kept.yaml", provisioner("kept").to_string());
    folder.write("repository/base/all.yaml", documents([provisioner("kept"), provisioner("ci")]));
    folder.write("repository/.hidden/ci.yaml", provisioner("ci").to_string());
    plan("repository/base", "repository").exits(1).says("1 to delete").says("Skipped 1 ignored path");
}

#[test]
fn an_annotated_object_of_another_kind_gets_the_same_answer_as_from_check() {
    let retained = |it: Value| it.with(DELETION, "retain").to_string();
    let unknown = retained(template("a").set("kind", "Widget"));
    plan_offline(&unknown, &unknown, &[]).ok().says("is --config missing").never_says("is not valid");
    let aggregated =
        template("a").set("kind", "CoderTemplate").set("apiVersion", "aggregation.coder.com/v1alpha1");
    plan_offline("---\n", &retained(aggregated), &[]).exits(1).says("[unsupported]");
}

#[test]
fn prune_finds_the_last_object_of_a_namespace() {
    let team = team(&[]);
    team.apply(provisioner(&unique("last"))).ok();
    let rest = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "rest" } });
    let plan = |rest: Value, more: &[&str]| {
        let mut command = WORLD.cli_command();
        command.args(["plan", "-", "--prune", "--fail-on=delete"]).args(more);
        Run::of(&mut command, rest.to_string().as_bytes())
    };
    plan(rest.clone(), &["-n", &team.namespace]).exits(1).says("1 to delete");
    let mut kubeconfig: Value =
        serde_saphyr::from_str(&std::fs::read_to_string(&WORLD.admin.kubeconfig).unwrap()).unwrap();
    kubeconfig["contexts"][0]["context"]["namespace"] = team.namespace.as_str().into();
    let kubeconfig = WORLD.plane.folder.write(&unique("kubeconfig"), kubeconfig.to_string());
    plan(rest.clone(), &["--kubeconfig", kubeconfig.to_str().unwrap()]).exits(1).says("1 to delete");
    plan(rest.set("metadata/namespace", team.namespace.as_str()), &[]).exits(1).says("1 to delete");
}
