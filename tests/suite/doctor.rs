//! `doctor` as a pipeline's gate, and the causes that it names.

use crate::prelude::*;
use crate::support::coder::WEBHOOK_TOKEN;

#[test]
fn a_healthy_installation_passes_in_warn_mode_too() {
    WARN_WORLD.cli("doctor").ok().says("pass  enforcement").never_says("FAIL");
}

#[test]
fn doctor_names_the_true_cause() {
    let world = &World::prepare(json!({}));
    world.values.lock()["config"]["deployments"]["prod"].as_object_mut().unwrap().remove("tokenFile");
    world.values.lock()["config"]["tenants"] = json!([
        { "namespaces": ["default"], "deployment": "prod", "organizations": ["acmee"] },
        { "namespaces": ["taem-*"], "deployment": "prod", "organizations": ["acme"] },
    ]);
    world.install();
    world.add_replicas(1);
    world.wait_until_enforced();
    let doctor = || world.cli("doctor").exits(1).says("FAIL  token prod").clone();

    doctor().says("set tokens.prod.secretName").says("no namespace matches tenants[1]").says("pass  rbac");
    world.upgrade(json!({ "tokens": { "prod": { "secretName": "coder-prod" } } }));
    doctor().says("put the token into the Secret coder-lifecycle/coder-prod");
    world
        .admin
        .kubectl(&format!("create secret generic coder-prod --from-literal=token={WEBHOOK_TOKEN}"))
        .ok();
    world.mount_volumes();
    doctor().says("has no organization \"acmee\"").says("correct that name").never_says("put a");

    let selector =
        r#"[{"op":"add","path":"/webhooks/1/namespaceSelector","value":{"matchLabels":{"a":"b"}}}]"#;
    world
        .admin
        .kubectl(&format!("patch validatingwebhookconfiguration {NAME} --type=json -p {selector}"))
        .ok();
    doctor().says("FAIL  registration").says("added a selector to the webhook \"namespaces.lifecycle");

    // Every right that the chart grants is missed once it is gone.
    let roles = [
        ("clusterrole", NAME, NAME),
        ("clusterrole", "coder-lifecycle-secrets", NAME),
        ("role", NAME, NAME),
        ("role", "coder-lifecycle-cleanup-records", OPERATOR_NAMESPACE),
    ];
    let mut granted = Vec::new();
    for (kind, name, namespace) in roles {
        let api = world.admin.within(namespace);
        let role = api.kubectl(&format!("get {kind} {name} -o json")).ok().json();
        for rule in role["rules"].as_array().unwrap() {
            for (verb, resource) in rule["verbs"].as_array().unwrap().iter().flat_map(|verb| {
                rule["resources"].as_array().unwrap().iter().map(move |resource| (verb, resource))
            }) {
                granted.push(format!("{verb} {resource}").replace('"', ""));
            }
        }
        api.kubectl(&format!("delete {kind} {name}")).ok();
    }
    let report = world.cli("doctor");
    granted.iter().for_each(|right| _ = report.exits(1).says("FAIL  rbac").says(right));
}
