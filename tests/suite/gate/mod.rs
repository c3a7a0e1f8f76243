//! `plan --fail-on` as a gate: it fails every change that can lose a Coder object, and no change that can reach none.

mod agreement;
mod directives;
mod renderers;
mod silences;
mod text;

use std::collections::BTreeMap;
use std::process::Command;

use crate::prelude::*;
use crate::support::aggregated;
use crate::support::built;
use crate::support::process::Folder;

/// The files of one commit.
#[derive(Clone, Default)]
struct Commit(BTreeMap<String, String>);

impl Commit {
    fn with(&self, name: &str, content: impl ToString) -> Self {
        Self(self.0.clone().into_iter().chain([(name.to_owned(), content.to_string())]).collect())
    }

    fn without(&self, name: &str) -> Self {
        let mut next = self.clone();
        assert!(next.0.remove(name).is_some(), "there is no {name}");
        next
    }

    fn edited(&self, name: &str, from: &str, to: &str) -> Self {
        assert!(self.0[name].contains(from), "{name} has no {from}");
        self.with(name, self.0[name].replace(from, to))
    }

    /// Plans the change from this commit to the next, in one folder of each.
    fn gate_in(&self, path: &str, next: &Self) -> Run {
        let folder = Folder::new();
        for (side, commit) in [("main", self), ("branch", next)] {
            folder.write(&format!("{side}/.git"), "");
            commit.0.iter().for_each(|(name, text)| drop(folder.write(&format!("{side}/{name}"), text)));
        }
        let mut command = Command::new(built(NAME));
        command.current_dir(folder.path()).args(["plan", "-n", "team-a", "--fail-on=delete,replace"]);
        command.args([format!("branch/{path}"), format!("--base=main/{path}")]);
        Run::of(command.arg("--config").arg(project("examples/config.yaml")), b"")
    }

    fn gate(&self, next: &Self) -> Run {
        self.gate_in("", next)
    }

    #[track_caller]
    fn assert_passes(&self, next: &Self) {
        self.gate(next).ok().never_says("Blind spot");
    }
}

fn commit(name: &str, content: impl ToString) -> Commit {
    Commit::default().with(name, content)
}

#[test]
fn a_template_or_a_workspace_whose_manifest_goes_is_deleted() {
    for (kind, name, noun) in
        [("CoderTemplate", "acme.docker", "template"), ("CoderWorkspace", "acme.al.dev", "workspace")]
    {
        let (manifest, none) =
            (aggregated::manifest(kind, name), commit("team.yaml", namespace("team-a", &[])));
        let base = none.with("a.yaml", &manifest);
        base.gate(&none).exits(1).says(&format!("team-a/{kind}/{name}   delete   {noun} \"{name}\""));
        none.gate(&base).ok().says("1 to create");
        base.assert_passes(&base.with("a.yaml", manifest.set("spec/displayName", "Docker")));
        base.gate(&base.without("team.yaml")).exits(1).says("1 refused").says("every user's workspace");
        let consenting =
            base.with("team.yaml", namespace("team-a", &[(ALLOW_LOSS, "nobody needs the workspaces")]));
        consenting.gate(&consenting.without("team.yaml")).exits(1).says("2 to delete");
    }
}

#[test]
fn copies_of_a_manifest_are_counted_apart() {
    for manifest in [provisioner("ci"), aggregated::manifest("CoderTemplate", "acme.docker")] {
        let staging = commit("staging/a.yaml", &manifest);
        let both = staging.with("production/a.yaml", &manifest);
        both.gate(&staging).exits(1).says("Plan: 1 to delete.");
        staging.assert_passes(&both);
        staging.assert_passes(&commit("elsewhere/b.yaml", &manifest));
    }
    let space = namespace("team-a", &[]);
    let both = commit("key.yaml", provisioner("ci"))
        .with("staging/a.yaml", &space)
        .with("production/a.yaml", &space);
    both.gate(&both.without("production/a.yaml")).exits(1).says("1 to delete");

    let differing = commit("staging/a.yaml", provisioner("ci"))
        .with("production/a.yaml", provisioner("ci").set("spec/tags/a", "b"));
    differing.assert_passes(&differing.with("other.yaml", "a: b"));
    differing.gate(&differing.edited("production/a.yaml", r#""b""#, r#""c""#)).exits(1).says("[conflict]");
    differing.gate(&differing.without("staging/a.yaml")).exits(1).says("Blind spot");
}

#[test]
fn an_empty_configuration_and_a_kind_that_it_lacks_do_not_pass_in_silence() {
    let folder = Folder::new();
    let manifest = folder.write("a.yaml", template("a").to_string());
    let run = |words: &[&str]| {
        let mut command = Command::new(built(NAME));
        command
            .current_dir(folder.path())
            .envs([("CODER_URL", "http://127.0.0.1:1"), ("CODER_SESSION_TOKEN", "unused")]);
        Run::of(command.args(words).arg(&manifest), b"")
    };
    for content in ["", "\u{feff}\r\n", "# nothing yet\n---\n", "null\n"] {
        folder.write("config.yaml", content);
        for command in [&["check"][..], &["adopt"], &["plan", "--base=a.yaml"]] {
            run(&[command, &["--config=config.yaml"]].concat()).exits(2).says("config.yaml: it is empty");
        }
    }
    folder.write("config.yaml", "# Lines that end in a bare CR.\rmode: sometimes\r");
    run(&["check", "--config=config.yaml"]).exits(2).says("sometimes");
    folder.write("config.yaml", "{}");
    run(&["check", "--config=config.yaml"]).ok();
    run(&["adopt"]).exits(2).says("pass --config").says("Template");
}
