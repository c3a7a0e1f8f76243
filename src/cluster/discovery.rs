//! Whether a governed kind is installed, what its CRD says, and where its objects are read.

use std::sync::Arc;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{Api, ApiResource, GroupVersionKind};

use super::{Cluster, has_status};
use crate::model::{Crd, Kind};

impl Cluster {
    /// Returns `None` if the kind is not installed. That answer is never cached, because its CRD may be created at
    /// any moment.
    pub(super) async fn locate(&self, kind: &Kind) -> kube::Result<Option<Arc<Crd>>> {
        if let Some(known) = self.known_crds.lock().get(&kind.resource) {
            return Ok(Some(Arc::clone(known)));
        }
        let found = match Api::all(self.client.clone()).get_opt(&kind.resource).await {
            Ok(crd) => crd.as_ref().and_then(established),
            // A person at the command line may not be allowed to read CRDs.
            Err(error) if has_status(&error, &[403]) => self.discover(kind).await?,
            Err(error) => return Err(error),
        };
        self.remember(kind, found.as_ref());
        Ok(found)
    }

    pub(super) fn remember(&self, kind: &Kind, crd: Option<&Arc<Crd>>) {
        match crd {
            Some(crd) => self.known_crds.lock().insert(kind.resource.clone(), Arc::clone(crd)),
            None => self.known_crds.lock().remove(&kind.resource),
        };
    }

    /// Finds out as much as API discovery shows. It takes the preferred version for the stored one.
    async fn discover(&self, kind: &Kind) -> kube::Result<Option<Arc<Crd>>> {
        let groups = self.client.list_api_groups().await?.groups;
        let (mut served_versions, mut namespaced) = (Vec::new(), true);
        for version in
            groups.into_iter().filter(|group| group.name == kind.group).flat_map(|group| group.versions)
        {
            let resources = self.client.list_api_group_resources(&version.group_version).await?.resources;
            if let Some(resource) = resources.iter().find(|resource| resource.name == kind.plural) {
                namespaced = resource.namespaced;
                served_versions.push(version.version);
            }
        }
        let Some(stored_version) = served_versions.first().cloned() else { return Ok(None) };
        Ok(Some(Arc::new(Crd { namespaced, served_versions, stored_version, has_conversion_webhook: false })))
    }
}

/// Returns `None` until the API server has established the CRD, since it can have no objects before that.
pub(super) fn established(
    CustomResourceDefinition { spec, status, .. }: &CustomResourceDefinition,
) -> Option<Arc<Crd>> {
    status
        .as_ref()?
        .conditions
        .iter()
        .flatten()
        .find(|it| it.type_ == "Established" && it.status == "True")?;
    Some(Arc::new(Crd {
        namespaced: spec.scope == "Namespaced",
        served_versions: spec.versions.iter().filter(|it| it.served).map(|it| it.name.clone()).collect(),
        stored_version: spec.versions.iter().find(|it| it.storage)?.name.clone(),
        has_conversion_webhook: spec.conversion.as_ref().is_some_and(|it| it.strategy == "Webhook"),
    }))
}

/// Where to read the kind's objects, or `None` if its CRD serves no version that we can read.
pub(super) fn api_resource(crd: &Crd, kind: &Kind) -> Option<ApiResource> {
    let version = GroupVersionKind::gvk(&kind.group, crd.version_to_read(kind)?, &kind.name);
    Some(ApiResource::from_gvk_with_plural(&version, &kind.plural))
}
