//! The manifest files that `check`, `plan` and `adopt` read, and how the objects in them depend on one another.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;

use anyhow::Context;

use crate::config::Config;
use crate::manifest::{File, Manifest, Repository};
use crate::model::{
    Code, ControlPlane, Finding, Key, Namespace, Object, ObjectKey, Place, Quoted, aggregated,
};

pub const NAMESPACE: &str = "Namespace";
pub const CRD: &str = "CustomResourceDefinition";

#[derive(clap::Args)]
pub struct Sources {
    /// Files, folders, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Skip what this pattern matches, written as in .gitignore. It can be repeated
    #[arg(long, value_name = "GLOB")]
    pub exclude: Vec<String>,
}

impl Sources {
    pub fn read(&self) -> anyhow::Result<Repository> {
        let repository = Repository::read(&self.paths, &self.exclude).context("--exclude")?;
        anyhow::ensure!(!repository.is_empty(), "the folder has no .yaml, .yml or .json file");
        Ok(repository)
    }
}

/// The Namespaces of the input. Which of two manifests for one Namespace wins depends on the order of the applies.
#[derive(Default)]
pub struct Namespaces<'a>(BTreeMap<&'a str, (&'a File, &'a Manifest, Namespace)>);

impl<'a> Namespaces<'a> {
    /// Returns a finding if an earlier manifest gives the Namespace other policies or another tenant.
    pub fn add(
        &mut self,
        config: &Config,
        file: &'a File,
        manifest: &'a Manifest,
        namespace: &Namespace,
    ) -> Option<Finding> {
        let name = manifest.name();
        let (first_file, first, earlier) =
            self.0.entry(name).or_insert_with(|| (file, manifest, namespace.clone()));
        let show = |it: &Namespace, key| {
            it.annotations.get(key).map_or("absent".into(), |it| Quoted(it).to_string())
        };
        let there = |place| first_file.locate(Some(&first.span(&place)));
        let fix = "whichever is applied last wins, so keep one manifest for this Namespace";
        match Key::ALL
            .into_iter()
            .find(|key| earlier.annotations.get(*key) != namespace.annotations.get(*key))
        {
            Some(key) => {
                let (here, other, at) = (show(namespace, key), show(earlier, key), there(Place::Value(key)));
                Some(Code::Conflict.at(key, format!("it is {here} here, but {other} at {at}; {fix}")))
            }
            None => config.changes_tenants(name, &earlier.labels, &namespace.labels).then(|| {
                Code::Conflict.because(format!(
                    "its labels choose another tenant than those at {}; {fix}",
                    there(Place::Object)
                ))
            }),
        }
    }
}

/// Orders objects so that each owner comes before its dependents, which inherit its policies. An owner reference that
/// would close a cycle is ignored.
pub fn owners_first<T>(config: &Config, objects: Vec<(T, Object)>) -> Vec<(T, Object)> {
    let positions: HashMap<ObjectKey, usize> =
        objects.iter().enumerate().map(|(at, (_, it))| (it.key(), at)).collect();
    let mut waiting: Vec<_> = objects.into_iter().map(Some).collect();
    let (mut ordered, mut visited) = (Vec::new(), BTreeSet::new());
    let mut stack: Vec<(usize, bool)> = (0..waiting.len()).rev().map(|at| (at, false)).collect();
    while let Some((at, owners_done)) = stack.pop() {
        if owners_done {
            ordered.extend(waiting[at].take());
        } else if let Some((_, object)) = waiting[at].as_ref().filter(|_| visited.insert(at)) {
            stack.push((at, true));
            stack.extend(config.owner_keys(object).filter_map(|key| Some((*positions.get(&key)?, false))));
        }
    }
    ordered
}

/// Whether deleting the manifest's object can lose something in Coder, as far as the manifest itself shows.
pub fn is_at_stake(config: &Config, manifest: &Manifest) -> bool {
    let Manifest { group, kind, .. } = manifest;
    config.kind_by_name(group, kind).is_some()
        || aggregated::kind(group, kind).is_some()
        || kind == ControlPlane::KIND
        || (kind == CRD && config.kinds.iter().any(|it| it.resource == manifest.name()))
        || (manifest.is_namespace() && manifest.has_lifecycle_keys())
}
