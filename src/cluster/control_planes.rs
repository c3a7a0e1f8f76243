//! Reads coder-k8s's CoderControlPlanes. They are not governed, but two rules depend on what they say.

use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, ListParams, ResourceExt};

use super::{Live, has_status};
use crate::model::{Answer, ControlPlane, ControlPlanes};

impl Live<'_> {
    pub(super) async fn read_control_plane(
        &self,
        namespace: &str,
        name: &str,
    ) -> Answer<Option<ControlPlane>> {
        let api = self.control_plane_api(Some(namespace));
        let stored = self.call("read the CoderControlPlane", unless_absent(api.get(name))).await?;
        Ok(stored.as_ref().map(reduce))
    }

    /// Every control plane in one namespace, or in all.
    pub async fn control_planes(&self, namespace: Option<&str>) -> Answer<ControlPlanes> {
        let (api, all) = (self.control_plane_api(namespace), ListParams::default());
        let list = self.call("list CoderControlPlanes", unless_absent(api.list(&all))).await?;
        let entry = |it: &DynamicObject| ((it.namespace().unwrap_or_default(), it.name_any()), reduce(it));
        Ok(list.iter().flatten().map(entry).collect())
    }

    fn control_plane_api(&self, namespace: Option<&str>) -> Api<DynamicObject> {
        let resource =
            ApiResource::from_gvk(&GroupVersionKind::gvk("coder.com", "v1alpha1", "CoderControlPlane"));
        match namespace {
            Some(namespace) => Api::namespaced_with(self.cluster.client.clone(), namespace, &resource),
            None => Api::all_with(self.cluster.client.clone(), &resource),
        }
    }
}

/// A missing object and a kind that is not installed both give `None`.
async fn unless_absent<T>(read: impl Future<Output = kube::Result<T>>) -> kube::Result<Option<T>> {
    read.await.map(Some).or_else(|error| if has_status(&error, &[404]) { Ok(None) } else { Err(error) })
}

fn reduce(stored: &DynamicObject) -> ControlPlane {
    ControlPlane {
        url: stored.data["status"]["url"].as_str().unwrap_or_default().to_owned(),
        allows_retain: stored.data["spec"]["templateTests"]["allowRetain"] == true,
    }
}
