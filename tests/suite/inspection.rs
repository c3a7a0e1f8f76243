//! `explain`, `audit` and LifecycleStatus.

use crate::prelude::*;

#[test]
fn explain_says_what_a_delete_does_and_why() {
    let (team, (name, id)) = (team(&[(DELETION, "retain")]), existing_template(&WORLD));
    let (key, lax) = (unique("key"), unique("lax"));
    team.create(&adopter("adopted", &name, &id)).ok();
    team.create(&template(&lax).with(DELETION, "delete")).ok();
    team.create(&provisioner(&key).set("metadata/finalizers", json!([KEY_CLEANUP]))).ok();
    let explain = |words: &str| WORLD.cli(&format!("explain {words} -n {}", team.namespace));

    explain("template/adopted")
        .ok()
        .says("retain (implied)")
        .says(&id)
        .says("adopted by \"adopter\"")
        .says("Deleting this object keeps");
    explain(&format!("templates.example.com/{lax}"))
        .ok()
        .says("delete (object)")
        .says("Deleting this object deletes");
    let report = explain(&format!("CoderProvisioner/{key} -o json")).ok().json();
    assert_eq!(
        (report.text("onDelete/effect"), report.text("deletionPolicy/source")),
        ("keeps", "namespace")
    );
    team.create(&object("CoderWorkspaceProxy", "proxy", json!({}))).ok();
    explain("coderworkspaceproxy/proxy").ok().says("no finalizer to guard").never_says("keeps");
    explain("template/absent").exits(2).says("has no Template");
    explain("codertemplate/any").exits(2).says("not a governed kind");
}

#[test]
fn kubeconfig_and_context_flags_work_and_so_does_the_kubectl_plugin() {
    let (team, name) = (team(&[]), unique("plugin"));
    team.create(&template(&name)).ok();
    let folder = crate::support::process::Folder::new();
    std::os::unix::fs::symlink(crate::support::built(NAME), folder.join("kubectl-coder_lifecycle")).unwrap();
    let plugin = |words: &str| {
        let mut command = team.kubectl_command();
        Run::of(
            command
                .env("PATH", folder.path())
                .env("KUBECONFIG", folder.join("absent"))
                .arg(NAME)
                .args(words.split(' ')),
            b"",
        )
    };
    let explain =
        format!("explain template/{name} -n {} --kubeconfig {}", team.namespace, team.kubeconfig.display());
    plugin(&format!("{explain} --context test")).ok().says("delete (default)");
    plugin(&format!("{explain} --context absent")).exits(2).says("absent");
    plugin("audit").exits(2).says("found no cluster");
    plugin("--help").ok().says("Usage: kubectl coder-lifecycle");
}

#[test]
fn audit_pages_through_a_namespace_and_lists_what_was_retained() {
    let (team, (name, id)) = (team(&[]), existing_template(&WORLD));
    team.create(&adopter("gone", &name, &id)).ok();
    WORLD.await_condition(("template", &id), "Bound", "True");
    team.delete("Template", "gone").ok();
    WORLD.await_condition(("template", &id), "Bound", "False");
    for n in 0..260 {
        team.create(
            &object("CoderWorkspaceProxy", &format!("proxy-{n}"), json!({})).with(DELETION, "delete"),
        )
        .ok();
    }
    let audit = format!("audit -n {}", team.namespace);
    WORLD.cli(&audit).ok().says(&id).says("260 governed objects: 0 findings, 1 retained target");

    WORLD.admin.patch("Namespace", &team.namespace, namespace(&team.namespace, LOCKED)).ok();
    WORLD
        .cli(&audit)
        .exits(1)
        .says("CoderWorkspaceProxy/proxy-0, proxy-1, proxy-10 and 257 more   less-safe")
        .says(&format!("run: coder-lifecycle audit --fix -n {}\n", team.namespace));
    let report = WORLD.cli(&format!("{audit} -o json")).exits(1).json();
    assert_eq!(
        (report["findings"].as_array().unwrap().len(), report.text("retained/0/target/id")),
        (260, id.as_str())
    );
    eventually("the status counts them", || {
        team.get("LifecycleStatus", "default")["status"]["findingCount"] == 260
    });
    assert_eq!(team.get("LifecycleStatus", "default")["status"]["findings"].as_array().unwrap().len(), 100);
}

#[test]
fn a_viewer_reads_their_namespaces_status_and_nothing_of_another_tenant() {
    let (ours, theirs) = (
        team(&[(DELETION, "retain"), (LOCKS, "deletion-policy")]),
        WORLD.namespace("team-b", &[(DELETION, "retain")]),
    );
    ours.create(&template(&unique("counted"))).ok();
    ours.by_admin().kubectl("create rolebinding view --clusterrole=view --user=viewer").ok();
    let read = |team: &Api, words: &str| team.by("viewer").kubectl(words);
    eventually("the viewer reads it", || {
        read(&ours, "get lifecyclestatus default -o yaml").out.contains("total: 1")
    });

    let stored = read(&ours, "get lifecyclestatus default -o json")
        .never_says("globex")
        .never_says("team-b")
        .never_says("team-a-*")
        .json();
    let status = &stored["status"];
    assert_eq!(status["defaults"]["deletionPolicy"], json!({ "value": "retain", "source": "namespace" }));
    assert_eq!((&status["locks"], &status["objects"]["retain"]), (&json!(["deletion-policy"]), &json!(1)));
    assert_eq!(
        status["tenants"],
        json!([{ "deployment": "prod", "organizations": ["acme"], "deploymentWide": false }])
    );
    read(&ours, "get lifecyclestatus").ok().says("DELETION").says("retain");
    for (team, words) in [
        (&theirs, "get lifecyclestatus"),
        (&ours, "get coderownerships"),
        (&WORLD.admin, "get configmaps"),
        (&ours, "delete lifecyclestatus default"),
    ] {
        read(team, words).exits(1).says("Forbidden");
    }

    let diagnosis = json!({ "apiVersion": stored["apiVersion"], "kind": "LifecycleStatus", "metadata": { "name": "doctor" }, "spec": {} });
    ours.by_admin().dry_run(&diagnosis).ok();
    ours.by_admin().patch("LifecycleStatus", "default", json!({ "status": { "locks": [] } })).ok();
    ours.create(&template("lowered").with(DELETION, "delete")).refused("locked");
    eventually("it is corrected", || ours.get("LifecycleStatus", "default")["status"] == *status);
    ours.by_admin().delete("LifecycleStatus", "default").ok();
    eventually("it is made again", || ours.get("LifecycleStatus", "default")["status"] == *status);
    eventually("an annotated namespace has one", || !theirs.get("LifecycleStatus", "default").is_null());
    WORLD.admin.annotate("Namespace", &theirs.namespace, DELETION, Value::Null).ok();
    eventually("it goes with the last annotation", || theirs.get("LifecycleStatus", "default").is_null());
}

#[test]
fn a_viewer_runs_explain_and_audit_and_learns_nothing_of_another_tenant() {
    let world = &*OPERATOR_WORLD;
    let (ours, elsewhere, name) =
        (world.namespace("team-a", &[]), world.namespace("team-a", &[]), unique("viewed"));
    ours.create(&finalized_provisioner(&name).with(DELETION, "retain")).ok();
    ours.create(&template("lax").set("spec/name", unique("lax")).with(DELETION, "delete")).ok();
    world.admin.patch("Namespace", &ours.namespace, namespace(&ours.namespace, LOCKED)).ok();
    ours.by_admin().kubectl("create rolebinding view --clusterrole=view --user=viewer").ok();
    eventually("the status is there", || ours.by("viewer").kubectl("get lifecyclestatus default").is_ok());
    let kubeconfig = world.plane.kubeconfig_of("viewer");
    let run = |words: &str| {
        let run = world.cli(&format!("{words} --kubeconfig {}", kubeconfig.display()));
        run.never_says("globex").never_says("team-b").never_says("team-a-*").clone()
    };
    run(&format!("explain coderprovisioner/{name} -n {}", ours.namespace))
        .ok()
        .says("because the webhook detaches the object first")
        .says("prod")
        .never_says("forbidden");
    run(&format!("audit -n {}", ours.namespace))
        .exits(1)
        .says("Template/lax")
        .says("less-safe")
        .never_says("forbidden");
    run(&format!("audit --fix -n {}", ours.namespace))
        .exits(1)
        .says("could not annotate it")
        .says("less-safe");
    run(&format!("audit -n {}", elsewhere.namespace)).exits(2).says("forbidden");
    run("audit").exits(2).says("name one namespace with -n");
}

#[test]
fn fix_raises_what_can_be_raised_and_lowers_nothing() {
    let (team, key) = (team(&[]), unique("key"));
    let named = |name: &str| template(name).set("spec/name", unique(name));
    for object in [
        named("inherits"),
        named("chose").with(DELETION, "delete"),
        named("safe").with(DELETION, "retain"),
        provisioner(&key),
    ] {
        team.create(&object).ok();
    }
    let stamps = || {
        ["inherits", "chose", "safe"].map(|name| team.get("Template", name).annotation(DELETION).to_owned())
    };
    let audit = |flags: &str| WORLD.cli(&format!("audit -n {} {flags}", team.namespace));
    WORLD.admin.annotate("Namespace", &team.namespace, DELETION, "retain").ok();
    eventually("the webhook has raised what is inherited", || audit("-o json").is_ok());
    assert_eq!(stamps(), ["retain", "delete", "retain"]);
    WORLD.admin.annotate("Namespace", &team.namespace, LOCKS, "deletion-policy").ok();
    audit("--fix --dry-run").exits(1).says("Template/chose: would get coder.com/deletion-policy=retain");
    assert_eq!(stamps(), ["retain", "delete", "retain"]);
    assert_eq!(audit("--fix -o json").ok().json()["fixes"].as_array().unwrap().len(), 1);
    assert_eq!(stamps(), ["retain"; 3]);
    WORLD.admin.patch("Namespace", &team.namespace, json!({}).with(DELETION, "delete")).ok();
    audit("--fix").ok().never_says("got");
    assert_eq!(stamps(), ["retain"; 3]);

    // A provisioner's controller ignores `observe`, so its finding has to stay.
    let locked = namespace(
        &team.namespace,
        &[(DELETION, "retain"), (RECONCILE, "observe"), (LOCKS, "reconcile-policy")],
    );
    WORLD.admin.patch("Namespace", &team.namespace, locked).ok();
    audit("--fix").exits(1).says(&format!("CoderProvisioner/{key}")).says("1 finding");
    assert_eq!(
        (stamps(), team.get("Template", "chose").annotation(RECONCILE)),
        (["retain"; 3].map(String::from), "observe")
    );
}

#[test]
fn audit_says_when_only_coder_can_tell_whether_an_object_is_inside_its_tenant() {
    let team = WARN_WORLD.namespace("team-a", &[]);
    team.create(&object("Template", &unique("unplaced"), json!({}))).ok().says("[tenant]");
    WARN_WORLD
        .cli(&format!("audit -n {}", team.namespace))
        .says("Could not tell whether the tenant covers 1 object");
}

#[test]
fn a_viewer_and_an_administrator_get_the_same_findings() {
    let (uncovered, team, name) =
        (WARN_WORLD.namespace("nobodys", &[]), WARN_WORLD.namespace("team-a", &[]), unique("shared"));
    uncovered.create(&template("a")).ok().says("[tenant]");
    for object in ["a", "b"] {
        team.create(&template(object).set("spec/name", name.as_str()).with(DELETION, "delete")).ok();
    }
    let as_viewer = format!(" --kubeconfig {}", WARN_WORLD.plane.kubeconfig_of("viewer").display());
    for (team, code) in [(uncovered, "tenant"), (team, "exists")] {
        team.by_admin().kubectl("create rolebinding view --clusterrole=view --user=viewer").ok();
        eventually("the finding is published", || {
            team.by("viewer").get("LifecycleStatus", "default").text("status/findings/0/code") == code
        });
        for flags in ["", &as_viewer] {
            let explain = format!("explain template/a -n {}{flags}", team.namespace);
            WARN_WORLD.cli(&explain).exits(1).says(&format!("[{code}]"));
        }
    }
}

#[test]
fn doctor_sees_a_cleanup_record_that_outlived_a_detach() {
    let world = &operator_world(json!({}), 1);
    let mut site = Site::new(world, Generation::Today, RETAINING);
    site.run(&on_control_plane(PROVIDER, "openai"));
    site.team.annotate(PROVIDER, "openai", DETACH, "true").ok();
    world.cli("doctor --uninstall").exits(1).says("FAIL  uninstall").says("CoderAIProvider/openai");
}
