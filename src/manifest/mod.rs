//! Reads manifest files for the command line: finds them, parses them with source positions, and edits them in place.

mod documents;
mod edit;
mod input;
mod lines;
mod metadata;
pub mod renderers;
mod repository;
mod scalar;
mod walk;
mod yaml;

pub use documents::split;
pub use edit::with_annotations;
pub use input::{File, Manifest, Problem};
pub use repository::{Repository, Skipped};
pub use walk::read_unparsed;
use yaml::Node;
pub use yaml::{check_size, estimate_values, parse};
