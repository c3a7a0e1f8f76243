//! Our reader against real kubectl, on files that two YAML parsers could read differently.

use std::process::Command;

use crate::prelude::*;
use crate::support::built;
use crate::support::process::Folder;

const HEAD: &str = "apiVersion: example.com/v1\nkind: Template\n";
const SPEC: &str = "spec: {organization: acme}\n";

fn yaml(name: &str, more_metadata: &str) -> String {
    format!("{HEAD}{SPEC}metadata:\n  name: {name}\n{more_metadata}")
}

fn annotated(annotations: &str) -> String {
    yaml("odd-a", &format!("  annotations:\n    {}\n", annotations.replace('\n', "\n    ")))
}

/// What `check` says of a file, and what a server-side dry run of it gives.
fn both(team: &Api, content: &[u8]) -> (Value, Run) {
    let folder = Folder::new();
    let path = folder.write("odd.yaml", content);
    let mut check = Command::new(built(NAME));
    check
        .args(["check", "-", "-o", "json", "-n", &team.namespace, "--config"])
        .arg(project("examples/config.yaml"));
    let columns = r"{.metadata.name}={.metadata.annotations.coder\.com/deletion-policy};";
    let created =
        team.kubectl(&format!("create --dry-run=server -o jsonpath={columns} -f {}", path.display()));
    (Run::of(&mut check, content).json(), created)
}

#[test]
fn we_see_the_objects_that_kubectl_sends() {
    let team = &team(&[]).by_admin();
    let (a, b) = (annotated("coder.com/deletion-policy: retain"), yaml("odd-b", ""));
    let (json_a, json_b) =
        (template("odd-a").with(DELETION, "retain"), template("odd-b").set("spec/description", "😀 /"));
    let typed = json!({ "apiVersion": "example.com/v1", "kind": "TemplateList", "items": [
        { "metadata": json_a["metadata"], "spec": json_a["spec"] }, json_b,
    ] });
    let printed = |format: &str| {
        team.kubectl_with(&format!("create --dry-run=client -o {format}"), format!("{a}---\n{b}")).out
    };
    let clean = [
        printed("json"),
        printed("yaml"),
        typed.to_string(),
        typed.clone().set("kind", "Template").to_string(),
        format!("{json_a}{}", json_b.to_string().replace("😀 /", r"\ud83d\ude00 \/")),
        format!("---\n---\n{a}--- # next\n{b}---"),
        format!("{a}...\n---\n{b}"),
        format!("\u{feff}{a}---\n\u{feff}{b}").replace('\n', "\r\n"),
        annotated("<<: [{coder.com/deletion-policy: retain}, {coder.com/deletion-policy: delete}]"),
        annotated("<<: {coder.com/deletion-policy: delete}\ncoder.com/deletion-policy: retain"),
        annotated("coder.com/deletion-policy: !!binary cmV0YWlu"),
        annotated("? coder.com/deletion-policy\n: >-\n  retain"),
        annotated("a: !x 1\nb: 2001-01-01\nc: 1:30\nd: _1\ne: !!str yes\nf:\ng: 1e\nh: 0x\nExample.com/A: b"),
        yaml(
            "odd-a",
            "  creationTimestamp: null\n  labels: {a: '', yes: b}\n  finalizers: [\n example.com/a\n]\n",
        ),
    ];
    // kubectl reads these too, but drops something that their author wrote.
    let lossy = [
        format!("{a}  <<: {{annotations: {{team: a}}}}\n"),
        format!("{a}  annotations: {{team: a}}\n"),
        format!("{a}...\n{b}"),
        format!("{a}---\n{b}").replace('\n', "\r"),
    ];
    // kubectl reads YAML after JSON from 1.33 on.
    let minor = team.kubectl("version --client -o json").ok().json().text("clientVersion/minor").to_owned();
    let mixed = (minor.as_str() >= "33").then(|| format!("{json_a}\n---\n{b}"));
    for (text, findings) in clean.iter().chain(&mixed).map(|it| (it, 0)).chain(lossy.iter().map(|it| (it, 1)))
    {
        let (report, created) = both(team, text.as_bytes());
        let seen = report["objects"].as_array().unwrap().iter();
        let seen: String =
            seen.map(|it| format!("{}={};", it.text("name"), it.text("deletionPolicy/value"))).collect();
        assert!(created.is_ok() && !seen.is_empty(), "{text}\n{}{report}", created.err);
        assert_eq!(
            (&seen, report["findings"].as_array().unwrap().len()),
            (&created.out, findings),
            "{text}\n{report}"
        );
    }
}

#[test]
fn we_report_the_metadata_that_kubectl_refuses() {
    let team = &team(&[]).by_admin();
    let long = "a".repeat(64);
    let metadata = [
        "  annotations:\n  coder.com/deletion-policy: retain\n",
        "  annotation: {coder.com/deletion-policy: retain}\n",
        "  annotations: [coder.com/deletion-policy=retain]\n",
        "annotations: {coder.com/deletion-policy: retain}\n",
        "  labels: {a: b c}\n",
        &format!("  labels: {{a: {long}}}\n"),
        "  labels: {a/b/c: d}\n",
        "  finalizers: a\n",
        "  finalizers: [a b]\n",
        "  generation: one\n",
        "  creationTimestamp: yesterday\n",
        "  ownerReferences: {kind: Template}\n",
    ];
    let large = format!("a: {}", "x".repeat(300_000));
    let annotations =
        ["a: 0x1F", "a: 1_000", "a: 0o7", "a: .5", "a: off", "a: !!int '3'", "a b: c", "a: {b: c}", &large];
    let names = ["Capital", "under_score", "1234", "-a", "''"];
    let others =
        [yaml("odd-a", "").replace("apiVersion", "apiversion"), yaml("odd-a", "").replace("kind", "knd")];
    let texts = metadata.map(|it| yaml("odd-a", it)).into_iter().chain(annotations.map(annotated));
    for text in texts.chain(names.map(|it| yaml(it, ""))).chain(others) {
        let (report, created) = both(team, text.as_bytes());
        assert!(!created.is_ok() && created.codes().is_empty(), "kubectl takes {text:.300}");
        assert_eq!(report.text("findings/0/code"), "invalid-manifest", "{text:.300}");
    }
}
