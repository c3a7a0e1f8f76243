//! Puts a restored object's Secret in place, and makes the object its owner.

use anyhow::bail;
use k8s_openapi::api::core::v1;
use kube::ResourceExt;

use super::Transfer;
use super::dump::{self, Dump};
use super::resume::Backup;
use crate::cluster::{MAX_STEPS, POST};
use crate::model::{Object, OwnerRef, Quoted, Secret};
use crate::policy::ClusterFacts;
use crate::policy::keeping::step_to_own_secret;

impl Transfer {
    /// Creates the backup's Secret, unless the cluster has one of that name.
    pub(super) async fn place_secret(&self, Backup { dump, secret, .. }: &Backup) -> anyhow::Result<()> {
        let Some(secret) = secret else { return Ok(()) };
        self.create_secret(&dump::portable(secret, &dump.object.namespace)).await
    }

    pub(super) async fn create_secret(&self, secret: &v1::Secret) -> anyhow::Result<()> {
        let namespace = secret.namespace().unwrap_or_default();
        if self.secret(&namespace, &secret.name_any()).await?.is_none() {
            let secrets = self.secrets(&namespace);
            self.call("create its Secret", || secrets.create(&POST, secret)).await?;
        }
        Ok(())
    }

    /// The backup's Secret as it is in the cluster, unless another object of its kind controls it.
    pub(super) async fn own_secret(&self, dump: &Dump, owner: &Object) -> anyhow::Result<Option<Secret>> {
        let Some(name) = dump.secret_name() else { return Ok(None) };
        let Some(secret) = self.cluster.live().secret(&owner.namespace, name).await? else { return Ok(None) };
        // An earlier object of the same name has gone, though the garbage collector may not have noticed.
        let is_another =
            |it: &&OwnerRef| it.kind == owner.kind.name && it.name != owner.name && it.uid != dump.object.uid;
        if let Some(other) = secret.controller().filter(is_another) {
            bail!("its Secret {} belongs to {}", Quoted(name), Quoted(&other.name));
        }
        Ok(Some(secret))
    }

    /// For an object that is not held.
    pub(super) async fn take_over_secret(&self, dump: &Dump, owner: &Dump) -> anyhow::Result<()> {
        for _ in 0..MAX_STEPS {
            match self
                .own_secret(dump, &owner.object)
                .await?
                .and_then(|it| step_to_own_secret(&it, &owner.object, &owner.json))
            {
                Some(step) => self.take(step, owner).await?,
                None => return Ok(()),
            };
        }
        bail!("other writes keep changing its Secret")
    }
}
