//! What the watches have seen: every governed object and Namespace, reduced to the fields that rules read.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::{broadcast, watch};

use crate::metrics::METRICS;
use crate::model::{Labels, Left, Namespace, Object, ObjectKey, TargetKey, TargetKeys, TargetType};

/// How many UIDs of deleted objects are remembered. A UID is needed only from a holder's deletion until the reconciler
/// releases its ownership.
const MAX_DELETED: usize = 2048;

#[derive(Clone)]
pub enum Change {
    Object { old: Option<Arc<Object>>, new: Option<Arc<Object>> },
    Namespace(String),
}

/// The state of one resource's watch.
#[derive(Clone, Copy)]
struct Health {
    target_type: Option<TargetType>,
    /// Whether the watch has finished its list and has not broken since.
    synced: bool,
    /// Whether the watch has ever been synced.
    has_loaded: bool,
}

/// The cached data. Each object and Namespace is stored with the generation (the number of the relist) in which it was
/// last seen, so that a relist can update entries in place and then remove those from older generations.
#[derive(Default)]
struct Index {
    objects: BTreeMap<ObjectKey, (Arc<Object>, u64)>,
    /// The managing objects, by [`TargetKey::index`].
    by_target: HashMap<u64, Vec<Arc<Object>>>,
    deleted_uids: VecDeque<(String, Left)>,
    namespaces: BTreeMap<String, (Namespace, u64)>,
}

pub struct Cache {
    index: RwLock<Index>,
    health: watch::Sender<BTreeMap<String, Health>>,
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
        self.index.read().objects.get(key).map(|(object, _)| Arc::clone(object))
    }

    pub fn objects_in(&self, namespace: &str) -> Vec<Arc<Object>> {
        self.index
            .read()
            .objects
            .range(ObjectKey::range_of(namespace))
            .map(|(_, (it, _))| Arc::clone(it))
            .collect()
    }

    pub fn all_objects(&self) -> Vec<Arc<Object>> {
        self.index.read().objects.values().map(|(object, _)| Arc::clone(object)).collect()
    }

    /// Returns the managing objects that may have this target. The index ignores organization, owner and deployment, so
    /// the caller must still compare full keys and deployments.
    pub fn candidates(&self, key: TargetKey) -> Vec<Arc<Object>> {
        self.index.read().by_target.get(&key.index).cloned().unwrap_or_default()
    }

    /// Whether nothing fills this cache, as in a command that runs no watches.
    pub fn is_unused(&self) -> bool {
        self.health.borrow().is_empty()
    }

    /// How the object with this UID went, if a watch recently saw it being deleted.
    pub fn departure(&self, uid: &str) -> Option<Left> {
        self.index.read().deleted_uids.iter().find(|(deleted, _)| deleted == uid).map(|(_, left)| *left)
    }

    pub fn namespace(&self, name: &str) -> Option<Namespace> {
        self.index.read().namespaces.get(name).map(|(known, _)| known.clone())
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

    /// Whether every watch has been synced at least once, which readiness requires. A watch that breaks later does not
    /// make the replica unready, because all replicas would leave the Service together and most requests need no watch.
    pub fn has_loaded(&self) -> bool {
        let health = self.health.borrow();
        !health.is_empty() && health.values().all(|watch| watch.has_loaded)
    }

    /// Waits until the watches of the kinds with this target type are synced. With `None`, it waits for every watch.
    pub async fn wait_until_synced(&self, target_type: Option<TargetType>) {
        let is_fine =
            |watch: &Health| watch.synced || (target_type.is_some() && watch.target_type != target_type);
        let _ = self.health.subscribe().wait_for(|all| !all.is_empty() && all.values().all(is_fine)).await;
    }

    pub(super) fn set_health(&self, resource: &str, target_type: Option<TargetType>, synced: bool) {
        METRICS.watch_healthy.get_or_create(&[("resource", resource.to_owned())]).set(synced.into());
        self.health.send_modify(|all| {
            let has_loaded = synced || all.get(resource).is_some_and(|watch| watch.has_loaded);
            all.insert(resource.to_owned(), Health { target_type, synced, has_loaded });
        });
    }

    pub(super) fn put(&self, object: Object, generation: u64) {
        let mut index = self.index.write();
        let key = object.key();
        if let Some((known, seen)) = index.objects.get_mut(&key)
            && **known == object
        {
            *seen = generation;
            return;
        }
        let new = Arc::new(object);
        let old = index.objects.insert(key, (Arc::clone(&new), generation)).map(|(old, _)| old);
        self.changed(&mut index, old, Some(new));
    }

    pub(super) fn remove(&self, key: &ObjectKey) {
        let mut index = self.index.write();
        let old = index.objects.remove(key).map(|(old, _)| old);
        let is_deleting_target = old.as_ref().is_some_and(|old| !old.means_to_keep());
        self.changed(&mut index, old, None);
        // Only a watch that saw the deletion knows the object's last policy. After a gap it counts as retained.
        if let Some((_, left)) = index.deleted_uids.front_mut().filter(|_| is_deleting_target) {
            *left = Left::Leaked;
        }
    }

    /// Removes the resource's objects that were not seen in this generation.
    pub(super) fn sweep(&self, resource: &str, generation: u64) {
        let mut index = self.index.write();
        let gone: Vec<_> = index
            .objects
            .extract_if(.., |key, (_, seen)| key.resource == resource && *seen != generation)
            .collect();
        for (_, (old, _)) in gone {
            self.changed(&mut index, Some(old), None);
        }
    }

    /// Updates `by_target` and `deleted_uids` after an object has changed, and notifies the subscribers.
    fn changed(&self, index: &mut Index, old: Option<Arc<Object>>, new: Option<Arc<Object>>) {
        let hashes = |object: &Object| TargetKeys::of(object).iter().map(|key| key.index);
        if let Some(old) = &old {
            for hash in hashes(old) {
                let others = index.by_target.entry(hash).or_default();
                others.retain(|other| !Arc::ptr_eq(other, old));
                if others.is_empty() {
                    index.by_target.remove(&hash);
                }
            }
            if new.as_ref().is_none_or(|new| new.uid != old.uid) {
                index.deleted_uids.truncate(MAX_DELETED - 1);
                index.deleted_uids.push_front((old.uid.clone(), Left::Retained));
            }
        }
        if let Some(new) = &new {
            for hash in hashes(new) {
                index.by_target.entry(hash).or_insert_with(|| Vec::with_capacity(1)).push(Arc::clone(new));
            }
        }
        let _ = self.changes.send(Change::Object { old, new });
    }

    pub(super) fn put_namespace(&self, name: &str, known: Option<Namespace>, generation: u64) {
        let namespaces = &mut self.index.write().namespaces;
        let old = match known.clone() {
            Some(known) => namespaces.insert(name.to_owned(), (known, generation)),
            None => namespaces.remove(name),
        };
        if old.map(|(old, _)| old) != known {
            let _ = self.changes.send(Change::Namespace(name.to_owned()));
        }
    }

    pub(super) fn sweep_namespaces(&self, generation: u64) {
        self.index.write().namespaces.retain(|_, (_, seen)| *seen == generation);
    }
}
