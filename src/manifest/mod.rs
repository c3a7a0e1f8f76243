//! Manifests as people save them: finding the files, decoding them, parsing with positions, and editing in place.

mod edit;
mod input;
mod lines;
mod yaml;

pub use edit::with_annotations;
pub use input::{File, Manifest, Problem, read_all};
pub use lines::Lines;
use yaml::{Node, parse};
