//! A retained target keeps working through everything but a request that says `allow-loss`, and undoing a
//! delete brings it back.
//!
//! | Module | Job |
//! |---|---|
//! | [`secrets`] | Makes the target's ownership a second owner of its Secret, and stores what resuming needs |
//! | [`comeback`] | Recognizes the CREATE of an object that was deleted, holds it, and checks it |
//! | [`resumption`] | The steps that give a held object its target back, which `restore` takes too |
//! | [`needs`] | What a controller needs before the hold may be lifted |
//! | [`consent`], [`control_planes`] | Refuse the other ways to lose the credential |

pub mod comeback;
pub mod consent;
pub mod control_planes;
pub mod needs;
pub mod resumption;
pub mod secrets;

use crate::model::{Answer, Object};
use crate::policy::annotations::honors::is_secret_out_of_reach;
use crate::policy::{Evaluator, Freshness};

impl Evaluator<'_> {
    /// Why the object's Secret cannot be kept, or its target resumed, if that is so. Both take an ownership.
    pub async fn obstacle_to_keeping(self, object: &Object) -> Answer<Option<&'static str>> {
        if is_secret_out_of_reach(self.config, object) {
            return Ok(Some("its namespace is not in secretNamespaces"));
        }
        let Some(declared) = object.declared() else {
            return Ok(Some("the webhook cannot look its target up"));
        };
        // A recorded ID gets an ownership in any case, but a name is looked up only inside the tenant.
        let is_covered = self.tenancy(object, Freshness::Fresh).await.map(|tenancy| {
            tenancy.is_some_and(|it| object.kind.id.is_some() || it.covers_declared(&declared) != Some(false))
        });
        // An ownership outlasts the control plane or the tenant entry under which it was written.
        if is_covered == Ok(true)
            || self.ownership(object).await?.is_some_and(|it| it.spec.holder.uid == object.uid)
        {
            return Ok(None);
        }
        is_covered.map(|_| Some("no tenant entry or control plane covers it"))
    }

    pub async fn can_keep(self, object: &Object) -> Answer<bool> {
        Ok(self.obstacle_to_keeping(object).await?.is_none())
    }
}
