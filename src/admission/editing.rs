//! Delays the answer to an edit while the object's controller is making a credential. It refuses nothing.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::cluster::Live;
use crate::policy::{ClusterFacts, Facts, Freshness, Write, keeping};

const PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(250);

/// Once the controller has written the object, the API server reviews a patch again, and answers an update with a conflict.
pub async fn let_controller_finish(facts: Facts<'_>, live: &Live<'_>, write: Write<'_>) {
    let Some(old) = write.old else { return };
    if !keeping::would_disturb(facts, old, write).await {
        return;
    }
    let is_unchanged = async || {
        live.forget();
        let stored = live.object(&old.kind, &old.namespace, &old.name, Freshness::Fresh).await.ok().flatten();
        stored.is_some_and(|stored| {
            (&stored.recorded_id, &stored.recorded_secret) == (&old.recorded_id, &old.recorded_secret)
        })
    };
    let _ = timeout(PATIENCE, async {
        while is_unchanged().await {
            sleep(POLL).await;
        }
    })
    .await;
}
