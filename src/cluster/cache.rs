//! What the watches have seen: every governed object, Namespace and control plane, and the guarded Secrets, reduced to the fields that rules read.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::{broadcast, watch};

use super::{GuardedSecret, Health};
use crate::metrics::METRICS;
use crate::model::{
    ControlPlane, ControlPlanes, Labels, Namespace, Object, ObjectKey, RecentAnnotations, TargetKey,
    TargetKeys, TargetType, fingerprint,
};

/// The resource under which the health of the Namespaces' watch is kept.
pub(super) const NAMESPACES: &str = "namespaces";

/// How many UIDs of deleted objects are remembered. A UID is needed only while a claim of its object lasts.
const MAX_DELETED: usize = 2048;

#[derive(Clone)]
pub enum Change {
    Object {
        old: Option<Arc<Object>>,
        new: Option<Arc<Object>>,
    },
    /// A Namespace, or something in it on which all of its objects may depend.
    Namespace(String),
    Secret {
        namespace: String,
        name: String,
    },
}

/// The state of one resource's watch.
#[derive(Clone, Copy)]
struct Watch {
    target_type: Option<TargetType>,
    health: Health,
    /// Whether the watch has ever been synced.
    has_loaded: bool,
}

/// The fingerprint of an object's resource, and its name. It takes a third of the memory of an [`ObjectKey`].
type LocalKey = (u64, Box<str>);

fn local_key(key: &ObjectKey) -> LocalKey {
    (fingerprint(&key.resource), key.name.as_str().into())
}

#[derive(Default)]
struct Content {
    /// By namespace.
    objects: BTreeMap<String, BTreeMap<LocalKey, Arc<Object>>>,
    /// The objects that hold a target, by each of their target keys and their address in memory.
    by_target: BTreeMap<(TargetKey, usize), Arc<Object>>,
    deleted_uids: VecDeque<String>,
    recent_annotations: RecentAnnotations,
    namespaces: BTreeMap<String, Namespace>,
    control_planes: ControlPlanes,
    /// By namespace and name. Only the leader watches them.
    secrets: BTreeMap<(String, String), GuardedSecret>,
    /// The namespaces whose Secrets have been listed. `None` stands for all.
    listed_secrets: BTreeSet<Option<String>>,
}

pub struct Cache {
    index: RwLock<Content>,
    health: watch::Sender<BTreeMap<String, Watch>>,
    changes: broadcast::Sender<Change>,
}

impl Default for Cache {
    fn default() -> Self {
        Self {
            index: RwLock::default(),
            health: watch::Sender::default(),
            changes: broadcast::Sender::new(2048),
        }
    }
}

impl Cache {
    pub fn object(&self, key: &ObjectKey) -> Option<Arc<Object>> {
        self.index.read().objects.get(&key.namespace)?.get(&local_key(key)).cloned()
    }

    pub fn objects_in(&self, namespace: &str) -> Vec<Arc<Object>> {
        self.index.read().objects.get(namespace).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }

    pub fn all_objects(&self) -> Vec<Arc<Object>> {
        self.index.read().objects.values().flat_map(BTreeMap::values).cloned().collect()
    }

    /// Returns the objects that hold a target under one of these keys, in any deployment.
    pub fn candidates(&self, keys: RangeInclusive<TargetKey>) -> Vec<Arc<Object>> {
        let entries = (*keys.start(), 0)..=(*keys.end(), usize::MAX);
        self.index.read().by_target.range(entries).map(|(_, object)| Arc::clone(object)).collect()
    }

    /// Whether nothing fills this cache, as in a command that runs no watches.
    pub fn is_unused(&self) -> bool {
        self.health.borrow().is_empty()
    }

    pub fn was_deleted(&self, uid: &str) -> bool {
        self.index.read().deleted_uids.iter().any(|deleted| deleted == uid)
    }

    pub fn control_plane(&self, namespace: &str, name: &str) -> Option<ControlPlane> {
        self.index.read().control_planes.get(&(namespace.to_owned(), name.to_owned())).cloned()
    }

    pub fn control_planes_in(&self, namespace: &str) -> ControlPlanes {
        let index = self.index.read();
        let from_here = index.control_planes.range((namespace.to_owned(), String::new())..);
        from_here
            .take_while(|((its, _), _)| its == namespace)
            .map(|(key, plane)| (key.clone(), plane.clone()))
            .collect()
    }

    /// The outer `None` means that the namespace's Secrets have not been listed.
    pub fn guarded_secret(&self, namespace: &str, name: &str) -> Option<Option<GuardedSecret>> {
        let index = self.index.read();
        let is_listed = index
            .listed_secrets
            .iter()
            .any(|listed| listed.as_ref().is_none_or(|listed| listed == namespace));
        is_listed.then(|| index.secrets.get(&(namespace.to_owned(), name.to_owned())).copied())
    }

    pub fn namespace(&self, name: &str) -> Option<Namespace> {
        self.index.read().namespaces.get(name).cloned()
    }

    /// A Namespace's labels. One that the watch has not seen has none.
    pub fn labels(&self, namespace: &str) -> Arc<Labels> {
        self.namespace(namespace).map(|it| it.labels).unwrap_or_default()
    }

    pub fn namespace_names(&self) -> Vec<String> {
        self.index.read().namespaces.keys().cloned().collect()
    }

    /// Subscribes to changes. A subscriber that lags has missed some, and must rescan the whole cache.
    pub fn changes(&self) -> broadcast::Receiver<Change> {
        self.changes.subscribe()
    }

    /// Why the replica is not ready, if it is not. A watch that merely breaks is no reason: when the API server
    /// restarts, all replicas would leave the Service together, although most requests need no watch.
    pub fn unready_reason(&self) -> Option<&'static str> {
        match &*self.health.borrow() {
            all if all.is_empty() || all.values().any(|it| !it.has_loaded) => Some("waiting for the watches"),
            all if all.values().any(|it| it.health == Health::Silent) => {
                Some("the API server has stopped answering a watch")
            }
            _ => None,
        }
    }

    pub(super) fn is_watched(&self) -> bool {
        self.health.borrow().contains_key(NAMESPACES)
    }

    pub(super) fn is_synced(&self, resource: &str) -> bool {
        self.health.borrow().get(resource).is_some_and(|watch| watch.health == Health::Synced)
    }

    /// Waits until the watches of the kinds with this target type are synced. With `None`, it waits for every watch.
    pub async fn wait_until_synced(&self, target_type: Option<TargetType>) {
        let is_fine = |watch: &Watch| {
            watch.health == Health::Synced || (target_type.is_some() && watch.target_type != target_type)
        };
        let _ = self.health.subscribe().wait_for(|all| !all.is_empty() && all.values().all(is_fine)).await;
    }

    pub(super) fn set_health(&self, resource: &str, target_type: Option<TargetType>, health: Health) {
        let synced = health == Health::Synced;
        METRICS.watch_healthy.get_or_create(&[("resource", resource.to_owned())]).set(synced.into());
        self.health.send_modify(|all| {
            let has_loaded = synced || all.get(resource).is_some_and(|watch| watch.has_loaded);
            all.insert(resource.to_owned(), Watch { target_type, health, has_loaded });
        });
    }

    pub(super) fn put(&self, mut object: Object) {
        let mut index = self.index.write();
        index.recent_annotations.share(&mut object.annotations);
        let (key, neighbours) =
            (local_key(&object.key()), index.objects.entry(object.namespace.clone()).or_default());
        if neighbours.get(&key).is_none_or(|known| **known != object) {
            let new = Arc::new(object);
            let old = neighbours.insert(key, Arc::clone(&new));
            self.changed(&mut index, old, Some(new));
        }
    }

    pub(super) fn remove(&self, key: &ObjectKey) {
        let mut index = self.index.write();
        let Some(neighbours) = index.objects.get_mut(&key.namespace) else { return };
        let Some(old) = neighbours.remove(&local_key(key)) else { return };
        if neighbours.is_empty() {
            index.objects.remove(&key.namespace);
        }
        self.changed(&mut index, Some(old), None);
    }

    /// Updates `by_target` and `deleted_uids` after an object has changed, and notifies the subscribers.
    fn changed(&self, index: &mut Content, old: Option<Arc<Object>>, new: Option<Arc<Object>>) {
        let entries = |object: &Arc<Object>| {
            let address = Arc::as_ptr(object).addr();
            TargetKeys::of(object).iter().map(move |key| (key, address))
        };
        if let Some(old) = &old {
            entries(old).for_each(|entry| drop(index.by_target.remove(&entry)));
            if new.as_ref().is_none_or(|new| new.uid != old.uid) {
                index.deleted_uids.truncate(MAX_DELETED - 1);
                index.deleted_uids.push_front(old.uid.clone());
            }
        }
        if let Some(new) = &new {
            index.by_target.extend(entries(new).map(|entry| (entry, Arc::clone(new))));
        }
        let _ = self.changes.send(Change::Object { old, new });
    }

    pub(super) fn put_control_plane(&self, key: (String, String), plane: Option<ControlPlane>) {
        let (planes, change) = (&mut self.index.write().control_planes, Change::Namespace(key.0.clone()));
        if replace(planes, key, plane.clone()) != plane {
            let _ = self.changes.send(change);
        }
    }

    pub(super) fn control_plane_keys(&self) -> Vec<(String, String)> {
        self.index.read().control_planes.keys().cloned().collect()
    }

    pub(super) fn put_secret(&self, namespace: String, name: String, guarded: Option<GuardedSecret>) {
        let mut index = self.index.write();
        replace(&mut index.secrets, (namespace.clone(), name.clone()), guarded);
        if index.objects.contains_key(&namespace) {
            let _ = self.changes.send(Change::Secret { namespace, name });
        }
    }

    /// Ends a list of the Secrets in one namespace, or in all.
    pub(super) fn retain_secrets(&self, only: Option<&str>, exists: impl Fn(&str, &str) -> bool) {
        let (mut index, is_listed) =
            (self.index.write(), |namespace: &str| only.is_none_or(|only| only == namespace));
        index.secrets.retain(|(namespace, name), _| !is_listed(namespace) || exists(namespace, name));
        index.listed_secrets.insert(only.map(str::to_owned));
        for namespace in index.objects.keys().filter(|namespace| is_listed(namespace)) {
            let _ = self.changes.send(Change::Namespace(namespace.clone()));
        }
    }

    pub(super) fn put_namespace(&self, name: &str, known: Option<Namespace>) {
        let namespaces = &mut self.index.write().namespaces;
        if replace(namespaces, name.to_owned(), known.clone()) != known {
            let _ = self.changes.send(Change::Namespace(name.to_owned()));
        }
    }
}

/// Stores a value, or removes the entry if there is none. Returns the earlier value.
pub(super) fn replace<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}
