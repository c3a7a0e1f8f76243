//! The five checks, against real RBAC.

use crate::prelude::*;

#[test]
fn the_adopter_role_grants_adoption_in_one_namespace() {
    let (here, elsewhere) = (team(&[]).by(EDITOR), team(&[]).by(EDITOR));
    let (name, id) = existing_template(&WORLD);
    here.apply(adopter("a", &name, &id)).refused("adopt-forbidden").says("coder-lifecycle-adopter");
    here.by_admin()
        .kubectl(&format!("create rolebinding adopt --clusterrole=coder-lifecycle-adopter --user={EDITOR}"))
        .ok();
    elsewhere.apply(adopter("a", &name, &id)).refused("adopt-forbidden");
    eventually("the binding counts", || here.dry_run(&adopter("a", &name, &id)).is_ok());
    assert!(WORLD.ownership("template", &id).is_null(), "a dry run wrote a record");

    here.apply(adopter("a", &name, &id)).ok().says("Warning: the controller will write");
    let record = WORLD.await_condition(("template", &id), "Bound", "True");
    let uid = &here.get("Template", "a")["metadata"]["uid"];
    let holder = json!({ "group": "example.com", "kind": "Template", "namespace": here.namespace, "name": "a", "uid": uid });
    assert_eq!(record["spec"]["holder"], holder);
    assert_eq!(
        (record.text("spec/origin"), record.text("spec/requestedBy"), condition(&record, "Verified")),
        ("Adopted", EDITOR, "True")
    );
    WORLD
        .admin
        .kubectl(&format!("get coderownership prod.template.{id}"))
        .ok()
        .says("BOUND")
        .says(&name)
        .says(&here.namespace);
}

#[test]
fn rbac_can_grant_adoption_to_a_group_for_one_name() {
    let (team, (name, id)) = (team(&[]).by(EDITOR), existing_template(&WORLD));
    let rule = json!({ "apiGroups": ["example.com"], "resources": ["templates"], "resourceNames": ["allowed"], "verbs": ["adopt"] });
    team.by_admin().apply(json!({ "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": { "name": "one" }, "rules": [rule] })).ok();
    team.by_admin().kubectl("create rolebinding one --role=one --group=migrators").ok();
    team.kubectl_with("create --as-group=migrators", adopter("other", &name, &id)).refused("adopt-forbidden");
    team.kubectl_with("create --as-group=migrators", adopter("allowed", &name, &id)).ok();
}

#[test]
fn another_tenant_can_neither_adopt_nor_learn() {
    let (outsider, (name, id)) = (WORLD.namespace("team-b", &[]), existing_template(&WORLD));
    outsider.apply(adopter("a", &name, &id)).refused("tenant");
    let ask = |id: &str| outsider.create(&adopter("a", "guess", id).set("spec/organization", "globex"));
    assert_eq!(ask(&id).refused("not-found").err.replace(&id, NOBODYS_ID), ask(NOBODYS_ID).err);
    WORLD.namespace("unlisted", &[]).apply(template("a")).refused("tenant");
    assert!(WORLD.ownership("template", &id).is_null());
}

#[test]
fn a_restored_object_gets_the_adopt_line_and_passes_with_it() {
    let (team, name) = (team(&[]), unique("restored"));
    let id = WORLD.coder.add("workspace", &name, "acme");
    team.apply(workspace(&name, "alice")).refused("exists").says(&format!("coder.com/adopt: {id}"));
    team.apply(workspace(&name, "bob").with(ADOPT, &id)).refused("identity");
    team.apply(workspace(&name, "alice").with(ADOPT, &id)).ok();
}

#[test]
fn creating_an_existing_object_gives_already_exists() {
    let (team, (name, id)) = (team(&[]), existing_template(&WORLD));
    team.create(&adopter("a", &name, &id)).ok();
    let record = WORLD.await_condition(("template", &id), "Bound", "True");
    for copy in [adopter("a", &name, &id), adopter("a", &name, &id).without(ADOPT)] {
        team.kubectl_with("create", copy).exits(1).says("AlreadyExists");
    }
    assert_eq!(WORLD.ownership("template", &id), record);
}

#[test]
fn a_status_write_cannot_aim_a_controller_at_another_key() {
    let (team, name) = (team(&[]), unique("key"));
    let victim = WORLD.coder.add("provisioner-key", &unique("victim"), "acme");
    team.create(&provisioner(&name)).ok();
    let write = |user: &str, status: Value| team.by(user).set_status("CoderProvisioner", &name, status);
    write(ADOPTER, json!({ "provisionerKeyName": "victim" })).refused("status-forbidden");
    write(EDITOR, json!({ "provisionerKeyID": victim })).refused("adopt-forbidden");
    write(ADOPTER, json!({ "provisionerKeyID": victim })).refused("identity");
    write(CONTROLLER, json!({ "provisionerKeyName": name, "provisionerKeyID": uuid::Uuid::new_v4() })).ok();
}

#[test]
fn a_second_attempt_gets_the_id_to_record() {
    let (team, name) = (team(&[]).by(CONTROLLER), unique("attempted"));
    team.create(&template(&name)).ok();
    team.set_status("Template", &name, json!({ "createAttemptTime": "1" })).ok();
    let id = WORLD.coder.add("template", &name, "acme");
    team.set_status("Template", &name, json!({ "createAttemptTime": "2" }))
        .refused("ambiguous-create")
        .says(&id);
    team.set_status("Template", &name, json!({ "id": id })).ok();
    assert_eq!(WORLD.await_condition(("template", &id), "Bound", "True")["spec"]["origin"], "Created");
}
