//! Reads one side of a plan, and refuses whatever is not what will be applied. A file, a pipe or standard input is taken as
//! rendered, and a folder as plain manifests.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

use crate::cli::sources::Sources;
use crate::manifest::renderers::{chart_of_template, command_for_deployer, command_for_file};
use crate::manifest::{File, Repository, estimate_values};
use crate::model::first_few;

/// The limits on one side, within which a plan takes less than 1 GiB.
const MAX_VALUES: usize = 1_000_000;
const MAX_BYTES: usize = 64 << 20;

/// `other_side` is left out if it lies inside one of `paths`.
pub fn read(sources: &Sources, paths: &[PathBuf], other_side: &[PathBuf]) -> anyhow::Result<Repository> {
    let mut input = Repository::read_unparsed(paths, &sources.exclude, other_side, Some(MAX_BYTES))
        .context("--exclude")?;
    let is_named = |file: &File| file.path.as_ref().is_none_or(|path| paths.contains(path));
    refuse_renderers(input.renderer_files.iter().filter_map(|path| command_for_file(path)))?;
    check_size(&input.files)?;
    for file in input.files.iter().filter(|file| is_named(file) && file.problem.is_none()) {
        ensure!(
            !file.text.content.trim().is_empty() || file.path.as_deref() == Some(Path::new("/dev/null")),
            "{} is empty, as it would be after a render that has failed; to plan with nothing on one side, give /dev/null",
            file.name()
        );
    }
    input.files = input.files.into_iter().map(File::parsed).collect();
    let commands = input.files.iter().flat_map(|file| {
        let deployers = file.manifests.iter().filter(|_| !is_named(file));
        let chart = file.real_path.as_deref().filter(|_| !is_named(file)).and_then(chart_of_template);
        // A shell's `*.yaml` names a folder's kustomization too.
        let own = file
            .path
            .as_deref()
            .filter(|_| !file.manifests.iter().any(|manifest| manifest.is_for_a_cluster()));
        let files = chart.map(|chart| chart.join("Chart.yaml")).into_iter().chain(own.map(Path::to_owned));
        let files = files.filter_map(|path| command_for_file(&path));
        deployers.filter_map(|manifest| command_for_deployer(file, manifest)).chain(files)
    });
    refuse_renderers(commands)?;
    input.skip_unrelated(|file| !is_named(file));
    Ok(input)
}

fn refuse_renderers(commands: impl Iterator<Item = String>) -> anyhow::Result<()> {
    let commands = BTreeSet::from_iter(commands.map(|command| format!("`{command}`")));
    if commands.is_empty() {
        return Ok(());
    }
    bail!(
        "these files are not what will be applied, because something renders them first. On each side, give plan the output of {}",
        first_few(&Vec::from_iter(commands))
    )
}

fn check_size(files: &[File]) -> anyhow::Result<()> {
    let texts = || files.iter().map(|file| &file.text.content);
    ensure!(
        texts().map(String::len).sum::<usize>() <= MAX_BYTES
            && texts().map(|text| estimate_values(text)).sum::<usize>() <= MAX_VALUES,
        "one side has more than {} MiB, or more than {MAX_VALUES} lines and list items; plan a part of it at a time",
        MAX_BYTES >> 20
    );
    Ok(())
}
