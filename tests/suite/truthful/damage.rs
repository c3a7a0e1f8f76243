//! A seeded property test, which damages a backup or its destination at random.

use proptest::prelude::*;
use proptest::sample::subsequence;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::*;

#[derive(Clone, Copy, Debug)]
enum Damage {
    /// The key in the backup gets this value in this field, or loses the field.
    Key(&'static str, Option<&'static str>),
    NoSecret,
    EmptySecret,
    /// The destination has a Secret of that name, which is the backup's if this is `true`.
    SecretInPlace(bool),
    /// The destination's control plane gets this after its URL, or loses the URL.
    Url(Option<&'static str>),
    /// The destination has a held object of that name, with these tags.
    Held(Option<&'static str>),
    GoneFromCoder,
}

const DAMAGES: [Damage; 24] = {
    use Damage::*;
    [
        Key("status", None),
        Key("status/provisionerKeyID", None),
        Key("status/provisionerKeyID", Some(NOBODYS_ID)),
        Key("status/provisionerKeyName", Some("other")),
        Key("status/organizationName", Some("globex")),
        Key("status/tagsHash", None),
        Key("status/controlPlaneURL", None),
        Key("status/controlPlaneUID", None),
        Key("status/secretRef", None),
        Key("spec/tags/size", Some("large")),
        Key("spec/key/name", Some("other")),
        Key("spec/key/secretKey", Some("other")),
        Key("spec/image", Some("other")),
        Key("metadata/managedFields", None),
        NoSecret,
        EmptySecret,
        SecretInPlace(true),
        SecretInPlace(false),
        Url(None),
        Url(Some("/")),
        Url(Some("0")),
        Held(None),
        Held(Some("large")),
        GoneFromCoder,
    ]
};

/// Returns whether the key was restored.
fn play(world: &World, generation: Generation, damages: &[Damage]) -> bool {
    let (mut site, kept, whole) = lost_key(world, generation);
    println!("{} gets {damages:?} under {generation:?}", kept.name);
    let mut backup = whole.clone();
    for damage in damages {
        match *damage {
            Damage::Key(field, value) => backup = edited(&backup, KEY, |it| it.set(field, value)),
            Damage::NoSecret => backup = edited(&backup, "Secret", |_| Value::Null),
            Damage::EmptySecret => backup = edited(&backup, "Secret", |it| it.set("data/key", "")),
            Damage::SecretInPlace(is_same) => {
                let secret = documents(&whole).pop().unwrap();
                let _ = kept.admin.create(&if is_same { secret } else { secret.set("data/key", "") });
            }
            Damage::Url(suffix) => {
                let url = suffix.map(|it| format!("{}{it}", world.coder.url));
                site.team.by(CONTROLLER).set_status("CoderControlPlane", "coder", json!({ "url": url })).ok();
            }
            Damage::Held(size) => {
                let tags = size.map(|it| json!({ "size": it }));
                let _ = site.team.create(&kept.manifest.clone().with(DETACH, "true").set("spec/tags", tags));
            }
            Damage::GoneFromCoder => world.coder.change(&kept.id, |it| it.deleted = true),
        }
    }
    let (before, rehearsed, run) =
        (coder_items_named(&world.coder, &kept.name), dry_run(world, &backup), restore(world, &backup));
    assert_eq!(
        rehearsed.err.contains(" 0 problems"),
        run.is_ok(),
        "{damages:?}: {rehearsed:?}, and then {run:?}"
    );
    if run.out.contains(": restored") {
        kept.assert_resumed(&mut site);
    } else if !run.is_ok() {
        site.operator.settle();
        assert_eq!(coder_items_named(&world.coder, &kept.name), before, "{damages:?}");
    }
    run.out.contains(": restored")
}

#[test]
fn the_dry_run_agrees_with_the_real_run_and_what_is_restored_works() {
    let (strategy, mut runner) =
        ((any::<bool>(), subsequence(&DAMAGES[..], 1..=2)), TestRunner::deterministic());
    let cases: Vec<_> =
        (0..quick_or_soak(12, 300)).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect();
    let restored = at_once(4, |worker| {
        let own = cases.iter().skip(worker).step_by(4);
        own.filter(|(is_today, damages)| {
            play(&OPERATOR_WORLD, Generation::BOTH[usize::from(*is_today)], damages)
        })
        .count()
    });
    assert!((1..cases.len()).contains(&restored.iter().sum()), "{restored:?} were restored");
}

#[test]
fn a_key_whose_id_the_backup_lacks_is_not_called_restored_even_if_its_name_is_free() {
    for field in ["status", "status/provisionerKeyID"] {
        assert!(!play(
            &OPERATOR_WORLD,
            Generation::February,
            &[Damage::Key(field, None), Damage::GoneFromCoder]
        ));
    }
}
