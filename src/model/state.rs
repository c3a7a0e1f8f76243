//! The state of a governed object, as far as it decides what a deletion does: who controls the object, whether it is
//! retained, and what keeps it once it is terminating.

use super::{Deletion, Honor, Key, Left, Object};

/// Keeps a deleted object for a few seconds, so that its controller sees the detach before the object has gone.
pub const LINGER_FINALIZER: &str = "lifecycle.coder.com/linger";
/// Marks a detach as the webhook's own. Its value is the finalizer that was removed, and is empty if there was none.
pub const AUTO_DETACHED: &str = "lifecycle.coder.com/auto-detached";
/// When the object was prepared for its deletion.
pub const DETACHED_AT: &str = "lifecycle.coder.com/detached-at";
/// When its cleanup record was last removed.
pub const RECORD_REMOVED: &str = "lifecycle.coder.com/record-removed";
/// The annotations that a deletion which is under way leaves on an object.
pub const MARKS: [&str; 3] = [AUTO_DETACHED, DETACHED_AT, RECORD_REMOVED];
/// Marks an object that has come back after a deletion, until it has resumed the target with this ID.
pub const RESUMING: &str = "lifecycle.coder.com/resuming";

/// Marks an object that is held with no target to resume, to tell it from one that was detached. `restore` and `move` write
/// "true", and the webhook writes a [`Wait`].
pub const HELD: &str = "lifecycle.coder.com/held";
/// The field manager of those two commands. The webhook reviews their writes as in enforce mode.
pub const STRICT_MANAGER: &str = "coder-lifecycle-restore";
/// The reason on the dry run by which those commands have an adoption checked. They bring the credential, which it cannot show.
pub const REHEARSING: &str = "restore is checking this write, and will not make it";

/// What an object's controller does with its target. Rules ask about it through these methods of [`Object`]:
///
/// | | `manages` | `holds_target` | `is_detached` | `means_to_keep` |
/// |---|---|---|---|---|
/// | `Manages` | yes | yes | no | if it `means_to_retain` |
/// | `Observes` | no | no | no | yes |
/// | `AutoDetached`, `Held` | no | unless it `observes` | yes | yes |
/// | `Detached` | no | no | yes | yes |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    Manages,
    /// It says `observe` to a controller that honours it.
    Observes,
    /// The webhook has stopped the controller for a DELETE that may yet fail, so the object has given nothing up.
    AutoDetached,
    /// The webhook holds its controller off until the object has its old target back, or until its name has been checked.
    Held,
    /// Its controller is stopped, and it has no name and no ownership. A kind without a finalizer cannot be detached.
    Detached,
}

/// What becomes of an object's wish to keep its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    /// It has no such wish.
    Off,
    /// It says `retain` to a controller that honours it.
    Honored,
    /// It says `retain` to a controller that does not.
    Ignored,
    /// It has a misspelt or misplaced policy, or an `observe` that its controller ignores. Each is read as `delete`.
    Misread,
}

/// One entry of `metadata.finalizers`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finalizer {
    /// The kind's own, without which its controller does nothing.
    Controller,
    /// [`LINGER_FINALIZER`].
    Linger,
    /// Kubernetes' own, which goes as soon as the object's dependents have gone.
    Foreground,
    Other,
}

/// Why an object that has `detach` is waiting for its target rather than letting it go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// `restore` or `move` has given it the mark [`HELD`], or has taken it over from the webhook.
    ByCommand,
    /// It was created so, and has come back or has no ID yet.
    SinceCreation,
}

/// Why the webhook holds a new object that was created before its control plane was ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Its name has not been checked yet.
    Unchecked,
    NameTaken,
}

impl Wait {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unchecked => "waiting",
            Self::NameTaken => "name-taken",
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        [Self::Unchecked, Self::NameTaken].into_iter().find(|wait| wait.as_str() == text)
    }
}

/// What the webhook's own detach found on the object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AutoDetach {
    RemovedFinalizer,
    FoundNoFinalizer,
}

/// How a deletion treats the object's dependents, such as its Secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cascade {
    /// They go after the object.
    Background,
    /// They go first, while a finalizer keeps the object.
    Foreground,
    /// They stay, and a finalizer keeps the object until they are orphaned.
    Orphan,
    /// The whole Namespace goes, in any order.
    Namespace,
}

impl Object {
    pub fn control(&self) -> Control {
        match (self.is_detached(), self.auto_detach) {
            (true, _) if self.is_held_by_webhook() && !self.terminating => Control::Held,
            (true, Some(_)) if !self.terminating => Control::AutoDetached,
            (true, _) => Control::Detached,
            (false, _) if self.observes() => Control::Observes,
            (false, _) => Control::Manages,
        }
    }

    pub fn retention(&self) -> Retention {
        let own = &self.annotations;
        let is_misread = || {
            own.is_invalid::<Deletion>() || own.has_misplaced_retain() || (own.observes() && !self.observes())
        };
        match (self.retains(), self.kind.honors(Honor::Retain)) {
            (true, true) => Retention::Honored,
            (true, false) => Retention::Ignored,
            (false, _) if is_misread() => Retention::Misread,
            (false, _) => Retention::Off,
        }
    }

    /// Whether it is held until its name is known to be free. The webhook lifts such a hold with its own right to
    /// adopt, so the mark does not count on one that has or asks for a target.
    pub fn is_waiting(&self) -> bool {
        let wants_a_target =
            self.has_recorded_target() || self.attempt.is_some() || self.annotations.has(Key::Adopt);
        self.wait.is_some() && self.is_detached() && !wants_a_target
    }

    /// Whether the webhook has kept its controller off since it was created.
    pub fn is_held_by_webhook(&self) -> bool {
        self.resumes.is_some() || self.is_waiting()
    }

    pub fn has(&self, finalizer: Finalizer) -> bool {
        self.finalizers.contains(&finalizer)
    }

    /// Whether its controller will write the target.
    pub fn manages(&self) -> bool {
        self.control() == Control::Manages
    }

    /// Whether it manages its target, or will again if the webhook undoes its own detach.
    pub fn manages_but_for_auto_detach(&self) -> bool {
        matches!(self.control(), Control::Manages | Control::AutoDetached)
    }

    /// Whether its name and its ID keep other objects away from the target.
    pub fn holds_target(&self) -> bool {
        self.control() != Control::Detached && !self.observes()
    }

    /// Whether anybody's `detach` has stopped its controller. That works by refusing the controller's finalizer.
    pub fn is_detached(&self) -> bool {
        self.annotations.has_detach() && self.kind.finalizer.is_some()
    }

    pub fn observes(&self) -> bool {
        self.annotations.observes() && self.kind.honors(Honor::Observe)
    }

    /// Whether it says `retain`. Unlike [`Annotations::retains`](super::Annotations::retains), this leaves out an inherited
    /// `retain` on a kind that cannot be retained.
    pub fn retains(&self) -> bool {
        self.annotations.retains() && (self.kind.retainable || self.annotations.has_chosen_deletion())
    }

    /// Whether the write that makes it from `old` lowers the deletion policy of an object that is staying.
    pub fn ends_retain_of(&self, old: &Self) -> bool {
        old.retains() && !self.retains() && !self.terminating && self.has_target()
    }

    /// Whether it says `retain`, or something that was probably meant so. The guards treat the two alike.
    pub fn means_to_retain(&self) -> bool {
        self.retention() != Retention::Off
    }

    /// Whether anything asks for the target to outlive it, which `observe` and `detach` do too.
    pub fn means_to_keep(&self) -> bool {
        !self.manages() || self.means_to_retain()
    }

    /// What its target counts as if it is still in Coder once the object has gone.
    pub fn leaves(&self) -> Left {
        let has_the_target =
            matches!(self.control(), Control::Manages | Control::Held) || self.resumes.is_some();
        if has_the_target && !self.means_to_retain() { Left::Leaked } else { Left::Retained }
    }
}

impl Retention {
    /// Whether only the webhook stands between the object and the loss of its target.
    pub fn is_unheeded(self) -> bool {
        matches!(self, Self::Ignored | Self::Misread)
    }
}
