//! The questions that a rule may ask.

use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;
use secrecy::SecretString;
use url::Url;

use crate::config::Config;
use crate::model::aggregated::Served;
use crate::model::{
    Answer, Bearer, BuildInfo, ControlPlane, ControlPlanes, Crd, Declared, Kind, Labels, Namespace, Object,
    Ownership, Reference, Requester, Scope, Secret, Target, TargetId, TargetKey, TargetType, Unavailable,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    /// A watch's view will do.
    Cached,
    /// A read that began after the request arrived.
    Fresh,
}

/// Something that RBAC may grant.
#[derive(Clone, Copy, Default)]
pub struct Access<'a> {
    pub verb: &'a str,
    pub group: &'a str,
    pub resource: &'a str,
    pub subresource: Option<&'a str>,
    /// Empty means every namespace.
    pub namespace: &'a str,
    pub name: &'a str,
}

impl<'a> Access<'a> {
    /// A verb on all of a kind's objects in a namespace.
    pub fn to(verb: &'a str, kind: &'a Kind, namespace: &'a str) -> Self {
        Self { verb, group: &kind.group, resource: &kind.plural, namespace, ..Self::default() }
    }
}

pub type OwnershipFilter<'a> = &'a (dyn Fn(&Ownership) -> bool + Sync);

#[async_trait]
pub trait ClusterFacts: Sync {
    async fn namespace(&self, name: &str, freshness: Freshness) -> Answer<Namespace>;

    /// A Namespace's labels. Without a cluster they may be unknown, where its annotations are taken to be absent.
    async fn labels(&self, name: &str, freshness: Freshness) -> Answer<Arc<Labels>> {
        Ok(self.namespace(name, freshness).await?.labels)
    }

    async fn object(
        &self,
        kind: &Arc<Kind>,
        namespace: &str,
        name: &str,
        freshness: Freshness,
    ) -> Answer<Option<Arc<Object>>>;

    /// Every object of a kind, read fresh.
    async fn objects(&self, kind: &Arc<Kind>, namespace: Option<&str>) -> Answer<Vec<Arc<Object>>>;

    /// What the watches have seen in a namespace.
    fn cached_objects(&self, namespace: &str) -> Vec<Arc<Object>>;

    /// The objects that hold a target under one of these keys, in any deployment. It may be stale.
    async fn candidates(
        &self,
        target_type: TargetType,
        keys: RangeInclusive<TargetKey>,
    ) -> Answer<Vec<Arc<Object>>>;

    /// Whether a watch has recently seen the object with this UID being deleted.
    fn was_deleted(&self, uid: &str) -> bool;

    /// Read fresh.
    async fn ownership(&self, name: &str) -> Answer<Option<Ownership>>;

    /// The ownerships that `is_wanted` accepts. They may be stale, and this looks at them all, so it is for rare cases.
    async fn ownerships(&self, is_wanted: OwnershipFilter<'_>) -> Answer<Vec<Arc<Ownership>>>;

    /// The ownerships whose holder has or had the object's kind, namespace and name. They may be stale.
    async fn ownerships_of(&self, object: &Object) -> Answer<Vec<Arc<Ownership>>> {
        self.ownerships(&|ownership| ownership.spec.holder.has_name_of(object)).await
    }

    /// Read fresh.
    async fn secret(&self, namespace: &str, name: &str) -> Answer<Option<Secret>>;

    /// Read fresh. `None` also means that its kind is not installed.
    async fn control_plane(&self, namespace: &str, name: &str) -> Answer<Option<ControlPlane>>;

    /// Every control plane in a namespace, read fresh.
    async fn control_planes_in(&self, namespace: &str) -> Answer<ControlPlanes>;

    /// The digests of the reasons that a bearer has used up, read fresh.
    async fn used_reasons(&self, config: &Config, bearer: Bearer<'_>) -> Answer<Vec<String>>;

    /// Whether coder-k8s's aggregated API serves the namespace.
    async fn served(&self, namespace: &str) -> Answer<Served>;

    /// Read fresh.
    async fn has_config_map(&self, namespace: &str, name: &str) -> Answer<bool>;

    /// `None` if the kind is not installed, or if there is no cluster.
    async fn crd(&self, kind: &Kind) -> Answer<Option<Arc<Crd>>>;

    /// Whether the watches have seen that this Namespace is being deleted.
    fn is_terminating(&self, namespace: &str) -> bool;

    async fn allows(&self, requester: &Requester, access: Access<'_>) -> Answer<bool>;
}

/// `None` from these means that Coder confirmed the absence to a token that could have seen the thing.
#[async_trait]
pub trait CoderFacts: Sync {
    /// What the declared organization and owner resolve to.
    async fn scope(&self, deployment: &str, declared: &Declared) -> Answer<Scope>;

    async fn target_by_name(&self, deployment: &str, declared: &Declared) -> Answer<Option<Target>>;

    /// `organizations` are where to look for a type that has no route by ID alone, the likeliest first.
    async fn target_by_id(
        &self,
        deployment: &str,
        target_type: TargetType,
        id: TargetId,
        organizations: &[Reference],
    ) -> Answer<Option<Target>>;

    async fn build_info(&self, deployment: &str, freshness: Freshness) -> Answer<BuildInfo>;

    /// Whether it is known that the deployment is a control plane which is not there or not ready.
    async fn is_starting(&self, _deployment: &str) -> bool {
        false
    }
}

/// How the operator reaches a control plane's Coder.
pub struct OperatorAccess {
    pub url: Url,
    pub token: SecretString,
}

/// What the client for Coder asks the cluster about a deployment that is a control plane. Both are read fresh.
#[async_trait]
pub trait ControlPlaneFacts: Send + Sync {
    async fn is_starting(&self, namespace: &str, name: &str) -> bool;

    async fn operator_access(&self, namespace: &str, name: &str) -> Answer<OperatorAccess>;
}

pub const WHICH_CONTROL_PLANE: &str = "which control plane a URL leads to (tenant)";

/// For the command line, and for predictions that must not wait for Coder.
pub struct NoCoder;

#[async_trait]
impl CoderFacts for NoCoder {
    async fn scope(&self, _: &str, _: &Declared) -> Answer<Scope> {
        Err(Unavailable::Offline("the tenant check where only Coder knows what a name stands for (tenant)"))
    }

    async fn target_by_name(&self, _: &str, _: &Declared) -> Answer<Option<Target>> {
        Err(Unavailable::Offline("whether names are free (exists)"))
    }

    async fn target_by_id(
        &self,
        _: &str,
        _: TargetType,
        _: TargetId,
        _: &[Reference],
    ) -> Answer<Option<Target>> {
        Err(Unavailable::Offline("the adopted targets (not-found, identity, already-owned)"))
    }

    async fn build_info(&self, _: &str, _: Freshness) -> Answer<BuildInfo> {
        Err(Unavailable::Offline(WHICH_CONTROL_PLANE))
    }
}
