//! Reads the manifests of a repository, which also holds YAML and JSON that is not ready for a cluster or not meant for one.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use ignore::gitignore::GitignoreBuilder;
use serde::Serialize;

use super::File;
use super::renderers::{chart_of_template, patches};
use super::walk::Walk;
use crate::model::count;

/// Why a file was not read as manifests.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    Ignored,
    Template,
    Patch,
    Unrelated,
}

#[derive(Default, Serialize)]
pub struct Skipped(BTreeMap<Reason, Vec<String>>);

pub struct Repository {
    pub files: Vec<File>,
    pub skipped: Skipped,
    /// The files in the folders whose name shows that they are a renderer's.
    pub renderer_files: Vec<PathBuf>,
}

impl Repository {
    /// Reads the manifests that are ready for a cluster, and skips the rest. `excluded` holds globs as in `.gitignore`.
    pub fn read(paths: &[PathBuf], excluded: &[String]) -> Result<Self, ignore::Error> {
        let mut all = Self::read_unparsed(paths, excluded, &[], None)?;
        let patches = patches(&all.files);
        all.skip(Reason::Template, |file| {
            file.text.content.contains("{{")
                && file.real_path.as_deref().and_then(chart_of_template).is_some()
        });
        all.skip(Reason::Patch, |file| file.real_path.as_ref().is_some_and(|path| patches.contains(path)));
        all.files = all.files.into_iter().map(File::parsed).collect();
        all.skip_unrelated(|file| file.path.is_some());

        Ok(all)
    }

    /// Whatever of `apart` lies inside `paths` is passed over without being counted. Reading stops beyond `max_bytes`, so the
    /// caller must refuse that much.
    pub fn read_unparsed(
        paths: &[PathBuf],
        excluded: &[String],
        apart: &[PathBuf],
        max_bytes: Option<usize>,
    ) -> Result<Self, ignore::Error> {
        let mut globs = GitignoreBuilder::new(".");
        for glob in ["node_modules/"].into_iter().chain(excluded.iter().map(String::as_str)) {
            globs.add_line(None, glob)?;
        }
        let mut walk = Walk { excluded: Some(globs.build()?), max_bytes, ..Walk::default() };
        let canonical =
            |paths: &[PathBuf]| paths.iter().filter_map(|path| path.canonicalize().ok()).collect();
        let (own, apart): (HashSet<PathBuf>, HashSet<PathBuf>) = (canonical(paths), canonical(apart));
        *walk.visited.lock() = &apart - &own;
        paths.iter().for_each(|path| walk.read(path));
        let (Walk { files, ignored, renderer_files, .. }, mut skipped) = (walk, Skipped::default());
        let read: HashSet<&PathBuf> = files.iter().flat_map(|file| &file.real_path).collect();
        let ignored =
            ignored.iter().filter(|path| !path.canonicalize().is_ok_and(|real| read.contains(&real)));
        ignored.for_each(|path| skipped.add(Reason::Ignored, path));
        Ok(Self { files, skipped, renderer_files })
    }

    fn skip(&mut self, reason: Reason, mut is_skipped: impl FnMut(&mut File) -> bool) {
        for file in self.files.extract_if(.., |file| is_skipped(file)) {
            self.skipped.add(reason, &file.path.unwrap_or_default());
        }
    }

    /// Of the files that `may_be_unrelated` accepts, it forgives a fault in the text of each that does not mention Coder.
    pub fn skip_unrelated(&mut self, may_be_unrelated: impl Fn(&File) -> bool) {
        self.skip(Reason::Unrelated, |file| {
            let is_unrelated = may_be_unrelated(file) && !file.text.content.contains("coder.");
            // Only a fault in the text has a position. A file that could not be decoded may say anything.
            let fault = file.problem.take_if(|problem| is_unrelated && problem.span.is_some());
            fault.is_some() && file.manifests.is_empty()
        });
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.skipped.0.is_empty()
    }
}

impl Skipped {
    fn add(&mut self, reason: Reason, path: &Path) {
        self.0.entry(reason).or_default().push(path.display().to_string());
    }

    /// A sentence for people, or `None` if nothing was skipped.
    pub fn summary(&self) -> Option<String> {
        let describe = |(reason, paths): (&Reason, &Vec<String>)| match reason {
            Reason::Ignored => count(paths.len(), "ignored path"),
            Reason::Template => count(paths.len(), "Helm template"),
            Reason::Patch => count(paths.len(), "kustomize patch file"),
            Reason::Unrelated => count(paths.len(), "broken file") + " with no mention of Coder",
        };
        let all = self.0.iter().map(describe).reduce(|a, b| format!("{a}, {b}"))?;
        let is_unrendered = self.0.contains_key(&Reason::Template) || self.0.contains_key(&Reason::Patch);
        let advice = " To include templates and patches, pipe in `helm template` or `kubectl kustomize`.";
        Some(format!("Skipped {all}.{}", if is_unrendered { advice } else { "" }))
    }
}
