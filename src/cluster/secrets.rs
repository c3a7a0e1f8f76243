//! Follows who owns the Secrets that may hold a credential. It asks the API server for their metadata, and never for a value.

use std::sync::Arc;

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1;
use kube::api::{Api, PartialObjectMeta, ResourceExt};

use super::pages::Pages;
use super::{Cache, Cluster, Health, Index, Scope, Stored};
use crate::config::Config;
use crate::model::{Kind, OwnerRef, Secret, fingerprint};

/// A Secret that an ownership or a governed object owns, so that its changes and its DELETE are reviewed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct GuardedSecret {
    uid: u64,
    /// The fingerprint of the UIDs of the ownerships that keep it, if any do.
    keepers: Option<u64>,
}

impl GuardedSecret {
    pub fn new<'a>(uid: &str, keepers: impl IntoIterator<Item = &'a OwnerRef>) -> Self {
        let keepers = Vec::from_iter(keepers.into_iter().map(|keeper| &keeper.uid));
        Self { uid: fingerprint(uid), keepers: (!keepers.is_empty()).then(|| fingerprint(keepers)) }
    }

    pub fn is_kept(self) -> bool {
        self.keepers.is_some()
    }
}

impl Cluster {
    /// Keeps [`Cache::guarded_secret`] up to date. It never returns.
    pub async fn watch_secrets(&self, config: &Config) {
        let namespaces = match &config.secret_namespaces {
            Some(names) => names.iter().map(|name| Some(name.as_str())).collect(),
            None => vec![None],
        };
        let watch = |namespace| {
            let scope = Scope { namespace, is_metadata_only: true, ..Scope::all::<v1::Secret>() };
            self.watch_forever(scope, Secrets { cache: &self.cache, kinds: &config.kinds, namespace })
        };
        join_all(namespaces.into_iter().map(watch).collect::<Vec<_>>()).await;
    }

    /// The Secrets of one namespace, or of all, without their values.
    pub fn secret_pages(&self, namespace: Option<&str>) -> Pages<'_, Secret> {
        let api: Api<PartialObjectMeta<v1::Secret>> = match namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        };
        let reduce = |secret: &PartialObjectMeta<_>| Ok(Stored::encode(secret)?.raw()?.as_secret());
        self.pages("Secrets", api)
            .and_then(move |page| std::future::ready(page.iter().map(reduce).collect()))
            .boxed()
    }
}

struct Secrets<'a> {
    cache: &'a Cache,
    kinds: &'a [Arc<Kind>],
    namespace: Option<&'a str>,
}

impl Index for Secrets<'_> {
    fn apply(&mut self, stored: &Stored) {
        let Ok(secret) = stored.raw().map(|raw| raw.as_secret()) else { return };
        let is_governed = |owner: &OwnerRef| self.kinds.iter().any(|kind| kind.name == owner.kind);
        let is_guarded = secret.owners.iter().any(|owner| owner.is_ownership() || is_governed(owner));
        let guarded = is_guarded.then(|| GuardedSecret::new(&secret.uid, secret.keepers()));
        self.cache.put_secret(secret.namespace, secret.name, guarded);
    }

    fn delete(&mut self, stored: &Stored) {
        self.cache.put_secret(stored.namespace().unwrap_or_default(), stored.name_any(), None);
    }

    fn retain(&mut self, exists: impl Fn(&str, &str) -> bool) {
        self.cache.retain_secrets(self.namespace, exists);
    }

    fn set_health(&mut self, _: Health) {}
}
