//! Decodes and writes CoderOwnership objects. A write succeeds only if the stored `resourceVersion` is still the one
//! that was read.

use futures::FutureExt;
use kube::api::{Api, DeleteParams, ListParams, Patch, Preconditions, ResourceExt};

use super::crds::{CoderOwnership, CoderOwnershipSpec};
use super::pages::Pages;
use super::{Cluster, Live, POST, Stored, WriteOutcome};
use crate::model::{Answer, HOLDER_UID, Key, Ownership, Unavailable};

impl Cluster {
    pub fn ownerships(&self) -> Api<Stored> {
        self.api_of::<CoderOwnership>(None)
    }

    pub fn ownership_pages(&self) -> Pages<'_, Stored> {
        self.pages("CoderOwnerships", self.ownerships())
    }
}

impl Stored {
    pub fn as_ownership(&self) -> Answer<Ownership> {
        let stored: CoderOwnership =
            self.decode().map_err(|_| Unavailable::UnreadableOwnership(self.name_any()))?;
        let mut status = stored.status.unwrap_or_default();
        let uid = stored.metadata.uid.and_then(|it| it.parse().ok()).unwrap_or_default();
        // A replica keeps every ownership in memory.
        status.conditions.shrink_to_fit();
        let terminating = stored.metadata.deletion_timestamp.is_some();
        Ok(Ownership {
            lacks_label: stored.metadata.labels.is_none_or(|labels| !labels.contains_key(HOLDER_UID)),
            spec: stored.spec.0,
            status,
            version: stored.metadata.resource_version,
            uid,
            terminating,
        })
    }
}

impl Live<'_> {
    /// Fails at once if the watch cannot catch up, because the CRD or the right to list it is missing.
    pub(super) async fn await_ownership_cache(&self) -> Answer<()> {
        let (cache, doing) = (&self.cluster.ownership_cache, "list CoderOwnerships");
        if cache.wait_until_synced().now_or_never().is_some() {
            return Ok(());
        }
        match self.call(doing, self.cluster.ownerships().list(&ListParams::default().limit(1))).await {
            Err(lasting @ Unavailable::Refused(_, 403 | 404, _)) => Err(name_missing_crd(lasting)),
            _ => self.in_time(doing, cache.wait_until_synced()).await,
        }
    }

    pub async fn put_ownership(&self, ownership: &Ownership) -> Answer<WriteOutcome> {
        // The write would remove the finalizer by which the garbage collector knows what to do with its Secret.
        if ownership.terminating {
            return Err(Unavailable::Failed("the CoderOwnership is being deleted".into()));
        }
        let mut stored = CoderOwnership::new(&ownership.name(), CoderOwnershipSpec(ownership.spec.clone()));
        stored.metadata.resource_version.clone_from(&ownership.version);
        stored.labels_mut().insert(HOLDER_UID.into(), ownership.spec.holder.uid.clone());
        stored.status = Some(ownership.status.clone());
        let (api, name, stored) = (self.cluster.ownerships(), ownership.name(), Stored::encode(&stored)?);
        let write = async {
            if ownership.version.is_some() {
                api.replace(&name, &POST, &stored).await
            } else {
                api.create(&POST, &stored).await
            }
        };
        self.write_object("write the CoderOwnership", (&api, &name), write).await.map_err(name_missing_crd)
    }

    /// Puts a reason on a kept Secret or on an ownership. One on an ownership stays until the webhook next writes that.
    pub async fn consent_to_removal(
        &self,
        api: &Api<Stored>,
        name: &str,
        reason: &str,
    ) -> Answer<WriteOutcome> {
        let patch = Patch::Merge(
            serde_json::json!({ "metadata": { "annotations": { Key::AllowLoss.as_str(): reason } } }),
        );
        self.write_object("give a reason", (api, name), api.patch(name, &super::PATCH, &patch)).await
    }

    pub async fn remove_ownership(&self, ownership: &Ownership) -> Answer<WriteOutcome> {
        let unchanged = Preconditions { resource_version: ownership.version.clone(), uid: None };
        let (api, parameters) = (self.cluster.ownerships(), DeleteParams::default().preconditions(unchanged));
        self.write("delete the CoderOwnership", api.delete(&ownership.name(), &parameters)).await
    }
}

/// A missing object is a conflict or an empty list, so a 404 that gets this far is about the kind.
fn name_missing_crd(cause: Unavailable) -> Unavailable {
    match cause {
        Unavailable::Refused(_, 404, _) => {
            Unavailable::Misconfigured("the cluster has lost the CoderOwnership CRD".into())
        }
        cause => cause,
    }
}
