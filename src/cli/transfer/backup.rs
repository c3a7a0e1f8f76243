//! `backup`: prints the Namespaces' policies, the governed objects with their status and their Secrets, and the
//! ownerships and Secrets of the targets that no object holds.

use std::collections::BTreeSet;
use std::io::Write;

use futures::TryStreamExt;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::{Value, json};

use super::Transfer;
use super::dump::{self, Dump};
use super::input::{FIRST_LINE, LAST_LINE};
use crate::cli::connect::{self, Release};
use crate::cli::kubeconfig::Kubeconfig;
use crate::cli::output::{notice, progress};
use crate::cli::{Out, Outcome};
use crate::cluster::Stored;
use crate::model::{Hold, Ownership, Quoted, Secret, Unavailable, count};
use crate::policy::keeping::secret_obstacle;
use crate::policy::{ClusterFacts, free_ownership};
use crate::text;

#[derive(clap::Args)]
pub struct Args {
    /// Back up one namespace [default: all]
    #[arg(short, long, value_name = "NS", value_parser = connect::name)]
    namespace: Option<String>,
    /// Read everything and say what is missing, but print no backup
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    release: Release,
}

/// Nothing is printed until everything is read, so that a failure never leaves a backup that looks whole.
#[derive(Default)]
struct Contents {
    documents: Vec<String>,
    namespaces: BTreeSet<String>,
    /// The UIDs of the governed objects.
    uids: BTreeSet<String>,
    secrets: usize,
    records: usize,
    /// Why an object could not be restored from this backup.
    problems: Vec<String>,
}

pub async fn run(args: &Args, kubeconfig: &Kubeconfig, out: &mut Out) -> anyhow::Result<Outcome> {
    let namespace = args.namespace.as_deref();
    let transfer = Transfer::new(kubeconfig.connect().await?, &args.release, namespace).await?;
    let progress = progress("reading objects")?;
    let mut contents = Contents::default();
    for kind in &transfer.config.kinds {
        let mut pages = transfer.cluster.stored_pages(kind, namespace);
        while let Some(page) = pages.try_next().await? {
            for stored in page {
                contents.add_object(&transfer, Dump::new(kind, stored.value(), "")?).await?;
                progress.inc(1);
            }
        }
    }
    let records = transfer.cluster.ownership_pages().try_concat().await;
    progress.finish_and_clear();
    match records {
        Ok(records) => contents.add_records(&transfer, &records, namespace).await?,
        // There are none before the installation, and a team may back up its namespace without the right to list them.
        Err(cause @ Unavailable::Refused(_, status, _))
            if status == 404 || (status == 403 && namespace.is_some()) =>
        {
            notice(&format!(
                "the backup lacks any retained target that has no object, and its Secret: {cause}"
            ))
        }
        Err(cause) => return Err(cause.into()),
    }
    let mut documents = namespaces(&transfer, namespace, &contents.namespaces).await?;
    documents.append(&mut contents.documents);
    let backup = format!("{FIRST_LINE}\n{}{LAST_LINE}{}.\n", documents.concat(), documents.len());
    contents.problems.iter().for_each(|it| notice(it));
    let summary = format!(
        "{} and {}, with the records of {} that no object holds",
        count(contents.uids.len(), "governed object"),
        count(contents.secrets, "Secret"),
        count(contents.records, "target")
    );
    if args.dry_run {
        notice(&format!("a backup would have {summary}"));
    } else {
        out.write_all(backup.as_bytes())?;
        notice(&format!(
            "backed up {summary}; the output holds credentials, so store it as you would a Secret"
        ));
    }
    if backup.len() as u64 > text::MAX_BYTES {
        notice(&format!(
            "`restore` reads up to {} MiB from one file, so split this backup at `---` lines and give it all the parts",
            text::MAX_BYTES >> 20
        ));
    }
    Ok(Outcome::from_findings(!contents.problems.is_empty()))
}

impl Contents {
    async fn add_object(&mut self, transfer: &Transfer, mut dump: Dump) -> anyhow::Result<()> {
        if dump.object.terminating {
            return Ok(());
        }
        // Those of the status are large, and are not restored.
        if let Some(managers) = dump.0.json["metadata"].get_mut("managedFields").and_then(Value::as_array_mut)
        {
            managers.retain(|it| it["subresource"].is_null());
        }
        self.documents.push(document(&dump.json)?);
        let object = &dump.object;
        self.uids.insert(object.uid.clone());
        self.namespaces.insert(object.namespace.clone());
        if object.hold == Some(Hold::ByCommand) && object.recorded_id.is_none() {
            self.problems.push(format!(
                "{}: `restore` or `move` has left it held without its status, so keep the earlier backup of it",
                dump.label()
            ));
        }
        // A spec may name a Secret before the controller has made it.
        if let Some(name) =
            dump.secret_name().filter(|_| object.kind.id.is_none() || object.recorded_id.is_some())
        {
            let secret = self.add_secret(transfer, &object.namespace, name).await?;
            let problem = secret_obstacle(object, object.secret_key(), secret.as_ref());
            self.problems.extend(problem.map(|it| format!("{}: {it}", dump.label())));
        }
        Ok(())
    }

    async fn add_records(
        &mut self,
        transfer: &Transfer,
        all: &[Stored],
        only: Option<&str>,
    ) -> anyhow::Result<()> {
        for stored in all {
            let mut json = stored.value();
            if only.is_some_and(|namespace| json["spec"]["holder"]["namespace"] != namespace) {
                continue;
            }
            let record = stored.as_ownership().inspect_err(|cause| {
                let fix = free_ownership(&stored.name_any());
                self.problems.push(format!(
                    "{cause}, so the backup lacks it and any Secret that only it keeps; {fix}"
                ));
            });
            if let Some(record) = record.ok().and_then(|record| record.left_behind(&self.uids)) {
                (json["metadata"], json["status"]) = (json!({ "name": record.name() }), json!(record.status));
                if !self.add_kept_secret(transfer, &record).await? {
                    json_patch::merge(&mut json, &json!({ "status": { "keptSecret": null } }));
                }
                self.documents.push(document(&json)?);
                self.records += 1;
            }
        }
        Ok(())
    }

    /// Returns whether the ownership keeps a Secret. After a rotation it still names one that has the next key's credential.
    async fn add_kept_secret(&mut self, transfer: &Transfer, record: &Ownership) -> anyhow::Result<bool> {
        let Some(kept) = &record.status.kept_secret else { return Ok(false) };
        let Some(secret) = transfer.cluster.live().secret(&kept.namespace, &kept.name).await? else {
            let (name, secret) = (record.name(), Quoted(&kept.name));
            notice(&format!(
                "{name}: its kept Secret {secret} has gone, so the backup has no credential for it"
            ));
            return Ok(false);
        };
        if secret.keepers().next().is_some() && !secret.is_kept_by(record) {
            return Ok(false);
        }
        self.namespaces.insert(kept.namespace.clone());
        Ok(self.add_secret(transfer, &kept.namespace, &kept.name).await?.is_some())
    }

    /// Returns the Secret as a restore would create it.
    async fn add_secret(
        &mut self,
        transfer: &Transfer,
        namespace: &str,
        name: &str,
    ) -> anyhow::Result<Option<Secret>> {
        let Some(secret) = transfer.secret(namespace, name).await? else { return Ok(None) };
        let copy = dump::portable(&secret, namespace);
        self.documents.push(document(&copy)?);
        self.secrets += 1;
        Ok(Some(dump::reduced(&copy)?))
    }
}

/// The documents of the Namespaces that have policies, a tenant's labels or governed objects.
async fn namespaces(
    transfer: &Transfer,
    only: Option<&str>,
    in_use: &BTreeSet<String>,
) -> anyhow::Result<Vec<String>> {
    let mut documents = Vec::new();
    for (name, namespace) in transfer.cluster.namespaces(only).await? {
        let (json, has_settings) = dump::portable_namespace(&transfer.config, &name, &namespace);
        if only.is_some() || has_settings || in_use.contains(&name) {
            documents.push(document(&json)?);
        }
    }
    Ok(documents)
}

fn document(object: &impl Serialize) -> anyhow::Result<String> {
    Ok(format!("---\n{}", serde_saphyr::to_string(object)?))
}
