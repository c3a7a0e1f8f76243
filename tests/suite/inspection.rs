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
        ("refused", "namespace")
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
        team.create(&object("CoderWorkspaceProxy", &format!("proxy-{n}"), json!({}))).ok();
    }
    let audit = format!("audit -n {}", team.namespace);
    WORLD.cli(&audit).ok().says(&id).says("260 governed objects: 0 findings, 1 retained target");

    WORLD.admin.annotate("Namespace", &team.namespace, DELETION, "retain").ok();
    WORLD.cli(&audit).exits(1).says("CoderWorkspaceProxy/proxy-259").says("less-safe");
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
