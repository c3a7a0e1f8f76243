//! Reads coder-k8s's CoderControlPlanes. They are not governed, but two rules depend on what they say.

use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, ListParams, ResourceExt};

use super::{Live, unless};
use crate::model::{Answer, ControlPlane, ControlPlanes};

impl Live<'_> {
    pub(super) async fn read_control_plane(
        &self,
        namespace: &str,
        name: &str,
    ) -> Answer<Option<ControlPlane>> {
        let api = self.control_plane_api(Some(namespace));
        let stored = self.call("read the CoderControlPlane", unless(404, api.get(name))).await?;
        Ok(stored.as_ref().map(reduce))
    }

    /// Every control plane in one namespace, or in all.
    pub async fn control_planes(&self, namespace: Option<&str>) -> Answer<ControlPlanes> {
        let (api, all) = (self.control_plane_api(namespace), ListParams::default());
        let list = self.call("list CoderControlPlanes", unless(404, api.list(&all))).await?;
        let entry = |it: &DynamicObject| ((it.namespace().unwrap_or_default(), it.name_any()), reduce(it));
        Ok(list.iter().flatten().map(entry).collect())
    }

    fn control_plane_api(&self, namespace: Option<&str>) -> Api<DynamicObject> {
        let resource =
            ApiResource::from_gvk(&GroupVersionKind::gvk("coder.com", "v1alpha1", ControlPlane::KIND));
        match namespace {
            Some(namespace) => Api::namespaced_with(self.cluster.client.clone(), namespace, &resource),
            None => Api::all_with(self.cluster.client.clone(), &resource),
        }
    }
}

fn reduce(stored: &DynamicObject) -> ControlPlane {
    ControlPlane::from_json(&stored.data)
}
