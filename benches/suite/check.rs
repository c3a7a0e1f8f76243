//! `check` and `plan` on ten times the manifests.

use std::process::Command;

use serde_json::Value;

use crate::support::objects::{Manifest, provisioner};
use crate::support::process::Folder;
use crate::support::run::Run;
use crate::support::{built, project};
use crate::{Samples, table};

pub fn run() {
    table(
        "Manifests, one in ten with a typo | `check`, one file | `check`, a file each | `plan --base` | One name in many namespaces | One name in one namespace",
    );
    for count in [1_000, 10_000] {
        let manifest = |n: usize| {
            let value = if n.is_multiple_of(10) { "Retain" } else { "retain" };
            format!(
                "---\napiVersion: example.com/v1\nkind: Template\nmetadata:\n  name: template-{n}\n  namespace: team-a\n  \
                 annotations:\n    coder.com/deletion-policy: {value}\nspec:\n  organization: acme\n"
            )
        };
        let folder = Folder::new();
        folder.write("all.yaml", (0..count).map(manifest).collect::<String>());
        (0..count).for_each(|n| drop(folder.write(&format!("each/{n}.yaml"), manifest(n))));
        let [one, each] = ["all.yaml", "each"].map(|path| {
            let (mut command, mut samples) = (Command::new(built("coder-lifecycle")), Samples::default());
            command.arg("check").arg("--config").arg(project("examples/config.yaml")).arg(folder.join(path));
            (0..9).for_each(|_| {
                _ = samples
                    .time(|| Run::of(&mut command, b""))
                    .exits(1)
                    .says(&format!(": {} errors", count / 10))
            });
            samples.percentile(50)
        });
        let plans = [
            plan(count, |n| provisioner(&format!("key-{n}"))),
            plan(count, |n| provisioner("ci").set("metadata/namespace", format!("team-a-{n}"))),
            plan(count, |n| provisioner(&format!("key-{n}")).set("spec/key/name", "ci")),
        ];
        println!("| {count} | {one:.0} ms | {each:.0} ms | {} |", plans.join(" | "));
    }
}

/// The median time and the peak memory of a plan in which a quarter each of the provisioners stay, are new, change their tags and go.
fn plan(count: usize, manifest: impl Fn(usize) -> Value) -> String {
    let side = |absent: usize, tag: &str| -> String {
        let tagged = |n: usize| manifest(n).set("spec/tags/size", if n % 4 == 3 { tag } else { "same" });
        let manifests = (0..count).filter(|n| n % 4 != absent).map(tagged);
        manifests.map(|one| format!("---\n{}", serde_saphyr::to_string(&one).unwrap())).collect()
    };
    let (folder, mut command, mut samples) =
        (Folder::new(), Command::new("/usr/bin/time"), Samples::default());
    command.args(["--quiet", "--format=%M"]).arg(built("coder-lifecycle")).args(["plan", "-n", "team-a"]);
    command
        .arg(folder.write("head.yaml", side(1, "new")))
        .arg("--base")
        .arg(folder.write("base.yaml", side(2, "old")));
    let kibibytes = (0..9).map(|_| {
        let run = samples.time(|| Run::of(&mut command, b""));
        run.says(&format!("{} to delete", count / 4)).err.trim().parse::<usize>().unwrap()
    });
    let peak = kibibytes.max().unwrap() >> 10;
    format!("{:.0} ms, {peak} MiB", samples.percentile(50))
}
