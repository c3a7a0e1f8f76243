//! `move`: a backup of one object, and a restore under another name or in another namespace.

mod checks;
mod journal;

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use journal::Journal;
use kube::api::{DeleteParams, Preconditions};
use serde_json::{Value, json};

use super::Transfer;
use super::dump::{Dump, without};
use super::resume::Backup;
use crate::cli::connect::{self, Release};
use crate::cli::kubeconfig::Kubeconfig;
use crate::cli::output::{notice, progress};
use crate::cli::{Out, Outcome};
use crate::cluster::{MAX_STEPS, is_name};
use crate::model::deployers::{DEPLOYERS, HELM_NAMESPACE, HELM_RELEASE};
use crate::model::{Answer, Code, Key, MARKS, Object, Ownership, Quoted, Unavailable};
use crate::policy::annotations::is_secret_out_of_reach;
use crate::policy::steps::{Occasion, Step};
use crate::policy::{ClusterFacts, Facts, keeping};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("destination").required(true).multiple(true))]
pub struct Args {
    /// The object, such as coderprovisioner/ci
    #[arg(value_name = "KIND/NAME")]
    object: String,
    /// Its namespace [default: the context's]
    #[arg(short, long, value_name = "NS", value_parser = connect::name)]
    namespace: Option<String>,
    /// The namespace to move it to
    #[arg(long, value_name = "NS", value_parser = connect::name, group = "destination")]
    to_namespace: Option<String>,
    /// Its new name
    #[arg(long, value_name = "NAME", group = "destination")]
    to_name: Option<String>,
    /// Say whether it can be moved, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    release: Release,
}

struct Move<'a> {
    transfer: &'a Transfer,
    /// These two have only a kind, a namespace and a name.
    from: Object,
    to: Object,
}

pub async fn run(args: &Args, kubeconfig: &Kubeconfig, out: &mut Out) -> anyhow::Result<Outcome> {
    let cluster = kubeconfig.connect().await?;
    let namespace = &*args.namespace.clone().unwrap_or_else(|| cluster.client.default_namespace().to_owned());
    // A namespace's own part of the configuration is enough for a move within it.
    let only = Some(namespace).filter(|from| args.to_namespace.as_deref().is_none_or(|to| to == *from));
    let transfer = &Transfer::new(cluster, &args.release, only).await?;
    let (kind, name) = connect::find_object(&transfer.config, &args.object)?;
    let at = |namespace: &str, name: &str| {
        ensure!(is_name(name), "{} is not a Kubernetes name", Quoted(name));
        Ok(Object { name: name.to_owned(), ..Object::blank(kind.clone(), namespace) })
    };
    let (from, to) = (
        at(namespace, name)?,
        at(args.to_namespace.as_deref().unwrap_or(namespace), args.to_name.as_deref().unwrap_or(name))?,
    );
    let (relocation, progress) = (Move { transfer, from, to }, progress("moving, step")?);
    let destination = format!("{} in namespace {}", relocation.to, relocation.to.namespace);

    let journal = match (relocation.read_journal().await?, transfer.stored(&relocation.from).await?) {
        // While the old object manages its target, anything about it may have changed since a journal was written.
        (Some(journal), stored) if !relocation.is_still_managing(&journal, stored.as_ref())? => journal,
        (stale, Some(source)) => {
            ensure!(
                !relocation.from.has_same_key(&relocation.to),
                "it is there already; give another --to-name or --to-namespace"
            );
            let journal = relocation.snapshot(source).await?;
            relocation.check(&journal).await.context("nothing was changed")?;
            if !args.dry_run && stale.is_some() {
                relocation.delete_journal().await?;
            }
            journal
        }
        (_, None) => {
            let is_there = transfer.stored(&relocation.to).await?.is_some();
            ensure!(is_there, "namespace {namespace} has no {}", relocation.from);
            writeln!(out, "nothing to move: {} has gone, and {destination} exists", relocation.from)?;
            return Ok(Outcome::Fine);
        }
    };
    let added_fields = relocation.added_fields(&journal)?;
    if !args.dry_run {
        relocation.write_journal(&journal).await?;
        let outcome = relocation.carry_out(journal, || progress.inc(1)).await;
        progress.finish_and_clear();
        outcome.context("the move is unfinished, and its target is unharmed; mend this and run it again")?;
    }
    let verb = if args.dry_run { "would be" } else { "is now" };
    writeln!(
        out,
        "{} {verb} {destination}, with the same target; update its manifest to match{added_fields}",
        relocation.from
    )?;
    Ok(Outcome::Fine)
}

impl Move<'_> {
    /// The object as it is to be restored. Its target and its Secret keep the names that they took from the old one.
    fn destination(&self, journal: &Journal) -> anyhow::Result<Backup> {
        let (source, kind) = (self.source(journal)?, &self.from.kind);
        let mut json = source.json.clone();
        json_patch::merge(
            &mut json,
            &json!({ "metadata": { "name": self.to.name, "namespace": self.to.namespace } }),
        );
        if let Some(field) = kind.target_name.iter().find(|it| it.is_under("spec"))
            && Dump::new(kind, json.clone(), "")?.object.identity.name != source.object.identity.name
        {
            keeping::set_field(&mut json, field, &*source.object.identity.name);
        }
        if let Some(secret) = source.secret_name().filter(|_| self.to.name != self.from.name) {
            let field = kind.secret_name_field.as_ref().with_context(|| {
                format!("its Secret's name may follow its own; have kinds.{}.secretNameField set in the configuration", kind.resource)
            })?;
            keeping::set_field(&mut json, field, secret);
        }
        let owners = if self.to.namespace == self.from.namespace {
            json["metadata"]["ownerReferences"].clone()
        } else {
            Value::Null
        };
        // The copy is in no manifest yet, so no deployer may prune it. Helm will take it into a release of the same name.
        let marks = Vec::from_iter(
            DEPLOYERS.iter().flat_map(|it| it.marks).copied().filter(|it| *it != HELM_RELEASE),
        );
        let mut annotations = without(&[&marks[..], &[Key::Detach.as_str()]].concat());
        if json["metadata"]["annotations"][HELM_NAMESPACE] == self.from.namespace {
            annotations[HELM_NAMESPACE] = self.to.namespace.as_str().into();
        }
        json_patch::merge(
            &mut json,
            &json!({ "metadata": { "labels": without(&marks), "annotations": annotations } }),
        );
        let dump = Dump::new(kind, json, "")?;
        ensure!(
            dump.object.identity == source.object.identity,
            "its target is named after it, so it cannot be moved there"
        );
        Ok(Backup { dump, secret: journal.secret.clone(), owners })
    }

    /// A line for each field that the new object's spec has to spell out.
    fn added_fields(&self, journal: &Journal) -> anyhow::Result<String> {
        let (new, kind) = (self.destination(journal)?.dump.0.json, &self.from.kind);
        let lines = kind.target_name.iter().chain(&kind.secret_name_field).filter_map(|field| {
            let value = new.pointer(field.as_str()).filter(|_| field.is_under("spec"))?;
            (journal.object.pointer(field.as_str()) != Some(value)).then(|| format!("\n  {field}: {value}"))
        });
        Ok(lines.collect())
    }

    async fn carry_out(&self, mut journal: Journal, step: impl Fn()) -> anyhow::Result<()> {
        let (transfer, source) = (self.transfer, self.source(&journal)?.0.object);
        let old =
            async || anyhow::Ok(transfer.stored(&self.from).await?.filter(|it| it.object.uid == source.uid));
        if old().await?.is_some() {
            let mut let_go = without(&MARKS);
            json_patch::merge(
                &mut let_go,
                &json!({ Key::Deletion.as_str(): "retain", Key::Detach.as_str(): "true" }),
            );
            if is_secret_out_of_reach(&transfer.config, &source) {
                let_go[Key::AllowLoss.as_str()] = "`move` takes its Secret along".into();
            }
            transfer.patch("detach the old object", &source, json!({ "annotations": let_go }), false).await?;
            self.give_grace(&source).await?;
        }
        // The controller may have rotated the credential up to the moment of the detach.
        if let Some(old) = old().await? {
            let now = self.snapshot(old).await?;
            journal.object["status"] = now.object["status"].clone();
            journal.secret = now.secret.or(journal.secret);
        }
        step();
        // An object that cannot be held manages its target for as long as it exists, so it has to go first.
        if source.kind.finalizer.is_none() {
            // From then on only the journal has the credential.
            self.write_journal(&journal).await?;
            self.delete_source(&source, &journal).await?;
        }
        step();
        transfer.resume(&self.destination(&journal)?, false).await?;
        // The copy may have another ID by now, because its controller is free to rotate the credential.
        let has_target = |it: &Object| {
            it.identity == source.identity && (it.recorded_id.is_some() || source.recorded_id.is_none())
        };
        ensure!(
            transfer.stored(&self.to).await?.is_some_and(|it| has_target(&it.object)),
            "the object at the destination does not have the target; delete it"
        );
        step();
        self.delete_source(&source, &journal).await?;
        if let Err(cause) = self.remove_old_ownership(&source).await {
            notice(&format!(
                "the old namespace may still keep a copy of the Secret; have an administrator delete the old object's \
                 CoderOwnership: {cause}"
            ));
        }
        self.delete_journal().await
    }

    /// After a move to another control plane the target has an ownership under each. The old one would keep a copy of the
    /// Secret, and let the old object come back as a second manager of the target.
    async fn remove_old_ownership(&self, source: &Object) -> Answer<()> {
        let live = self.transfer.cluster.live();
        if self.from.namespace == self.to.namespace {
            return Ok(());
        }
        for _ in 0..MAX_STEPS {
            let ownerships = live
                .ownerships(&|it| it.spec.holder.uid == source.uid || it.spec.holder.has_name_of(&self.to))
                .await?;
            let (old, new): (Vec<_>, Vec<_>) =
                ownerships.iter().partition(|it| it.spec.holder.uid == source.uid);
            let is_taken_over =
                |old: &&Arc<Ownership>| new.iter().any(|new| new.spec.target.id == old.spec.target.id);
            let Some(ownership) = old.into_iter().find(is_taken_over) else { return Ok(()) };
            live.consent_to_removal(
                &self.transfer.cluster.ownerships(),
                &ownership.name(),
                "its target has moved",
            )
            .await?;
            let Some(ownership) = live.ownership(&ownership.name()).await? else { continue };
            match live.remove_ownership(&ownership).await {
                // The webhook has written it in between, which drops the consent.
                Err(cause) if cause.finding(Code::WouldDelete).is_some() => {}
                outcome => _ = outcome?,
            }
        }
        Err(Unavailable::Failed("other writes keep changing it".into()))
    }

    /// Waits until the old object's controller has stopped and has left no cleanup record.
    async fn give_grace(&self, source: &Object) -> anyhow::Result<()> {
        let Transfer { cluster, config } = self.transfer;
        let live = cluster.live();
        Ok(live.take_all_steps(Facts::without_coder(config, &live), source, Occasion::Move).await?)
    }

    async fn disown_secret(&self, source: &Dump) -> anyhow::Result<()> {
        let (Some(name), object) = (source.secret_name(), &source.object) else { return Ok(()) };
        for _ in 0..MAX_STEPS {
            let secret = self.transfer.cluster.live().secret(&object.namespace, name).await?;
            let Some(secret) = secret.filter(|secret| secret.is_owned_by(object)) else { return Ok(()) };
            let others = secret.owners.iter().filter(|owner| owner.uid != object.uid).cloned().collect();
            match self.transfer.take(Step::SetOwners(secret.into(), others), source).await {
                // The object may have got its `retain` only a moment ago, and the webhook has yet to keep its Secret.
                Err(cause) if cause.finding(Code::WouldDelete).is_some() => {
                    tokio::time::sleep(Duration::from_millis(500)).await
                }
                outcome => _ = outcome?,
            }
        }
        anyhow::bail!(
            "the webhook has not kept its Secret, or other writes keep changing that; run `coder-lifecycle doctor`"
        )
    }

    async fn delete_source(&self, source: &Object, journal: &Journal) -> anyhow::Result<()> {
        let transfer = self.transfer;
        if transfer.stored(source).await?.is_none_or(|it| it.object.uid != source.uid) {
            return Ok(());
        }
        // Within one namespace the new object uses the same Secret, which must not be collected with the old one.
        if self.to.namespace == self.from.namespace {
            self.disown_secret(&self.source(journal)?).await?;
        }
        self.give_grace(source).await?;
        let parameters = DeleteParams::background()
            .preconditions(Preconditions { uid: Some(source.uid.clone()), resource_version: None });
        let api = transfer.api(source).await?;
        Ok(transfer
            .call("delete the old object", || api.delete(&source.name, &parameters))
            .await
            .map(drop)?)
    }
}
