//! Reads Kubernetes objects from JSON, keeping only the fields that a rule needs. Reviews, watches and manifests
//! all use this reader, so the rules see the same object whichever way it arrived.

mod lazy;
mod object;

pub use lazy::LAST_APPLIED;
pub use object::RawObject;
