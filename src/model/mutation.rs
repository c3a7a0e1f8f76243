//! The changes that the mutating webhook makes to an object.

use super::{AUTO_DETACHED, Finalizer, HELD, Key, Object, Source, TargetId, Wait};

/// What the manifest behind an UPDATE says. The object alone does not show that, since it also has our stamps.
#[derive(Clone, Copy, Debug, Default)]
pub struct Applied {
    /// The manifest has a `deletion-policy` of its own, even if this write does not change the value.
    pub sets_deletion_policy: bool,
    /// The `deletion-policy` comes from a manifest that has a `policy-source` too, such as a dump of the object.
    pub deletion_is_copied: bool,
    /// The same for `reconcile-policy`.
    pub reconcile_is_copied: bool,
    /// The write asks for `detach`, even if the object has it already.
    pub sets_detach: bool,
    /// The write is the webhook's own, and asks for the `retain` that comes from this source.
    pub raises: Option<Source>,
}

impl Applied {
    pub fn is_copied(self, policy: Key) -> bool {
        if policy == Key::Deletion { self.deletion_is_copied } else { self.reconcile_is_copied }
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Mutation {
    pub annotations: Vec<(Key, String)>,
    /// The positions in `metadata.finalizers` from which the controller's finalizer is removed.
    pub finalizers: Vec<usize>,
    /// The annotations that are removed. The object has each of them.
    pub removed: Vec<&'static str>,
    /// The object gets the mark that says that it waits for its name to be checked.
    pub wait: Option<Wait>,
    /// The object gets the mark that says that it resumes this target.
    pub resumes: Option<TargetId>,
    pub warnings: Vec<String>,
}

impl Mutation {
    pub fn apply(&self, object: &mut Object) {
        for (key, value) in &self.annotations {
            object.annotations.set(*key, Some(value));
        }
        object.finalizers.retain(|it| *it != Finalizer::Controller || self.finalizers.is_empty());
        object.resumes = self.resumes.or(object.resumes);
        object.wait = self.wait.or(object.wait).filter(|_| !self.removed.contains(&HELD));
        object.auto_detach.take_if(|_| self.removed.contains(&AUTO_DETACHED));
        if self.removed.contains(&Key::Detach.as_str()) {
            object.annotations.set(Key::Detach, None);
        }
    }
}
