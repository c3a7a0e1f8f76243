//! The changes that the mutating webhook makes to an object.

use super::{Key, Object};

/// What the manifest behind an UPDATE says. The object alone does not show that, since it also has our stamps.
#[derive(Clone, Copy, Debug, Default)]
pub struct Applied {
    /// The manifest has a `deletion-policy` of its own, even if this write does not change the value.
    pub sets_deletion_policy: bool,
    /// The `deletion-policy` comes from a manifest that has a `policy-source` too, such as a dump of the object.
    pub deletion_is_copied: bool,
    /// The same for `reconcile-policy`.
    pub reconcile_is_copied: bool,
}

impl Applied {
    pub fn is_copied(self, policy: Key) -> bool {
        if policy == Key::Deletion { self.deletion_is_copied } else { self.reconcile_is_copied }
    }
}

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
