//! A retained target keeps working through everything but a request that says `allow-loss`, and undoing a
//! delete brings it back.
//!
//! | Module | Job |
//! |---|---|
//! | [`secrets`] | Makes the target's ownership a second owner of its Secret, and stores what resuming needs |
//! | [`departure`] | Has a DELETE wait for a controller that is at work, and records what the object leaves |
//! | [`edits`] | Has an edit wait for it too |
//! | [`resuming`] | Recognizes the CREATE of an object that was deleted, holds it, and checks it |
//! | [`remains`] | The last holder, and the steps that give a held object its target back, which `restore` takes too |
//! | [`needs`] | What a controller needs before the hold may be lifted |
//! | [`guards`], [`ownerships`], [`secret_names`], [`control_planes`], [`storing`] | Refuse the other ways to lose the credential |

mod control_planes;
mod departure;
mod edits;
mod guards;
mod needs;
mod ownerships;
mod remains;
mod resuming;
mod secret_names;
mod secrets;
mod storing;

pub use control_planes::{replaced_by_spec, validate_control_plane};
pub use departure::{
    awaits_controller, is_unfinished, record_before_detach, record_changed_departure, record_of_departure,
    unrecorded_leak, was_retained,
};
pub use edits::would_disturb;
pub use guards::{
    guard_edit, guard_kept_secrets, guard_own_secret, guard_secret_delete, guard_secret_update,
    is_retained_by_another,
};
pub use needs::{Handover, obstacle, obstacle_to_managing, secret_obstacle};
pub use ownerships::{guard_ownership_delete, guard_ownerships_crd};
pub use remains::{Remains, set_field, step_to_own_secret};
pub use resuming::{
    check_resume, consent_to_lift, forged_mark, guard_unreviewed_delete, hold, is_harmless_while_held,
    last_holder, remains_for, step_of_resuming,
};
pub use secret_names::guard_secret_name;
pub use secrets::read_keeping;
pub use storing::guard_storing;

use crate::model::{Answer, Object};
use crate::policy::Facts;
use crate::policy::annotations::is_secret_out_of_reach;
use crate::policy::tenancy::{self, Lookup};

/// Why the object's Secret cannot be kept, or its target resumed, if that is so. Both take an ownership.
async fn obstacle_to_keeping(facts: Facts<'_>, object: &Object) -> Answer<Option<&'static str>> {
    if is_secret_out_of_reach(facts.config, object) {
        return Ok(Some("its namespace is not in secretNamespaces"));
    }
    if object.declared().is_none() {
        return Ok(Some("the webhook cannot look its target up"));
    }
    // A recorded ID gets an ownership in any case, but a name is looked up only inside the tenant.
    let covers = |lookup: Lookup<'_>| {
        object.kind.id.is_some() || lookup.tenancy.covers_declared(&lookup.declared) != Some(false)
    };
    let is_covered = Lookup::of(facts, object).await.map(|lookup| lookup.is_some_and(covers));
    // An ownership outlasts the control plane or the tenant entry under which it was written.
    if is_covered == Ok(true) || tenancy::own_ownership(facts, object).await?.is_some() {
        return Ok(None);
    }
    is_covered.map(|_| Some("no tenant entry or control plane covers it"))
}

pub async fn can_keep(facts: Facts<'_>, object: &Object) -> Answer<bool> {
    Ok(obstacle_to_keeping(facts, object).await?.is_none())
}
