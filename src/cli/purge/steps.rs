//! The purge of one target.

use anyhow::{Context, anyhow, bail, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use kube::api::{DeleteParams, Preconditions};

use super::eraser::{Failure, can_erase, erase};
use super::selection::{Selection, may_have};
use crate::cli::users_coder::{DEPLOYMENT, UsersCoder};
use crate::cluster::{Cluster, MAX_STEPS, WriteOutcome};
use crate::coder::{Session, http_client};
use crate::config::Config;
use crate::model::{Answer, ControlPlane, Ownership, Reference, Target, TargetId};
use crate::policy::{ClusterFacts, CoderFacts, Freshness};

const REASON: &str = "`coder-lifecycle purge` has deleted its target";
const TAKEN: &str = "an object has taken it meanwhile, so it was left";

/// What the user's Coder says of a target.
pub enum Standing {
    /// It has the target, and this is the ID of its database.
    Present(Target, TargetId),
    /// It has a target of a type that the user has to delete.
    NotErasable,
    /// It had the target, and no longer does.
    Gone,
    Elsewhere,
}

impl Standing {
    pub fn can_be_purged(&self) -> bool {
        matches!(self, Self::Present(..) | Self::Gone)
    }

    pub fn action(&self) -> &'static str {
        match self {
            Self::Present(..) => "delete",
            Self::NotErasable => "none; delete it in Coder yourself",
            Self::Gone => "forget, since Coder no longer has it",
            Self::Elsewhere => "none; it is in another Coder than CODER_URL",
        }
    }
}

/// It fails if the token could not have seen the target. Only the database that had a target can say that it has gone.
pub async fn standing(coder: &Session<'_>, ownership: &Ownership) -> Answer<Standing> {
    let owned = &ownership.spec.target;
    let database = coder.build_info(DEPLOYMENT, Freshness::Fresh).await?.deployment_id;
    if owned.deployment_id.is_some_and(|recorded| recorded != database) {
        return Ok(Standing::Elsewhere);
    }
    let organization = owned.organization.as_deref().map(Reference::organization);
    Ok(match coder.target_by_id(DEPLOYMENT, owned.target_type, owned.id, organization.as_slice()).await? {
        Some(target) if can_erase(owned.target_type) && target.system.is_none() => {
            Standing::Present(target, database)
        }
        Some(_) => Standing::NotErasable,
        None if owned.deployment_id.is_some() || ownership.status.missing_since.is_some() => Standing::Gone,
        None => Standing::Elsewhere,
    })
}

pub struct Purge<'a> {
    cluster: &'a Cluster,
    config: &'a Config,
    coder: &'a UsersCoder,
    http: reqwest::Client,
}

impl<'a> Purge<'a> {
    pub fn new(cluster: &'a Cluster, config: &'a Config, coder: &'a UsersCoder) -> anyhow::Result<Self> {
        Ok(Self { cluster, config, coder, http: http_client(Some(&coder.url), None)? })
    }

    /// `selection` is a recent one.
    pub async fn carry_out(&self, selected: &Ownership, selection: &Selection) -> anyhow::Result<()> {
        ensure!(
            selection.has(selected) || self.cluster.live().ownership(&selected.name()).await?.is_none(),
            TAKEN
        );
        let present = match standing(&self.coder.session(), selected).await? {
            Standing::Present(target, database) => Some((target, database)),
            Standing::Gone => None,
            _ => bail!("Coder's answer has changed, so it was left"),
        };
        let Some(marked) =
            self.mark(selected, selection, present.as_ref().map(|(_, database)| *database)).await?
        else {
            // The webhook removes the ownership of a target that has gone.
            ensure!(present.is_none(), "its ownership has gone, so it was left");
            return Ok(());
        };
        let outcome = async {
            self.ensure_no_object(&marked).await.map_err(Failure::Refused)?;
            if let Some((target, _)) = &present {
                erase(&self.http, self.coder, marked.spec.target.target_type, target).await?;
            }
            let has_erased = present.is_some() || selected.status.purging_since.is_some();
            let context = "it has gone from the Coder at CODER_URL, but its Secret or its ownership stays";
            self.forget(&marked, selection, has_erased).await.context(context).map_err(Failure::Refused)
        };
        match outcome.await {
            Ok(()) => Ok(()),
            Err(Failure::Unanswered(error)) => Err(anyhow!("{error}; run this again to finish")),
            // Nothing more will happen in Coder, and the webhook asks there before it lets an object have the target.
            Err(Failure::Refused(error)) => self.unmark(&marked).await.and(Err(error)),
        }
    }

    /// Returns `None` if the ownership has gone. `database` is the one in which the target has just been seen.
    async fn mark(
        &self,
        selected: &Ownership,
        selection: &Selection,
        database: Option<TargetId>,
    ) -> anyhow::Result<Option<Ownership>> {
        for _ in 0..MAX_STEPS {
            let (live, now) = (self.cluster.live(), Timestamp::now());
            let Some(stored) = live.ownership(&selected.name()).await? else { return Ok(None) };
            let is_unclaimed =
                |stored: &Ownership| stored.spec.holder == selected.spec.holder && !stored.is_wanted(now);
            let left = stored.left_behind(&selection.stored_uids).filter(is_unclaimed);
            let mut marked = left.context(TAKEN)?;
            marked.status.purging_since.get_or_insert(now);
            marked.spec.target.deployment_id = marked.spec.target.deployment_id.or(database);
            if live.put_ownership(&marked).await? == WriteOutcome::Written {
                return Ok(Some(marked));
            }
        }
        bail!("other writes keep changing its ownership")
    }

    async fn unmark(&self, marked: &Ownership) -> anyhow::Result<()> {
        for _ in 0..MAX_STEPS {
            let live = self.cluster.live();
            let Some(mut stored) = live.ownership(&marked.name()).await? else { return Ok(()) };
            if stored.status.purging_since.take().is_none()
                || live.put_ownership(&stored).await? == WriteOutcome::Written
            {
                return Ok(());
            }
        }
        bail!("other writes keep changing its ownership; run this again")
    }

    /// An object of the last holder's name may take a leaked target without becoming the holder of its ownership.
    async fn ensure_no_object(&self, ownership: &Ownership) -> anyhow::Result<()> {
        let holder = &ownership.spec.holder;
        let kind =
            self.config.kind_by_name(&holder.group, &holder.kind).context("its kind is not configured")?;
        let stored =
            self.cluster.live().object(kind, &holder.namespace, &holder.name, Freshness::Fresh).await?;
        ensure!(!stored.is_some_and(|object| may_have(&object, ownership)), TAKEN);
        Ok(())
    }

    /// Deletes the Secret and the ownership. Without consent, the webhook admits that only once the Coder that had the target says
    /// that it has gone, which keeps the Secret if CODER_URL leads to a copy of the database. So this consents only if it has
    /// deleted the target itself and the webhook has no control plane left to ask.
    async fn forget(
        &self,
        ownership: &Ownership,
        selection: &Selection,
        has_erased: bool,
    ) -> anyhow::Result<()> {
        let is_departed_holder =
            |uid: &String| *uid == ownership.spec.holder.uid && !selection.stored_uids.contains(uid);
        let live = self.cluster.live();
        let consents =
            match ControlPlane::of_deployment(&ownership.spec.target.deployment).filter(|_| has_erased) {
                Some((namespace, name)) => live.control_plane(namespace, name).await?.is_none(),
                None => false,
            };
        let only = |uid| {
            DeleteParams::background().preconditions(Preconditions { uid: Some(uid), resource_version: None })
        };
        if let Some(kept) = &ownership.status.kept_secret
            && let Some(secret) = live.secret(&kept.namespace, &kept.name).await?
            && secret.is_kept_by(ownership)
            // A Secret that something else owns too is left to the garbage collector.
            && secret.owners.iter().all(|owner| owner.name == ownership.name() || is_departed_holder(&owner.uid))
        {
            let secrets = self.cluster.api_of::<v1::Secret>(Some(&kept.namespace));
            if consents {
                live.consent_to_removal(&secrets, &kept.name, REASON).await?;
            }
            live.write("delete the Secret", secrets.delete(&kept.name, &only(secret.uid))).await?;
        }
        let (live, api) = (self.cluster.live(), self.cluster.ownerships());
        live.write("delete the ownership", api.delete(&ownership.name(), &only(ownership.uid.to_string())))
            .await?;
        Ok(())
    }
}
