use serde_json::json;

use super::*;

#[test]
fn a_wrong_value_gets_the_spelling_to_use() {
    let id = "0b7e3f52-6c1d-4a89-9f35-2d8c41e7a001";
    let retain = [
        "Retain",
        "retain ",
        "\tretain",
        "RETAIN",
        "retian",
        "Orphan",
        "abandon",
        "keep",
        "detach-on-delete",
    ];
    let others = [
        (DELETION, "Delete", "did you mean \"delete\"?"),
        (DELETION, "", "write \"delete\" or \"retain\""),
        (DELETION, "nodelete", "write \"delete\" or \"retain\""),
        (DELETION, "observe", "a value of coder.com/reconcile-policy"),
        (RECONCILE, "skip", "did you mean \"observe\"?"),
        (RECONCILE, "read-only", "did you mean \"observe\"?"),
        (RECONCILE, "Manage", "did you mean \"manage\"?"),
        (RECONCILE, "detach-on-delete", "write \"manage\", and coder.com/deletion-policy: \"retain\""),
        (DETACH, "True", "write \"true\""),
        (DETACH, "false", "remove the annotation"),
        (ADOPT, "true", "hyphenated UUID"),
        (ADOPT, "00000000-0000-0000-0000-000000000000", "hyphenated UUID"),
        (ADOPT, "0b7e3f526c1d4a899f352d8c41e7a001", id),
        (ADOPT, "{0b7e3f52-6c1d-4a89-9f35-2d8c41e7a001}", id),
        (ADOPT, "urn:uuid:0b7e3f52-6c1d-4a89-9f35-2d8c41e7a001", id),
    ];
    for (key, value, advice) in
        retain.map(|it| (DELETION, it, "did you mean \"retain\"?")).into_iter().chain(others)
    {
        Sim::new().create(template("a").with(key, value)).refused("invalid-value").says(advice);
    }
}

#[test]
fn the_message_says_what_to_write() {
    let message = Sim::new().create(template("a").with(DELETION, "Retain")).message;
    assert_eq!(
        message,
        "Template \"a\" in namespace \"team-a\": \
         coder.com/deletion-policy: \"Retain\" is not allowed; did you mean \"retain\"? [invalid-value]"
    );
}

#[test]
fn a_near_miss_of_a_key_gets_the_key() {
    let misses: [(&str, &[&str]); 4] = [
        (
            DELETION,
            &[
                "coder.com/deletion-polcy",
                "coder.com/deletionPolicy",
                "coder.com/deletion_policy",
                "coder.com/Deletion-Policy",
            ],
        ),
        (
            DELETION,
            &[
                "coder.io/deletion-policy",
                "codr.com/deletion-policy",
                "coder.com/delete-policy",
                "deletion-policy",
            ],
        ),
        (
            ADOPT,
            &["coder.com/adopt-id", "coder.com/adoption", "coder.com/Adopt", "lifecycle.coder.com/adopt"],
        ),
        (RECONCILE, &["coder.com/reconciliation-policy", "coder.com.reconcile-policy"]),
    ];
    for (meant, keys) in misses {
        for key in keys {
            Sim::new().create(template("a").with(key, "x")).refused("invalid-key").says(meant);
        }
    }
}

#[test]
fn other_peoples_keys_pass_in_silence() {
    let names = "idle-check-last-used-at credential credential-destinations ai-gateway-key-id ai-gateway-key-name \
        manage-ca-bundle workspace-rbac-owner-uid control-plane control-plane-namespace workspace-pool-uid \
        cleanup-record workspace-id workspace-owner attach network-policy";
    let keys = names
        .split_whitespace()
        .map(|name| format!("coder.com/{name}"))
        .chain(["example.com/adopt".into(), "adopt".into()]);
    let outcome = Sim::new().create(keys.fold(template("a"), |object, key| object.with(&key, "x")));
    assert!(outcome.warnings.is_empty(), "{outcome:?}");
    outcome.ok();
}

#[test]
fn another_operators_deletion_key_is_a_warning() {
    for key in [
        "cnrm.cloud.google.com/deletion-policy",
        "services.k8s.aws/deletion-policy",
        "helm.sh/resource-policy",
    ] {
        assert_eq!(
            Sim::new().create(template("a").with(key, "abandon")).warned(key).annotation(DELETION),
            "delete"
        );
    }
}

#[test]
fn a_key_on_the_wrong_carrier_or_as_a_label_is_refused() {
    let sim = &mut Sim::new();
    sim.create(template("a").with(LOCKS, "deletion-policy"))
        .refused("invalid-key")
        .says("set it on the Namespace");
    for key in [ADOPT, DETACH, SOURCE] {
        sim.create(namespace("n", &[(key, "true")])).refused("invalid-key").says("set it on the object");
    }
    for carrier in [template("a"), namespace("n", &[])] {
        sim.create(carrier.set("metadata/labels", json!({ DELETION: "retain" })))
            .refused("invalid-key")
            .says("label");
    }
}

#[test]
fn conflicts_are_refused() {
    let sim = &mut Sim::new();
    sim.create(template("a").with(RECONCILE, "observe").with(DELETION, "delete")).refused("conflict");
    sim.create(namespace("n", &[(RECONCILE, "observe"), (DELETION, "delete")])).refused("conflict");
    sim.create(namespace("n", &[(LOCKS, "deletion-policy")])).refused("conflict").says("does not set");
    sim.create(proxy("a", "").with(DELETION, "retain").with(DETACH, "true"))
        .refused("conflict")
        .says("no finalizer");
    sim.create(template("a")).ok();
    sim.edit("a", |it| it.with(DETACH, "true")).refused("conflict").says("\"retain\"");
    sim.in_namespace(&[(RECONCILE, "observe")]);
    sim.create(template("b").with(DELETION, "delete")).refused("conflict").says("from the namespace");
}

#[test]
fn locks_are_spelt_exactly() {
    let locking = |value| namespace("n", &[(DELETION, "retain"), (RECONCILE, "manage"), (LOCKS, value)]);
    for good in [
        "deletion-policy",
        "reconcile-policy",
        "deletion-policy,reconcile-policy",
        "reconcile-policy,deletion-policy",
    ] {
        Sim::new().create(locking(good)).ok();
    }
    Sim::new()
        .create(locking("deletion-policy, reconcile-policy"))
        .refused("invalid-value")
        .says("\"deletion-policy,reconcile-policy\"");
    Sim::new().create(locking("")).refused("invalid-value");
}

#[test]
fn one_message_holds_every_finding() {
    let outcome = Sim::new().create(
        provisioner("a").with(DELETION, "keep").with("coder.com/adopt-me", "x").with(RECONCILE, "observe"),
    );
    assert_eq!(outcome.codes, ["invalid-value", "invalid-key", "unsupported"]);
}

#[test]
fn on_update_only_what_changed_is_judged() {
    let sim = &mut Sim::new();
    sim.preexisting(
        template("a")
            .with(DELETION, "Retain")
            .with("coder.io/adopt", "x")
            .set("metadata/finalizers", json!([CLEANUP])),
    );
    sim.edit("a", |it| it.set("spec/description", "new")).warned("already invalid");
    sim.edit("a", |it| it.set("metadata/finalizers", json!([]))).warned("[invalid-key]");
    sim.edit("a", |it| it.with(DELETION, "Keep")).refused("invalid-value");
    sim.edit("a", |it| it.with("coder.io/adopt", "y")).refused("invalid-key");
}

#[test]
fn a_terminating_object_gets_the_same_checks() {
    let sim = &mut Sim::new();
    sim.preexisting(template("a").set("metadata/deletionTimestamp", "2026-01-01T00:00:00Z"));
    sim.edit("a", |it| it.with(DELETION, "Retain")).refused("invalid-value");
    sim.by(EDITOR)
        .edit("a", |it| it.with(ADOPT, "0b7e3f52-6c1d-4a89-9f35-2d8c41e7a001"))
        .refused("adopt-forbidden");
    sim.edit("a", |it| it.with(DELETION, "retain")).ok();
}

#[test]
fn users_text_is_quoted_escaped_and_cut_short() {
    let outcome = Sim::new()
        .create(template("a").with(DELETION, &format!("\n\u{1b}[31m\"\u{202e}{}", "é".repeat(100_000))));
    outcome.refused("invalid-value").says(r#""\n\u{1b}[31m\"\u{202e}é"#);
    assert!(outcome.message.len() < 400);
}

#[test]
fn an_unconfigured_kind_gets_annotations_and_precedence_only() {
    let (sim, other) = (&mut Sim::new(), || object("Gadget", "a", json!({})));
    sim.create(other().with(DELETION, "Retain")).refused("invalid-value");
    sim.create(other().with(ADOPT, "0b7e3f52-6c1d-4a89-9f35-2d8c41e7a001")).refused("unsupported");
    assert_eq!(sim.create(other().with(RECONCILE, "observe")).ok().stamps(), "retain/implied observe/object");
}

#[test]
fn warn_mode_turns_denials_into_warnings() {
    Sim::configured(json!({ "mode": "warn" }))
        .create(template("a").with(DELETION, "Retain"))
        .warned("[invalid-value]");
}
