//! What version 0.1.0 stored, and the values that it took, under today's chart and program.
//!
//! `fixtures/0.1.0/stored.json.in` holds objects as that version wrote them, with a CA that was made for this test alone.

use crate::prelude::*;

fn fixture(name: &str) -> String {
    std::fs::read_to_string(project(&format!("tests/suite/fixtures/0.1.0/{name}"))).unwrap()
}

#[test]
fn what_the_first_release_stored_and_accepted_still_works() {
    let mut values: Value = serde_saphyr::from_str(&fixture("chart-defaults.yaml")).unwrap();
    let world = &World::prepare(json!({}));
    json_patch::merge(&mut values, &world.values.lock());
    *world.values.lock() = values;
    let mut config: Value = serde_saphyr::from_str(&fixture("config.yaml")).unwrap();
    config["deployments"] = world.values.lock()["config"]["deployments"].take();
    world.values.lock()["config"] = config;

    let mut stored = fixture("stored.json.in");
    let of_kinds = |stored: &str, kinds: &[&str]| -> Vec<Value> {
        serde_json::from_str::<Vec<Value>>(stored)
            .unwrap()
            .into_iter()
            .filter(|it| kinds.contains(&it.text("kind")))
            .collect()
    };
    let api = |object: &Value| world.admin.within(object.text("metadata/namespace"));
    let now = |object: &Value| api(object).get(object.text("kind"), object.text("metadata/name"));
    for object in of_kinds(&stored, &["Namespace", "Template", KEY]) {
        let created = api(&object).create(&object).ok().json();
        api(&object)
            .set_status(object.text("kind"), object.text("metadata/name"), object["status"].clone())
            .ok();
        // Stamps have no field manager, but here they were part of the manifest.
        api(&object)
            .patch(
                object.text("kind"),
                object.text("metadata/name"),
                json!({ "metadata": { "managedFields": [{}] } }),
            )
            .ok();
        stored = stored.replace(object.text("metadata/uid"), created.text("metadata/uid"));
    }
    world.install();
    for object in of_kinds(&stored, &["Secret", "CoderOwnership"]) {
        api(&object).create(&object).ok();
    }
    let ownerships = of_kinds(&stored, &["CoderOwnership"]);
    for target in ownerships.iter().map(|it| &it["spec"]["target"]) {
        let of = if target["type"] == "template" { "template" } else { "provisioner-key" };
        world.coder.add_with(of, target.text("name"), "acme", |item| item.id = target.text("id").into());
    }
    world.add_replicas(1);
    world.wait_until_enforced();

    let (team, id) =
        (world.admin.within("team-a").by(ADOPTER), |of, name| world.coder.find(of, name).unwrap());
    eventually("the old records have been checked", || {
        ["adopted", "released"].iter().all(|it| world.coder.calls("GET", &id("template", it)) > 0)
    });
    team.patch("Template", "created", json!({ "spec": { "description": "edited" } })).ok();
    for object in of_kinds(&stored, &["Template", KEY, "Secret", "CoderOwnership"]) {
        let parts = |it: &Value| {
            json!([
                it["metadata"]["annotations"],
                it["data"],
                it["status"],
                it["spec"]["holder"],
                // The leader notes which database has the target.
                it["spec"]["target"].clone().set("deploymentID", Value::Null)
            ])
        };
        assert_eq!(parts(&now(&object)), parts(&object));
    }
    let registration = world.admin.get("ValidatingWebhookConfiguration", NAME);
    assert_eq!(
        registration.text("webhooks/0/clientConfig/caBundle"),
        of_kinds(&stored, &["Secret"])[0].text("data/ca.crt")
    );

    world.cli("audit").ok().says("0 findings, 1 retained target");
    team.patch(KEY, "key", json!({}).set("spec/tags/size", "large")).refused("would-delete");
    team.annotate("Template", "created", DELETION, "delete").refused("locked");
    for name in ["adopted", "created"] {
        team.create(&adopter("rival", name, &id("template", name))).refused("already-owned");
    }
    team.create(&adopter("successor", "released", &id("template", "released"))).ok();
}
