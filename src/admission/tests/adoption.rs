use serde_json::{Value, json};

use super::*;
use crate::coder::fake::ACME_ID;
use crate::model::TargetType;

fn tenant(entry: Value) -> Sim {
    Sim::configured(
        json!({ "tenants": [entry.set("namespaces", json!(["team-a"])).set("deployment", "prod")] }),
    )
}

#[test]
fn the_checks_run_in_order_and_the_first_failure_ends_them() {
    let sim = &mut Sim::new();
    let id = sim.coder.template("docker");
    let outsider = || adopter("a", "wrong", NOBODYS_ID).set("spec/organization", "globex");
    sim.by(EDITOR).create(outsider()).refused("adopt-forbidden");
    sim.by(ADOPTER).create(outsider()).refused("tenant");
    sim.create(adopter("a", "wrong", NOBODYS_ID)).refused("not-found");
    sim.create(adopter("a", "wrong", &id)).refused("identity").says("\"docker\"");
    assert!(sim.cluster.ownerships.is_empty());
    assert_eq!(
        sim.create(adopter("a", "Docker", &id)).warned("will write").stamps(),
        "retain/implied manage/default"
    );
    sim.create(adopter("b", "docker", &id.to_uppercase())).refused("already-owned").says("Template \"a\"");
    sim.create(adopter("b", "docker", &id).with(RECONCILE, "observe")).ok();
    sim.create(adopter("c", "docker", &id).with(RECONCILE, "observe")).ok();
    assert_eq!(sim.ownership(&id).unwrap().spec.holder.name, "a");
}

#[test]
fn missing_deleting_and_another_tenants_read_the_same() {
    let sim = &mut Sim::new();
    let (theirs, deleting) = (sim.coder.add(TargetType::Template, "a", "globex"), sim.coder.template("a"));
    sim.coder.target(&deleting).deleting = true;
    let messages = [NOBODYS_ID, &theirs, &deleting]
        .map(|id| sim.create(adopter("a", "a", id)).refused("not-found").message.replace(id, ""));
    assert!(messages.iter().all(|message| *message == messages[0]));
}

#[test]
fn no_message_names_another_namespaces_object() {
    let sim = &mut Sim::new();
    let id = sim.coder.template("docker");
    sim.create(adopter("secret", "docker", &id).set("metadata/namespace", "team-a-hidden")).ok();
    for (rival, code) in [(adopter("b", "docker", &id), "already-owned"), (template("docker"), "exists")] {
        let message = sim.create(rival).refused(code).says("another namespace").message.clone();
        assert!(!message.contains("secret") && !message.contains("hidden"), "{message}");
    }
}

#[test]
fn with_no_tenant_adoption_is_refused_and_names_are_not_checked() {
    let sim = &mut Sim::configured(json!({ "tenants": [] }));
    let id = sim.coder.template("a");
    sim.create(adopter("a", "a", &id)).refused("tenant");
    sim.create(template("a")).ok();
    sim.record("a", "id", id).ok();
    sim.by(EDITOR).edit("a", |it| it.with(RECONCILE, "observe")).ok();
    sim.edit("a", |it| it.without(RECONCILE)).ok();
}

#[test]
fn a_tenant_lists_organizations_by_name_default_or_id() {
    let cases = [
        ("acme", "ACME", true),
        ("acme", ACME_ID, true),
        (ACME_ID, "acme", true),
        (ACME_ID, "globex", false),
    ];
    let defaults = [
        ("default", "", true),
        ("default", "coder", true),
        ("coder", "default", true),
        ("default", "Default", false),
    ];
    let nil = [("acme", "00000000-0000-0000-0000-000000000000", false), ("acme", "", false)];
    for (listed, declared, is_covered) in cases.into_iter().chain(defaults).chain(nil) {
        let outcome = tenant(json!({ "organizations": [listed] }))
            .create(template("a").set("spec/organization", declared));
        assert_eq!(
            outcome.codes,
            if is_covered { vec![] } else { vec!["tenant"] },
            "{declared} under {listed}"
        );
    }
}

#[test]
fn a_tenant_limits_owners_control_planes_urls_and_deployment_wide_targets() {
    let sim = &mut tenant(json!({ "organizations": ["acme"], "owners": ["bob"] }));
    let alices = sim.coder.add(TargetType::Workspace, "dev", "acme");
    sim.create(workspace("dev", "alice").with(ADOPT, &alices)).refused("tenant");
    sim.create(workspace("dev", "bob").with(ADOPT, &alices)).refused("not-found");
    sim.create(workspace("dev", "me")).refused("tenant").says("must be named");
    Sim { coder: std::mem::take(&mut sim.coder), ..Sim::new() }
        .create(workspace("dev", "bob").with(ADOPT, &alices))
        .refused("identity");

    sim.create(proxy("p", "https://coder.example.com")).refused("tenant").says("deploymentWide");
    let sim = &mut tenant(json!({ "deploymentWide": true }));
    sim.create(proxy("p", "https://CODER.example.com:443/")).ok();
    sim.create(proxy("q", "https://coder.example.com.evil.test")).refused("tenant");
    sim.create(proxy("q", "").with(ADOPT, NOBODYS_ID)).refused("tenant").says("coderURL");
    sim.create(proxy("q", "")).ok();

    let sim = &mut tenant(json!({ "organizations": ["acme"], "controlPlane": "coder" }));
    sim.create(provisioner("a")).ok();
    sim.create(provisioner("b").set("spec/controlPlaneRef/name", "other")).refused("tenant");
}

#[test]
fn entries_that_name_two_deployments_give_none() {
    let entry =
        |deployment| json!({ "namespaces": ["team-*"], "deployment": deployment, "organizations": ["acme"] });
    let other = json!({ "other": { "url": "https://other.example.com", "tokenFile": "t" } });
    let sim =
        &mut Sim::configured(json!({ "deployments": other, "tenants": [entry("prod"), entry("other")] }));
    sim.create(template("a")).refused("tenant").says("name none for it, or several");
}

#[test]
fn every_way_to_take_a_target_is_an_adopt_request() {
    let sim = &mut Sim::new();
    let (id, other) = (sim.coder.template("docker"), sim.coder.template("java"));
    sim.create(adopter("pending", "docker", &id)).ok();
    sim.create(adopter("watcher", "java", &other).with(RECONCILE, "observe")).ok();
    sim.create(template("plain")).ok();
    let requests: [(&str, &dyn Fn(Value) -> Value); 5] = [
        ("plain", &|it| it.with(ADOPT, &other)),
        ("plain", &|it| it.set("status/id", other.as_str())),
        ("pending", &|it| it.with(ADOPT, &other)),
        ("pending", &|it| it.set("spec/name", "java")),
        ("watcher", &|it| it.without(RECONCILE)),
    ];
    for (name, request) in &requests {
        sim.by(EDITOR).edit(name, request).refused("adopt-forbidden");
    }
    for (name, request) in &requests[..4] {
        sim.by(ADOPTER).edit(name, request).refused("identity");
    }
    sim.edit("plain", |it| it.set("status/id", "nonsense")).refused("invalid-value");
    sim.edit("watcher", requests[4].1).ok();
    assert_eq!(sim.ownership(&other).unwrap().spec.holder.name, "watcher");
}

#[test]
fn a_new_adopt_must_agree_with_the_recorded_id_which_outranks_an_unchanged_one() {
    let sim = &mut Sim::new();
    let id = sim.coder.template("a");
    sim.create(adopter("a", "a", &id)).ok();
    sim.record("a", "id", id.as_str()).ok();
    sim.record("a", "id", NOBODYS_ID).ok();
    assert!(sim.ownership(&id).unwrap().is_released() && !sim.ownership(NOBODYS_ID).unwrap().is_released());
    sim.edit("a", |it| it.without(ADOPT)).ok();
    sim.edit("a", |it| it.with(ADOPT, &id)).refused("identity").says("another ID");
}

#[test]
fn undoing_needs_only_the_requester_check_and_a_pause_not_even_that() {
    let sim = &mut Sim::new();
    let id = sim.coder.template("a");
    sim.create(adopter("a", "a", &id)).ok();
    sim.record("a", "id", id.as_str()).ok();
    sim.by(EDITOR).edit("a", |it| it.with(RECONCILE, "observe")).ok();
    sim.by(ADOPTER).create(adopter("b", "a", &id)).refused("already-owned");
    sim.by(EDITOR).edit("a", |it| it.without(RECONCILE)).ok();
    sim.coder.is_down = true;
    let undoings: [fn(Value) -> Value; 3] =
        [|it| it.with(DELETION, "delete"), |it| it.without(ADOPT), |it| it.set("status/id", Value::Null)];
    for undo in undoings {
        sim.by(EDITOR).edit("a", undo).refused("adopt-forbidden");
        sim.by(ADOPTER).edit("a", undo).ok();
    }
}

#[test]
fn a_system_object_or_an_outage_is_never_adopted() {
    let sim = &mut Sim::new();
    let id = sim.coder.template("a");
    sim.coder.target(&id).system = Some("built in");
    sim.create(adopter("a", "a", &id)).refused("identity");
    assert!(!sim.create(template("a")).refused("exists").message.contains(&id));
    sim.coder.is_down = true;
    sim.dry_run = true;
    sim.create(adopter("a", "a", NOBODYS_ID)).refused("unavailable");
}

#[test]
fn a_managing_objects_recorded_id_or_name_counts_without_a_record() {
    let sim = &mut Sim::new();
    let (by_id, by_name) = (sim.coder.template("renamed"), sim.coder.template("named"));
    sim.preexisting(template("recorder").set("status/id", by_id.to_uppercase()));
    sim.preexisting(template("named").set("spec/organization", ACME_ID));
    sim.create(adopter("a", "renamed", &by_id)).refused("already-owned");
    sim.create(adopter("a", "named", &by_name)).refused("already-owned");
}

#[test]
fn a_shared_name_is_no_adoption() {
    let sim = &mut Sim::new();
    let id = sim.coder.template("docker");
    sim.create(template("Docker")).refused("exists").says(&format!("coder.com/adopt: {id}"));
    sim.create(template("docker").with(RECONCILE, "observe")).ok();
    sim.edit("docker", |it| it.without(RECONCILE)).refused("exists");
    sim.create(template("first")).ok();
    sim.create(template("second").set("spec/name", "FIRST")).refused("exists").says("Template \"first\"");
    sim.edit("first", |it| it.set("spec/name", "docker")).refused("exists");
    sim.edit("first", |it| it.set("spec/organization", "globex")).refused("tenant");
    let own = sim.coder.template("renamed-in-coder");
    sim.record("first", "id", own).ok();
    sim.edit("first", |it| it.set("spec/name", "renamed-in-coder")).ok();
}

#[test]
fn another_tenants_workspace_of_the_same_name_keeps_its_id_to_itself() {
    let sim = &mut Sim::new();
    let id = sim.coder.add(TargetType::Workspace, "dev", "globex");
    let message = sim.create(workspace("dev", "alice")).refused("exists").message.clone();
    assert!(!message.contains(&id) && !message.contains("globex"));
}

#[test]
fn the_name_check_fails_closed_but_for_dry_runs() {
    let sim = &mut Sim::new();
    sim.coder.is_down = true;
    sim.create(template("a")).refused("unavailable");
    sim.dry_run = true;
    sim.create(template("a")).warned("dry run");
}

#[test]
fn creating_an_existing_object_is_left_to_fail_by_itself() {
    let sim = &mut Sim::new();
    let (id, other) = (sim.coder.template("a"), sim.coder.template("other"));
    sim.create(adopter("a", "a", &id)).ok();
    let records = sim.cluster.ownerships.clone();
    for copy in [adopter("a", "a", &id), template("a"), adopter("a", "other", &other)] {
        sim.create(copy).ok();
    }
    assert_eq!(sim.cluster.ownerships, records);
    sim.create(adopter("a", "other", NOBODYS_ID)).refused("not-found");
}

#[test]
fn a_write_that_never_lands_is_undone_and_a_retry_replaces_it() {
    let sim = &mut Sim::new();
    let (fresh, released) = (sim.coder.template("fresh"), sim.coder.template("released"));
    sim.create(adopter("first", "released", &released)).ok();
    sim.delete("first").ok();
    let before = sim.ownership(&released).unwrap().spec.clone();
    sim.loses_writes = true;
    for (name, id) in [("fresh", &fresh), ("released", &released)] {
        sim.create(adopter(name, name, id)).ok();
        sim.create(adopter(name, name, id)).ok();
        sim.create(adopter("rival", name, id)).refused("already-owned");
    }
    sim.two_minutes_pass();
    let after = sim.ownership(&released).unwrap();
    assert!(sim.ownership(&fresh).is_none() && after.is_released() && after.spec == before);
}

#[test]
fn of_two_creates_of_one_name_the_stored_one_ends_up_as_the_holder() {
    let sim = &mut Sim::new();
    let id = sim.coder.template("a");
    sim.loses_writes = true;
    let earlier = sim.create(adopter("a", "a", &id)).ok();
    sim.create(adopter("a", "a", &id)).ok();
    sim.store(&earlier);
    sim.two_minutes_pass();
    assert_eq!(sim.ownership(&id).unwrap().spec.holder.uid, earlier.text("metadata/uid"));
}

#[test]
fn the_role_to_ask_for_has_the_releases_name() {
    let mut sim = Sim::new();
    sim.config.release = "guard".into();
    sim.by(EDITOR)
        .create(adopter("a", "a", NOBODYS_ID))
        .refused("adopt-forbidden")
        .says("ClusterRole guard-adopter");
}
