//! What kubectl users see when an annotation is wrong.

use reqwest::Method;

use crate::prelude::*;

#[test]
fn a_typo_is_refused_with_403_and_its_code_reaches_the_audit_log_the_log_and_the_metrics() {
    let (team, name) = (team(&[]), unique("typo"));
    let typo = provisioner(&name).with(DELETION, "Retain").set("spec/key/name", "only-in-the-body");
    team.apply(&typo)
        .refused("invalid-value")
        .says("(Forbidden)")
        .says("did you mean \"retain\"? [invalid-value]");
    team.create(&typo).exits(403);

    let is_audited = |event: &Value| {
        event["objectRef"]["name"] == *name
            && event["annotations"]["objects.lifecycle.coder.com/codes"] == "invalid-value"
    };
    eventually("the audit log has the code", || WORLD.plane.audit_log().iter().any(is_audited));
    let is_logged =
        |line: &Value| line["name"] == *name && line["codes"] == "invalid-value" && line["user"] == ADOPTER;
    eventually("a replica logs it", || {
        WORLD.replicas.lock().iter().any(|it| it.logged("decision").iter().any(is_logged))
    });
    let labels =
        ["hook=\"validate\"", "kind=\"CoderProvisioner\"", "outcome=\"denied\"", "code=\"invalid-value\""];
    let replicas = WORLD.replicas.lock();
    assert!(replicas.iter().map(|it| it.metric("decisions_total", &labels)).sum::<f64>() >= 2.0);
    for log in replicas.iter().map(|it| it.process.log()) {
        assert!(!log.contains("only-in-the-body") && !log.contains(crate::support::coder::WEBHOOK_TOKEN));
    }
}

#[test]
fn a_destructive_write_is_warned_of_and_logged_with_its_effect_target_and_changes() {
    let (team, name) = (team(&[(DELETION, "retain")]), unique("logged"));
    team.kubectl_with("apply --server-side", provisioner(&name)).ok();
    let id = WORLD.coder.add("provisioner-key", &name, "acme");
    team.by(CONTROLLER).set_status("CoderProvisioner", &name, json!({ "provisionerKeyID": id })).ok();
    team.kubectl_with("apply --server-side", provisioner(&name).with(RECONCILE, "Manage"))
        .refused("invalid-value")
        .says(&format!("CoderProvisioner \"{name}\" in namespace \"{}\": ", team.namespace));
    let changed = provisioner(&name).with(DELETION, "delete").set("spec/tags/only-in-the-body", "x");
    for verb in ["apply --server-side --dry-run=server", "apply --server-side"] {
        team.kubectl_with(verb, &changed)
            .ok()
            .says(&format!("Warning: this replaces provisioner-key \"{name}\""));
    }
    let is_logged = |line: &Value| {
        (line.text("effect"), line.text("target"), line.text("target_id")) == ("replace", &name, &id)
            && line.text("changes").starts_with("coder.com/deletion-policy: \"retain\" -> \"delete\"")
    };
    eventually("a replica logs it", || {
        WORLD.replicas.lock().iter().any(|it| it.logged("decision").iter().any(is_logged))
    });
    let audit = WORLD.cli(&format!("audit -n {} -o json", team.namespace)).json();
    assert_eq!(audit["onDelete"], json!({ "delete": 1, "keep": 0, "none": 0, "refused": 0 }));
}

#[test]
fn a_refused_apply_with_force_deletes_nothing() {
    let (team, name) = (team(&[]), unique("forced"));
    team.apply(template(&name)).ok();
    let before = team.get("Template", &name);
    team.kubectl_with("apply --force", template(&name).with(DELETION, "Retain")).refused("invalid-value");
    assert_eq!(team.get("Template", &name), before);
}

#[test]
fn a_namespace_is_judged_through_status_and_finalize_too() {
    let name = team(&[]).namespace;
    for subresource in ["", "/status", "/finalize"] {
        let bad = WORLD.admin.get("Namespace", &name).with(DELETION, "Retain");
        WORLD
            .admin
            .call(Method::PUT, &format!("/api/v1/namespaces/{name}{subresource}"), Some(&bad))
            .refused("invalid-value");
    }
    WORLD.admin.kubectl(&format!("annotate namespace {name} {LOCKS}=deletion-policy")).refused("conflict");
}

#[test]
fn a_label_with_the_name_of_an_annotation_is_refused() {
    let (team, name) = (team(&[]), unique("labelled"));
    team.create(&template(&name)).ok();
    team.kubectl(&format!("label template {name} {DELETION}=retain")).refused("invalid-key");
    WORLD
        .admin
        .kubectl(&format!("label namespace {} {DELETION}=retain", team.namespace))
        .refused("invalid-key");
}

#[test]
fn check_and_the_api_server_agree_on_every_code_that_needs_no_look_up() {
    let key = unique("key");
    let key_id = WORLD.coder.add("provisioner-key", &key, "acme");
    let fresh = || template(&unique("agreed"));
    let locked = &[(DELETION, "retain"), (LOCKS, "deletion-policy")][..];
    let cases: [(&[_], Value, &[&str]); _] = [
        (&[], fresh(), &[]),
        (locked, fresh(), &[]),
        (&[(RECONCILE, "observe")], fresh(), &[]),
        (&[], fresh().with(DELETION, "Orphan"), &["invalid-value"]),
        (&[], fresh().with(ADOPT, "true").with("coder.io/detach", "true"), &["invalid-value", "invalid-key"]),
        (&[], fresh().set("metadata/labels", json!({ RECONCILE: "observe" })), &["invalid-key"]),
        (&[], fresh().with(DETACH, "true"), &[]),
        (&[], proxy("held", "").with(DETACH, "true").with(DELETION, "retain"), &["conflict"]),
        (&[(RECONCILE, "observe")], fresh().with(DELETION, "delete"), &["conflict"]),
        (locked, fresh().with(DELETION, "delete"), &["locked"]),
        (&[], provisioner("observer").with(RECONCILE, "observe"), &["unsupported"]),
        (&[], provisioner(&key).with(ADOPT, &key_id), &["would-delete"]),
        (&[], fresh().set("spec/organization", "globex"), &["tenant"]),
        (&[], provisioner(&key).with(ADOPT, &key_id).set("spec/organizationName", "globex"), &["tenant"]),
        (
            &[],
            namespace("bad", &[(DETACH, "true"), (LOCKS, "reconcile-policy")]),
            &["invalid-key", "conflict"],
        ),
    ];
    for (annotations, object, expected) in cases {
        let team = team(annotations);
        let input = format!("{}\n---\n{object}", namespace(&team.namespace, annotations));
        let arguments =
            ["check", "--config=examples/config.yaml", "--output=json", "-n", &team.namespace, "-"];
        let offline = Run::of(WORLD.cli_command().args(arguments), input.as_bytes()).json();
        let mut offline_codes: Vec<&str> =
            offline["findings"].as_array().unwrap().iter().map(|it| it.text("code")).collect();
        let online = team.by_admin().create(&object);
        assert_eq!(online.codes(), expected, "{object}");
        offline_codes.sort_by_key(|code| expected.iter().position(|it| it == code));
        assert_eq!(offline_codes, expected, "{object}");
        if expected.is_empty() {
            let policy = |name| {
                format!(
                    "{}/{}",
                    offline["objects"][0][name].text("value"),
                    offline["objects"][0][name].text("source")
                )
            };
            assert_eq!(
                online.ok().json().stamps(),
                format!("{} {}", policy("deletionPolicy"), policy("reconcilePolicy"))
            );
        }
    }
}
