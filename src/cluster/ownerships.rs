//! Writes CoderOwnership objects. A write succeeds only if the stored `resourceVersion` is still the one that was read.

use kube::api::{Api, DeleteParams, ObjectMeta, Preconditions};

use super::crds::{CoderOwnership, CoderOwnershipSpec};
use super::{Cluster, Live, WriteOutcome};
use crate::model::{Answer, Ownership};

impl Cluster {
    pub fn ownerships(&self) -> Api<CoderOwnership> {
        Api::all(self.client.clone())
    }
}

impl From<CoderOwnership> for Ownership {
    fn from(stored: CoderOwnership) -> Self {
        Self {
            spec: stored.spec.0,
            status: stored.status.unwrap_or_default(),
            version: stored.metadata.resource_version,
        }
    }
}

impl Live<'_> {
    pub async fn put_ownership(&self, ownership: &Ownership) -> Answer<WriteOutcome> {
        let stored = CoderOwnership {
            metadata: ObjectMeta {
                name: Some(ownership.name()),
                resource_version: ownership.version.clone(),
                ..Default::default()
            },
            spec: CoderOwnershipSpec(ownership.spec.clone()),
            status: Some(ownership.status.clone()),
        };
        self.put("write the CoderOwnership", &self.cluster.ownerships(), &stored).await
    }

    pub async fn remove_ownership(&self, ownership: &Ownership) -> Answer<WriteOutcome> {
        let unchanged = Preconditions { resource_version: ownership.version.clone(), uid: None };
        let parameters = DeleteParams::default().preconditions(unchanged);
        self.write(
            "delete the CoderOwnership",
            self.cluster.ownerships().delete(&ownership.name(), &parameters),
        )
        .await
    }
}
