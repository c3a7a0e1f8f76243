//! Whether a governed kind is installed, and in which version to read it.

use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};
use serde_json::Value;

use super::{Cluster, has_status};
use crate::model::Kind;

impl Cluster {
    pub(super) fn crds(&self) -> Api<DynamicObject> {
        let kind = GroupVersionKind::gvk("apiextensions.k8s.io", "v1", "CustomResourceDefinition");
        Api::all_with(self.client.clone(), &ApiResource::from_gvk(&kind))
    }

    /// `None` if the kind is not installed. That answer is never remembered, since its CRD may just have come.
    pub(super) async fn locate(&self, kind: &Kind) -> kube::Result<Option<ApiResource>> {
        if let Some(known) = self.served.lock().get(&kind.resource) {
            return Ok(Some(known.clone()));
        }
        let found = match self.crds().get_opt(&kind.resource).await {
            Ok(crd) => crd.and_then(|crd| served_by(&crd, kind)),
            // A person at the command line may not be allowed to read CRDs.
            Err(error) if has_status(&error, &[403]) => self.discover(kind).await?,
            Err(error) => return Err(error),
        };
        self.remember(kind, found.as_ref());
        Ok(found)
    }

    pub(super) fn remember(&self, kind: &Kind, served: Option<&ApiResource>) {
        match served {
            Some(served) => self.served.lock().insert(kind.resource.clone(), served.clone()),
            None => self.served.lock().remove(&kind.resource),
        };
    }

    async fn discover(&self, kind: &Kind) -> kube::Result<Option<ApiResource>> {
        let groups = self.client.list_api_groups().await?.groups;
        for version in
            groups.into_iter().filter(|group| group.name == kind.group).flat_map(|group| group.versions)
        {
            let resources = self.client.list_api_group_resources(&version.group_version).await?.resources;
            if resources.iter().any(|resource| resource.name == kind.plural) {
                return Ok(Some(at_version(kind, &version.version)));
            }
        }
        Ok(None)
    }
}

/// The storage version if it is served, since reading it needs no conversion webhook.
pub(super) fn served_by(crd: &DynamicObject, kind: &Kind) -> Option<ApiResource> {
    let list = |pointer: &str| crd.data.pointer(pointer).and_then(Value::as_array).into_iter().flatten();
    list("/status/conditions").find(|it| it["type"] == "Established" && it["status"] == "True")?;
    let version =
        list("/spec/versions").filter(|it| it["served"] == true).max_by_key(|it| it["storage"] == true)?;
    Some(at_version(kind, version["name"].as_str()?))
}

fn at_version(kind: &Kind, version: &str) -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(&kind.group, version, &kind.name), &kind.plural)
}
