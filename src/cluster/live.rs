//! The cluster's answers to one request. kube's client has no timeout of its own, so every call gets a deadline.

use std::collections::{HashMap, HashSet};
use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use kube::api::{Api, Resource, ResourceExt};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use super::cache::NAMESPACES;
use super::{Cluster, POST, Stored, discovery, explain, findings_of, has_status, unless};
use crate::config::Config;
use crate::model::aggregated::Served;
use crate::model::{
    Answer, Bearer, ControlPlane, ControlPlanes, Crd, Kind, Namespace, Object, ObjectKey, Ownership, Quoted,
    Requester, Secret, TargetKey, TargetType, Unavailable,
};
use crate::policy::{Access, ClusterFacts, Freshness, OwnershipFilter};

/// How a conditional write ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteOutcome {
    Written,
    /// The object was changed, created or deleted after it was read, so nothing was written.
    Conflict,
}

pub struct Live<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) arrived: Instant,
    pub(super) deadline: Instant,
    /// The Namespaces that this request has read fresh already. Several rules may need the same one.
    pub(super) namespaces: Mutex<HashMap<String, Answer<Namespace>>>,
    /// The same for the control planes of each namespace.
    pub(super) control_plane_lists: Mutex<HashMap<String, Answer<ControlPlanes>>>,
    /// The kinds that this request has found not to be installed.
    pub(super) absent: Mutex<HashSet<String>>,
    /// By path, each object as this request last read or wrote it, if it is [`Self::remembering`].
    pub(super) reads: Option<Mutex<HashMap<String, Option<Stored>>>>,
    /// The API server's time, and when that was.
    pub(super) clock: Mutex<Option<(Timestamp, Instant)>>,
}

impl Live<'_> {
    /// Reads each object once. That suits one review or one reconcile, whose writes are conditional on what it has read. A
    /// write that does not go through makes it forget everything.
    pub fn remembering(self) -> Self {
        Self { reads: Some(Mutex::default()), ..self }
    }

    pub fn forget(&self) {
        self.reads.iter().for_each(|reads| reads.lock().clear());
    }

    pub(super) fn recall(&self, api: &Api<Stored>, name: &str) -> Option<Option<Stored>> {
        self.reads.as_ref()?.lock().get(&format!("{}/{name}", api.resource_url())).cloned()
    }

    pub(super) fn remember(&self, api: &Api<Stored>, name: &str, stored: &Option<Stored>) {
        if let Some(reads) = &self.reads {
            reads.lock().insert(format!("{}/{name}", api.resource_url()), stored.clone());
        }
    }

    async fn read_once(
        &self,
        api: &Api<Stored>,
        name: &str,
        read: impl Future<Output = Answer<Option<Stored>>>,
    ) -> Answer<Option<Stored>> {
        match self.recall(api, name) {
            Some(known) => Ok(known),
            None => read.await.inspect(|stored| self.remember(api, name, stored)),
        }
    }
    /// `doing` completes "could not ...".
    pub async fn call<T>(&self, doing: &str, call: impl Future<Output = kube::Result<T>>) -> Answer<T> {
        self.in_time(doing, call).await?.map_err(|error| {
            let failure = could_not(doing, &explain(&error));
            match error {
                kube::Error::Api(status) => {
                    Unavailable::Refused(failure.to_string(), status.code, findings_of(&status))
                }
                _ => failure,
            }
        })
    }

    pub async fn is_installed(&self, kind: &Kind) -> Answer<bool> {
        Ok(self.crd(kind).await?.is_some())
    }

    /// The API of a kind's objects in one namespace, or in all. A cluster-scoped kind ignores `namespace`, because an
    /// owner reference has none. `None` means that there can be no such objects.
    pub async fn api(&self, kind: &Kind, namespace: Option<&str>) -> Answer<Option<Api<Stored>>> {
        let Some(crd) = self.crd(kind).await? else { return Ok(None) };
        let resource = discovery::api_resource(&crd, kind).ok_or_else(|| {
            let why =
                format!("its CRD does not serve {}; serve that version first", crd.described_version(kind));
            could_not(&format!("read {}", kind.resource), &why)
        })?;
        let namespace = namespace.filter(|_| crd.namespaced);
        Ok(namespace
            .is_none_or(is_name)
            .then(|| Stored::api(self.cluster.client.clone(), &resource, namespace)))
    }

    /// Reads one object. An error never names it, because it may be in another namespace than the requester's.
    pub async fn get(&self, doing: &str, api: &Api<Stored>, name: &str) -> Answer<Option<Stored>> {
        if !is_name(name) {
            return Ok(None);
        }
        let read = async {
            match self.in_time(doing, api.get(name)).await? {
                Ok(stored) => Ok(Some(stored)),
                Err(error) if is_missing_object(&error) => Ok(None),
                Err(error) if has_status(&error, &[403]) => {
                    Err(Unavailable::Misconfigured(format!("could not {doing}: RBAC forbids it")))
                }
                Err(kube::Error::Api(status)) => {
                    Err(could_not(doing, &format!("HTTP {} {}", status.code, Quoted(&status.reason))))
                }
                Err(other) => Err(could_not(doing, &explain(&other))),
            }
        };
        self.read_once(api, name, read).await
    }

    pub(super) async fn in_time<T>(&self, doing: &str, work: impl Future<Output = T>) -> Answer<T> {
        timeout_at(self.deadline, work)
            .await
            .map_err(|_| could_not(doing, "the API server did not answer in time"))
    }

    /// Replaces the version that `object` has, or creates it if it has none.
    pub async fn put<K>(&self, doing: &str, api: &Api<K>, object: &K) -> Answer<WriteOutcome>
    where
        K: Resource + Clone + Debug + Serialize + DeserializeOwned,
    {
        match object.resource_version() {
            Some(_) => self.write(doing, api.replace(&object.name_any(), &POST, object)).await,
            None => self.write(doing, api.create(&POST, object)).await,
        }
    }

    pub async fn write<T>(
        &self,
        doing: &str,
        write: impl Future<Output = kube::Result<T>>,
    ) -> Answer<WriteOutcome> {
        let written = self.try_write(doing, write).await;
        self.forget();
        Ok(if written?.is_some() { WriteOutcome::Written } else { WriteOutcome::Conflict })
    }

    /// Like [`Self::write`], for a write whose reply is the object as it is stored afterwards.
    pub(super) async fn write_object(
        &self,
        doing: &str,
        (api, name): (&Api<Stored>, &str),
        write: impl Future<Output = kube::Result<Stored>>,
    ) -> Answer<WriteOutcome> {
        match self.try_write(doing, write).await {
            Ok(written @ Some(_)) => {
                self.remember(api, name, &written);
                Ok(WriteOutcome::Written)
            }
            unwritten => {
                self.forget();
                unwritten.map(|_| WriteOutcome::Conflict)
            }
        }
    }

    /// `None` is a conflict.
    async fn try_write<T>(
        &self,
        doing: &str,
        write: impl Future<Output = kube::Result<T>>,
    ) -> Answer<Option<T>> {
        let is_conflict = |error: &kube::Error| has_status(error, &[409]) || is_missing_object(error);
        self.call(doing, async {
            write.await.map(Some).or_else(|error| is_conflict(&error).then_some(None).ok_or(error))
        })
        .await
    }
}

#[async_trait]
impl ClusterFacts for Live<'_> {
    async fn namespace(&self, name: &str, freshness: Freshness) -> Answer<Namespace> {
        if freshness == Freshness::Cached
            && self.cluster.cache.is_synced(NAMESPACES)
            && let Some(known) = self.cluster.cache.namespace(name)
        {
            return Ok(known);
        }
        if let Some(known) = self.namespaces.lock().get(name) {
            return known.clone();
        }
        let (doing, api) = ("read the Namespace", self.cluster.api_of::<v1::Namespace>(None));
        let read = async {
            // Other requests may share this read, so it does not end at this one's deadline.
            let stored = self.cluster.live().get(doing, &api, name).await?;
            let stored =
                stored.ok_or_else(|| could_not(doing, &format!("{} does not exist", Quoted(name))))?;
            Ok(stored.raw()?.as_namespace())
        };
        let answer =
            self.in_time(doing, self.cluster.namespace_reads.share(name, self.arrived, read)).await.flatten();
        self.namespaces.lock().insert(name.to_owned(), answer.clone());
        answer
    }

    async fn object(
        &self,
        kind: &Arc<Kind>,
        namespace: &str,
        name: &str,
        freshness: Freshness,
    ) -> Answer<Option<Arc<Object>>> {
        let key = || ObjectKey::new(kind, namespace, name);
        if freshness == Freshness::Cached
            && self.cluster.cache.is_synced(&kind.resource)
            && let Some(known) = self.cluster.cache.object(&key())
        {
            return Ok(Some(known));
        }
        let Some(api) = self.api(kind, Some(namespace)).await? else { return Ok(None) };
        self.get(&format!("read a {}", kind.name), &api, name).await?.map(|it| it.reduce(kind)).transpose()
    }

    async fn objects(&self, kind: &Arc<Kind>, namespace: Option<&str>) -> Answer<Vec<Arc<Object>>> {
        let all = self.cluster.object_pages(std::slice::from_ref(kind), namespace).try_concat();
        self.in_time(&format!("list {}", kind.resource), all).await?
    }

    async fn candidates(
        &self,
        target_type: TargetType,
        keys: RangeInclusive<TargetKey>,
    ) -> Answer<Vec<Arc<Object>>> {
        let cache = &self.cluster.cache;
        if cache.is_unused() {
            return Err(Unavailable::Offline("other objects with the same target"));
        }
        let behind = |_| could_not("look for other objects with the same target", "a watch is not synced");
        timeout_at(self.deadline, cache.wait_until_synced(Some(target_type))).await.map_err(behind)?;
        Ok(cache.candidates(keys))
    }

    fn cached_objects(&self, namespace: &str) -> Vec<Arc<Object>> {
        self.cluster.cache.objects_in(namespace)
    }

    fn was_deleted(&self, uid: &str) -> bool {
        self.cluster.cache.was_deleted(uid)
    }

    async fn ownership(&self, name: &str) -> Answer<Option<Ownership>> {
        let api = self.cluster.ownerships();
        let stored =
            self.read_once(&api, name, self.call("read the CoderOwnership", api.get_opt(name))).await?;
        stored.as_ref().map(Stored::as_ownership).transpose()
    }

    async fn ownerships(&self, is_wanted: OwnershipFilter<'_>) -> Answer<Vec<Arc<Ownership>>> {
        if self.cluster.cache.is_watched() {
            self.await_ownership_cache().await?;
            return Ok(self.cluster.ownership_cache.matching(is_wanted));
        }
        let wanted = |page: Vec<Stored>| {
            Vec::from_iter(
                page.iter().filter_map(|it| it.as_ownership().ok()).filter(is_wanted).map(Arc::new),
            )
        };
        self.in_time("list CoderOwnerships", self.cluster.ownership_pages().map_ok(wanted).try_concat())
            .await?
    }

    async fn ownerships_of(&self, object: &Object) -> Answer<Vec<Arc<Ownership>>> {
        if !self.cluster.cache.is_watched() {
            return self.ownerships(&|it| it.spec.holder.has_name_of(object)).await;
        }
        self.await_ownership_cache().await?;
        Ok(self.cluster.ownership_cache.of_holder(object))
    }

    async fn secret(&self, namespace: &str, name: &str) -> Answer<Option<Secret>> {
        let api = self.cluster.api_of::<v1::Secret>(Some(namespace));
        self.get("read a Secret", &api, name).await?.map(|it| Ok(it.raw()?.as_secret())).transpose()
    }

    async fn control_plane(&self, namespace: &str, name: &str) -> Answer<Option<ControlPlane>> {
        if !is_name(namespace) || !is_name(name) {
            return Ok(None);
        }
        let api = self.control_plane_api(Some(namespace));
        let read = self.call("read the CoderControlPlane", unless(404, api.get(name)));
        Ok(self.read_once(&api, name, read).await?.map(|stored| ControlPlane::from_json(&stored.value())))
    }

    async fn control_planes_in(&self, namespace: &str) -> Answer<ControlPlanes> {
        if let Some(known) = self.control_plane_lists.lock().get(namespace) {
            return known.clone();
        }
        let answer = if is_name(namespace) {
            self.control_planes(Some(namespace)).await
        } else {
            Ok(ControlPlanes::new())
        };
        self.control_plane_lists.lock().insert(namespace.to_owned(), answer.clone());
        answer
    }

    async fn used_reasons(&self, config: &Config, bearer: Bearer<'_>) -> Answer<Vec<String>> {
        Ok(self.read_reasons(config, bearer).await?.0)
    }

    async fn served(&self, namespace: &str) -> Answer<Served> {
        self.ask_aggregated_api(namespace).await
    }

    async fn has_config_map(&self, namespace: &str, name: &str) -> Answer<bool> {
        let api = self.cluster.api_of::<v1::ConfigMap>(Some(namespace));
        Ok(self.get("read the cleanup record", &api, name).await?.is_some())
    }

    async fn crd(&self, kind: &Kind) -> Answer<Option<Arc<Crd>>> {
        if self.absent.lock().contains(&kind.resource) {
            return Ok(None);
        }
        let crd = self.call("read a CRD", self.cluster.locate(kind)).await?;
        self.absent.lock().extend(crd.is_none().then(|| kind.resource.clone()));
        Ok(crd)
    }

    fn is_terminating(&self, namespace: &str) -> bool {
        self.cluster.cache.namespace(namespace).is_some_and(|known| known.terminating)
    }

    async fn allows(&self, requester: &Requester, access: Access<'_>) -> Answer<bool> {
        self.ask_rbac(requester, access).await
    }
}

/// kube puts names into the URL as they are, and an owner reference can hold any text.
pub fn is_name(text: &str) -> bool {
    text.len() <= 253
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '.'))
}

/// Only a Status says that the object is missing. A bare 404 says that the version is no longer served.
pub(super) fn is_missing_object(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.reason == "NotFound")
}

fn could_not(doing: &str, why: &str) -> Unavailable {
    Unavailable::Failed(format!("could not {doing}: {why}"))
}
