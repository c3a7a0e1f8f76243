//! What a namespace's LifecycleStatus says.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::{Background, Ledger};
use crate::cluster::crds::{Effective, Reported, Summary, TenantSummary};
use crate::config::{Config, Tenant};
use crate::model::{Deletion, Finding, Marks, Object, Policy, Reconcile, Reference};
use crate::policy::audit::{self, Evidence};
use crate::policy::{Inheritable, Judge, Memory, NoCoder, namespace_default, ownership_name};

const MOST_FINDINGS: usize = 100;

pub async fn of(
    background: &Background,
    ledger: &Ledger,
    namespace: &str,
    marks: &Arc<Marks>,
    objects: &[Arc<Object>],
) -> Summary {
    let findings = findings(background, ledger, namespace, marks, objects).await;
    summary(&background.config, namespace, marks, objects, findings)
}

async fn findings(
    background: &Background,
    ledger: &Ledger,
    namespace: &str,
    marks: &Arc<Marks>,
    objects: &[Arc<Object>],
) -> Vec<Reported> {
    let Background { config, cluster, .. } = background;
    let mut memory = Memory::default();
    memory.namespaces.insert(namespace.to_owned(), Arc::clone(marks));
    objects.iter().for_each(|object| memory.store(Arc::clone(object)));
    let judge = Judge { config, cluster: &memory, coder: &NoCoder, now: Timestamp::now() };

    let reported = |kind: &str, name: &str, finding: Finding| Reported {
        kind: kind.to_owned(),
        name: name.to_owned(),
        code: finding.code.as_str().to_owned(),
        message: finding.text,
    };
    let mut all: Vec<_> =
        audit::namespace_findings(marks).into_iter().map(|it| reported("Namespace", namespace, it)).collect();
    for object in objects {
        let others =
            object.kind.target_type.map(|of| cluster.cache.claimants(of, object.id(), &object.identity.name));
        // Every tenant may have an object of one name, and finding each one's deployment is the costly part.
        let is_near = |it: &&Arc<Object>| {
            let (ours, theirs) = (&object.identity, &it.identity);
            let same = |a: &str, b: &str| {
                Reference::organization(a).same_as(&Reference::organization(b)) == Some(true)
            };
            let is_alike = (it.id().is_some() && it.id() == object.id())
                || same(&ours.organization, &theirs.organization)
                || (!ours.owner.is_empty() && same(&ours.owner, &theirs.owner));
            is_alike && !it.is_at_same_place(object)
        };
        let others: Vec<_> =
            others.iter().flatten().filter(is_near).map(|it| audit::stakes(config, it)).collect();
        let record = ownership_name(config, object).and_then(|name| ledger.get(&name));
        let is_shared = |stake: u64| others.iter().flatten().any(|other| *other == Some(stake));
        let evidence = Evidence::new(Some(record.as_deref()), audit::stakes(config, object), is_shared);
        all.extend(
            judge
                .audit(object, evidence)
                .await
                .into_iter()
                .map(|it| reported(&object.kind.name, &object.name, it)),
        );
    }
    all
}

fn summary(
    config: &Config,
    namespace: &str,
    marks: &Marks,
    objects: &[Arc<Object>],
    mut findings: Vec<Reported>,
) -> Summary {
    let number = |n: usize| i64::try_from(n).unwrap_or(i64::MAX);
    let retained = objects.iter().filter(|object| object.marks.retains()).count();
    let observing = objects.iter().filter(|object| object.marks.observes()).count();
    let counts = [
        ("total", objects.len()),
        (Deletion::Delete.as_str(), objects.len() - retained),
        (Deletion::Retain.as_str(), retained),
        (Reconcile::Manage.as_str(), objects.len() - observing),
        (Reconcile::Observe.as_str(), observing),
    ];
    let finding_count = number(findings.len());
    findings.truncate(MOST_FINDINGS);
    Summary {
        defaults: BTreeMap::from([
            ("deletionPolicy".to_owned(), effective::<Deletion>(config, marks)),
            ("reconcilePolicy".to_owned(), effective::<Reconcile>(config, marks)),
        ]),
        locks: marks.locks().unwrap_or_default().keys().iter().map(|key| key.name().to_owned()).collect(),
        tenants: config.tenants_of(namespace).map(tenant_summary).collect(),
        objects: counts.into_iter().map(|(name, n)| (name.to_owned(), number(n))).collect(),
        finding_count,
        findings,
    }
}

fn effective<P: Inheritable>(config: &Config, marks: &Marks) -> Effective {
    let stamp = namespace_default::<P>(marks, config.defaults);
    let (value, source) =
        stamp.map_or(("invalid", "namespace"), |it| (it.value.as_str(), it.source.as_str()));
    Effective { value: value.to_owned(), source: source.to_owned() }
}

/// Without the entry's namespaces, which are other people's business.
fn tenant_summary(tenant: &Tenant) -> TenantSummary {
    let texts = |references: &Vec<Reference>| references.iter().map(Reference::text).collect();
    TenantSummary {
        deployment: tenant.deployment.clone(),
        control_plane: tenant.control_plane.clone(),
        organizations: texts(&tenant.organizations),
        owners: tenant.owners.as_ref().map(texts),
        deployment_wide: tenant.deployment_wide,
    }
}
