//! A cluster held in memory: for the offline check, the audit, `--standalone` and tests.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;

use crate::config::Config;
use crate::model::aggregated::Served;
use crate::model::{
    Answer, Bearer, ControlPlane, ControlPlanes, Crd, Kind, Labels, Namespace, Object, ObjectKey, Ownership,
    Requester, Secret, TargetKey, TargetKeys, TargetType, Unavailable,
};
use crate::policy::{Access, ClusterFacts, Freshness, OwnershipFilter, WHICH_CONTROL_PLANE};

pub struct InMemoryCluster {
    /// Any other namespace has no annotations, and its labels are not known.
    pub namespaces: BTreeMap<String, Namespace>,
    pub objects: BTreeMap<Arc<ObjectKey>, Arc<Object>>,
    /// Every object that has ever been stored with a target, by each of its keys.
    pub by_target: BTreeSet<(TargetKey, Arc<ObjectKey>)>,
    /// Objects that can be inherited from but hold no name: manifests, which may or may not be applied yet.
    pub owners: BTreeMap<ObjectKey, Arc<Object>>,
    pub ownerships: BTreeMap<String, Ownership>,
    pub control_planes: ControlPlanes,
    /// It is false for manifests, which may leave a control plane to another repository.
    pub has_every_control_plane: bool,
    /// The aggregated API serves no other namespace.
    pub served: BTreeMap<String, Served>,
    /// The names of the ConfigMaps in the operator's namespace, or why they are not known.
    pub config_maps: Answer<BTreeSet<String>>,
    /// By namespace and name, or why they are not known.
    pub secrets: Answer<BTreeMap<(String, String), Secret>>,
    /// By each bearer's key.
    pub used_reasons: BTreeMap<String, Vec<String>>,
    /// By the CRD's name.
    pub crds: BTreeMap<String, Arc<Crd>>,
    /// The users who may do anything, or why RBAC cannot be asked.
    pub privileged: Answer<Vec<String>>,
}

impl Default for InMemoryCluster {
    fn default() -> Self {
        Self {
            namespaces: BTreeMap::new(),
            objects: BTreeMap::new(),
            by_target: BTreeSet::new(),
            owners: BTreeMap::new(),
            ownerships: BTreeMap::new(),
            control_planes: ControlPlanes::new(),
            has_every_control_plane: false,
            served: BTreeMap::new(),
            config_maps: Err(Unavailable::Offline("cleanup records (would-delete)")),
            secrets: Err(Unavailable::Offline("kept Secrets (would-delete)")),
            used_reasons: BTreeMap::new(),
            crds: BTreeMap::new(),
            privileged: Err(Unavailable::Offline("who may adopt (adopt-forbidden)")),
        }
    }
}

impl InMemoryCluster {
    pub fn store(&mut self, object: impl Into<Arc<Object>>) {
        let object = object.into();
        let place = Arc::new(object.key());
        self.by_target.extend(TargetKeys::of(&object).iter().map(|key| (key, Arc::clone(&place))));
        self.objects.insert(place, object);
    }

    /// The objects that have or had a target under one of these keys.
    pub fn with_target(&self, keys: RangeInclusive<TargetKey>) -> impl Iterator<Item = &Arc<Object>> {
        let entries = self.by_target.range((*keys.start(), Arc::default())..);
        entries
            .take_while(move |(key, _)| keys.contains(key))
            .filter_map(|(_, place)| self.objects.get(place))
    }
}

#[async_trait]
impl ClusterFacts for InMemoryCluster {
    async fn namespace(&self, name: &str, _: Freshness) -> Answer<Namespace> {
        Ok(self.namespaces.get(name).cloned().unwrap_or_default())
    }

    async fn labels(&self, name: &str, _: Freshness) -> Answer<Arc<Labels>> {
        let unknown = Unavailable::Offline(
            "the tenants that select by label a Namespace which is not in the input (tenant)",
        );
        self.namespaces.get(name).map(|namespace| Arc::clone(&namespace.labels)).ok_or(unknown)
    }

    async fn object(
        &self,
        kind: &Arc<Kind>,
        namespace: &str,
        name: &str,
        _: Freshness,
    ) -> Answer<Option<Arc<Object>>> {
        let find = |namespace| {
            let key = ObjectKey::new(kind, namespace, name);
            self.objects.get(&key).or(self.owners.get(&key)).cloned()
        };
        // An object of a cluster-scoped kind has no namespace, and is found from any.
        Ok(find(namespace).or_else(|| find("")))
    }

    async fn objects(&self, kind: &Arc<Kind>, namespace: Option<&str>) -> Answer<Vec<Arc<Object>>> {
        let mut objects = namespace.map_or_else(
            || self.objects.values().cloned().collect(),
            |namespace| self.cached_objects(namespace),
        );
        objects.retain(|object| object.kind.resource == kind.resource);
        Ok(objects)
    }

    async fn candidates(&self, _: TargetType, keys: RangeInclusive<TargetKey>) -> Answer<Vec<Arc<Object>>> {
        let objects = self.with_target(keys.clone());
        Ok(objects
            .filter(|object| TargetKeys::of(object).iter().any(|key| keys.contains(&key)))
            .cloned()
            .collect())
    }

    fn cached_objects(&self, namespace: &str) -> Vec<Arc<Object>> {
        self.objects.range(ObjectKey::range_of(namespace)).map(|(_, object)| Arc::clone(object)).collect()
    }

    fn was_deleted(&self, _: &str) -> bool {
        false
    }

    async fn ownership(&self, name: &str) -> Answer<Option<Ownership>> {
        Ok(self.ownerships.get(name).cloned())
    }

    async fn ownerships(&self, is_wanted: OwnershipFilter<'_>) -> Answer<Vec<Arc<Ownership>>> {
        Ok(self.ownerships.values().filter(|ownership| is_wanted(ownership)).cloned().map(Arc::new).collect())
    }

    async fn secret(&self, namespace: &str, name: &str) -> Answer<Option<Secret>> {
        self.secrets
            .as_ref()
            .map(|all| all.get(&(namespace.to_owned(), name.to_owned())).cloned())
            .map_err(Clone::clone)
    }

    async fn control_plane(&self, namespace: &str, name: &str) -> Answer<Option<ControlPlane>> {
        Ok(self.control_planes.get(&(namespace.to_owned(), name.to_owned())).cloned())
    }

    async fn control_planes_in(&self, namespace: &str) -> Answer<ControlPlanes> {
        let from_here = self.control_planes.range((namespace.to_owned(), String::new())..);
        let here: ControlPlanes = from_here
            .take_while(|((its, _), _)| its == namespace)
            .map(|(key, plane)| (key.clone(), plane.clone()))
            .collect();
        match here.is_empty() && !self.has_every_control_plane {
            true => Err(Unavailable::Offline(WHICH_CONTROL_PLANE)),
            false => Ok(here),
        }
    }

    async fn used_reasons(&self, _: &Config, bearer: Bearer<'_>) -> Answer<Vec<String>> {
        Ok(self.used_reasons.get(&bearer.key()).cloned().unwrap_or_default())
    }

    async fn served(&self, namespace: &str) -> Answer<Served> {
        Ok(self.served.get(namespace).copied().unwrap_or(Served::No))
    }

    async fn has_config_map(&self, _: &str, name: &str) -> Answer<bool> {
        self.config_maps.as_ref().map(|names| names.contains(name)).map_err(Clone::clone)
    }

    async fn crd(&self, kind: &Kind) -> Answer<Option<Arc<Crd>>> {
        Ok(self.crds.get(&kind.resource).cloned())
    }

    fn is_terminating(&self, namespace: &str) -> bool {
        self.namespaces.get(namespace).is_some_and(|stored| stored.terminating)
    }

    async fn allows(&self, requester: &Requester, _: Access<'_>) -> Answer<bool> {
        self.privileged.as_ref().map(|users| users.contains(&requester.username)).map_err(Clone::clone)
    }
}
