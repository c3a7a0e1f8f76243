//! Imports between the top-level modules of `src/` point one way only.

use std::path::{Path, PathBuf};

use crate::prelude::*;

/// A module may import only from the rows below its own.
const LAYERS: &[&[&str]] = &[
    &["cli", "fuzzing"],
    &["server", "background"],
    &["admission"],
    &["tls"],
    &["cluster", "coder"],
    &["policy", "review", "manifest"],
    &["config", "reader"],
    &["model"],
    &["logging", "metrics", "shared_reads", "text"],
];

fn layer(module: &str) -> usize {
    let position = LAYERS.iter().position(|row| row.contains(&module));
    position.unwrap_or_else(|| panic!("{module:?} is in no layer; add it, or import one module at a time"))
}

/// The modules that `source`, which belongs to `module`, imports from its own layer or a higher one.
fn upward_imports<'a>(module: &str, source: &'a str) -> Vec<&'a str> {
    let first_segment =
        |path: &'a str| path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
    let absolute = source.split("crate::").skip(1).map(first_segment);
    // `super::` can leave a top-level module too. It is safe when no top-level name follows it.
    let relative =
        source.split("super::").skip(1).map(first_segment).filter(|it| LAYERS.concat().contains(it));
    absolute.chain(relative).filter(|it| *it != module && layer(it) <= layer(module)).collect()
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

#[test]
fn no_module_imports_from_its_own_layer_or_a_higher_one() {
    let root = project("src");
    for file in files_under(&root) {
        let top = Path::new(file.strip_prefix(&root).unwrap().iter().next().unwrap());
        let module = top.file_stem().unwrap().to_str().unwrap();
        if !["lib", "main"].contains(&module) {
            let source = std::fs::read_to_string(&file).unwrap();
            assert_eq!(upward_imports(module, &source), [""; 0], "in {}", file.display());
        }
    }
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    let source = "use crate::model::Key; crate::cli::notice(); use super::super::coder; use crate::reader;";
    assert_eq!(upward_imports("config", source), ["cli", "reader", "coder"]);
}
