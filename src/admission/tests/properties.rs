//! Seeded property tests. [`Sim`] itself asserts that every patch applies and that a second pass is empty.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::review::{Hook, Review};

pub fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(0x5eed),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

type Annotations = Vec<(&'static str, String)>;

fn annotation(
    key: &'static str,
    values: impl Strategy<Value = impl ToString>,
) -> impl Strategy<Value = Annotations> {
    proptest::option::of(values)
        .prop_map(move |value| value.into_iter().map(|value| (key, value.to_string())).collect())
}

fn policies() -> impl Strategy<Value = Annotations> {
    let deletion = annotation(DELETION, select(&["delete", "retain", "delete", "retain", "Retain"]));
    (deletion, annotation(RECONCILE, select(&["manage", "observe", "manage", "observe", ""])))
        .prop_map(|(a, b)| [a, b].concat())
}

fn object_annotations() -> impl Strategy<Value = Annotations> {
    let source = || select(&["object", "implied", "owner", "namespace", "default", "nonsense"]);
    let sources = (source(), source()).prop_map(|(a, b)| format!("deletion-policy={a},reconcile-policy={b}"));
    let adopt = annotation(ADOPT, select(&["00000000-0000-0000-0000-0000abcd0001"]));
    (policies(), annotation(SOURCE, sources), adopt).prop_map(|(a, b, c)| [a, b, c].concat())
}

fn annotated(object: Value, annotations: &Annotations) -> Value {
    annotations
        .iter()
        .fold(object.set("metadata/annotations", Value::Null), |object, (key, value)| object.with(key, value))
}

fn context() -> impl Strategy<Value = (Annotations, Annotations, Option<Annotations>)> {
    let locks = annotation(
        LOCKS,
        select(&["deletion-policy", "reconcile-policy", "deletion-policy,reconcile-policy"]),
    );
    (policies(), locks, proptest::option::of(object_annotations()))
}

/// A cluster with these surroundings, and the object `a` in them.
fn stage((policies, locks, owner): &(Annotations, Annotations, Option<Annotations>)) -> (Sim, Value) {
    let mut sim = Sim::configured(json!({ "tenants": null }));
    sim.coder.template("a");
    sim.in_namespace(
        &policies.iter().chain(locks).map(|(key, value)| (*key, value.as_str())).collect::<Vec<_>>(),
    );
    let owner = owner.as_ref().map(|owner| sim.preexisting(annotated(template("owner"), owner)));
    (sim, template("a").owned_by(&owner.iter().collect::<Vec<_>>()))
}

fn observes_and_deletes(object: &Value) -> bool {
    object.annotation(RECONCILE) == "observe" && ["delete", "-"].contains(&object.annotation(DELETION))
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn no_create_resolves_to_observe_with_delete(context in context(), own in object_annotations()) {
        let (mut sim, object) = stage(&context);
        let written = annotated(object, &own);
        let outcome = sim.create(written.clone());
        if observes_and_deletes(&outcome.object) {
            prop_assert_eq!(written.annotation(DELETION), "delete", "the mutator made the conflict");
            prop_assert!(outcome.codes.contains(&"conflict"));
        }
        prop_assert!(!outcome.codes.contains(&"unstamped"), "the validator disagrees with the mutator");
    }

    #[test]
    fn no_update_ends_a_retain_without_writing_delete(
        context in context(),
        before in object_annotations(),
        after in object_annotations(),
    ) {
        let (mut sim, object) = stage(&context);
        let old = sim.preexisting(annotated(object, &before));
        let written = annotated(old.clone(), &after);
        let outcome = sim.edit("a", |_| written.clone());
        prop_assert!(!outcome.codes.contains(&"unstamped"), "the validator disagrees with the mutator");
        if outcome.codes.is_empty() {
            let new = outcome.object;
            prop_assert!(!observes_and_deletes(&new) || observes_and_deletes(&old));
            if old.annotation(DELETION) == "retain" && written.annotation(DELETION) != "delete" {
                prop_assert_eq!(new.annotation(DELETION), "retain");
            }
        }
    }

    #[test]
    fn a_damaged_body_is_refused_or_read_but_never_panics(at in 0..600_usize, cut in 0..40_usize, noise in ".{0,6}") {
        static SIM: std::sync::LazyLock<Sim> = std::sync::LazyLock::new(Sim::new);
        let mut body = review(Some(&template("a")), Some(&template("a").with(DELETION, "x")), ADOPTER).to_string();
        body.replace_range(at.min(body.len())..(at + cut).min(body.len()), &noise);
        match Review::parse(&SIM.config, Hook::Validate, body.as_bytes()) {
            Ok(review) => prop_assert!(!review.uid.is_empty()),
            Err(error) => prop_assert!(error.to_string().contains("AdmissionReview")),
        }
    }
}
