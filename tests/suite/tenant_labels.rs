//! Tenant entries that select Namespaces by label, and the right that guards those labels.

use reqwest::Method;

use crate::prelude::*;

const LABELLER: &str = "labeller";

fn labelled(name: &str, labels: Value) -> Value {
    namespace(name, &[]).set("metadata/labels", labels)
}

/// Every way for a user who may write Namespaces to enter, leave or change a tenant.
fn attempts(user: &Api) -> Vec<Run> {
    let relabel =
        |name: &str, labels: Value| user.patch("Namespace", name, json!({}).set("metadata/labels", labels));
    let finalize = user.get("Namespace", "outside").set("metadata/labels/team", "acme");
    let generated = labelled("", json!({ "team": "acme" })).set("metadata/generateName", "new-");
    vec![
        user.create(&labelled("new", json!({ "team": "acme" }))),
        user.create(&generated),
        user.create(&labelled("lab-new", json!({ "lab": "anything" }))),
        relabel("outside", json!({ "team": "acme" })),
        relabel("outside/status", json!({ "team": "acme" })),
        user.call(Method::PUT, "/api/v1/namespaces/outside/finalize", Some(&finalize)),
        user.kubectl_with("apply --server-side", labelled("outside", json!({ "team": "acme" }))),
        relabel("inside", json!({ "team": "globex" })),
        relabel("inside", json!({ "team": "nobody" })),
        relabel("inside", json!({ "team": null })),
        relabel("inside/status", json!({ "team": null })),
        relabel("inside", json!({ "frozen": "" })),
        user.call(Method::PUT, "/api/v1/namespaces/inside", Some(&namespace("inside", &[]))),
    ]
}

#[test]
fn labels_choose_the_tenant_and_only_an_assigner_may_change_them() {
    let entry = |selector: Value, organization: &str| json!({ "namespaceSelector": selector, "deployment": "prod", "organizations": [organization] });
    let expression = |key: &str, operator: &str| json!([{ "key": key, "operator": operator }]);
    let tenants = json!([
        entry(
            json!({ "matchLabels": { "team": "acme" }, "matchExpressions": expression("frozen", "DoesNotExist") }),
            "acme"
        ),
        entry(json!({ "matchLabels": { "team": "globex" } }), "globex"),
        entry(json!({ "matchExpressions": expression("lab", "Exists") }), "default")
            .set("namespaces", json!(["lab-*"])),
    ]);
    let world = &World::prepare(json!({ "config": { "tenants": tenants } }));
    world.install();
    world.add_replicas(1);
    world.wait_until_enforced();
    let (admin, user) = (&world.admin, &world.admin.by(LABELLER));
    let resources = "--resource=namespaces,namespaces/status,namespaces/finalize";
    admin.kubectl(&format!("create clusterrole {LABELLER} --verb=get,create,update,patch {resources}")).ok();
    admin
        .kubectl(&format!("create clusterrolebinding {LABELLER} --clusterrole={LABELLER} --user={LABELLER}"))
        .ok();
    admin.create(&labelled("inside", json!({ "team": "acme" }))).ok();
    eventually("the user may create Namespaces", || user.create(&namespace("outside", &[])).is_ok());
    // Every verb inside a namespace does not include the choice of its tenant.
    admin
        .within("outside")
        .kubectl(&format!("create rolebinding all --clusterrole=cluster-admin --user={LABELLER}"))
        .ok();
    attempts(user)
        .iter()
        .for_each(|run| _ = run.refused("tenant").says("assign-tenant").never_says("globex"));
    user.create(&labelled("not-a-lab", json!({ "lab": "yes", "team": "nobody" }))).ok();

    // A label counts at once, with no upgrade.
    let (inside, outside) = (admin.within("inside"), admin.within("outside"));
    outside.create(&template("a")).refused("tenant").says("a tenant's label");
    let (name, id) = existing_template(world);
    inside.create(&adopter("a", &name, &id)).ok();
    inside.create(&template("b").set("spec/organization", "globex")).refused("tenant");
    admin
        .kubectl(&format!(
            "create clusterrolebinding assigner --clusterrole={NAME}-tenant-assigner --user=assigner"
        ))
        .ok();
    admin
        .kubectl(&format!(
            "create clusterrolebinding assigner-labels --clusterrole={LABELLER} --user=assigner"
        ))
        .ok();
    eventually("the assigner may", || {
        admin.by("assigner").kubectl("label namespace outside team=acme").is_ok()
    });
    outside.create(&adopter("a", &name, &id)).refused("already-owned");
    outside.create(&template("new")).ok();
    inside.create(&template("new")).refused("exists");
    world.cli("audit").ok();
    let backup = world.cli("backup -n outside");
    admin.kubectl("label namespace outside team-").ok();
    outside.create(&template("later")).refused("tenant");
    world.cli("audit").exits(1).says("no tenant entry covers");
    Run::of(world.cli_command().args(["restore", "-"]), backup.ok().out.as_bytes()).ok();
    outside.create(&template("later")).ok();
    admin.kubectl("label namespace outside team-").ok();

    world.upgrade(json!({ "config": { "mode": "warn" } }));
    world.roll();
    attempts(user).iter().for_each(|run| _ = run.refused("tenant"));
    world.stop_replicas();
    attempts(user).iter().for_each(|run| _ = run.blocked());
    user.kubectl("label namespace inside cost-centre=7").ok();
    user.create(&labelled("unrelated", json!({ "team": "nobody" }))).ok();
}
