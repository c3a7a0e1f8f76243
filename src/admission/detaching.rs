//! Detaches an object from inside the review of its DELETE. The API server then finds that the object has changed,
//! and reviews the DELETE again. `background/detaches.rs` finishes the job, or undoes it.

use std::time::Duration;

use tokio::time::sleep;

use crate::cluster::Live;
use crate::config::Config;
use crate::model::{Answer, Object, Unavailable};

/// How long the operator gets to notice a change, where our finalizer cannot make the deletion wait for it.
const PAUSE: Duration = Duration::from_millis(1500);

pub async fn prepare(config: &Config, live: &Live<'_>, object: &Object, is_foreground: bool) -> Answer<()> {
    if !live.detach(object).await? {
        return Ok(());
    }
    let remove_record = || live.remove_cleanup_record(config.operator_namespace.as_deref(), object);
    // The API server decided whether to wait for finalizers when it first read the object. If it had none then, ours
    // is ignored, so the record has to go now.
    if !object.has_any_finalizer && remove_record().await? {
        sleep(PAUSE).await;
        if remove_record().await? {
            return Err(Unavailable::Failed("the operator has just written the cleanup record back".into()));
        }
    }
    // The Secret is about to go, and a reconcile that began before the detach would replace the target for that.
    if is_foreground && object.kind.fields.secret.is_some() {
        sleep(PAUSE).await;
    }
    Ok(())
}
