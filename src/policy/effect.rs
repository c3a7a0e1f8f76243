//! What a request makes the controller do to the target in Coder, as far as the object alone shows that. `validate` corrects
//! it for an adoption without its credential, for a resume, and for a DELETE before which the webhook detaches.

use std::fmt::{self, Display};

use super::Write;
use crate::model::{Cascade, Control, Finalizer, Honor, Identity, Mirror, Object, Pointer, Retention};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Nothing is created, removed or taken over.
    None,
    Create,
    Adopt,
    /// An object that has come back after its deletion takes its own target over again. It is shown as `adopt`.
    Resume,
    /// The controller deletes the target and makes another.
    Replace(Replacement),
    Delete,
    /// The object lets go of its target, which stays in Coder.
    Keep,
}

/// Why a target is replaced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Replacement {
    /// An identity field changes.
    Identity,
    /// This one of the kind's `replacedBy` fields changes.
    Field(Pointer),
    /// The target is adopted without the credential that only its creator was shown.
    Adoption,
    /// The object stops observing, and this keeps its controller from going on with the target.
    Handover(String),
    /// The Secret goes while the controller still sees the object, so it generates another credential.
    SecretFirst,
    /// Its kept Secret is changed or deleted.
    Secret,
    /// Its control plane gets another URL or UID.
    ControlPlane,
}

impl Display for Replacement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Identity => "its identity changes",
            Self::Field(field) => return write!(f, "{field} changes"),
            Self::Adoption => {
                "its secret is unknown. If the controller stalls on its name, delete it in Coder"
            }
            Self::Handover(why) => why,
            Self::SecretFirst => "its Secret may go first",
            Self::Secret => "its Secret changes",
            Self::ControlPlane => "its control plane changes",
        })
    }
}

impl Effect {
    /// What [`Self::as_str`] can return, with the most harmful first.
    pub const NAMES: [&str; 6] = ["delete", "replace", "adopt", "keep", "create", "none"];

    /// What the controller does if the object is deleted as it stands. Where [`gets_detached_on_delete`](super::steps::gets_detached_on_delete)
    /// says so, the webhook first takes the steps of [`next_step`](super::steps::next_step), and the target stays.
    pub fn of_delete(object: &Object, cascade: Cascade) -> Self {
        use Control::{AutoDetached, Detached, Held, Manages, Observes};
        use Retention::{Ignored, Misread, Off};

        if !object.has_target() {
            return Self::None;
        }
        let kind = &object.kind;
        // Nothing can stop the controller of a kind that has no finalizer, such as a proxy.
        let loses_secret_first = kind.finalizer.is_none()
            && kind.secret.is_some()
            && matches!(cascade, Cascade::Foreground | Cascade::Namespace);
        // The first row that fits decides. Its third column says whether the controller runs its cleanup.
        match (object.control(), object.retention(), is_cleaned_up(object, cascade)) {
            (_, Ignored | Misread, true) | (Detached | AutoDetached | Held, Off, true) => Self::Delete,
            (Observes, Off, true) => Self::Keep,
            (Observes | Detached | AutoDetached | Held, _, _) => Self::None,
            (Manages, Off, _) if kind.deletes_targets() => Self::Delete,
            (Manages, Off | Misread, false) if loses_secret_first => Self::Replace(Replacement::SecretFirst),
            (Manages, _, _) => Self::Keep,
        }
    }

    /// `is_adoption` says whether the write is an adopt request, which can depend on who sends it.
    pub fn of_write(write: Write<'_>, is_adoption: bool) -> Self {
        let Write { old, new, .. } = write;
        let manages = new.manages() && new.has_target();
        let adoption = (manages && is_adoption).then(|| Self::of_adoption(old, new));
        // An object with nothing recorded has no target of its own yet, so the one that it adopts is the one at stake.
        if adoption.as_ref().is_some_and(Self::destroys) && old.is_none_or(|old| !old.has_recorded_target()) {
            return Self::Replace(Replacement::Adoption);
        }
        if let Some(old) = old {
            if write.changes_identity() && identity_change_replaces(old, new) {
                return Self::Replace(Replacement::Identity);
            }
            if let Some(field) =
                changed_field(old, new).filter(|_| adoption.as_ref().is_none_or(|effect| !effect.destroys()))
            {
                return Self::Replace(field);
            }
            if new.control() == Control::Detached
                && old.holds_target()
                && old.has_target()
                && !old.is_waiting()
            {
                return Self::Keep;
            }
            // The deletion is already under way, and this write decides how it ends.
            if new.terminating && new.has(Finalizer::Controller) && new.retains() != old.retains() {
                return Self::of_delete(new, Cascade::Background);
            }
        }
        let creates = match old {
            None => manages || new.is_waiting(),
            // A controller that finds its target by a recorded ID goes on with the same one.
            Some(_) => manages && new.recorded_id.is_none() && write.takes_a_name(),
        };
        adoption.unwrap_or(if creates { Self::Create } else { Self::None })
    }

    /// The effect of handing an existing target to a managing object.
    pub fn of_adoption(old: Option<&Object>, new: &Object) -> Self {
        let has_one_time_secret =
            new.kind.target_type.is_some_and(|target_type| target_type.descriptor().has_one_time_secret);
        // An object that already had this ID in its status has the credential too, unless it has only ever observed.
        let has_credential = old.is_some_and(|old| {
            let has_only_observed = old.observes() && old.recorded_secret.is_none();
            old.recorded_id.is_some() && old.recorded_id == new.recorded_id && !has_only_observed
        });
        if has_one_time_secret && !new.kind.honors(Honor::Adopt) && !has_credential {
            Self::Replace(Replacement::Adoption)
        } else {
            Self::Adopt
        }
    }

    /// Whether the target is gone afterwards.
    pub fn destroys(&self) -> bool {
        matches!(self, Self::Delete | Self::Replace(_))
    }

    /// Which of a write's two objects declares the target that is affected.
    pub fn subject<'a>(&self, old: Option<&'a Object>, new: &'a Object) -> &'a Object {
        old.filter(|_| *self == Self::Replace(Replacement::Identity)).unwrap_or(new)
    }

    pub fn as_str(&self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Create => "create",
            Self::Adopt | Self::Resume => "adopt",
            Self::Replace(_) => "replace",
            Self::Delete => "delete",
            Self::Keep => "keep",
        }
    }
}

/// Whether the controller runs its cleanup for the deleted object. Most do so only if it has their finalizer, but a
/// template test's cleans up any test that it sees terminating.
fn is_cleaned_up(object: &Object, cascade: Cascade) -> bool {
    let is_seen_terminating =
        !object.finalizers.is_empty() || matches!(cascade, Cascade::Foreground | Cascade::Orphan);
    object.has(Finalizer::Controller)
        || (object.kind.cleans_up_without_finalizer() && is_seen_terminating && !object.terminating)
}

/// A controller follows an identity change by deleting the old target, unless it heeds `retain` and can rename that.
fn identity_change_replaces(old: &Object, new: &Object) -> bool {
    let can_rename = new.kind.target_type.is_none_or(|target_type| target_type.descriptor().can_rename);
    let renames = can_rename && new.kind.honors(Honor::Retain) && !new.retention().is_unheeded();
    // `kubectl replace` drops the finalizer, but the controller adds it back before it acts. It also acts on what is
    // in the status of a detached object as soon as `detach` is removed.
    let is_taken_up = old.has_recorded_target()
        || ((old.has(Finalizer::Controller) || new.has(Finalizer::Controller)) && !new.is_detached());
    // An object that the controller has not taken up has no target, so a retained one can still have its name
    // corrected. Any other only gets a warning, which is better given needlessly than missed.
    let may_be_taken_up = new.kind.finalizer.is_some() && old.manages() && !new.means_to_keep();
    // An observer's name is compared with the one in its status when it manages again.
    let is_only_renamed =
        Identity { name: new.identity.name.clone(), ..old.identity.clone() } == new.identity;
    let is_checked_later = (old.observes() || new.observes())
        && (!old.has_recorded_target() || (is_only_renamed && old.mirrored(Mirror::Name).next().is_some()));
    !renames && !is_checked_later && (is_taken_up || may_be_taken_up)
}

/// The first `replacedBy` field that changes. A detached object with an ID counts too, because its
/// controller acts on the change as soon as it resumes, and the write that resumes it would show nothing.
fn changed_field(old: &Object, new: &Object) -> Option<Replacement> {
    let is_live = (old.manages() && new.manages()) || old.has_recorded_target();
    old.replaced_field(new).filter(|_| is_live).cloned().map(Replacement::Field)
}
