use serde_json::{Value, json};

use super::*;

const ATTEMPT: &str = "createAttemptTime";

#[test]
fn only_a_controller_changes_recorded_fields_or_starts_an_attempt() {
    let sim = &mut Sim::new();
    sim.create(provisioner("key")).ok();
    sim.create(template("a")).ok();
    sim.edit("key", |it| it.set("status/provisionerKeyName", "victim"))
        .refused("status-forbidden")
        .says("/status/provisionerKeyName");
    sim.edit("a", |it| it.set("status/createAttemptTime", "1")).refused("status-forbidden");
    sim.edit("a", |it| it.set("status/phase", "unrelated")).ok();
    sim.record("key", "provisionerKeyName", "key").ok();
    sim.record("a", ATTEMPT, "1").ok();
    let clear = |it: Value| it.set("status/createAttemptTime", Value::Null);
    sim.by(EDITOR).edit("a", clear).refused("adopt-forbidden");
    sim.by(ADOPTER).edit("a", clear).ok();
}

#[test]
fn a_mistaken_list_takes_any_writer_for_the_controller() {
    let write = |controllers: Value| {
        let sim = &mut Sim::configured(json!({ "controllers": controllers }));
        sim.create(provisioner("key")).ok();
        sim.by(EDITOR).edit("key", |it| {
            it.set("status", json!({ "provisionerKeyID": NOBODYS_ID, "provisionerKeyName": "key" }))
        })
    };
    write(json!([])).refused("status-forbidden");
    write(json!(["misspelt"])).warned("nobody in `controllers`");
}

#[test]
fn no_attempt_starts_under_observe_or_a_pending_adoption() {
    let sim = &mut Sim::new();
    let id = sim.coder.template("adopter");
    sim.create(template("observer").with(RECONCILE, "observe")).ok();
    sim.create(template("adopter").with(ADOPT, &id)).ok();
    sim.record("observer", ATTEMPT, "1").refused("conflict");
    sim.record("adopter", ATTEMPT, "1").refused("conflict");
}

#[test]
fn an_ambiguous_attempt_is_fenced_until_coder_says_that_the_name_is_free() {
    let sim = &mut Sim::new();
    sim.create(template("a")).ok();
    sim.record("a", ATTEMPT, "1").ok();
    sim.record("a", ATTEMPT, 2).ok();
    sim.coder.is_down = true;
    sim.record("a", ATTEMPT, "3").refused("unavailable");
    sim.coder.is_down = false;
    let id = sim.coder.template("a");
    sim.record("a", ATTEMPT, "3").refused("ambiguous-create").says(&id);
    sim.edit("a", |it| it.set("spec/name", "b")).refused("ambiguous-create").says(&id);
    sim.coder.is_down = true;
    sim.by(CONTROLLER).edit("a", |it| it.set("status", json!({ "id": id, ATTEMPT: "4" }))).ok();
    assert_eq!(sim.ownership(&id).unwrap().spec.holder.name, "a");
}

#[test]
fn a_controllers_id_is_refused_only_for_anothers_target_or_against_the_adoption() {
    let sim = &mut Sim::new();
    let id = sim.coder.template("owner");
    sim.create(template("owner").with(ADOPT, &id)).ok();
    sim.create(template("thief")).ok();
    sim.create(template("observer").with(RECONCILE, "observe")).ok();
    sim.record("thief", "id", id.replace('-', "")).refused("already-owned");
    sim.record("observer", "id", id.as_str()).ok();
    sim.record("owner", "id", NOBODYS_ID).refused("identity");
    sim.record("owner", "id", id).ok();
    sim.record("thief", "id", "not a UUID").ok();
}
