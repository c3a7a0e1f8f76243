//! Manifests as people save them: finding the files, decoding them, parsing with positions, and editing in place.

mod edit;
mod input;
mod lines;
mod walk;
mod yaml;

pub use edit::with_annotations;
pub use input::{File, Manifest, Problem};
pub use lines::Lines;
pub use walk::read_all;
use yaml::{Node, parse};
