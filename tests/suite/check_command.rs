//! `coder-lifecycle check`, and the habits that every command shares.

use std::process::{Command, Stdio};

use crate::prelude::*;
use crate::support::process::Folder;
use crate::support::{built, tool};

const FAULTS: &str = include_str!("fixtures/faults.yaml.in");

fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(built(NAME));
    command.current_dir(project("")).args(["check", "--config=examples/config.yaml"]).args(arguments);
    command
}

fn check(arguments: &[&str], input: impl AsRef<[u8]>) -> Run {
    Run::of(&mut command(arguments), input.as_ref())
}

#[test]
fn messages_in_each_format() {
    for format in ["text", "json", "github"] {
        insta::assert_snapshot!(
            format,
            check(&["tests/suite/fixtures/faults.yaml.in", "--output", format], "").exits(1).out
        );
    }
}

#[test]
fn files_as_people_save_them_give_the_same_result() {
    let clean = check(&["-o", "json", "-"], FAULTS).out;
    let (crlf, marked) = (FAULTS.replace('\n', "\r\n"), format!("\u{feff}{FAULTS}"));
    let utf16 =
        |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect::<Vec<u8>>();
    let variants = [
        crlf.clone().into_bytes(),
        marked.clone().into_bytes(),
        utf16(&format!("\u{feff}{crlf}"), u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        FAULTS.replace('\n', "  # é\n").into_bytes(),
        format!("{FAULTS}---\n---\n# nothing\n---\nreplicaCount: 2\n...").into_bytes(),
        FAULTS
            .replace(
                "spec: {organization: globex, owner: bob}",
                "spec: {<<: &org {organization: globex}, owner: bob}",
            )
            .replace("spec: {organization: globex}", "spec: *org")
            .into_bytes(),
    ];
    for (n, variant) in variants.iter().enumerate() {
        assert_eq!(check(&["-o", "json", "-"], variant).out, clean, "variant {n}");
    }
    check(&["-"], utf16(FAULTS, u16::to_le_bytes))
        .exits(1)
        .says("byte-order mark")
        .says("[invalid-manifest]");
}

#[test]
fn a_broken_file_gets_its_cause_and_line_and_the_others_are_still_checked() {
    let folder = Folder::new();
    let bomb: String =
        (1..30).map(|n| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(","))).collect();
    let ours = "# coder.com\n";
    folder.write("a-duplicate.yaml", format!("kind: X\nmetadata: {{}}\nkind: Y\n{ours}"));
    folder.write("b-broken.yml", format!("kind: X\n  bad: [\n{ours}"));
    folder.write("c-bomb.yaml", format!("a0: &a0 boom\n{bomb}{ours}"));
    folder.write("d-deep.json", "[".repeat(100_000) + ours);
    folder.write("e-latin1.yaml", b"a: b\nname: caf\xe9\n");
    folder.write("f-huge.yaml", vec![b'#'; 33 << 20]);
    folder.write(
        "g/good.JSON",
        serde_json::to_string_pretty(&template("good").set("metadata/namespace", "team-a"))
            .unwrap()
            .replace("  ", "\t"),
    );
    folder.write(".hidden/skipped.yaml", "a: [");
    let report = check(&["-o", "json", folder.path().to_str().unwrap()], "").exits(1).json();
    let expected = [
        (json!(3), "duplicate"),
        (json!(2), "not valid YAML"),
        (json!(7), "aliases expand"),
        (json!(1), ""),
        (Value::Null, "line 2"),
        (Value::Null, "32 MiB"),
    ];
    assert_eq!(report["findings"].as_array().unwrap().len(), expected.len(), "{report}");
    for (finding, (line, cause)) in report["findings"].as_array().unwrap().iter().zip(expected) {
        assert!(
            finding["code"] == "invalid-manifest"
                && finding["line"] == line
                && finding.text("message").contains(cause),
            "{finding}"
        );
    }
    assert_eq!(report.text("objects/0/name"), "good");
    check(&[folder.path().to_str().unwrap()], "").exits(1).says("1 governed object in 7 files: 6 errors");
    check(&["absent.yaml", "examples/manifests/1-typo.yaml"], "")
        .exits(2)
        .says("cannot read it")
        .says("[invalid-value]");
}

#[test]
fn rendered_charts_and_kustomizations_are_read() {
    let folder = Folder::new();
    folder.write("chart/Chart.yaml", "apiVersion: v2\nname: objects\nversion: 0.1.0\n");
    for name in ["0-namespaces.yaml", "3-namespace-default.yaml"] {
        folder.write(
            &format!("chart/templates/{name}"),
            std::fs::read(project("examples/manifests").join(name)).unwrap(),
        );
    }
    folder.write(
        "kustomization.yaml",
        "resources: [chart/templates/0-namespaces.yaml, chart/templates/3-namespace-default.yaml]\n",
    );
    for (program, arguments) in [("helm", ["template", "chart"]), ("kubectl", ["kustomize", "."])] {
        let rendered = Run::of(Command::new(tool(program)).current_dir(folder.path()).args(arguments), b"");
        check(&["-"], &rendered.ok().out)
            .ok()
            .says("retain (namespace)")
            .says("3 governed objects")
            .says("whether names are free");
    }
}

#[test]
fn users_text_stays_text_in_a_ci_annotation_and_on_a_terminal() {
    let folder = Folder::new();
    let object = template("${A}\n::error::forged")
        .set("spec/name", "a")
        .with(DELETION, "100%\n::add-mask::x\u{1b}[2J");
    let path = folder.write("a,b:c\n.yaml", object.to_string());
    let run = check(&["-o", "github", path.to_str().unwrap()], "");
    assert_eq!(
        run.exits(1)
            .says("a%2Cb%3Ac%0A.yaml")
            .says("100%25")
            .out
            .lines()
            .filter(|line| line.starts_with("::"))
            .count(),
        1
    );
    check(&[path.to_str().unwrap()], "").exits(1).never_says("\u{1b}").never_says("\n::");
}

#[test]
fn colour_is_for_terminals_and_a_closed_pipe_is_quiet() {
    let on_terminal = |no_color: &str| {
        let terminal =
            rustix::pty::openpt(rustix::pty::OpenptFlags::RDWR | rustix::pty::OpenptFlags::NOCTTY).unwrap();
        rustix::pty::unlockpt(&terminal).unwrap();
        let screen = std::fs::File::options()
            .write(true)
            .open(rustix::pty::ptsname(&terminal, []).unwrap().to_str().unwrap())
            .unwrap();
        let mut child = command(&["examples/manifests/1-typo.yaml"])
            .env("NO_COLOR", no_color)
            .env("TERM", "xterm")
            .stdout(screen)
            .spawn()
            .unwrap();
        let mut shown = Vec::new();
        let _ = std::io::Read::read_to_end(&mut std::fs::File::from(terminal), &mut shown);
        child.wait().unwrap();
        (shown.contains(&0x1b), String::from_utf8_lossy(&shown).contains("[invalid-value]"))
    };
    assert_eq!((on_terminal(""), on_terminal("1")), ((true, true), (false, true)));
    check(&["examples/manifests"], "").exits(1).never_says("\u{1b}");

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = command(&["examples/manifests"]).stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), output.stderr.len()), (Some(1), 0));
    Run::of(Command::new(built(NAME)).args(["completions", "bash"]), b"").ok().says("doctor");
}

#[test]
fn what_a_repository_holds_beside_manifests_is_skipped_and_counted() {
    let folder = Folder::new();
    let typo = template("typo").set("metadata/namespace", "team-a").with(DELETION, "Retain").to_string();
    let files = [
        (".gitignore", "build/\n"),
        ("build/typo.yaml", &typo),
        ("web/node_modules/a/typo.json", &typo),
        ("vendor/typo.yaml", &typo),
        ("web/tsconfig.json", "{\n  // A comment.\n  \"a\": [1,,]\n}"),
        ("chart/Chart.yaml", "apiVersion: v2\nname: a\n"),
        ("chart/templates/key.yaml", "apiVersion: coder.com/v1alpha1\n{{- include \"a\" . }}\n"),
        ("overlay/kustomization.yaml", "patches: [{path: patches/tags.yaml}]\n"),
        ("overlay/patches/tags.yaml", &provisioner("ci").set("spec", json!({ "tags": {} })).to_string()),
        ("a/good.yaml", &template("good").set("metadata/namespace", "team-a").to_string()),
    ];
    files.iter().for_each(|(name, text)| drop(folder.write(name, text)));
    // Twelve folders that each link to all the others have millions of paths.
    let ring = || (0..12).map(|n| format!("ring{n}")).chain(["a".to_owned()]);
    ring().for_each(|name| std::fs::create_dir_all(folder.join(&name)).unwrap());
    for (from, to) in ring().flat_map(|from| ring().map(move |to| (from.clone(), to))) {
        std::os::unix::fs::symlink(folder.join(&to), folder.join(&format!("{from}/to-{to}"))).unwrap();
    }
    std::os::unix::fs::symlink("absent", folder.join("dangling")).unwrap();
    let here = |words: &str| {
        let mut command = Command::new(built(NAME));
        command.current_dir(folder.path()).args(["check", "--config"]).arg(project("examples/config.yaml"));
        Run::of(command.args(words.split(' ')), b"")
    };
    here(". a/good.yaml --exclude vendor")
        .ok()
        .says(
            "Skipped 3 ignored paths, 1 Helm template, 1 kustomize patch file, 1 broken file with no mention",
        )
        .says("1 governed object in 3 files");
    here(".").exits(1).says("vendor/typo.yaml").says("1 error");
    // pre-commit names each changed file.
    here("chart/templates/key.yaml overlay/patches/tags.yaml web/tsconfig.json vendor/typo.yaml --exclude vendor/")
        .ok()
        .says("0 governed objects");
    folder.write("a/broken.yaml", "apiVersion: coder.com/v1alpha1\n{{ a }}: [\n");
    here("a").exits(1).says("[invalid-manifest]");
}

#[test]
fn only_the_examples_that_are_meant_to_fail_do_so_in_this_repository() {
    let mut bare = Command::new(built(NAME));
    let report =
        Run::of(bare.current_dir(project("")).args(["check", ".", "--exclude=demo", "-o", "json"]), b"")
            .exits(1)
            .json();
    assert_eq!(report["findings"].as_array().unwrap().len(), 1, "{report}");
    assert_eq!(report.text("findings/0/file"), "./examples/manifests/1-typo.yaml");
    check(&[".", "--exclude=demo", "--exclude=1-typo.yaml", "--exclude=2-conflict.yaml"], "")
        .ok()
        .says("Helm templates");
}

#[test]
fn one_namespace_with_two_policies_is_a_finding_that_shows_both() {
    let folder = Folder::new();
    let first = folder.write("a.yaml", namespace("team-a", RETAINING).to_string());
    folder.write("b.yaml", namespace("team-a", RETAINING).to_string());
    check(&[folder.path().to_str().unwrap()], "").ok();
    folder.write("c.yaml", namespace("team-a", &[]).to_string());
    check(&[folder.path().to_str().unwrap()], "")
        .exits(1)
        .says(&format!("it is absent here, but \"retain\" at {}:1:", first.display()))
        .says("c.yaml:1:")
        .says("[conflict]");
}

#[test]
fn a_command_shows_only_the_flags_that_it_uses_and_still_takes_the_others() {
    let help = |name| Run::of(Command::new(built(NAME)).args([name, "--help"]), b"");
    for name in ["check", "adopt", "completions"] {
        help(name).ok().never_says("--kubeconfig").never_says("--context");
    }
    help("audit").ok().says("--kubeconfig");
    check(&["--kubeconfig=absent", "examples/manifests/0-namespaces.yaml"], "").ok();
}
