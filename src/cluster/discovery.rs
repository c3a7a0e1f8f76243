//! Whether a governed kind is installed, and in which version to read it.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Api, ApiResource, GroupVersionKind};

use super::{Cluster, has_status};
use crate::model::Kind;

impl Cluster {
    pub(super) fn crds(&self) -> Api<CustomResourceDefinition> {
        Api::all(self.client.clone())
    }

    /// Finds the API version at which to read a kind, or `None` if the kind is not installed. `None` is never cached,
    /// because the CRD may be installed at any moment.
    pub(super) async fn locate(&self, kind: &Kind) -> kube::Result<Option<ApiResource>> {
        if let Some(known) = self.served.lock().get(&kind.resource) {
            return Ok(Some(known.clone()));
        }
        let found = match self.crds().get_opt(&kind.resource).await {
            Ok(crd) => crd.and_then(|crd| served_by(&crd, kind)),
            // A command-line user may not be allowed to read CRDs, so fall back to API discovery.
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

/// Picks the version at which to read an established CRD. It prefers the storage version, because reading that needs no
/// conversion webhook.
pub(super) fn served_by(crd: &CustomResourceDefinition, kind: &Kind) -> Option<ApiResource> {
    crd.status
        .as_ref()?
        .conditions
        .iter()
        .flatten()
        .find(|it| it.type_ == "Established" && it.status == "True")?;
    let version = crd.spec.versions.iter().filter(|it| it.served).max_by_key(|it| it.storage)?;
    Some(at_version(kind, &version.name))
}

fn at_version(kind: &Kind, version: &str) -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(&kind.group, version, &kind.name), &kind.plural)
}
