//! Keeps each namespace's LifecycleStatus up to date, and writes it only when its content has changed.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use kube::api::{Api, DeleteParams, ResourceExt};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::queue::drain;
use super::{Background, summary};
use crate::cluster::crds::{LifecycleStatus, LifecycleStatusSpec, RetainedTarget, STATUS_NAME as NAME};
use crate::cluster::{Change, Health, Index, Scope, Stored};
use crate::metrics::METRICS;
use crate::model::{Answer, Code, Key, fingerprint};

/// The pause between passes, which turns a burst of changes into one write.
const PAUSE: Duration = Duration::from_secs(2);
/// How often every namespace is recomputed. A finding can depend on an object in another namespace, and a change to
/// that object marks only the object's own namespace as dirty.
const FULL_PASS: Duration = Duration::from_secs(60);

#[derive(Default)]
struct State {
    /// The fingerprint and the `resourceVersion` of each stored LifecycleStatus, by namespace.
    stored: HashMap<String, (u64, Option<String>)>,
    /// The namespaces to recompute in the next pass.
    dirty: BTreeSet<String>,
    synced: bool,
    /// The namespaces whose stored LifecycleStatus has said that the aggregated API is pinned to them.
    pinned: BTreeSet<String>,
}

/// The codes of each namespace's findings, as they are counted in the `findings` gauge.
#[derive(Default)]
struct Counted(HashMap<String, Vec<Code>>);

impl Counted {
    fn set(&mut self, namespace: &str, codes: Vec<Code>) {
        let gauge = |code: &Code| METRICS.findings.get_or_create_owned(&[("code", code.as_str())]);
        if self.0.get(namespace).map_or(&[][..], Vec::as_slice) != codes {
            self.0.remove(namespace).iter().flatten().for_each(|code| _ = gauge(code).dec());
            codes.iter().for_each(|code| _ = gauge(code).inc());
            self.0.extend((!codes.is_empty()).then(|| (namespace.to_owned(), codes)));
        }
    }
}

pub async fn run(background: &Background) {
    let state = Mutex::new(State::default());
    let watch = background.cluster.watch_forever(Scope::named::<LifecycleStatus>(NAME), &state);
    futures::future::join(watch, publish_changes(background, &state)).await;
}

impl Index for &Mutex<State> {
    /// One that cannot be decoded counts as empty, so it is overwritten.
    fn apply(&mut self, stored: &Stored) {
        let summary = stored.decode::<LifecycleStatus>().ok().and_then(|it| it.status);
        let (mut state, namespace) = (self.lock(), stored.namespace().unwrap_or_default());
        if summary.as_ref().is_some_and(|it| it.aggregated_api_pinned) {
            state.pinned.insert(namespace.clone());
        }
        state.stored.insert(namespace.clone(), (fingerprint(&summary), stored.resource_version()));
        state.dirty.insert(namespace);
    }

    fn delete(&mut self, stored: &Stored) {
        let (mut state, namespace) = (self.lock(), stored.namespace().unwrap_or_default());
        state.stored.remove(&namespace);
        state.dirty.insert(namespace);
    }

    fn retain(&mut self, exists: impl Fn(&str, &str) -> bool) {
        let State { stored, dirty, .. } = &mut *self.lock();
        dirty.extend(
            stored.extract_if(|namespace, _| !exists(namespace, NAME)).map(|(namespace, _)| namespace),
        );
    }

    fn set_health(&mut self, health: Health) {
        self.lock().synced = health == Health::Synced;
    }
}

async fn publish_changes(background: &Background, state: &Mutex<State>) {
    let (cache, ownership_cache) = (&background.cluster.cache, &background.cluster.ownership_cache);
    let (mut objects, mut ownerships) = (cache.changes(), ownership_cache.changes());
    let mut counted = Counted::default();
    let mut next_full_pass = Instant::now();
    loop {
        tokio::time::sleep(PAUSE).await;
        cache.wait_until_synced(None).await;
        ownership_cache.wait_until_synced().await;
        if !state.lock().synced {
            continue;
        }
        let mut dirty = std::mem::take(&mut state.lock().dirty);
        let missed_objects = drain(&mut objects, |change| match change {
            Change::Object { old, new } => dirty.extend(new.or(old).map(|object| object.namespace.clone())),
            Change::Namespace(namespace) | Change::Secret { namespace, .. } => dirty.extend([namespace]),
        });
        let missed_ownerships =
            drain(&mut ownerships, |ownership| dirty.extend([ownership.spec.holder.namespace.clone()]));
        if missed_objects || missed_ownerships || Instant::now() >= next_full_pass {
            dirty.extend(cache.namespace_names());
            next_full_pass = Instant::now() + FULL_PASS;
        }
        let mut retained = summary::retained_targets(&background.cluster, &dirty);
        for namespace in dirty {
            let retained = retained.remove(&namespace).unwrap_or_default();
            let published = publish(background, &namespace, retained, state, &mut counted);
            if let Err(cause) = published.await {
                tracing::warn!(namespace, %cause, "could not publish the LifecycleStatus");
                state.lock().dirty.insert(namespace);
            }
            tokio::task::yield_now().await;
        }
    }
}

/// Writes a namespace's LifecycleStatus if it has changed, or deletes it if the namespace has nothing to report.
async fn publish(
    background: &Background,
    namespace: &str,
    retained: Vec<RetainedTarget>,
    state: &Mutex<State>,
    counted: &mut Counted,
) -> Answer<()> {
    let cluster = &background.cluster;
    let Some(known) = cluster.cache.namespace(namespace).filter(|known| !known.terminating) else {
        counted.set(namespace, Vec::new());
        return Ok(());
    };
    let (live, api) = (cluster.live(), Api::namespaced(cluster.client.clone(), namespace));
    let objects = cluster.cache.objects_in(namespace);
    let stored = state.lock().stored.get(namespace).cloned();
    let (mut summary, codes) = summary::of(background, namespace, &known, &objects, retained).await;
    counted.set(namespace, codes);
    // A replica that starts while the aggregated API is down must not erase what an earlier one has seen.
    let is_pinned = cluster.last_listing.lock().as_ref().map(|it| it.pinned.contains(namespace));
    summary.aggregated_api_pinned = is_pinned.unwrap_or_else(|| state.lock().pinned.contains(namespace));
    if objects.is_empty()
        && summary.retained.is_empty()
        && !summary.aggregated_api_pinned
        && ![Key::Deletion, Key::Reconcile, Key::Locks].into_iter().any(|key| known.annotations.has(key))
    {
        if stored.is_some() {
            live.write("delete it", api.delete(NAME, &DeleteParams::default())).await?;
        }
        return Ok(());
    }
    let mut status = LifecycleStatus::new(NAME, LifecycleStatusSpec {});
    status.status = Some(summary);
    if stored.as_ref().is_none_or(|(hash, _)| *hash != fingerprint(&status.status)) {
        status.metadata.resource_version = stored.and_then(|(_, version)| version);
        live.put("write it", &api, &status).await?;
    }
    Ok(())
}
