//! The changes that the mutating webhook makes to an object.

use super::{Key, Object};

#[derive(Debug, Default)]
pub struct Mutation {
    pub annotations: Vec<(Key, String)>,
    /// Positions in `metadata.finalizers` to remove.
    pub finalizers: Vec<usize>,
    pub warnings: Vec<String>,
}

impl Mutation {
    pub fn apply(&self, object: &mut Object) {
        for (key, value) in &self.annotations {
            object.annotations.set(*key, Some(value));
        }
        object.finalizer_positions.retain(|position| !self.finalizers.contains(position));
    }
}
