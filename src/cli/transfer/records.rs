//! Restores the ownership of a target that no object holds, and the Secret that it keeps.

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, ResourceExt};
use serde_json::json;

use super::resume::Resumed;
use super::{Transfer, dump};
use crate::cluster::{MAX_STEPS, PATCH, WriteOutcome};
use crate::model::{self, KeptSecret, Ownership, Phase, Quoted};
use crate::policy::{Access, ClusterFacts, Freshness};

impl Transfer {
    pub(super) async fn restore_record(
        &self,
        record: &Ownership,
        secret: Option<&Secret>,
        dry_run: bool,
    ) -> anyhow::Result<Resumed> {
        // Each call gets a deadline of its own.
        let (live, name) = (|| self.cluster.live(), record.name());
        let (stored, holder) = (live().ownership(&name).await?, &record.spec.holder);
        if let Some(stored) = &stored
            && (stored.spec.holder != *holder || self.is_in_use(stored).await?)
        {
            return Ok(Resumed::Skipped("another object has had its target since"));
        }
        let kept = record.status.kept_secret.as_ref().zip(secret);
        let mut is_complete = stored.as_ref().is_some_and(Ownership::is_released);
        if let Some((kept, secret)) = kept {
            let (present, wanted) =
                (live().secret(&kept.namespace, &kept.name).await?, dump::reduced(secret)?);
            // A backup tool may have restored the Secret, but without its owners.
            let is_its_own = |present: &model::Secret| {
                present.values == wanted.values
                    && present.owners.iter().all(|owner| owner.name == name || owner.uid == holder.uid)
            };
            ensure!(
                present.as_ref().is_none_or(is_its_own),
                "another Secret {} is there; delete it",
                Quoted(&kept.name)
            );
            is_complete &= present.zip(stored.as_ref()).is_some_and(|(present, stored)| {
                present.is_kept_by(stored) && stored.status.kept_secret.is_some()
            });
        }
        if is_complete {
            return Ok(Resumed::AlreadyThere);
        }
        let (group, resource) = (crate::model::GROUP, "coderownerships");
        self.require(&["create", "update"].map(|verb| Access { verb, group, resource, ..Access::default() }))
            .await?;
        if dry_run {
            return Ok(Resumed::WouldRestore);
        }

        // The Secret refers to the ownership by its UID, and the ownership to the Secret, so it is written twice.
        let mut bare = Ownership { version: None, ..record.clone() };
        (bare.status.kept_secret, bare.spec.last_holder) = (None, None);
        if stored.is_none() {
            live().put_ownership(&bare).await?;
        }
        let stored = live().ownership(&name).await?.context("it has been deleted")?;
        let mut restored = record.clone();
        restored.status.kept_secret = match kept {
            Some((kept, secret)) => {
                let uid = self.place_kept_secret(&dump::portable(secret, &kept.namespace), &stored).await?;
                Some(KeptSecret { uid, ..KeptSecret::clone(kept) }.into())
            }
            None => None,
        };
        if let Some(last) = &mut restored.spec.last_holder {
            last.namespace_uid =
                live().namespace(&holder.namespace, Freshness::Fresh).await.unwrap_or_default().uid;
            last.secret_uid = restored.status.kept_secret.as_ref().map(|kept| kept.uid.clone());
        }
        for _ in 0..MAX_STEPS {
            let is_still_its = |stored: &Ownership| stored.spec.holder == *holder;
            restored.version = live()
                .ownership(&name)
                .await?
                .filter(is_still_its)
                .context("it has just been taken")?
                .version;
            if live().put_ownership(&restored).await? == WriteOutcome::Written {
                return Ok(Resumed::Restored);
            }
        }
        bail!("other writes keep changing it")
    }

    /// Whether the ownership's holder is stored, and has not let go.
    async fn is_in_use(&self, ownership: &Ownership) -> anyhow::Result<bool> {
        let holder = &ownership.spec.holder;
        let Some(kind) = self.config.kind_by_name(&holder.group, &holder.kind) else {
            return Ok(!ownership.is_released());
        };
        let stored =
            self.cluster.live().object(kind, &holder.namespace, &holder.name, Freshness::Fresh).await?;
        Ok(ownership.phase(stored.as_deref(), false) != Phase::Released)
    }

    /// Creates the Secret unless it is there, and has the ownership keep it. Returns its UID.
    async fn place_kept_secret(&self, secret: &Secret, keeper: &Ownership) -> anyhow::Result<String> {
        let (mut secret, owners) = (secret.clone(), json!([keeper.reference()]));
        secret.metadata.owner_references = serde_json::from_value(owners.clone())?;
        self.create_secret(&secret).await?;
        let (namespace, name) = (secret.namespace().unwrap_or_default(), secret.name_any());
        let stored =
            self.cluster.live().secret(&namespace, &name).await?.context("its Secret has been deleted")?;
        if !stored.is_kept_by(keeper) {
            let (api, patch) = (
                self.secrets(&namespace),
                Patch::Merge(json!({ "metadata": { "ownerReferences": owners } })),
            );
            self.call("set the owner of its Secret", || api.patch(&name, &PATCH, &patch)).await?;
        }
        Ok(stored.uid)
    }
}
