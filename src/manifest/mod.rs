//! Reads manifest files for the command line: finds them, parses them with source positions, and edits them in place.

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
