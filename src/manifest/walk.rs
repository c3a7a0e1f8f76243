//! Finds the manifest files that the paths on a command line stand for.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::WalkBuilder;
use ignore::gitignore::Gitignore;
use parking_lot::Mutex;

use super::File;
use super::renderers::command_for_file;
use crate::text::Text;

/// One pass over some paths, in which no file or folder is visited twice, whatever links lead to it.
#[derive(Default)]
pub(super) struct Walk {
    /// The globs to leave out, beside what `.gitignore` and `.ignore` files name. `None` reads everything.
    pub excluded: Option<Gitignore>,
    pub files: Vec<File>,
    /// Once it has read more bytes than this, it reads no further file.
    pub max_bytes: Option<usize>,
    pub bytes: usize,
    /// The files and folders that were left out, which hidden ones always are.
    pub ignored: Vec<PathBuf>,
    /// The files in the folders whose name shows that they are a renderer's, even if they are ignored or are no YAML.
    pub renderer_files: Vec<PathBuf>,
    pub visited: Arc<Mutex<HashSet<PathBuf>>>,
}

/// Reads the text of each path, and leaves nothing out. A folder stands for the YAML and JSON files under it, and `-` stands for
/// standard input.
pub fn read_unparsed(paths: &[PathBuf]) -> Vec<File> {
    let mut walk = Walk::default();
    paths.iter().for_each(|path| walk.read(path));
    walk.files
}

impl Walk {
    pub fn read(&mut self, path: &Path) {
        if path == Path::new("-") {
            self.files.push(File::unparsed(None, Text::read_from(io::stdin().lock())));
        } else if path.ancestors().any(|it| is_excluded(self.excluded.as_ref(), it, it.is_dir())) {
            self.ignored.push(path.to_owned());
        } else if !is_first_visit(&self.visited, path) {
        } else if path.is_dir() {
            self.read_folder(path);
        } else {
            self.read_file(path);
        }
    }

    fn read_file(&mut self, path: &Path) {
        if self.max_bytes.is_none_or(|most| self.bytes <= most) {
            self.bytes +=
                self.files.push_mut(File::unparsed(Some(path), Text::read(path))).text.content.len();
        }
    }

    fn read_folder(&mut self, folder: &Path) {
        let (visited, excluded, root) = (Arc::clone(&self.visited), self.excluded.clone(), folder.to_owned());
        let mut walk = WalkBuilder::new(folder);
        // A person's own Git settings are left out, so that a laptop and CI read the same files.
        walk.standard_filters(excluded.is_some()).git_global(false).git_exclude(false).require_git(false);
        walk.hidden(true).follow_links(true).sort_by_file_name(Ord::cmp).filter_entry(move |entry| {
            let (path, is_folder) = (entry.path(), entry.file_type().is_some_and(|it| it.is_dir()));
            let spellings = [path, path.strip_prefix(&root).unwrap_or(path)];
            (is_folder || is_manifest(path))
                && !spellings.into_iter().any(|it| is_excluded(excluded.as_ref(), it, is_folder))
                && is_first_visit(&visited, path)
        });
        let mut folders = Vec::new();
        for entry in walk.build() {
            match entry {
                Ok(it) if it.path().is_dir() => folders.push(it.into_path()),
                Ok(entry) if entry.path().is_file() => self.read_file(entry.path()),
                // A link that leads nowhere matters only if it is named like a manifest.
                Err(ignore::Error::WithPath { path, err })
                    if err.is_io() && (is_manifest(&path) || !path.is_symlink()) =>
                {
                    self.files
                        .push(File::unparsed(Some(&path), Err(io::Error::other(err.to_string()).into())));
                }
                _ => {}
            }
        }
        let children = folders.iter().filter_map(|it| it.read_dir().ok()).flatten().flatten();
        let children =
            Vec::from_iter(children.filter(|entry| entry.file_name() != ".git").map(|entry| entry.path()));
        let is_renderers = |path: &&PathBuf| {
            command_for_file(path).is_some() && !is_excluded(self.excluded.as_ref(), path, false)
        };
        self.renderer_files.extend(children.iter().filter(is_renderers).cloned());
        let (visited, read) =
            (self.visited.lock(), HashSet::<&PathBuf>::from_iter(self.files.iter().flat_map(|it| &it.path)));
        let is_left_out = |path: &PathBuf| {
            !read.contains(path)
                && (is_manifest(path) || path.is_dir())
                && path.canonicalize().is_ok_and(|it| !visited.contains(&it))
        };
        self.ignored.extend(children.into_iter().filter(is_left_out));
    }
}

fn is_excluded(excluded: Option<&Gitignore>, path: &Path, is_folder: bool) -> bool {
    path.file_name().is_some() && excluded.is_some_and(|globs| globs.matched(path, is_folder).is_ignore())
}

fn is_first_visit(visited: &Mutex<HashSet<PathBuf>>, path: &Path) -> bool {
    path.canonicalize().ok().is_none_or(|it| visited.lock().insert(it))
}

fn is_manifest(path: &Path) -> bool {
    path.extension()
        .is_some_and(|it| ["yaml", "yml", "json"].iter().any(|known| it.eq_ignore_ascii_case(known)))
}
