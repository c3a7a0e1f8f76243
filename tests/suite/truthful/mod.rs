//! What `backup`, `restore`, `move` and `audit` print is true. Each test ends by looking at Coder and at the Secret.

mod backups;
mod damage;
mod deployers;
mod needs;
mod second_runs;
mod teams;

use crate::keeping::Kept;
use crate::prelude::*;
use crate::restore::{empty, restore};

fn backup(world: &World, team: &Api) -> String {
    world.cli(&format!("backup -n {}", team.namespace)).ok().out.clone()
}

fn dry_run(world: &World, input: &str) -> Run {
    Run::of(world.cli_command().args(["restore", "--dry-run", "-"]), input.as_bytes())
}

fn documents(backup: &str) -> Vec<Value> {
    backup.split("\n---\n").skip(1).map(|it| serde_saphyr::from_str(it).unwrap()).collect()
}

/// A dump of these documents, with those of one kind changed. One that becomes null is left out.
fn edited(backup: &str, kind: &str, change: impl Fn(Value) -> Value) -> String {
    let all = documents(backup).into_iter().map(|it| if it["kind"] == kind { change(it) } else { it });
    all.filter(|it| !it.is_null()).map(|it| format!("\n---\n{it}")).collect()
}

/// Runs an object in a new namespace whose objects retain.
fn running<'a>(world: &'a World, generation: Generation, manifest: Value) -> (Site, Kept<'a>) {
    let mut site = Site::new(world, generation, RETAINING);
    site.run(&manifest);
    let kept = Kept::of(world, &site.team, manifest);
    (site, kept)
}

/// A key that has been backed up and deleted, with its Secret.
fn lost_key(world: &World, generation: Generation) -> (Site, Kept<'_>, String) {
    let (site, kept) = running(world, generation, provisioner(&unique("key")));
    let backup = backup(world, &site.team);
    empty(&site.team);
    (site, kept, backup)
}

/// Both the dry run and the real run report one problem in these words, and the controller then changes nothing in Coder.
#[track_caller]
fn assert_stays_held(world: &World, site: &mut Site, name: &str, input: &str, words: &str) {
    let before = coder_items_named(&world.coder, name);
    for run in [dry_run(world, input), restore(world, input)] {
        run.exits(1).says("1 problem").says(words);
    }
    site.operator.settle();
    assert_eq!(coder_items_named(&world.coder, name), before);
}
