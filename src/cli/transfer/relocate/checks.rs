//! What `move` makes sure of before it changes anything.

use anyhow::ensure;
use futures::TryStreamExt;

use super::{Journal, Move};
use crate::cli::transfer::finding;
use crate::model::{Code, Object};
use crate::policy::{Access, Facts, Freshness, tenancy};

impl Move<'_> {
    /// Refuses, before anything is changed, a move that could not be finished or that would lose something.
    pub(super) async fn check(&self, journal: &Journal) -> anyhow::Result<()> {
        let (transfer, config) = (self.transfer, &self.transfer.config);
        let (source, backup) = (self.source(journal)?.0.object, self.destination(journal)?);
        let (object, live) = (&backup.dump.object, transfer.cluster.live());
        ensure!(!source.terminating, "it is being deleted");
        ensure!(source.kind.retainable, "a {} cannot be retained, so it cannot be moved", source.kind.name);
        ensure!(
            transfer.stored(&self.to).await?.is_none(),
            "namespace {} already has {}",
            self.to.namespace,
            self.to
        );
        // Whether the destination's Coder has the target is for the webhook to say, in the rehearsal.
        let deployment =
            tenancy::deployment(Facts::without_coder(config, &live), object, Freshness::Fresh).await;
        ensure!(
            deployment != Ok(None),
            "no tenant entry or control plane covers it in namespace {}, so the copy could not adopt its target",
            object.namespace
        );
        let siblings =
            transfer.cluster.object_pages(&config.kinds, Some(&source.namespace)).try_concat().await?;
        if let Some(dependent) =
            siblings.iter().find(|it| it.owners.iter().any(|owner| owner.uid == source.uid))
        {
            anyhow::bail!(
                "it owns {dependent}, which would be deleted with it; remove that owner reference first"
            );
        }
        let journal = |verb, namespace| Access { verb, resource: "secrets", namespace, ..Access::default() };
        let mut rights = Vec::new();
        for (namespace, _) in self.places() {
            rights.extend([journal("create", namespace), journal("delete", namespace)]);
            rights.extend(self.from.kind.finalizer.is_none().then(|| journal("update", namespace)));
        }
        for (verb, Object { kind, namespace, name, .. }) in
            [("adopt", &self.to), ("patch", &self.from), ("delete", &self.from)]
        {
            rights.push(Access { name, ..Access::to(verb, kind, namespace) });
        }
        transfer.require(&rights).await?;
        match transfer.rehearse(&backup, None).await {
            // The old object still has the target, which is the last thing that the webhook checks.
            Err(error) if source.holds_target() && finding(&error, Code::AlreadyOwned).is_some() => Ok(()),
            outcome => outcome,
        }
    }
}
