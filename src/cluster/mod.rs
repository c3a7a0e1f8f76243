//! The Kubernetes side: fresh reads under a deadline, watches, and the objects that the webhook publishes.

mod access;
mod aggregated;
mod cache;
mod changes;
mod control_planes;
pub mod crds;
mod discovery;
mod events;
mod grants;
mod in_memory;
mod index;
mod live;
mod name_claims;
mod ownership_cache;
mod ownerships;
mod pages;
mod reasons;
mod reconcile;
mod reconnect;
mod secrets;
mod steps;
mod stored;
#[cfg(test)]
pub mod tests;
mod watch;
mod watcher;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

pub use cache::{Cache, Change};
pub use events::{Events, Occurrence};
pub use grants::Grant;
pub use in_memory::InMemoryCluster;
pub use index::Index;
use kube::Client;
use kube::api::{PatchParams, PostParams};
use kube::core::response::{Status, StatusCause};
pub use live::{Live, WriteOutcome, is_name};
pub use name_claims::NameClaims;
use ownership_cache::OwnershipCache;
pub use ownership_cache::OwnershipKey;
use parking_lot::Mutex;
pub use secrets::GuardedSecret;
pub use steps::MAX_STEPS;
pub use stored::Stored;
use tokio::time::Instant;
pub use watcher::{Health, SILENT_AFTER, Scope};

use crate::model::{Answer, Code, Crd, Finding, GROUP, Namespace, Place, TargetId};
use crate::shared_reads::SharedReads;

/// The default name and namespace of an installation.
pub const DEFAULT_NAME: &str = "coder-lifecycle";

/// These two name this program as the field manager of a write.
pub static POST: LazyLock<PostParams> =
    LazyLock::new(|| PostParams { field_manager: Some(DEFAULT_NAME.into()), dry_run: false });
pub static PATCH: LazyLock<PatchParams> = LazyLock::new(|| PatchParams::apply(DEFAULT_NAME));

/// One Helm release. Its ServiceAccount, Service, ConfigMap, Lease and webhook configurations all have its name.
#[derive(Clone, Debug)]
pub struct Installation {
    pub name: String,
    pub namespace: String,
}

pub struct Cluster {
    pub client: Client,
    /// It does not retry by itself. A watch would take the wait for silence.
    pub watch_client: Client,
    /// [`Cluster::watch`] fills both caches. Without it, only [`Cluster::load`] fills this one.
    pub cache: Cache,
    pub ownership_cache: OwnershipCache,
    pub events: Events,
    /// What the aggregated API last said, if it has answered [`Cluster::follow_aggregated_api`] yet.
    pub last_listing: Mutex<Option<aggregated::Listing>>,
    /// The parameters of the patches by which it takes steps.
    pub patch: PatchParams,
    /// The CRD of each installed kind, by its name.
    known_crds: Mutex<HashMap<String, Arc<Crd>>>,
    namespace_reads: SharedReads<Answer<Namespace>>,
}

impl Cluster {
    pub fn new(client: Client) -> Self {
        Self {
            watch_client: client.clone(),
            client: reconnect::reconnecting(client),
            cache: Cache::default(),
            ownership_cache: OwnershipCache::default(),
            events: Events::default(),
            last_listing: Mutex::default(),
            patch: PATCH.clone(),
            known_crds: Mutex::default(),
            namespace_reads: SharedReads::default(),
        }
    }

    /// Returns a client for a request that arrived at `arrived`. Its calls fail once `deadline` has passed.
    pub fn live_for(&self, arrived: Instant, deadline: Instant) -> Live<'_> {
        Live {
            cluster: self,
            arrived,
            deadline,
            namespaces: Mutex::default(),
            control_plane_lists: Mutex::default(),
            absent: Mutex::default(),
            reads: None,
            clock: Mutex::default(),
        }
    }

    /// Returns a client with a deadline 20 s from now, for work that no admission request is waiting on.
    pub fn live(&self) -> Live<'_> {
        let now = Instant::now();
        self.live_for(now, now + Duration::from_secs(20))
    }
}

/// Certificates that kubectl takes and rustls does not, by the name that rustls has for the fault.
const REFUSED_CERTIFICATES: [(&str, &str); 2] = [
    (
        "UnsupportedCertVersion",
        "a certificate is of X.509 version 1, which this program cannot use; have it issued again as version 3, use a \
         token in place of a client certificate",
    ),
    (
        "CaUsedAsEndEntity",
        "the API server's certificate is its own CA, which this program cannot verify; have another CA sign it",
    ),
];

/// Describes an error, using the API server's own message if there is one.
pub fn explain(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.chars().take(1000).filter(|c| !c.is_control()).collect(),
        other => {
            let cause = crate::model::describe(other);
            let known = REFUSED_CERTIFICATES.iter().find(|(name, _)| cause.contains(name));
            known.map_or(cause, |(_, advice)| format!("{advice}, or connect through `kubectl proxy`"))
        }
    }
}

/// The findings of the webhook's denial. Any other failure has none.
pub fn findings_of(status: &Status) -> Vec<Finding> {
    let causes = status.details.iter().filter(|it| it.group == GROUP).flat_map(|it| &it.causes);
    let finding = |cause: &StatusCause| {
        let place = TargetId::parse(&cause.field).map_or(Place::Object, Place::Target);
        Some(Code::parse(&cause.reason)?.because(&cause.message).about(place))
    };
    causes.filter_map(finding).collect()
}

pub fn has_status(error: &kube::Error, codes: &[u16]) -> bool {
    matches!(error, kube::Error::Api(status) if codes.contains(&status.code))
}

/// Turns one HTTP status into `None`. With 404, that covers both a missing object and a kind that is not installed.
pub async fn unless<T>(status: u16, call: impl Future<Output = kube::Result<T>>) -> kube::Result<Option<T>> {
    call.await.map(Some).or_else(|error| if has_status(&error, &[status]) { Ok(None) } else { Err(error) })
}
