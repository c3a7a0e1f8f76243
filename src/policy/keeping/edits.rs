//! An edit that lands while a controller is making a credential makes the controller's write of status conflict. A controller
//! may then never record what it has made, so such an edit gives it a few seconds to finish.

use super::departure::{is_taken_up, is_unfinished};
use crate::model::{Object, Secret};
use crate::policy::{Facts, Write};

/// Whether a write to the stored object `old` should wait until the controller has recorded another credential.
pub async fn would_disturb(facts: Facts<'_>, old: &Object, write: Write<'_>) -> bool {
    let (config, username, new) = (facts.config, &write.requester.username, write.new);
    let is_edit = !write.status_only && !config.is_controller(username) && !config.is_webhook(username);
    let is_at_work = old.manages() && !old.terminating && is_taken_up(old);
    let Some(wanted) = old.wanted_secret().filter(|_| is_edit && is_at_work) else { return false };
    let is_renamed = old.identity != new.identity;
    let Some(recorded) = old.recorded_secret.as_deref() else {
        // After a conflict it starts again, but under the new name, and what it made under the old one stays in Coder.
        return is_renamed;
    };
    if old.recorded_id.is_none() || !facts.config.may_read_secrets_in(&old.namespace) {
        return false;
    }
    // After a conflict it takes the ID in status for the new credential's, unless it still has a reason to make another.
    if is_renamed || old.replaced_field(new).is_some() {
        return is_unfinished(facts, old).await == Ok(true);
    }
    let lacks_value =
        |secret: Option<Secret>| secret.and_then(|secret| secret.value(old.secret_key())).is_none();
    recorded != wanted || facts.cluster.secret(&old.namespace, &wanted).await.is_ok_and(lacks_value)
}
