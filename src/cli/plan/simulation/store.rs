//! The objects that the simulation takes to be stored. The rules search whatever they are shown, so each write is shown only the
//! objects that can matter to it. That keeps a plan linear, even if thousands of objects share a name or a namespace.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::cluster::InMemoryCluster;
use crate::config::Config;
use crate::model::{Object, ObjectKey, TargetKey, base_url, fingerprint};
use crate::policy::tenancy::Tenancy;

/// Objects with the same entry are alike to the rules, so this many of them stand for all.
const SAMPLE: usize = 4;

/// The fingerprint of a place in which names can clash, whether the object means to keep its target, and the target's key. An
/// entry with no key is for the name of a Secret, which is then part of the place.
type Entry = (u64, bool, Option<TargetKey>);

#[derive(Default)]
pub struct Store {
    /// Each object, with its position in `keys`.
    objects: BTreeMap<ObjectKey, (Arc<Object>, usize, Vec<Entry>)>,
    keys: Vec<ObjectKey>,
    index: BTreeSet<(Entry, usize)>,
}

impl Store {
    pub fn get(&self, key: &ObjectKey) -> Option<Arc<Object>> {
        self.objects.get(key).map(|(object, ..)| Arc::clone(object))
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<Object>> {
        self.objects
            .range(ObjectKey::range_of(namespace))
            .map(|(_, (object, ..))| Arc::clone(object))
            .collect()
    }

    pub fn all(&self) -> impl Iterator<Item = Arc<Object>> {
        self.objects.values().map(|(object, ..)| Arc::clone(object))
    }

    pub fn put(&mut self, config: &Config, cluster: &InMemoryCluster, object: Object) {
        let (key, position) = (object.key(), self.keys.len());
        self.remove(&key);
        let entries = if object.holds_target() { entries(config, cluster, &object) } else { Vec::new() };
        self.index.extend(entries.iter().map(|entry| (*entry, position)));
        self.keys.push(key.clone());
        self.objects.insert(key, (Arc::new(object), position, entries));
    }

    pub fn remove(&mut self, key: &ObjectKey) {
        if let Some((_, position, entries)) = self.objects.remove(key) {
            entries.into_iter().for_each(|entry| _ = self.index.remove(&(entry, position)));
        }
    }

    /// Leaves in `cluster` only the stored copies of the subjects, their owners, and some of those with whom they may clash.
    pub fn show(&self, config: &Config, cluster: &mut InMemoryCluster, subjects: &[&Object]) {
        let mut wanted = BTreeSet::new();
        for subject in subjects {
            let stored = self.get(&subject.key());
            for object in stored.as_deref().into_iter().chain([*subject]) {
                wanted.extend(config.owner_keys(object).chain([object.key()]));
                wanted.extend(
                    entries(config, cluster, object).into_iter().flat_map(|entry| self.rivals(entry)),
                );
            }
        }
        (cluster.objects, cluster.by_target) = Default::default();
        wanted.iter().filter_map(|key| self.get(key)).for_each(|object| cluster.store(object));
    }

    fn rivals(&self, (place, _, key): Entry) -> Vec<ObjectKey> {
        let ranges = match key {
            Some(key) => {
                key.possible_aliases().map(|keys| (Some(*keys.start()), Some(*keys.end()))).collect()
            }
            None => vec![(None, None)],
        };
        let mut rivals = Vec::new();
        for (first, last) in ranges {
            for keeps in [false, true] {
                let alike = self.index.range(((place, keeps, first), 0)..=((place, keeps, last), usize::MAX));
                rivals.extend(alike.take(SAMPLE).map(|(_, position)| self.keys[*position].clone()));
            }
        }
        rivals
    }
}

fn entries(config: &Config, cluster: &InMemoryCluster, object: &Object) -> Vec<Entry> {
    let labels =
        cluster.namespaces.get(&object.namespace).map(|known| Arc::clone(&known.labels)).unwrap_or_default();
    let places = [
        Some(fingerprint("anywhere")),
        Some(fingerprint(("namespace", &object.namespace))),
        Tenancy::of(config, object, &labels).map(|tenancy| fingerprint(("deployment", tenancy.deployment))),
        base_url(&object.identity.url).ok().map(|url| fingerprint(("url", url))),
    ];
    let (keeps, name) = (object.means_to_keep(), object.declared().as_ref().map(TargetKey::of_name));
    let mut entries = Vec::from_iter(
        places.into_iter().flatten().filter(|_| name.is_some()).map(|place| (place, keeps, name)),
    );
    let id = object.kind.target_type.zip(object.annotations.adopt());
    entries.extend(
        id.map(|(target_type, id)| (fingerprint("anywhere"), keeps, Some(TargetKey::of_id(target_type, id)))),
    );
    entries.extend(
        object
            .wanted_secret()
            .map(|secret| (fingerprint(("secret", &object.namespace, secret)), keeps, None)),
    );
    entries
}
