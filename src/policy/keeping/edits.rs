//! An edit that lands while a controller is making a credential makes the controller's write of status conflict. A controller
//! may then never record what it has made, so such an edit gives it a few seconds to finish.

use super::departure::is_taken_up;
use crate::model::Object;
use crate::policy::{Facts, Write};

/// The stored object, if the write should wait until its controller has recorded another credential in it.
pub async fn awaited_object<'a>(facts: Facts<'_>, write: Write<'a>) -> Option<&'a Object> {
    let (config, username) = (facts.config, &write.requester.username);
    let is_edit = !write.status_only && !config.is_controller(username) && !config.is_webhook(username);
    let old = write.old.filter(|old| is_edit && old.manages() && !old.terminating && is_taken_up(old))?;
    let wanted = old.wanted_secret()?;
    let is_awaited = match old.recorded_secret.as_deref() {
        // After a conflict it starts again, but under the new name, and what it made under the old one stays in Coder.
        None => write.changes_identity(),
        Some(_) if old.recorded_id.is_none() || !config.may_read_secrets_in(&old.namespace) => false,
        // After a conflict it finds a credential in the Secret, and takes the ID in status for that one's.
        Some(recorded) => {
            let secret = facts.cluster.secret(&old.namespace, &wanted).await.ok()?;
            recorded != wanted || secret.and_then(|secret| secret.value(old.secret_key())).is_none()
        }
    };
    is_awaited.then_some(old)
}
