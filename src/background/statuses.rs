//! Keeps each namespace's LifecycleStatus, writing only what differs from the stored one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::api::{Api, DeleteParams, ResourceExt};
use kube::runtime::watcher::Event;
use parking_lot::Mutex;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::TryRecvError;
use tokio::time::Instant;

use super::{Background, Ledger};
use crate::cluster::crds::{
    Effective, LifecycleStatus, LifecycleStatusSpec, Reported, Summary, TenantSummary,
};
use crate::cluster::{Change, follow};
use crate::config::{Config, Tenant};
use crate::model::{Deletion, Finding, Key, Marks, Object, Policy, Reconcile, Reference, fingerprint};
use crate::policy::audit::{self, Evidence};
use crate::policy::{Answer, Inheritable, Judge, Memory, NoCoder, namespace_default};

const NAME: &str = "default";
const MOST_FINDINGS: usize = 100;
/// Gathers a burst of changes into one write.
const PAUSE: Duration = Duration::from_secs(2);
/// A finding can depend on an object in another namespace, whose change marks only its own as dirty.
const FULL_PASS: Duration = Duration::from_secs(60);

#[derive(Default)]
struct State {
    /// By namespace: the fingerprint and the version of what is stored.
    stored: HashMap<String, (u64, Option<String>)>,
    dirty: BTreeSet<String>,
    in_step: bool,
}

pub async fn run(background: &Background, ledger: &Ledger) {
    let state = Mutex::new(State::default());
    let watch =
        follow(Api::all(background.cluster.client.clone()), Some(NAME), |event| state.lock().take_in(event));
    futures::future::join(watch, publish_changes(background, ledger, &state)).await;
}

impl State {
    fn take_in(&mut self, event: Option<Event<LifecycleStatus>>) {
        match event {
            None | Some(Event::Init) => {
                self.in_step = false;
                self.dirty.extend(self.stored.drain().map(|(namespace, _)| namespace));
            }
            Some(Event::InitDone) => self.in_step = true,
            Some(Event::Apply(it) | Event::InitApply(it)) => {
                let namespace = it.namespace().unwrap_or_default();
                self.stored.insert(namespace.clone(), (fingerprint(&it.status), it.resource_version()));
                self.dirty.insert(namespace);
            }
            Some(Event::Delete(it)) => {
                let namespace = it.namespace().unwrap_or_default();
                self.stored.remove(&namespace);
                self.dirty.insert(namespace);
            }
        }
    }
}

async fn publish_changes(background: &Background, ledger: &Ledger, state: &Mutex<State>) {
    let cache = &background.cluster.cache;
    let (mut objects, mut records) = (cache.changes(), ledger.changes());
    let mut next_full_pass = Instant::now();
    loop {
        tokio::time::sleep(PAUSE).await;
        cache.until_in_step(None).await;
        ledger.until_in_step().await;
        if !state.lock().in_step {
            continue;
        }
        let mut dirty = std::mem::take(&mut state.lock().dirty);
        let missed_objects = drain(&mut objects, |change| match change {
            Change::Object { old, new } => dirty.extend(new.or(old).map(|object| object.namespace.clone())),
            Change::Namespace(name) => dirty.extend([name]),
        });
        let missed_records =
            drain(&mut records, |record| dirty.extend([record.spec.holder.namespace.clone()]));
        if missed_objects || missed_records || Instant::now() >= next_full_pass {
            dirty.extend(cache.namespace_names());
            next_full_pass = Instant::now() + FULL_PASS;
        }
        for namespace in dirty {
            let stored = state.lock().stored.get(&namespace).cloned();
            if let Err(cause) = publish(background, ledger, &namespace, stored).await {
                tracing::warn!(namespace, %cause, "could not publish the LifecycleStatus");
                state.lock().dirty.insert(namespace);
            }
            tokio::task::yield_now().await;
        }
    }
}

/// Says whether changes were missed.
fn drain<T: Clone>(changes: &mut Receiver<T>, mut each: impl FnMut(T)) -> bool {
    let mut missed = false;
    loop {
        match changes.try_recv() {
            Ok(change) => each(change),
            Err(TryRecvError::Lagged(_)) => missed = true,
            Err(_) => return missed,
        }
    }
}

async fn publish(
    background: &Background,
    ledger: &Ledger,
    namespace: &str,
    stored: Option<(u64, Option<String>)>,
) -> Answer<()> {
    let cluster = &background.cluster;
    let Some(known) = cluster.cache.namespace(namespace).filter(|known| !known.terminating) else {
        return Ok(());
    };
    let (live, api) = (cluster.unhurried(), Api::namespaced(cluster.client.clone(), namespace));
    let objects = cluster.cache.objects_in(namespace);
    if objects.is_empty()
        && ![Key::Deletion, Key::Reconcile, Key::Locks].into_iter().any(|key| known.marks.has(key))
    {
        if stored.is_some() {
            live.write("delete it", api.delete(NAME, &DeleteParams::default())).await?;
        }
        return Ok(());
    }
    let findings = findings(background, ledger, namespace, &known.marks, &objects).await;
    let mut status = LifecycleStatus::new(NAME, LifecycleStatusSpec {});
    status.status = Some(summary(&background.config, namespace, &known.marks, &objects, findings));
    if stored.as_ref().is_none_or(|(print, _)| *print != fingerprint(&status.status)) {
        status.metadata.resource_version = stored.and_then(|(_, version)| version);
        live.put("write it", &api, &status).await?;
    }
    Ok(())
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
        let record = config.ownership_name(object).and_then(|name| ledger.get(&name));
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
