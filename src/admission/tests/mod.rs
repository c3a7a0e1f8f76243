//! The rules, through the real parser and patches, against an API server and a Coder held in memory.

mod adoption;
mod advice;
mod annotations;
mod attempts;
mod deletion;
mod effects;
mod model;
#[path = "../../../tests/support/objects.rs"]
pub mod objects;
mod precedence;
mod properties;
mod sim;

pub use objects::*;
pub use sim::{Outcome, Sim};
