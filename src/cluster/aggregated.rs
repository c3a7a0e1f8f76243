//! Finds out which namespaces coder-k8s's aggregated API serves. It is only ever read, because some of its versions carry
//! out a dry run. It ignores `limit`, so these questions list its templates and never its workspaces.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join3;
use kube::api::{Api, ApiResource, GroupVersionKind, ListParams, ResourceExt};
use tokio::time::{Instant, timeout};

use super::crds::{LifecycleStatus, STATUS_NAME};
use super::live::is_missing_object;
use super::{Cluster, Live, Stored, explain, has_status};
use crate::model::Answer;
use crate::model::aggregated::{self, AggregatedKind, Served, TEMPLATES};

/// The longest that a Namespace's DELETE waits for the aggregated API.
const PATIENCE: Duration = Duration::from_secs(2);

/// A made-up name. The chart lets the webhook get this template and no other.
const PROBED_TEMPLATE: &str = "coder-lifecycle.probe";

const POLL: Duration = Duration::from_secs(60);

/// The namespaces in which the aggregated API shows templates.
pub struct Listing {
    pub served: BTreeSet<String>,
    /// Those that have no ready control plane. It is pinned to such a one, and nothing else in the cluster says so.
    pub pinned: BTreeSet<String>,
}

impl Cluster {
    /// Keeps `last_listing` up to date, so that a Namespace's DELETE is guarded while the aggregated API is down too.
    pub async fn follow_aggregated_api(&self) {
        loop {
            if let Ok(listing) = self.live().list_served_namespaces().await {
                *self.last_listing.lock() = Some(listing);
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

/// The aggregated API passes on a 404 of Coder's as a Status, which does not mean that it is not installed.
fn is_not_installed(error: &kube::Error) -> bool {
    has_status(error, &[404]) && !is_missing_object(error)
}

impl Live<'_> {
    /// It does not retry, because a 503 is also how a namespace that is not served is answered.
    pub fn aggregated_api(&self, kind: AggregatedKind, namespace: Option<&str>) -> Api<Stored> {
        let version = GroupVersionKind::gvk(aggregated::GROUP, aggregated::VERSION, kind.name);
        let resource = ApiResource::from_gvk_with_plural(&version, kind.plural);
        Stored::api(self.cluster.watch_client.clone(), &resource, namespace)
    }

    /// A server that is down or slow gives no answer for any namespace. Only those that it is likely to serve then count,
    /// so that it holds up no other.
    pub(super) async fn ask_aggregated_api(&self, namespace: &str) -> Answer<Served> {
        let statuses = Api::<LifecycleStatus>::namespaced(self.cluster.client.clone(), namespace);
        let patience = (self.deadline.saturating_duration_since(Instant::now()) / 2).min(PATIENCE);
        let (answer, control_planes, status) = join3(
            timeout(patience, self.probe(namespace)),
            self.control_planes(Some(namespace)),
            self.call("read the LifecycleStatus", statuses.get_opt(STATUS_NAME)),
        )
        .await;
        if let Ok(Some(served)) = answer {
            return Ok(served);
        }
        let is_ready = control_planes.map(|all| all.values().any(|it| it.is_ready));
        let is_noted =
            status.map(|it| it.and_then(|it| it.status).is_some_and(|it| it.aggregated_api_pinned));
        let is_likely = match (is_ready, is_noted, &*self.cluster.last_listing.lock()) {
            (Ok(true), _, _) | (_, Ok(true), _) => true,
            (Ok(false), Ok(false), last) => last.as_ref().is_some_and(|it| it.pinned.contains(namespace)),
            (_, _, Some(last)) => last.served.contains(namespace),
            (Err(cause), _, None) | (_, Err(cause), None) => return Err(cause),
        };
        Ok(if is_likely { Served::Likely } else { Served::No })
    }

    /// What the aggregated API itself says of a namespace, if that is clear.
    async fn probe(&self, namespace: &str) -> Option<Served> {
        let templates = self.aggregated_api(TEMPLATES, Some(namespace));
        let refusal = match templates.list(&ListParams::default()).await {
            Ok(list) if !list.items.is_empty() => return Some(Served::Yes),
            // Today's server lists nothing where it does not serve. Where it does, the list leaves out deprecated
            // templates, which can still have workspaces. Only a request for one template tells the two apart.
            Ok(_) => match templates.get(PROBED_TEMPLATE).await {
                Err(error) if has_status(&error, &[400, 503]) => error,
                Err(error) if !is_missing_object(&error) => return Some(Served::Likely),
                _ => return Some(Served::Yes),
            },
            Err(error) => error,
        };
        // It answers 400 for other reasons too, so only these words show that it is pinned to another namespace.
        (is_not_installed(&refusal) || explain(&refusal).contains("is not served")).then_some(Served::No)
    }

    pub async fn list_served_namespaces(&self) -> Answer<Listing> {
        let (api, all) = (self.aggregated_api(TEMPLATES, None), ListParams::default());
        let list = async {
            let templates = api.list(&all).await.map(|it| it.items);
            templates.or_else(|error| if is_not_installed(&error) { Ok(Vec::new()) } else { Err(error) })
        };
        let served: BTreeSet<String> =
            self.call("list CoderTemplates", list).await?.iter().filter_map(ResourceExt::namespace).collect();
        let mut pinned = served.clone();
        if !served.is_empty() {
            for ((namespace, _), _) in self.control_planes(None).await?.iter().filter(|(_, it)| it.is_ready) {
                pinned.remove(namespace);
            }
        }
        Ok(Listing { served, pinned })
    }
}
