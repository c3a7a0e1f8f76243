//! Finds the manifest files that the paths on a command line stand for.

use std::io;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;

use super::File;
use crate::text::Text;

/// Reads each path. A folder stands for every YAML and JSON file under it, and `-` stands for standard input.
pub fn read_all(paths: &[PathBuf]) -> Vec<File> {
    let mut files = Vec::new();
    for path in paths {
        if path == Path::new("-") {
            files.push(File::new(None, Text::read_from(io::stdin().lock())));
        } else if path.is_dir() {
            read_folder(path, &mut files);
        } else {
            files.push(File::new(Some(path), Text::read(path)));
        }
    }
    files
}

fn read_folder(folder: &Path, files: &mut Vec<File>) {
    let before = files.len();
    let mut walk = WalkBuilder::new(folder);
    walk.standard_filters(false).hidden(true).follow_links(true).sort_by_file_name(Ord::cmp);
    for entry in walk.build() {
        match entry {
            Ok(it) if it.file_type().is_some_and(|it| it.is_file()) && is_manifest(it.path()) => {
                files.push(File::new(Some(it.path()), Text::read(it.path())));
            }
            // Only I/O errors are reported. The one other error is a symlink loop, whose folder is already being read.
            Err(error) if error.is_io() => {
                let path = if let ignore::Error::WithPath { path, .. } = &error { path } else { folder };
                files.push(File::new(Some(path), Err(io::Error::other(error.to_string()).into())));
            }
            _ => {}
        }
    }
    if files.len() == before {
        let nothing = io::Error::other("the folder has no .yaml, .yml or .json file");
        files.push(File::new(Some(folder), Err(nothing.into())));
    }
}

fn is_manifest(path: &Path) -> bool {
    path.extension()
        .is_some_and(|it| ["yaml", "yml", "json"].iter().any(|known| it.eq_ignore_ascii_case(known)))
}
