//! `coder-lifecycle adopt`.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::prelude::*;
use crate::support::coder::{Coder, OPERATOR_TOKEN};
use crate::support::process::Folder;

fn adopt(coder: &Coder, folder: &Folder, arguments: &[&str], input: &str) -> Run {
    let mut command = Command::new(crate::support::built(NAME));
    command
        .current_dir(folder.path())
        .env("CODER_URL", &coder.url)
        .env("CODER_SESSION_TOKEN", OPERATOR_TOKEN);
    Run::of(
        command.arg("adopt").arg("--config").arg(project("examples/config.yaml")).args(arguments),
        input.as_bytes(),
    )
}

fn yaml(metadata: &str) -> String {
    format!(
        "# A comment.\napiVersion: example.com/v1\nkind: Template\n{metadata}\nspec:   {{organization: acme}}  # kept\n"
    )
}

#[test]
fn two_hundred_manifests_end_up_owned_and_retained() {
    let (lab, folder) = (lab(), Folder::new());
    lab.coder.state().calls.clear();
    lab.coder.state().rate_limit = Some(512);
    let ids: Vec<String> =
        (0..200).map(|n| lab.coder.add("template", &format!("bulk-{n}"), "acme")).collect();
    (0..200).for_each(|n| {
        drop(folder.write(&format!("{n}.yaml"), yaml(&format!("metadata:\n  name: bulk-{n}"))))
    });
    lab.team.apply(&adopt(lab.coder, &folder, &["."], "").ok().says("added 200 adopt lines").out).ok();
    for (n, id) in ids.iter().enumerate() {
        let object = lab.team.get("Template", &format!("bulk-{n}"));
        let record = || WORLD.admin.get("CoderOwnership", &format!("lab.template.{id}"));
        eventually("it is bound", || condition(&record(), "Bound") == "True");
        assert_eq!(
            (object.annotation(DELETION), &record()["spec"]["holder"]["uid"]),
            ("retain", &object["metadata"]["uid"])
        );
    }
}

#[test]
fn the_line_is_added_and_nothing_else_changes() {
    let (coder, folder) = (Coder::start(), Folder::new());
    let id = coder.add("template", "a", "acme");
    // `[[...]]` is what gets added.
    let layouts = [
        "metadata:  # why\n[[    annotations:\n        coder.com/adopt: ID\n]]    # about the name\n    name: a",
        "metadata:\n  name: a\n  annotations: # note\n[[    coder.com/adopt: ID\n]]    # about b\n    b: 'c'",
        "metadata:\n  annotations:\n[[    coder.com/adopt: ID\n]]  name: a",
        "metadata:\n  name: a\n  annotations: {[[\"coder.com/adopt\": \"ID\"]]}",
        "metadata:\n  name: a\n  annotations: { [[\"coder.com/adopt\": \"ID\", ]]b: c }",
        "metadata: {[[\"annotations\": {\"coder.com/adopt\": \"ID\"}, ]]name: a}",
    ];
    let json = "{\n  \"apiVersion\": \"example.com/v1\", \"kind\": \"Template\", \"spec\": {\"organization\": \"acme\"},\n  \"metadata\": {\n\
        [[    \"annotations\": {\"coder.com/adopt\": \"ID\"},\n]]    \"name\": \"a\"\n  }\n}\n";
    let list = "kind: List\nitems:\n- apiVersion: example.com/v1\n  kind: Template\n  metadata:\n[[    annotations:\n      coder.com/adopt: ID\n]]\
        \x20   name: a\n  spec: {organization: acme}\n";
    for marked in layouts.map(yaml).into_iter().chain([json.into(), list.into()]) {
        let (before, rest) = marked.split_once("[[").unwrap();
        let (input, expected) = (
            before.to_owned() + rest.split_once("]]").unwrap().1,
            marked.replace("[[", "").replace("]]", "").replace("ID", &id),
        );
        assert_eq!(adopt(&coder, &folder, &["-"], &input).ok().out, expected);
        assert_eq!(adopt(&coder, &folder, &["-"], &expected).ok().says("1 had it already").out, expected);
    }
}

#[test]
fn write_keeps_the_encoding_the_line_ends_the_mode_and_a_symlink() {
    let (coder, folder) = (Coder::start(), Folder::new());
    let id = coder.add("template", "a", "acme");
    let saved = |text: String| -> Vec<u8> {
        format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect()
    };
    let path = folder.write("real.yaml", saved(yaml("metadata:\n  name: a")));
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o640)).unwrap();
    std::os::unix::fs::symlink(&path, folder.join("link.yaml")).unwrap();
    assert_eq!(adopt(&coder, &folder, &["--write", "link.yaml"], "").ok().out, "");
    assert_eq!(
        std::fs::read(&path).unwrap(),
        saved(yaml(&format!("metadata:\n  annotations:\n    {ADOPT}: {id}\n  name: a")))
    );
    assert_eq!(
        (path.metadata().unwrap().permissions().mode() & 0o777, folder.join("link.yaml").is_symlink()),
        (0o640, true)
    );
}

#[test]
fn it_reports_what_it_cannot_find_cannot_edit_or_would_replace() {
    let (coder, folder) = (Coder::start(), Folder::new());
    let (id, _) = (coder.add("template", "a", "acme"), coder.add("provisioner-key", "key", "acme"));
    let run = |input: String| adopt(&coder, &folder, &["-"], &input);
    run(yaml("metadata:\n  name: absent")).exits(1).says("<stdin>:5:9").says("[not-found]").never_says(ADOPT);
    run(provisioner("key").to_string()).exits(1).says("[would-delete]");
    let other = coder.add("template", "other", "acme");
    run(template("a").with(ADOPT, &other).to_string())
        .exits(1)
        .says("[identity]")
        .says(&other)
        .never_says(&id);
    run(template("absent").with(ADOPT, &other).to_string()).exits(1).says("[identity]").never_says("stale");
    let anchored = yaml("metadata:\n  name: a\n  annotations: &shared {b: c}\n  labels: *shared");
    assert_eq!(run(anchored.clone()).exits(1).says("by hand").out, anchored);
}

#[test]
fn a_failure_halfway_changes_no_file() {
    let (coder, folder) = (Coder::start(), Folder::new());
    coder.add("template", "a", "acme");
    let (good, text) = (folder.join("1.yaml"), yaml("metadata:\n  name: a"));
    folder.write("1.yaml", &text);
    for bad in [yaml("metadata:\n  name: examples"), "coder.com: [".into()] {
        folder.write("2.yaml", bad);
        adopt(&coder, &folder, &["--write", "."], "").exits(2).says("nothing was changed");
        assert_eq!(std::fs::read_to_string(&good).unwrap(), text);
    }
    let mut without_settings = Command::new(crate::support::built(NAME));
    Run::of(without_settings.env_clear().args(["adopt", "-"]), b"").exits(2).says("set CODER_URL");
}

#[test]
fn a_stale_line_is_mended() {
    let (coder, folder) = (Coder::start(), Folder::new());
    let id = coder.add("template", "a", "acme");
    // `[[...]]` is what goes if Coder has no target of that name either.
    for marked in [
        "metadata:\n  name: NAME\n  annotations:\n[[    coder.com/adopt: 'ID' # old\n]]    b: c",
        "metadata:\n  annotations:\n[[    coder.com/adopt: ID\n]]  name: NAME",
        "metadata: {name: NAME, annotations: {[[coder.com/adopt: ID, ]]b: c}}",
        "metadata: {name: NAME, annotations: {b: c[[, \"coder.com/adopt\": \"ID\"]]}}",
    ]
    .map(yaml)
    {
        let stale = marked.replace("[[", "").replace("]]", "").replace("ID", NOBODYS_ID);
        let run = |name| adopt(&coder, &folder, &["-"], &stale.replace("NAME", name));
        assert_eq!(run("a").ok().says("was stale").out, stale.replace("NAME", "a").replace(NOBODYS_ID, &id));
        let without = marked.split_once("[[").unwrap().0.to_owned() + marked.split_once("]]").unwrap().1;
        assert_eq!(
            run("gone").exits(1).says("was stale").says("[not-found]").out,
            without.replace("NAME", "gone")
        );
    }
}

#[test]
fn a_folder_is_printed_as_kubernetes_objects_only() {
    let (lab, folder, name) = (lab(), Folder::new(), unique("printed"));
    let id = lab.coder.add("template", &name, "acme");
    let settings = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "settings" } });
    folder.write("a.yaml", format!("replicaCount: 2\n---\n{}", yaml(&format!("metadata: {{name: {name}}}"))));
    folder.write("b.json", format!("{settings}{}", settings.clone().set("metadata/name", "more")));
    folder.write(
        "kustomization.yaml",
        "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\nmetadata: {name: a}\n",
    );
    folder.write("values.yaml", "image: a\n");
    let printed = adopt(lab.coder, &folder, &["."], "");
    assert_eq!(lab.team.by_admin().apply(&printed.ok().says("# A comment.").out).ok().out.lines().count(), 3);
    assert_eq!(lab.team.get("Template", &name).annotation(ADOPT), id);
}

#[test]
fn a_manifest_of_another_deployment_is_left_alone() {
    let (coder, folder) = (Coder::start(), Folder::new());
    coder.add("template", "a", "acme");
    let config: Value = serde_saphyr::from_str(include_str!("../../examples/config.yaml")).unwrap();
    let config =
        folder.write("config.json", config.set("deployments/staging/url", coder.url.as_str()).to_string());
    let manifest = template("a").set("metadata/namespace", "team-a").with(ADOPT, NOBODYS_ID).to_string();
    let mut command = Command::new(crate::support::built(NAME));
    command.env("CODER_URL", &coder.url).env("CODER_SESSION_TOKEN", OPERATOR_TOKEN);
    let run = Run::of(command.args(["adopt", "-", "--config"]).arg(config), manifest.as_bytes());
    assert_eq!(run.ok().says("is in the deployment prod").out, manifest);
}

#[test]
fn a_reason_that_replaces_another_is_written_whole() {
    let (coder, folder) = (Coder::start(), Folder::new());
    coder.add("provisioner-key", "key", "acme");
    for old in ["old", "'old'", "\"old\""] {
        let manifest = format!(
            "apiVersion: coder.com/v1alpha1\nkind: CoderProvisioner\nmetadata:\n  name: key\n  annotations:\n    \
             {ALLOW_LOSS}: {old}\nspec: {{organizationName: acme}}\n"
        );
        for reason in ["lost # twice", "it's \"lost\"", "true"] {
            let edited = adopt(&coder, &folder, &["--allow-loss", reason, "-"], &manifest);
            let edited: Value = serde_saphyr::from_str(&edited.ok().out).unwrap();
            assert_eq!(edited.annotation(ALLOW_LOSS), reason);
        }
    }
}
