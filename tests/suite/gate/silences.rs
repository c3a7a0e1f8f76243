//! Changes that touch no key's own spec, and that a plan must show all the same.

use super::agreement::both_plans;
use super::*;

#[test]
fn another_port_replaces_the_keys_that_nobody_retains() {
    let world = &*PLAIN_WORLD;
    let mut site = Site::new(world, Generation::February, &[]);
    let keys = [(); 2].map(|()| provisioner(&unique("key")));
    keys.iter().for_each(|key| _ = site.provision(key));
    let plane = object("CoderControlPlane", "coder", json!({}));
    let ported = plane.clone().set("spec/service/port", 8080);
    let plans = both_plans(world, &site.team, &[&keys[0], &keys[1], &plane], &[&keys[0], &keys[1], &ported]);
    assert_eq!(plans, [["replace"; 2]; 2]);

    let base = commit("key.yaml", &keys[0]).with("plane.yaml", &plane);
    base.gate(&base.with("plane.yaml", &ported)).exits(1).says("1 to replace").says("gets another URL");
}

#[test]
fn a_policy_that_is_lowered_is_shown_in_every_format() {
    let folder = Folder::new();
    let retained = provisioner("ci").with(DELETION, "retain");
    let observer = template("a").with(RECONCILE, "observe");
    for (before, after, words) in [
        (retained.clone(), retained.with(DELETION, "delete"), "is no longer retained"),
        (observer.clone(), observer.with(RECONCILE, "manage"), "no longer only observes"),
        (namespace("team-a", RETAINING), namespace("team-a", &[]), "no longer get"),
    ] {
        let [before, after] = [("a.yaml", before), ("b.yaml", after)]
            .map(|(name, manifest)| folder.write(name, manifest.to_string()));
        for format in ["text", "json", "markdown"] {
            let mut command = Command::new(built(NAME));
            command.args(["plan", "-n", "team-a", "-o", format]).arg(&after).arg("--base").arg(&before);
            Run::of(command.arg("--config").arg(project("examples/config.yaml")), b"").ok().says(words);
        }
    }
}

#[test]
fn a_twin_is_found_among_hundreds_of_namesakes() {
    let folder = Folder::new();
    let key = |namespace: String| format!("{}\n", provisioner("ci").set("metadata/namespace", namespace));
    let crowd = String::from_iter((0..300).map(|n| key(format!("team-{n}"))));
    let twin = provisioner("twin").set("metadata/namespace", "team-299").set("spec/key/name", "ci");
    let mut command = Command::new(built(NAME));
    command.arg("plan").arg(folder.write("b.yaml", format!("{crowd}{}{twin}", key("new".into()))));
    Run::of(command.arg("--base").arg(folder.write("a.yaml", crowd)), b"")
        .exits(1)
        .says("Plan: 1 refused, 1 to create, 300 with no effect.");
}

#[test]
fn check_skips_and_counts_what_needs_a_namespace_that_nobody_gives() {
    let check = |more: &[&str], manifest: Value| {
        let mut command = Command::new(built(NAME));
        command.args(["check", "-", "--config"]).arg(project("examples/config.yaml")).args(more);
        Run::of(&mut command, manifest.to_string().as_bytes())
    };
    check(&[], provisioner("ci")).ok().says("of 1 object with no namespace");
    check(&[], provisioner("ci").with(DELETION, "Retain")).exits(1).says("[invalid-value]");
    check(&["-n", "default"], provisioner("ci")).exits(1).says("[tenant]").never_says("with no namespace");
}
