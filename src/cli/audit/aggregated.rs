//! The namespaces that coder-k8s's aggregated API serves, and who may delete its templates and workspaces there. No
//! webhook sees such a DELETE, so only RBAC can stop it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use futures::stream::{self, StreamExt};
use k8s_openapi::api::rbac::v1::{PolicyRule, Subject};
use kube::api::{Api, ListParams, ResourceExt};
use serde::Serialize;

use crate::cli::output::{cell, notice};
use crate::cluster::crds::LifecycleStatus;
use crate::cluster::{Cluster, Grant, InMemoryCluster};
use crate::config::Config;
use crate::model::aggregated::{self, Served};
use crate::policy::{ClusterFacts, Facts, validate};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ServedNamespace {
    namespace: String,
    /// It is false if the aggregated API could not be asked.
    is_certain: bool,
    /// Whether the webhook refuses the Namespace's DELETE as things stand.
    is_guarded: bool,
    /// By kind. It is absent if the caller may not read RBAC.
    may_delete: Option<BTreeMap<&'static str, BTreeSet<String>>>,
}

/// `context` holds the Namespaces and the control planes.
pub async fn find(
    cluster: &Cluster,
    config: &Config,
    only: Option<&str>,
    context: &InMemoryCluster,
) -> Vec<ServedNamespace> {
    let candidates = match only {
        Some(namespace) => BTreeSet::from([namespace.to_owned()]),
        None => {
            let ready = context.control_planes.iter().filter(|(_, it)| it.is_ready);
            ready.map(|((namespace, _), _)| namespace.clone()).chain(pinned(cluster).await).collect()
        }
    };
    let ask = async |namespace: String| {
        let served = cluster.live().served(&namespace).await;
        let unknown =
            |cause| notice(&format!("whether the aggregated API serves {namespace} is unknown: {cause}"));
        (namespace.clone(), served.map_err(unknown).unwrap_or(Served::No))
    };
    let mut served: BTreeMap<String, Served> = stream::iter(candidates).map(ask).buffered(8).collect().await;
    served.retain(|_, it| *it != Served::No);
    if served.is_empty() {
        return Vec::new();
    }
    let grants = cluster.grants().await;
    let grants = grants
        .inspect_err(|cause| notice(&format!("who may delete templates was not audited: {cause}")))
        .ok();
    let (memory, mut all) = (InMemoryCluster { served, ..InMemoryCluster::default() }, Vec::new());
    for (name, served) in &memory.served {
        let namespace = context.namespaces.get(name).cloned().unwrap_or_default();
        let verdict =
            validate::guard_served_namespace(Facts::without_coder(config, &memory), name, &namespace).await;
        let of_each_kind = |grants: &Vec<Grant>| {
            aggregated::KINDS.map(|it| (it.name, deleters(grants, name, it.plural))).into()
        };
        all.push(ServedNamespace {
            namespace: name.clone(),
            is_certain: *served == Served::Yes,
            is_guarded: verdict.denies(config.mode_in(name, Some(&namespace.labels))),
            may_delete: grants.as_ref().map(of_each_kind),
        });
    }
    all
}

/// If the aggregated API does not say, these are the namespaces that the webhook has last seen it pinned to.
async fn pinned(cluster: &Cluster) -> BTreeSet<String> {
    let live = cluster.live();
    if let Ok(listing) = live.list_served_namespaces().await {
        return listing.pinned;
    }
    let (statuses, all) = (Api::<LifecycleStatus>::all(cluster.client.clone()), ListParams::default());
    let statuses = cluster.live().call("list LifecycleStatuses", statuses.list(&all)).await;
    let is_pinned = |it: &&LifecycleStatus| it.status.as_ref().is_some_and(|it| it.aggregated_api_pinned);
    statuses.iter().flatten().filter(is_pinned).filter_map(ResourceExt::namespace).collect()
}

fn deleters(grants: &[Grant], namespace: &str, plural: &str) -> BTreeSet<String> {
    let has = |list: &[String], wanted: &str| list.iter().any(|it| it == wanted || it == "*");
    let deletes = |rule: &PolicyRule| {
        has(rule.api_groups.as_deref().unwrap_or_default(), aggregated::GROUP)
            && has(rule.resources.as_deref().unwrap_or_default(), plural)
            && (has(&rule.verbs, "delete") || has(&rule.verbs, "deletecollection"))
    };
    let describe = |it: &Subject| match it.kind.as_str() {
        "ServiceAccount" => {
            format!("ServiceAccount {}/{}", it.namespace.as_deref().unwrap_or(namespace), it.name)
        }
        kind => format!("{kind} {}", it.name),
    };
    let grants = grants.iter().filter(|it| it.namespace.as_deref().is_none_or(|it| it == namespace));
    grants.filter(|it| it.rules.iter().any(deletes)).flat_map(|it| &it.subjects).map(describe).collect()
}

impl Display for ServedNamespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let serves = if self.is_certain { "serves" } else { "could not be asked, but is likely to serve" };
        let guard =
            if self.is_guarded { "The webhook refuses that" } else { "The webhook does not refuse that" };
        writeln!(
            f,
            "The aggregated API {serves} the Namespace {}, so deleting it deletes every template and workspace. {guard}.",
            self.namespace
        )?;
        let Some(kinds) = &self.may_delete else {
            return writeln!(f, "  Who may delete one there is unknown.");
        };
        kinds.iter().try_for_each(|(kind, subjects)| {
            let subjects: Vec<String> = subjects.iter().map(|it| cell(it)).collect();
            writeln!(f, "  These may delete a {kind} there, and no webhook is asked: {}", subjects.join(", "))
        })
    }
}
