use serde_json::{Value, json};

use super::*;

const RETAINING: &[(&str, &str)] = &[(DELETION, "retain")];

fn replaced(object: Value) -> Value {
    object.set("metadata/annotations", Value::Null)
}

#[test]
fn the_first_source_with_a_value_wins() {
    let sim = &mut Sim::new();
    assert_eq!(sim.create(template("default")).ok().stamps(), "delete/default manage/default");
    let owner = sim.stored["default"].clone();
    sim.in_namespace(RETAINING);
    assert_eq!(sim.create(template("namespace")).ok().stamps(), "retain/namespace manage/default");
    assert_eq!(sim.create(template("owner").owned_by(&[&owner])).ok().stamps(), "delete/owner manage/owner");
    let observer = template("implied").owned_by(&[&owner]).with(RECONCILE, "observe");
    assert_eq!(sim.create(observer).warned("nothing to observe").stamps(), "retain/implied observe/object");
    assert_eq!(
        sim.create(template("object").with(DELETION, "delete")).ok().stamps(),
        "delete/object manage/default"
    );
    let cautious = &mut Sim::configured(json!({ "defaults": { "reconcilePolicy": "observe" } }));
    assert_eq!(cautious.create(template("a")).ok().stamps(), "retain/implied observe/default");
}

#[test]
fn a_patch_applies_to_an_absent_an_empty_and_a_filled_map() {
    for annotations in [Value::Null, json!({}), json!({ "other": "kept" })] {
        let stored = Sim::new().create(template("a").set("metadata/annotations", annotations.clone())).ok();
        assert_eq!(stored.stamps(), "delete/default manage/default");
        assert_eq!(stored["metadata"]["annotations"]["other"], annotations["other"]);
    }
}

#[test]
fn owners_that_disagree_give_the_safer_value_and_never_their_adopt() {
    let sim = &mut Sim::new();
    let id = sim.coder.template("adopter");
    let (lax, safe) =
        (sim.create(template("lax")).ok(), sim.create(template("adopter").with(ADOPT, &id)).ok());
    let dependent = sim.create(template("shared").owned_by(&[&lax, &safe])).warned("owners disagree");
    assert_eq!(
        (dependent.stamps().as_str(), dependent.annotation(ADOPT)),
        ("retain/owner manage/owner", "-")
    );
}

#[test]
fn an_owner_that_is_missing_unstamped_or_another_has_no_value() {
    let sim = &mut Sim::new();
    let namesake = sim.create(template("namesake")).ok().set("metadata/uid", "another");
    let missing = template("missing").set("metadata/uid", "1");
    let unstamped = sim.preexisting(template("unstamped").with(DELETION, "delete"));
    let dependent = template("a").owned_by(&[&namesake, &missing, &unstamped]);
    assert_eq!(
        sim.in_namespace(RETAINING).create(dependent).ok().stamps(),
        "retain/namespace manage/default"
    );
}

#[test]
fn a_lock_is_a_floor_under_every_source() {
    let sim = &mut Sim::new();
    let owner = sim.create(template("older")).ok();
    sim.in_namespace(LOCKED);
    sim.create(template("a").with(DELETION, "delete")).refused("locked");
    assert_eq!(sim.create(template("a").owned_by(&[&owner])).ok().stamps(), "retain/namespace manage/owner");
    sim.edit("a", |it| it.with(DELETION, "delete")).refused("locked");
    assert_eq!(
        sim.edit("older", |it| it.set("spec/description", "x")).ok().stamps(),
        "delete/default manage/default"
    );
    let forged = template("b").with(DELETION, "delete").with(SOURCE, "deletion-policy=default");
    assert_eq!(sim.create(forged.clone()).ok().annotation(DELETION), "retain");
    sim.skips_mutator = true;
    sim.create(forged.set("metadata/name", "c")).refused("locked");
}

#[test]
fn a_kind_without_namespace_defaults_is_exempt() {
    let sim = &mut Sim::new();
    let test = |name| object("CoderTemplateTest", name, json!({}));
    assert_eq!(sim.in_namespace(LOCKED).create(test("a")).ok().stamps(), "delete/default manage/default");
    sim.create(test("b").with(DELETION, "delete")).ok();
}

#[test]
fn a_bad_namespace_never_falls_back_to_the_default() {
    let bad: [&[_]; 4] = [
        &[(DELETION, "Retain")],
        &[("coder.com/deletionPolicy", "retain")],
        &[(LOCKS, "all")],
        &[(LOCKS, "deletion-policy")],
    ];
    for annotations in bad {
        let outcome = Sim::new().in_namespace(annotations).create(template("a"));
        outcome.refused("invalid-namespace");
        assert_eq!(outcome.object.annotation(DELETION), "-");
    }
    Sim::new().in_namespace(bad[0]).create(template("a").with(DELETION, "retain")).ok();
}

#[test]
fn what_the_mutator_should_have_stamped_is_refused() {
    let sim = &mut Sim::new();
    sim.in_namespace(RETAINING).create(template("kept")).ok();
    sim.skips_mutator = true;
    sim.create(template("a")).refused("unstamped");
    sim.edit("kept", replaced).refused("unstamped");
    sim.in_namespace(&[]).create(template("a").with(RECONCILE, "observe")).refused("unstamped");
    sim.create(template("a")).ok();
}

#[test]
fn a_default_stamped_by_a_replica_with_other_defaults_passes() {
    let stamped = Sim::new().create(template("a")).ok();
    let newer = &mut Sim::configured(json!({ "defaults": { "reconcilePolicy": "observe" } }));
    newer.skips_mutator = true;
    newer.create(stamped).ok();
    newer.create(template("b")).refused("unstamped");
}

#[test]
fn stamps_stay_and_older_objects_stay_unstamped() {
    let sim = &mut Sim::new();
    sim.create(template("stamped")).ok();
    sim.preexisting(template("older"));
    sim.in_namespace(RETAINING);
    assert_eq!(sim.edit("stamped", replaced).ok().stamps(), "delete/default manage/default");
    assert_eq!(sim.edit("older", |it| it.set("spec/description", "x")).ok().stamps(), "-/- -/-");
}

#[test]
fn a_dropped_own_pause_ends_but_a_dropped_own_retain_does_not() {
    let sim = &mut Sim::new();
    sim.create(template("a").with(DELETION, "retain").with(RECONCILE, "observe")).ok();
    assert_eq!(
        sim.edit("a", replaced).warned("only writing \"delete\"").stamps(),
        "retain/object manage/default"
    );
    assert_eq!(sim.edit("a", |it| it.with(DELETION, "delete")).ok().stamps(), "delete/object manage/default");
    sim.in_namespace(RETAINING);
    assert_eq!(
        sim.edit("a", |it| it.without(DELETION)).warned("was removed").stamps(),
        "retain/namespace manage/default"
    );
}

#[test]
fn adding_observe_or_adopt_implies_retain_unless_delete_is_the_objects_own() {
    let sim = &mut Sim::new();
    for name in ["inherited", "adopting", "applied"] {
        sim.create(template(name)).ok();
    }
    sim.preexisting(template("absent"));
    sim.create(template("own").with(DELETION, "delete")).ok();
    assert_eq!(
        sim.edit("inherited", |it| it.with(RECONCILE, "observe")).ok().stamps(),
        "retain/implied observe/object"
    );
    assert_eq!(
        sim.edit("absent", |it| it.with(RECONCILE, "observe")).ok().stamps(),
        "retain/implied observe/object"
    );
    sim.edit("own", |it| it.with(RECONCILE, "observe")).refused("conflict");
    let [adopting, applied] = ["adopting", "applied"].map(|name| sim.coder.template(name));
    assert_eq!(
        sim.edit("adopting", |it| it.with(ADOPT, &adopting)).ok().stamps(),
        "retain/implied manage/default"
    );
    let manifest = template("applied").with(DELETION, "delete").to_string();
    let apply = |it: Value| {
        it.with(ADOPT, &applied).with("kubectl.kubernetes.io/last-applied-configuration", &manifest)
    };
    assert_eq!(sim.edit("applied", apply).ok().stamps(), "delete/object manage/default");
}

#[test]
fn a_dump_becomes_the_safer_of_itself_and_what_resolves_now() {
    let dump = |value, source| {
        template("a")
            .with(DELETION, value)
            .with(SOURCE, &format!("deletion-policy={source},reconcile-policy=default"))
    };
    let restore =
        |namespace: &[(&str, &str)], object| Sim::new().in_namespace(namespace).create(object).ok().stamps();
    assert_eq!(restore(RETAINING, dump("delete", "default")), "retain/namespace manage/default");
    assert_eq!(restore(&[], dump("retain", "namespace")), "retain/namespace manage/default");
    assert_eq!(restore(RETAINING, dump("retain", "owner")), "retain/owner manage/default");
    assert_eq!(restore(RETAINING, dump("delete", "object")), "delete/object manage/default");
    assert_eq!(restore(RETAINING, dump("delete", "nonsense")), "delete/object manage/default");
}

#[test]
fn an_edited_or_removed_policy_source_is_corrected() {
    let sim = &mut Sim::new();
    let stamps = sim.in_namespace(RETAINING).create(template("a").with(RECONCILE, "manage")).ok().stamps();
    assert_eq!(
        sim.edit("a", |it| it.with(SOURCE, "deletion-policy=object,reconcile-policy=owner")).ok().stamps(),
        stamps
    );
    assert_eq!(sim.edit("a", |it| it.without(SOURCE)).ok().stamps(), stamps);
}
