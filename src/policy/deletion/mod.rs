//! What a deletion would destroy, and the guards against that.

mod cleanup_records;
mod guards;
mod underway;

use std::borrow::Cow;
use std::sync::Arc;

use futures::future::try_join_all;

pub use cleanup_records::{guard_unseen_record, has_record_to_remove, knows_operator_namespace};
pub use guards::{
    Guarded, announce, check_replacing_adoption, guard_cleanup_record, guard_destruction, guard_lax_twin,
    guard_lock, guard_plain_name, twin_risk,
};
pub use underway::{check_detachable, check_lingering};

use crate::model::{Answer, AutoDetach, Cascade, Control, Finalizer, Key, Object};
use crate::policy::twins::{self, By};
use crate::policy::{Effect, Facts, keeping, plain_names, precedence, steps, tenancy};

/// Whether detaching keeps the target. It does not if the controller could delete another target by a name that is not
/// plain, or if a twin would be free to delete this one once the object has gone.
pub async fn detaching_suffices(facts: Facts<'_>, object: &Object) -> Answer<bool> {
    Ok(object.is_detached()
        || (plain_names::offenders(object).next().is_none()
            && twins::twin(facts, object, By::Name, |twin| !twin.means_to_keep()).await?.is_none()))
}

/// The effect of a DELETE for `plan`, which knows from a dry run whether the webhook admits it, but may lack the
/// rights to make the checks itself.
pub async fn effect_of_delete(facts: Facts<'_>, object: &Object, is_admitted: bool) -> Effect {
    let object = &*precedence::as_raised(facts, object).await;
    let actual = tenancy::with_actual_honors(facts, object).await.unwrap_or(Cow::Borrowed(object));
    match Effect::of_delete(&without_auto_detach(&actual), Cascade::Background) {
        Effect::Delete if is_admitted && steps::gets_detached_on_delete(object) => Effect::Keep,
        effect => effect,
    }
}

/// Tells the user that the Secret outlives the object, which they would not expect.
pub async fn secret_warning(facts: Facts<'_>, object: &Object) -> Option<String> {
    let is_kept = object.retains_credential() && keeping::can_keep(facts, object).await == Ok(true);
    is_kept.then(|| {
        let target = object.describe_target();
        format!(
            "{target} stays, and so does its Secret; once the object has gone, creating it again resumes both"
        )
    })
}

/// The object as it was before the webhook detached it, if it did.
pub fn without_auto_detach(object: &Object) -> Object {
    let mut object = object.clone();
    if object.control() == Control::AutoDetached {
        object.annotations.set(Key::Detach, None);
        let was_removed = object.auto_detach.take() == Some(AutoDetach::RemovedFinalizer);
        object.finalizers.extend(was_removed.then_some(Finalizer::Controller));
    }
    object
}

/// Lists a namespace fresh. If it is too large for that or the API server is too busy, the watches' view has to do.
pub async fn objects_in(facts: Facts<'_>, namespace: &str) -> Vec<Arc<Object>> {
    let lists = facts.config.kinds.iter().map(|kind| facts.cluster.objects(kind, Some(namespace)));
    try_join_all(lists).await.map_or_else(|_| facts.cluster.cached_objects(namespace), |lists| lists.concat())
}
