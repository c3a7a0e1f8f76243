//! Computes the content of a namespace's LifecycleStatus: its default policies, locks, tenants, object counts and audit
//! findings.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Background;
use crate::cluster::crds::{Effective, Reported, RetainedTarget, Summary, TenantSummary};
use crate::cluster::{Cluster, InMemoryCluster, OwnershipKey};
use crate::config::Tenant;
use crate::model::{Code, Deletion, Finding, Namespace, Object, ObjectKey, Policy, Reconcile, Reference};
use crate::policy::precedence::{self, Stamp};
use crate::policy::{ClusterFacts, Facts, Freshness, audit, tenancy};

const MAX_FINDINGS: usize = 100;
const MAX_RETAINED: usize = 500;

/// The retained targets whose last holder was in one of these namespaces, by namespace.
pub fn retained_targets(
    cluster: &Cluster,
    namespaces: &BTreeSet<String>,
) -> BTreeMap<String, Vec<RetainedTarget>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    if namespaces.is_empty() {
        return all;
    }
    let retained = cluster.ownership_cache.matching(|ownership| {
        ownership.retains_target() && namespaces.contains(&ownership.spec.holder.namespace)
    });
    for ownership in retained {
        all.entry(ownership.spec.holder.namespace.clone()).or_default().push(RetainedTarget::of(&ownership));
    }
    all
}

/// Returns the status, and the code of every finding, of which the status may hold only some.
pub async fn of(
    background: &Background,
    namespace: &str,
    known: &Namespace,
    objects: &[Arc<Object>],
    mut retained_targets: Vec<RetainedTarget>,
) -> (Summary, Vec<Code>) {
    let (Background { config, cluster, .. }, Namespace { annotations, labels, .. }) = (background, known);
    let mut memory = InMemoryCluster { has_every_control_plane: true, ..InMemoryCluster::default() };
    memory.namespaces.insert(namespace.to_owned(), known.clone());
    memory.owners.extend(objects.iter().map(|object| (object.key(), Arc::clone(object))));
    let cluster_scoped_owners = objects.iter().flat_map(|object| config.owner_keys(object));
    let cluster_scoped_owners = cluster_scoped_owners
        .filter_map(|key| cluster.cache.object(&ObjectKey { namespace: String::new(), ..key }));
    memory.owners.extend(cluster_scoped_owners.map(|owner| (owner.key(), owner)));
    memory.control_planes = cluster.cache.control_planes_in(namespace);
    let facts = Facts::without_coder(config, &memory);
    let reported = |kind: &str, name: &str, finding: Finding| Reported {
        kind: kind.to_owned(),
        name: name.to_owned(),
        code: finding.code.as_str().to_owned(),
        message: finding.text,
    };
    let mut findings: Vec<_> = audit::namespace_findings(annotations)
        .into_iter()
        .map(|it| reported("Namespace", namespace, it))
        .collect();
    for object in objects {
        let deployment = tenancy::deployment(facts, object, Freshness::Cached).await;
        let ownership = match &deployment {
            Ok(Some(name)) => {
                OwnershipKey::of_object(name, object).and_then(|key| cluster.ownership_cache.get(key))
            }
            // Only Coder knows which control plane its URL leads to.
            _ => cluster.ownership_cache.of_holder(object).into_iter().find(|it| it.is_bound_to(object)),
        };
        // One namespace may hold thousands of objects, and admission requests share this thread.
        tokio::task::coop::consume_budget().await;
        let live = cluster.live();
        let shared =
            audit::audit_target(Facts::without_coder(config, &live), object, ownership.as_deref().into())
                .await;
        let mut found = Vec::from_iter(audit::audit(facts, object).await.into_iter().chain(shared));
        if let Some(name) = audit::secret_to_guard(config, object)
            && cluster.cache.guarded_secret(namespace, name) == Some(None)
            && let Ok(secret) = live.secret(namespace, name).await
        {
            found.extend(audit::unguarded(object, secret.as_ref()));
        }
        findings.extend(found.into_iter().map(|it| reported(&object.kind.name, &object.name, it)));
    }
    let codes = findings.iter().filter_map(|it| Code::parse(&it.code)).collect();
    let (defaults, locks) =
        (precedence::namespace_defaults(facts, namespace).await, annotations.locks().unwrap_or_default());
    let number = |n: usize| i64::try_from(n).unwrap_or(i64::MAX);
    let retained = objects.iter().filter(|object| object.annotations.retains()).count();
    let observing = objects.iter().filter(|object| object.annotations.observes()).count();
    let counts = [
        ("total", objects.len()),
        (Deletion::Delete.as_str(), objects.len() - retained),
        (Deletion::Retain.as_str(), retained),
        (Reconcile::Manage.as_str(), objects.len() - observing),
        (Reconcile::Observe.as_str(), observing),
    ];
    let finding_count = number(findings.len());
    findings.truncate(MAX_FINDINGS);
    let retained_count = number(retained_targets.len());
    retained_targets.truncate(MAX_RETAINED);
    let summary = Summary {
        mode: config.mode_in(namespace, Some(labels)).as_str().to_owned(),
        defaults: BTreeMap::from([
            ("deletionPolicy".to_owned(), effective(defaults.deletion)),
            ("reconcilePolicy".to_owned(), effective(defaults.reconcile)),
        ]),
        locks: locks.keys().iter().map(|key| key.name().to_owned()).collect(),
        tenants: config.tenants_of(namespace, labels).map(tenant_summary).collect(),
        objects: counts.into_iter().map(|(name, n)| (name.to_owned(), number(n))).collect(),
        config: config.excerpt(namespace, labels),
        finding_count,
        findings,
        retained_count,
        retained: retained_targets,
        ..Summary::default()
    };
    (summary, codes)
}

/// Describes a default policy and its source. `stamp` is `None` if the Namespace's annotations are invalid.
fn effective<P: Policy>(stamp: Option<Stamp<P>>) -> Effective {
    let (value, source) =
        stamp.map_or(("invalid", "namespace"), |it| (it.value.as_str(), it.source.as_str()));
    Effective { value: value.to_owned(), source: source.to_owned() }
}

/// Summarizes a tenant entry. Its list of namespaces is left out, so that a reader does not learn of other namespaces.
fn tenant_summary(tenant: &Tenant) -> TenantSummary {
    let texts = |references: &Vec<Reference>| references.iter().map(Reference::text).collect();
    TenantSummary {
        deployment: tenant.deployment.clone(),
        control_plane: tenant.control_plane.clone(),
        organizations: tenant.organizations.as_ref().map(texts),
        owners: tenant.owners.as_ref().map(texts),
        deployment_wide: tenant.deployment_wide,
    }
}
