//! What every replica checks of its own accord, so that its metrics show a fault, and its repair, while nothing is written.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::{join, join_all};
use tokio::time::{Instant, sleep};

use super::Background;
use crate::admission::{report_status_guard, unguarded_namespace};
use crate::policy::{Facts, adoption};

const TOKEN_INTERVAL: Duration = Duration::from_secs(60);
const GUARD_INTERVAL: Duration = Duration::from_secs(600);
/// How soon a kind whose status is unguarded is checked again.
const UNGUARDED_INTERVAL: Duration = Duration::from_secs(10);

pub async fn run(background: &Background) {
    let tokens: Vec<_> =
        background.config.deployments.keys().map(|name| check_token(background, name)).collect();
    join(join_all(tokens), check_controllers(background)).await;
}

/// A failed call is counted in `coder_requests_total`, which an alert reads.
async fn check_token(background: &Background, deployment: &str) {
    loop {
        sleep(TOKEN_INTERVAL).await;
        let session = background.coder.session(Duration::from_secs(10));
        if let Err((_, cause)) = session.check_connection(deployment).await {
            tracing::warn!(deployment, %cause, "the check of the Coder token failed");
        }
    }
}

/// Checks that one of the configured `controllers` may write each kind's status. It asks in a namespace that has an
/// object of the kind, because a controller's RBAC may be bound only in the namespaces where it works.
async fn check_controllers(Background { config, cluster, .. }: &Background) {
    let (mut in_use, mut next_full_check) = (BTreeMap::new(), Instant::now());
    loop {
        cluster.cache.wait_until_synced(None).await;
        if Instant::now() >= next_full_check {
            next_full_check = Instant::now() + GUARD_INTERVAL;
            in_use =
                cluster.cache.all_objects().into_iter().map(|it| (it.kind.resource.clone(), it)).collect();
        }
        for kind in config.kinds.iter().filter(|it| it.has_status_fields()) {
            let sample = in_use.remove(&kind.resource).map(|it| it.namespace.clone());
            let Some(namespace) = unguarded_namespace(kind).or(sample) else { continue };
            let is_unused =
                !cluster.cache.objects_in(&namespace).iter().any(|it| it.kind.resource == kind.resource);
            match adoption::has_controller(Facts::without_coder(config, &cluster.live()), kind, &namespace)
                .await
            {
                Ok(is_guarded) => report_status_guard(kind, &namespace, is_guarded || is_unused),
                Err(cause) => tracing::warn!(%cause, "could not check `controllers`"),
            }
        }
        sleep(UNGUARDED_INTERVAL).await;
    }
}
