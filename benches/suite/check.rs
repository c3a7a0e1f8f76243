//! `check` and `plan` on ten times the manifests.

use std::process::Command;

use crate::support::objects::{Manifest, provisioner};
use crate::support::process::Folder;
use crate::support::run::Run;
use crate::support::{built, project};
use crate::{Samples, table};

pub fn run() {
    table("Manifests, one in ten with a typo | `check`, one file | `check`, a file each | `plan --base`");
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
        println!("| {count} | {one:.0} ms | {each:.0} ms | {:.0} ms |", plan(count));
    }
}

/// A quarter each of the provisioners stay, are created, are replaced and are deleted.
fn plan(count: usize) -> f64 {
    let side = |absent: usize, tag: &str| -> String {
        let manifest = |n: usize| {
            provisioner(&format!("key-{n}")).set("spec/tags/size", if n % 4 == 3 { tag } else { "same" })
        };
        (0..count)
            .filter(|n| n % 4 != absent)
            .map(|n| format!("---\n{}", serde_saphyr::to_string(&manifest(n)).unwrap()))
            .collect()
    };
    let (folder, mut command, mut samples) =
        (Folder::new(), Command::new(built("coder-lifecycle")), Samples::default());
    command.args(["plan", "-n", "team-a", "--config"]).arg(project("examples/config.yaml"));
    command
        .arg(folder.write("head.yaml", side(1, "new")))
        .arg("--base")
        .arg(folder.write("base.yaml", side(2, "old")));
    let totals = format!("{0} to delete, {0} to replace, {0} to create", count / 4);
    (0..9).for_each(|_| _ = samples.time(|| Run::of(&mut command, b"")).ok().says(&totals));
    samples.percentile(50)
}
