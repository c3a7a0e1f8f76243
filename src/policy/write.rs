//! A request about a governed object, and the questions that rules ask about what a write changes.

use super::{Checked, Failure, Verdict};
use crate::model::{Cascade, Finalizer, Key, Object, REHEARSING, Requester, Unavailable};

#[derive(Clone, Copy)]
pub struct Delete<'a> {
    pub object: &'a Object,
    pub cascade: Cascade,
    pub requester: &'a Requester,
}

/// A CREATE or an UPDATE.
#[derive(Clone, Copy)]
pub struct Write<'a> {
    /// The stored object, which a CREATE does not have.
    pub old: Option<&'a Object>,
    pub new: &'a Object,
    pub requester: &'a Requester,
    pub dry_run: bool,
    /// The write came through `/status`, so it cannot change annotations.
    pub status_only: bool,
}

impl Write<'_> {
    pub fn changes(&self, key: Key) -> bool {
        self.old.and_then(|old| old.annotations.get(key)) != self.new.annotations.get(key)
    }

    pub fn changes_identity(&self) -> bool {
        self.old.is_some_and(|old| old.identity != self.new.identity)
    }

    /// Whether the controller will look its target up under a name that it has not been managing.
    pub fn takes_a_name(&self) -> bool {
        self.old.is_none() || self.changes_identity() || self.starts_to_manage()
    }

    /// Whether it creates an object that the mutator has recognized as one that was deleted.
    pub fn resumes(&self) -> bool {
        self.old.is_none() && self.new.resumes.is_some()
    }

    /// Flux dry-runs everything before it applies anything, so refusing for want of an answer would hold up a whole sync.
    pub fn forgive_on_dry_run(&self, outcome: Checked<Verdict>) -> Verdict {
        match outcome {
            Err(Failure::Unknown(cause))
                if self.dry_run
                    && !matches!(cause, Unavailable::Offline(_) | Unavailable::UnreadableOwnership(_)) =>
            {
                Verdict::warning([format!("not checked on this dry run: {cause}")])
            }
            outcome => outcome.into(),
        }
    }

    /// Whether it takes the last finalizer that keeps a terminating object, which then goes without another DELETE.
    pub fn ends_a_deletion(&self) -> bool {
        let has_finalizer =
            |object: &Object| object.has(Finalizer::Controller) || object.has(Finalizer::Linger);
        self.new.terminating && !has_finalizer(self.new) && self.old.is_some_and(has_finalizer)
    }

    pub fn is_rehearsal(&self) -> bool {
        self.dry_run && self.new.annotations.reason() == Some(REHEARSING)
    }

    pub fn changes_id(&self) -> bool {
        self.old.and_then(|old| old.recorded_id.as_ref()) != self.new.recorded_id.as_ref()
    }

    pub fn records_id(&self) -> bool {
        self.changes_id() && self.new.recorded_id.is_some()
    }

    pub fn changes_attempt(&self) -> bool {
        self.old.and_then(|old| old.attempt.as_ref()) != self.new.attempt.as_ref()
    }

    pub fn starts_attempt(&self) -> bool {
        self.changes_attempt() && self.new.attempt.is_some()
    }

    pub fn ends_observing(&self) -> bool {
        self.old.is_some_and(Object::observes) && !self.new.observes()
    }

    /// Whether an object that observed or was detached now manages its target.
    pub fn starts_to_manage(&self) -> bool {
        self.new.manages() && self.old.is_some_and(|old| !old.manages())
    }
}
