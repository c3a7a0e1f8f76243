//! Reads coder-k8s's CoderControlPlanes. They are not governed, but some rules depend on what they say, and each
//! can be a deployment of its own.

use async_trait::async_trait;
use k8s_openapi::api::core::v1::{Secret, Service};
use kube::api::{Api, ApiResource, GroupVersionKind, ListParams, ResourceExt};

use super::{Cluster, Live, Stored, unless};
use crate::model::{Answer, ControlPlane, ControlPlanes, Quoted, Unavailable, base_url};
use crate::policy::{ClusterFacts, ControlPlaneFacts, OperatorAccess};

impl Live<'_> {
    /// Every control plane in one namespace, or in all.
    pub async fn control_planes(&self, namespace: Option<&str>) -> Answer<ControlPlanes> {
        let (api, all) = (self.control_plane_api(namespace), ListParams::default());
        let list = self.call("list CoderControlPlanes", unless(404, api.list(&all))).await?;
        let key = |it: &Stored| (it.namespace().unwrap_or_default(), it.name_any());
        Ok(list.iter().flatten().map(|it| (key(it), ControlPlane::from_json(&it.value()))).collect())
    }

    pub fn control_plane_api(&self, namespace: Option<&str>) -> Api<Stored> {
        let kind = GroupVersionKind::gvk(ControlPlane::GROUP, "v1alpha1", ControlPlane::KIND);
        Stored::api(self.cluster.client.clone(), &ApiResource::from_gvk(&kind), namespace)
    }
}

#[async_trait]
impl ControlPlaneFacts for Cluster {
    async fn is_starting(&self, namespace: &str, name: &str) -> bool {
        self.live()
            .control_plane(namespace, name)
            .await
            .is_ok_and(|plane| !plane.is_some_and(|it| it.is_up()))
    }

    async fn operator_access(&self, namespace: &str, name: &str) -> Answer<OperatorAccess> {
        let (live, about) = (self.live(), |what: &str| format!("the control plane {} {what}", Quoted(name)));
        let plane = live.control_plane(namespace, name).await?;
        let plane = plane.ok_or_else(|| Unavailable::Starting(about("does not exist")))?;
        let Some((secret, key)) = plane.token.as_ref().filter(|_| plane.is_up()) else {
            return Err(Unavailable::Starting(about("is not ready")));
        };
        let url = base_url(&plane.url)
            .map_err(|why| Unavailable::Failed(about(&format!("has no usable URL: {why}"))))?;

        let (secrets, services) =
            (self.api_of::<Secret>(Some(namespace)), self.api_of::<Service>(Some(namespace)));
        let (secret, service) = futures::try_join!(
            live.get("read the operator's token", &secrets, secret),
            live.get("read the control plane's Service", &services, name),
        )?;
        // Whoever may edit the namespace could otherwise make the control plane's URL lead to any host.
        if service.is_some_and(|service| service.value()["spec"]["type"] == "ExternalName") {
            let why = "has a Service of the type ExternalName, which the webhook does not follow; give it another type";
            return Err(Unavailable::Failed(about(why)));
        }
        let token = secret
            .and_then(|stored| stored.decode::<Secret>().ok())
            .filter(|secret| {
                secret.owner_references().iter().any(|it| it.uid == plane.uid && it.controller == Some(true))
            })
            .and_then(|secret| String::from_utf8(secret.data?.remove(key)?.0).ok())
            .ok_or_else(|| Unavailable::Failed(about("controls no Secret with the operator's token")))?;
        Ok(OperatorAccess { url, token: token.into() })
    }
}
